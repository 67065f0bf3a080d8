"""What the tables say about releases that were never run together, for one user's packages and hardware."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from itertools import combinations

from compat.advice.maps import LACKING, WORKS, Maps, Release
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.checks.catalog import specs
from compat.ordering import ABSENT, admits, between, same, version_key
from compat.rows import facts
from compat.rows.schema import Declared, Incompatibility
from compat.table.faults import CONFLICT, is_sure
from compat.versions import INSTALLERS


class Knowledge:
    def __init__(self, question: Question, tables: Tables, declared: Declared | None = None) -> None:
        """`declared` adds requirements to those that the tables hold."""
        self.question = question
        self.tables = tables
        self.declared = dict(tables.declared)
        for name, releases in (declared or {}).items():
            self.declared[name] = self.declared.get(name, {}) | releases
        self.fits = cache(self._fits)
        self.requirements = cache(self._read_requirements)

    @cached_property
    def maps(self) -> Maps:
        """Those of the user's hardware, or else those of the CPU."""
        every = self.tables.maps
        chosen = list(filter(self.question.runs_on, every)) or [
            each for each in every if each["device"] == "cpu"
        ]
        return Maps(chosen, self.question.pins.get("python"))

    @cached_property
    def statements(self) -> list[Incompatibility]:
        """Versions that clash on a CPU clash on a GPU too."""
        on_gpus = (row for row in self.tables.rows if row["device"] == "cuda" and self.question.runs_on(row))
        tried = {row["id"] for row in on_gpus}
        return [
            s for s in self.tables.statements if s["device"] == "cpu" or not tried.isdisjoint(s["stacks"])
        ]

    @cached_property
    def _by_packages(self) -> dict[frozenset[str], list[Incompatibility]]:
        found = defaultdict(list)
        for statement in self.statements:
            applies = not statement.get("checks") or self._applying(statement)
            if applies and all(map(self.question.lacks, statement.get("comes_along", ()))):
                found[frozenset(statement["when"])].append(statement)
        return dict(found)

    @cached_property
    def _needs(self) -> dict[str, list[str]]:
        needs = {name: list(spec.needs) for name, spec in specs().items()}
        return {check: names for each in self.maps.all for check, names in each["needs"].items()} | needs

    @cached_property
    def called_for(self) -> set[str]:
        """The checks that a survey ran for the user's packages: someone who asks about torch and peft uses Trainer."""
        names = sorted(filter(self.question.has, self.maps.packages))
        layers = (found for pair in combinations(names, 2) for found in self.maps.layers(*pair))
        surveyed = (layer for number, layer, _ in layers if self.maps.all[number]["surveyed"])
        checks = {part.partition("/")[0] for layer in surveyed for part in layer["checks"]}
        return {check for check in checks if not any(map(self.question.lacks, self._needs.get(check, ())))}

    def applies(self, part: str) -> bool:
        """Whether the user has what a check needs, and cares for it."""
        check = part.partition("/")[0]
        is_possible = check in self.called_for or all(map(self.question.has, self._needs.get(check, ())))
        return is_possible and self.tables.purpose.holds(part)

    def _applying(self, statement: Incompatibility) -> list[str]:
        """Its parts that matter. A package that cannot be imported matters to every check that may import it."""
        return [
            part
            for part in statement.get("checks", ())
            if self.applies(part)
            or (part == facts.IMPORTS and any(map(self.applies, self.endangered(statement))))
        ]

    def endangered(self, statement: Incompatibility) -> set[str]:
        """If it says that a package cannot be imported: the checks of that package, and of those that may import it.

        peft imports bitsandbytes wherever that is installed. transformers does not import lm-eval, which requires it.
        """
        if facts.IMPORTS not in statement.get("checks", ()):
            return set()
        package = next(iter(statement["when"]))  # the one whose import fails is named first
        required = {"torch"}.union(*self.declared.get(package, {}).values())
        importers = {package, *self.maps.partners(package).keys() - required}
        return {
            check for name in importers for checks in self.maps.partners(name).values() for check in checks
        }

    def releases(self, package: str) -> list[str]:
        return self.maps.releases(package) or sorted(self.declared.get(package, ()), key=version_key)

    def place(self, one: Release, other: Release) -> dict[str, str]:
        return {part: letter for part, letter in self.maps.place(one, other).items() if self.applies(part)}

    def breaks(self, pins: Mapping[str, str]) -> list[Incompatibility]:
        """The declared conflicts and known incompatibilities of these releases, the worst first."""
        found = list(self.conflicts(pins))
        for statement in self._covering(pins):
            passed = self._passed(statement, pins)
            checks = [part for part in self._applying(statement) if part not in passed]
            if checks or not (statement.get("checks") or passed):
                found.append({**statement, "checks": checks})
        return sorted(found, key=self._rank)

    def conflicts(self, pins: Mapping[str, str]) -> Iterator[Incompatibility]:
        for name in pins.keys() & self.declared.keys():
            for needed, wanted in self.requirements(name, pins[name]).items():
                version = pins.get(needed, ABSENT)
                if version != ABSENT and not admits(wanted, version_key(version)[0].base_version):
                    reason = f"{name} {pins[name]} requires {needed}{wanted}"
                    yield {
                        "text": f"{reason}, not {version}",
                        "when": {name: [pins[name]] * 2, needed: [version] * 2},
                        "checks": [],
                        "cause": CONFLICT,
                        "reason": reason,
                        "device": "cpu",
                        "stacks": [],
                    }

    def refusals(self, pins: Mapping[str, str]) -> Iterator[Incompatibility]:
        """Why an installer would not take these together: they say so, or a resolver has found it."""
        yield from self.conflicts(pins)
        yield from (statement for statement in self._covering(pins) if statement["cause"] == CONFLICT)

    def ruling_out(self, package: str, pins: Mapping[str, str]) -> Iterator[Incompatibility]:
        """The statements that would apply to these pins with some release of the package."""
        for names, statements in self._by_packages.items():
            if package in names and all(self._is_settled(name, pins) for name in names - {package}):
                for each in statements:
                    if self._covers(each, {**pins, package: each["when"][package][1]}):
                        yield each

    def is_sure(self, statement: Incompatibility) -> bool:
        return is_sure(statement, self.tables.rows)

    def has_break(self, pins: Mapping[str, str]) -> bool:
        return any(self.conflicts(pins)) or any(self._covering(pins))

    def _fits(self, one: Release, other: Release | None = None, *, surely: bool = True) -> bool:
        """Whether nothing is known against one release or two. With `surely`, the maps must also vouch for them."""
        needed = self.tables.purpose.names
        if other and (surely or needed):
            letters = self.place(one, other)
            if any(letters.get(part) == LACKING for part in needed):
                return False  # a trl from before GRPO is no fix for GRPO
            if surely and not set(letters.values()) <= {*WORKS, LACKING}:
                return False
        if surely and not other and one[0] in self.maps.packages and not self._is_on_a_map(*one):
            return False
        pins = dict(filter(None, (one, other)))
        statements = self._by_packages.get(frozenset(pins), ())
        return not any(self.conflicts(pins)) and not any(self._covers(each, pins) for each in statements)

    def _is_on_a_map(self, package: str, version: str) -> bool:
        return self.maps.stand_in(package, version) in self.maps.releases(package) or self.maps.has_passed(
            package, version
        )

    def _read_requirements(self, package: str, version: str) -> Mapping[str, str]:
        releases = self.declared[package]
        return releases.get(version) or next((releases[each] for each in releases if same(each, version)), {})

    def _is_settled(self, package: str, pins: Mapping[str, str]) -> bool:
        """Whether it is known which release the user has, or that they have none.

        A package that the table knows only as missing is absent, unless they name it or one of theirs requires it.
        An installer may be there anyway.
        """
        if package in pins or self.question.lacks(package):
            return True
        return package in self._only_missed and not self.question.has(package)

    @cached_property
    def _only_missed(self) -> set[str]:
        spans = [each for statement in self.statements for each in statement["when"].items()]
        installed = {name for name, (_, last) in spans if last != ABSENT}
        return {name for name, _ in spans} - installed - self.tables.named - {*INSTALLERS, *self._brought()}

    def _brought(self) -> Iterator[str]:
        """What the user's releases require. Of a range, an installer takes the newest."""
        question = self.question
        for name in filter(question.has, self.declared):
            allowed = (v for v in reversed(self.releases(name)) if admits(question.ranges.get(name, ""), v))
            if version := question.pins.get(name) or next(allowed, None):
                yield from self.requirements(name, version) or self.requirements(
                    name, self.maps.stand_in(name, version)
                )

    def _covering(self, pins: Mapping[str, str]) -> Iterator[Incompatibility]:
        for names, statements in self._by_packages.items():
            if all(self._is_settled(name, pins) for name in names):
                yield from (statement for statement in statements if self._covers(statement, pins))

    def _covers(self, statement: Incompatibility, pins: Mapping[str, str]) -> bool:
        return all(
            between(self.maps.stand_in(name, pins.get(name, ABSENT)), *span)
            for name, span in statement["when"].items()
        )

    def _passed(self, statement: Incompatibility, pins: Mapping[str, str]) -> set[str]:
        """What passed with exactly these releases all the same, as on another Python or in another table."""
        asked = [(name, pins.get(name, ABSENT)) for name in statement["when"]]
        python = self.question.pins.get("python")
        return {
            facts.Cell.of(result).name
            for row in self.tables.rows
            if row["status"] == "good"
            and (row["device"] == statement["device"] or self.question.runs_on(row))
            if all(row["versions"].get(name) == version for name, version in asked)
            if python in (None, row["versions"].get("python"))
            for result in facts.with_outcome(row, "pass")
            if statement["device"] == row["device"] or self.question.on
        }

    def _rank(self, statement: Incompatibility) -> tuple[object, ...]:
        """Of two that fail as much, the smaller lies nearer to the run that shows what the user would see."""
        size = 1
        for name, span in statement["when"].items():
            size *= sum(between(version, *span) for version in self.releases(name))
        return bool(statement["stacks"]), -len(statement["checks"]), size, statement["text"]

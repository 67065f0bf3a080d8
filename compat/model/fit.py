"""Fits the model to a table's rows: its known breaks, and the passes that predictions rest on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from compat.digest import digest
from compat.model.errors import CONFLICT, RESOLVING, message_of
from compat.model.observations import Observations, StackFailure, chosen_in
from compat.model.ranges import FailingCheck, FoundRange, PartRuns, RangeFinder
from compat.model.runs import Box, members, union
from compat.ordering import ABSENT, between
from compat.planning.stack import in_order
from compat.records.scopes import Scope
from compat.rows import facts, wording
from compat.rows.facts import IMPORTS, PinReader, check_of
from compat.rows.schema import Evidence, Incompatibility, Range, Row
from compat.versions import PSEUDO

T = TypeVar("T")

_HARDWARE_CAUSES = ("driver-too-old", "gpu-arch-unsupported", "gpu-fault", "gpu-oom")
# What a description of an error pays, beside the cost of its ranges. In a survey whole locks move together, so some
# bystander nearly always seems to fit. It takes runs that contradict the diagnosis to make one worth naming.
_LEAVING_OUT_BLAMED = 1.5  # a package that the diagnosis names
_LEAVING_OUT_MISSING = 8.0  # one that it says is not installed
_NAMING_CHECKED = 0.25  # the package that the failed check is about
_NAMING_CHOSEN = 0.5  # another one that the failed stacks chose
_NAMING_BROUGHT = 4.0  # one that only came along in their locks
_AGAINST_DIAGNOSIS = 3.5  # more, for each of these three, if the diagnosis names two others


class Explained(NamedTuple):
    found: FoundRange
    failures: list[StackFailure]  # that lie inside it


def fit(
    rows: Sequence[Row], pins: PinReader, scopes: Collection[Scope] = ()
) -> tuple[list[Incompatibility], list[Evidence]]:
    """Return the known breaks, and the evidence of each kind of hardware and workload."""
    tested = [row for row in rows if row["results"] or row["status"] == "unresolvable"]
    breaks: list[Incompatibility] = []
    evidence = []
    for alike in _grouped(
        sorted(tested, key=lambda row: (_hardware_and_workload(row), row["id"])), _hardware_and_workload
    ):
        observed = Observations(alike, pins, scopes)
        fitter = Fitter(observed)
        breaks += fitter.known_breaks()
        evidence.append(observed.evidence(list(fitter.skips())))
    return sorted(breaks, key=lambda each: (-len(each["stacks"]), each["id"])), evidence


def _hardware_and_workload(row: Row) -> tuple[str, str, str]:
    return row["device"], row.get("gpu") or "", row["suite"]["workload"] if "suite" in row else ""


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _without_repeats(ranges: Sequence[Range]) -> list[Range]:
    """Drop each range that says nothing beyond another."""

    def covers(one: Range, other: Range) -> bool:
        is_inside = all(
            between(end, *one["when"][name]) for name, ends in other["when"].items() for end in ends
        )
        return is_inside and {*other["checks"]} <= {*one["checks"]}

    kept = list(ranges)
    for each in reversed(ranges):
        if any(other is not each and covers(other, each) for other in kept):
            kept = [other for other in kept if other is not each]
    return kept


class Fitter:
    def __init__(self, observed: Observations) -> None:
        self._observed, self._runs = observed, observed.runs
        points = [
            {name: self._runs.position(name, v) for name, v in stack.items()} for stack in observed.stacks
        ]
        self._finder = RangeFinder(self._runs, points)

    def known_breaks(self) -> Iterator[Incompatibility]:
        failures = [seen for seen in self._observed.failures if seen.failure.cause not in _HARDWARE_CAUSES]
        for alike in _grouped(failures, lambda seen: seen.failure.error):
            ranges = self._ranges_by_asker(alike)
            yield from map(self._known_break, _grouped(ranges, lambda each: frozenset(each.found.box)))

    def _ranges_by_asker(self, alike: Sequence[StackFailure]) -> list[Explained]:
        """Return separate ranges for each asking package, since one message can come from two, for two reasons.

        A failure inside the ranges of a more frequent asker belongs to that one: trl only passes on peft's error.
        """
        found: list[Explained] = []
        while alike:
            own = max(_grouped(alike, lambda seen: seen.failure.blamed[:1]), key=len)
            blamed = {name for seen in own for name in seen.failure.blamed}
            ranges = self._describe(own, blamed)
            covered = union(self._runs.inside(each.found.box) for each in ranges)
            others = [seen for seen in alike if seen.failure.blamed[:1] != own[0].failure.blamed[:1]]
            adopted = [seen for seen in others if covered >> seen.stack & 1]
            found += self._describe(own + adopted, blamed) if adopted else ranges
            alike = [seen for seen in others if not covered >> seen.stack & 1]
        return found

    def skips(self) -> Iterator[Range]:
        """Return where a part is skipped, as for a trl from before GRPO."""
        for alike in _grouped(self._observed.skips(), lambda seen: seen.failure.error):
            yield from (self._range(each, ()) for each in self._describe(alike, ()))

    def _describe(self, alike: Sequence[StackFailure], blamed: Collection[str]) -> list[Explained]:
        """Return the cheapest ranges for failures with one error."""
        outcomes = {}
        for of_part in _grouped(alike, lambda seen: seen.failure.part):
            part = of_part[0].failure.part
            # A pass on one rank says nothing against a failure that takes two.
            takes_several = all(seen.failure.ranks > 1 for seen in of_part)
            passed = self._observed.passed_on_several_ranks if takes_several else self._observed.passed
            failed, cleared = union(1 << seen.stack for seen in of_part), passed[part]
            # A family reports all of its faults, so a run without this one clears it.
            if facts.is_about_a_family(part):
                others = (seen.stack for seen in self._observed.failures if seen.failure.part == part)
                cleared |= union(1 << stack for stack in others) & ~failed
            outcomes[part] = PartRuns(failed, cleared)
        checks = []
        for of_check in _grouped(alike, lambda seen: check_of(seen.failure.part)):
            parts = dict.fromkeys(outcomes[seen.failure.part] for seen in of_check)
            checks.append(FailingCheck(list(parts), self._prices(of_check, blamed)))
        ranges = self._finder.find(checks, blamed, lacking=alike[0].failure.blamed[1:])
        explained = []
        for found in ranges:
            inside = self._runs.inside(found.box)
            of_its_parts = (seen for seen in alike if outcomes[seen.failure.part] in found.outcomes)
            explained.append(Explained(found, [seen for seen in of_its_parts if inside >> seen.stack & 1]))
        return explained

    def _prices(self, alike: Sequence[StackFailure], blamed: Collection[str]) -> dict[str, float]:
        """Return the price of each package that the error names, or that all of the failed stacks have."""
        observed, failed = self._observed, {seen.stack for seen in alike}
        chosen = set.intersection(*(chosen_in(observed.rows[number]) for number in failed))
        checked = facts.needs_of_check(alike[0].failure.part)
        surcharge = _AGAINST_DIAGNOSIS if len(blamed) > 1 else 0
        prices = {}
        for name in in_order(observed.stacks[0]):
            is_installed = all(observed.stacks[number][name] != ABSENT for number in failed)
            if name in blamed:
                prices[name] = _LEAVING_OUT_BLAMED if is_installed else _LEAVING_OUT_MISSING
            elif is_installed and name in chosen - {"python"}:
                prices[name] = surcharge + (_NAMING_CHECKED if name in checked else _NAMING_CHOSEN)
            elif is_installed and (name in chosen or name not in PSEUDO):
                prices[name] = surcharge + _NAMING_BROUGHT
        return prices

    def _known_break(self, ranges: Sequence[Explained]) -> Incompatibility:
        ranges = sorted(ranges, key=lambda each: -len({seen.stack for seen in each.failures}))
        failed = [seen for each in ranges for seen in each.failures]
        imported = {seen.failure.imported for seen in failed if seen.failure.imported}
        first, *others = _without_repeats([self._range(each, imported) for each in ranges])
        row, failure = self._observed.rows[failed[0].stack], failed[0].failure
        names, whole_stack = first["when"].keys(), row["versions"].keys() - PSEUDO
        stacks = sorted({self._observed.rows[seen.stack]["id"] for seen in failed})
        return {
            "id": "-".join([*sorted(names), digest([failure.error, row["device"], row.get("gpu")], 6)]),
            "text": f"{wording.releases_text(first['when'])}: {first['reason']}",
            "when": first["when"],
            "checks": first["checks"],
            "reason": first["reason"],
            "failed": first["failed"],
            "example": first["example"],
            "ranks": first["ranks"],
            "also": others,
            "cause": Counter(seen.failure.cause for seen in failed).most_common(1)[0][0],
            "device": row["device"],
            "gpu": row.get("gpu"),
            "stacks": stacks,
            # One failure fits many ranges, unless its diagnosis names the packages, or the stack has no others.
            "is_guess": len(stacks) == 1 and not (names <= {*failure.blamed} or names >= whole_stack),
            "comes_along": self._coming_along(ranges[0].found),
        }

    def _range(self, explained: Explained, imported: Collection[str]) -> Range:
        box = explained.found.box
        parts = {seen.failure.part for seen in explained.failures} | set(self._importers(box, imported))
        # The best example takes the fewest ranks, and shows the error in real use.
        example = min(explained.failures, key=lambda seen: (seen.failure.ranks, seen.failure.part == IMPORTS))
        failure = example.failure
        names = [*(name for name in failure.blamed if name in box), *in_order(box)]
        return {
            "when": {name: [self._runs.releases(name)[end] for end in box[name]] for name in names},
            "checks": facts.in_catalog_order(parts - {RESOLVING}),
            "reason": failure.reason if failure.cause == CONFLICT else message_of(failure.reason),
            "failed": f"{union(1 << seen.stack for seen in explained.failures):x}",
            "example": self._observed.rows[example.stack]["id"],
            "ranks": failure.ranks,
        }

    def _importers(self, box: Box, imported: Collection[str]) -> Iterator[str]:
        """Return the parts that always load a package which cannot be imported in this box."""
        for part, loadings in self._observed.loadings.items():
            is_importer = any(loadings.get(name) == {True} for name in imported)
            is_spared = any(loadings.get(name) == {False} for name in box)
            if is_importer and not is_spared and not self._runs.inside(box, self._observed.passed[part]):
                yield part

    def _coming_along(self, found: FoundRange) -> list[str]:
        """Return the missing packages that other stacks got unasked.

        trl 0.9 imports rich, and does not require it. For a year it came with tyro, so most users have it.
        """
        missing = [name for name, (first, _) in found.box.items() if not first]
        rest = {name: ends for name, ends in found.box.items() if name not in missing}
        passed = self._runs.inside(rest, found.passed)
        rows = self._observed.rows
        return [name for name in missing if any(name not in rows[n]["versions"] for n in members(passed))]

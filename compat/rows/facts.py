"""Answers plain questions about the rows of a table, and about the checks that they name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple, cast

from packaging.utils import canonicalize_name

from compat import checks
from compat.checks.catalog import specs
from compat.digest import tree_digest
from compat.ordering import ABSENT
from compat.rows.schema import Result, Row

IMPORTS = "imports"
FAILED = ("fail", "flaky")
VERDICTS = ("pass", *FAILED)

# The versions in a row's lock, or nothing if that file cannot be read.
PinReader = Callable[[Row], Mapping[str, str]]

_OF_A_LOCK: Final = ("status", "lock", "date", "reason", "results", "versions", "suite", "install", "image")
_REQUIREMENT_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


class Cell(NamedTuple):
    """A check, or one part of it, at one size. The parts of `imports` are packages."""

    check: str
    part: str | None = None
    ranks: int = 1
    nodes: int = 1

    @classmethod
    def of(cls, result: Result) -> "Cell":
        return cls(result["check"], result.get("part"), result["ranks"], result.get("nodes", 1))

    @property
    def name(self) -> str:
        """Return it as a matrix selects it: "eval", "finetune/resume"."""
        return f"{self.check}/{self.part}" if self.part and self.check != IMPORTS else self.check

    @property
    def whole(self) -> "Cell":
        return Cell(self.check, None, self.ranks, self.nodes)


def check_of(part: str) -> str:
    """Return "finetune" for "finetune/resume", and for "finetune" itself."""
    return part.partition("/")[0]


def parts_of(cell: Cell) -> set[str]:
    """Return the parts that a built-in check has at this size, but for those that only GPUs can judge."""
    spec, world = specs().get(cell.check), cell.ranks * cell.nodes
    return {
        part.name
        for part in (spec.parts if spec else ())
        if part.name and part.fewest_ranks <= world <= (part.most_ranks or world)
        if world == 1 or not part.rehearsed_on_cpu
    }


def is_about_a_family(part: str) -> bool:
    """Say whether a part tests one model family, whose faults are nothing to someone who trains another."""
    return check_of(part) == "models"


def needs_of_check(part: str) -> tuple[str, ...]:
    """Return the packages without which a built-in check, or the check of a part, does not apply."""
    spec = specs().get(check_of(part))
    return spec.needs if spec else ()


def needs_of_part(name: str) -> tuple[str, ...]:
    """Return what a part such as "finetune/lora" needs beyond what its check does."""
    check, _, part = name.partition("/")
    parts = specs()[check].parts if check in specs() else ()
    return next((each.needs for each in parts if each.name == part), ())


def position(check: str, part: str | None = None) -> tuple[int, str, int]:
    """Order built-in checks and their parts as the catalog does, and then the others by name."""
    known = specs()
    if check not in known:
        return len(known), check, 0
    parts = [each.name for each in known[check].parts]
    return list(known).index(check), check, parts.index(part) if part in parts else -1


def in_catalog_order(parts: Iterable[str]) -> list[str]:
    return sorted(parts, key=lambda name: (position(*name.split("/", 1)), name))


@cache
def checks_digest() -> str:
    """Digest the checks' files, which is quicker than their versions. A table with this digest knows them all."""
    return tree_digest(Path(checks.__file__).parent)


def checked_packages() -> set[str]:
    """Return the packages that some built-in check needs."""
    return {name for spec in specs().values() for name in spec.needs}


@cache
def loaders() -> set[str]:
    """Return the packages of which `imports` knows the classes that matter, as it does for those that break most."""
    files = Path(checks.__file__).with_name("common").glob("loaders/[!_]*.py")
    return {file.stem.replace("_", "-") for file in files}


@cache
def undeclared_needs() -> set[tuple[str, str]]:
    """Return each pair of a package and one that it needs without declaring it."""
    import tomllib  # here, since few answers need it

    text = (Path(checks.__file__).parent.parent / "locking" / "companions.toml").read_text(encoding="utf-8")
    return {(name, needed) for name, facts in tomllib.loads(text).items() for needed in facts.get("add", ())}


def workload(row: Row) -> str | None:
    return row["suite"].get("workload_digest") if "suite" in row else None


def _hardware(row: Row) -> tuple[str, ...]:
    card = row.get("gpu"), row.get("capability"), row.get("driver")
    return row["device"], *(fact or "" for fact in card), row.get("arch", "x86_64")


def conditions(row: Row) -> tuple[str, ...]:
    """Return the workload and the kind of hardware. A stack has one row for each."""
    return workload(row) or "", *_hardware(row)


def identity(row: Row, stack_id: str | None = None) -> tuple[str, ...]:
    """Return what stays the same about a row over time, or about the row of `stack_id` under the same conditions."""
    return stack_id or row["id"], *conditions(row)


def requirement_name(requirement: str) -> str:
    found = _REQUIREMENT_NAME.match(requirement)
    return canonicalize_name(found[0]) if found else ""


def named(row: Row) -> set[str]:
    """Return the packages that somebody chose for this stack."""
    requirements = [*row.get("extra", []), *(row["repair"]["pins"] if "repair" in row else [])]
    return {*(row.get("axes") or row["versions"]), *filter(None, map(requirement_name, requirements))}


def named_version(row: Row, package: str) -> str | None:
    """Return the version that a row names, without reading its lock. An unresolvable row has only what it asked."""
    version = row["versions"].get(package)
    if version is None and row["lock"] is None:
        pins = (requirement.partition("==") for requirement in row.get("extra", ()))
        asked = {requirement_name(name): pinned.strip() for name, _, pinned in pins}
        version = row.get("axes", {}).get(package) or asked.get(package)
    return None if version in ("", "default", ABSENT) else version


def named_versions(row: Row) -> dict[str, str]:
    return {name: version for name in sorted(named(row)) if (version := named_version(row, name))}


def forces_nccl(row: Row) -> bool:
    """Say whether the stack has an NCCL in place of the one that its torch brings."""
    return row.get("axes", {}).get("nccl", "default") != "default"


def versions_of(row: Row, packages: Iterable[str], pins: PinReader) -> dict[str, str]:
    """Return the row's version of each package, or `ABSENT`."""
    locked = pins(row)
    return {name: named_version(row, name) or locked.get(name, ABSENT) for name in packages}


def used_packages(row: Row) -> set[str]:
    """Return every package that its checks may rest on: those that it names, traces show, or libraries reported."""
    reported = (name for result in row["results"] for name in result.get("loaded", ()))
    return {*row["versions"], *(row.get("used") or ()), *reported}


def with_outcome(row: Row, *outcomes: str) -> list[Result]:
    return [result for result in row["results"] if result["outcome"] in outcomes]


def parts_with(row: Row, *outcomes: str) -> set[str]:
    """Name the checks and parts that had one of these outcomes at some size: {"eval", "finetune/resume"}."""
    return {Cell.of(result).name for result in with_outcome(row, *outcomes)}


def imports_only(row: Row) -> bool:
    """Say whether the row is good, though nothing was trained or evaluated."""
    return row["status"] == "good" and {r["check"] for r in with_outcome(row, "pass")} == {IMPORTS}


def most_telling_first(row: Row) -> tuple[bool, bool, int]:
    """Return a key that puts the most telling run of some releases first: more than imports, on a GPU, most results."""
    return imports_only(row), row["device"] == "cpu", -len(row["results"])


def lacks_parts(row: Row) -> bool:
    """Say whether a run asked for only some parts of a check, as `checks = ["finetune/lora"]` does."""
    present = defaultdict(set)
    for cell in map(Cell.of, row["results"]):
        if cell.part:
            present[cell.whole].add(cell.part)
    whole_somewhere = {whole.check for whole, parts in present.items() if parts_of(whole) <= parts}
    return any(whole.check not in whole_somewhere for whole in present)


def failed_rehearsals(row: Row) -> list[Result]:
    """Return the rehearsals that failed, but for those that only repeat a real failure of the row."""
    real = {result.get("reason") for result in with_outcome(row, *FAILED)}
    failed = (r for r in row["results"] if "rehearsal" in r and r["rehearsal"]["outcome"] in FAILED)
    return [result for result in failed if result["rehearsal"]["reason"] not in real]


def passes_for(row: Row, result: Result) -> list[Result]:
    """Return the row's passes that answer another row's result. One of a whole check needs every part."""
    cell = Cell.of(result)
    passes = {Cell.of(each): each for each in with_outcome(row, "pass")}
    if cell in passes:
        return [passes[cell]]
    there = [each for each in row["results"] if Cell.of(each).whole == cell]
    is_whole = parts_of(cell) <= {each.get("part") for each in there}
    is_clean = all(each["outcome"] in ("pass", "skipped") for each in there)
    return [each for each in there if each["outcome"] == "pass"] if is_whole and is_clean else []


def is_outdated_by(bad: Row, good: Row) -> bool:
    """Say whether only earlier versions of checks failed, and today's have passed on the same lock."""
    failed = with_outcome(bad, *FAILED)
    if not failed or not all(result.get("earlier_version") for result in failed):
        return False
    if (bad["lock"], conditions(bad)) != (good["lock"], conditions(good)):
        return False
    answers = [passes_for(good, result) for result in failed]
    return all(passes and not any(each.get("earlier_version") for each in passes) for passes in answers)


def earlier_locks(row: Row) -> Iterator[Row]:
    """Yield a row for each older lock that still shows something that the newest has not been tested for."""
    for past in row.get("history", ()):
        if past.get("stands"):
            older = {key: value for key, value in row.items() if key not in ("history", "notes", "warnings")}
            older |= {key: past[key] for key in _OF_A_LOCK}
            yield cast(Row, older | {"used": None, "is_earlier_lock": True})


def with_earlier_locks(rows: Iterable[Row]) -> list[Row]:
    return [each for row in rows for each in (row, *earlier_locks(row))]


def by_lock(rows: Iterable[Row]) -> dict[str | None, list[Row]]:
    found: dict[str | None, list[Row]] = defaultdict(list)
    for row in rows:
        if row["lock"]:
            found[row["lock"]].append(row)
    return found


def is_offered(row: Row, locks: Mapping[str | None, Sequence[Row]]) -> bool:
    """Say whether a row is good, and its lock fails in no row on that hardware. `locks` is from `by_lock`."""
    failing = (other for other in locks.get(row["lock"], ()) if other["status"] in ("broken", "flaky"))
    return row["status"] == "good" and not any(
        _hardware(other) == _hardware(row) and not is_outdated_by(other, row) for other in failing
    )


def offered(rows: Sequence[Row]) -> list[Row]:
    locks = by_lock(rows)
    return [row for row in rows if is_offered(row, locks)]

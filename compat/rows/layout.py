"""Decides which packages get a column, in what order rows stand, and which rows head the table."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from compat.ordering import version_key
from compat.planning.stack import in_order
from compat.rows import facts, wording
from compat.rows.schema import Row
from compat.versions import PSEUDO

# "Newest" compares these first, then the other packages by name, and last what is not a package.
_COMPARED_FIRST = ("torch", "transformers", "torchtune", "lm-eval", "trl", "peft")


def columns(rows: Sequence[Row]) -> list[str]:
    """Return the packages on the axes, and those that a failure blames or a repair pins, but none of `extra`."""
    names: set[str] = set()
    for row in rows:
        names |= facts.named({**row, "extra": []})
        for result in row["results"]:
            for failure in result.get("failures", []):
                names.update(name for name in failure["packages"] if name in row["versions"])
    if "torch" in names:
        names.add("cuda")  # which decides the driver that one needs
    return in_order(name for name in names if any(wording.version(row, name) for row in rows))


def split_columns(rows: Sequence[Row], limit: int) -> tuple[list[str], list[str], list[str]]:
    """Return the packages that all rows share at one version, up to `limit` that tell them apart, and the rest."""
    packages = columns(rows)
    values = {name: Counter(wording.version(row, name) for row in rows) for name in packages}
    shared = [name for name in packages if len(values[name]) == 1]
    naming = Counter(
        name for row in rows for name, value in row.get("axes", {}).items() if value != "default"
    )
    varying = [name for name in packages if len(values[name]) > 1]
    varying.sort(key=lambda name: (-naming[name], values[name][""]))
    return shared, in_order(varying[:limit]), in_order(varying[limit:])


def newest_first(rows: Sequence[Row]) -> list[Row]:
    present = columns(rows)
    compared = [
        *(name for name in _COMPARED_FIRST if name in present),
        *(name for name in present if name not in _COMPARED_FIRST and name not in PSEUDO),
        *(name for name in ("cuda", "python") if name in present),
    ]

    def age(row: Row) -> tuple[object, ...]:
        own_nccl = not facts.forces_nccl(row)  # which is better advice than a newer one forced in
        versions = [version_key(wording.version(row, name)) for name in compared]
        passed = sum(result["outcome"] == "pass" for result in row["results"])
        nccl = version_key(wording.version(row, "nccl"))
        return versions, own_nccl, nccl, passed, row.get("date", ""), row["id"]

    return sorted(rows, key=age, reverse=True)


def arranged(rows: Sequence[Row]) -> list[list[Row]]:
    """Order the rows newest first, each followed by those that repair it."""
    ordered = newest_first(rows)
    mendable = {facts.identity(row) for row in rows if "repair" not in row}
    repairs = defaultdict(list)
    leaders = []
    for row in ordered:
        if "repair" in row and (target := facts.identity(row, row["repair"]["of"])) in mendable:
            repairs[target].append(row)
        else:
            leaders.append(row)
    return [[row, *repairs.pop(facts.identity(row), [])] for row in leaders]


def headlines(rows: Sequence[Row]) -> list[Row]:
    """Return the newest good lock on each kind of hardware, GPUs first. A narrower run never displaces a fuller."""
    by_hardware = defaultdict(list)
    for row in newest_first(facts.offered(facts.with_earlier_locks(rows))):
        by_hardware[row["device"] == "cpu", wording.hardware(row)].append(row)
    return [_first_of_fullest(by_hardware[hardware]) for hardware in sorted(by_hardware)]


def _first_of_fullest(rows: list[Row]) -> Row:
    rows = [row for row in rows if not facts.imports_only(row)] or rows
    rows = [row for row in rows if not facts.lacks_parts(row)] or rows
    suites = set(map(_asked, rows))
    fullest = {suite for suite in suites if not any(suite < other for other in suites)}
    return next(row for row in rows if _asked(row) in fullest)


def _asked(row: Row) -> frozenset[str]:
    """Return the checks that were asked for, applied or not: a stack without torchtune is tested no less fully."""
    if "suite" in row:
        return frozenset(row["suite"].get("asked", row["suite"]["checks"]))
    return frozenset(result["check"] for result in row["results"])

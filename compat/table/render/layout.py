"""Which packages get a column, in what order rows stand, and which rows head the table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from compat.table.ordering import version_key
from compat.table.render import wording
from compat.table.schema import Row
from compat.versions import PSEUDO

_FAMILIAR = ("python", "torch", "cuda", "nccl", "torchtune", "transformers", "lm-eval")
# "Newest" compares these first, then the other packages by name, and last what is not a package.
_WEIGHTIEST = ("torch", "transformers", "torchtune", "lm-eval")
_REQUIREMENT_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


def in_reading_order(packages: Iterable[str]) -> list[str]:
    names = set(packages)
    return [name for name in _FAMILIAR if name in names] + sorted(names.difference(_FAMILIAR))


def named(row: Row) -> set[str]:
    """The packages that somebody chose for this stack."""
    requirements = [*row.get("extra", []), *(row["repair"]["pins"] if "repair" in row else [])]
    added = {canonicalize_name(found[0]) for text in requirements if (found := _REQUIREMENT_NAME.match(text))}
    return {*(row.get("axes") or row["versions"]), *added}


def columns(rows: Sequence[Row]) -> list[str]:
    """The packages that were chosen, and companions that a failure blames."""
    names: set[str] = set()
    for row in rows:
        names |= named(row)
        for result in row["results"]:
            for failure in result.get("failures", []):
                names.update(name for name in failure["packages"] if name in row["versions"])
    return in_reading_order(name for name in names if any(wording.version(row, name) for row in rows))


def split_columns(rows: Sequence[Row], limit: int) -> tuple[list[str], list[str], list[str]]:
    """The packages that all rows share at one version, up to `limit` that tell them apart, and the rest."""
    packages = columns(rows)
    values = {name: Counter(wording.version(row, name) for row in rows) for name in packages}
    shared = [name for name in packages if len(values[name]) == 1]
    varying = sorted((name for name in packages if len(values[name]) > 1), key=lambda name: values[name][""])
    return shared, in_reading_order(varying[:limit]), in_reading_order(varying[limit:])


def newest_first(rows: Sequence[Row]) -> list[Row]:
    present = columns(rows)
    weighed = [
        *(name for name in _WEIGHTIEST if name in present),
        *(name for name in present if name not in _WEIGHTIEST and name not in PSEUDO),
        *(name for name in ("cuda", "python") if name in present),
    ]

    def age(row: Row) -> tuple[object, ...]:
        # torch's own NCCL is the better advice than a newer one forced in.
        own_nccl = row.get("axes", {}).get("nccl", "default") == "default"
        versions = [version_key(wording.version(row, name)) for name in weighed]
        passed = sum(result["outcome"] == "pass" for result in row["results"])
        nccl = version_key(wording.version(row, "nccl"))
        return versions, own_nccl, nccl, passed, row.get("date", ""), row["id"]

    return sorted(rows, key=age, reverse=True)


def arranged(rows: Sequence[Row]) -> list[list[Row]]:
    """Newest first, each row followed by those that repair it."""
    ordered = newest_first(rows)
    mendable = {_place(row, row["id"]) for row in rows if "repair" not in row}
    repairs = defaultdict(list)
    leaders = []
    for row in ordered:
        if "repair" in row and (target := _place(row, row["repair"]["of"])) in mendable:
            repairs[target].append(row)
        else:
            leaders.append(row)
    return [[row, *repairs.pop(_place(row, row["id"]), [])] for row in leaders]


def headlines(rows: Sequence[Row]) -> list[Row]:
    """The newest good row on each kind of hardware, GPUs first. A smaller suite never displaces a fuller."""
    by_hardware = defaultdict(list)
    for row in newest_first([row for row in rows if row["status"] == "good"]):
        by_hardware[row["device"] == "cpu", wording.hardware(row)].append(row)
    return [_first_of_fullest(by_hardware[hardware]) for hardware in sorted(by_hardware)]


def _first_of_fullest(rows: list[Row]) -> Row:
    rows = [row for row in rows if not wording.imports_only(row)] or rows
    suites = {frozenset(wording.asked_checks(row)) for row in rows}
    fullest = {suite for suite in suites if not any(suite < other for other in suites)}
    return next(row for row in rows if frozenset(wording.asked_checks(row)) in fullest)


def _place(row: Row, stack: str) -> tuple[str, str, str]:
    return stack, wording.hardware(row), wording.suite(row)

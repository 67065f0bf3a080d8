"""What a table's rows show beyond themselves: its maps and its known incompatibilities."""

from collections.abc import Mapping, Sequence

from compat.ordering import ABSENT
from compat.records.scopes import Scope
from compat.rows.facts import Cell, PinReader, named, with_outcome
from compat.rows.schema import Declared, Incompatibility, Result, Row, Table
from compat.table.boundaries import boundaries
from compat.table.faults import error_of, faults_of, mentioned
from compat.table.incompatibilities import derive, holds
from compat.table.maps import Terrain, map_of, terrains
from compat.versions import PSEUDO

_MOST_PACKAGES = 3


def add_findings(table: Table, scopes: Mapping[str, Scope], pins: PinReader) -> None:
    found = terrains(table["rows"], scopes, pins)
    surveyed = [terrain for terrain in found if terrain.scope]
    known = [statement for terrain in surveyed for statement in boundaries(terrain, pins)]
    mapped = {id(row) for terrain in surveyed for row in terrain.rows}
    rest = [_unexplained(row, known, pins, is_mapped=id(row) in mapped) for row in table["rows"]]
    derived = derive([row for row in rest if row], pins)
    known += (each for each in derived if not any(_fits_by_chance(each, terrain) for terrain in surveyed))
    for statement in known:
        if names := _coming_along(statement, table["rows"], pins):
            statement["comes_along"] = names
    table["incompatibilities"] = sorted(known, key=lambda each: (-len(each["stacks"]), each["text"]))
    table["maps"] = list(map(map_of, found))
    if declared := _declared(scopes, known):
        table["declared"] = declared


def _fits_by_chance(statement: Incompatibility, survey: Terrain) -> bool:
    """In a survey whole locks move together, so many packages, or one that the error does not name, fit any failure."""
    names = statement["when"].keys()
    strangers = names - {*survey.ground.releases, *PSEUDO, *mentioned(statement["reason"], names)}
    is_surveyed = {row["id"] for row in survey.rows}.issuperset(statement["stacks"])
    return is_surveyed and (len(names) > _MOST_PACKAGES or bool(strangers))


def _coming_along(statement: Incompatibility, rows: Sequence[Row], pins: PinReader) -> list[str]:
    """trl 0.9 imports rich, and does not require it. For a year it came with tyro, so most users have it."""
    missed = [name for name, (_, last) in statement["when"].items() if last == ABSENT]
    rest = {name: span for name, span in statement["when"].items() if name not in missed}
    alike = (row for row in rows if holds({**statement, "when": rest}, row["versions"])) if missed else ()
    passed = [
        row
        for row in alike
        if any(Cell.of(result).name in statement["checks"] for result in with_outcome(row, "pass"))
    ]
    return [name for name in missed if any(name in pins(row).keys() - named(row) for row in passed)]


def _declared(scopes: Mapping[str, Scope], known: Sequence[Incompatibility]) -> Declared:
    """The requirements that rule a release out, or that bring a package whose absence breaks some stack."""
    missed = {name for each in known for name, (_, last) in each["when"].items() if last == ABSENT}
    declared: Declared = {}
    for _, scope in sorted(scopes.items()):
        for name, releases in scope.declared.items():
            for version, limits in releases.items():
                kept = {needed: limit for needed, limit in limits.items() if limit or needed in missed}
                declared.setdefault(name, {})[version] = kept
    return declared


def _unexplained(
    row: Row, known: Sequence[Incompatibility], pins: PinReader, *, is_mapped: bool
) -> Row | None:
    """The row without the failures that a boundary explains.

    A map has weighed its own packages better than a search for the simplest statement can. So of its rows, only the
    failures stay that the diagnosis puts down to certain packages, and wrong results, which no user would notice.
    """
    if row["status"] == "unresolvable":
        return None if is_mapped else row
    if not known and not is_mapped:
        return row
    versions = {**pins(row), **row["versions"]} if row["status"] == "broken" else {}
    applying = [
        each for each in known if versions and holds(each, dict.fromkeys(each["when"], ABSENT) | versions)
    ]
    explained = {name for statement in applying for name in statement["checks"]}
    errors = {error_of(statement["reason"]) for statement in applying}

    def stays(result: Result) -> bool:
        if result["outcome"] != "fail":
            return True
        if all(fault.error in errors for fault in faults_of(result)):
            return False
        is_diagnosed = all(len(fault.blamed) > 1 for fault in faults_of(result))
        is_silent = result["cause"] == "wrong-result"
        return Cell.of(result).name not in explained and (is_diagnosed or is_silent or not is_mapped)

    return {**row, "results": list(filter(stays, row["results"]))}

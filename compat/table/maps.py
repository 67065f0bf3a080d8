"""The maps of a table: for each pair of packages, the releases that work together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

from compat.checks.catalog import specs
from compat.rows import facts
from compat.rows.facts import IMPORTS, Cell, PinReader
from compat.rows.schema import Layer, Map, MappedPair, Row
from compat.table.faults import Fault, faults_of
from compat.table.ground import Ground, packages_of
from compat.table.suspects import Names

if TYPE_CHECKING:  # reading scopes is slow to import, and `compat check` draws maps without them
    from compat.records.scopes import Scope


@dataclass(frozen=True)
class Terrain:
    """The rows of one Python, kind of hardware and workload, and what they say together."""

    rows: Sequence[Row]
    ground: Ground
    scope: "Scope | None"


def terrains(rows: Sequence[Row], scopes: Mapping[str, "Scope"], pins: PinReader) -> list[Terrain]:
    groups = defaultdict(list)
    for row in rows:
        if (row["results"] or row["status"] == "unresolvable") and packages_of(row):
            groups[_python(row), facts.hardware_key(row), facts.workload(row) or ""].append(row)
    found = []
    usual = {key: _usual_rows(alike) for key, alike in sorted(groups.items())}
    for key, own in usual.items():
        if scope := scopes.get(key[0]):
            others = (row for other in usual if other != key and other[1:] == key[1:] for row in usual[other])
            ground = Ground([*own, *_clashes(others, scope)], scope.releases, pins, scope.declared)
        else:
            ground = Ground(own, {})
        found.append(Terrain(own, ground, scope))
    return found


def _clashes(rows: Iterable[Row], scope: "Scope") -> Iterator[Row]:
    """The rows, cut down to where one surveyed package needs what another lacks. That holds on any Python."""

    def is_clash(fault: Fault) -> bool:
        return fault.cause == "api-mismatch" and " ".join(sorted(fault.blamed)) in scope.pairs

    for row in rows:
        if results := [r for r in facts.with_outcome(row, "fail") if all(map(is_clash, faults_of(r)))]:
            yield {**row, "results": results}


def _python(row: Row) -> str:
    return row["versions"].get("python") or row.get("axes", {}).get("python", "")


def _usual_rows(rows: Sequence[Row]) -> list[Row]:
    """Without the failures that a forced NCCL, another build of torch or an added requirement may have caused."""

    def overrides(row: Row) -> tuple[object, ...]:
        axes = row.get("axes", {})
        return axes.get("cuda", "default"), axes.get("nccl", "default"), *row.get("extra", ())

    usual = Counter(map(overrides, rows)).most_common(1)[0][0]
    return [row for row in rows if row["status"] == "good" or overrides(row) == usual]


def map_of(terrain: Terrain) -> Map:
    rows, ground = terrain.rows, terrain.ground
    passed = defaultdict(set)
    for part in ground.runs:
        for releases in ground.passing(part) if part.check != IMPORTS else ():
            for name, number in releases.items():
                passed[name].add(number)
    return {
        "python": _python(rows[0]),
        "device": rows[0]["device"],
        "gpu": rows[0].get("gpu"),
        "surveyed": bool(terrain.scope),
        "stacks": len(rows),
        "date": max(row.get("date", "") for row in rows),
        "releases": dict(sorted(ground.releases.items())),
        "passed": {name: [ground.releases[name][n] for n in sorted(passed[name])] for name in sorted(passed)},
        "needs": _needs(terrain),
        "used": sorted(set().union(*map(facts.loaded, rows))),
        "pairs": list(_pairs(terrain)),
    }


def _needs(terrain: Terrain) -> dict[str, list[str]]:
    """A user's check needs what every stack that ran it has, and some other stack lacks."""
    everywhere = set.intersection(*(set(packages_of(row)) for row in terrain.rows))
    needs: dict[str, set[str]] = {}
    for part, runs in terrain.ground.runs.items():
        if part.check in specs():
            needs[part.check] = set(specs()[part.check].needs)
        else:
            shared = set.intersection(*(set(packages_of(run.row)) for run in runs)) - everywhere
            needs[part.check] = needs.get(part.check, shared) & shared
    return {check: sorted(needs[check]) for check in sorted(needs)}


def _pairs(terrain: Terrain) -> Iterator[MappedPair]:
    ground, scope = terrain.ground, terrain.scope
    for names in combinations(sorted(ground.releases), 2):
        checks = scope.pairs.get(" ".join(names)) if scope else None
        if scope and not checks:
            continue
        sizes = defaultdict(list)
        for part in sorted(
            ground.parts(names, checks), key=lambda p: (facts.position(*p[:2]), p.nodes, p.ranks)
        ):
            sizes[part.name].append(part)
        drawn = {name: _grid(ground, names, parts) for name, parts in sizes.items()}
        if IMPORTS in drawn and len(drawn) > 1:
            drawn[IMPORTS] = _with_implied_imports(drawn)
        grids = defaultdict(list)
        for name, grid in drawn.items():
            grids[grid].append(name)
        if not grids and checks:  # the survey has not come to this pair
            grids[("." * len(ground.releases[names[1]]),) * len(ground.releases[names[0]])] = checks
        if grids:
            layers = [Layer(checks=parts, grid=list(grid)) for grid, parts in grids.items()]
            yield {"packages": list(names), "layers": layers}


def _grid(ground: Ground, names: Names, sizes: Sequence[Cell]) -> tuple[str, ...]:
    """A part is good by its smallest size, which has the most runs, and bad by any."""
    smallest, *larger = (ground.map(part, names) for part in sizes)
    lacking = ground.lacking(sizes[0], names)
    partners = range(smallest.second.size)
    lines = []
    for x in range(smallest.first.size):
        failed, bad = smallest.first.failed[x], smallest.bad[x]
        for found in larger:
            failed, bad = failed | found.first.failed[x], bad | found.bad[x]
        absent = -1 if lacking[0] >> x & 1 else lacking[1]
        letters = {
            "B": failed,
            "b": bad & ~absent,
            "G": smallest.first.passed[x],
            "g": smallest.good[x],
            "-": absent,
        }
        line = ["."] * len(partners)
        for letter, mask in reversed(letters.items()):
            for y in partners if mask else ():
                if mask >> y & 1:
                    line[y] = letter
        lines.append("".join(line))
    return tuple(lines)


def _with_implied_imports(grids: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Where all that two releases can affect works, they can be imported, whether or not `imports` was run there."""
    others = [grid for name, grid in grids.items() if name != IMPORTS]
    return tuple(
        "".join(
            "g" if letter == "." and all(grid[x][y] in "Gg" for grid in others) else letter
            for y, letter in enumerate(line)
        )
        for x, line in enumerate(grids[IMPORTS])
    )

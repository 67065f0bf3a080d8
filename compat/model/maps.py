"""The model's answer for each pair of releases, as the grids of a table's `maps`."""

from collections import defaultdict
from collections.abc import Sequence

from compat.model.predict import Model, Objection
from compat.model.runs import union
from compat.rows.facts import IMPORTS, check_of
from compat.rows.schema import Evidence, Layer, Map, Row
from compat.versions import PSEUDO


def map_of(model: Model, evidence: Evidence, rows: Sequence[Row], *, is_surveyed: bool) -> Map:
    """Return the model's answer for each pair of releases."""
    here = [row for row in rows if (row["device"], row.get("gpu")) == (evidence["device"], evidence["gpu"])]
    names = sorted(model.chosen - {"python", "cuda"})
    pythons = [row["versions"]["python"] for row in here if "python" in row["versions"]]
    trained = union(stacks for part, stacks in model.passed.items() if part != IMPORTS)
    pairs = [pair for pair in model.pairs if model.chosen.issuperset(pair)]
    return {
        "python": max(sorted(set(pythons)), key=pythons.count, default=""),
        "device": evidence["device"],
        "gpu": evidence["gpu"],
        "surveyed": is_surveyed,
        "stacks": evidence["stacks"],
        "date": max(row.get("date", "") for row in here),
        "releases": {name: list(model.releases(name)) for name in names},
        "passed": {
            name: [
                v for at, v in enumerate(model.releases(name), 1) if trained & model.runs.within(name, at, at)
            ]
            for name in names
        },
        "needs": {check_of(part): model.needs.get(check_of(part), []) for part in model.parts},
        "used": evidence["used"],
        "pairs": [{"packages": list(pair), "layers": layers(model, pair[0], pair[1])} for pair in pairs],
    }


def parts_of_pair(model: Model, first: str, second: str) -> list[str]:
    """Return the parts that a survey ran for the pair, or else those that load both packages."""
    if checks := model.pairs.get((min(first, second), max(first, second))):
        return [part for part in model.parts if check_of(part) in checks]
    return [
        part for part in model.parts_for({first, second}) if model.loads[part] >= {first, second} - {*PSEUDO}
    ]


def layers(model: Model, first: str, second: str) -> list[Layer]:
    """Return a grid for each set of parts that have the same one. The model must be that of one table's evidence."""
    grids = defaultdict(list)
    for part in parts_of_pair(model, first, second):
        positions = range(1, model.runs.last(first) + 1)
        alone = list(model.along(first, {}, [part]))
        grids[tuple(_line(model, part, (first, x), second, alone) for x in positions)].append(part)
    return [Layer(checks=parts, grid=list(grid)) for grid, parts in grids.items()]


def _line(
    model: Model, part: str, release: tuple[str, int], partner: str, alone: Sequence[tuple[Objection, int]]
) -> str:
    """Return the letters of one release with each of the partner's. `alone` is what speaks against its own package."""
    runs, (package, position) = model.runs, release
    objections = list(model.along(partner, {package: position}, [part]))
    objections += [(each, -1) for each, where in alone if where >> position & 1]
    marked, failed = {"b": 0, "-": 0, ".": 0}, 0
    for objection, where in objections:
        marked["b" if objection.is_certain else "-" if objection.kind == "skip" else "."] |= where
        if objection.kind == "break" and objection.region:
            failed |= int(objection.region.range["failed"], 16)
    here = runs.within(package, position, position)
    has_run = {"b": here & failed, "g": here & model.passed[part]}
    letters = []
    for y in range(1, runs.last(partner) + 1):
        letter = next((letter for letter, where in marked.items() if where >> y & 1), "g")
        letters.append(letter.upper() if has_run.get(letter, 0) & runs.within(partner, y, y) else letter)
    return "".join(letters)


def letters_of(found: Sequence[Layer]) -> list[str]:
    """Return one grid for all parts: "b" where any is broken, "g" where all that run are good, and "." elsewhere."""
    return [
        "".join(
            next((each for each in "b.g" if each in "".join(letters).lower()), ".")
            for letters in zip(*lines, strict=True)
        )
        for lines in zip(*(layer["grid"] for layer in found), strict=True)
    ]

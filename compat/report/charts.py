"""The page's charts: two packages against each other, and model families against transformers.

A chart has a line of letters for each value down its side, with a letter for each release across it. w works, p fails
in part, f fails, r is ruled out by what a wheel declares or lacks, and "." is unknown. A capital letter was run.
"""

from collections.abc import Iterator, Mapping, Sequence

from compat import model_types
from compat.model.predict import Model
from compat.model.runs import union
from compat.ordering import between, series_of
from compat.rows import wording
from compat.rows.facts import IMPORTS
from compat.rows.schema import Layer, Map, MappedPair

_MOST_LABELS_ACROSS, _MOST_LABELS_DOWN = 60, 36


def pair_charts(maps: Sequence[Map], model: Model) -> Iterator[dict[str, object]]:
    for found in maps:
        for pair in found["pairs"]:
            (down, across), releases = pair["packages"], found["releases"]
            if not pair["layers"] or len(releases[down]) == len(releases[across]) == 1:
                continue
            grid = list(_lines(model, pair, releases))
            if len(releases[down]) > len(releases[across]):  # a screen is wider than it is high
                down, across, grid = across, down, list(map("".join, zip(*grid, strict=True)))
            yield {
                "key": " ".join(pair["packages"]),
                "where": wording.card(found),
                "across": _axis(across, releases[across], _MOST_LABELS_ACROSS),
                "down": _axis(down, releases[down], _MOST_LABELS_DOWN),
                "grid": grid,
                "boxes": _boxes(model, pair, {name: releases[name] for name in (across, down)}),
            }


def family_chart(model: Model) -> dict[str, object] | None:
    parts = sorted((part for part in model.parts if part.startswith("models/")), reverse=True)
    families = [part.removeprefix("models/") for part in parts]
    run = union(model.passed[part] for part in parts)
    every = model.releases("transformers")
    first = model.runs.next_used(run, "transformers", 1)
    if not run or not every[first - 1 :]:
        return None
    return {
        "key": "model transformers",
        "where": " and ".join(dict.fromkeys(map(wording.short_hardware, model.evidence))),
        "across": _axis("transformers", every[first - 1 :], _MOST_LABELS_ACROSS),
        "down": {"name": "model", "values": families, "labels": families},
        "grid": [_family_line(model, family)[first - 1 :] for family in families],
        "boxes": [],
    }


def _family_line(model: Model, family: str) -> str:
    good, broken = model.line("transformers", {}, [f"models/{family}"])
    letters = []
    for at, version in enumerate(model.releases("transformers"), 1):
        if model_types.shipped().has(family, version) is False:
            letters.append("r")
        elif broken >> at & 1:
            letters.append("f")
        elif good >> at & 1:
            has_run = model.passed[f"models/{family}"] & model.runs.within("transformers", at, at)
            letters.append("W" if has_run else "w")
        else:
            letters.append(".")
    return "".join(letters)


def _axis(name: str, releases: Sequence[str], most: int) -> dict[str, object]:
    """Label every release if they are few, and otherwise the first of each series that has room."""
    labels, last = list(releases), -len(releases)
    if len(releases) > most:
        for place, version in enumerate(releases):
            is_first = not place or series_of(version) != series_of(releases[place - 1])
            has_label = is_first and (place - last) * most >= len(releases)
            labels[place] = ".".join(version.split(".")[:2]) if has_label else ""
            last = place if has_label else last
    return {"name": name, "values": releases, "labels": labels}


def _boxes(model: Model, pair: MappedPair, axes: Mapping[str, Sequence[str]]) -> list[dict[str, object]]:
    """Return the ranges of known breaks that lie on a chart, the largest first."""
    found, parts = [], {part for layer in pair["layers"] for part in layer["checks"]}
    for known in (known for known in model.breaks if not known["is_guess"]):
        for number, each in enumerate((known, *known["also"])):
            if each["when"].keys() <= axes.keys() and parts.intersection(each["checks"] or parts):
                xs, ys = (_inside(releases, each["when"].get(name)) for name, releases in axes.items())
                if xs and ys:
                    found.append((-len(xs) * len(ys), known["id"], number, [xs[0], ys[0], len(xs), len(ys)]))
    return [{"id": name, "range": number, "area": area} for _, name, number, area in sorted(found)]


def _inside(releases: Sequence[str], ends: Sequence[str] | None) -> list[int]:
    return [place for place, version in enumerate(releases) if not ends or between(version, *ends)]


def _lines(model: Model, pair: MappedPair, releases: Mapping[str, Sequence[str]]) -> Iterator[str]:
    first, second = pair["packages"]
    positions = [model.runs.position(second, version) for version in releases[second]]
    for y, version in enumerate(releases[first]):
        objections = model.along(second, model.point({first: version}), ())
        refused = union(where for each, where in objections if each.kind == "conflict")
        yield "".join(
            "r" if refused >> at & 1 else _letter(pair["layers"], x, y) for x, at in enumerate(positions)
        )


def _letter(layers: Sequence[Layer], x: int, y: int) -> str:
    every = "".join(layer["grid"][y][x] for layer in layers)
    working = "".join(layer["grid"][y][x] for layer in layers if layer["checks"] != [IMPORTS]).strip("-")
    if "b" in every.lower():
        letter = "p" if working.strip("bB-") else "f"
        return letter.upper() if "B" in every else letter
    if working and "." not in every:
        return "W" if "G" in every else "w"
    return "."

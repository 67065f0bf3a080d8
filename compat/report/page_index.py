"""What the page needs at once: a summary of every row, the fitted model, and the charts.

Whatever can be worked out before a question is asked is worked out here, so that the page only looks it up.
"""

from collections.abc import Collection, Sequence
from itertools import islice

from compat import model_types
from compat.checks.catalog import specs
from compat.model.errors import INCIDENTAL, message_of
from compat.model.predict import Model
from compat.ordering import ABSENT, version_key
from compat.planning.stack import MAIN_PACKAGES, in_order
from compat.report.charts import family_chart, pair_charts
from compat.report.page_builds import build_facts
from compat.report.page_entries import Entries
from compat.report.page_model import described_breaks, models_by_hardware
from compat.report.recommended import HEADERS, basis, cells, commands
from compat.rows import facts, layout, wording
from compat.rows.recommended import name_of, recommended
from compat.rows.schema import Incompatibility, Row, Table
from compat.versions import PSEUDO

_MOST_COLUMNS = 8


def page_index(
    table: Table, earlier: Sequence[Row], pins: facts.PinReader, *, has_files: bool
) -> dict[str, object]:
    """`earlier` are the rows' older locks that still answer. Their lines follow those of the table's rows."""
    rows = table["rows"]
    model = Model(table.get("incompatibilities", []), table.get("evidence", []), table.get("declared"))
    named = model.chosen.union(*(row["versions"] for row in (*rows, *earlier)))
    shared, varying, _ = layout.split_columns(rows, _MOST_COLUMNS)
    columns = in_order([*shared, *varying]) if len(shared + varying) <= _MOST_COLUMNS else varying
    entries = Entries([*rows, *earlier], pins, model, named)
    types = model_types.shipped()
    checked = {name for spec in specs().values() for name in spec.needs}
    return {
        "kinds": wording.KINDS,
        "has_files": has_files,
        "main": in_order([*PSEUDO, *MAIN_PACKAGES]),
        "named": sorted(named),
        "asked_for": sorted(named & checked - {"torch", "transformers"}),
        "always_named": sorted(checked | {*model.declared, *facts.loaders()} - model.used),
        "columns": columns,
        "entries": [
            entries.of(row, columns) for family in (*layout.arranged(rows), earlier) for row in family
        ],
        "pins": [
            {"name": name, "version": version, "isLoaded": is_loaded}
            for name, version, is_loaded in entries.pins
        ],
        "recommended": _recommended(rows, entries, has_files=has_files),
        "examples": _examples(model.breaks),
        "charts": list(pair_charts(table.get("maps", ()), model)),
        "family_chart": family_chart(model),
        "checks": _checks(
            [*model.parts, *(facts.Cell.of(each).name for row in rows for each in row["results"])]
        ),
        "breaks": described_breaks(model.breaks),
        "hardware": [{"device": each["device"], "gpu": each["gpu"]} for each in model.evidence],
        "models": models_by_hardware(model),
        "declared": model.declared,
        "companions": sorted(facts.undeclared_needs()),
        "model_types": {
            name: {"spans": spans, "requirement": types.requirement(name)}
            for name, spans in types.spans.items()
        },
        "newest_transformers": types.releases[-1],
        "incidental": INCIDENTAL.pattern,
        **build_facts(rows),
    }


def _recommended(rows: Sequence[Row], entries: Entries, *, has_files: bool) -> dict[str, object]:
    """Return the short table that leads the page. Without recommended stacks, it has the newest good ones."""
    if stacks := recommended(rows):
        lines = [
            {
                "line": entries.line(row),
                "cells": cells(row),
                "caption": f"To install {name_of(row)} in a new virtual environment, or to build its image.",
                "commands": commands(row, " --table ." if has_files else ""),
            }
            for row in stacks
        ]
        return {"basis": basis(stacks), "headers": HEADERS, "stacks": lines}
    stacks = layout.headlines(rows)
    names = in_order({name for row in stacks for name in row["versions"]})
    has_gpu = any(row["device"] == "cuda" for row in stacks)
    return {
        "basis": "The newest good stack on each kind of hardware."
        + ("" if has_gpu else " None has passed on a GPU, and a pass on CPU says nothing about GPUs."),
        "headers": ["passed on", *names],
        "stacks": [
            {
                "line": entries.line(row),
                "cells": [wording.hardware(row), *(wording.version(row, name) for name in names)],
                "caption": f"It passed {wording.passed(row)}.",
            }
            for row in stacks
        ],
    }


def _examples(breaks: Sequence[Incompatibility]) -> list[str]:
    """Return questions that the table has something to say about: two releases, a range, and an error."""
    sure = sorted(
        (known for known in breaks if not known["is_guess"]), key=lambda known: -len(known["stacks"])
    )
    pairs = (
        known["when"]
        for known in sure
        if len(known["when"]) == 2 and [ABSENT] * 2 not in known["when"].values()
    )
    found = []
    for (first, (x, _)), (second, (y, _)) in islice((when.items() for when in pairs), 1):
        found += [f"{first} {x} {second} {y}", f"{first} {x} {second}>={version_key(y)[0].major}"]
    errors = (message_of(known["reason"]) for known in sure)
    return [*found, *islice((error for error in errors if 35 < len(error) < 60), 1)]


def _checks(parts: Collection[str]) -> dict[str, object]:
    """Return what each check and its parts are called, in the catalog's order."""
    found: dict[str, object] = {}
    for check in facts.in_catalog_order({part.partition("/")[0] for part in parts}):
        spec = specs().get(check)
        if spec:
            own = {f"{check}/{part.name}": part.rehearsed_on_cpu for part in spec.parts}
        else:
            own = {part: False for part in parts if part.startswith(f"{check}/")}
        found[check] = {
            "activity": wording.activities([check])[0],
            "parts": [
                {"part": part, "activity": wording.activities([part])[0], "is_rehearsed": is_rehearsed}
                for part, is_rehearsed in own.items()
            ],
        }
    return found

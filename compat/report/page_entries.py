"""A summary of each row, for the page's list and for telling whether it is a run of the reader's own releases."""

import hashlib
from collections.abc import Collection, Iterator, Sequence

from compat.model.errors import failures
from compat.model.observations import packages_behind
from compat.planning.stack import in_order
from compat.report.document import compact
from compat.report.text import plain
from compat.rows import facts, layout, wording
from compat.rows.schema import Row

_MOST_COLUMNS = 8
_AS_THEY_ARE = ("id", "status", "device", "gpu", "date", "versions", "is_earlier_lock")


def entries(
    rows: Sequence[Row], pins: facts.PinReader, deciding: Collection[str], named: Collection[str]
) -> dict[str, object]:
    """Return the list's columns, an entry for each row, and the pins that the entries name by number."""
    shared, varying, _ = layout.split_columns(rows, _MOST_COLUMNS)
    columns = in_order([*shared, *varying]) if len(shared + varying) <= _MOST_COLUMNS else varying
    newest = sorted(rows, key=lambda row: row.get("date", ""), reverse=True)
    ranks = {id(row): rank for rank, row in enumerate(sorted(newest, key=facts.most_telling_first))}
    offered = {id(row): row for row in facts.offered(rows)}
    repairs = [row for row in offered.values() if "repair" in row and not row.get("is_earlier_lock")]
    repaired_by = {_key(row, row["repair"]["of"]): _key(row) for row in reversed(repairs)}
    numbers: dict[tuple[str, str, bool], int] = {}
    found = [
        _summary(row, columns)
        | {
            "rank": ranks[id(row)],
            "locked": sorted(
                numbers.setdefault(pin, len(numbers)) for pin in _locked(row, pins, deciding, named)
            ),
            "repaired_by": repaired_by.get(_key(row)),
            "is_offered": id(row) in offered,
        }
        for row in rows
    ]
    return {"columns": columns, "entries": found, "pins": list(numbers)}


def _locked(
    row: Row, pins: facts.PinReader, deciding: Collection[str], named: Collection[str]
) -> Iterator[tuple[str, str, bool]]:
    """Yield each package, its version, and whether it was loaded. A row without a lock has what it asked for."""
    asked = facts.named_versions(row)
    is_untraced = "used" in row and row["used"] is None
    loaded = {*facts.used_packages(row), *deciding, *(() if "used" in row else named)}
    for name, version in ({**pins(row), **row["versions"]} if row["lock"] else asked).items():
        yield name, version, is_untraced or name in loaded


def _key(row: Row, stack_id: str | None = None) -> str:
    """Name a row for links. They must outlive other rows coming and going, so its position will not do."""
    place = hashlib.sha256(compact(facts.identity(row)[1:]).encode()).hexdigest()[:6]
    return f"{stack_id or row['id']}.{place}"


def _summary(row: Row, columns: Sequence[str]) -> dict[str, object]:
    passes, kind = facts.with_outcome(row, "pass"), wording.kind(row)
    is_forced = facts.forces_nccl(row)  # a CPU can only load another NCCL
    shown = [wording.version(row, name) for name in columns]
    return {
        **{key: row.get(key) for key in _AS_THEY_ARE},
        "key": _key(row),
        "kind": kind,
        "label": "loads on CPU" if is_forced and kind.startswith("cpu") else wording.KINDS[kind],
        "cells": [*shown, wording.short_hardware(row), row.get("date", ""), wording.ranks(row)],
        "others": wording.stack(row, in_order(facts.named(row) & row["versions"].keys() - {*columns})),
        "headline": wording.headline(row),
        "lock": bool(row["lock"]),
        "pins": row["repair"]["pins"] if "repair" in row else [],
        "repair_of": _key(row, row["repair"]["of"]) if "repair" in row else None,
        "hardware": wording.hardware(row),
        "forces_nccl": is_forced,
        "passed": list(dict.fromkeys(facts.Cell.of(result).name for result in passes)),
        "skipped": [facts.Cell.of(result).name for result in facts.with_outcome(row, "skipped")],
        "failures": [
            {"part": each.part, "cause": each.cause, "needs": sorted(packages_behind(each, row))}
            for each in failures(row)
        ],
        "problems": [each._replace(reason=plain(each.reason))._asdict() for each in wording.problems(row)],
        "works": wording.places(passes),
        "warnings": wording.warnings(row),
        "caveats": wording.caveats(row),
    }

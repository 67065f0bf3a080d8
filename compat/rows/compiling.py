"""Compiles the rows of an output folder: one for each stack, workload and kind of hardware."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from packaging.version import InvalidVersion, Version

from compat.locking.lockfile import Lock
from compat.planning.stack import in_order
from compat.records.model import Key
from compat.records.store import Store
from compat.rows.build import Built
from compat.rows.facts import PinReader, identity
from compat.rows.history import RowRecords
from compat.rows.history_cache import HistoryCache
from compat.rows.notes import notes
from compat.rows.recommended import mark_recommended
from compat.rows.schema import Row
from compat.rows.standing import is_earlier_version


@dataclass(frozen=True)
class Compiled:
    rows: list[Row]
    to_confirm: set[Key]  # runs whose speed or loss stands out, and that one more run would settle


def compile_rows(store: Store, *, history: bool = True, update_index: bool = False) -> Compiled:
    """Return the rows in their order, with their notes. Only `update_index` writes to the folder."""
    built = sorted(_build_rows(store, history, update_index), key=_position, reverse=True)
    rows = [each.row for each in built]
    mark_recommended(rows)
    runs = {
        (number, cell): passes for number, each in enumerate(built) for cell, passes in each.passes.items()
    }
    found, suspects = notes(rows, runs)
    for number, row_notes in found.items():
        rows[number]["notes"] = row_notes
    keys = {runs[suspect][0].key for suspect in suspects}
    return Compiled(rows, {key for key in keys if not is_earlier_version(key.slot)})


def recorded_rows(store: Store) -> list[Row]:
    """Return the rows without notes and in no order, which is quicker."""
    return [each.row for each in _build_rows(store, history=True, update_index=True)]


def _build_rows(store: Store, history: bool, update_index: bool) -> list[Built]:
    rows: list[RowRecords] = []
    for records in filter(None, store.stacks.values()):
        by_conditions = defaultdict(list)
        for record in records:
            if record.state != "planned":
                by_conditions[record.conditions].append(record)
        # A plan is made before the hardware is known, so it gives way to any run of its stack.
        rows += [RowRecords(each, store) for each in by_conditions.values() or [records[-1:]]]
    # Locks are read in the order in which they lie in the packs, so that each pack is decompressed once.
    rows.sort(key=lambda row: row.newest[-1].time)
    built = [row.built() for row in rows]
    if history:
        cache = HistoryCache(store)
        older = sorted(((row, each) for row in rows for each in row.older), key=lambda pair: pair[1][-1].time)
        outcomes = {records[-1].id: row.outcome(records, cache) for row, records in older}
        for row, each in zip(rows, built, strict=True):
            if entries := row.history(each.row, outcomes):
                each.row["history"] = entries
        if update_index:
            cache.save()
    return built


def _position(built: Built) -> tuple[object, ...]:
    """Order rows by their versions, in the same way whatever order the records came in."""
    row = built.row
    versions = []
    for name in in_order(row["axes"].keys() - {"python"}):
        with suppress(InvalidVersion, KeyError):
            versions.append((name, Version(row["versions"][name])))
    return versions, identity(row)


def pins_in(store: Store) -> PinReader:
    """Return a function that reads a row's whole lock from the folder."""

    @lru_cache(maxsize=4096)
    def read(path: str) -> Mapping[str, str]:
        lock = Lock(store.text(path) or "")
        versions = lock.versions if lock.belongs_at(path) else {}
        return {name: version.partition("+")[0] for name, version in versions.items()}

    return lambda row: read(row["lock"]) if row["lock"] else {}

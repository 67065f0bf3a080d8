"""The rows of an output folder, in their order and with their notes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from packaging.version import InvalidVersion, Version

from compat.locking.lockfile import Lock
from compat.planning.stack import in_order
from compat.records.model import Key
from compat.records.store import Store
from compat.rows.build import Built, build_rows
from compat.rows.facts import PinReader, identity
from compat.rows.lock_index import LockIndex
from compat.rows.notes import notes
from compat.rows.recommended import mark_recommended
from compat.rows.schema import Row
from compat.rows.standing import is_earlier_version


@dataclass(frozen=True)
class Compiled:
    rows: list[Row]
    to_confirm: set[Key]  # runs whose speed or loss stands out, and that one more run would settle


def pins_in(store: Store) -> PinReader:
    """Reads a row's whole lock, when asked."""

    @lru_cache(maxsize=4096)
    def read(path: str) -> Mapping[str, str]:
        lock = Lock(store.text(path) or "")
        versions = lock.versions if lock.belongs_at(path) else {}
        return {name: version.partition("+")[0] for name, version in versions.items()}

    return lambda row: read(row["lock"]) if row["lock"] else {}


def _position(built: Built) -> tuple[object, ...]:
    """Newest versions first, and the same order whatever order the records came in."""
    row = built.row
    versions = []
    for name in in_order(row["axes"].keys() - {"python"}):
        with suppress(InvalidVersion, KeyError):
            versions.append((name, Version(row["versions"][name])))
    return versions, identity(row)


def recorded_rows(store: Store) -> list[Row]:
    """Without notes, and in no order."""
    index = LockIndex(store)
    built = build_rows(store.stacks.values(), store.evidence, index)
    index.save()
    return [each.row for each in built]


def compile_rows(store: Store, index: LockIndex | None = None, *, history: bool = True) -> Compiled:
    built = build_rows(store.stacks.values(), store.evidence, index, history=history)
    built.sort(key=_position, reverse=True)
    rows = [each.row for each in built]
    mark_recommended(rows)
    runs = {
        (number, cell): [run for run in store.evidence.behind(records[-1]) if run.outcome == "pass"]
        for number, each in enumerate(built)
        if each.row["status"] == "good"
        for cell, records in each.records.items()
        if records[-1].outcome == "pass"
    }
    found, suspects = notes(rows, runs)
    for number, row_notes in found.items():
        rows[number]["notes"] = row_notes
    keys = {runs[suspect][0].key for suspect in suspects}
    return Compiled(rows, {key for key in keys if not is_earlier_version(key.slot)})

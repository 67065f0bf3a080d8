"""The table of an output folder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from compat.locking.lockfile import Lock
from compat.planning.stack import in_order
from compat.records.model import Key
from compat.records.packing import drop_logs, pack_old_records, remove_packed, unpack
from compat.records.scopes import add_scopes, read_scopes
from compat.records.store import Store
from compat.table.facts import PinReader, checks_digest, identity
from compat.table.findings import add_findings
from compat.table.links import linked_files, without_logs
from compat.table.lock_index import LockIndex
from compat.table.notes import notes
from compat.table.render.publish import publish
from compat.table.rows import Built, build_rows
from compat.table.schema import FORMAT, Row, Table
from compat.table.standing import is_earlier_version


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


def publish_folder(store: Store, drop_logs_before: str | None = None) -> Table:
    """Also packs old records. Wherever it is killed, the files that the published table links to exist."""
    with _one_publisher(store.folder):
        store.refresh()
        pack_old_records(store)
        index = LockIndex(store)
        rows = compile_rows(store, index).rows
        index.save()
        linked = linked_files(rows)
        without_logs(rows, unpack(store, linked))
        table: Table = {"format": FORMAT, "checks_digest": checks_digest(), "rows": rows}
        add_scopes(store.folder)
        add_findings(table, read_scopes(store.folder), pins := pins_in(store))
        publish(table, store.folder, pins)
        remove_packed(store, linked)
        if drop_logs_before:
            drop_logs(store, drop_logs_before, linked)
    return table


@contextmanager
def _one_publisher(folder: Path) -> Iterator[None]:
    """Or a run that read the records earlier could publish later. The folder itself is the lock."""
    folder.mkdir(parents=True, exist_ok=True)
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

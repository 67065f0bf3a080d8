"""The table of an output folder."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from compat.locking.lockfile import Lock
from compat.planning.stack import in_order
from compat.records.model import Key
from compat.records.store import Store
from compat.table.incompatibilities import derive
from compat.table.notes import notes
from compat.table.render.publish import publish
from compat.table.rows import Built, build_rows, identity
from compat.table.schema import FORMAT, Row, Table


@dataclass(frozen=True)
class Compiled:
    rows: list[Row]
    to_confirm: set[Key]  # runs whose speed or loss stands out, and that one more run would settle


def pins_in(folder: Path) -> Callable[[Row], Mapping[str, str]]:
    """Reads a row's whole lock, when asked."""

    @lru_cache(maxsize=256)
    def read(path: str) -> Mapping[str, str]:
        try:
            return {name: pin.public for name, pin in Lock((folder / path).read_text()).pins.items()}
        except (OSError, ValueError):
            return {}

    return lambda row: read(row["lock"]) if row["lock"] else {}


def _position(built: Built) -> tuple[object, ...]:
    """Newest versions first, and the same order whatever order the records came in."""
    row = built.row
    versions = []
    for name in in_order(row["axes"].keys() - {"python"}):
        with suppress(InvalidVersion, KeyError):
            versions.append((name, Version(row["versions"][name])))
    return versions, identity(row)


def compile_rows(store: Store) -> Compiled:
    built = sorted(build_rows(store.stacks.values(), store.evidence), key=_position, reverse=True)
    rows = [each.row for each in built]
    runs = {
        (number, *cell): [run for run in store.evidence.behind(parts[0][-1]) if run.outcome == "pass"]
        for number, each in enumerate(built)
        if each.row["status"] == "good"
        for cell, parts in each.records.items()
        if len(parts) == 1 and parts[0][-1].outcome == "pass"
    }
    found, suspects = notes(rows, runs)
    for number, row_notes in found.items():
        rows[number]["notes"] = row_notes
    return Compiled(rows, {runs[suspect][0].key for suspect in suspects})


def publish_folder(store: Store) -> Table:
    with _one_publisher(store.folder):
        store.refresh()
        rows = compile_rows(store).rows
        table: Table = {
            "format": FORMAT,
            "rows": rows,
            "incompatibilities": derive(rows, pins_in(store.folder)),
        }
        publish(table, store.folder)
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

"""Writes a compact folder: all that an output folder holds, in a few compressed files, to commit or to ship."""

import copy
from collections.abc import Mapping
from pathlib import Path

from compat.errors import InputError
from compat.files import write_atomic
from compat.locking.lockfile import Lock
from compat.records.archive import mend_packs
from compat.records.ownership import refuse_if_foreign
from compat.records.packing import copy_as_packs
from compat.records.scopes import add_scopes, read_scopes
from compat.records.store import Store
from compat.report.publish import publish_compact
from compat.rows import compact
from compat.rows.compiling import pins_in
from compat.rows.links import linked_files, without_logs
from compat.rows.recommended import recommended
from compat.rows.schema import Result, Table

# No answer rests on these, and `check` would take twice as long to read them. The packs keep them.
_DETAILS = ("measurements", "loaded", "used", "seconds", "reused_from", "date")


def refuse_as_compact(folder: Path, out: Path) -> None:
    if (folder / "table.json").exists() or folder.resolve() == out.resolve():
        raise InputError(
            f"--compact {folder}: that is an output folder. Give a new folder, or a compact one."
        )
    refuse_if_foreign(folder, "--compact")


def write_compact(store: Store, table: Table, folder: Path) -> None:
    mend_packs(folder, [store.folder])
    copy_as_packs(store, Store(folder))
    add_scopes(folder, read_scopes(store.folder).values())
    table = copy.deepcopy(table)
    linked = linked_files(table["rows"])
    locks = {path: text for path in linked if path.startswith("locks/") and (text := store.text(path))}
    without_logs(table["rows"], linked)
    for row in table["rows"]:
        for result in (each for past in (row, *row.get("history", ())) for each in past.get("results", ())):
            _thin(result)
    compact.write_locks(folder, locks)
    _write_plain_locks(
        folder, {path: locks[path] for row in recommended(table["rows"]) if (path := row["lock"])}
    )
    publish_compact(table, folder, pins_in(store))


def _write_plain_locks(folder: Path, texts: Mapping[str, str]) -> None:
    """Keep these locks as files of their own, and no others: the packs hold them all."""
    for file in folder.glob("locks/*.txt"):
        path = f"locks/{file.name}"
        if path not in texts and Lock(file.read_text(errors="replace")).belongs_at(path):
            file.unlink()
    for path, text in texts.items():
        write_atomic(folder / path, text)


def _thin(result: Result) -> None:
    for key in (*_DETAILS, *(("runs", "passes") if result["outcome"] != "flaky" else ())):
        result.pop(key, None)  # type: ignore[misc]

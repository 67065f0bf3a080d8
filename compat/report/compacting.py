"""Writes a compact folder: all that an output folder holds, in a few compressed files, to commit or to ship."""

import copy
from pathlib import Path

from compat.errors import InputError
from compat.records.packing import copy_as_packs
from compat.records.scopes import add_scopes, read_scopes
from compat.records.store import Store
from compat.report.publish import publish_compact
from compat.rows import compact
from compat.rows.compiling import pins_in
from compat.rows.links import linked_files, without_logs
from compat.rows.schema import Result, Table

# No answer rests on these, and `check` would take twice as long to read them. The packs keep them.
_DETAILS = ("measurements", "loaded", "seconds", "reused_from", "date")


def refuse_as_compact(folder: Path, out: Path) -> None:
    if (folder / "table.json").exists() or folder.resolve() == out.resolve():
        raise InputError(
            f"--compact {folder}: that is an output folder. Give a new folder, or a compact one."
        )


def write_compact(store: Store, table: Table, folder: Path) -> None:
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
    publish_compact(table, folder, pins_in(store))


def _thin(result: Result) -> None:
    for key in (*_DETAILS, *(("runs", "passes") if result["outcome"] != "flaky" else ())):
        result.pop(key, None)  # type: ignore[misc]

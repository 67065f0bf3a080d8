"""Publishes the table of an output folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compat.files import write_atomic
from compat.model.publishing import add_model
from compat.records.ownership import refuse_if_foreign
from compat.records.packing import drop_logs, pack_old_records, remove_packed, unpack
from compat.records.scopes import add_scopes, read_scopes
from compat.records.store import Store
from compat.report.badge import as_badge
from compat.report.document import as_json
from compat.report.junit import as_junit
from compat.report.markdown import as_markdown
from compat.report.page import as_page
from compat.report.spreadsheet import as_csv
from compat.rows.compiling import compile_rows, pins_in
from compat.rows.facts import PinReader, checks_digest
from compat.rows.links import linked_files, without_logs
from compat.rows.schema import FORMAT, Table


def publish_folder(store: Store, drop_logs_before: str | None = None) -> Table:
    """Pack old records and publish the table. Wherever this is killed, the files that the table links to exist."""
    refuse_if_foreign(store.folder)
    with _one_publisher(store.folder):
        store.refresh()
        pack_old_records(store)
        rows = compile_rows(store, update_index=True).rows
        linked = linked_files(rows)
        without_logs(rows, unpack(store, linked))
        table: Table = {"format": FORMAT, "checks_digest": checks_digest(), "rows": rows}
        add_scopes(store.folder)
        add_model(table, pins := pins_in(store), read_scopes(store.folder).values())
        publish(table, store.folder, pins)
        remove_packed(store, linked)
        if drop_logs_before:
            drop_logs(store, drop_logs_before, linked)
    return table


@contextmanager
def _one_publisher(folder: Path) -> Iterator[None]:
    """Lock the folder itself, or else a run that read the records earlier could publish later."""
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


def publish(table: Table, out: Path, pins: PinReader = lambda row: {}) -> None:
    """Write a table in all of its forms. The same table always gives the same bytes."""
    rows = table["rows"]
    write_atomic(out / "table.json", as_json(table))
    write_atomic(out / "table.md", as_markdown(table))
    write_atomic(out / "index.html", as_page(table, pins))
    write_atomic(out / "table.csv", as_csv(rows))
    write_atomic(out / "junit.xml", as_junit(rows))
    write_atomic(out / "badge.svg", as_badge(rows))

"""Publishes the table of an output folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compat.model.publishing import add_model
from compat.records.ownership import refuse_if_foreign
from compat.records.packing import drop_logs, pack_old_records, remove_packed, unpack
from compat.records.scopes import add_scopes, read_scopes
from compat.records.store import Store
from compat.report.publish import publish
from compat.rows.compiling import compile_rows, pins_in
from compat.rows.facts import checks_digest
from compat.rows.links import linked_files, without_logs
from compat.rows.schema import FORMAT, Table


def publish_folder(store: Store, drop_logs_before: str | None = None) -> Table:
    """Also packs old records. Wherever it is killed, the files that the published table links to exist."""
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

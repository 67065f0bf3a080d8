"""The end of a command that ran checks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from compat.cli.output import emit_json
from compat.records.store import Store
from compat.running.engine import Tested
from compat.table.build import publish_folder
from compat.table.render.terminal import as_text
from compat.table.rows import identity


@contextmanager
def publishing(store: Store) -> Iterator[None]:
    """An interrupted run publishes what it had finished."""
    try:
        yield
    except KeyboardInterrupt:
        publish_folder(store)
        raise


def show(store: Store, tested: Sequence[Tested], summary: Mapping[str, object], *, as_json: bool) -> None:
    """Publishes the table, and prints the rows of this run."""
    table = publish_folder(store)
    wanted = {identity(each.row) for each in tested}
    rows = [row for row in table["rows"] if identity(row) in wanted]
    if as_json:
        emit_json({"format": table["format"], "rows": rows, **summary})
    else:
        print(as_text(rows, store.folder))
        print(f"\nThe table, the locks and the logs are in {store.folder}: open index.html or table.md.")

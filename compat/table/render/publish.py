"""Writes a table in all of its forms. The same table always gives the same bytes."""

from pathlib import Path

from compat.files import write_atomic
from compat.table import compact as compact_folder
from compat.table.facts import PinReader
from compat.table.render.badge import as_badge
from compat.table.render.document import as_json, compact
from compat.table.render.junit import as_junit
from compat.table.render.markdown import as_markdown
from compat.table.render.page import as_page
from compat.table.render.spreadsheet import as_csv
from compat.table.schema import Table


def publish(table: Table, out: Path, pins: PinReader = lambda row: {}) -> None:
    rows = table["rows"]
    lines = [compact(row) for row in rows]
    write_atomic(out / "table.json", as_json(table, lines))
    write_atomic(out / "table.md", as_markdown(table))
    write_atomic(out / "index.html", as_page(table, lines, pins))
    write_atomic(out / "table.csv", as_csv(rows))
    write_atomic(out / "junit.xml", as_junit(rows))
    write_atomic(out / "badge.svg", as_badge(rows))


def publish_compact(table: Table, out: Path, pins: PinReader) -> None:
    """Its locks and logs are not files of their own, so nothing links to them."""
    rows = table["rows"]
    lines = [compact(row) for row in rows]
    compact_folder.write_table(out, table)
    write_atomic(out / "table.md", as_markdown(table, has_files=False))
    write_atomic(out / "index.html", as_page(table, lines, pins, has_files=False))
    write_atomic(out / "badge.svg", as_badge(rows))

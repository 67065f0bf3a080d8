"""Writes a table in all of its forms. The same table always gives the same bytes."""

from pathlib import Path

from compat.files import write_atomic
from compat.report.badge import as_badge
from compat.report.document import as_json
from compat.report.junit import as_junit
from compat.report.markdown import as_markdown
from compat.report.page import as_page
from compat.report.spreadsheet import as_csv
from compat.rows.facts import PinReader
from compat.rows.schema import Table


def publish(table: Table, out: Path, pins: PinReader = lambda row: {}) -> None:
    rows = table["rows"]
    write_atomic(out / "table.json", as_json(table))
    write_atomic(out / "table.md", as_markdown(table))
    write_atomic(out / "index.html", as_page(table, pins))
    write_atomic(out / "table.csv", as_csv(rows))
    write_atomic(out / "junit.xml", as_junit(rows))
    write_atomic(out / "badge.svg", as_badge(rows))

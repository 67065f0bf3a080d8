"""Writes a table in all of its forms. The same table always gives the same bytes."""

import json
from dataclasses import asdict
from pathlib import Path

from compat.cuda_facts import BUILDS
from compat.files import write_atomic
from compat.report.badge import as_badge
from compat.report.document import as_json, compact
from compat.report.junit import as_junit
from compat.report.markdown import as_markdown
from compat.report.page import as_page
from compat.report.spreadsheet import as_csv
from compat.rows import compact as compact_folder
from compat.rows.builds import recorded_builds
from compat.rows.facts import PinReader
from compat.rows.schema import Table


def publish(table: Table, out: Path, pins: PinReader = lambda row: {}) -> None:
    rows = table["rows"]
    lines = [compact(row) for row in rows]
    write_atomic(out / "table.json", as_json(table, lines))
    write_atomic(out / "table.md", as_markdown(table))
    write_atomic(out / "index.html", as_page(table, pins))
    write_atomic(out / "table.csv", as_csv(rows))
    write_atomic(out / "junit.xml", as_junit(rows))
    write_atomic(out / "badge.svg", as_badge(rows))


def publish_compact(table: Table, out: Path, pins: PinReader) -> None:
    """Its locks and logs are not files of their own, so nothing links to them."""
    rows = table["rows"]
    compact_folder.write_table(out, table)
    builds = ",\n".join(json.dumps(asdict(build)) for build in recorded_builds(rows))
    write_atomic(out / BUILDS, f"[\n{builds}\n]\n")
    write_atomic(out / "table.md", as_markdown(table, has_files=False))
    write_atomic(out / "index.html", as_page(table, pins, has_files=False))
    write_atomic(out / "badge.svg", as_badge(rows))

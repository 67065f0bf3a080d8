"""The end of a command that ran checks."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from compat.cli.output import emit_json
from compat.report.terminal import as_text
from compat.rows.schema import FORMAT, Row


def show(rows: Sequence[Row], folder: Path, summary: Mapping[str, object], args: argparse.Namespace) -> None:
    if args.json:
        emit_json({"format": FORMAT, "rows": rows, **summary})
    else:
        print(as_text(rows, folder, verbose=args.verbose))
        print(f"\nThe table, the locks and the logs are in {folder}: open index.html or table.md.")

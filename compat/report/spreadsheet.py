"""table.csv: one line for each row, one column for each package."""

import csv
import io
from collections.abc import Sequence

from compat.planning.stack import in_order
from compat.report.text import plain
from compat.rows import layout, wording
from compat.rows.facts import FAILED, with_outcome
from compat.rows.schema import Row


def as_csv(rows: Sequence[Row]) -> str:
    packages = in_order({*layout.columns(rows), *(n for row in rows for n in row["versions"])})
    facts = [_facts(row) for row in rows]
    names = list(facts[0]) if facts else ["id", "status", "device"]
    # A package may be called "status" or "lock".
    headers = [*names, *(f"{name} version" if name in names else name for name in packages)]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, headers))
    for row, known in zip(rows, facts, strict=True):
        writer.writerow(map(_inert, [*known.values(), *(wording.version(row, name) for name in packages)]))
    return text.getvalue()


def _facts(row: Row) -> dict[str, str]:
    return {
        "id": row["id"],
        "status": row["status"],
        "device": row["device"],
        "verdict": f"{wording.verdict(row)} on {wording.device(row)}",
        "hardware": wording.hardware(row),
        "suite": wording.suite(row),
        "ranks": wording.ranks(row),
        "date": row.get("date", ""),
        "as_of": row.get("as_of", ""),
        "reason": "; ".join(problem.line for problem in wording.problems(row)),
        "skipped": "; ".join(f"{places}: {reason}" for reason, places in wording.skips(row).items()),
        "reused": wording.places(r for r in row["results"] if r["evidence"] == "reused"),
        "notes": "; ".join(wording.caveats(row)),
        "lock": row["lock"] or "",
        "install": row.get("install") or "",
        "image": row.get("image") or "",
        "passed": wording.places(with_outcome(row, "pass")),
        "failed": wording.places(with_outcome(row, *FAILED), braces=False),
    }


def _inert(cell: str) -> str:
    """Put an apostrophe before a cell that starts like a formula, or a spreadsheet would run it."""
    cell = plain(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

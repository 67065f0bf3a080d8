"""Finds the stacks of a plan that the shards did not reach. Their rows keep whatever an earlier night found."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from compat.planning.frozen import FrozenPlan
from compat.records.store import Store
from compat.rows.schema import Row

# What `compat run --json` printed. A stack whose lock did not move leaves no new record, so only this tells
# that it was looked at.
REPORT = "run.json"


@dataclass(frozen=True)
class Unreached:
    id: str
    status: str  # of the row that still stands for it
    date: str | None  # of that row's evidence; None where there is no verdict


def unreached(
    plan: FrozenPlan, folders: Iterable[Path], store: Store, rows: Sequence[Row]
) -> list[Unreached]:
    reported = {stack: status for folder in folders for stack, status in _report(folder).items()}
    newest = {row["id"]: row for row in sorted(rows, key=lambda row: row.get("date", ""))}
    missed = []
    for stack in plan.stacks:
        row = newest.get(stack.id)
        if row is None or row["status"] == "untested":
            missed.append(Unreached(stack.id, "untested", None))
            continue
        # A shard that was cut off printed nothing, but what it had finished counts.
        is_new = any(
            record.time >= plan.planned_at and record.state in ("locked", "unresolvable")
            for record in store.stacks[row["id"]]
        )
        if not is_new and reported.get(stack.id, "untested") == "untested":
            missed.append(Unreached(stack.id, row["status"], row.get("date")))
    return missed


def _report(folder: Path) -> dict[str, str]:
    try:
        return {row["id"]: row["status"] for row in json.loads((folder / REPORT).read_bytes())["rows"]}
    except (OSError, ValueError, KeyError, TypeError):
        return {}

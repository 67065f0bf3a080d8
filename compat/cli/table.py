"""compat table"""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from compat import clock
from compat.advice.tables import Tables
from compat.cli.consulting import days
from compat.cli.output import emit_json, say
from compat.errors import CompatError, Exit, InputError
from compat.planning.frozen import FrozenPlan, read_plan
from compat.records.archive import mend_packs
from compat.records.ownership import refuse_if_foreign
from compat.records.store import Store
from compat.report import summary, terminal
from compat.report.compacting import refuse_as_compact, write_compact
from compat.report.folder import publish_folder
from compat.report.text import escaped
from compat.rows.changes import changes
from compat.rows.compiling import compile_rows, pins_in
from compat.rows.schema import FORMAT, Row, Table

_MOST_LISTED = 200
# What `compat run --json` printed. A stack whose lock did not move leaves no new record, so only this tells
# that it was looked at.
_REPORT = "run.json"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="*", type=Path, metavar="DIR", help="output folders to merge into --out"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("compat-out"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument(
        "--since", type=Path, metavar="DIR", help="compare with this folder; default: --out as it was"
    )
    parser.add_argument(
        "--allow-missing",
        action="store_true",
        help="pass over folders that are missing or empty, as of lost shards",
    )
    parser.add_argument(
        "--plan",
        type=Path,
        metavar="FILE",
        help=f"list the stacks of this plan that were not tested, going by each DIR's {_REPORT}",
    )
    parser.add_argument(
        "--summary", type=Path, metavar="FILE", help="append what changed to FILE, in Markdown"
    )
    parser.add_argument(
        "--fail-on-regression",
        action="store_true",
        help="after publishing, exit 1 if a stack or a check that passed now fails",
    )
    parser.add_argument(
        "--keep-logs",
        type=days,
        metavar="DAYS",
        help="drop logs older than DAYS days, except those that the table links to; every record stays",
    )
    parser.add_argument(
        "--compact",
        type=Path,
        metavar="DIR",
        help="also write everything into DIR as table.md and a few compressed files, to commit or hand on",
    )


def execute(args: argparse.Namespace) -> Exit:
    # Everything is read before anything is written, so that a mistake leaves --out as it was.
    refuse_if_foreign(args.out)
    if args.compact:
        refuse_as_compact(args.compact, args.out)
    plan = read_plan(args.plan) if args.plan else None
    mend_packs(args.out, args.folders)
    store = Store(args.out) if args.folders else _opened(args.out, args.allow_missing)
    others = [_opened(folder, args.allow_missing, store) for folder in args.folders]
    earlier = _opened(args.since, args.allow_missing) if args.since else store
    before = _published(earlier)

    for other in others:
        store.merge(other)
    cutoff = None if args.keep_logs is None else clock.end_of_day(clock.now(), -args.keep_logs)
    table = publish_folder(store, cutoff)
    if args.compact:
        write_compact(store, table, args.compact)
    old_pins, new_pins = pins_in(earlier), pins_in(store)
    changed = changes(before, table, lambda row: new_pins(row) or old_pins(row))
    missed = list(_unreached(plan, args.folders, store, table["rows"])) if plan else []

    text = summary.as_markdown(changed) + _not_tested(missed)
    if args.summary:
        args.summary.parent.mkdir(parents=True, exist_ok=True)
        with args.summary.open("a", encoding="utf-8") as file:
            file.write(text)
    if args.json:
        emit_json({**table, "changes": summary.as_document(changed), "not_tested": missed})
    else:
        print(terminal.as_text(table["rows"], store.folder, verbose=args.verbose))
        print(f"\nThe table is in {store.folder}: open index.html or table.md.")
    if missed:
        say(f"compat: {len(missed)} of the plan's stacks were not tested this time.")
    for change in changed.regressions:
        say(f"compat: {change.regression}")
    return Exit.NO if args.fail_on_regression and changed.regressions else Exit.YES


def _opened(folder: Path, may_be_missing: bool, merging_into: Store | None = None) -> Store:
    store = Store(folder, merging_into)
    if store.is_empty:
        problem = "holds no records" if folder.exists() else "does not exist"
        if not may_be_missing:
            raise InputError(
                f"{folder} {problem}. Give a folder that `compat run` wrote, "
                "or add --allow-missing if shards may be lost."
            )
        say(f"compat: {folder} {problem}; going on without it.")
    return store


def _published(store: Store) -> Table:
    """Return the table that readers last saw, or where that is gone or damaged, what the records give."""
    try:
        rows = Tables.load([str(store.folder)]).published
    except CompatError:
        rows = compile_rows(store).rows
    return {"format": FORMAT, "rows": rows}


def _unreached(
    plan: FrozenPlan, folders: Sequence[Path], store: Store, rows: Sequence[Row]
) -> Iterator[dict[str, str | None]]:
    """Yield the plan's stacks that the shards did not reach, with the status and date that an earlier night gave."""
    reported: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError, ValueError, KeyError, TypeError):
            printed = json.loads((folder / _REPORT).read_bytes())
            reported |= {row["id"]: row["status"] for row in printed["rows"]}
    newest = {row["id"]: row for row in sorted(rows, key=lambda row: row.get("date", ""))}
    for stack in plan.stacks:
        row = newest.get(stack.id)
        if row is None or row["status"] == "untested":
            yield {"id": stack.id, "status": "untested", "date": None}
        elif reported.get(stack.id, "untested") == "untested":
            # A shard that was cut off printed nothing, but what it had finished counts.
            states = {each.state for each in store.stacks[stack.id] if each.time >= plan.planned_at}
            if states.isdisjoint(("locked", "unresolvable")):
                yield {"id": stack.id, "status": row["status"], "date": row.get("date")}


def _not_tested(missed: Sequence[dict[str, str | None]]) -> str:
    if not missed:
        return ""
    lines = []
    for each in missed[:_MOST_LISTED]:
        said = f"its row is from {each['date']}, when it was {each['status']}" if each["date"] else "untested"
        lines.append(f"- {escaped(str(each['id']))}: {said}")
    if len(missed) > _MOST_LISTED:
        lines.append(f"- and {len(missed) - _MOST_LISTED:,} more")
    return f"\n### Not tested this time ({len(missed):,})\n\n" + "\n".join(lines) + "\n"

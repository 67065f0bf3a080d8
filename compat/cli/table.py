"""compat table"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from compat import clock
from compat.advice.tables import Tables
from compat.cli.consulting import days
from compat.cli.output import emit_json, say
from compat.errors import CompatError, Exit, InputError
from compat.planning.frozen import read_plan
from compat.records.archive import mend_packs
from compat.records.ownership import refuse_if_foreign
from compat.records.store import Store
from compat.report import summary, terminal
from compat.report.compacting import refuse_as_compact, write_compact
from compat.report.folder import publish_folder
from compat.report.text import escaped
from compat.rows.changes import changes
from compat.rows.compiling import compile_rows, pins_in
from compat.rows.reached import REPORT, Unreached, unreached
from compat.rows.schema import FORMAT, Table

_MOST_LISTED = 200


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
        help=f"list the stacks of this plan that were not tested, going by each DIR's {REPORT}",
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
    missed = unreached(plan, args.folders, store, table["rows"]) if plan else []

    text = summary.as_markdown(changed) + _not_tested(missed)
    if args.summary:
        args.summary.parent.mkdir(parents=True, exist_ok=True)
        with args.summary.open("a", encoding="utf-8") as file:
            file.write(text)
    if args.json:
        emit_json({**table, "changes": summary.as_document(changed), "not_tested": list(map(asdict, missed))})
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


def _not_tested(missed: Sequence[Unreached]) -> str:
    if not missed:
        return ""
    lines = [
        f"- {escaped(each.id)}: "
        + (f"its row is from {each.date}, when it was {each.status}" if each.date else "untested")
        for each in missed[:_MOST_LISTED]
    ]
    if len(missed) > _MOST_LISTED:
        lines.append(f"- and {len(missed) - _MOST_LISTED:,} more")
    return f"\n### Not tested this time ({len(missed):,})\n\n" + "\n".join(lines) + "\n"

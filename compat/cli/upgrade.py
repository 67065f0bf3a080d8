"""compat upgrade"""

import argparse
import datetime
import os
import shlex
from collections.abc import Collection, Iterator

from compat.advice import evidence
from compat.advice.brief import basis, untested_line
from compat.advice.commands import run_command, try_command
from compat.advice.evidence import listed
from compat.advice.knowledge import Knowledge
from compat.advice.other_packages import other_packages
from compat.advice.question import Question, ask
from compat.advice.tables import Tables
from compat.advice.upgrade import Upgrade, obstacles, plan
from compat.cli.consulting import add_options, read_listing, read_tables
from compat.cli.output import emit_json
from compat.cli.screen import show
from compat.errors import Exit
from compat.rows import wording
from compat.versions import PSEUDO


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", nargs="+", metavar="SPEC", help='what you want, such as "transformers>=5"')
    add_options(parser)
    parser.add_argument(
        "--offline",
        action="store_true",
        default=os.environ.get("UV_OFFLINE", "").lower() in ("1", "true"),
        help="do not ask the package index what your other packages require",
    )


def execute(args: argparse.Namespace) -> Exit:
    wanted, listing = ask(args.specs, on=args.on), read_listing(args)
    now, tables, today = ask([], listing, args.on), read_tables(args), datetime.date.today()
    upgrade, blocking = plan(wanted, now, tables, today), []
    unread: Collection[str] = ()
    if upgrade and any(map(now.has, upgrade.moves)):
        others = other_packages(Knowledge(now, tables), offline=args.offline)
        unread, after = others.unread, Knowledge(upgrade.knowledge.question, tables, others.declared)
        conflicts = after.conflicts(after.question.pins)
        blocking = [each for each in conflicts if each["when"].keys() & upgrade.moves.keys()]
        if blocking and (careful := plan(wanted, now, tables, today, others.declared)):
            upgrade, blocking = careful, []
    if upgrade is None:
        return _refuse(args, wanted, now, run_command(ask(args.specs, listing, args.on), tables), tables)

    warnings = [f"{each['reason']}, so it must move too." for each in blocking] + list(upgrade.warnings)
    lines = [*_lines(upgrade, unread), *(f"Warning: {text}" for text in warnings), *listing.notes]
    packages = {name: version for name, version in upgrade.moves.items() if name not in PSEUDO}
    file = str(args.file) if args.file and str(args.file) != "-" else None
    command = try_command(packages, file) if packages else None
    closing = command and f"To prove it on your own lock: {command}"
    details = list(evidence.describe(upgrade.row, tables)) if upgrade.row else []
    if upgrade.row and (args.json or args.verbose):
        details += evidence.files(upgrade.row, tables)
    if args.json:
        reasons = [*lines, *details, *filter(None, [closing])]
        more = {
            "not_considered": sorted(unread),
            "warnings": warnings,
            "command": command,
            "reasons": reasons,
        }
        emit_json(_document(upgrade) | more)
    else:
        show(lines, closing, details, verbose=args.verbose)
    return Exit.YES


def _lines(upgrade: Upgrade, unread: Collection[str]) -> Iterator[str]:
    knowledge, prediction, row = upgrade.knowledge, upgrade.prediction, upgrade.row
    size = (
        f"Move {wording.count(len(upgrade.changes), 'package')}" if upgrade.changes else "Nothing has to move"
    )
    unrun = sorted(upgrade.moves.keys() - knowledge.tables.named - {*PSEUDO})
    without = f", but without {evidence.joined(unrun)}," if unrun else ""
    yield f"{size}. " + (
        f"A stack with these{without} was {evidence.standing(row)}." if row else "That is likely to work."
    )
    for change in upgrade.changes:
        yield f"{change.package} {change.before or 'none'} -> {change.after or 'none'}: {change.why}"
    pins = knowledge.question.pins
    if held := [
        f"{name} {pins[name]} ({', '.join(exact)})"
        for name in sorted(
            pins.keys() & knowledge.declared.keys() - knowledge.maps.packages - upgrade.moves.keys()
        )
        if (
            exact := [
                n + s
                for n, s in knowledge.requirements(name, pins[name]).items()
                if n in pins and s.startswith("==")
            ]
        )
    ]:
        yield f"Staying, with what they require: {listed(held, 3)}."
    unseen = [
        n
        for n in knowledge.tables.chosen.difference(PSEUDO)
        if row and knowledge.question.has(n) and n not in row["versions"]
    ]
    yield from untested_line(list(dict.fromkeys([*sorted(unseen), *prediction.untested])), pins, knowledge)
    if unread:
        yield f"Not considered, for want of their metadata: what {listed(unread, 4)} may require."
    if not row:
        yield from basis(knowledge, pins)


def _document(upgrade: Upgrade) -> dict[str, object]:
    """A prediction has no row, so its `target` has no id or lock."""
    tables, question, row = upgrade.knowledge.tables, upgrade.knowledge.question, upgrade.row
    install = shlex.join(
        ["pip", "install", *evidence.specs_of({n: v for n, v in upgrade.moves.items() if n not in PSEUDO})]
    )
    versions = {name: version for name, version in question.versions.items() if name in tables.named}
    adds_nothing = row and not any(map(question.lacks, row["versions"]))
    return {
        "target": evidence.summary(row, tables) if row else evidence.predicted_summary(versions),
        "predicted": None if row else "good",
        "changes": [
            {"package": change.package, "from": change.before, "to": change.after, "why": change.why}
            for change in upgrade.changes
        ],
        "added": {},
        "install": tables.install(row) if row and adds_nothing else install if upgrade.moves else None,
        "untested": list(upgrade.prediction.untested),
    }


def _refuse(
    args: argparse.Namespace, wanted: Question, now: Question, command: str | None, tables: Tables
) -> Exit:
    headline = f"No stack that is known or likely to work meets {' '.join(args.specs)}" + (
        f" on {args.on}" if args.on else ""
    )
    knowledge = Knowledge(now, tables)
    pins = {**now.pins, **wanted.pins}
    conflicts = [each["text"] for each in knowledge.conflicts(pins) if each["when"].keys() & wanted.explicit]
    lines, closing = [headline, *conflicts, *obstacles(wanted, tables)], command and f"To test it: {command}"
    if args.json:
        reasons = [*lines, *filter(None, [closing])]
        emit_json({"target": None, "changes": [], "warnings": [], "command": command, "reasons": reasons})
    else:
        show(lines, closing, verbose=args.verbose)
    return Exit.CANNOT_TELL

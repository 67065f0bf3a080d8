"""compat check: is this stack known good?"""

import argparse
import datetime
import sys

from compat.advice import evidence
from compat.advice.answer import Answer, answer
from compat.advice.brief import brief
from compat.advice.commands import run_command, verify_command
from compat.advice.question import ask
from compat.cli.consulting import add_options, read_listing, read_tables
from compat.cli.output import emit_json
from compat.cli.screen import show
from compat.errors import Exit

_EXITS = {"good": Exit.YES, "broken": Exit.NO, "unknown": Exit.CANNOT_TELL}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "specs",
        nargs="*",
        metavar="SPEC",
        help="torch==2.6.0, python==3.11, torchtune==none; with no spec or file, the current environment",
    )
    add_options(parser)


def execute(args: argparse.Namespace) -> Exit:
    listing = read_listing(args) if args.file or args.python or not args.specs else None
    question = ask(args.specs, listing, args.on)
    tables, today = read_tables(args), datetime.date.today()
    found = answer(question, tables, today)
    verdict = found.verdict

    command = None
    if verdict.answer == "unknown":
        installed = not args.specs and not args.file
        command = (
            verify_command(question, args.python or sys.executable)
            if installed
            else run_command(question, tables, verdict.packages if verdict.doubt != "differing" else ())
        )
    lines, closing = (
        [*brief(found, today), *(listing.notes if listing else ())],
        command and f"To test it: {command}",
    )
    details = _details(found) if args.json or args.verbose else []
    if args.json:
        emit_json(
            _document(found) | {"command": command, "reasons": [*lines, *filter(None, [closing]), *details]}
        )
    else:
        show(lines, closing, details, verbose=args.verbose)
    return _EXITS[verdict.answer]


def _details(found: Answer) -> list[str]:
    tables = found.knowledge.tables
    rows = [*(match.row for match in found.verdict.evidence[:1]), *found.repairs]
    locks = (evidence.files(row, tables) for row in rows)
    untested = (
        [f"All that is not tested: {', '.join(names)}"] if (names := found.prediction.untested)[6:] else []
    )
    unknown = [f"unknown: {found.summary}"] if found.verdict.answer == "unknown" else []
    return [*unknown, *found.details, *untested, *(line for lines in locks for line in lines)]


def _document(found: Answer) -> dict[str, object]:
    question, tables, verdict = found.knowledge.question, found.knowledge.tables, found.verdict
    differences = verdict.evidence[0].differences if verdict.evidence else {}
    return {
        "versions": question.versions,
        "verdict": verdict.answer,
        "device": found.device,
        "predicted": found.predicted,
        "untested": list(found.prediction.untested),
        "breaks": [
            {"when": each["when"], "checks": each["checks"], "text": each["text"], "fix": found.fix_for(each)}
            for each in found.prediction.breaks
        ],
        "ranges": dict(question.ranges),
        "works": dict(found.works),
        "predicted_from": found.predicted_from,
        "evidence": [evidence.summary(match.row, tables) for match in verdict.evidence[:10]],
        "differences": [{"package": name, **d._asdict()} for name, d in differences.items()],
        "nearest": [evidence.summary(row, tables) for row in found.nearest],
        "repairs": [evidence.summary(row, tables) for row in found.repairs],
        "warnings": list(found.warnings),
    }

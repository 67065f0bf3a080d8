"""compat bisect"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from compat.cli import arguments
from compat.cli.output import emit_json
from compat.errors import Exit
from compat.planning.reader import read_matrix
from compat.report.text import plain
from compat.running.asynchrony import run_interruptibly
from compat.running.packages import Packages
from compat.search.bisect.bisection import bisect
from compat.search.bisect.culprits import Culprit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("matrix", type=Path, help="the matrix to take checks, ranks and sources from")
    for side in ("good", "bad"):
        parser.add_argument(f"--{side}", required=True, metavar="FILE", help="a lock, a freeze or a stack id")
    arguments.add_resolver(parser)
    arguments.add_runner(parser)
    arguments.add_machine(parser)
    arguments.add_out(parser)


def execute(args: argparse.Namespace) -> Exit:
    packages = Packages(read_matrix(args.matrix), args.resolver)
    findings, runs, device = run_interruptibly(bisect(packages, arguments.options(args), args.good, args.bad))
    if args.json:
        culprits = list(map(_document, findings.culprits))
        emit_json({"culprits": culprits, "runs": runs, "device": device, "notes": findings.notes})
    else:
        lines = [line for culprit in findings.culprits for line in _lines(culprit, args.out)]
        for line in (*lines, *findings.notes, f"Runs made: {runs}, on {device.upper()}."):
            print(plain(line))
    return Exit.YES if findings.is_complete else Exit.CANNOT_TELL


def _document(culprit: Culprit) -> dict[str, object]:
    return {
        "package": culprit.package,
        "last_good": culprit.last_good,
        "first_bad": culprit.first_bad,
        "check": culprit.check,
        "cause": culprit.fault.cause,
        "reason": culprit.fault.reason,
        "log": culprit.fault.log,
        "together_with": culprit.together_with,
        "moved_with": [{"package": name, "from": a, "to": b} for name, (a, b) in culprit.moved_with.items()],
        "not_judged": culprit.not_judged,
    }


def _lines(culprit: Culprit, out: Path) -> Iterator[str]:
    yield f"{culprit.package}: last good {culprit.last_good or 'absent'}, first bad {culprit.first_bad or 'absent'}"
    yield f"  {culprit.check}: {culprit.fault.reason}"
    if culprit.together_with:
        yield f"  together with: {', '.join(culprit.together_with)}"
    if culprit.moved_with:
        yield f"  the resolver moved with it: {', '.join(culprit.moved_with)}"
    if culprit.not_judged:
        yield f"  not judged, since they fail otherwise or cannot be run: {', '.join(culprit.not_judged)}"
    if culprit.fault.log:
        yield f"  log: {out / culprit.fault.log}"

"""compat try"""

import argparse
import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from compat.cli import arguments, try_answer
from compat.cli.output import emit_json
from compat.digest import digest
from compat.environments.cache import Cache
from compat.errors import Exit, InputError
from compat.gpu_text import given_gpu
from compat.model_types import find_model
from compat.planning.addresses import logins_in
from compat.planning.matrix import Matrix
from compat.planning.reader import read_matrix
from compat.running.asynchrony import run_interruptibly
from compat.running.backends import Options
from compat.running.own_model import OwnModel
from compat.running.progress import Progress
from compat.running.user_locks.reading import LOCK_NAMES, find_lock
from compat.trying.answer import TryAnswer
from compat.trying.sides import Sides, TryQuestion, read_moves
from compat.trying.try_run import TryRun

_EXITS = {"good": Exit.YES, "broken": Exit.NO, "unknown": Exit.CANNOT_TELL}


class _Quiet(Progress):
    """Says only what makes the user wait. A terminal still shows what is under way."""

    def say(self, line: str) -> None:
        if line.startswith(("downloading", "still running")):
            super().say(line.partition(", for ")[0])


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a number from 0 on. Write one point of accuracy as 0.01"
    )


def _summary(text: str) -> Path:
    path = Path(text).absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be written. Name a file, such as summary.md")
    return path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "moves", nargs="*", metavar="MOVE", help='"transformers>=5", "trl==0.20.0", or a name for its newest'
    )
    parser.add_argument(
        "--base", metavar="COMMIT|FILE", help="in place of a move: compare that lock with the one here"
    )
    parser.add_argument(
        "--from", dest="file", type=Path, metavar="FILE", help="default: the project's own lock"
    )
    parser.add_argument(
        "--matrix", type=Path, metavar="FILE", help="for checks and sources; default: compat.toml, if any"
    )
    parser.add_argument(
        "--summary", type=_summary, metavar="FILE", help="append the answer to FILE, in Markdown"
    )
    parser.add_argument("--on", metavar="CARD", help="the GPU that the lock is meant for, such as H100")
    parser.add_argument("--driver", metavar="VERSION", help="the driver there, such as 535.104.05")
    parser.add_argument(
        "--model",
        metavar="MODEL",
        help="also check a miniature of this model, and its tokenizer: a folder, config.json, hub name or model type",
    )
    parser.add_argument(
        "--tasks",
        action="append",
        default=[],
        metavar="NAME,...",
        help="also compare lm-eval's own definitions of these tasks; it needs no data",
    )
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        default=0.01,
        metavar="X",
        help="by how much a score may change; default: %(default)s",
    )
    parser.add_argument(
        "--search-time",
        type=arguments.duration,
        default="10m",
        metavar="TIME",
        help="how long to look for the culprit after a break, as in 90s; default: 10m",
    )
    arguments.add_resolver(parser)
    arguments.add_runner(parser)
    arguments.add_machine(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="keeps results; default: compat-out if it exists, else the cache",
    )
    parser.add_argument("--no-reuse", action="store_true", help="run every check, whatever is recorded")
    arguments.add_retest(parser)


def execute(args: argparse.Namespace) -> Exit:
    file = args.matrix or arguments.own_matrix()
    matrix = read_matrix(file) if file else Matrix(Path("compat.toml"), cpu_ranks=(1,))
    lock, moves = _lock(args, matrix), read_moves(args.moves)
    if bool(moves) == bool(args.base):
        raise InputError(
            'give a move, as in compat try "transformers>=5", or else an earlier lock, as in --base origin/main.'
        )
    question = TryQuestion(
        lock,
        moves,
        args.base,
        logins_in(" ".join(args.moves)),
        tasks=tuple(dict.fromkeys(" ".join(args.tasks).replace(",", " ").split())),
        model=None if args.model is None else OwnModel.gather(find_model(args.model), Cache().area("models")),
        gpu=given_gpu(args.on, args.driver),
        tolerance=args.tolerance,
        search_seconds=args.search_time,
    )
    progress = Progress() if args.verbose else _Quiet()
    sides = Sides(question, matrix, args.resolver, progress)
    if args.out is None:  # so that a question leaves nothing in the user's folder
        args.out = (
            Options.out if Options.out.is_dir() else Cache().area("tries") / digest(sides.packages.root)
        )
    answer = TryAnswer()
    printer = try_answer.Printer(answer, sys.stderr if args.json else sys.stdout)

    def show_news() -> None:
        with progress.paused():
            printer.news()

    try:
        run_interruptibly(TryRun(sides, arguments.options(args), answer, show_news).run())
    except KeyboardInterrupt:
        if answer.verdict != "broken":  # only a break stands whatever the remaining checks find
            raise
        answer.warnings.append(
            "compat was interrupted before it had found the culprit, or a release that works."
        )
    if args.json:
        emit_json(answer.document() | {"out": str(args.out)})
    else:
        printer.finish()
        if args.verbose:
            print(*try_answer.evidence(answer, args.out), sep="\n")
    if args.summary:
        args.summary.parent.mkdir(parents=True, exist_ok=True)
        with args.summary.open("a", encoding="utf-8") as summary:
            summary.write(try_answer.as_markdown(answer))
    return _EXITS[answer.verdict]


def _lock(args: argparse.Namespace, matrix: Matrix) -> Path:
    if str(args.file) == "-":
        raise InputError("--from - is not a file. Save the listing, and give its path.")
    lock: Path | None = args.file or (matrix.base and matrix.path.parent / matrix.base) or find_lock(Path())
    if lock is None:
        if above := next(filter(None, map(find_lock, Path.cwd().parents)), None):
            raise InputError(
                f"this folder has no lock, but there is {os.path.relpath(above)}. "
                "Run compat in that folder, or name your lock with --from FILE."
            )
        raise InputError(
            f"this folder has none of {', '.join(LOCK_NAMES)}. Name your lock with --from FILE; "
            "the output of pip freeze will do."
        )
    return lock

"""compat verify"""

import argparse
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from compat.checks.catalog import selectors, specs
from compat.cli import arguments
from compat.cli.consulting import complete_with
from compat.cli.output import say
from compat.cli.run import show
from compat.environments.cache import Cache
from compat.environments.existing import ExistingRunner, inspect_interpreter
from compat.environments.programs import install_programs
from compat.errors import Exit, InputError
from compat.planning.document import suggestion
from compat.planning.matrix import Matrix
from compat.planning.reader import MOST_RANKS, read_matrix
from compat.planning.stack import Stack
from compat.records.store import Store
from compat.running.asynchrony import run_interruptibly
from compat.running.backends import Options
from compat.running.engine import Tested
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run, publish_rows, published_if_interrupted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix", nargs="?", type=Path, help="a matrix to take checks, ranks and workload from"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--python", metavar="PATH", default=sys.executable, help="default: the one that runs compat"
    )
    where.add_argument(
        "--image", metavar="NAME", help="a container image; it is pulled if the engine lacks it"
    )
    checks = parser.add_argument(
        "--checks",
        metavar="NAME,...",
        help="these built-in checks, or parts such as finetune/resume; default: all that apply",
    )
    complete_with(checks, selectors())
    parser.add_argument("--ranks", metavar="N,...", help="default: 1,2")
    arguments.add_machine(parser)
    arguments.add_out(parser)
    arguments.add_retest(parser)
    parser.set_defaults(no_reuse=True)  # an environment can change while its versions stay


def execute(args: argparse.Namespace) -> Exit:
    packages, options, progress = Packages(_matrix(args)), arguments.options(args), Progress()
    store = Store(options.out)
    with _inspected(args, progress) as runner, published_if_interrupted(store):
        tested, outcomes = run_interruptibly(_verify(packages, options, store, progress, runner))
    show(publish_rows(store, [tested]), {}, args)
    if "fail" in outcomes:
        return Exit.NO
    if not tested.record.slots:
        say("compat: no check applies. The environment has none of the packages that they need.")
    return Exit.YES if "pass" in outcomes and "error" not in outcomes else Exit.CANNOT_TELL


def _inspected(args: argparse.Namespace, progress: Progress) -> AbstractContextManager[ExistingRunner]:
    programs = install_programs(Cache().area("programs"))
    if args.image is None:
        return nullcontext(inspect_interpreter(args.python, programs))
    from compat.environments.containers.runner import inspected_image

    return inspected_image(args.image, Cache(), programs, progress.say)


def _matrix(args: argparse.Namespace) -> Matrix:
    matrix = read_matrix(args.matrix) if args.matrix else Matrix(Path("verify"))
    if args.checks is not None:
        matrix = replace(matrix, checks=tuple(re.findall(r"[^,\s]+", args.checks.lower())))
        for name in matrix.checks or ():
            if name not in selectors():
                raise InputError(f'--checks: "{name}" is unknown. {suggestion(name, selectors())}')
    if args.ranks is not None:
        counts = set(re.split(r"[,\s]+", args.ranks.strip()))
        if not counts <= {str(count) for count in range(1, MOST_RANKS + 1)}:
            raise InputError(f"--ranks {args.ranks}: list counts from 1 to {MOST_RANKS}, as in 1,2.")
        matrix = replace(matrix, ranks=tuple(sorted(map(int, counts))), cpu_ranks=None)
    return matrix


async def _verify(
    packages: Packages, options: Options, store: Store, progress: Progress, runner: ExistingRunner
) -> tuple[Tested, set[str]]:
    """Test the environment, and return this run's outcomes alone, so that one that was mended passes."""
    matrix, lock = packages.matrix, runner.lock
    named = {name for spec in specs().values() for name in spec.needs}
    named |= {*matrix.axes, *(name for include in matrix.include for name in include.axes)}
    named |= {name for check in matrix.check for name in check.needs}
    axes = {name: lock.pins[name].public for name in named if name in lock.pins}
    # Nothing can be added to it, so a check whose companions are absent is skipped.
    applying = [spec for spec in specs().values() if set(spec.needs) <= axes.keys()]
    axes |= {name: "none" for spec in applying for name in spec.companions if name not in lock.pins}
    # Two environments may differ only in packages that are on no axis, and each keeps its row.
    stack = Stack.of(axes | {"python": lock.python or ""}, as_of="installed", base=lock.path)
    async with open_run(packages, options, store, progress, runner) as run:
        tested = await run.engine.test(stack, lock)
        return tested, run.engine.outcomes(tested.record)

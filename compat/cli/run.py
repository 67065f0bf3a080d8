"""compat run"""

import argparse
from pathlib import Path

from compat.cli import arguments
from compat.cli.outcome import show
from compat.cli.output import say
from compat.cli.planned import plan
from compat.errors import Exit, InputError
from compat.planning.names import StackNames
from compat.records.store import Store
from compat.running.matrix_run import EveryStack, MatrixRun, RunResult, Strategy
from compat.running.progress import Progress
from compat.search.frontier.strategy import AlongFrontier
from compat.search.pairwise.strategy import ByCoverage
from compat.search.repair import Repairs


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    arguments.add_resolver(parser)
    arguments.add_runner(parser)
    arguments.add_machine(parser)
    arguments.add_out(parser)
    parser.add_argument("--no-reuse", action="store_true", help="run every check, whatever is recorded")
    arguments.add_retest(parser)
    parser.add_argument(
        "--offline", type=Path, metavar="DIR", help="use only this folder from `compat fetch`"
    )
    parser.add_argument(
        "--budget",
        type=arguments.duration,
        metavar="TIME",
        help="start no stack after this long: 2h, 90m, 45s",
    )
    parser.add_argument("--repair", action="store_true", help="look for pins that mend each broken stack")
    parser.add_argument(
        "--repair-tries", type=arguments.positive, default=12, metavar="N", help="for each stack; default: 12"
    )
    parser.add_argument("--push", metavar="REPOSITORY", help="push the images of good stacks there")


def execute(args: argparse.Namespace) -> Exit:
    if args.repair and args.offline:
        raise InputError("--repair tries releases that were not fetched. Drop it, or drop --offline.")
    options, planned = arguments.options(args), plan(args)
    packages, store, progress = planned.packages, Store(options.out), Progress()
    strategy: Strategy = EveryStack(planned.stacks, progress)
    if planned.frontier:
        strategy = AlongFrontier(
            planned.frontier, store, progress, None if planned.is_open else planned.stacks
        )
    elif args.budget or packages.matrix.strategy == "pairwise":
        strategy = ByCoverage(packages, store, progress, planned.stacks, planned.pairwise)
    repair = Repairs(packages, store, progress, args.repair_tries) if args.repair else None
    announced = [] if planned.is_open else planned.whole
    result = MatrixRun(
        packages, options, store, progress, strategy, announced, args.budget, repair, args.push
    )()
    regressions = list(dict.fromkeys(regression.row["id"] for regression in result.regressions))
    show(result.rows, store.folder, result.summary | {"regressions": regressions}, args)
    if (remark := strategy.remark()) and not args.json:
        print(remark)
    return _exit(result, progress.name)


def _exit(result: RunResult, name: StackNames) -> Exit:
    names = {each.stack.id: name(each.stack) for each in result.tested}
    missed = [
        name(each.stack) for each in result.tested if each.stack.required and each.row["status"] != "good"
    ]
    hindered = sum(each.was_hindered for each in result.tested)
    for regression in result.regressions:
        say(f"compat: {regression.text(names.get(regression.row['id']))}")
    for stack in missed:
        say(f"compat: {stack} is required and is not good.")
    if hindered:
        say(
            f"compat: this machine kept {hindered} of the stacks from being tested in full. The next run tries again."
        )
    if result.regressions or missed:
        return Exit.NO
    return Exit.CANNOT_TELL if hindered else Exit.YES

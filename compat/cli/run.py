"""compat run"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from compat.cli import arguments
from compat.cli.output import emit_json, say
from compat.cli.planned import Planned, plan
from compat.errors import Exit, InputError
from compat.planning.names import StackNames
from compat.records.store import Store
from compat.report.terminal import as_text
from compat.rows.changes import Regression, regressions
from compat.rows.compiling import recorded_rows
from compat.rows.schema import FORMAT, Row
from compat.running.asynchrony import Budget, run_interruptibly
from compat.running.cost import cost
from compat.running.engine import Tested
from compat.running.progress import Progress
from compat.running.run import Result, Run, open_run, publish_rows, published_if_interrupted
from compat.search.frontier.strategy import AlongFrontier
from compat.search.pairwise.strategy import ByCoverage
from compat.search.repair import repair_broken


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
    store, progress = Store(options.out), Progress()
    before = recorded_rows(store)

    async def test() -> Result:
        async with open_run(planned.packages, options, store, progress) as run:
            result = await _test(run, planned, args)
        ran, reused, controls = (run.counts[name] for name in ("ran", "reused", "controls"))
        more = f" Controls on stacks that had passed: {controls}." if controls else ""
        progress.say(f"{ran} checks ran, and {reused} results were reused.{more}")
        seconds = {kind: round(spent, 1) for kind, spent in progress.seconds.items()}
        result.summary = {**run.counts, "seconds": seconds, **result.summary}
        return result

    with published_if_interrupted(store):
        result = run_interruptibly(test())
    rows = publish_rows(store, result.tested)
    regressed = regressions(before, rows)
    result.summary["regressions"] = list(dict.fromkeys(each.row["id"] for each in regressed))
    show(rows, result.summary, args)
    if result.remark and not args.json:
        print(result.remark)
    return _exit(result.tested, regressed, progress.name)


async def _test(run: Run, planned: Planned, args: argparse.Namespace) -> Result:
    engine, budget = run.engine, Budget(args.budget)
    # Stacks get a row at once, even those that another shard will test.
    announced = [] if planned.is_open else planned.whole
    engine.announce(announced)
    if planned.frontier:
        stacks = None if planned.is_open else planned.stacks
        result = await AlongFrontier(run, planned.frontier).test(budget, stacks)
    elif args.budget or run.matrix.strategy == "pairwise":
        result = await ByCoverage(run, planned.stacks, planned.pairwise).test(budget)
    else:
        run.progress.say(str(cost(planned.stacks, run.checklist)))
        result = Result(await engine.test_all(planned.stacks))
    if args.repair:
        await repair_broken(run, result, budget, args.repair_tries)
    if not budget.is_spent:
        await engine.follow_up()
    if not run.packages.fetched:  # there the project's files are only a copy of some
        # Stacks of other shards are spared too, since their own runs will answer for them.
        ids = {stack.id for stack in (*announced, *(each.stack for each in result.tested))}
        unreached = {each.stack.id for each in result.tested if not engine.outcomes(each.record)}
        engine.settled.withdraw_stale(spared=ids - unreached)
    result.tested = list(map(engine.refreshed, result.tested))
    if args.push:
        from compat.running.pushing import push

        # One after another, so that a layer which stacks share is sent once.
        result.tested = [
            await push(run, each, args.push) if each.row["status"] == "good" else each
            for each in result.tested
        ]
    return result


def show(rows: Sequence[Row], summary: Mapping[str, object], args: argparse.Namespace) -> None:
    if args.json:
        emit_json({"format": FORMAT, "rows": rows, **summary})
    else:
        print(as_text(rows, args.out, verbose=args.verbose))
        print(f"\nThe table, the locks and the logs are in {args.out}: open index.html or table.md.")


def _exit(tested: Sequence[Tested], regressed: Sequence[Regression], name: StackNames) -> Exit:
    names = {each.stack.id: name(each.stack) for each in tested}
    missed = [name(each.stack) for each in tested if each.stack.required and each.row["status"] != "good"]
    hindered = sum(each.was_hindered for each in tested)
    for regression in regressed:
        say(f"compat: {regression.text(names.get(regression.row['id']))}")
    for stack in missed:
        say(f"compat: {stack} is required and is not good.")
    if hindered:
        say(
            f"compat: this machine kept {hindered} of the stacks from being tested in full. The next run tries again."
        )
    if regressed or missed:
        return Exit.NO
    return Exit.CANNOT_TELL if hindered else Exit.YES

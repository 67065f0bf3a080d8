"""compat run"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from compat.cli import arguments
from compat.cli.outcome import publishing, show
from compat.cli.output import say
from compat.cli.planned import Planned, plan
from compat.errors import Exit, InputError
from compat.running.assembly import Workshop
from compat.running.asynchrony import run_interruptibly
from compat.running.engine import Tested
from compat.search.budget import Budget, duration
from compat.search.campaign import Campaign
from compat.search.ledger import Ledger
from compat.search.repair import repair_all, with_repairs
from compat.search.rounds import Coverage
from compat.table.changes import last_verdict
from compat.table.rows import build_rows, identity


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    arguments.add_resolver(parser)
    arguments.add_runner(parser)
    arguments.add_machine(parser)
    arguments.add_out(parser)
    parser.add_argument("--no-reuse", action="store_true", help="run every check, whatever is recorded")
    parser.add_argument(
        "--offline", type=Path, metavar="DIR", help="use only this folder from `compat fetch`"
    )
    parser.add_argument(
        "--budget", type=duration, metavar="TIME", help="start no stack after this long: 2h, 90m, 45s"
    )
    parser.add_argument("--repair", action="store_true", help="look for pins that mend each broken stack")
    parser.add_argument(
        "--repair-tries", type=arguments.positive, default=12, metavar="N", help="for each stack; default: 12"
    )
    parser.add_argument("--push", metavar="REPOSITORY", help="push the images of good stacks there")


def execute(args: argparse.Namespace) -> Exit:
    if args.repair and args.offline:
        raise InputError("--repair tries releases that were not fetched. Drop it, or drop --offline.")
    workshop = arguments.workshop_of(args)
    planned = plan(args, workshop)
    before = build_rows(workshop.store.stacks.values(), workshop.store.evidence)
    were_good = {identity(built.row) for built in before if last_verdict(built.row)["status"] == "good"}
    with publishing(workshop.store):
        tested, summary, coverage = run_interruptibly(_run(workshop, planned, args))
    regressions = [
        each.stack.id
        for each in tested
        if identity(each.row) in were_good and each.row["status"] in ("broken", "flaky", "unresolvable")
    ]
    summary |= {"coverage": asdict(coverage)} if coverage else {}
    show(workshop.store, tested, summary | {"regressions": regressions}, as_json=args.json)
    if coverage and coverage.pairs and not args.json:
        print(coverage)
    return _exit(tested, regressions)


async def _run(
    workshop: Workshop, planned: Planned, args: argparse.Namespace
) -> tuple[list[Tested], dict[str, object], Coverage | None]:
    async with workshop.engine() as engine:
        engine.announce([] if planned.pairwise else planned.whole)
        ledger = Ledger(workshop, engine.checklist, planned.stacks, planned.pairwise)
        budget = Budget(args.budget)
        campaign = Campaign(engine, ledger, budget)
        tested = await campaign.run()
        summary: dict[str, object] = {}
        if args.repair:
            attempts = await repair_all(workshop, engine, tested, args.repair_tries, budget, campaign.width)
            tested = with_repairs(tested, attempts)
            summary["repairs"] = [attempt.document() for attempt in attempts]
        if not budget.is_spent:
            await engine.confirm_notes()
        tested = [replace(each, row=engine.tested(each.stack, each.record).row) for each in tested]
        coverage = campaign.coverage() if args.budget or workshop.matrix.strategy == "pairwise" else None
        if args.push:
            from compat.running.pushing import push_good

            tested = await push_good(engine, tested, args.push)
        counts = {name: engine.checker.counts[name] for name in ("ran", "reused")}
        workshop.progress.say(f"{counts['ran']} checks ran, and {counts['reused']} results were reused.")
        seconds = {kind: round(spent, 1) for kind, spent in workshop.progress.seconds.items()}
        return tested, {**counts, "seconds": seconds, **summary}, coverage


def _exit(tested: Sequence[Tested], regressions: Sequence[str]) -> Exit:
    missed = [each.stack.id for each in tested if each.stack.required and each.row["status"] != "good"]
    hindered = sum(each.was_hindered for each in tested)
    for stack in regressions:
        say(f"compat: {stack} was good and is not now.")
    for stack in missed:
        say(f"compat: {stack} is required and is not good.")
    if hindered:
        say(
            f"compat: this machine kept {hindered} of the stacks from being tested in full. The next run tries again."
        )
    if regressions or missed:
        return Exit.NO
    return Exit.CANNOT_TELL if hindered else Exit.YES

"""The stacks that a command's arguments ask for."""

import argparse
import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from compat import clock
from compat.cli import arguments
from compat.environments.cache import Cache
from compat.errors import InputError
from compat.locking.choices import IndexChooser
from compat.planning.expansion import expand, grids, included, merge, space_of
from compat.planning.frozen import read_plan
from compat.planning.matrix import Matrix
from compat.planning.reader import read_matrix
from compat.planning.remembered import remember
from compat.planning.selection import Selection, parse_shard, shard
from compat.planning.stack import Stack
from compat.records.store import Store
from compat.running.asynchrony import run_interruptibly
from compat.running.offline.bundle import PLAN, Bundle
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import Run, open_run
from compat.search.frontier.frontier import Frontier, frontier_of
from compat.search.frontier.strategy import AlongFrontier
from compat.search.pairwise.strategy import ByCoverage, Pairwise


@dataclass(frozen=True)
class Planned:
    packages: Packages
    stacks: list[Stack]  # this shard's
    whole: list[Stack]  # of all shards
    frozen_at: str  # no later upload enters the locks of a plan that is written down now
    pairwise: Pairwise | None = None  # where results may change the stacks; shards must agree on theirs
    frontier: Frontier | None = None
    is_open: bool = False  # results will change the stacks


def plan(args: argparse.Namespace) -> Planned:
    matrix, fetched = _matrix(args)
    only = Selection.parse(args.only)
    share = parse_shard(args.shard) if args.shard else None
    frozen = read_plan(file, matrix) if (file := fetched.folder / PLAN if fetched else args.plan) else None
    packages = Packages(
        matrix, getattr(args, "resolver", "uv"), frozen.planned_at if frozen else None, fetched
    )
    pairwise = None
    frontier = frontier_of(packages, only) if matrix.strategy == "frontier" and not fetched else None
    if frontier and not frozen:
        return _on_frontier(args, packages, frontier, only, share)
    if frozen:
        stacks = [stack for stack in frozen.stacks if only.holds(stack)]
    else:
        chooser = IndexChooser(packages.index, matrix.path)
        stacks = expand(matrix, chooser, only)
        remember(Cache().area("plans"), matrix, chooser.chosen)
        if matrix.strategy == "pairwise" and not share and (found := grids(matrix, chooser, only)):
            includes = merge(included(matrix, chooser, only), matrix, only)
            pairwise = Pairwise(space_of(matrix, found), found[0], includes)
            if only.ids:
                stacks, pairwise = stacks or _of_later_rounds(args, packages, pairwise, only), None
    if not stacks and args.only:
        raise _no_match(args, matrix)
    if not stacks and not frozen:  # a pairwise plan is empty once the records cover everything
        raise InputError(
            f"{matrix.path}: makes no stack. Add [axes], a base or an [[include]], or exclude less."
        )
    if pairwise and args.command == "plan" and (store := Store(args.out)).stacks:
        stacks = _still_to_run(args, packages, store, pairwise)
    frozen_at = frozen.planned_at if frozen else clock.now()
    mine = shard(stacks, *share) if share else stacks
    return Planned(packages, mine, stacks, frozen_at, pairwise, frontier, is_open=bool(pairwise))


def _on_frontier(
    args: argparse.Namespace,
    packages: Packages,
    frontier: Frontier,
    only: Selection,
    share: tuple[int, int] | None,
) -> Planned:
    """Plan the frontier's next round, unless this is a plain run, which goes on from round to round itself."""
    if not frontier.maps and not frontier.included:
        raise _no_match(args, packages.matrix)
    if args.command == "run" and not share and not only.ids:
        return Planned(packages, [], [], clock.now(), frontier=frontier, is_open=True)
    store, for_shards = Store(arguments.options(args).out), args.command == "plan"
    stacks = _in_a_run(
        args, packages, store, lambda run: AlongFrontier(run, frontier).next_round(for_shards=for_shards)
    )
    if only.ids:
        known = (records[-1] for _, records in sorted(store.stacks.items()) if records)
        recorded = [record.as_stack() for record in known]
        if not (stacks := merge([*stacks, *filter(only.holds, recorded)], packages.matrix, only)):
            raise _no_match(args, packages.matrix)
    return Planned(
        packages, shard(stacks, *share) if share else stacks, stacks, clock.now(), frontier=frontier
    )


def _no_match(args: argparse.Namespace, matrix: Matrix) -> InputError:
    return InputError(
        f"--only {' '.join(args.only)} matches no stack of {matrix.path}. `compat plan` lists them."
    )


def _matrix(args: argparse.Namespace) -> tuple[Matrix, Bundle | None]:
    if not getattr(args, "offline", None):
        return arguments.matrix_of(args), None
    if args.stack or args.plan:
        raise InputError(
            "--offline runs the stacks that were fetched. Drop --stack and --plan, or use --only."
        )
    given = read_matrix(args.matrix) if args.matrix else None
    fetched = Bundle(args.offline)
    return fetched.matrix(given), fetched


def _still_to_run(
    args: argparse.Namespace, packages: Packages, store: Store, pairwise: Pairwise
) -> list[Stack]:
    return _in_a_run(args, packages, store, lambda run: ByCoverage(run, [], pairwise).still_to_run())


def _in_a_run(
    args: argparse.Namespace, packages: Packages, store: Store, choose: Callable[[Run], list[Stack]]
) -> list[Stack]:
    """Choose stacks inside an open run, since only that knows which records still hold on this machine."""

    async def ask() -> list[Stack]:
        async with open_run(packages, arguments.options(args), store, Progress()) as run:
            return await asyncio.to_thread(choose, run)

    return run_interruptibly(ask())


def _of_later_rounds(
    args: argparse.Namespace, packages: Packages, pairwise: Pairwise, only: Selection
) -> list[Stack]:
    store = Store(arguments.options(args).out)
    known = {name: records[-1] for name, records in store.stacks.items() if records}
    stacks = {name: pairwise.grid.stack(record.axes) for name, record in sorted(known.items())}
    recorded = [stack for name, stack in stacks.items() if name == stack.id and only.holds(stack)]
    return recorded or list(filter(only.holds, _still_to_run(args, packages, store, pairwise)))

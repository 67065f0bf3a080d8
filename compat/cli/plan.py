"""compat plan"""

import argparse
from dataclasses import asdict

from tabulate import tabulate

from compat.cli import arguments
from compat.cli.output import emit_json
from compat.cli.planned import plan
from compat.environments.cache import Cache
from compat.errors import Exit
from compat.machine.hardware import discover
from compat.planning.frozen import FrozenPlan
from compat.planning.stack import Stack, in_order
from compat.running.checklist import Checklist
from compat.running.cost import cost
from compat.running.user_locks.reading import notable
from compat.running.workload import prepare


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    arguments.add_out(parser)


def execute(args: argparse.Namespace) -> Exit:
    planned = plan(args)
    matrix, stacks = planned.packages.matrix, planned.stacks
    # Counting checks needs no model, so a hub workload is not downloaded for it.
    tiny = prepare(None, (), None, base=matrix.folder, store=Cache().area("models"))
    price = cost(stacks, Checklist(matrix, tiny, discover().hardware.device, lambda ranks, nodes: None))

    def held(stack: Stack) -> dict[str, str]:
        """Return the main versions that a stack takes from its base. Locking may show that one must move."""
        if not matrix.base:
            return {}
        base = planned.packages.base(stack.python)
        names = in_order(notable(base) & base.pins.keys() - stack.axes.keys())
        return {name: base.pins[name].partition("+")[0] for name in names}

    if args.json:
        emit_json(FrozenPlan(stacks, planned.frozen_at).document(held) | {"cost": asdict(price)})
        return Exit.YES
    axes = in_order({axis for stack in stacks for axis in stack.axes})
    cells = [[*(_cell(stack, axis, held(stack)) for axis in axes), stack.as_of, stack.id] for stack in stacks]
    print(tabulate(cells, headers=[*axes, "as of", "id"], disable_numparse=True))
    if matrix.base:
        print(
            f"\nVersions in brackets, and all other packages, are those of {matrix.base} unless they must move."
        )
    print(f"\n{price}")
    return Exit.YES


def _cell(stack: Stack, axis: str, held: dict[str, str]) -> str:
    return f"({held[axis]})" if axis in held else stack.versions.get(axis) or stack.axes.get(axis, "")

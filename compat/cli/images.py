"""compat images"""

import argparse
import asyncio
from collections.abc import Sequence
from typing import Any

from compat.cli import arguments
from compat.cli.output import emit_json
from compat.cli.planned import plan
from compat.environments.containers.runner import ContainerRunner
from compat.errors import Exit, MachineError
from compat.planning.names import StackNames
from compat.planning.stack import Stack
from compat.records.store import Store
from compat.running.asynchrony import gather, run_interruptibly
from compat.running.backends import Options
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run
from compat.sizes import in_words

_BUILDS_AT_ONCE = 2


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    arguments.add_resolver(parser)
    arguments.add_base_image(parser)
    arguments.add_out(parser)
    parser.set_defaults(runner="docker")


def execute(args: argparse.Namespace) -> Exit:
    options, planned = arguments.options(args), plan(args)
    stacks = planned.stacks
    images = run_interruptibly(_build(planned.packages, options, stacks))
    if args.json:
        emit_json({"images": images})
    else:
        name = StackNames(stacks)
        for stack, each in zip(stacks, images, strict=True):
            detail = f"{each['name']} ({in_words(each['size'])})" if each["name"] else each["reason"]
            print(f"{name(stack)}: {each['status']}: {detail}")
    statuses = [(stack.required, each["status"]) for stack, each in zip(stacks, images, strict=True)]
    if (True, "unresolvable") in statuses:
        return Exit.NO
    return Exit.CANNOT_TELL if any(status == "error" for _, status in statuses) else Exit.YES


async def _build(packages: Packages, options: Options, stacks: Sequence[Stack]) -> list[dict[str, Any]]:
    """The locks are written, and no record: an image that was only built says nothing of its stack."""
    progress, building = Progress(), asyncio.Semaphore(_BUILDS_AT_ONCE)
    async with open_run(packages, options, Store(options.out), progress) as run:
        engine, runner = run.engine, run.environments.runner
        assert isinstance(runner, ContainerRunner)

        async def one(stack: Stack) -> dict[str, Any]:
            record, locked = await engine.lock(stack)
            entry: dict[str, Any] = {"id": stack.id, "versions": record.versions, "status": record.state}
            entry |= {"reason": record.reason, "lock": locked and locked.lock.path}
            entry |= dict.fromkeys(("name", "image", "size"))
            if locked is None:
                return entry
            try:
                async with building:
                    with progress.doing(f"building {progress.name(stack)}"):
                        image = await asyncio.to_thread(runner.image, locked.lock, stack)
            except (MachineError, OSError) as error:
                return entry | {"status": "error", "reason": str(error)}
            progress.finished += 1
            status = "built" if image.id in runner.built else "unchanged"
            return entry | {
                "status": status,
                "name": runner.tag(stack),
                "image": image.id,
                "size": image.size,
            }

        progress.expect(stacks)
        return await gather(map(one, stacks))

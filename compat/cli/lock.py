"""compat lock"""

import argparse
from collections.abc import Sequence

from compat.cli import arguments
from compat.cli.output import emit_json
from compat.cli.planned import plan
from compat.cuda_facts import driver_floor
from compat.errors import Exit
from compat.locking.lockfile import lock_path
from compat.planning.names import StackNames
from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.records.store import Store
from compat.report.folder import publish_folder
from compat.running.asynchrony import gather, run_interruptibly
from compat.running.backends import Options
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    arguments.add_resolver(parser)
    arguments.add_out(parser)


def execute(args: argparse.Namespace) -> Exit:
    options, planned = arguments.options(args), plan(args)
    store = Store(options.out)
    records = run_interruptibly(_lock(planned.packages, options, store, planned.stacks))
    publish_folder(store)
    locks = {record.stack: record.lock and lock_path(record.lock) for record in records}
    if args.json:
        listed = [
            {
                "id": r.stack,
                "versions": r.versions,
                "status": r.state,
                "lock": locks[r.stack],
                "reason": r.reason,
                "oldest_driver": driver_floor(r.versions.get("cuda", "")),
            }
            for r in records
        ]
        emit_json({"stacks": listed})
    else:
        name = StackNames(planned.stacks)
        for stack, record in zip(planned.stacks, records, strict=True):
            path = locks[record.stack]
            said = f"{args.out / path}{_needs(record)}" if path else f"{record.state}: {record.reason}"
            print(f"{name(stack)}: {said}")
    if any(record.required and record.state == "unresolvable" for record in records):
        return Exit.NO
    return Exit.CANNOT_TELL if any(record.state == "error" for record in records) else Exit.YES


def _needs(record: StackRecord) -> str:
    cuda = record.versions.get("cuda", "")
    floor = driver_floor(cuda)
    return f" (CUDA {cuda}, which needs driver {floor} or newer)" if floor else ""


async def _lock(
    packages: Packages, options: Options, store: Store, stacks: Sequence[Stack]
) -> list[StackRecord]:
    async with open_run(packages, options, store, Progress()) as run:

        async def one(stack: Stack) -> StackRecord:
            record, _ = await run.engine.lock(stack)
            return store.add_if_new(record)

        return await gather(map(one, stacks))

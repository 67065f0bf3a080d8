"""Pushes the image of a good stack, and puts its digest in the table."""

import asyncio
from dataclasses import replace

from compat import clock
from compat.environments.containers.runner import ContainerRunner
from compat.errors import CompatError, MachineError
from compat.records.model import StackRecord
from compat.records.store import Store
from compat.running.engine import Tested
from compat.running.environments import stored_lock
from compat.running.run import Run


async def push(run: Run, tested: Tested, repository: str) -> Tested:
    runner, store, progress = run.environments.runner, run.store, run.progress
    assert isinstance(runner, ContainerRunner)
    stack, lock = tested.stack, stored_lock(store, tested.record.lock)
    try:
        if lock is None:
            raise MachineError("its lock is missing or altered. Run the stack again.")
        with progress.doing(f"pushing {progress.name(stack)}"):
            pushed = await asyncio.to_thread(runner.push, lock, stack, repository)
    except (CompatError, OSError) as error:
        progress.say(f"error {progress.name(stack)}: {error}")
        return replace(tested, was_hindered=True)
    progress.say(f"pushed {progress.name(stack)}: {pushed}")
    _record(store, tested.record, pushed)
    return replace(tested, row={**tested.row, "image": pushed})


def _record(store: Store, record: StackRecord, pushed: str) -> None:
    record = replace(record, retest_of=None)
    row = (record.conditions, record.lock)
    earlier = [r.pushed for r in store.stacks[record.stack] if r.pushed and (r.conditions, r.lock) == row]
    if earlier[-1:] != [pushed]:
        store.add(replace(record, id="", time=clock.now(), pushed=pushed))
        # A rerun adds nothing if the newest record is what it would write, which is one without a push.
        store.add(replace(record, id="", time=clock.now()))

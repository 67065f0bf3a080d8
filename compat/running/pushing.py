"""Pushes the images of good stacks, and puts their digests in the table."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from compat import clock
from compat.environments.base import Runner
from compat.environments.containers.runner import ContainerRunner
from compat.errors import CompatError, MachineError
from compat.records.model import StackRecord
from compat.records.store import Store
from compat.running.engine import Tested
from compat.running.environments import stored_lock
from compat.running.progress import Progress


async def push_good(
    tested: Sequence[Tested], repository: str, runner: Runner, store: Store, progress: Progress
) -> list[Tested]:
    """Push the good stacks one after another, so that a layer which stacks share is sent once."""
    assert isinstance(runner, ContainerRunner)
    return [
        await _push(each, repository, runner, store, progress) if each.row["status"] == "good" else each
        for each in tested
    ]


async def _push(
    tested: Tested, repository: str, runner: ContainerRunner, store: Store, progress: Progress
) -> Tested:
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

"""A locked stack under test, and access to its environment from the event loop."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from compat.environments.base import Environment, Runner
from compat.environments.manifests import Contents, Manifests
from compat.errors import MachineError
from compat.locking.lockfile import Lock, lock_path
from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.records.store import Store
from compat.rows.facts import IMPORTS
from compat.rows.wording import size_text
from compat.running.asynchrony import Turns
from compat.running.check import Task
from compat.running.progress import Progress

_BUILDS_AT_ONCE = 2


@dataclass(frozen=True)
class LockedStack:
    stack: Stack
    lock: Lock
    record: StackRecord
    tasks: tuple[Task, ...]

    def label(self, task: Task, stack_name: str) -> str:
        """Name a job. The check comes first, since progress adds up the time by the first word."""
        checks = (each for each in self.tasks if each.check.name == task.check.name != IMPORTS)
        is_whole = any(set(each.slots) <= set(task.slots) for each in checks)
        parts = "" if is_whole or not task.parts else f" ({', '.join(task.parts)})"
        kind = " (rehearsal)" if task.slots[0].is_rehearsal else ""
        return f"{task.check.name}{parts} on {size_text(task.ranks, task.nodes)}{kind} in {stack_name}"

    def with_only(self, checks: Collection[str]) -> "LockedStack":
        """Leave out the other checks, so that the stack's row says nothing of them."""
        record = self.record
        record = replace(
            record,
            suite=replace(record.suite, checks=tuple(name for name in record.suite.checks if name in checks)),
            slots=tuple(slot for slot in record.slots if slot.check in checks),
            skips=tuple(skip for skip in record.skips if skip.check in checks),
        )
        return replace(self, record=record, tasks=tuple(t for t in self.tasks if t.check.name in checks))


def stored_lock(store: Store, name: str | None) -> Lock | None:
    """Read a lock from the output folder. Return None if it is missing, or no longer matches its name."""
    lock = Lock(store.text(lock_path(name)) or "") if name else None
    return lock if lock and lock.name == name else None


class Environments:
    """Builds an environment only when a job needs it, or when nothing else tells what its wheels hold."""

    def __init__(self, runner: Runner, manifests: Manifests, progress: Progress) -> None:
        self.runner = runner
        self.manifests = manifests
        self._progress = progress
        self._building = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._learning_wheels = asyncio.Lock()
        self._opening = Turns()
        self._built: set[str] = set()
        self._failed: dict[str, MachineError] = {}

    @asynccontextmanager
    async def open(self, locked: LockedStack) -> AsyncIterator[Environment]:
        name = locked.lock.name
        with ExitStack() as held:
            async with self._opening.take(name):
                if name in self._failed:
                    raise self._failed[name]
                try:
                    environment = await self._enter(held, locked)
                except OSError as error:
                    raise self._failed.setdefault(name, MachineError.of(error)) from None
                except MachineError as error:
                    raise self._failed.setdefault(name, error) from None
            yield environment

    async def verify(self, locked: LockedStack, environment: Environment) -> str | None:
        """Say what is damaged in an open environment. The next `open` then gives a sound one."""
        return await asyncio.to_thread(self.runner.verify, locked.lock, locked.stack, environment)

    async def _enter(self, held: ExitStack, locked: LockedStack) -> Environment:
        def enter() -> Environment:
            with self._progress.doing(f"building {self._progress.name(locked.stack, locked.lock.name)}"):
                return held.enter_context(self.runner.environment(locked.lock, locked.stack))

        if locked.lock.name in self._built:  # so it need not queue behind a download
            return await asyncio.to_thread(enter)
        async with self._building:
            environment = await asyncio.to_thread(enter)
        self._built.add(locked.lock.name)
        return environment

    async def contents(self, locked: LockedStack) -> Contents | None:
        """Return what the lock's wheels provide, or None where results are never reused."""
        interpreter = self.runner.interpreter(locked.stack.python)
        if interpreter is None:
            return None
        if found := self.manifests.contents(locked.lock, interpreter):
            return found
        async with self._learning_wheels:  # one at a time, since each build may show what the next would
            if not self.manifests.contents(locked.lock, interpreter):
                async with self.open(locked):
                    pass
        return self.manifests.contents(locked.lock, interpreter)

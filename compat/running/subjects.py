"""A locked stack under test, and access to its environment from the event loop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass

from compat.environments.base import Environment, Runner
from compat.environments.manifests import Contents, Manifests
from compat.errors import MachineError
from compat.locking.lockfile import Lock
from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.running.progress import Progress
from compat.running.tasks import Task

_BUILDS_AT_ONCE = 2


@dataclass(frozen=True)
class Subject:
    stack: Stack
    lock: Lock
    record: StackRecord
    tasks: tuple[Task, ...]


class Environments:
    """Builds an environment only when a job needs it, or when nothing else tells what its wheels hold."""

    def __init__(self, runner: Runner, manifests: Manifests, progress: Progress) -> None:
        self._runner = runner
        self._manifests = manifests
        self._progress = progress
        self._building = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._stocktaking = asyncio.Lock()
        self._opening: dict[str, asyncio.Lock] = {}
        self._built: set[str] = set()
        self._failed: dict[str, MachineError] = {}

    @asynccontextmanager
    async def open(self, subject: Subject) -> AsyncIterator[Environment]:
        name = subject.lock.name
        with ExitStack() as held:
            async with self._opening.setdefault(name, asyncio.Lock()):
                if name in self._failed:
                    raise self._failed[name]
                try:
                    environment = await self._enter(held, subject)
                except OSError as error:
                    raise self._failed.setdefault(name, MachineError.of(error)) from None
                except MachineError as error:
                    raise self._failed.setdefault(name, error) from None
            yield environment

    def hold(self, subject: Subject) -> AbstractContextManager[Environment]:
        """Blocks, so it is for a thread."""
        return self._runner.environment(subject.lock, subject.stack)

    async def _enter(self, held: ExitStack, subject: Subject) -> Environment:
        def enter() -> Environment:
            with self._progress.doing(f"building {subject.stack.id}"):
                return held.enter_context(self.hold(subject))

        if subject.lock.name in self._built:  # so it need not queue behind a download
            return await asyncio.to_thread(enter)
        async with self._building:
            environment = await asyncio.to_thread(enter)
        self._built.add(subject.lock.name)
        return environment

    async def contents(self, subject: Subject) -> Contents | None:
        interpreter = self._runner.interpreter(subject.stack.python)
        if interpreter is None:
            return None
        if found := self._manifests.contents(subject.lock, interpreter):
            return found
        async with self._stocktaking:  # one at a time, since each build may show what the next would
            if not self._manifests.contents(subject.lock, interpreter):
                async with self.open(subject):
                    pass
        return self._manifests.contents(subject.lock, interpreter)

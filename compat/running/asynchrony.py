"""Runs coroutines in turn, together or within a budget, so that an error or a signal ends all of them cleanly."""

import asyncio
import resource
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from compat import processes

T = TypeVar("T")
_THREADS = 512  # each running job waits in one; they are made only as needed


class Turns:
    """A lock for each name, kept only while it is taken."""

    def __init__(self) -> None:
        self._taken: dict[Hashable, asyncio.Event] = {}

    def is_taken(self, name: Hashable) -> bool:
        return name in self._taken

    async def wait(self, name: Hashable) -> None:
        """Wait until the present holder lets go."""
        await self._taken[name].wait()

    @asynccontextmanager
    async def take(self, name: Hashable) -> AsyncIterator[None]:
        while self.is_taken(name):
            await self.wait(name)
        self._taken[name] = asyncio.Event()
        try:
            yield
        finally:
            self._taken.pop(name).set()


async def gather(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines together. The first error cancels the rest, and waits for them to end."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0]  # noqa: B904 (the group adds nothing to its first error)
    return [task.result() for task in tasks]


def run_interruptibly(work: Coroutine[Any, Any, T]) -> T:
    """Run the work. On Ctrl-C, SIGTERM or a lost terminal, let it clean up and raise KeyboardInterrupt."""
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # each job in flight holds a few locks
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most_files, 65536)), most_files))

    async def main() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))

        def interrupt() -> None:
            if not task.cancelling():
                task.cancel()
            processes.end_all()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup is honoured
                loop.add_signal_handler(number, interrupt)
        return await task

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)  # the loop leaves the system's default behind


class Budget:
    """A limit on the time in which a run may start new work."""

    def __init__(self, seconds: float | None) -> None:
        self.is_limited = seconds is not None
        self._end = time.monotonic() + (seconds or float("inf"))

    @property
    def is_spent(self) -> bool:
        return time.monotonic() >= self._end

    async def spend(self, items: Iterable[T], work: Callable[[T], Awaitable[object]], width: int) -> None:
        """Work on the items in order, `width` at once. What was started is finished."""
        waiting = iter(items)

        async def worker() -> None:
            for item in waiting:
                if self.is_spent:
                    return
                await work(item)

        await gather(worker() for _ in range(width))

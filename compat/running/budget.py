"""A limit on the time in which a run may start new work."""

import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from compat.running.asynchrony import gather

T = TypeVar("T")


class Budget:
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

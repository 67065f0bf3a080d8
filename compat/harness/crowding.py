"""How long a check stood waiting for a core. Its speed says nothing of the stack if that is long."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress


class Crowding:
    """Measures the whole run, and apart from that the moments with events: timed steps may be a small part."""

    def __init__(self) -> None:
        self._sampled = time.monotonic()
        self._by_thread: dict[str, int] = {}
        self._waited: dict[bool, Counter[int]] = {False: Counter(), True: Counter()}  # nanoseconds by pid
        self._seconds = {False: 0.0, True: 0.0}

    def sample(self, pids: Iterable[int], *, reporting: bool) -> None:
        before, self._sampled = self._sampled, time.monotonic()
        waits = {pid: self._new_wait(pid) for pid in pids}
        for span in {False, reporting}:
            self._waited[span].update(waits)
            self._seconds[span] += self._sampled - before

    def _new_wait(self, pid: int) -> int:
        total = 0
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/schedstat", "rb") as file:
                    waited = int(file.read().split()[1])
                    total += max(0, waited - self._by_thread.get(thread, 0))
                    self._by_thread[thread] = waited
        return total

    def share(self) -> float | None:
        """Return the largest share of the time that any process waited, or None if the kernel did not say."""
        if not self._by_thread:
            return None
        shares = (max(w.values()) / 1e9 / self._seconds[span] for span, w in self._waited.items() if w)
        return round(min(1.0, max(shares)), 3)

"""Time as a check has it. While a scheduler suspends the check, or the machine sleeps, that time stands still."""

from __future__ import annotations

import time

# The supervisor reads the stopwatch ten times a second, so after a longer gap it was itself not running.
_LONGEST_GAP = 1.0


class Stopwatch:
    def __init__(self) -> None:
        self.suspended = 0.0
        self.stopped = 0.0  # the part of that in which only the check stood still
        self._running = 0.0
        self._last = boot_time()

    def read(self, *, is_stopped: bool = False) -> float:
        """Return the seconds so far, without those suspended. `is_stopped` says that the check is stopped now."""
        before, self._last = self._last, boot_time()
        gap = self._last - before
        if gap > _LONGEST_GAP:
            self.suspended += gap
        elif is_stopped:
            self.suspended += gap
            self.stopped += gap
        else:
            self._running += gap
        return self._running


def boot_time() -> float:
    """Read the clock that, unlike the monotonic one, counts the time that the machine slept."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)

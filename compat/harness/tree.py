"""This process's descendants. As a subreaper it inherits orphans, so a session of its own hides no worker."""

from __future__ import annotations

import ctypes
import os
import signal
import time
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PAGE = os.sysconf("SC_PAGE_SIZE")


def end_with_parent() -> None:
    """Ask for SIGTERM if the supervisor is killed, so that torchrun can still end its workers."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


class Tree:
    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.exits: dict[int, int] = {}  # by pid; negative for a signal
        self._stopped: set[int] = set()  # of its own children
        self._are_workers_stopped = False  # as of the last call of `members`

    def reap(self) -> bool:
        """Collect the children that have ended, and tell whether any are left."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
                if not pid:
                    return True
                self._stopped.discard(pid)
                if os.WIFSTOPPED(status):
                    self._stopped.add(pid)
                elif not os.WIFCONTINUED(status):
                    self.exits[pid] = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False

    def members(self) -> dict[int, int]:
        """Return the resident bytes of each descendant."""
        children: dict[int, list[tuple[int, int]]] = {}
        stopped = set()
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                children.setdefault(int(fields[1]), []).append((int(name), int(fields[21]) * _PAGE))
                if fields[0] == b"T":
                    stopped.add(int(name))
        parents = set(children)
        found: dict[int, int] = {}
        pending = [os.getpid()]
        while pending:
            for pid, resident in children.pop(pending.pop(), ()):
                found[pid] = resident
                pending.append(pid)
        workers = found.keys() - parents
        self._are_workers_stopped = bool(workers) and workers <= stopped
        return found

    def is_stopped(self, leader: int) -> bool:
        """Tell whether the check's first process is stopped, or all the workers that it waits for.

        One stopped rank among running ones is a hang, since the others wait for it in vain.
        """
        return leader in self._stopped or self._are_workers_stopped

    def send(self, number: int, only: set[int] | None = None) -> None:
        for pid in self.members():
            if only is None or pid in only:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    def wait(self, seconds: float) -> bool:
        """Wait for all descendants, and tell whether they ended in time."""
        deadline = time.monotonic() + seconds
        while self.reap():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def end(self, grace: float) -> None:
        if not self.reap():
            return
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        if self.wait(grace):
            return
        # Again and again, for those that fork; not for ever, for those stuck in a driver.
        for _ in range(150):
            self.send(signal.SIGKILL)
            if self.wait(0.2):
                return

"""The starters that are alive. One serves any venv that is the same wherever its imports looked."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from compat.environments.base import Interpreter, Launch
from compat.environments.manifests import Contents
from compat.records.model import Slot
from compat.running.reuse.starter import Starter
from compat.running.traces import read_trace

_MEMORY_FOR_EACH = 2 << 30  # of the machine's; a starter holds about a fifth of this
_MOST = 12


@dataclass(frozen=True)
class Venv:
    interpreter: Interpreter
    contents: Contents
    hold: Callable[[], AbstractContextManager[object]]  # keeps it from eviction


@dataclass(frozen=True)
class Purpose:
    slots: tuple[Slot, ...]  # checks differ in the order of their imports, so they share no starter
    modules: tuple[str, ...]


@dataclass(eq=False)
class Running:
    starter: Starter
    purpose: Purpose
    contents: Contents
    trace: tuple[str, ...]
    held: ExitStack  # the starter and its venv
    jobs: int = 1


class Starters:
    """Safe to call from several threads."""

    def __init__(self, memory: int) -> None:
        """`memory` is what this machine has for checks."""
        self.most = min(_MOST, memory // _MEMORY_FOR_EACH)
        self._running: list[Running] = []  # the least recently used first
        self._starting = 0
        self._guard = threading.Lock()
        self._turns: dict[Purpose, threading.Lock] = defaultdict(threading.Lock)

    @contextmanager
    def serving(self, purpose: Purpose, venv: Venv, launch: Launch) -> Iterator[Running | None]:
        """None if there is no room for another. Raises OSError if one could not be started."""
        with self._guard:
            turn = self._turns[purpose]
        with turn:  # the starter that another job is making usually serves this one too
            found = self._find(purpose, venv) or self._start(purpose, venv, launch)
        try:
            yield found
        finally:
            if found:
                with self._guard:
                    found.jobs -= 1

    def _find(self, purpose: Purpose, venv: Venv) -> Running | None:
        with self._guard:
            for running in self._running:
                if running.purpose == purpose and running.contents.agrees(venv.contents, running.trace):
                    running.jobs += 1
                    self._running.remove(running)
                    self._running.append(running)
                    return running
        return None

    def _start(self, purpose: Purpose, venv: Venv, launch: Launch) -> Running | None:
        with self._guard:
            if len(self._running) + self._starting >= self.most:
                if not (idle := next((running for running in self._running if not running.jobs), None)):
                    return None
                self._running.remove(idle)
                idle.held.close()
            self._starting += 1
        running = None
        try:
            running = _make(purpose, venv, launch)
        finally:
            with self._guard:
                self._starting -= 1
                self._running += filter(None, [running])
        return running

    def close(self) -> None:
        while self._running:
            self._running.pop().held.close()


def _make(purpose: Purpose, venv: Venv, launch: Launch) -> Running:
    with ExitStack() as held:
        held.enter_context(venv.hold())
        starter = Starter(venv.interpreter, launch, purpose.modules, launch.folder / "trace")
        held.callback(starter.close)
        if not (trace := read_trace(launch.folder / "trace")):
            raise ChildProcessError("the starter's imports could not be followed")
        return Running(starter, purpose, venv.contents, trace.probes, held.pop_all())

"""Spares built-in checks the import of torch and other foundations, by forking a process that has them.

A starter serves any venv that is the same wherever its imports looked, by the rule that lets results carry over.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace

from compat.environments.base import Interpreter, Launch
from compat.environments.manifests import Contents
from compat.environments.starter import Starter
from compat.harness import probes
from compat.running.job import Job, trace_folder
from compat.running.judge import Verdict
from compat.running.remains import Remains
from compat.running.traces import Trace, read_trace, write_trace

# Slow to import, and built on nothing that a matrix usually varies. The Hugging Face libraries are never among
# them: they read the job's variables, and look at one another, while they are imported.
_FOUNDATIONS = (
    *("torch", "triton", "numpy", "scipy", "sympy", "sklearn", "pandas", "pyarrow"),
    *("aiohttp", "requests", "httpx", "fsspec", "jinja2", "yaml"),
)
_MEMORY_FOR_EACH = 2 << 30  # of the machine's; a starter holds about a fifth of this
_MOST_STARTERS = 12


@dataclass(eq=False)
class _Running:
    starter: Starter
    kind: Hashable
    modules: tuple[str, ...]
    contents: Contents
    trace: tuple[str, ...]
    held: ExitStack  # the starter and its venv
    jobs: int = 1


class WarmStarts:
    """Safe to call from several threads."""

    def __init__(self, memory: int) -> None:
        """`memory` is what this machine has for checks."""
        self._most = min(_MOST_STARTERS, memory // _MEMORY_FOR_EACH)
        self._modules: dict[Hashable, tuple[str, ...]] = {}  # by kind; none for a kind that is given up
        self._running: list[_Running] = []  # the least recently used first
        self._starting = 0
        self._guard = threading.Lock()
        self._turns: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def offer(
        self, job: Job, contents: Contents, hold: Callable[[], AbstractContextManager[object]]
    ) -> "WarmStart | None":
        """`hold` keeps the job's venv from eviction. CUDA does not survive a fork, and long checks gain nothing."""
        task = job.task
        is_short = not (task.slot.uses_workload and job.workload.is_real)
        is_plain = task.is_built_in and not task.torchrun and job.device == "cpu"
        if not (self._most and is_short and is_plain and isinstance(job.environment, Interpreter)):
            return None
        kind = (task.slot, contents.answers(map(probes.of_entry, _FOUNDATIONS)))
        return WarmStart(self, kind, job.environment, contents, hold)

    def learn(self, kind: Hashable, imported: tuple[str, ...]) -> None:
        """From a run in a fresh process: only what all such runs import is imported ahead."""
        with self._guard:
            known = self._modules.get(kind)
            ours = tuple(name for name in imported if name.partition(".")[0] in _FOUNDATIONS)
            self._modules[kind] = ours if known is None else tuple(filter(set(ours).__contains__, known))

    def give_up(self, kind: Hashable) -> None:
        self._modules[kind] = ()

    @contextmanager
    def starter_for(self, start: "WarmStart", launch: Launch) -> Iterator[_Running | None]:
        with self._guard:
            turn = self._turns[start.kind]
        with turn:  # the starter that another job is making usually serves this one too
            found = (
                (self._find(start) or self._start(start, launch)) if self._modules.get(start.kind) else None
            )
        try:
            yield found
        finally:
            if found:
                with self._guard:
                    found.jobs -= 1

    def _find(self, start: "WarmStart") -> _Running | None:
        with self._guard:
            for running in self._running:
                is_current = running.kind == start.kind and running.modules == self._modules[start.kind]
                if is_current and _agree(running.contents, start.contents, running.trace):
                    running.jobs += 1
                    self._running.remove(running)
                    self._running.append(running)
                    return running
        return None

    def _start(self, start: "WarmStart", launch: Launch) -> _Running | None:
        with self._guard:
            if len(self._running) + self._starting >= self._most:
                if not (idle := next((running for running in self._running if not running.jobs), None)):
                    return None
                self._running.remove(idle)
                idle.held.close()
            self._starting += 1
        running = None
        try:
            running = self._make(start, launch)
        except OSError:
            self.give_up(start.kind)
        finally:
            with self._guard:
                self._starting -= 1
                self._running += filter(None, [running])
        return running

    def _make(self, start: "WarmStart", launch: Launch) -> _Running:
        with ExitStack() as held:
            held.enter_context(start.hold())
            modules = self._modules[start.kind]
            starter = Starter(start.venv, launch, modules, launch.folder / "trace")
            held.callback(starter.close)
            if not (trace := read_trace(launch.folder / "trace")):
                raise ChildProcessError("the imports could not be followed")
            return _Running(starter, start.kind, modules, start.contents, trace.probes, held.pop_all())

    def close(self) -> None:
        while self._running:
            self._running.pop().held.close()


@dataclass
class WarmStart:
    """Stands for one job's environment. Whether a starter serves it is decided when the job has its core."""

    starts: WarmStarts
    kind: Hashable
    venv: Interpreter
    contents: Contents
    hold: Callable[[], AbstractContextManager[object]]
    image: None = None
    _served_by: _Running | None = None
    _discarded: Verdict | None = None
    _discarded_modules: tuple[str, ...] = ()

    @property
    def python(self) -> str:
        return self.venv.python

    def supervise(self, launch: Launch) -> None:
        if not (self._discarded is None and self._fork(launch)):
            self.venv.supervise(launch)

    def _fork(self, launch: Launch) -> bool:
        with self.starts.starter_for(self, launch) as running:
            if not running:
                return False
            if not running.starter.supervise(self.venv, launch):
                self.starts.give_up(self.kind)
                return False
        self._served_by = running
        write_trace(trace_folder(launch.folder.parent) / "starter", running.trace)
        return True

    def review(self, remains: Remains, verdict: Verdict) -> tuple[Remains, Verdict] | None:
        """None if the job must run again, in a fresh process: a warm start is trusted with passes alone."""
        served_by, self._served_by = self._served_by, None
        trace = remains.trace if verdict.outcome == "pass" and not remains.stopped_for else None
        if served_by:
            if remains.stopped_for == "outside" or (trace and self._is_faithful(served_by, trace)):
                return remains, verdict
            self._discarded = verdict
            self._discarded_modules = served_by.modules
            return None
        if trace:
            self.starts.learn(self.kind, trace.modules)
        if verdict.outcome == "pass" and self._discarded:
            if not trace or set(self._discarded_modules) <= set(trace.modules):
                self.starts.give_up(self.kind)  # a shorter list of modules would not have helped
            if (
                self._discarded.outcome == "fail"
            ):  # it may be chance, so it is said, and carries over to no twin
                note = (
                    f"it passed in a fresh process, after failing from a warm start: {self._discarded.reason}"
                )
                return replace(remains, trace=None), replace(verdict, notes=(*verdict.notes, note))
        return remains, verdict

    def _is_faithful(self, running: _Running, trace: Trace) -> bool:
        """Hiding a module does not undo what it did, so the check must have imported them all itself."""
        imported_all = set(running.modules) <= set(trace.modules)
        return imported_all and _agree(running.contents, self.contents, trace.borrowed)


def _agree(one: Contents, other: Contents, trace: tuple[str, ...]) -> bool:
    return one.answers(trace) == other.answers(trace)

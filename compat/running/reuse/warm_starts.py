"""Which jobs are forked from a starter, what it imports for them, and which of their results stand."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from compat.environments.base import Interpreter, Launch
from compat.environments.manifests import Contents
from compat.harness import probes
from compat.records.model import Slot
from compat.running.job import Job, trace_folder
from compat.running.judge import FinishedJob
from compat.running.reuse.starters import Purpose, Running, Starters, Venv
from compat.running.traces import Trace, write_trace

# Slow to import, and built on nothing that a matrix usually varies. The Hugging Face libraries are never among
# them: they read the job's variables, and look at one another, while they are imported.
_FOUNDATIONS = (
    *("torch", "triton", "numpy", "scipy", "sympy", "sklearn", "pandas", "pyarrow"),
    *("aiohttp", "requests", "httpx", "fsspec", "jinja2", "yaml"),
)


@dataclass
class _Experience:
    """Of one check's passes on one set of foundations. Threads read it, so its values are replaced, not changed."""

    modules: tuple[str, ...] | None = None  # that they all imported; empty once warm starts are given up
    met: dict[str, frozenset[str]] = field(default_factory=dict)  # for each probe, the answers that they got

    def add(self, trace: Trace, contents: Contents) -> None:
        imported = dict.fromkeys(name for name in trace.modules if name.partition(".")[0] in _FOUNDATIONS)
        self.modules = tuple(
            imported if self.modules is None else filter(imported.__contains__, self.modules)
        )
        self.met = self.met | {
            probe: self.met.get(probe, frozenset()) | {contents.answers([probe])} for probe in trace.probes
        }

    def covers(self, contents: Contents) -> bool:
        return all(contents.answers([probe]) in answers for probe, answers in self.met.items())


class WarmStarts:
    """`run` is all that the rest of a run knows of warm starts."""

    def __init__(self, memory: int) -> None:
        """`memory` is what this machine has for checks; with none, every job gets a fresh process."""
        self._starters = Starters(memory)
        self._experience: dict[tuple[tuple[Slot, ...], str], _Experience] = defaultdict(_Experience)
        # A warm start that does not stand is wasted. So once a check has failed, or had to be run again, a
        # release with which it has not yet passed gets a fresh process at once.
        self._wary: set[tuple[Slot, ...]] = set()

    @asynccontextmanager
    async def run(
        self,
        job: Job,
        contents: Contents,
        hold: Callable[[], AbstractContextManager[object]],
        execute: Callable[[Job], AbstractAsyncContextManager[FinishedJob]],
    ) -> AsyncIterator[FinishedJob]:
        """As `execute(job)`, from a warm start where that gives a result that stands. `hold` keeps the venv."""
        warm = self._offer(job, contents, hold)
        while True:
            async with execute(replace(job, environment=warm or job.environment)) as finished:
                if reviewed := warm.review(finished) if warm else finished:
                    yield reviewed
                    return

    def close(self) -> None:
        self._starters.close()

    def _offer(
        self, job: Job, contents: Contents, hold: Callable[[], AbstractContextManager[object]]
    ) -> "_WarmStart | None":
        """CUDA does not survive a fork, and a long check gains nothing."""
        task = job.task
        is_short = not (task.check.uses_workload and job.workload.is_real)
        is_plain = not task.check.is_own and not task.torchrun and job.device == "cpu"
        if not (self._starters.most and is_short and is_plain and isinstance(job.environment, Interpreter)):
            return None
        experience = self._experience[task.slots, contents.answers(map(probes.of_entry, _FOUNDATIONS))]
        return _WarmStart(
            task.slots, Venv(job.environment, contents, hold), self._starters, experience, self._wary
        )


@dataclass
class _WarmStart:
    """Stands for one job's environment. Whether a starter serves it is decided when the job has its core."""

    _slots: tuple[Slot, ...]
    _venv: Venv
    _starters: Starters
    _experience: _Experience
    _wary: set[tuple[Slot, ...]]
    _served_by: Running | None = None
    _discarded: FinishedJob | None = None
    image: None = None

    @property
    def python(self) -> str:
        return self._venv.interpreter.python

    def supervise(self, launch: Launch) -> None:
        modules = self._experience.modules
        is_promising = self._slots not in self._wary or self._experience.covers(self._venv.contents)
        if modules and is_promising and not self._discarded:
            self._fork(Purpose(self._slots, modules), launch)
        if self._served_by:
            write_trace(trace_folder(launch.folder.parent) / "starter", self._served_by.trace)
        else:
            self._venv.interpreter.supervise(launch)

    def _fork(self, purpose: Purpose, launch: Launch) -> None:
        with suppress(OSError), self._starters.serving(purpose, self._venv, launch) as running:
            if not running or running.starter.supervise(self._venv.interpreter, launch):
                self._served_by = running
                return
        self._experience.modules = ()

    def review(self, finished: FinishedJob) -> FinishedJob | None:
        """None if the job must run again, in a fresh process: a warm start is trusted with passes alone."""
        running, self._served_by = self._served_by, None
        output = finished.output
        trace = output.trace if finished.is_clean else None
        if trace:
            self._experience.add(trace, self._venv.contents)
        else:
            self._wary.add(self._slots)
        if running and output.stopped_for != "outside" and not (trace and self._is_faithful(running, trace)):
            self._wary.add(self._slots)
            self._discarded = finished
            if finished.is_clean and self._experience.modules == running.purpose.modules:
                self._experience.modules = ()  # fewer modules would not help the next one
            return None
        judgements = dict(finished.judgements)
        for slot, warm in self._discarded.judgements.items() if self._discarded else ():
            if warm.outcome == "fail" and (fresh := judgements.get(slot)) and fresh.outcome == "pass":
                # The fork may be at fault, or chance. So it is said, and the pass carries over to no twin.
                self._experience.modules = ()
                note = f"it passed in a fresh process, after failing from a warm start: {warm.reason}"
                judgements[slot], output = (
                    replace(fresh, notes=(*fresh.notes, note)),
                    replace(output, trace=None),
                )
        return replace(finished, output=output, judgements=judgements)

    def _is_faithful(self, running: Running, trace: Trace) -> bool:
        """Hiding a module does not undo what it did, so the check must have imported them all itself."""
        has_imported_all = set(running.purpose.modules) <= set(trace.modules)
        return has_imported_all and running.contents.agrees(self._venv.contents, trace.borrowed)

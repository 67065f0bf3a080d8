"""Which jobs are forked from a starter, what it imports for them, and which of their results stand."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace

from compat.environments.base import Interpreter, Launch
from compat.environments.manifests import Contents
from compat.harness import probes
from compat.records.model import Slot
from compat.running.job import Job, trace_folder
from compat.running.judge import Verdict
from compat.running.remains import Remains
from compat.running.starters import Purpose, Running, Starters, Venv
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
    def __init__(self, starters: Starters) -> None:
        self._starters = starters
        self._experience: dict[tuple[Slot, str], _Experience] = defaultdict(_Experience)
        # A warm start that does not stand is wasted. So once a check has failed, or had to be run again, a
        # release with which it has not yet passed gets a fresh process at once.
        self._wary: set[Slot] = set()

    def offer(
        self, job: Job, contents: Contents, hold: Callable[[], AbstractContextManager[object]]
    ) -> "WarmStart | None":
        """CUDA does not survive a fork, and a long check gains nothing."""
        task = job.task
        is_short = not (task.slot.uses_workload and job.workload.is_real)
        is_plain = task.is_built_in and not task.torchrun and job.device == "cpu"
        if not (self._starters.most and is_short and is_plain and isinstance(job.environment, Interpreter)):
            return None
        experience = self._experience[task.slot, contents.answers(map(probes.of_entry, _FOUNDATIONS))]
        return WarmStart(
            task.slot, Venv(job.environment, contents, hold), self._starters, experience, self._wary
        )


@dataclass
class WarmStart:
    """Stands for one job's environment. Whether a starter serves it is decided when the job has its core."""

    _slot: Slot
    _venv: Venv
    _starters: Starters
    _experience: _Experience
    _wary: set[Slot]
    _served_by: Running | None = None
    _discarded: Verdict | None = None
    image: None = None

    @property
    def python(self) -> str:
        return self._venv.interpreter.python

    def supervise(self, launch: Launch) -> None:
        modules = self._experience.modules
        is_promising = self._slot not in self._wary or self._experience.covers(self._venv.contents)
        if modules and is_promising and not self._discarded:
            self._fork(Purpose(self._slot, modules), launch)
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

    def review(self, remains: Remains, verdict: Verdict) -> tuple[Remains, Verdict] | None:
        """None if the job must run again, in a fresh process: a warm start is trusted with passes alone."""
        running, self._served_by = self._served_by, None
        trace = remains.trace if verdict.outcome == "pass" else None
        if trace:
            self._experience.add(trace, self._venv.contents)
        else:
            self._wary.add(self._slot)
        if running and remains.stopped_for != "outside" and not (trace and self._is_faithful(running, trace)):
            self._wary.add(self._slot)
            self._discarded = verdict
            if verdict.outcome == "pass" and self._experience.modules == running.purpose.modules:
                self._experience.modules = ()  # fewer modules would not help the next one
            return None
        if verdict.outcome == "pass" and self._discarded and self._discarded.outcome == "fail":
            # The fork may be at fault, or chance. So it is said, and the pass carries over to no twin.
            self._experience.modules = ()
            note = f"it passed in a fresh process, after failing from a warm start: {self._discarded.reason}"
            return replace(remains, trace=None), replace(verdict, notes=(*verdict.notes, note))
        return remains, verdict

    def _is_faithful(self, running: Running, trace: Trace) -> bool:
        """Hiding a module does not undo what it did, so the check must have imported them all itself."""
        has_imported_all = set(running.purpose.modules) <= set(trace.modules)
        return has_imported_all and running.contents.agrees(self._venv.contents, trace.borrowed)

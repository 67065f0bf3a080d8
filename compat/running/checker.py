"""Settles one task on one lock: from its records, from a twin's, or by running it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from compat.digest import digest
from compat.environments.manifests import Contents
from compat.errors import MachineError
from compat.harness import probes
from compat.records.model import CheckRecord, Key, Measurements
from compat.records.store import Store
from compat.running import preflight
from compat.running.executor import Executor
from compat.running.job import Job, passed_settings
from compat.running.judge import VERSION_CAUSES, Verdict, judge
from compat.running.progress import Progress
from compat.running.recorder import Recorder
from compat.running.remains import Remains, read_remains
from compat.running.reuse import Donors, experiment, may_be_chance
from compat.running.subjects import Environments, Subject
from compat.running.tasks import IMPORTS, Task
from compat.running.warm_starts import WarmStarts
from compat.running.workload import Workload
from compat.table.rows import key_of, size_text


@dataclass(frozen=True)
class Policy:
    repeat: int = 1  # how many real runs each key should have
    fresh: bool = False  # run everything, whatever is recorded

    @property
    def reuses(self) -> bool:
        return self.repeat == 1 and not self.fresh


@dataclass(frozen=True)
class Materials:
    programs: Path
    workload: Workload
    scratch: Path  # on the disk where checks write
    hub_cache: Path


class Checker:
    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        environments: Environments,
        executor: Executor,
        warm_starts: WarmStarts,
        materials: Materials,
        policy: Policy,
        progress: Progress,
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._environments = environments
        self._executor = executor
        self._warm_starts = warm_starts
        self._materials = materials
        self._policy = policy
        self._progress = progress
        self._donors = Donors(store)
        self._admission = asyncio.Semaphore(executor.width)
        self._claims: dict[Hashable, asyncio.Event] = {}
        self._unfollowed: set[Key] = set()  # experiments whose last run left nothing to reuse
        self.made: dict[Key, list[CheckRecord]] = {}  # in this run
        self.counts: Counter[str] = Counter()

    def is_settled(self, key: Key) -> bool:
        made = self.made.get(key, [])
        if made and made[-1].outcome in ("error", "skipped"):
            return True
        runs = made if self._policy.fresh else self._store.evidence.runs(key)
        if runs:
            return len(runs) >= self._policy.repeat and not may_be_chance(runs)
        standing = self._store.evidence.standing(key)
        return self._policy.reuses and any(
            r.reused_from or (r.outcome == "skipped" and r.log) for r in standing
        )

    def has_lapsed(self, key: Key) -> bool:
        """Whether it was answered by reuse, from a run that has since come into doubt."""
        return self._store.evidence.has_lapsed(key) and not self.is_settled(key)

    async def settle(self, subject: Subject, task: Task) -> None:
        key = key_of(subject.record, task.slot)
        if self.is_settled(key):
            return
        async with self._claim(key):  # two stacks may have one lock
            try:
                await self._settle(subject, task, key)
            except MachineError as error:
                self.add_unrun(subject, key, Verdict("error", error.cause, str(error)))

    async def confirm(self, subject: Subject, task: Task) -> None:
        """One more run on a quiet machine, to tell a difference from noise."""
        try:
            contents = await self._environments.contents(subject)
            await self._run(subject, task, key_of(subject.record, task.slot), contents, alone=True)
        except MachineError as error:
            self._progress.say(f"could not confirm a measurement of {subject.stack.id}: {error}")

    def add_unrun(self, subject: Subject, key: Key, verdict: Verdict) -> None:
        self._took(subject, self._recorder.unrun(key, verdict))

    async def _settle(self, subject: Subject, task: Task, key: Key) -> None:
        if self.is_settled(key):
            return
        machine, versions = self._executor.machine, subject.record.versions
        if "cuda" not in versions and subject.lock.build != "cpu":
            versions = {}  # a conda or vendor build does not show its CUDA; the check will find out
        need = self._need(task)
        if obstacle := preflight.obstacle(machine, need, versions=versions, scratch=self._materials.scratch):
            self.add_unrun(subject, key, Verdict(obstacle.outcome, obstacle.cause, obstacle.reason))
            return
        contents = await self._environments.contents(subject)
        if not (contents and self._policy.reuses) or self._store.evidence.runs(key):
            async with self._admission:
                await self._run_until_settled(subject, task, key, contents)
            return
        # Before any trace exists, the packages that the check is about stand for one.
        guess = [probes.dist(name) for name in ("torch", task.slot.part or task.imports_part) if name]
        while not self._reuse(subject, key, contents):
            twins: Hashable = (experiment(key), self._donors.likely_answers(key, contents, guess))
            if experiment(key) in self._unfollowed:
                twins = object()
            elif twins in self._claims:
                await self._claims[twins].wait()
                continue
            async with self._claim(twins), self._admission:
                if not self._reuse(subject, key, contents):
                    await self._run_until_settled(subject, task, key, contents)
                    is_followed = self._donors.find(key, contents) is not None
                    (self._unfollowed.discard if is_followed else self._unfollowed.add)(experiment(key))
            return

    @asynccontextmanager
    async def _claim(self, what: Hashable) -> AsyncIterator[None]:
        while what in self._claims:
            await self._claims[what].wait()
        self._claims[what] = asyncio.Event()
        try:
            yield
        finally:
            self._claims.pop(what).set()

    def _reuse(self, subject: Subject, key: Key, contents: Contents) -> bool:
        if donor := self._donors.find(key, contents):
            self._took(subject, self._recorder.reused(key, donor))
        return donor is not None

    def _need(self, task: Task) -> preflight.Need:
        parameters = self._materials.workload.parameters if task.slot.uses_workload else None
        device = self._executor.machine.hardware.device
        return preflight.estimate(parameters, task.slot.ranks, task.memory_per_rank, device=device)

    async def _run_until_settled(
        self, subject: Subject, task: Task, key: Key, contents: Contents | None
    ) -> None:
        while not self.is_settled(key):
            await self._run(subject, task, key, contents)

    async def _run(
        self, subject: Subject, task: Task, key: Key, contents: Contents | None, *, alone: bool = False
    ) -> None:
        async with self._environments.open(subject) as environment:
            job = Job(
                name=digest([astuple(key), len(self._store.evidence.runs(key))]),
                task=task,
                environment=environment,
                programs=self._materials.programs,
                workload=self._materials.workload,
                device=key.hardware.device,
                need=self._need(task),
                versions=subject.record.versions,
                settings=passed_settings(),
                traced=contents is not None,
                hub_cache=self._materials.hub_cache,
            )
            warm = None
            if contents and self._policy.reuses and not self._store.evidence.runs(key):
                warm = self._warm_starts.offer(job, contents, partial(self._environments.hold, subject))
            job = replace(job, environment=warm or environment)
            ending: tuple[Remains, Verdict] | None = None
            try:
                while not ending:
                    async with self._executor.run(job, label=_label(subject, key), alone=alone) as work:
                        remains = read_remains(work, task.slot.nodes, task.slot.ranks)
                        ending = remains, judge(remains, task, subject.lock)
                        if ending := warm.review(*ending) if warm else ending:
                            draft = self._recorder.draft(key, job, work, *ending, contents)
                            compared = self._donors.compared(draft, contents) if contents else draft
                            self._took(subject, self._store.add(compared), contents)
            except OSError as error:
                raise MachineError.of(error) from None
        self._answer_for_imports(subject, task, draft, remains)

    def _answer_for_imports(
        self, subject: Subject, task: Task, record: CheckRecord, remains: Remains
    ) -> None:
        """A check begins with its part of `imports`, so its run is that part's run too."""
        slots = [t.slot for t in subject.tasks if (t.slot.check, t.slot.part) == (IMPORTS, task.imports_part)]
        key = key_of(subject.record, slots[0]) if slots else None
        if key is None or key in self._claims or self.is_settled(key):
            return
        part = replace(record, key=key, notes=(), seconds=0, measurements=Measurements())
        if task.imports_part not in remains.report.imported:
            if record.outcome == "fail" and record.cause in VERSION_CAUSES:
                self._took(subject, self._store.add(part), is_free=True)
        elif record.outcome == "pass":
            self._took(subject, self._store.add(part), is_free=True)

    def _took(
        self,
        subject: Subject,
        record: CheckRecord,
        contents: Contents | None = None,
        *,
        is_free: bool = False,
    ) -> None:
        self.made.setdefault(record.key, []).append(record)
        self._donors.add(record, contents)
        if record.reused_from:
            self.counts["reused"] += 1
        elif not is_free and record.outcome != "skipped":
            self.counts["ran"] += 1
            detail = f": {record.reason}" if record.reason else ""
            self._progress.say(
                f"{record.outcome:5} {_label(subject, record.key)} ({record.seconds:.0f} s){detail}"
            )


def _label(subject: Subject, key: Key) -> str:
    slot = key.slot
    return f"{slot.check} {slot.part or 'on ' + size_text(slot.ranks, slot.nodes)} in {subject.stack.id}"

"""Settles the parts of one task on one lock: from its records, from a twin's, or by running it."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compat.environments.manifests import Contents
from compat.errors import MachineError
from compat.locking.source_builds import BuildFailed
from compat.records.model import CheckRecord, Key, Measurements, Outcome
from compat.records.store import Store
from compat.rows.facts import IMPORTS
from compat.running.asynchrony import Turns
from compat.running.attempts import Attempt, Attempts, label
from compat.running.check import Task
from compat.running.controls import Controls
from compat.running.environments import Environments, LockedStack
from compat.running.exchange import Exchange
from compat.running.judge import VERSION_CAUSES, Judgement
from compat.running.progress import Progress
from compat.running.recorder import Recorder
from compat.running.reuse import Donors
from compat.running.settled import Policy, Settled


@dataclass
class Checker:
    _store: Store
    _settled: Settled
    _donors: Donors
    _attempts: Attempts
    _exchange: Exchange
    _controls: Controls
    _environments: Environments
    _recorder: Recorder
    _policy: Policy
    _admission: asyncio.Semaphore  # for the jobs that are handed to the executor at once
    _progress: Progress

    def __post_init__(self) -> None:
        self._turns = Turns()  # two stacks may have one lock
        self._counts: Counter[str] = Counter()

    @property
    def counts(self) -> dict[str, int]:
        """Of this run: jobs that ran, results that were reused, and controls."""
        return {
            "ran": self._counts["ran"],
            "reused": self._counts["reused"],
            "controls": self._controls.count,
        }

    def is_due_again(self, key: Key) -> bool:
        """Whether what the run has learnt since calls for settling it anew: its donor has come into doubt."""
        return self._store.evidence.has_lapsed(key) and key not in self._settled

    def can_now_decide(self, key: Key) -> bool:
        return self._controls.can_now_decide(key)

    async def settle(self, locked: LockedStack, task: Task) -> None:
        if not self._due(locked, task).slots:
            return
        async with self._turns.take(_turn(locked, task)):
            try:
                await self._settle(locked, task)
            except MachineError as error:
                self.add_unrun(locked, self._due(locked, task), _unbuilt(error))

    async def run_once(self, locked: LockedStack, task: Task, *, controlled: bool = True) -> None:
        """Whatever is recorded, and on a quiet machine."""
        try:
            if obstacle := await self._obstacle_in_base(locked, task):
                self.add_unrun(locked, task, obstacle)
                return
            contents = await self._environments.contents(locked)
            await self._run(locked, task, contents, alone=True, controlled=controlled)
        except MachineError as error:
            if (judgement := _unbuilt(error)).outcome == "fail":
                self.add_unrun(locked, task, judgement)
            else:
                self._progress.say(f"could not run {label(locked, task, self._progress)}: {error}")

    def add_unrun(self, locked: LockedStack, task: Task, judgement: Judgement) -> None:
        drafts = [self._recorder.unrun(locked.record.key(slot), judgement) for slot in task.slots]
        records = [self._add(draft) for draft in drafts]
        if records and judgement.outcome != "skipped":
            self._announce(locked, task, records)

    def _due(self, locked: LockedStack, task: Task) -> Task:
        return task.only([slot for slot in task.slots if locked.record.key(slot) not in self._settled])

    async def _settle(self, locked: LockedStack, task: Task) -> None:
        if not (task := self._due(locked, task)).slots:
            return
        if obstacle := self._attempts.obstacle(locked, task) or await self._obstacle_in_base(locked, task):
            self.add_unrun(locked, task, obstacle)
            return
        contents = await self._environments.contents(locked)
        key = locked.record.key(task.slots[0])
        if not (contents and self._policy.reuses) or self._settled.runs(key):
            async with self._admission:
                await self._run_until_settled(locked, task, contents)
            return
        async with self._donors.after_twins(key, contents, task.check.imports_part or key.slot.part):
            if self._reuse(locked, task, contents):
                return
            async with self._admission:
                self._reuse(locked, task, contents)  # a twin may have finished while this one waited
                await self._run_until_settled(locked, task, contents)

    async def _obstacle_in_base(self, locked: LockedStack, task: Task) -> Judgement | None:
        """Settles the base's side of a check that compares. Only what passed there can count against a stack."""
        if not (base := await self._exchange.base_for(locked, task)):
            return None
        await self.settle(base, task)
        for key in map(base.record.key, task.slots):
            standing = self._store.evidence.standing(key)
            if not any(record.outcome == "pass" for record in standing):
                last = standing[-1]
                if last.outcome == "error":
                    return Judgement("error", last.cause, f"the base could not be tested: {last.reason}")
                why = "it already fails in the base: " if last.outcome == "fail" else ""
                return Judgement("skipped", None, f"{why}{last.reason}")
        return None

    def _reuse(self, locked: LockedStack, task: Task, contents: Contents) -> bool:
        """Whether that left nothing to run."""
        for key in map(locked.record.key, self._due(locked, task).slots):
            if not self._settled.runs(key) and (donor := self._donors.find(key, contents)):
                self._add(self._recorder.reused(key, donor))
                self._counts["reused"] += 1
        return not self._due(locked, task).slots

    async def _run_until_settled(self, locked: LockedStack, task: Task, contents: Contents | None) -> None:
        """Again for a failure that may be chance, for `--repeat`, and for the parts behind a crash."""
        while (due := self._due(locked, task)).slots:
            await self._run(locked, due, contents)

    async def _run(
        self,
        locked: LockedStack,
        task: Task,
        contents: Contents | None,
        *,
        alone: bool = False,
        controlled: bool = True,
    ) -> None:
        async with self._exchange.run(locked, task, contents, alone=alone) as attempt:
            doubts = [draft for draft in attempt.unclear if controlled and self._needs_control(draft)]
            records = [self._add(draft, contents) for draft in attempt.drafts if draft not in doubts]
            self._answer_for_imports(locked, task, attempt)
            if doubts:
                records += [
                    self._add(each, contents) for each in await self._controls.review(locked, task, doubts)
                ]
        self._announce(locked, task, records)

    def _needs_control(self, failure: CheckRecord) -> bool:
        """A repeat needs none: one passed, or none was to be had, before the first failure counted."""
        has_failed = any(run.outcome == "fail" for run in self._settled.runs(failure.key))
        return not has_failed and not failure.key.slot.is_rehearsal

    def _answer_for_imports(self, locked: LockedStack, task: Task, attempt: Attempt) -> None:
        """A check begins by loading its package as `imports` does, so its run answers for that part too."""
        package = task.check.imports_part
        imports = next((t for t in locked.tasks if t.check.name == IMPORTS and t.parts == (package,)), None)
        if not imports or task.slots[0].is_rehearsal or self._turns.is_taken(_turn(locked, imports)):
            return
        if package in attempt.imported:
            shown = [draft for draft in attempt.drafts if draft.outcome == "pass"]
        elif attempt.has_begun_parts:
            shown = []
        else:
            shown = [
                draft for draft in attempt.drafts if draft.outcome == "fail" and draft.cause in VERSION_CAUSES
            ]
        key = locked.record.key(imports.slots[0])
        if shown and key not in self._settled:
            self._add(replace(shown[0], key=key, notes=(), seconds=0, measurements=Measurements(), limits=()))

    def _add(self, draft: CheckRecord, contents: Contents | None = None) -> CheckRecord:
        draft = replace(draft, supersedes=self._settled.superseded_by(draft))
        record = self._store.add(self._donors.compared(draft, contents) if contents else draft)
        self._settled.note(record)
        self._donors.add(record, contents)
        self._controls.add(record)
        return record

    def _announce(self, locked: LockedStack, task: Task, records: Sequence[CheckRecord]) -> None:
        """One line for the parts that ended alike."""
        endings: dict[tuple[str, str | None], list[CheckRecord]] = {}
        for record in records:
            if record.is_warning or record.outcome != "skipped":
                word = "warn" if record.is_warning else record.outcome
                endings.setdefault((word, record.reason), []).append(record)
        self._counts["ran"] += bool(endings)
        for (outcome, reason), alike in endings.items():
            slots = [r.key.slot for r in (alike if len(endings) > 1 else records)]
            what = label(locked, task.only(slots), self._progress)
            seconds = sum(record.seconds for record in alike)
            self._progress.say(f"{outcome:5} {what} ({seconds:.0f} s){f': {reason}' if reason else ''}")


def _unbuilt(error: MachineError) -> Judgement:
    if not isinstance(error, BuildFailed):
        return Judgement("error", error.cause, str(error))
    outcome: Outcome = "error" if error.lacks_toolchain else "fail"
    return Judgement(outcome, "build-failed", str(error), notes=(error.output,))


def _turn(locked: LockedStack, task: Task) -> tuple[object, ...]:
    package = task.parts if task.check.name == IMPORTS else ()
    return locked.lock.name, task.check.name, task.ranks, task.nodes, task.slots[0].is_rehearsal, package

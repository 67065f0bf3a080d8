"""Gets each part of one task on one lock a result: from its records, from another lock's, or by running it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from compat.environments.manifests import Contents
from compat.errors import MachineError
from compat.locking.source_builds import BuildFailed
from compat.records.model import CheckRecord, Measurements, Outcome
from compat.rows.facts import IMPORTS
from compat.running.asynchrony import Turns
from compat.running.attempts import Attempt, Attempts
from compat.running.check import Task
from compat.running.context import Context
from compat.running.controls import Controls
from compat.running.environments import LockedStack
from compat.running.exchange import Exchange
from compat.running.judge import VERSION_CAUSES, Judgement
from compat.running.reuse import Reuse
from compat.running.settled import Settled


class Checker:
    def __init__(self, context: Context, settled: Settled) -> None:
        self._context = context
        self._settled = settled
        self._reuse = Reuse(context.store, settled.holds)
        self._attempts = Attempts(context)
        self._exchange = Exchange(context, self._attempts)
        self._admission = asyncio.Semaphore(context.executor.width)
        self._turns = Turns()  # two stacks may have one lock
        self.controls = Controls(context, settled, self._exchange)

    async def settle(self, locked: LockedStack, task: Task) -> None:
        """Get a result for each part that lacks one."""
        if not self._due(locked, task).slots:
            return
        async with self._turns.take(_turn(locked, task)):
            try:
                await self._settle(locked, self._due(locked, task))
            except MachineError as error:
                self.add_unrun(locked, self._due(locked, task), _of_error(error))

    async def run_once(self, locked: LockedStack, task: Task, *, controlled: bool = True) -> None:
        """Run the task on a quiet machine, whatever is recorded."""
        try:
            if obstacle := await self._obstacle_in_base(locked, task):
                self.add_unrun(locked, task, obstacle)
                return
            contents = await self._context.environments.contents(locked)
            await self._run(locked, task, contents, alone=True, controlled=controlled)
        except MachineError as error:
            if (judgement := _of_error(error)).outcome == "fail":
                self.add_unrun(locked, task, judgement)
            else:
                self._context.progress.say(f"could not run {self._context.label(locked, task)}: {error}")

    def add_unrun(self, locked: LockedStack, task: Task, judgement: Judgement) -> None:
        """Record why the task was not started."""
        keys = map(locked.record.key, task.slots)
        self._announce(
            locked, task, [self._add(self._context.recorder.unrun(key, judgement)) for key in keys]
        )

    def _due(self, locked: LockedStack, task: Task) -> Task:
        return task.only([slot for slot in task.slots if locked.record.key(slot) not in self._settled])

    async def _settle(self, locked: LockedStack, task: Task) -> None:
        if not task.slots:
            return
        if obstacle := self._attempts.obstacle(locked, task) or await self._obstacle_in_base(locked, task):
            self.add_unrun(locked, task, obstacle)
            return
        contents = await self._context.environments.contents(locked)
        key = locked.record.key(task.slots[0])
        if not (contents and self._context.options.reuses) or self._settled.runs(key):
            async with self._admission:
                await self._run_until_settled(locked, task, contents)
            return
        async with self._reuse.after_equivalents(key, contents, task.check.imports_part or key.slot.part):
            self._take_reusable(locked, task, contents)
            if self._due(locked, task).slots:
                async with self._admission:
                    self._take_reusable(locked, task, contents)  # a job may have finished meanwhile
                    await self._run_until_settled(locked, task, contents)

    async def _obstacle_in_base(self, locked: LockedStack, task: Task) -> Judgement | None:
        """Run the base's side of a check that compares. Only what passed there can count against a stack."""
        if not (base := await self._exchange.base_for(locked, task)):
            return None
        await self.settle(base, task)
        for key in map(base.record.key, task.slots):
            standing = self._context.store.evidence.standing(key)
            if not any(record.outcome == "pass" for record in standing):
                last = standing[-1]
                if last.outcome == "error":
                    return Judgement("error", last.cause, f"the base could not be tested: {last.reason}")
                why = "it already fails in the base: " if last.outcome == "fail" else ""
                return Judgement("skipped", None, f"{why}{last.reason}")
        return None

    def _take_reusable(self, locked: LockedStack, task: Task, contents: Contents) -> None:
        for key in map(locked.record.key, self._due(locked, task).slots):
            if not self._settled.runs(key) and (original := self._reuse.find(key, contents)):
                self._add(self._context.recorder.reused(key, original))
                self._context.counts["reused"] += 1

    async def _run_until_settled(self, locked: LockedStack, task: Task, contents: Contents | None) -> None:
        """Run the task, and again for a failure that may be chance, for `--repeat`, and for parts behind a crash."""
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
            doubts = [draft for draft in attempt.drafts if controlled and self._needs_control(attempt, draft)]
            records = [self._add(draft, contents) for draft in attempt.drafts if draft not in doubts]
            self._answer_for_imports(locked, task, attempt)
            records += [
                self._add(each, contents) for each in await self.controls.review(locked, task, doubts)
            ]
        self._announce(locked, task, records)

    def _needs_control(self, attempt: Attempt, draft: CheckRecord) -> bool:
        slot = draft.key.slot
        if draft.outcome != "fail" or slot not in attempt.unclear or slot.is_rehearsal:
            return False
        # A repeat needs none: one passed, or none was to be had, before the first failure counted.
        return not any(run.outcome == "fail" for run in self._settled.runs(draft.key))

    def _answer_for_imports(self, locked: LockedStack, task: Task, attempt: Attempt) -> None:
        """Record a part of `imports` from this attempt, since a check begins by loading its package the same way."""
        package = task.check.imports_part
        imports = next((t for t in locked.tasks if t.check.name == IMPORTS and t.parts == (package,)), None)
        if not imports or self._turns.is_taken(_turn(locked, imports)):
            return
        drafts = [draft for draft in attempt.drafts if not draft.key.slot.is_rehearsal]
        if package in attempt.report.imported:
            shown = [draft for draft in drafts if draft.outcome == "pass"]
        elif attempt.report.parts:  # a part began, so what failed was not the loading
            shown = []
        else:
            shown = [draft for draft in drafts if draft.outcome == "fail" and draft.cause in VERSION_CAUSES]
        key = locked.record.key(imports.slots[0])
        if shown and key not in self._settled:
            self._add(replace(shown[0], key=key, notes=(), seconds=0, measurements=Measurements(), limits=()))

    def _add(self, draft: CheckRecord, contents: Contents | None = None) -> CheckRecord:
        draft = replace(draft, supersedes=self._settled.superseded_by(draft))
        if contents:
            draft = replace(draft, contradicts=self._reuse.contradicted_by(draft, contents))
        record = self._context.store.add(draft)
        self._settled.add(record)
        self._reuse.add(record, contents)
        self.controls.add(record)
        return record

    def _announce(self, locked: LockedStack, task: Task, records: Sequence[CheckRecord]) -> None:
        """Print one line for the parts that ended alike."""
        endings: dict[tuple[str, str | None, bool], list[CheckRecord]] = {}
        for record in records:
            if record.is_warning or record.outcome != "skipped":
                word = "warn" if record.is_warning else record.outcome
                endings.setdefault((word, record.reason, record.key.slot.is_rehearsal), []).append(record)
        if endings:
            self._context.counts["ran"] += 1
        for (outcome, reason, _), alike in endings.items():
            slots = [record.key.slot for record in (alike if len(endings) > 1 else records)]
            seconds = sum(record.seconds for record in alike)
            line = f"{outcome:5} {self._context.label(locked, task.only(slots))} ({seconds:.0f} s)"
            self._context.progress.say(f"{line}: {reason}" if reason else line)


def _of_error(error: MachineError) -> Judgement:
    if not isinstance(error, BuildFailed):
        return Judgement("error", error.cause, str(error))
    outcome: Outcome = "error" if error.lacks_toolchain else "fail"
    return Judgement(outcome, "build-failed", str(error), notes=(error.output,))


def _turn(locked: LockedStack, task: Task) -> tuple[object, ...]:
    package = task.parts if task.check.name == IMPORTS else ()
    return locked.lock.name, task.check.name, task.ranks, task.nodes, package

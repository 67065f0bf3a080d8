"""Runs checks on the base and on any other lock, and judges that lock by the base."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from compat.locking.lockfile import Lock
from compat.records.model import CheckRecord, Slot
from compat.rows.facts import Cell
from compat.rows.standing import cell_of
from compat.running.asynchrony import gather
from compat.running.check import Task
from compat.running.environments import LockedStack
from compat.search.trials import Fault, Trials, slots_of
from compat.trying.judging import CHANGED_SCORE, Baseline, Difference, PartResult
from compat.trying.sides import Sides

Wanted = Callable[[Task], bool]


@dataclass
class SideBySide(Trials):
    sides: Sides
    base: Lock
    old: Lock  # the base as it is run: with `--base`, the project's own packages are built from that commit
    named: Collection[str]  # the packages that get checks
    baseline: Baseline

    async def locked(self, lock: Lock) -> LockedStack:
        lock = await asyncio.to_thread(self.sides.installable, lock)
        return await self.prepared(self.sides.stack(lock, self.named), lock)

    async def run_base(self, is_wanted: Wanted = lambda task: True) -> None:
        await self.check(base := await self._old_side(), is_wanted)
        results = self.results(base)
        # A check that the commit cannot even start is new, and so is run on the old lock as it is now.
        new = {cell.check for cell, each in results.items() if each.is_own and each.outcome == "error"}
        if self.sides.commit and new:
            base = await self.locked(self.base)
            await self.check(base, lambda task: is_wanted(task) and task.check.name in new)
            results |= {cell: each for cell, each in self.results(base).items() if cell.check in new}
        self.baseline.results = results

    async def compare(self, locked: LockedStack, is_wanted: Wanted) -> Difference:
        """Run these tasks on both sides, and compare the results."""
        await gather([self.run_base(is_wanted), self.check(locked, is_wanted)])
        cells = {cell_of(slot) for task in locked.tasks if is_wanted(task) for slot in task.slots}
        results = {cell: each for cell, each in self.results(locked).items() if cell in cells}
        found, base, engine = self.baseline.compare(results), await self._old_side(), self.run.engine
        # A remembered pass of a user's check may have depended on a server that has gone away since.
        regressed = (t for t in base.tasks if t.check.is_own and cell_of(t.slots[0]) in found.regressions)
        if doubtful := [task for task in regressed if not engine.has_run(base.record, task.slots[0])]:
            await gather(engine.check_once(base, task) for task in doubtful)
            await self.run_base(is_wanted)
            return self.baseline.compare(results)
        return found

    async def tried(self, lock: Lock) -> Difference:
        """Run every check on a further lock."""
        self.run.progress.total += 1
        await self.check(locked := await self.locked(lock))
        self.run.progress.finished += 1
        return self.baseline.compare(self.results(locked))

    def results(self, locked: LockedStack) -> dict[Cell, PartResult]:
        records = self.records(locked)
        return {cell: self._result(slot, records[cell]) for cell, slot in slots_of(locked).items()}

    def fault_in(self, records: list[CheckRecord]) -> Fault | None:
        """Have the search follow what is new since the base: a changed score, or failures beside the old ones."""
        slot, fault = records[-1].key.slot, super().fault_in(records)
        cell = cell_of(slot)
        found = self.baseline.compare({cell: self._result(slot, records)})
        was, failure = self.baseline.results.get(cell), found.regressions.get(cell)
        if not failure:
            is_as_before = found.already_failing and not (found.doubts or found.warnings)
            return None if found.worked or is_as_before else fault
        if was and (was.outcome == "fail" or failure.tests or failure.cause == CHANGED_SCORE):
            return Fault("regression", "", failure.reason, (), fault.touched if fault else None, failure.log)
        return fault

    def _result(self, slot: Slot, records: list[CheckRecord]) -> PartResult:
        return PartResult.of(
            slot, records, self.run.store.evidence, self.run.checklist.checks[slot.check].command
        )

    async def _old_side(self) -> LockedStack:
        """Have the user's checks run the commit's code, with results apart from those of the present code."""
        locked, commit = await self.locked(self.old), self.sides.commit
        if not commit:
            return locked
        tasks = []
        for task in locked.tasks:
            if task.check.folder and task.check.folder.is_relative_to(commit.top):
                slots = tuple(replace(slot, against=commit.name) for slot in task.slots)
                task = Task(replace(task.check, code=commit.code), slots)
            tasks.append(task)
        record = replace(locked.record, slots=tuple(slot for task in tasks for slot in task.slots))
        return replace(locked, record=record, tasks=tuple(tasks))

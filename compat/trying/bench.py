"""Runs checks on the base and on any other lock, and judges that lock by the base."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from compat.errors import MachineError
from compat.locking.lockfile import Lock
from compat.records.model import CheckRecord, Finding, Slot
from compat.records.store import Store
from compat.rows.facts import Cell
from compat.rows.standing import cell_of
from compat.running.asynchrony import gather
from compat.running.check import Task
from compat.running.environments import LockedStack
from compat.running.progress import Progress
from compat.running.run import Run
from compat.search.faults import Symptom
from compat.search.trials import Trials, cheapest_first
from compat.trying.committed import Commit
from compat.trying.judging import CHANGED_SCORE, Baseline, Difference, Result
from compat.trying.sides import Sides

Wanted = Callable[[Task], bool]


class Bench(Trials):
    def __init__(
        self,
        sides: Sides,
        run: Run,
        store: Store,
        progress: Progress,
        base: Lock,
        old: Lock,
        named: Collection[str],
    ) -> None:
        """`old` is the base as it is run: with `--base`, the project's own packages are built from that commit."""
        super().__init__(run.engine, store, run.manifests)
        self.sides, self.run, self.progress = sides, run, progress
        self.base, self.old, self.named = base, old, named
        self.baseline = Baseline({}, sides.question.tolerance, has_other_code=bool(sides.commit))

    async def locked(self, lock: Lock) -> LockedStack:
        lock = await asyncio.to_thread(self.sides.installable, lock)
        record, locked = await self._engine.lock(self.sides.stack(lock, self.named), lock)
        if locked is None:
            raise MachineError(record.reason or "the environment could not be prepared")
        return locked

    async def check(self, locked: LockedStack, is_wanted: Wanted) -> None:
        tasks = [task for task in locked.tasks if is_wanted(task) and not task.slots[0].is_rehearsal]
        await self._engine.check(locked, tasks)

    async def run_base(self, is_wanted: Wanted) -> None:
        base = await self._old_side()
        await self.check(base, is_wanted)
        results = self.results(base)
        # A check that the commit cannot even start is new, and so is run on the old lock as it is now.
        new = {cell.check for cell, each in results.items() if each.is_own and each.outcome == "error"}
        if self.sides.commit and new:
            base = await self.locked(self.base)
            await self.check(base, lambda task: is_wanted(task) and task.check.name in new)
            results |= {cell: each for cell, each in self.results(base).items() if cell.check in new}
        self.baseline = replace(self.baseline, results=results)

    async def confirmed(self, locked: LockedStack, is_wanted: Wanted) -> Difference:
        """Compare, after making sure of the base's remembered passes that a user's check now fails against.

        Such a check may depend on what no trace shows, such as a server that has gone away since.
        """
        base, found = await self._old_side(), self.compare(locked, is_wanted)
        doubtful = [
            task
            for task in base.tasks
            if task.check.is_own
            and cell_of(task.slots[0]) in found.regressions
            and not self._engine.has_run(base.record, task.slots[0])
        ]
        await gather(self._engine.check_once(base, task) for task in doubtful)
        await self.run_base(is_wanted)
        return self.compare(locked, is_wanted)

    def compare(self, locked: LockedStack, is_wanted: Wanted) -> Difference:
        cells = {cell_of(slot) for task in locked.tasks if is_wanted(task) for slot in task.slots}
        return self.baseline.compare({c: each for c, each in self.results(locked).items() if c in cells})

    async def tried(self, lock: Lock) -> Difference:
        """Run every check on a further lock."""
        self.progress.total += 1
        await self.check_all(locked := await self.locked(lock))
        self.progress.finished += 1
        return self.baseline.compare(self.results(locked))

    def results(self, locked: LockedStack) -> dict[Cell, Result]:
        return {
            cell_of(slot): self._result(slot, self.recorded(locked, slot)) for slot in cheapest_first(locked)
        }

    def _result(self, slot: Slot, records: Sequence[CheckRecord]) -> Result:
        return Result.of(slot, records, self._store.evidence, self.run.checklist.checks[slot.check].command)

    def findings(self, locked: LockedStack, *kinds: str) -> list[Finding]:
        """Give those of `usage`. Unread files come from the base, since a skip there also skips the candidate."""
        results = self.baseline.results if {*kinds} <= {"unread", "left-out"} else self.results(locked)
        found = (finding for each in results.values() for finding in each.findings)
        return [finding for finding in found if finding.kind in kinds]

    def fault_in(self, records: list[CheckRecord]) -> Symptom | None:
        """Have the search follow what is new since the base: a changed score, or failures beside the old ones."""
        slot, fault = records[-1].key.slot, super().fault_in(records)
        cell = cell_of(slot)
        was, now = self.baseline.results.get(cell), self._result(slot, records)
        found = self.baseline.compare({cell: now})
        failure = found.regressions.get(cell)
        if not failure and (
            cell in found.worked or (found.already_failing and not found.doubts + found.warnings)
        ):
            return None
        if failure and was and (was.outcome == "fail" or failure.tests or failure.cause == CHANGED_SCORE):
            touched = fault and fault.touched
            return Symptom("regression", "", failure.reason, touched=touched or None, log=failure.log)
        return fault

    async def _old_side(self) -> LockedStack:
        locked = await self.locked(self.old)
        return _on_commit(locked, self.sides.commit) if self.sides.commit else locked


def _on_commit(locked: LockedStack, commit: Commit) -> LockedStack:
    """Have the user's checks run that commit's code. Their results are kept apart from those of the present code."""
    tasks = []
    for task in locked.tasks:
        if task.check.folder and task.check.folder.is_relative_to(commit.top):
            slots = tuple(replace(slot, against=commit.name) for slot in task.slots)
            task = Task(replace(task.check, code=commit.code), slots)
        tasks.append(task)
    record = replace(locked.record, slots=tuple(slot for task in tasks for slot in task.slots))
    return replace(locked, record=record, tasks=tuple(tasks))

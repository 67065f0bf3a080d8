"""Takes stacks from plan to rows: lock, then each check, all overlapping."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from compat import clock
from compat.errors import MachineError
from compat.locking.lockfile import Lock
from compat.locking.resolvers import Unresolvable
from compat.planning.stack import Stack
from compat.records.model import CheckRecord, Key, Slot, StackRecord, Superseded
from compat.redact import without_addresses
from compat.rows.build import row_of
from compat.rows.compiling import compile_rows
from compat.rows.facts import IMPORTS
from compat.rows.schema import Row
from compat.rows.wording import size_text
from compat.running.asynchrony import gather
from compat.running.check import Task
from compat.running.checker import Checker
from compat.running.context import Context
from compat.running.environments import LockedStack, stored_lock
from compat.running.judge import VERSION_CAUSES, Judgement
from compat.running.settled import Settled

_LOCKS_AT_ONCE = 3
_STACKS_AT_ONCE = 400  # each holds its lock and what its wheels provide in memory
_MOST_RUNS = 3  # to settle a note; the third only where the second disagrees with the first
_LONGEST_CONFLICT = 1500  # characters


@dataclass(frozen=True)
class Tested:
    stack: Stack
    record: StackRecord
    row: Row  # from this record alone
    was_hindered: bool  # the machine kept some of it from being tested


class Engine:
    def __init__(self, context: Context) -> None:
        self.settled = Settled(context)
        self._context, self._store, self._progress = context, context.store, context.progress
        self._checker = Checker(context, self.settled)
        self._workload = context.checklist.suite.workload_digest
        self._locking = asyncio.Semaphore(_LOCKS_AT_ONCE)
        self._in_flight = asyncio.Semaphore(_STACKS_AT_ONCE)
        self._asked: dict[Key, tuple[Stack, StackRecord, Task]] = {}

    def announce(self, stacks: Iterable[Stack]) -> None:
        """Give each stack a row, which stays untested if no run ever reaches it."""
        for stack in stacks:
            if not self._recorded(stack):
                self._store.add(self._context.planned(stack))

    async def test_all(self, stacks: Sequence[Stack]) -> list[Tested]:
        """Test the stacks. Required ones start first, since a run is mostly waited on for those."""
        self._progress.expect(stacks)
        ordered = sorted(stacks, key=lambda stack: not stack.required)
        tested = dict(zip(ordered, await gather(map(self.test_and_count, ordered)), strict=True))
        return [tested[stack] for stack in stacks]

    async def test_and_count(self, stack: Stack, checks: Collection[str] | None = None) -> Tested:
        async with self._in_flight:
            tested = await self.test(stack, checks=checks)
        progress, row = self._progress, tested.row
        progress.finished += 1
        detail = (
            f" on {'CPU' if row['device'] == 'cpu' else row['gpu']}" if row["lock"] else f": {row['reason']}"
        )
        name = progress.name(stack, tested.record.lock)
        progress.say(f"[{progress.finished}/{progress.total}] {name}: {row['status']}{detail}")
        return tested

    async def test(
        self,
        stack: Stack,
        lock: Lock | None = None,
        *,
        repairs: str | None = None,
        pins: tuple[str, ...] = (),
        checks: Collection[str] | None = None,
    ) -> Tested:
        """Lock and check a stack, and give it a row. `repairs` is the id of a stack that `pins` mend.

        With `checks`, the row is that of a matrix which lists only those.
        """
        record, locked = await self.lock(stack, lock)
        if locked and checks is not None:
            locked = locked.with_only(checks)
            record = locked.record
        record = replace(record, repairs=repairs, repair_pins=pins)
        if locked and self._context.options.retest:
            record = replace(record, retest_of=self._earlier_verdict(stack, record))
        record = self._store.add_if_new(record)
        if locked:
            await self.check(locked, locked.tasks)
        return self.tested(stack, record)

    async def lock(self, stack: Stack, lock: Lock | None = None) -> tuple[StackRecord, LockedStack | None]:
        """Resolve a stack, unless `lock` is given.

        The record is not stored: a stack that is only tried on the way to an answer gets no row.
        """

        def work() -> LockedStack:
            with self._progress.doing(f"locking {self._progress.name(stack)}"):
                found = lock or self._context.packages.lock(stack)
            self._store.add_file(found.path, found.text)
            return self._context.locked(stack, found)

        try:
            async with self._locking:
                locked = await asyncio.to_thread(work)
        except (Unresolvable, MachineError, OSError) as error:
            reason = self._context.recorder.line(without_addresses(str(error)), _LONGEST_CONFLICT)
            record = replace(self._context.planned(stack), reason=reason)
            if isinstance(error, Unresolvable):
                return replace(record, state="unresolvable"), None
            self._progress.say(f"error {self._progress.name(stack)}: {error}")  # with the index's address
            return replace(record, state="error"), None
        return locked.record, locked

    async def check(self, locked: LockedStack, tasks: Sequence[Task]) -> None:
        """Get these tasks their results. One check's failure never keeps another check from running."""
        by_check = defaultdict(list)
        for task in tasks:
            by_check[task.check.name].append(task)
            for slot in task.slots:
                self._asked[locked.record.key(slot)] = locked.stack, locked.record, task
        imports = {task.slots[0].part: task for task in by_check.pop(IMPORTS, [])}
        work = [
            self._check_sizes(locked, sizes, imports.pop(sizes[0].check.imports_part, None))
            for sizes in by_check.values()
        ]
        await gather([*work, *(self._checker.settle(locked, task) for task in imports.values())])

    async def check_once(self, locked: LockedStack, task: Task) -> None:
        """Run a task with no repeat and no control, for a search that has met its failure before."""
        await self._checker.run_once(locked, task, controlled=False)

    def results(self, record: StackRecord, slot: Slot) -> list[CheckRecord]:
        """Return the records that speak for one part of a check today."""
        return list(filter(self.settled.holds, self._store.evidence.standing(record.key(slot))))

    def has_run(self, record: StackRecord, slot: Slot) -> bool:
        """Tell whether this run itself started that part, and did not take an earlier result."""
        return any(not made.reused_from for made in self.settled.made(record.key(slot)))

    def outcomes(self, record: StackRecord) -> set[str]:
        """Return the outcomes that this run itself recorded for a stack. Rehearsals do not count."""
        return {made.outcome for records in self._made(record) for made in records}

    def tested(self, stack: Stack, record: StackRecord) -> Tested:
        erred = any(records and records[-1].outcome == "error" for records in self._made(record))
        row = row_of([record], self._store.evidence).row
        return Tested(stack, record, row, was_hindered=erred or record.state == "error")

    def is_comparable(self, record: StackRecord) -> bool:
        """Tell whether a record is of this run's workload and hardware."""
        return record.conditions == (self._workload, self._context.hardware)

    def is_from_another_machine(self, record: StackRecord) -> bool:
        """Tell whether a record is of this run's workload, on other hardware or with another runner."""
        is_alike = self.is_comparable(record) and self._is_started_alike(record)
        return not is_alike and record.suite.workload_digest == self._workload

    def latest(self, is_wanted: Callable[[StackRecord], bool]) -> list[StackRecord]:
        """Return the newest wanted record of each stack that has one, in the order of their ids."""
        found = (
            next(filter(is_wanted, reversed(each)), None) for _, each in sorted(self._store.stacks.items())
        )
        return list(filter(None, found))

    def has_results(self, record: StackRecord, checks: Collection[str] | None) -> bool:
        """Tell whether its lock has a result that still holds, errors included, for each part of these checks."""
        if not self._context.options.reuses or not self._is_started_alike(record):
            return False
        if not (lock := stored_lock(self._store, record.lock)):
            return record.state == "unresolvable"
        tasks, _ = self._context.checklist.of(record.as_stack(), lock.pins)
        slots = {slot for task in tasks for slot in task.slots}
        wanted = {slot for slot in slots if checks is None or slot.check in checks}
        return wanted <= set(record.slots) <= slots and all(self.results(record, s) for s in record.slots)

    def as_recorded(self, stack: Stack) -> Tested:
        """Return what is known of an announced stack that this run did not reach."""
        records = self._recorded(stack)
        here = list(filter(self.is_comparable, records))
        return replace(self.tested(stack, (here or records)[-1]), was_hindered=False)

    def refreshed(self, tested: Tested) -> Tested:
        """Make the row again, since a follow-up may have changed it, or settled what the machine had left open."""
        now = self.tested(tested.stack, tested.record)
        was_settled = tested.row["status"] == "untested" and now.row["status"] != "untested"
        return replace(now, was_hindered=now.was_hindered if was_settled else tested.was_hindered)

    async def follow_up(self) -> None:
        """Run again what only the whole run could show to be open.

        First the GPU faults for which there is a control by now. Then checks with a suspected slowdown or drift.
        Last, those whose reused result is no longer valid. The records alone decide the last two, so a run that was
        killed before this is finished by the next.
        """
        checker, evidence = self._checker, self._store.evidence
        for locked, task in self._tasks_of(filter(checker.controls.can_now_decide, self._asked)):
            await checker.run_once(locked, task)
            await checker.settle(locked, task)
        tried: set[tuple[Key, int]] = set()  # a rerun that ends in an error adds no run
        while True:
            suspects = compile_rows(self._store, history=False).to_confirm
            counted = ((key, len(evidence.runs(key))) for key in self._asked if key in suspects)
            due = [(key, runs) for key, runs in counted if runs < _MOST_RUNS and (key, runs) not in tried]
            if not due:
                break
            tried.update(due)
            self._progress.say(f"checks to run again, to tell a difference from noise: {len(due)}")
            for locked, task in self._tasks_of(key for key, _ in due):
                await checker.run_once(locked, task)
        while lapsed := self._tasks_of(filter(self.settled.has_lapsed, self._asked)):
            await gather(checker.settle(locked, task) for locked, task in lapsed)

    async def _check_sizes(self, locked: LockedStack, sizes: Sequence[Task], imports: Task | None) -> None:
        """Run one check at its smallest size, and then at the others, where a version fault would only come again."""
        smallest, *larger = sizes
        if smallest.check.is_own:
            await gather(self._checker.settle(locked, task) for task in sizes)
            return
        await self._checker.settle(locked, smallest)
        faults = {s.part: reason for s in smallest.slots if (reason := self._version_fault(locked, s))}
        # One fault in several parts, and in all of them, lies in what they share.
        is_shared = len(faults) == len(smallest.slots) > 1 and len(set(faults.values())) == 1
        skip = Judgement("skipped", None, f"it already fails on {size_text(smallest.ranks, smallest.nodes)}")
        rest = []
        for task in _joined(larger):
            hopeless = [slot for slot in task.slots if slot.part in faults or is_shared]
            unrecorded = [slot for slot in hopeless if not self._has_verdict(locked.record, slot)]
            self._checker.add_unrun(locked, task.only(unrecorded), skip)
            rest.append(task.only(set(task.slots).difference(hopeless)))
        if imports:  # the smallest run has usually answered for it by now
            rest.append(imports)
        await gather(self._checker.settle(locked, task) for task in rest)

    def _version_fault(self, locked: LockedStack, slot: Slot) -> str | None:
        records = self.results(locked.record, slot)
        is_version_fault = records and all(r.outcome == "fail" and r.cause in VERSION_CAUSES for r in records)
        return records[-1].reason if is_version_fault else None

    def _has_verdict(self, record: StackRecord, slot: Slot) -> bool:
        if self._context.options.retest:
            return bool(self.settled.made(record.key(slot)))
        return any(result.outcome != "error" for result in self.results(record, slot))

    def _made(self, record: StackRecord) -> list[list[CheckRecord]]:
        return [self.settled.made(record.key(slot)) for slot in record.slots if not slot.is_rehearsal]

    def _is_started_alike(self, record: StackRecord) -> bool:
        return replace(record.setting, base=None) == self._context.setting

    def _tasks_of(self, keys: Iterable[Key]) -> list[tuple[LockedStack, Task]]:
        """Return the tasks that run these keys again. The parts of one task stay together."""
        groups: dict[tuple[str, Task], list[Key]] = defaultdict(list)
        for key in keys:
            groups[key.lock, self._asked[key][2]].append(key)
        found = []
        for (name, task), group in groups.items():
            stack, record, _ = self._asked[group[0]]
            if lock := stored_lock(self._store, name):
                found.append((LockedStack(stack, lock, record, (task,)), task.only([k.slot for k in group])))
        return found

    def _recorded(self, stack: Stack) -> list[StackRecord]:
        """Return the stack's records for this run's workload, oldest first."""
        records = self._store.stacks[stack.id]
        return [record for record in records if record.suite.workload_digest == self._workload]

    def _earlier_verdict(self, stack: Stack, record: StackRecord) -> Superseded | None:
        earlier = [r for r in self._recorded(stack) if self.is_comparable(r) and r.lock == record.lock]
        if not earlier:
            return None
        row = row_of(earlier, self._store.evidence).row
        return Superseded(row.get("date", clock.now()[:10]), row["status"], row.get("reason"))


def _joined(tasks: Sequence[Task]) -> list[Task]:
    """Put a rehearsal last in the job of the other parts of its size, which saves importing the libraries again."""
    joined: dict[tuple[int, int], Task] = {}
    for task in tasks:
        first = joined.get(size := (task.ranks, task.nodes))
        joined[size] = replace(task, slots=first.slots + task.slots) if first else task
    return list(joined.values())

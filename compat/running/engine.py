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
from compat.records.store import Store
from compat.redact import without_addresses
from compat.rows.build import row_of
from compat.rows.compiling import compile_rows
from compat.rows.facts import IMPORTS
from compat.rows.schema import Row
from compat.rows.wording import size_text
from compat.running.asynchrony import gather
from compat.running.check import Task
from compat.running.checker import Checker
from compat.running.environments import LockedStack, stored_lock
from compat.running.judge import VERSION_CAUSES, Judgement
from compat.running.progress import Progress
from compat.running.settled import Policy, Settled
from compat.running.stack_records import StackRecords, with_only

_LOCKS_AT_ONCE = 3
_STACKS_AT_ONCE = 400  # each holds its lock and what its wheels provide in memory
_MOST_RUNS = 3  # to settle a note; the third only where the second disagrees with the first


@dataclass(frozen=True)
class Tested:
    stack: Stack
    record: StackRecord
    row: Row  # from this record alone
    was_hindered: bool  # the machine kept some of it from being tested


@dataclass
class Engine:
    _store: Store
    _lock: Callable[[Stack], Lock]  # blocks; raises Unresolvable or MachineError
    _records: StackRecords
    _checker: Checker
    _settled: Settled
    _policy: Policy
    _progress: Progress

    def __post_init__(self) -> None:
        self._locking = asyncio.Semaphore(_LOCKS_AT_ONCE)
        self._in_flight = asyncio.Semaphore(_STACKS_AT_ONCE)
        self._asked: dict[Key, tuple[Stack, StackRecord, Task]] = {}

    @property
    def counts(self) -> dict[str, int]:
        return self._checker.counts

    def announce(self, stacks: Iterable[Stack]) -> None:
        """So that a stack has a row, untested, even if no run ever reaches it."""
        for stack in stacks:
            planned = self._records.planned(stack)
            workloads = (record.suite.workload_digest for record in self._store.stacks[stack.id])
            if planned.suite.workload_digest not in workloads:
                self._store.add(planned)

    async def test_all(self, stacks: Sequence[Stack]) -> list[Tested]:
        """Required stacks start first, since a run is mostly waited on for those."""
        self._progress.expect(stacks)
        ordered = sorted(stacks, key=lambda stack: not stack.required)
        tested = dict(zip(ordered, await gather(map(self.test_and_count, ordered)), strict=True))
        return [tested[stack] for stack in stacks]

    async def test_and_count(self, stack: Stack, checks: Collection[str] | None = None) -> Tested:
        async with self._in_flight:
            tested = await self.test(stack, checks=checks)
        progress, row = self._progress, tested.row
        progress.finished += 1
        where = f" on {'CPU' if row['device'] == 'cpu' else row['gpu']}" if row["lock"] else ""
        detail = "" if row["lock"] else f": {row['reason']}"
        name = progress.name(stack, tested.record.lock)
        progress.say(f"[{progress.finished}/{progress.total}] {name}: {row['status']}{where}{detail}")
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
        """Locks and checks a stack, and gives it a row. `repairs` is the id of a stack that `pins` mend.

        With `checks`, the row is that of a matrix which lists only those.
        """
        record, locked = await self.lock(stack, lock)
        if locked and checks is not None:
            locked = with_only(locked, checks)
            record = locked.record
        record = replace(record, repairs=repairs, repair_pins=pins)
        if locked and self._policy.retest:
            record = replace(record, retest_of=self._earlier_verdict(stack, record))
        record = self._store.add_if_new(record)
        if locked:
            await self.check(locked, locked.tasks)
        return self.tested(stack, record)

    async def lock(self, stack: Stack, lock: Lock | None = None) -> tuple[StackRecord, LockedStack | None]:
        """With `lock`, nothing is resolved.

        The record is not stored: a stack that is only tried on the way to an answer gets no row.
        """

        def work() -> LockedStack:
            with self._progress.doing(f"locking {self._progress.name(stack)}"):
                found = lock or self._lock(stack)
            self._store.add_file(found.path, found.text)
            return self._records.locked(stack, found)

        try:
            async with self._locking:
                locked = await asyncio.to_thread(work)
        except Unresolvable as refusal:
            return self._records.without_lock(stack, "unresolvable", without_addresses(str(refusal))), None
        except (MachineError, OSError) as error:
            # The terminal may show the index's address.
            self._progress.say(f"error {self._progress.name(stack)}: {error}")
            return self._records.without_lock(stack, "error", without_addresses(str(error))), None
        return locked.record, locked

    async def check(self, locked: LockedStack, tasks: Sequence[Task]) -> None:
        """Settles these tasks. One check's failure never keeps another check from running."""
        by_check = defaultdict(list)
        for task in tasks:
            by_check[task.check.name].append(task)
            self._asked |= {
                locked.record.key(slot): (locked.stack, locked.record, task) for slot in task.slots
            }
        imports = {task.slots[0].part: task for task in by_check.pop(IMPORTS, [])}
        work = [
            self._check_sizes(locked, sizes, imports.pop(sizes[0].check.imports_part, None))
            for sizes in by_check.values()
        ]
        await gather([*work, *(self._checker.settle(locked, task) for task in imports.values())])

    async def check_once(self, locked: LockedStack, task: Task) -> None:
        """For a search that has met the failure before: it is not repeated, and no control is run."""
        await self._checker.run_once(locked, task, controlled=False)

    def results(self, record: StackRecord, slot: Slot) -> list[CheckRecord]:
        """The records that speak for one part of a check today."""
        standing = self._store.evidence.standing(record.key(slot))
        return list(filter(self._settled.holds, standing))

    def has_run(self, record: StackRecord, slot: Slot) -> bool:
        """Tell whether this run itself started that part, and did not take an earlier result."""
        return any(not made.reused_from for made in self._settled.made(record.key(slot)))

    def outcomes(self, record: StackRecord) -> set[str]:
        """Of what this run itself did for a stack. Rehearsals do not count."""
        keys = (record.key(slot) for slot in record.slots if not slot.is_rehearsal)
        return {made.outcome for key in keys for made in self._settled.made(key)}

    def tested(self, stack: Stack, record: StackRecord) -> Tested:
        row = row_of([record], self._store.evidence).row
        made = [self._settled.made(record.key(slot)) for slot in record.slots if not slot.is_rehearsal]
        erred = any(records and records[-1].outcome == "error" for records in made)
        return Tested(stack, record, row, erred or record.state == "error")

    def is_comparable(self, record: StackRecord) -> bool:
        """Whether it is of this run's workload and hardware."""
        return self._records.is_comparable(record)

    def is_from_another_machine(self, record: StackRecord) -> bool:
        """Whether it is of this run's workload, on other hardware or with another runner."""
        is_alike = self._records.is_comparable(record) and self._records.is_started_alike(record)
        return not is_alike and record.suite.workload_digest == self._records.workload_digest

    def is_up_to_date(self, record: StackRecord) -> bool:
        """Whether testing its stack now would most likely find the same, with nothing to run."""
        if record.as_of == "latest" or not self._policy.reuses or not self._records.is_started_alike(record):
            return False
        if lock := stored_lock(self._store, record.lock):
            is_same = record.slots == self._records.slots(record.as_stack(), lock)
            return is_same and all(self.results(record, slot) for slot in record.slots)
        return record.state == "unresolvable"

    def has_results(self, record: StackRecord, checks: Collection[str] | None) -> bool:
        """Whether its lock has a result that still holds, errors included, for each part of these checks."""
        if not self._policy.reuses or not self._records.is_started_alike(record):
            return False
        if lock := stored_lock(self._store, record.lock):
            slots = self._records.slots(record.as_stack(), lock)
            wanted = {slot for slot in slots if checks is None or slot.check in checks}
            is_same = wanted <= set(record.slots) <= set(slots)
            return is_same and all(self.results(record, slot) for slot in record.slots)
        return record.state == "unresolvable"

    def as_recorded(self, stack: Stack) -> Tested:
        """For an announced stack that this run did not reach."""
        workload, hardware = self._records.planned(stack).conditions
        records = [r for r in self._store.stacks[stack.id] if r.suite.workload_digest == workload]
        here = [record for record in records if record.hardware == hardware]
        return replace(self.tested(stack, (here or records)[-1]), was_hindered=False)

    async def follow_up(self) -> None:
        """Reruns what only the whole run could show to be open.

        First the GPU faults for which there is a control by now. Then checks with a suspected slowdown or drift.
        Last, those whose reused result is no longer valid. The records alone decide the last two, so a run that was
        killed before this is finished by the next.
        """
        for locked, task in self._recalled(filter(self._checker.can_now_decide, self._asked)):
            await self._checker.run_once(locked, task)
            await self._checker.settle(locked, task)
        evidence = self._store.evidence
        tried: set[tuple[Key, int]] = set()  # a rerun that ends in an error adds no run
        while True:
            suspects = compile_rows(self._store, history=False).to_confirm
            attempts = ((key, len(evidence.runs(key))) for key in self._asked if key in suspects)
            due = [attempt for attempt in attempts if attempt[1] < _MOST_RUNS and attempt not in tried]
            if not due:
                break
            tried.update(due)
            self._progress.say(f"checks to run again, to tell a difference from noise: {len(due)}")
            for locked, task in self._recalled(key for key, _ in due):
                await self._checker.run_once(locked, task)
        while lapsed := self._recalled(filter(self._checker.is_due_again, self._asked)):
            await gather(self._checker.settle(locked, task) for locked, task in lapsed)

    async def _check_sizes(self, locked: LockedStack, sizes: Sequence[Task], imports: Task | None) -> None:
        smallest, *larger = sizes
        if smallest.check.is_own:
            await gather(self._checker.settle(locked, task) for task in sizes)
            return
        await self._checker.settle(locked, smallest)
        # A version fault would only come again on more ranks.
        faults = {
            slot.part: reason for slot in smallest.slots if (reason := self._version_fault(locked, slot))
        }
        # One fault in several parts, and in all of them, lies in what they share.
        is_shared = len(faults) == len(smallest.slots) > 1 and len(set(faults.values())) == 1
        skip = Judgement("skipped", None, f"it already fails on {size_text(smallest.ranks, smallest.nodes)}")
        rest = []
        for task in larger:
            hopeless = [s for s in task.slots if s.part in faults or is_shared]
            unsaid = [
                s for s in hopeless if all(r.outcome == "error" for r in self.results(locked.record, s))
            ]
            if self._policy.retest:
                unsaid = [s for s in hopeless if not self._settled.made(locked.record.key(s))]
            self._checker.add_unrun(locked, task.only(unsaid), skip)
            rest.append(task.only(set(task.slots).difference(hopeless)))
        # The smallest run has usually answered for its part of `imports` by now.
        await gather(self._checker.settle(locked, task) for task in (*rest, *filter(None, [imports])))

    def _version_fault(self, locked: LockedStack, slot: Slot) -> str | None:
        records = self.results(locked.record, slot)
        is_version_fault = records and all(r.outcome == "fail" and r.cause in VERSION_CAUSES for r in records)
        return records[-1].reason if is_version_fault else None

    def _recalled(self, keys: Iterable[Key]) -> list[tuple[LockedStack, Task]]:
        """The parts of one task are run together."""
        slots: dict[tuple[str, Task], list[Key]] = defaultdict(list)
        for key in keys:
            slots[key.lock, self._asked[key][2]].append(key)
        found = []
        for (name, task), group in slots.items():
            stack, record, _ = self._asked[group[0]]
            if lock := stored_lock(self._store, name):
                found.append(
                    (LockedStack(stack, lock, record, (task,)), task.only([key.slot for key in group]))
                )
        return found

    def _earlier_verdict(self, stack: Stack, record: StackRecord) -> Superseded | None:
        earlier = [
            r
            for r in self._store.stacks[stack.id]
            if (r.conditions, r.lock) == (record.conditions, record.lock)
        ]
        if not earlier:
            return None
        row = row_of(earlier, self._store.evidence).row
        return Superseded(row.get("date", clock.now()[:10]), row["status"], row.get("reason"))

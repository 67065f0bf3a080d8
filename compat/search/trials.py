"""Runs checks on locks that are only tried on the way to an answer, and so get no row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from compat.environments.manifests import wheel_id
from compat.errors import MachineError
from compat.harness import probes
from compat.locking.lockfile import Lock
from compat.model.errors import error_of
from compat.planning.stack import Stack
from compat.records.evidence import is_mixed
from compat.records.model import CheckRecord, Slot
from compat.rows.facts import IMPORTS, Cell
from compat.rows.standing import cell_of
from compat.running.check import Task
from compat.running.environments import LockedStack
from compat.running.run import Run


@dataclass(frozen=True)
class Fault:
    """A failure that a search follows. Two are equal if they have the same cause and the same error."""

    cause: str | None
    error: str  # from `error_of`
    reason: str = field(default="", compare=False)
    packages: tuple[str, ...] = field(default=(), compare=False)  # who asked, then who lacked it
    touched: frozenset[str] | None = field(default=None, compare=False)  # the probes of its trace, if known
    log: str | None = field(default=None, compare=False)


FLAKY = Fault("flaky", "", "it both passes and fails")
NOT_RUN = Fault("skipped", "", "the check does not apply")


def slots_of(locked: LockedStack) -> dict[Cell, Slot]:
    """Return the parts that decide a stack's status, the cheapest first."""
    slots = [slot for slot in locked.record.slots if not slot.is_rehearsal]
    slots.sort(key=lambda slot: (slot.check != IMPORTS, slot.ranks * slot.nodes))
    return {cell_of(slot): slot for slot in slots}


@dataclass
class Trials:
    run: Run

    async def prepared(self, stack: Stack, lock: Lock) -> LockedStack:
        record, locked = await self.run.engine.lock(stack, lock)
        if locked is None:
            raise MachineError(record.reason or "the environment could not be prepared")
        return locked

    async def check(self, locked: LockedStack, is_wanted: Callable[[Task], bool] = lambda task: True) -> None:
        tasks = [task for task in locked.tasks if is_wanted(task) and not task.slots[0].is_rehearsal]
        await self.run.engine.check(locked, tasks)

    def records(self, locked: LockedStack) -> dict[Cell, list[CheckRecord]]:
        return {cell: self.run.engine.results(locked.record, slot) for cell, slot in slots_of(locked).items()}

    async def fault(self, locked: LockedStack, cell: Cell, *, once: bool = False) -> Fault | None:
        """Run one part, and return None if it passes. With `once`, a failure is not run again to confirm it."""
        engine, slot = self.run.engine, slots_of(locked).get(cell)
        if slot is None:
            return NOT_RUN
        (task,) = (task.only([slot]) for task in locked.tasks if slot in task.slots)
        if not once:
            await engine.check(locked, [task])
        elif all(record.outcome == "error" for record in engine.results(locked.record, slot)):
            await engine.check_once(locked, task)
        records = engine.results(locked.record, slot)
        if not records:
            raise MachineError(f"{cell.check} could not be run.")
        if records[-1].outcome == "error":
            raise MachineError(f"{cell.check} could not be run: {records[-1].reason}", records[-1].cause)
        return self.fault_in(records)

    def fault_in(self, records: list[CheckRecord]) -> Fault | None:
        last = records[-1]
        if is_mixed(records):
            return FLAKY
        if last.outcome != "fail":
            return None if last.outcome == "pass" else NOT_RUN
        origin = (self.run.store.evidence.behind(last) or records)[-1]
        trace = self.run.store.trace(origin.trace) if origin.trace else None
        reason, touched = last.reason or "", frozenset(trace) if trace else None
        return Fault(last.cause, error_of(reason), reason, last.packages, touched, last.log)

    def touches(self, fault: Fault, name: str, locks: Iterable[Lock]) -> bool:
        """Tell whether the failing run may have met this package, as any of the locks has it."""
        if fault.touched is None or probes.ALL in fault.touched:
            return True
        wheels = [wheel_id(lock.pins[name], lock) for lock in locks if name in lock.pins]
        manifests = map(self.run.environments.manifests.get, wheels)
        return not wheels or any(not each or not fault.touched.isdisjoint(each.answers) for each in manifests)

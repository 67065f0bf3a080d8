"""Runs single checks on locks that are only tried on the way to an answer, and so get no row."""

from collections.abc import Iterable

from compat.environments.manifests import Manifests, wheel_id
from compat.errors import MachineError
from compat.harness import probes
from compat.locking.lockfile import Lock
from compat.model.errors import error_of
from compat.records.evidence import is_mixed
from compat.records.model import CheckRecord, Slot
from compat.records.store import Store
from compat.rows.facts import IMPORTS, Cell
from compat.rows.standing import cell_of
from compat.running.engine import Engine
from compat.running.environments import LockedStack
from compat.search.faults import Symptom

FLAKY = Symptom("flaky", "", "it both passes and fails")
NOT_RUN = Symptom("skipped", "", "the check does not apply")


def cheapest_first(locked: LockedStack) -> list[Slot]:
    """The parts that decide a stack's status."""
    slots = (slot for slot in locked.record.slots if not slot.is_rehearsal)
    return sorted(slots, key=lambda slot: (slot.check != IMPORTS, slot.ranks * slot.nodes))


class Trials:
    def __init__(self, engine: Engine, store: Store, manifests: Manifests) -> None:
        self._engine = engine
        self._store = store
        self._manifests = manifests

    def recorded(self, locked: LockedStack, slot: Slot) -> list[CheckRecord]:
        return self._engine.results(locked.record, slot)

    async def check_all(self, locked: LockedStack) -> None:
        await self._engine.check(locked, [task for task in locked.tasks if not task.slots[0].is_rehearsal])

    async def fault(self, locked: LockedStack, cell: Cell, *, once: bool = False) -> Symptom | None:
        """None for a pass. Raises MachineError for an error. With `once`, a failure is not run again."""
        slot = next((slot for slot in cheapest_first(locked) if cell_of(slot) == cell), None)
        if slot is None:
            return NOT_RUN
        (task,) = (task.only([slot]) for task in locked.tasks if slot in task.slots)
        if not once:
            await self._engine.check(locked, [task])
        elif all(record.outcome == "error" for record in self.recorded(locked, slot)):
            await self._engine.check_once(locked, task)
        records = self.recorded(locked, slot)
        if not records:
            raise MachineError(f"{cell[0]} could not be run.")
        if records[-1].outcome == "error":
            raise MachineError(f"{cell[0]} could not be run: {records[-1].reason}", records[-1].cause)
        return self.fault_in(records)

    def fault_in(self, records: list[CheckRecord]) -> Symptom | None:
        last, store = records[-1], self._store
        if is_mixed(records):
            return FLAKY
        if last.outcome != "fail":
            return None if last.outcome == "pass" else NOT_RUN
        origin = (store.evidence.behind(last) or records)[-1]
        trace = store.trace(origin.trace) if origin.trace else None
        reason = last.reason or ""
        return Symptom(
            last.cause, error_of(reason), reason, last.packages, frozenset(trace) if trace else None, last.log
        )

    def touches(self, fault: Symptom, name: str, locks: Iterable[Lock]) -> bool:
        """Whether the failing run may have met this package, as any of the locks has it."""
        if fault.touched is None or probes.ALL in fault.touched:
            return True
        wheels = [wheel_id(lock.pins[name], lock) for lock in locks if name in lock.pins]
        manifests = list(map(self._manifests.get, wheels))
        return not wheels or any(not each or not fault.touched.isdisjoint(each.answers) for each in manifests)

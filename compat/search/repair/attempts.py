"""Repairs the broken stacks of a run. Only a repair on which every check has passed gets a row."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from compat import clock
from compat.errors import MachineError
from compat.locking.target import Target
from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.records.store import Store
from compat.redact import without_addresses
from compat.rows.build import row_of
from compat.rows.facts import Cell
from compat.rows.standing import cell_of
from compat.running.budget import Budget
from compat.running.engine import Engine, Tested
from compat.running.environments import LockedStack, stored_lock
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import Run
from compat.search.faults import Symptom
from compat.search.repair.pin_search import OutOfTries, Pins, is_beyond_repair, mend
from compat.search.trials import NOT_RUN, Trials, cheapest_first

_DAYS_TO_CATCH_UP = 14


@dataclass(frozen=True)
class RepairAttempt:
    of: str  # the broken stack's id
    tries: int
    outcome: str
    repair: Tested | None = None
    was_hindered: bool = False

    def document(self) -> dict[str, object]:
        found = {"id": self.repair.stack.id, "pins": self.repair.record.repair_pins} if self.repair else {}
        return {"of": self.of, "id": None, "pins": [], "tries": self.tries, "outcome": self.outcome, **found}


@dataclass(frozen=True)
class Repairs:
    """What `--repair` does to the tested stacks of a run."""

    packages: Packages
    store: Store
    progress: Progress
    tries: int  # for each stack

    async def __call__(
        self, run: Run, tested: list[Tested], budget: Budget
    ) -> tuple[list[Tested], Mapping[str, object]]:
        attempts = {}
        trials = Trials(run.engine, self.store, run.manifests)

        async def one(broken: Tested) -> None:
            repair = _StackRepair(self, run.engine, trials, broken)
            try:
                attempt = await repair.attempt()
            except MachineError as error:
                outcome = f"this machine kept it from being repaired: {without_addresses(str(error))}"
                attempt = RepairAttempt(broken.stack.id, repair.tries, outcome, was_hindered=True)
            attempts[attempt.of] = attempt
            self.progress.say(f"repair {attempt.of}: {attempt.outcome} ({attempt.tries} tries)")

        broken = [each for each in tested if each.row["status"] == "broken"]
        await budget.spend(sorted(broken, key=lambda each: not each.stack.required), one, run.width)
        made = [attempts[each.stack.id] for each in broken if each.stack.id in attempts]
        hindered = {attempt.of for attempt in made if attempt.was_hindered}
        marked = [replace(each, was_hindered=True) if each.stack.id in hindered else each for each in tested]
        repairs = [attempt.repair for attempt in made if attempt.repair]
        return [*marked, *repairs], {"repairs": [attempt.document() for attempt in made]}


def _requirements(pins: Pins) -> tuple[str, ...]:
    return tuple(f"{name}=={version}" for name, version in sorted(pins.items()))


class _StackRepair:
    def __init__(self, repairs: Repairs, engine: Engine, trials: Trials, broken: Tested) -> None:
        self._index = repairs.packages.index
        self._cutoff = repairs.packages.locker.cutoff
        self._store = repairs.store
        self._progress = repairs.progress
        self._engine = engine
        self._trials = trials
        self._stack = stack = broken.stack
        self._record = broken.record
        self._most_tries = repairs.tries
        self._locked_stacks: dict[tuple[str, ...], LockedStack | None] = {}
        self._tried: set[str | None] = set()  # locks
        self._cells: dict[Symptom, Cell] = {}  # where each fault showed
        exact = {
            requirement.name
            for requirement in stack.extra_requirements
            if any(s.operator in ("==", "===") and "*" not in s.version for s in requirement.specifier)
        }
        self.fixed = frozenset({*stack.axes, *exact})

    @property
    def tries(self) -> int:
        return len(self._tried)

    async def attempt(self) -> RepairAttempt:
        name = self._stack.id
        if earlier := await self._earlier_repair():
            return RepairAttempt(
                name, 0, f"good with {', '.join(earlier.record.repair_pins)}, as before", earlier
            )
        if locked := await self._locked({}):
            records = filter(None, (self._trials.recorded(locked, slot) for slot in cheapest_first(locked)))
            for fault in filter(None, map(self._trials.fault_in, records)):
                if is_beyond_repair(fault, self.fixed):
                    return RepairAttempt(
                        name, 0, "no pin can mend it, since the fault lies in the named versions"
                    )
        if pins := await mend(self):
            found = await self._test(_requirements(pins))
            return RepairAttempt(name, self.tries, f"good with {', '.join(_requirements(pins))}", found)
        ending = "within --repair-tries" if self.tries >= self._most_tries else "among the likely pins"
        return RepairAttempt(name, self.tries, f"no repair found {ending}")

    async def _earlier_repair(self) -> Tested | None:
        """It is tested like any stack, so its row stays true if its lock has moved."""
        store = self._store
        rows = (self._alike(records) for records in list(store.stacks.values()))
        mine = [records[-1] for records in rows if records and records[-1].repairs == self._stack.id]
        for record in sorted(mine, key=lambda record: record.time, reverse=True):
            if row_of([record], store.evidence).row["status"] in ("good", "untested"):
                tested = await self._test(record.repair_pins)
                if tested.row["status"] == "good":
                    return tested
        return None

    def _alike(self, records: Sequence[StackRecord]) -> list[StackRecord]:
        return [record for record in records if record.conditions == self._record.conditions]

    def _pinned(self, pins: Sequence[str]) -> Stack:
        return Stack.of(
            self._stack.axes, (*self._stack.extra, *pins), self._stack.as_of, base=self._stack.base
        )

    async def _test(self, pins: tuple[str, ...]) -> Tested:
        return await self._engine.test(self._pinned(pins), repairs=self._stack.id, pins=pins)

    async def _locked(self, pins: Pins) -> LockedStack | None:
        asked = _requirements(pins)
        if asked not in self._locked_stacks:
            record, self._locked_stacks[asked] = await self._engine.lock(self._pinned(asked))
            if record.state == "error":
                raise MachineError(record.reason or "the lock could not be made")
        return self._locked_stacks[asked]

    async def _try(self, pins: Pins) -> LockedStack:
        locked = await self._locked(pins)
        assert locked
        if locked.record.lock not in (*self._tried, self._record.lock):
            if self.tries >= self._most_tries:
                raise OutOfTries
            self._tried.add(locked.record.lock)
            self._progress.say(
                f"trying {', '.join(_requirements(pins))} for {self._progress.name(self._stack)}"
            )
        return locked

    async def versions(self, pins: Pins) -> Pins | None:
        locked = await self._locked(pins)
        return {name: pin.public for name, pin in locked.lock.pins.items()} if locked else None

    async def first_fault(self, pins: Pins) -> Symptom | None:
        locked, broken = await self._try(pins), await self._try({})
        failed = {
            cell_of(slot)
            for slot in cheapest_first(broken)
            if any(record.outcome == "fail" for record in self._trials.recorded(broken, slot))
        }
        cells = [cell_of(slot) for slot in cheapest_first(locked)]
        if not failed <= set(cells):  # a pin must not pass by taking a check away
            return NOT_RUN
        for cell in (cell for cell in cells if cell in failed):
            if fault := await self._trials.fault(locked, cell):
                self._cells[fault] = cell
                return fault
        await self._trials.check_all(locked)
        for cell in cells:
            if (fault := await self._trials.fault(locked, cell)) not in (None, NOT_RUN):
                self._cells[fault] = cell
                return fault
        return None

    async def fault_at(self, pins: Pins, fault: Symptom) -> Symptom | None:
        locked = await self._try(pins)
        try:
            return await self._trials.fault(locked, self._cells[fault]) if fault in self._cells else fault
        except MachineError as error:
            if error.cause:
                raise
            return NOT_RUN  # an old release may fail to build, or be one that the check does not support

    async def releases(self, name: str, version: str | None) -> tuple[Sequence[str], Sequence[str]]:
        def ask() -> list[Version]:
            # A name that only a log gives could be anybody's on a public index.
            if version is None and name not in self._index.linked() and name not in self._last_good():
                return []
            return self._final_releases(name, self._cutoff(self._stack))

        ranges = [r.specifier for r in self._stack.extra_requirements if r.name == name]
        allowed = [v for v in reversed(await asyncio.to_thread(ask)) if all(v in each for each in ranges)]
        if version is None:
            return list(map(str, allowed)), []
        return [str(v) for v in allowed if v < Version(version)], [
            str(v) for v in allowed if v > Version(version)
        ]

    async def contemporary(self, name: str, fault: Symptom) -> str | None:
        def ask() -> str | None:
            named = self._stack.packages
            at_fault = [other for other in fault.packages if other in named] or list(named)
            dates = [self._index.released(other, named[other]) for other in at_fault]
            if not any(dates):
                return None
            until = clock.end_of_day(max(filter(None, dates)), _DAYS_TO_CATCH_UP)
            return next(map(str, reversed(self._final_releases(name, until))), None)

        return self._last_good().get(name) or await asyncio.to_thread(ask)

    async def suspects(self, pins: Pins, fault: Symptom) -> Sequence[str]:
        lock = (await self._try(pins)).lock
        touched = [name for name in lock.pins if self._trials.touches(fault, name, [lock])]

        def newest_first() -> list[str]:
            dates = {name: self._index.released(name, lock.pins[name].public) for name in touched}
            return sorted(touched, key=lambda name: (name in fault.reason, dates[name] or ""), reverse=True)

        return await asyncio.to_thread(newest_first)

    async def earlier_locks(self) -> AsyncIterator[Pins]:
        yield self._last_good()
        _, locked = await self._engine.lock(
            Stack.of(self._stack.axes, self._stack.extra, "release", base=self._stack.base)
        )
        if locked:
            yield {name: pin.public for name, pin in locked.lock.pins.items()}

    def _final_releases(self, name: str, until: str | None) -> list[Version]:
        """Oldest first."""
        found = self._index.available(name, Target(self._stack.python), until)
        return sorted({Version(version.public) for version in found if not version.is_prerelease})

    def _last_good(self) -> Pins:
        store = self._store
        for record in reversed(self._alike(store.stacks[self._stack.id])):
            is_good = row_of([record], store.evidence).row["status"] == "good"
            if is_good and (lock := stored_lock(store, record.lock)):
                return {name: pin.public for name, pin in lock.pins.items()}
        return {}

"""`compat run --repair`: looks for the fewest pins, at the newest releases, that make a broken stack good."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.version import Version

from compat import clock
from compat.errors import MachineError
from compat.locking.lockfile import Lock
from compat.locking.target import Target
from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.redact import without_addresses
from compat.rows.build import row_of
from compat.rows.facts import Cell
from compat.running.asynchrony import Budget
from compat.running.engine import Tested
from compat.running.environments import LockedStack, stored_lock
from compat.running.run import Result, Run
from compat.search.narrowing import Seen, boundary, fewest
from compat.search.trials import NOT_RUN, Fault, Trials, slots_of

Pins = Mapping[str, str]

_LACKS = re.compile(r"has no attribute|cannot import name|No module named")
_DAYS_TO_CATCH_UP = 14  # after a release, in which the packages around it follow
_FEW_SUSPECTS = 2  # up to this many are tried one by one; more are first rolled back together
_ROLLBACKS = (1, 3, 9)  # releases by which all suspects go back
_LEAPS = (0, 3, 15, 63, 255)  # releases by which one package goes back, beyond the first guess


class OutOfTries(Exception):
    pass


async def repair_broken(run: Run, result: Result, budget: Budget, most_tries: int) -> None:
    """Add the repairs of broken stacks to a run's result. Only one on which every check has passed gets a row."""
    hindered = set()
    attempts: dict[str, tuple[Tested | None, dict[str, object]]] = {}

    async def attempt(broken: Tested) -> None:
        stack, name, repair = BrokenStack(run, broken, most_tries), broken.stack.id, None
        try:
            outcome, repair = await stack.repair()
        except MachineError as error:
            outcome = f"this machine kept it from being repaired: {without_addresses(str(error))}"
            hindered.add(name)
        found, pins = (repair.stack.id, repair.record.repair_pins) if repair else (None, ())
        tries = len(stack.tried)
        attempts[name] = repair, {"of": name, "id": found, "pins": pins, "tries": tries, "outcome": outcome}
        run.progress.say(f"repair {name}: {outcome} ({tries} tries)")

    broken = [each for each in result.tested if each.row["status"] == "broken"]
    await budget.spend(sorted(broken, key=lambda each: not each.stack.required), attempt, run.width)
    made = [attempts[each.stack.id] for each in broken if each.stack.id in attempts]
    result.tested = [replace(t, was_hindered=True) if t.stack.id in hindered else t for t in result.tested]
    result.tested += [repair for repair, _ in made if repair]
    result.summary["repairs"] = [entry for _, entry in made]


class BrokenStack:
    """Locks and runs one broken stack with other pins. Each further lock that is run costs a try."""

    def __init__(self, run: Run, broken: Tested, most_tries: int) -> None:
        self._run, self._trials, self._most_tries = run, Trials(run), most_tries
        self._stack, self._record = broken.stack, broken.record
        self._locks: dict[tuple[str, ...], LockedStack | None] = {}
        self._cells: dict[Fault, Cell] = {}  # where each fault showed
        self.tried: set[str | None] = set()  # the names of locks
        self.fixed = set(self._stack.axes)  # the packages whose versions the user named
        for each in self._stack.extra_requirements:
            if any(s.operator in ("==", "===") and "*" not in s.version for s in each.specifier):
                self.fixed.add(each.name)

    async def repair(self) -> tuple[str, Tested | None]:
        """Return the outcome in words, and the repaired stack if there is one."""
        trials, engine = self._trials, self._run.engine
        earlier = [each for each in engine.latest(engine.is_comparable) if each.repairs == self._stack.id]
        for record in sorted(earlier, key=lambda record: record.time, reverse=True):
            if self._status(record) in ("good", "untested"):
                tested = await self._test(record.repair_pins)  # like any stack, since its lock may have moved
                if tested.row["status"] == "good":
                    return f"good with {', '.join(record.repair_pins)}, as before", tested
        if locked := await self._locked({}):
            faults = [trials.fault_in(records) for records in trials.records(locked).values() if records]
            if any(_is_beyond_repair(fault, self.fixed) for fault in faults if fault):
                return "no pin can mend it, since the fault lies in the named versions", None
        if pins := await PinSearch(self).best():
            return f"good with {', '.join(_requirements(pins))}", await self._test(_requirements(pins))
        ending = "within --repair-tries" if len(self.tried) >= self._most_tries else "among the likely pins"
        return f"no repair found {ending}", None

    async def versions(self, pins: Pins) -> Pins | None:
        """Return those of its lock with these pins, or None if they do not resolve. It costs no try."""
        locked = await self._locked(pins)
        return _versions(locked.lock) if locked else None

    async def first_fault(self, pins: Pins) -> Fault | None:
        """Run the parts that failed, and then all others. Return None only if they all pass."""
        trials, locked = self._trials, await self._try(pins)
        before = trials.records(await self._try({}))
        failed = [cell for cell in before if any(record.outcome == "fail" for record in before[cell])]
        for cell in failed:  # a pin must not pass by taking one of these away, so NOT_RUN counts
            if fault := await trials.fault(locked, cell):
                self._cells[fault] = cell
                return fault
        await trials.check(locked)
        for cell in slots_of(locked):
            if (fault := await trials.fault(locked, cell)) and fault != NOT_RUN:
                self._cells[fault] = cell
                return fault
        return None

    async def fault_at(self, pins: Pins, fault: Fault) -> Fault | None:
        """Run only the part that showed this fault."""
        locked = await self._try(pins)
        try:
            return await self._trials.fault(locked, self._cells[fault])
        except MachineError as error:
            if error.cause:
                raise
            return NOT_RUN  # an old release may fail to build, or be one that the check does not support

    async def releases(self, name: str, version: str | None) -> tuple[Sequence[str], Sequence[str]]:
        """Return those that may be pinned, before and after this version, each list newest first."""

        def ask() -> list[Version]:
            # A name that only a log gives could be anybody's on a public index.
            if (
                version is None
                and name not in self._run.packages.index.linked()
                and name not in self._last_good()
            ):
                return []
            return self._final_releases(name, self._run.packages.locker.cutoff(self._stack))

        ranges = [each.specifier for each in self._stack.extra_requirements if each.name == name]
        allowed = [v for v in await asyncio.to_thread(ask) if all(v in each for each in ranges)]
        older = [str(v) for v in allowed if version is None or v < Version(version)]
        return older, [str(v) for v in allowed if version and v > Version(version)]

    def first_guess(self, name: str, fault: Fault) -> str | None:
        """Return the last good release, or the newest when the named packages at fault came out. It blocks."""
        if version := self._last_good().get(name):
            return version
        named = self._stack.packages
        at_fault = [other for other in fault.packages if other in named] or named
        dates = (self._run.packages.index.released(other, named[other]) for other in at_fault)
        if not (date := max(filter(None, dates), default=None)):
            return None
        return next(map(str, self._final_releases(name, clock.end_of_day(date, _DAYS_TO_CATCH_UP))), None)

    async def suspects(self, pins: Pins, fault: Fault) -> Sequence[str]:
        """Return the packages that the failing run may have touched: those in its message, then the newest."""
        lock, index = (await self._try(pins)).lock, self._run.packages.index
        touched = [name for name in lock.pins if self._trials.touches(fault, name, [lock])]

        def likelihood(name: str) -> tuple[bool, str]:
            return name in fault.reason, index.released(name, lock.pins[name].public) or ""

        return await asyncio.to_thread(lambda: sorted(touched, key=likelihood, reverse=True))

    async def earlier_locks(self) -> AsyncIterator[Pins]:
        """Yield versions that may well have worked: the last good lock, and the stack as it came out."""
        yield self._last_good()
        stack = Stack.of(self._stack.axes, self._stack.extra, "release", base=self._stack.base)
        _, locked = await self._run.engine.lock(stack)
        if locked:
            yield _versions(locked.lock)

    def _pinned(self, pins: Sequence[str]) -> Stack:
        stack = self._stack
        return Stack.of(stack.axes, (*stack.extra, *pins), stack.as_of, base=stack.base)

    async def _test(self, pins: tuple[str, ...]) -> Tested:
        return await self._run.engine.test(self._pinned(pins), repairs=self._stack.id, pins=pins)

    async def _locked(self, pins: Pins) -> LockedStack | None:
        asked = _requirements(pins)
        if asked not in self._locks:
            record, self._locks[asked] = await self._run.engine.lock(self._pinned(asked))
            if record.state == "error":
                raise MachineError(record.reason or "the lock could not be made")
        return self._locks[asked]

    async def _try(self, pins: Pins) -> LockedStack:
        locked, progress = await self._locked(pins), self._run.progress
        assert locked
        if locked.record.lock not in (*self.tried, self._record.lock):
            if len(self.tried) >= self._most_tries:
                raise OutOfTries
            self.tried.add(locked.record.lock)
            progress.say(f"trying {', '.join(_requirements(pins))} for {progress.name(self._stack)}")
        return locked

    def _final_releases(self, name: str, until: str | None) -> list[Version]:
        found = self._run.packages.index.available(name, Target(self._stack.python), until)
        return sorted({Version(v.public) for v in found if not v.is_prerelease}, reverse=True)

    def _status(self, record: StackRecord) -> str:
        return row_of([record], self._run.store.evidence).row["status"]

    def _last_good(self) -> Pins:
        store = self._run.store
        for record in filter(self._run.engine.is_comparable, reversed(store.stacks[self._stack.id])):
            if self._status(record) == "good" and (lock := stored_lock(store, record.lock)):
                return _versions(lock)
        return {}


@dataclass
class PinSearch:
    """Chooses the pins to try."""

    stack: BrokenStack
    visited: list[Pins] = field(default_factory=list)
    promising: list[Pins] = field(default_factory=list)  # a failing part passed with these; the newest first

    async def best(self) -> Pins | None:
        """Return pins with which all checks have passed."""
        stack = self.stack
        with suppress(OutOfTries):
            if pins := await self._mend({}):
                return await self._trimmed(pins)
        for pins in sorted(self.promising, key=len):  # these have had their try
            if await stack.first_fault(pins) is None:
                return pins
        return None

    async def _mend(self, pins: Pins) -> Pins | None:
        """Pin away one fault after another, since each may hide the next."""
        if pins in self.visited:
            return None
        self.visited.append(pins)
        fault = await self.stack.first_fault(pins)
        if fault is None:
            return pins
        if not _is_beyond_repair(fault, self.stack.fixed):
            async for better in self._ways_around(pins, fault):
                if better and (found := await self._mend(better)):
                    return found
        return None

    async def _trimmed(self, pins: Pins) -> Pins:
        with suppress(OutOfTries):
            for name in list(pins):
                rest = {other: version for other, version in pins.items() if other != name}
                if rest and await self.stack.versions(rest) and await self.stack.first_fault(rest) is None:
                    pins = rest
        return pins

    async def _ways_around(self, pins: Pins, fault: Fault) -> AsyncIterator[Pins | None]:
        """Move each package that the error names; then roll all suspects back; then move each of those."""
        stack = self.stack
        versions = await stack.versions(pins) or {}
        blamed = [name for name in reversed(fault.packages) if name not in stack.fixed]
        for name in blamed:
            yield await self._moved(pins, fault, name, versions.get(name))
        suspects = [name for name in await stack.suspects(pins, fault) if name not in stack.fixed]
        if len(suspects) > _FEW_SUSPECTS:
            async for older in self._rollbacks(pins, {name: versions[name] for name in suspects}):
                if older and await self._see({**pins, **older}, fault) is Seen.PASS:
                    yield await self._narrowed(pins, fault, older, versions)
        for name in suspects:
            if name not in blamed:
                yield await self._moved(pins, fault, name, versions[name])

    async def _see(self, pins: Pins, fault: Fault) -> Seen:
        if await self.stack.versions(pins) is None:
            return Seen.REFUSED
        if found := await self.stack.fault_at(pins, fault):
            return Seen.SAME if found == fault else Seen.OTHER
        self.promising.insert(0, pins)
        return Seen.PASS

    async def _moved(self, pins: Pins, fault: Fault, name: str, version: str | None) -> Pins | None:
        older, newer = await self.stack.releases(name, version)
        # The resolver takes the newest that it can, so a later release is rarely to be had.
        if newer and name not in pins and await self._see({**pins, name: newer[0]}, fault) is Seen.PASS:
            return {**pins, name: newer[0]}
        guess = await asyncio.to_thread(self.stack.first_guess, name, fault)
        return await self._newest_without(pins, fault, name, older[::-1], guess)

    async def _newest_without(
        self, pins: Pins, fault: Fault, name: str, releases: Sequence[str], guess: str | None
    ) -> Pins | None:
        """Pin the newest of these releases that passes, or if none is seen to, the newest that fails anew."""
        seen: dict[int, Seen] = {len(releases): Seen.SAME}

        async def see(place: int) -> Seen:
            if place not in seen:
                seen[place] = await self._see({**pins, name: releases[place]}, fault)
            if seen[place] is Seen.OTHER:
                return Seen.SAME if Seen.PASS in seen.values() else Seen.PASS
            return seen[place]

        start = releases.index(guess) if guess in releases else len(releases) - 1
        leaps = dict.fromkeys(max(start - step, 0) for step in _LEAPS if releases)
        good, bad = None, len(releases)
        for place in leaps:
            if await see(place) is Seen.PASS:
                good = place
                break
            if seen[place] is Seen.SAME:
                bad = place
        if good is None:  # the leaps may have overshot all that resolves
            good = next((place for place in leaps if place < bad), bad)
        good, _ = await boundary(good, bad, see)
        return {**pins, name: releases[good]} if seen[good] in (Seen.PASS, Seen.OTHER) else None

    async def _rollbacks(self, pins: Pins, suspects: Pins) -> AsyncIterator[Pins]:
        stack = self.stack
        async for lock in stack.earlier_locks():
            yield {name: lock[name] for name, now in suspects.items() if lock.get(name, now) != now}
        older = {name: (await stack.releases(name, now))[0] for name, now in suspects.items()}
        for steps in _ROLLBACKS:
            wanted = {name: releases[:steps][-1] for name, releases in older.items() if releases}
            if not await stack.versions({**pins, **wanted}):
                kept: dict[str, str] = {}
                for name, version in wanted.items():
                    if await stack.versions({**pins, **kept, name: version}):
                        kept[name] = version
                wanted = kept
            yield wanted

    async def _narrowed(self, pins: Pins, fault: Fault, older: Pins, versions: Pins) -> Pins:
        """Reduce a rollback that passes to its fewest packages, each at its newest release that passes."""

        async def suffices(names: list[str]) -> bool:
            return await self._see({**pins, **{name: older[name] for name in names}}, fault) is Seen.PASS

        needed = await fewest([list(older)], suffices)
        found: Pins = {**pins, **{name: older[name] for name in needed}}
        for name in needed:
            releases, _ = await self.stack.releases(name, versions[name])
            if older[name] in releases:
                found = await self._newest_without(found, fault, name, releases[::-1], older[name]) or found
        return found


def _is_beyond_repair(fault: Fault, fixed: set[str]) -> bool:
    """Tell whether only fixed packages are at fault. A lone package may only be where the error surfaced."""
    if fault.cause in ("driver-too-old", "gpu-arch-unsupported"):
        return "torch" in fixed
    is_whole_story = len(fault.packages) > 1 or bool(fault.packages and _LACKS.search(fault.reason))
    return is_whole_story and fixed.issuperset(fault.packages)


def _requirements(pins: Pins) -> tuple[str, ...]:
    return tuple(f"{name}=={version}" for name, version in sorted(pins.items()))


def _versions(lock: Lock) -> Pins:
    return {name: pin.public for name, pin in lock.pins.items()}

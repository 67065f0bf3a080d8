"""Looks for the fewest pins, at the newest releases, that make a broken stack good. Pure over a `PinTrials`."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from compat.search.faults import Symptom
from compat.search.narrowing import Seen, boundary, fewest

Pins = Mapping[str, str]

_LACKS = re.compile(r"has no attribute|cannot import name|No module named")
_FEW_SUSPECTS = 2  # up to this many are tried one by one; more are first rolled back together
_ROLLBACKS = (1, 3, 9)  # releases
_LEAPS = (0, 3, 15, 63, 255)


class OutOfTries(Exception):
    pass


class PinTrials(Protocol):
    """A broken stack, on which pins can be tried. What runs a check may raise OutOfTries."""

    @property
    def fixed(self) -> frozenset[str]:
        """The packages whose versions the user named."""

    async def versions(self, pins: Pins) -> Pins | None:
        """Of its lock with these pins. None if they do not resolve. It costs no try."""

    async def first_fault(self, pins: Pins) -> Symptom | None:
        """None only if all checks pass."""

    async def fault_at(self, pins: Pins, fault: Symptom) -> Symptom | None:
        """What the check that showed this fault does with these pins."""

    async def releases(self, name: str, version: str | None) -> tuple[Sequence[str], Sequence[str]]:
        """Those that may be pinned, before and after this version, each list newest first."""

    async def contemporary(self, name: str, fault: Symptom) -> str | None:
        """The release that was newest when the named packages at fault came out."""

    async def suspects(self, pins: Pins, fault: Symptom) -> Sequence[str]:
        """The packages that the failing run may have touched, the likeliest first."""

    def earlier_locks(self) -> AsyncIterator[Pins]:
        """Versions that may well have worked."""


def is_beyond_repair(fault: Symptom, fixed: frozenset[str]) -> bool:
    """A lone package in a diagnosis may only be where the error surfaced, unless it is said to lack a name."""
    if fault.cause in ("driver-too-old", "gpu-arch-unsupported"):
        return "torch" in fixed
    is_whole_story = len(fault.packages) > 1 or bool(fault.packages and _LACKS.search(fault.reason))
    return is_whole_story and fixed.issuperset(fault.packages)


async def mend(bench: PinTrials) -> Pins | None:
    """Pins with which all checks have passed."""
    search = _Search(bench)
    with suppress(OutOfTries):
        if pins := await search.mend({}):
            return await search.trimmed(pins)
    for pins in sorted(search.promising, key=len):  # these have had their try
        if await bench.first_fault(pins) is None:
            return pins
    return None


class _Search:
    def __init__(self, bench: PinTrials) -> None:
        self._bench = bench
        self._visited: list[Pins] = []
        self.promising: list[Pins] = []  # a failing check passed with these; the newest releases first

    async def mend(self, pins: Pins) -> Pins | None:
        """Pins away one fault after another, since each may hide the next."""
        if pins in self._visited:
            return None
        self._visited.append(pins)
        fault = await self._bench.first_fault(pins)
        if fault is None:
            return pins
        if is_beyond_repair(fault, self._bench.fixed):
            return None
        async for better in self._ways_around(pins, fault):
            if found := await self.mend(better):
                return found
        return None

    async def trimmed(self, pins: Pins) -> Pins:
        with suppress(OutOfTries):
            for name in list(pins):
                rest = {other: version for other, version in pins.items() if other != name}
                if rest and await self._bench.versions(rest) and await self._bench.first_fault(rest) is None:
                    pins = rest
        return pins

    async def _ways_around(self, pins: Pins, fault: Symptom) -> AsyncIterator[Pins]:
        bench = self._bench
        versions = await bench.versions(pins) or {}
        blamed = [name for name in reversed(fault.packages) if name not in bench.fixed]
        for name in blamed:
            if moved := await self._move(pins, fault, name, versions.get(name)):
                yield moved
        suspects = [name for name in await bench.suspects(pins, fault) if name not in bench.fixed]
        if len(suspects) > _FEW_SUSPECTS:
            async for older in self._rollbacks(pins, versions, suspects):
                if await self._see({**pins, **older}, fault) is Seen.PASS:
                    yield await self._narrowed(pins, fault, older, versions)
        for name in suspects:
            if name not in blamed and (moved := await self._move(pins, fault, name, versions[name])):
                yield moved

    async def _see(self, pins: Pins, fault: Symptom) -> Seen:
        if await self._bench.versions(pins) is None:
            return Seen.REFUSED
        found = await self._bench.fault_at(pins, fault)
        if found is None:
            self.promising.insert(0, pins)
            return Seen.PASS
        return Seen.SAME if found == fault else Seen.OTHER

    async def _move(self, pins: Pins, fault: Symptom, name: str, version: str | None) -> Pins | None:
        """To the newest release without this fault: one that passes if any was seen, else one that fails anew."""
        older, newer = await self._bench.releases(name, version)
        # The resolver takes the newest that it can, so a later release is rarely to be had.
        if newer and name not in pins and await self._see({**pins, name: newer[0]}, fault) is Seen.PASS:
            return {**pins, name: newer[0]}
        seen: dict[int, Seen] = {}

        async def see(place: int) -> Seen:
            if place not in seen:
                seen[place] = await self._see({**pins, name: older[place]}, fault)
            return seen[place]

        guess = await self._bench.contemporary(name, fault)
        start = older.index(guess) if guess in older else 0
        leaps = sorted({min(start + step, len(older) - 1) for step in _LEAPS}) if older else []
        for place in leaps:
            if await see(place) in (Seen.PASS, Seen.OTHER):
                break
        else:  # the leaps may all have overshot what resolves
            place = next((n for n in leaps if seen[n] is Seen.REFUSED and n > _last(seen, Seen.SAME)), -1)

        async def is_gone(back: int) -> Seen:
            found = await see(-back)
            return Seen.PASS if found is Seen.OTHER and Seen.PASS not in seen.values() else _plain(found)

        if place < 0:
            return None
        good, _ = await boundary(-place, -_last(seen, Seen.SAME), is_gone)
        return {**pins, name: older[-good]} if seen[-good] is not Seen.REFUSED else None

    async def _rollbacks(self, pins: Pins, versions: Pins, suspects: Sequence[str]) -> AsyncIterator[Pins]:
        async for lock in self._bench.earlier_locks():
            if older := {
                name: lock[name] for name in suspects if lock.get(name, versions[name]) != versions[name]
            }:
                yield older
        lines = {name: (await self._bench.releases(name, versions[name]))[0] for name in suspects}
        for steps in _ROLLBACKS:
            wanted = {name: line[:steps][-1] for name, line in lines.items() if line}
            if not await self._bench.versions({**pins, **wanted}):
                kept: dict[str, str] = {}
                for name, version in wanted.items():
                    if await self._bench.versions({**pins, **kept, name: version}):
                        kept[name] = version
                wanted = kept
            if wanted:
                yield wanted

    async def _narrowed(self, pins: Pins, fault: Symptom, older: Pins, versions: Pins) -> Pins:
        """From a rollback that passes to its fewest packages, each at its newest release that passes."""

        async def suffices(names: list[str]) -> bool:
            return await self._see({**pins, **{name: older[name] for name in names}}, fault) is Seen.PASS

        needed = await fewest([list(older)], suffices)
        found = {**pins, **{name: older[name] for name in needed}}
        for name in needed:
            line = [*reversed((await self._bench.releases(name, versions[name]))[0])]
            if older[name] in line:

                async def see(place: int, name: str = name, line: list[str] = line) -> Seen:
                    return _plain(await self._see({**found, name: line[place]}, fault))

                found[name] = line[(await boundary(line.index(older[name]), len(line), see))[0]]
        return found


def _plain(seen: Seen) -> Seen:
    """To a repair, one failure is as bad as another."""
    return Seen.SAME if seen is Seen.OTHER else seen


def _last(seen: Mapping[int, Seen], wanted: Seen) -> int:
    return max((place for place, each in seen.items() if each is wanted), default=-1)

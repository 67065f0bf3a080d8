"""Narrows the difference between a good and a bad environment to the releases that make a check fail."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from compat.errors import MachineError
from compat.rows.facts import IMPORTS, Cell
from compat.rows.wording import size_text
from compat.search.bisect.mixes import Mixes, Moves, Versions, difference
from compat.search.narrowing import Seen, boundary, fewest
from compat.search.trials import Fault


@dataclass(frozen=True)
class Culprit:
    package: str
    last_good: str | None  # None: absent
    first_bad: str | None
    check: str
    fault: Fault
    moved_with: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    not_judged: tuple[str, ...] = ()  # releases between the two
    together_with: tuple[str, ...] = ()  # the other culprits of this failure


@dataclass
class Bisection:
    culprits: list[Culprit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_complete: bool = True

    def doubt(self, note: str) -> None:
        self.notes.append(note)
        self.is_complete = False

    def add(self, culprits: Sequence[Culprit]) -> None:
        """Add culprits. A package that is found again was not yet good at the release that seemed its last."""
        again = {culprit.package for culprit in culprits}
        self.notes += [
            f"{old.package} {old.first_bad} brings a further failure, in {old.check}: {old.fault.reason}"
            for old in self.culprits
            if old.package in again
        ]
        self.culprits = [*(old for old in self.culprits if old.package not in again), *culprits]


def title(cell: Cell) -> str:
    name = f"{IMPORTS} {cell.part}" if cell.check == IMPORTS and cell.part else cell.name
    return f"{name} on {size_text(cell.ranks, cell.nodes)}" if cell.ranks * cell.nodes > 1 else name


async def find_culprits(mixes: Mixes, failing: Iterable[Cell]) -> Bisection:
    """Follow each part that fails on the bad side, and hold its culprits back to see what else they hide."""
    found, good = Bisection(), mixes.good
    held: dict[str, str | None] = {}
    rest, like = mixes.bad, None
    for cell in failing:
        while fault := await mixes.fault(rest, cell, like):
            if excuse := await mixes.fault(good, cell, None):
                found.notes.append(f"{title(cell)} does not pass on the good side either: {excuse.reason}")
                break
            # If another package asks for what a held one lacks, the bad side itself never had this failure.
            if len(fault.packages) > 1 and fault.packages[-1] in held:
                alone = await mixes.mix(good, held)
                if alone is None or await mixes.fault(alone, cell, fault) != fault:
                    found.notes.append(
                        f"With the culprits held back, {title(cell)} fails anew: {fault.reason}"
                    )
                    break
            culprits = await _FaultSearch(mixes, cell, fault, found).culprits(difference(good, rest))
            if not culprits:
                return found
            found.add(culprits)
            holds = held | {culprit.package: culprit.last_good for culprit in culprits}
            if holds == held or not (mended := await mixes.mix(mixes.bad, holds)):
                found.notes.append(
                    "The culprits cannot be held back on the bad side, so they may hide others."
                )
                return found
            held, rest, like = holds, mended, fault
    return found


@dataclass(frozen=True)
class _Boundary:
    """Two environments that were run, on either side of the release of one package that brings a failure."""

    before: Versions
    after: Versions
    has_passed: bool  # or else `before` only fails in another way
    not_judged: tuple[str, ...]
    fault: Fault  # of `after`


@dataclass
class _FaultSearch:
    """Follows one failure of one part."""

    mixes: Mixes
    cell: Cell
    fault: Fault
    found: Bisection

    async def culprits(self, candidates: Moves) -> list[Culprit]:
        moves, inseparable = await self._fewest_moves(candidates)
        boundaries = {}
        for name in list(moves):
            if each := await self._boundary(name, moves):
                boundaries[name], moves[name] = each, each.after.get(name)
        last = next(reversed(boundaries.values()), None)
        if last is None or await self.mixes.fault(last.after, self.cell, None) != last.fault:
            self.found.doubt(f"{title(self.cell)} does not fail the same way each time: {self.fault.reason}")
            return []
        # A package with no passing release beside the others only lets the check get as far as this failure.
        boundaries = {name: each for name, each in boundaries.items() if each.has_passed} or boundaries
        found = {c.package: c for name, each in boundaries.items() for c in self._at(name, each, inseparable)}
        return [replace(c, together_with=tuple(n for n in found if n != name)) for name, c in found.items()]

    def _at(self, name: str, at: _Boundary, inseparable: Collection[str]) -> list[Culprit]:
        """Blame a package, and those that it pins. No run can part them, so only a diagnosis can clear one."""
        moved = {other: (at.before.get(other), v) for other, v in difference(at.before, at.after).items()}
        blamed, check = self.fault.packages, title(self.cell)
        also = [n for n in inseparable if n in moved and (n in blamed or name not in blamed)]
        along = {other: change for other, change in moved.items() if other not in (name, *also)}
        first = Culprit(name, *moved[name], check, at.fault, along, at.not_judged)
        return [first, *(Culprit(other, *moved[other], check, at.fault) for other in also)]

    async def _fails_with(self, moves: Moves) -> bool:
        versions = await self.mixes.mix(self.mixes.good, moves)
        return versions is not None and await self.mixes.fault(versions, self.cell, self.fault) == self.fault

    async def _fewest_moves(self, candidates: Moves) -> tuple[dict[str, str | None], list[str]]:
        """Return the moves that the failure needs, and the packages it touches that can move only with them."""
        mixes, good = self.mixes, self.mixes.good
        # Named packages come first: they drag along what they pin, and are then found before it.
        names = sorted(candidates, key=lambda name: (name not in mixes.named, candidates[name] is None))
        blamed = [name for name in reversed(self.fault.packages) if name in candidates]
        touched = [name for name in names if name not in blamed and mixes.touches(self.fault, name)]
        tiers = [blamed, touched, [name for name in names if name not in (*blamed, *touched)]]
        needed = await fewest(tiers, lambda some: self._fails_with({name: candidates[name] for name in some}))
        moves = {name: candidates[name] for name in needed}
        changed = difference(good, await mixes.mix(good, moves) or good)
        dragged = [name for name in changed if name not in moves and mixes.touches(self.fault, name)]
        unmoved = {name: good.get(name) for name in moves}
        free = {
            name: changed[name] for name in dragged if await mixes.mix(good, unmoved | {name: changed[name]})
        }
        if free and await self._fails_with(unmoved | free):
            return await self._fewest_moves(free)
        return moves, [name for name in dragged if name not in free]

    async def _boundary(self, name: str, moves: Moves) -> _Boundary | None:
        """Halve the releases of one package, with the other moves made."""
        mixes, good, fault = self.mixes, self.mixes.good, self.fault
        others = {other: version for other, version in moves.items() if other != name}
        before, after = await mixes.mix(good, others) or good, await mixes.mix(good, moves)
        start, end = before.get(name), moves[name]
        if after is None or start == end:
            return None
        releases = await asyncio.to_thread(mixes.between, name, start, end) if start and end else []
        tried = {-1: before, len(releases): after}
        faults = {-1: await mixes.fault(before, self.cell, fault)}
        errors: dict[int, MachineError] = {}

        async def see(place: int) -> Seen:
            try:
                if not (versions := await mixes.mix(good, others | {name: releases[place]})):
                    return Seen.REFUSED
                tried[place], faults[place] = versions, await mixes.fault(versions, self.cell, self.fault)
            except MachineError as error:
                if error.cause:
                    raise
                errors[place] = error  # this release alone may not build, or be unsupported
                return Seen.OTHER
            if faults[place] == self.fault:
                return Seen.SAME
            return Seen.PASS if faults[place] in (None, faults[-1]) else Seen.OTHER

        low, high = await boundary(-1, len(releases), see)
        gap = range(low + 1, high)
        for place in filter(errors.__contains__, gap):
            self.found.doubt(f"{name} {releases[place]} could not be tested: {errors[place]}")
        if gap and (earlier := faults.get(gap[0])):
            # A package that sheds an API over several releases breaks its user anew in each.
            kinds = {(each.cause, each.packages) for each in (fault, *map(faults.get, gap)) if each}
            if not others and len(kinds) == 1 and len(fault.packages) == 2 and name in fault.packages:
                note = f"{name} {[*releases, end][high]} fails in other words: {fault.reason}"
                high, fault = gap[0], earlier
            else:
                note = f"{name} {releases[gap[0]]} already fails, in another way: {earlier.reason}"
            self.found.notes.append(note)
        return _Boundary(tried[low], tried[high], faults[low] is None, tuple(releases[low + 1 : high]), fault)

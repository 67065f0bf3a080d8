"""After a break: looks for the culprit and for the newest release that works, and gives the command for a lock."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from compat.checks.common.findings import some
from compat.errors import MachineError
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.locking.target import Target
from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.rows.facts import Cell
from compat.search.bisect.culprits import Culprit, find_culprits
from compat.search.bisect.mixes import Mixes
from compat.search.narrowing import Seen, boundary
from compat.trying.answer import Changes, Repair, TryAnswer
from compat.trying.commands import LockChange
from compat.trying.judging import Difference, findings
from compat.trying.proving import proven_command
from compat.trying.side_by_side import SideBySide
from compat.trying.sides import Sides

_MOST_ROUNDS = 3  # of holding culprits back: each may uncover a failure that the candidate did not show


async def furthest(sides: Sides, base: Lock, asked: Changes) -> Lock | None:
    """Find the lock that goes furthest towards a single move that does not resolve."""
    if len(sides.question.moves) != 1 or not asked:
        return None
    ((name, (start, end)),) = asked.items()
    if not (start and end):
        return None
    releases = await asyncio.to_thread(
        sides.packages.user_locker.between, base.python or "", name, start, end
    )
    locks = {}

    async def see(place: int) -> Seen:
        with suppress(Unresolvable):
            locks[place] = await asyncio.to_thread(sides.with_versions, {name: releases[place]})
        return Seen.PASS if place in locks else Seen.SAME

    return locks.get((await boundary(-1, len(releases), see))[0])


@dataclass
class WayOut:
    runs: SideBySide
    answer: TryAnswer
    candidate: Lock

    async def search(self, found: Difference) -> None:
        """Find the culprits, hold them back, and offer that lock once every check has run on it."""
        runs, sides, answer, lock = self.runs, self.runs.sides, self.answer, self.candidate
        culprits: dict[str, Culprit] = {}
        cheapest = next(iter(found.regressions))
        for _ in range(_MOST_ROUNDS):
            both = runs.base.without(sides.left_out), lock.without(sides.left_out)
            mixes = await asyncio.to_thread(Mixes, runs, both, runs.named, sides.user_locks)
            bisection = await find_culprits(mixes, found.regressions)
            culprits |= {culprit.package: culprit for culprit in bisection.culprits}
            answer.culprits = list(culprits.values())
            (answer.notes if bisection.is_complete else answer.warnings).extend(bisection.notes)
            if sides.commit and bisection.is_complete and not culprits:
                answer.warnings.append("The new code fails with the old lock too, so no release is blamed.")
            holds = {culprit.package: culprit.last_good for culprit in bisection.culprits}
            if not holds or not (held := await mixes.mix(mixes.bad, holds)):
                return
            lock = await asyncio.to_thread(self._from_base, mixes.lock(held), culprits)
            if not (found := await runs.tried(lock)).regressions:
                break
        else:
            return
        # With --base, code that was changed for the candidate may take from it what this lock lacks.
        excused = findings(runs.results(await runs.locked(self.candidate)), "neither")
        lacking = [str(each) for each in findings(found.results, "neither") if each not in excused]
        if found.doubts:
            answer.warnings.append(f"Holding the culprits back could not be verified: {found.doubts[0]}")
        elif lacking and not sides.question.moves:
            answer.warnings.append(f"Going back is no way out, since then {some(lacking, '; ')}")
        else:
            await self.offer(lock)
            with suppress(Unresolvable):
                await self._offer_newest(cheapest)

    async def offer(self, lock: Lock) -> None:
        self.answer.repair = await self.to(lock)
        self.answer.locks["repair"] = lock.without(self.runs.sides.left_out).path

    async def _offer_newest(self, cell: Cell) -> None:
        """Try a lone culprit's newest release, if no other pin has to move for it. It may have mended the fault."""
        runs, sides, candidate = self.runs, self.runs.sides, self.candidate
        name, *others = (culprit.package for culprit in self.answer.culprits)
        old, new = runs.base.pins.get(name), candidate.pins.get(name)
        if others or not (old and new) or new.source:
            return
        newest = (await asyncio.to_thread(sides.releases, Requirement(name)))[-1]
        if not Version(old.public) <= Version(new.public) < Version(newest):
            return
        moves = [move.name for move in sides.question.moves if move.name in candidate.pins and not move.url]
        versions = {each: candidate.pins[each].public for each in moves} | {name: newest}
        lock = await asyncio.to_thread(sides.with_versions, versions)
        if [each for each, both in changes(candidate, lock).items() if all(both)] == [name]:
            with suppress(MachineError):
                is_mended = not await runs.fault(await runs.locked(lock), cell, once=True)
                if is_mended and (await runs.tried(lock)).is_clean:
                    self.answer.mended_later = await self.to(lock)

    def _from_base(self, mix: Lock, culprits: Collection[str]) -> Lock:
        """Lock it afresh from the user's lock, so that what moved only for the culprit's sake is back at its pin."""
        moves = self.runs.sides.question.moves
        if not moves or any(move.url or move.name not in mix.pins for move in moves):
            return mix
        names = [*(move.name for move in moves), *(name for name in culprits if name in mix.pins)]
        return self.runs.sides.with_versions({name: mix.pins[name].public for name in names})

    async def to(self, lock: Lock) -> Repair:
        """Return what turns the user's lock, as it is in their folder, into `lock`."""
        sides, answer, base = self.runs.sides, self.answer, self.runs.base
        theirs = base if sides.question.moves else self.candidate
        wanted = [*(move.name for move in sides.question.moves), *(each.package for each in answer.culprits)]
        # What torch pins exactly follows it under any tool.
        dragged = [
            n for n, both in changes(theirs, lock).items() if all(both) and not BROUGHT_BY_TORCH.fullmatch(n)
        ]
        pins = {name: lock.pins.get(name) for name in (*wanted, *dragged) if name in lock.pins | theirs.pins}
        new = (pins.keys() & lock.pins.keys()) - (theirs.pins.keys() & self.candidate.pins.keys())
        move = LockChange(pins, wanted, new, sides.mine, sides.projects, Target(lock.python or ""))
        command = await asyncio.to_thread(
            proven_command, sides.packages, move, sides.question.lock, theirs, lock
        )
        is_base = not changes(base.without(sides.left_out), lock.without(sides.left_out))
        answer.by_hand = command.by_hand
        answer.warnings += [text for text in command.warnings if text not in answer.warnings]
        return Repair({pin.name: pin.release for pin in move.kept}, command.text, is_base)

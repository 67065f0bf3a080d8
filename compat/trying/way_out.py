"""After a break: looks for the culprit and for the newest release that works, and gives the command for a lock."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.version import Version

from compat.checks.common.findings import some
from compat.errors import MachineError
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.locking.target import Target
from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.rows.facts import Cell
from compat.search.bisect.bisection import MixRuns
from compat.search.bisect.culprits import Culprit, find_culprits
from compat.search.bisect.mixing import Mixer
from compat.search.narrowing import Seen, boundary
from compat.trying.answer import Answer, Repair
from compat.trying.bench import Bench
from compat.trying.commands import Move
from compat.trying.judging import Difference
from compat.trying.proving import proven_command
from compat.trying.sides import Sides

_MOST_ROUNDS = 3  # of holding culprits back: each may uncover a failure that the candidate did not show


async def furthest(sides: Sides, base: Lock, answer: Answer) -> Lock | None:
    """Find the lock that goes furthest towards a single move that does not resolve."""
    if len(sides.question.moves) != 1 or not answer.changes:
        return None
    ((name, (start, end)),) = answer.changes.items()
    if not (start and end):
        return None
    line = await asyncio.to_thread(sides.packages.user_locker.between, base.python or "", name, start, end)
    locks = {}

    async def see(place: int) -> Seen:
        with suppress(Unresolvable):
            locks[place] = await asyncio.to_thread(sides.with_versions, {name: line[place]})
        return Seen.PASS if place in locks else Seen.SAME

    return locks.get((await boundary(-1, len(line), see))[0])


class WayOut:
    def __init__(self, bench: Bench, answer: Answer) -> None:
        self._bench, self._sides, self._answer = bench, bench.sides, answer

    async def offer_if_it_works(self, lock: Lock) -> None:
        if (await self._bench.tried(lock)).is_clean:
            await self._offer(lock, lock)

    async def search(self, candidate: Lock, found: Difference) -> None:
        bench, sides, answer, lock = self._bench, self._sides, self._answer, candidate
        culprits: dict[str, Culprit] = {}
        cheapest = next(iter(found.regressions))
        for _ in range(_MOST_ROUNDS):
            base, bad = bench.base.without(sides.left_out), lock.without(sides.left_out)
            mixer = await asyncio.to_thread(Mixer, sides.packages, base, bad, bench.named, sides.user_locks)
            runs = MixRuns(bench.run.engine, bench, mixer, bench.named, bench.progress)
            checks = list(map(runs.follow, found.regressions))
            findings = await find_culprits(runs, mixer.good, mixer.bad, checks)
            culprits |= {culprit.package: culprit for culprit in findings.culprits}
            answer.culprits = list(culprits.values())
            (answer.notes if findings.is_complete else answer.warnings).extend(findings.notes)
            if not findings.culprits:
                if sides.commit and findings.is_complete and not culprits:
                    answer.warnings.append(
                        "The new code fails with the old lock too, so no release is blamed."
                    )
                return
            holds = {culprit.package: culprit.last_good for culprit in findings.culprits}
            if (point := await runs.mix(mixer.bad, holds)) is None:
                return
            lock = await asyncio.to_thread(self._from_base, mixer.lock(point), culprits)
            if (found := await bench.tried(lock)).is_clean:
                if not sides.question.moves and (lacking := await self._lacking(lock, candidate)):
                    answer.warnings.append(f"Going back is no way out, since then {some(lacking, '; ')}")
                    return
                await self._offer(candidate, lock)
                if later := await self._mended_later(candidate, cheapest):
                    answer.mended_later = await self.repair(candidate, later)
                return
            if not found.regressions:
                answer.warnings.append(f"Holding the culprits back could not be verified: {found.doubts[0]}")
                return

    async def _lacking(self, lock: Lock, candidate: Lock) -> list[str]:
        """List what code that was changed for the candidate takes from it, and would not find in this lock."""
        here, there = [
            self._bench.findings(await self._bench.locked(each), "neither") for each in (lock, candidate)
        ]
        return [str(finding) for finding in here if finding not in there]

    async def _mended_later(self, candidate: Lock, cell: Cell) -> Lock | None:
        """Try a lone culprit's newest release, if no other pin has to move for it."""
        name, *others = (culprit.package for culprit in self._answer.culprits)
        old, new = self._bench.base.pins.get(name), candidate.pins.get(name)
        if others or not (old and new) or new.source or Version(new.public) < Version(old.public):
            return None

        def newest() -> Lock | None:
            with suppress(Unresolvable):
                version = self._sides.releases(Requirement(name))[-1]
                if Version(version) > Version(new.public):
                    moved = {each: candidate.pins[each].public for each in self._moved_by_name(candidate)}
                    return self._sides.with_versions(moved | {name: version})
            return None

        lock = await asyncio.to_thread(newest)
        if not lock or [each for each, both in changes(candidate, lock).items() if all(both)] != [name]:
            return None
        locked = await self._bench.locked(lock)
        with suppress(MachineError):
            is_mended = not await self._bench.fault(locked, cell, once=True)
            if is_mended and (await self._bench.tried(lock)).is_clean:
                return lock
        return None

    def _moved_by_name(self, lock: Lock) -> list[str]:
        return [move.name for move in self._sides.question.moves if move.name in lock.pins and not move.url]

    def _from_base(self, mix: Lock, culprits: Collection[str]) -> Lock:
        """Lock it afresh from the user's lock, so that what moved only for the culprit's sake is back at its pin."""
        moves = self._sides.question.moves
        if not moves or any(move.url or move.name not in mix.pins for move in moves):
            return mix
        names = [*self._moved_by_name(mix), *(name for name in culprits if name in mix.pins)]
        return self._sides.with_versions({name: mix.pins[name].public for name in names})

    async def _offer(self, candidate: Lock, lock: Lock) -> None:
        self._answer.repair = await self.repair(candidate, lock)
        self._answer.locks["repair"] = lock.without(self._sides.left_out).path

    async def repair(self, candidate: Lock, lock: Lock) -> Repair:
        """Give what turns the user's lock, as it is in their folder, into `lock`."""
        sides, answer, base = self._sides, self._answer, self._bench.base
        theirs = base if sides.question.moves else candidate
        wanted = [*(move.name for move in sides.question.moves), *(each.package for each in answer.culprits)]
        dragged = [name for name, (old, new) in changes(theirs, lock).items() if old and new]
        # What torch pins exactly follows it under any tool.
        dragged = [name for name in dragged if not BROUGHT_BY_TORCH.fullmatch(name)]
        pins = {
            name: lock.pins.get(name)
            for name in (*wanted, *dragged)
            if name in lock.pins or name in theirs.pins
        }
        new = {
            name for name, pin in pins.items() if pin and not (name in theirs.pins and name in candidate.pins)
        }
        move = Move(pins, wanted, new, sides.mine, sides.projects, Target(lock.python or ""))
        command = await asyncio.to_thread(
            proven_command, sides.packages, move, sides.question.lock, theirs, lock
        )
        is_base = not changes(*(each.without(sides.left_out) for each in (base, lock)))
        answer.by_hand = command.by_hand
        answer.warnings += [text for text in command.warnings if text not in answer.warnings]
        return Repair({name: pin.release for name, pin in pins.items() if pin}, command.text, is_base)

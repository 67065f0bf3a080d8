"""Runs the base and the candidate, and on a break looks for the culprit and for the newest release that works."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.version import Version

from compat.checks.catalog import specs
from compat.checks.common.findings import some
from compat.checks.usage.uses import GUARDED, IN_NEITHER
from compat.errors import MachineError
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.locking.user_locker import BROUGHT_BY_TORCH
from compat.planning.forms import RUNNING_PYTHON
from compat.planning.stack import MAIN_PACKAGES, in_order
from compat.records.store import Store
from compat.rows.build import row_of
from compat.rows.facts import IMPORTS, Cell
from compat.running.asynchrony import gather
from compat.running.backends import Options
from compat.running.comparison import Base, Comparison
from compat.running.environments import LockedStack
from compat.running.progress import Progress
from compat.running.run import Run, open_run
from compat.running.user_locks.reading import notable
from compat.search.bisect.bisection import MixRuns
from compat.search.bisect.culprits import Culprit, find_culprits
from compat.search.bisect.mixing import Mixer
from compat.search.narrowing import Seen, boundary
from compat.search.trials import Trials
from compat.search.trying.answer import Answer, Repair
from compat.search.trying.commands import by_hand, command_for, overstepped
from compat.search.trying.judging import CellResult, Difference, compare, results_of
from compat.search.trying.sides import Sides

_MOST_ROUNDS = 3  # of holding culprits back: each may uncover a failure that the candidate did not show


async def try_move(sides: Sides, options: Options, store: Store, progress: Progress) -> Answer:
    answer = Answer(moved=[move.name for move in sides.question.moves], notes=list(sides.mine.notes))
    answer.warnings += sides.staleness()
    with progress.shown(), progress.doing("locking the base and the candidate"):
        base = await asyncio.to_thread(sides.base)
        candidate = await _candidate(sides, base, answer)
        if candidate is None:
            return answer
        if not changes(base, candidate):
            return _unmoved(sides, base, answer)
        named = await asyncio.to_thread(sides.named, base, candidate)
        whole = base
        for lock in (base, candidate):
            await asyncio.to_thread(sides.installable, lock, is_base=lock is base)
        base = base.without(sides.left_out)
    comparison = Comparison(Base(sides.stack(base, named), base), sides.packages.root)
    async with open_run(sides.packages, options, store, progress, comparison=comparison) as run:
        trial = _Trial(sides, run, store, progress, whole, named, comparison.uses.unread)
        await trial.decide(candidate, answer)
        answer.hardware, answer.runs = run.hardware.gpu or "CPU", run.engine.counts["ran"]
    return answer


async def _candidate(sides: Sides, base: Lock, answer: Answer) -> Lock | None:
    """If the move does not resolve, the answer is "broken", and this is the furthest towards it that does."""
    moves = sides.question.moves
    try:
        candidate = await asyncio.to_thread(sides.candidate, base)
    except Unresolvable as refusal:
        answer.verdict, answer.reasons = "broken", [str(refusal)]
        return (
            await _furthest(sides, base, moves[0], answer) if len(moves) == 1 and not moves[0].url else None
        )
    answer.changes = changes(base, candidate)
    chosen = {*sides.packages.matrix.named, *sides.mine.asked}
    answer.moved = answer.moved or in_order(answer.changes.keys() & chosen or answer.changes)
    return candidate


async def _furthest(sides: Sides, base: Lock, move: Requirement, answer: Answer) -> Lock | None:
    try:
        end = (await asyncio.to_thread(sides.releases, move))[-1]
    except Unresolvable:
        return None
    start = base.pins[move.name].public if move.name in base.pins else None
    answer.changes = {move.name: (start, end)}
    if start is None:
        return None
    line = await asyncio.to_thread(
        sides.packages.user_locker.between, base.python or "", move.name, start, end
    )
    locks = {}

    async def see(place: int) -> Seen:
        with suppress(Unresolvable):
            locks[place] = await asyncio.to_thread(sides.with_versions, {move.name: line[place]})
        return Seen.PASS if place in locks else Seen.SAME

    return locks.get((await boundary(-1, len(line), see))[0])


def _unmoved(sides: Sides, base: Lock, answer: Answer) -> Answer:
    answer.untested = sides.not_installed(base)
    doubts = sides.doubts_if_unmoved(base)
    answer.verdict = "unknown" if doubts else "good"
    answer.reasons = doubts or ["No package that is installed here moves, so nothing was run."]
    answer.warnings = [text for text in answer.warnings if text not in doubts]
    return answer


class _Trial:
    def __init__(
        self,
        sides: Sides,
        run: Run,
        store: Store,
        progress: Progress,
        base: Lock,
        named: Collection[str],
        unread: Sequence[str],
    ) -> None:
        self._unread = unread
        self._sides = sides
        self._run = run
        self._store = store
        self._progress = progress
        self._base = base
        self._named = named
        self._trials = Trials(run.engine, store, run.manifests)
        self._before: Mapping[Cell, CellResult] = {}

    async def decide(self, candidate: Lock, answer: Answer) -> None:
        self._progress.total = 2
        base, tested = await gather(map(self._checked, (self._base, candidate)))
        self._before = results_of(self._trials, base)
        found = compare(self._before, results_of(self._trials, tested))
        answer.locks["base"] = base.lock.path
        if answer.verdict != "broken":
            self._describe(base, tested, found, answer)
        elif found.is_clean:  # the move does not resolve, and the furthest that does works
            self._offer(candidate, candidate, answer)
        if answer.verdict == "good" and self._sides.question.moves:
            answer.command = self._repair(candidate, candidate, answer).command
        if found.regressions:
            try:
                await self._search(candidate, found, answer)
            except (MachineError, Unresolvable) as error:
                answer.warnings.append(f"The search for a release that works was not finished: {error}")

    async def _locked(self, lock: Lock) -> LockedStack:
        lock = await asyncio.to_thread(self._sides.installable, lock)
        record, locked = await self._run.engine.lock(self._sides.stack(lock, self._named), lock)
        if locked is None:
            raise MachineError(record.reason or "the environment could not be prepared")
        return locked

    async def _checked(self, lock: Lock) -> LockedStack:
        await self._trials.check_all(locked := await self._locked(lock))
        self._progress.finished += 1
        self._progress.total = max(self._progress.total, self._progress.finished)
        return locked

    async def _compared(self, lock: Lock) -> Difference:
        return compare(self._before, results_of(self._trials, await self._checked(lock)))

    def _describe(self, base: LockedStack, tested: LockedStack, found: Difference, answer: Answer) -> None:
        sides, results = self._sides, results_of(self._trials, tested)
        answer.locks["candidate"] = tested.lock.path
        answer.passed = list(
            dict.fromkeys(cell.check for cell, each in results.items() if each.outcome == "pass")
        )
        answer.regressions = list(
            {(c.check, c.part): f for c, f in reversed(found.regressions.items())}.values()
        )[::-1]
        answer.already_failing = found.already_failing
        answer.untested = sides.not_installed(self._base)
        old, new = (row_of([each.record], self._store.evidence).row for each in (base, tested))
        answer.warnings += [
            *(text for text in new.get("warnings", ()) if text not in old.get("warnings", ())),
            *found.warnings,
        ]
        notes = [note for result in new["results"] for note in result.get("notes", ())]
        # A pull request may have changed the code along with the lock, so the base does not excuse it.
        warned = (GUARDED,) if sides.question.moves else (GUARDED, IN_NEITHER)
        answer.warnings += [note for note in notes if note.endswith(warned)]
        answer.notes += [note for note in notes if not note.endswith(warned)]
        if unread := self._unread:
            answer.warnings.append(
                f"usage did not read {some(unread)}: no valid code for Python {RUNNING_PYTHON}, on which "
                "compat runs. For newer syntax, install compat on a newer Python."
            )
        ran = {cell.check for cell, each in results.items() if each.outcome != "skipped"}
        for cell, each in results.items():
            if each.outcome == "skipped" and cell.check == IMPORTS and cell.part:
                answer.untested[cell.part] = each.failure.reason
            elif each.outcome == "skipped" and cell.check not in ran:
                answer.not_run.setdefault(cell.check, each.failure.reason)
        answer.not_run |= {skip.check: skip.reason for skip in tested.record.skips if skip.check not in ran}
        lost = {cell.check for cell, each in self._before.items() if each.outcome == "pass"} - ran
        answer.not_run |= dict.fromkeys(
            sorted(lost - answer.not_run.keys()), "it applied only before the move"
        )
        is_blind = bool(answer.moved) and answer.untested.keys() >= set(answer.moved)
        exercised = {name for check in ran & specs().keys() for name in specs()[check].needs}
        if self._run.hardware.device == "cpu":
            for name in notable(sides.mine) - exercised - {*MAIN_PACKAGES}:
                answer.untested.setdefault(name, "no check here runs its GPU code")

        answer.reasons = [f"{each.title}: {each.reason}" for each in answer.regressions] or found.doubts
        if found.regressions:
            answer.verdict = "broken"
        elif is_blind:
            answer.reasons += [
                f"{name} could not be tested here: {answer.untested[name]}" for name in answer.moved
            ]
        elif not (answer.reasons or answer.passed or found.already_failing):
            answer.reasons = ["No check could run. Add a [[check]] that runs your code to compat.toml."]
        elif not answer.reasons:
            answer.verdict, answer.reasons = (
                "good",
                ["Every check that passed before the move passes after it."],
            )
        pins = {name: tested.lock.pins.get(name) for name in answer.changes}
        if sides.question.moves and answer.verdict != "broken":
            answer.overstepped = overstepped(pins, sides.mine, sides.projects)

    async def _search(self, candidate: Lock, found: Difference, answer: Answer) -> None:
        sides, lock = self._sides, candidate
        culprits: dict[str, Culprit] = {}
        cheapest = next(iter(found.regressions))
        for _ in range(_MOST_ROUNDS):
            base, bad = self._base.without(sides.left_out), lock.without(sides.left_out)
            mixer = await asyncio.to_thread(Mixer, sides.packages, base, bad, self._named, sides.user_locks)
            runs = MixRuns(self._run.engine, self._trials, mixer, self._named, self._progress)
            findings = await find_culprits(
                runs, mixer.good, mixer.bad, list(map(runs.follow, found.regressions))
            )
            culprits |= {culprit.package: culprit for culprit in findings.culprits}
            answer.culprits = list(culprits.values())
            (answer.notes if findings.is_complete else answer.warnings).extend(findings.notes)
            if not findings.culprits:
                return
            holds = {culprit.package: culprit.last_good for culprit in findings.culprits}
            if (point := await runs.mix(mixer.bad, holds)) is None:
                return
            lock = await asyncio.to_thread(self._from_base, mixer.lock(point), culprits)
            if (found := await self._compared(lock)).is_clean:
                if not sides.question.moves and (lacking := await self._lacking(lock, answer)):
                    answer.warnings.append(f"Going back is no way out, since then {some(lacking, '; ')}")
                    return
                self._offer(candidate, lock, answer)
                if later := await self._mended_later(candidate, answer.culprits, cheapest):
                    answer.mended_later = self._repair(candidate, later, answer)
                return
            if not found.regressions:
                answer.warnings.append(f"Holding the culprits back could not be verified: {found.doubts[0]}")
                return

    async def _lacking(self, lock: Lock, answer: Answer) -> list[str]:
        """What code that was changed for the candidate takes from it, and would not find in this lock."""
        record = (await self._locked(lock)).record
        results = row_of([record], self._store.evidence).row["results"]
        notes = (note for each in results for note in each.get("notes", ()) if note.endswith(IN_NEITHER))
        return [note.removesuffix(IN_NEITHER) for note in notes if note not in answer.warnings]

    async def _mended_later(self, candidate: Lock, culprits: Iterable[Culprit], cell: Cell) -> Lock | None:
        """A lone culprit may be mended in its newest release. That counts if no other pin has to move for it."""
        name, *others = (culprit.package for culprit in culprits)
        old, new = self._base.pins.get(name), candidate.pins.get(name)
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
        is_alone = lock and [
            each for each, (was, now) in changes(candidate, lock).items() if was and now
        ] == [name]
        if not (lock and is_alone):
            return None
        locked = await self._locked(lock)
        with suppress(MachineError):
            if (
                not await self._trials.fault(locked, cell, once=True)
                and (await self._compared(lock)).is_clean
            ):
                return lock
        return None

    def _moved_by_name(self, lock: Lock) -> list[str]:
        return [move.name for move in self._sides.question.moves if move.name in lock.pins and not move.url]

    def _from_base(self, mix: Lock, culprits: Collection[str]) -> Lock:
        """Made afresh from the user's lock, so that what moved only for the culprit's sake is back at its pin."""
        moves = self._sides.question.moves
        if not moves or any(move.url or move.name not in mix.pins for move in moves):
            return mix
        names = [*self._moved_by_name(mix), *(name for name in culprits if name in mix.pins)]
        return self._sides.with_versions({name: mix.pins[name].public for name in names})

    def _offer(self, candidate: Lock, lock: Lock, answer: Answer) -> None:
        answer.repair = self._repair(candidate, lock, answer)
        answer.locks["repair"] = lock.without(self._sides.left_out).path

    def _repair(self, candidate: Lock, lock: Lock, answer: Answer) -> Repair:
        """What turns the user's lock, as it is in their folder, into `lock`."""
        sides = self._sides
        theirs = self._base if sides.question.moves else candidate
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
        command = command_for(pins, new, sides.mine, sides.question.lock, sides.projects)
        is_base = not changes(*(each.without(sides.left_out) for each in (self._base, lock)))
        answer.by_hand = by_hand(pins, command, sides.question.lock)
        return Repair({name: pin.release for name, pin in pins.items() if pin}, command, is_base)

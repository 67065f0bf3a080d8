"""Runs the base and the candidate, the cheapest checks first, and fills in the answer as the results come."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from compat import processes
from compat.errors import MachineError
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.planning.stack import in_order
from compat.records.store import Store
from compat.rows.build import row_of
from compat.running.backends import Options
from compat.running.comparison import Base, Comparison
from compat.running.environments import LockedStack
from compat.running.run import open_run
from compat.trying import definitions, exercising, ruled_out
from compat.trying.answer import TryAnswer
from compat.trying.commands import overstepped
from compat.trying.judging import Baseline, Difference, findings
from compat.trying.side_by_side import SideBySide, Wanted
from compat.trying.sides import Sides
from compat.trying.way_out import WayOut, furthest

# A break is shown as soon as its round ends. Each round also holds the tasks of those before it.
_ROUNDS: tuple[Wanted, ...] = (
    lambda task: task.check.compares == "project",
    lambda task: task.world == 1,
    lambda task: True,
)


@dataclass
class TryRun:
    sides: Sides
    options: Options
    answer: TryAnswer  # the caller's, so that an interrupt leaves it what was found so far
    on_news: Callable[[], None]

    async def run(self) -> None:
        sides, answer, question = self.sides, self.answer, self.sides.question
        answer.moved = [move.name for move in question.moves]
        answer.notes += sides.mine.notes
        with sides.progress.shown(), sides.progress.doing("locking the base and the candidate"):
            base, candidate = await asyncio.to_thread(sides.base), None
            try:
                candidate = await asyncio.to_thread(sides.candidate, base)
            except Unresolvable as refusal:
                answer.changes, answer.refusal = await asyncio.to_thread(sides.as_asked, base), str(refusal)
                self.on_news()
        if candidate is None:
            async with self._within_time_limit():
                if nearest := await furthest(sides, base, answer.changes):
                    async with self._side_by_side(base, nearest) as runs:
                        await runs.run_base()
                        if (await runs.tried(nearest)).is_clean:
                            await WayOut(runs, answer, nearest).offer(nearest)
            return
        answer.changes = changes(base, candidate)
        chosen = {*sides.packages.matrix.named, *sides.mine.asked}
        answer.moved = answer.moved or in_order(answer.changes.keys() & chosen or answer.changes)
        ruled_out.by_hardware(base, candidate, question.gpu, answer)
        if question.tasks:
            old, new = [await asyncio.to_thread(sides.lm_eval_wheel, lock) for lock in (base, candidate)]
            await asyncio.to_thread(definitions.compare, question.tasks, old, new, answer)
        if answer.changes:
            async with self._side_by_side(base, candidate) as runs:
                await self._decide(runs, candidate)
        else:
            answer.untested = sides.not_installed(base)
            answer.doubts += sides.doubts(base, candidate)
        answer.warnings += [text for text in sides.staleness() if text not in answer.doubts]

    @asynccontextmanager
    async def _side_by_side(self, base: Lock, candidate: Lock) -> AsyncIterator[SideBySide]:
        sides, options, progress = self.sides, self.options, self.sides.progress
        with progress.shown(), progress.doing("building what comes as source"):
            named = await asyncio.to_thread(sides.named, base, candidate)
            for lock in (base, candidate):
                await asyncio.to_thread(sides.installable, lock, is_base=lock is base)
            old = await asyncio.to_thread(sides.with_old_code, base.without(sides.left_out))
        comparison = Comparison(
            Base(sides.stack(old, named), old), sides.packages.root, is_trial=True, model=sides.question.model
        )
        if options.device == "auto" and "cpu" in (base.build, candidate.build):  # that torch cannot use a GPU
            options = replace(options, device="cpu")
        baseline = Baseline({}, sides.question.tolerance, has_other_code=bool(sides.commit))
        async with open_run(
            sides.packages, options, Store(options.out), progress, comparison=comparison
        ) as run:
            self.answer.hardware, self.answer.locks["base"] = run.hardware.gpu or "CPU", old.path
            try:
                yield SideBySide(run, sides, base, old, named, baseline)
            finally:
                self.answer.runs = run.counts["ran"]

    @asynccontextmanager
    async def _within_time_limit(self) -> AsyncIterator[None]:
        """Give up a search that takes too long or meets an obstacle. The verdict stands without it."""
        seconds = self.sides.question.search_seconds
        unfinished = "The search among the releases was not finished"
        ending = asyncio.get_running_loop().call_later(seconds, processes.end_all)
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            advice = "Ask again to go on, or give it more with --search-time."
            self.answer.warnings.append(f"{unfinished}: its {seconds:.0f} s ran out. {advice}")
        except (MachineError, Unresolvable) as error:
            self.answer.warnings.append(f"{unfinished}: {error}")
        finally:
            ending.cancel()

    async def _decide(self, runs: SideBySide, candidate: Lock) -> None:
        sides, answer = self.sides, self.answer
        sides.progress.total = 2
        tested = await runs.locked(candidate)
        answer.locks["candidate"] = tested.lock.path
        for is_wanted in _ROUNDS:
            found = await runs.compare(tested, is_wanted)
            # Of a part that fails at several sizes, the smallest is shown.
            smallest = {(cell.check, cell.part): each for cell, each in reversed(found.regressions.items())}
            answer.regressions = list(smallest.values())[::-1]
            answer.scores = list(found.scores.values())
            answer.to_change = findings(found.results, "certain", "maybe")
            self.on_news()
        sides.progress.finished = 2
        self._note_doubts(runs, tested, found)
        matrix = sides.packages.matrix
        most_ranks = max(matrix.ranks) * max(matrix.nodes)
        reach = ruled_out.Reach(found.results, answer.not_run, runs.run.hardware.device, most_ranks)
        await asyncio.to_thread(ruled_out.by_table, runs.base, candidate, sides.question.gpu, reach, answer)
        await self._note_remarks(runs, tested, found)
        self.on_news()
        way_out = WayOut(runs, answer, candidate)
        if sides.question.moves and answer.verdict != "broken":
            pins = {name: tested.lock.pins.get(name) for name in answer.changes}
            answer.overstepped = overstepped(pins, sides.mine, sides.projects)
            if answer.verdict == "good":
                answer.command = (await way_out.to(candidate)).command
        if found.regressions:
            async with self._within_time_limit():
                await way_out.search(found)

    def _note_doubts(self, runs: SideBySide, tested: LockedStack, found: Difference) -> None:
        sides, answer, results, before = self.sides, self.answer, found.results, runs.baseline.results
        answer.doubts += found.doubts
        answer.doubts += [f"{each}. It may or may not be reached." for each in findings(results, "maybe")]
        # Unread files come from the base, since a skip there also skips the candidate.
        answer.doubts += [f"{each}." for each in findings(before, "unread")]
        answer.doubts += sides.doubts(runs.base, tested.lock)
        if sides.question.model:
            answer.doubts += exercising.doubts_about(sides.question.model.model, results)
        answer.not_run = exercising.not_run(tested, results, before)
        answer.untested = sides.not_installed(runs.base) | exercising.not_imported(results)
        wanted = exercising.main_packages().union(set(answer.moved).intersection(runs.named))
        wanted -= exercising.exercised(found, runs.run.checklist.checks, runs.run.hardware.device)
        for name in in_order(wanted.intersection(tested.lock.pins)):
            answer.untested.setdefault(name, exercising.why_not_exercised(name, results, answer.not_run))
        for name in in_order(wanted.intersection(answer.changes, answer.untested)):
            if answer.changes[name][1]:  # nothing can exercise one that is removed
                answer.doubts.append(f"{name} could not be tested here: {answer.untested[name]}")
        if not (found.worked or found.regressions or answer.doubts):
            answer.doubts.append("No check passes. Add a [[check]] that runs your code to compat.toml.")
        answer.doubts = list(dict.fromkeys(answer.doubts))

    async def _note_remarks(self, runs: SideBySide, tested: LockedStack, found: Difference) -> None:
        sides, answer, results = self.sides, self.answer, found.results
        answer.passed = list(dict.fromkeys(cell.check for cell in results if results[cell].outcome == "pass"))
        answer.already_failing = found.already_failing
        base = await runs.locked(runs.old)
        old, new = (row_of([each.record], runs.run.store.evidence).row for each in (base, tested))
        answer.warnings += [text for text in new.get("warnings", ()) if text not in old.get("warnings", ())]
        answer.warnings += found.warnings
        answer.notes += [note for result in new["results"] for note in result.get("notes", ())]
        answer.notes += map(str, findings(runs.baseline.results, "left-out"))
        for each in findings(results, "neither"):
            line = None if each.cell else each.line
            if sides.commit and not sides.commit.had(sides.packages.root / each.file, line):
                answer.to_change.append(each)
                answer.doubts.append(f"{each}. That line is new, and works with neither lock.")
            else:  # only where nothing but the lock moves is it sure to be an old fault
                remarks = answer.notes if sides.question.moves else answer.warnings
                remarks.append(f"{each} (it works with neither lock)")

"""Runs the base and the candidate, the cheapest checks first, and fills in the answer as the results come."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from compat import processes
from compat.advice.tables import Tables
from compat.errors import CompatError, MachineError
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.planning.stack import in_order
from compat.records.store import Store
from compat.rows.build import row_of
from compat.rows.facts import IMPORTS
from compat.running.asynchrony import gather
from compat.running.backends import Options
from compat.running.check import Task
from compat.running.comparison import Base, Comparison
from compat.running.environments import LockedStack
from compat.running.progress import Progress
from compat.running.run import open_run
from compat.trying import coverage, definitions, hardware, known_breaks
from compat.trying.answer import Answer
from compat.trying.bench import Bench
from compat.trying.commands import overstepped
from compat.trying.judging import Difference
from compat.trying.sides import Sides
from compat.trying.way_out import WayOut, furthest

# A break is shown as soon as its round ends. Each round also holds the tasks of those before it.
_ROUNDS: tuple[Callable[[Task], bool], ...] = (
    lambda task: task.check.compares == "project",
    lambda task: task.world == 1,
    lambda task: True,
)


@dataclass
class Trial:
    sides: Sides
    options: Options
    store: Store
    progress: Progress
    answer: Answer  # the caller's, so that an interrupt leaves it what was found so far
    on_news: Callable[[], None]

    async def run(self) -> None:
        sides, answer = self.sides, self.answer
        answer.moved = [move.name for move in sides.question.moves]
        answer.notes += sides.mine.notes
        with self.progress.shown(), self.progress.doing("locking the base and the candidate"):
            base = await asyncio.to_thread(sides.base)
            candidate = await self._candidate(base)
            self.on_news()
        if candidate is None:
            async with self._within_time_limit():
                if nearest := await furthest(sides, base, answer):
                    async with self._bench(base, nearest) as bench:
                        await bench.run_base(lambda task: True)
                        await WayOut(bench, answer).offer_if_it_works(nearest)
            return
        await asyncio.to_thread(self._read_wheels, base, candidate)
        if answer.changes:
            async with self._bench(base, candidate) as bench:
                await self._decide(bench, candidate)
        else:
            answer.untested = sides.not_installed(base)
            answer.doubts += sides.doubts(base, candidate)
        answer.warnings += [text for text in sides.staleness() if text not in answer.doubts]

    async def _candidate(self, base: Lock) -> Lock | None:
        sides, answer = self.sides, self.answer
        try:
            candidate = await asyncio.to_thread(sides.candidate, base)
        except Unresolvable as refusal:
            answer.refusal = str(refusal)
            answer.changes = await asyncio.to_thread(sides.as_asked, base)
            return None
        answer.changes = changes(base, candidate)
        chosen = {*sides.packages.matrix.named, *sides.mine.asked}
        answer.moved = answer.moved or in_order(answer.changes.keys() & chosen or answer.changes)
        return candidate

    def _read_wheels(self, base: Lock, candidate: Lock) -> None:
        """Add what the two locks' wheels tell without being run."""
        answer, question = self.answer, self.sides.question
        hardware.compare(base, candidate, question.gpu, answer)
        if question.tasks:
            wheels = [self.sides.wheel_of(definitions.PACKAGE, lock, "--tasks") for lock in (base, candidate)]
            definitions.compare(question.tasks, *wheels, answer=answer)

    @asynccontextmanager
    async def _bench(self, base: Lock, candidate: Lock) -> AsyncIterator[Bench]:
        sides = self.sides
        with self.progress.shown(), self.progress.doing("building what comes as source"):
            named = await asyncio.to_thread(sides.named, base, candidate)
            for lock in (base, candidate):
                await asyncio.to_thread(sides.installable, lock, is_base=lock is base)
            old = await asyncio.to_thread(sides.with_old_code, base.without(sides.left_out))
        comparison = Comparison(
            Base(sides.stack(old, named), old), sides.packages.root, is_trial=True, model=sides.question.model
        )
        options = self.options
        if options.device == "auto" and "cpu" in (base.build, candidate.build):  # that torch cannot use a GPU
            options = replace(options, device="cpu")
        async with open_run(sides.packages, options, self.store, self.progress, comparison=comparison) as run:
            self.answer.hardware, self.answer.locks["base"] = run.hardware.gpu or "CPU", old.path
            try:
                yield Bench(sides, run, self.store, self.progress, base, old, named)
            finally:
                self.answer.runs = run.engine.counts["ran"]

    @asynccontextmanager
    async def _within_time_limit(self) -> AsyncIterator[None]:
        """Give up a search that takes too long or meets an obstacle. The verdict stands without it."""
        seconds, why = self.sides.question.search_seconds, None
        ending = asyncio.get_running_loop().call_later(seconds, processes.end_all)
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            why = f"its {seconds:.0f} s ran out. Ask again to go on, or give it more with --search-time."
        except (MachineError, Unresolvable) as error:
            why = str(error)
        finally:
            ending.cancel()
        if why:
            self.answer.warnings.append(f"The search among the releases was not finished: {why}")

    async def _decide(self, bench: Bench, candidate: Lock) -> None:
        answer = self.answer
        self.progress.total = 2
        tested = await bench.locked(candidate)
        answer.locks["candidate"] = tested.lock.path
        for is_wanted in _ROUNDS:
            await gather([bench.run_base(is_wanted), bench.check(tested, is_wanted)])
            found = await bench.confirmed(tested, is_wanted)
            self._note_breaks(bench, tested, found)
            self.on_news()
        self.progress.finished = 2
        self._note_doubts(bench, tested, found)
        await asyncio.to_thread(self._ask_the_table, bench, tested, candidate)
        await self._note_remarks(bench, tested, found)
        self.on_news()
        way_out = WayOut(bench, answer)
        if self.sides.question.moves and answer.verdict != "broken":
            pins = {name: tested.lock.pins.get(name) for name in answer.changes}
            answer.overstepped = overstepped(pins, self.sides.mine, self.sides.projects)
            if answer.verdict == "good":
                answer.command = (await way_out.repair(candidate, candidate)).command
        if found.regressions:
            async with self._within_time_limit():
                await way_out.search(candidate, found)

    def _note_breaks(self, bench: Bench, tested: LockedStack, found: Difference) -> None:
        answer = self.answer
        smallest = {(cell.check, cell.part): each for cell, each in reversed(found.regressions.items())}
        answer.regressions = list(smallest.values())[::-1]
        answer.scores = list(found.scores.values())
        answer.to_change = bench.findings(tested, "certain", "maybe")

    def _note_doubts(self, bench: Bench, tested: LockedStack, found: Difference) -> None:
        sides, answer = self.sides, self.answer
        results, run = bench.results(tested), bench.run
        answer.doubts += found.doubts
        answer.doubts += [
            f"{each}. It may or may not be reached." for each in bench.findings(tested, "maybe")
        ]
        answer.doubts += [f"{each}." for each in bench.findings(tested, "unread")]
        answer.doubts += sides.doubts(bench.base, tested.lock)
        if sides.question.model:
            answer.doubts += coverage.doubts_about(sides.question.model.model, results)

        worked_before = [cell for cell, each in bench.baseline.results.items() if each.outcome == "pass"]
        answer.not_run = coverage.not_run(tested, results, worked_before)
        answer.untested = sides.not_installed(bench.base)
        for cell, each in results.items():
            if each.outcome == "skipped" and cell.check == IMPORTS and cell.part:
                answer.untested[cell.part] = each.failure.reason
        exercised: set[str] = set()
        # An import says too little of a package that a failing test of the user's may be about.
        failing = {
            name for cell in found.worked if results[cell].outcome == "fail" for name in results[cell].used
        }
        for cell in (*found.worked, *found.regressions):
            if cell.check == IMPORTS and cell.part in failing:
                continue
            check = run.checklist.checks[cell.check]
            exercised |= coverage.exercised(
                cell, results[cell], check, run.hardware.device, is_break=cell in found.regressions
            )
        wanted = coverage.main_packages().union(set(answer.moved).intersection(bench.named))
        for name in in_order(wanted.intersection(tested.lock.pins) - exercised):
            answer.untested.setdefault(name, coverage.why_not_exercised(name, results, answer.not_run))
        for name in in_order(wanted.intersection(answer.changes, answer.untested) - exercised):
            if answer.changes[name][1]:  # nothing can exercise one that is removed
                answer.doubts.append(f"{name} could not be tested here: {answer.untested[name]}")
        if not (found.worked or found.regressions or answer.doubts):
            answer.doubts.append("No check passes. Add a [[check]] that runs your code to compat.toml.")
        answer.doubts = list(dict.fromkeys(answer.doubts))

    def _ask_the_table(self, bench: Bench, tested: LockedStack, candidate: Lock) -> None:
        if coverage.main_packages().isdisjoint(candidate.pins):
            return
        matrix, answer = self.sides.packages.matrix, self.answer
        most_ranks = max(matrix.ranks) * max(matrix.nodes)
        reach = known_breaks.Reach(
            bench.results(tested), answer.not_run, bench.run.hardware.device, most_ranks
        )
        try:
            tables = Tables.load()
        except CompatError as error:
            answer.doubts.append(f"The table could not be asked about what was not run here: {error}")
            return
        answer.ruled_out += known_breaks.entered(
            bench.base, candidate, tables, self.sides.question.gpu.card, reach
        )

    async def _note_remarks(self, bench: Bench, tested: LockedStack, found: Difference) -> None:
        answer = self.answer
        passed = (cell.check for cell, each in bench.results(tested).items() if each.outcome == "pass")
        answer.passed = list(dict.fromkeys(passed))
        answer.already_failing = found.already_failing
        base = await bench.locked(bench.old)
        old, new = (row_of([each.record], self.store.evidence).row for each in (base, tested))
        answer.warnings += [text for text in new.get("warnings", ()) if text not in old.get("warnings", ())]
        answer.warnings += found.warnings
        answer.notes += [note for result in new["results"] for note in result.get("notes", ())]
        answer.notes += map(str, bench.findings(tested, "left-out"))
        commit, root = self.sides.commit, self.sides.packages.root
        for each in bench.findings(tested, "neither"):
            said = f"{each} (it works with neither lock)"
            if commit and not commit.had(root / each.file, None if each.cell else each.line):
                answer.to_change.append(each)
                answer.doubts.append(f"{each}. That line is new, and works with neither lock.")
            else:  # only where nothing but the lock moves is it sure to be an old fault
                (answer.notes if self.sides.question.moves else answer.warnings).append(said)

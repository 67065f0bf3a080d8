"""Runs the stacks that the frontier's planner asks for, a batch at a time, for as long as the budget lasts."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain

from tabulate import tabulate

from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.records.scopes import add_scopes
from compat.records.store import Store
from compat.running.budget import Budget
from compat.running.engine import Tested
from compat.running.progress import Progress
from compat.running.run import Run
from compat.search.frontier.frontier import Frontier
from compat.search.frontier.ledger import MapLedger, PairCoverage
from compat.search.frontier.planner import BATCH

_HOPELESS = 2 * BATCH  # stacks in a row without any verdict, after which the machine is taken to be at fault


@dataclass(frozen=True)
class MapCoverage:
    maps: Sequence[PairCoverage]
    stacks_not_started: int  # of the next round

    def document(self) -> dict[str, object]:
        good, bad, unknown = (sum(vars(each)[key] for each in self.maps) for key in ("good", "bad", "open"))
        totals = {"pairs": good + bad + unknown, "good": good, "bad": bad, "open": unknown}
        return totals | {"percent": _percent(good + bad, unknown), **asdict(self)}

    def __str__(self) -> str:
        lines = [
            [
                " and ".join(m.packages),
                m.python,
                m.good,
                m.bad,
                m.open,
                f"{_percent(m.good + m.bad, m.open):g}%",
            ]
            for m in self.maps
        ]
        headers = ["pairs of releases", "python", "good", "bad", "open", "mapped"]
        left = self.stacks_not_started
        ending = f"Stacks in the next round: {left}." if left else "Nothing is left to run."
        table = tabulate(lines, headers, disable_numparse=True)
        return f"{table}\nCoverage: {self.document()['percent']:g}% of the pairs of releases are mapped. {ending}"


def _percent(known: int, unknown: int) -> float:
    return 1000 * known // max(1, known + unknown) / 10


class AlongFrontier:
    """For `strategy = "frontier"`. With `stacks`, as from a plan or for a shard, it runs those and no further round."""

    def __init__(
        self, frontier: Frontier, store: Store, progress: Progress, stacks: Sequence[Stack] | None = None
    ) -> None:
        self._frontier = frontier
        self._store = store
        self._progress = progress
        self._stacks = stacks
        self._ledgers: list[MapLedger] = []
        self._tested: dict[str, Tested] = {}
        self._without_verdict = 0
        self._coverage: MapCoverage | None = None

    async def test(self, run: Run, budget: Budget) -> list[Tested]:
        await asyncio.to_thread(self._read_records, run)
        add_scopes(self._store.folder, (ledger.scope for ledger in self._ledgers))
        first, hindered = self._included() if self._stacks is None else self._stacks, self._hindered()
        run.engine.announce(first)
        await self._test_batch(run, budget, first)
        if self._stacks is None:
            await self._walk(run, budget)
            # Only now, or errors that come every time could use up the budget of every run.
            if retries := [stack for stack in hindered if stack.id not in self._tested]:
                await self._test_batch(run, budget, retries)
                await self._walk(run, budget)
        self._coverage = await asyncio.to_thread(self._measure)
        earlier = {name: each for ledger in self._ledgers for name, each in ledger.tested.items()}
        unreached = {
            stack.id: run.engine.as_recorded(stack) for stack in first if stack.id not in self._tested
        }
        return list(((earlier if self._stacks is None else {}) | unreached | self._tested).values())

    def next_round(self, run: Run, *, for_shards: bool = False) -> list[Stack]:
        """All the stacks that can be chosen before any of them has run.

        Shards may run on GPUs or in containers while the plan is made elsewhere, so their last run is the guide.
        """
        matrix, records = self._frontier.packages.matrix.path.name, chain(*self._store.stacks.values())
        ran = (record for record in records if record.matrix == matrix and record.state == "locked")
        last = max(ran, key=lambda record: record.time, default=None) if for_shards else None
        self._read_records(run, last if last and run.engine.is_from_another_machine(last) else None)
        if self._store.stacks:
            for line in (f"From the records in {self._store.folder}:", *str(self._measure()).splitlines()):
                self._progress.say(line)
        wanted = (stack for ledger in self._ledgers for stack in ledger.next_stacks(None))
        return _unique([*self._included(), *wanted, *self._hindered()])

    def summary(self) -> Mapping[str, object]:
        return {"coverage": self._coverage.document()} if self._coverage else {}

    def remark(self) -> str | None:
        return f"\n{self._coverage}" if self._coverage and self._coverage.maps else None

    def _read_records(self, run: Run, like: StackRecord | None = None) -> None:
        self._ledgers = [MapLedger(area, run, self._store, like) for area in self._frontier.maps]

    def _included(self) -> list[Stack]:
        return sorted(self._frontier.included, key=lambda stack: not stack.required)

    def _hindered(self) -> list[Stack]:
        return [stack for ledger in self._ledgers for stack in ledger.hindered()]

    async def _walk(self, run: Run, budget: Budget) -> None:
        for ledger in self._ledgers:
            self._without_verdict = 0
            while not budget.is_spent and (stacks := await asyncio.to_thread(ledger.next_stacks, BATCH)):
                await self._test_batch(run, budget, stacks)
                if self._without_verdict >= _HOPELESS:
                    self._progress.say(f"Stopping: the last {self._without_verdict} stacks ended in errors.")
                    break

    async def _test_batch(self, run: Run, budget: Budget, stacks: Sequence[Stack]) -> None:
        async def test(stack: Stack) -> None:
            tested = await run.engine.test_and_count(stack, self._checks(stack))
            self._note(tested)
            is_void = tested.was_hindered and tested.row["status"] == "untested"
            is_void &= all(result["outcome"] != "pass" for result in tested.row["results"])
            self._without_verdict = self._without_verdict + 1 if is_void else 0

        self._progress.expect(stacks)
        # Two at once, so that one is installed while the other runs. More would only overrun a budget.
        await budget.spend(stacks, test, run.width if budget.is_limited else 2 * run.width)

    def _checks(self, stack: Stack) -> Collection[str] | None:
        """They follow from the stack alone, so a plan need not list them."""
        if any(stack.id == each.id for each in self._frontier.included):
            return None
        return next((ledger.checks(stack) for ledger in self._ledgers if ledger.holds(stack)), None)

    def _note(self, tested: Tested) -> None:
        self._tested[tested.stack.id] = tested
        for ledger in self._ledgers:
            ledger.note(tested)

    def _measure(self) -> MapCoverage:
        left = sum(len(ledger.next_stacks(None)) for ledger in self._ledgers) + len(self._hindered())
        return MapCoverage([each for ledger in self._ledgers for each in ledger.coverage()], left)


def _unique(stacks: Sequence[Stack]) -> list[Stack]:
    first: dict[str, Stack] = {}
    for stack in stacks:
        first.setdefault(stack.id, stack)
    return list(first.values())

"""Tests stacks round after round, those that cover the most pairs first, for as long as the budget lasts."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from compat.planning.stack import Stack
from compat.records.store import Store
from compat.running.budget import Budget
from compat.running.cost import cost
from compat.running.engine import Tested
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import Run
from compat.search.pairwise.ledger import Ledger, Pairwise
from compat.search.pairwise.rounds import Coverage


class ByCoverage:
    """For `strategy = "pairwise"`, and for a fixed plan that `--budget` may cut short."""

    def __init__(
        self,
        packages: Packages,
        store: Store,
        progress: Progress,
        stacks: Sequence[Stack],
        pairwise: Pairwise | None,
    ) -> None:
        self._packages = packages
        self._store = store
        self._progress = progress
        self._stacks = stacks
        self._pairwise = pairwise
        self._coverage: Coverage | None = None

    async def test(self, run: Run, budget: Budget) -> list[Tested]:
        """A stack that the budget did not reach keeps the row that it had."""
        engine, ledger = run.engine, self._ledger(run)
        planned: dict[str, Stack] = {}
        tested: dict[str, Tested] = {}

        async def test(stack: Stack) -> None:
            tested[stack.id] = await engine.test_and_count(stack)
            ledger.note(stack, tested[stack.id].row)

        stacks = await asyncio.to_thread(ledger.first_round)
        self._progress.say(str(cost(stacks, run.checklist)))
        while stacks:
            engine.announce(stacks)
            planned |= {stack.id: stack for stack in stacks}
            self._progress.expect(stacks)
            if budget.is_limited:  # starting more stacks than the executor can serve would only overrun it
                await budget.spend(ledger.by_information(stacks), test, run.width)
            else:
                await budget.spend(stacks, test, len(stacks))
            if budget.is_spent:
                break
            stacks = [
                stack for stack in await asyncio.to_thread(ledger.next_round) if stack.id not in planned
            ]
            if stacks:
                self._progress.say(f"{len(stacks)} more stacks, for the pairs that failed stacks left open.")
        left = sum(not ledger.is_settled(stack) for stack in planned.values())
        self._coverage = replace(await asyncio.to_thread(ledger.coverage), stacks_not_started=left)
        return [tested.get(name) or engine.as_recorded(stack) for name, stack in planned.items()]

    def still_to_run(self, run: Run) -> list[Stack]:
        ledger = self._ledger(run)
        self._progress.say(f"From the records in {self._store.folder}. {ledger.coverage()}")
        return ledger.still_to_run()

    def summary(self) -> Mapping[str, object]:
        return {"coverage": asdict(self._coverage)} if self._coverage else {}

    def remark(self) -> str | None:
        return str(self._coverage) if self._coverage and self._coverage.pairs else None

    def _ledger(self, run: Run) -> Ledger:
        return Ledger(run.engine, self._store, self._packages.lock, self._stacks, self._pairwise)

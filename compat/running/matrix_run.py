"""`compat run`, from the planned stacks to the published table."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from compat.planning.stack import Stack
from compat.records.store import Store
from compat.rows.changes import Regression, regressions
from compat.rows.compiling import recorded_rows
from compat.rows.schema import Row
from compat.running.asynchrony import run_interruptibly
from compat.running.backends import Options
from compat.running.budget import Budget
from compat.running.cost import cost
from compat.running.engine import Engine, Tested
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import Run, open_run, publish_rows, published_if_interrupted


class Strategy(Protocol):
    """Chooses the stacks of a run, and has the engine test them."""

    async def test(self, run: Run, budget: Budget) -> list[Tested]: ...

    def summary(self) -> Mapping[str, object]:
        """Return further keys for `--json`."""

    def remark(self) -> str | None:
        """Return a line to print below the table."""


@dataclass(frozen=True)
class EveryStack:
    """The plain strategy: the planned stacks, all at once."""

    stacks: Sequence[Stack]
    progress: Progress

    async def test(self, run: Run, budget: Budget) -> list[Tested]:
        self.progress.say(str(cost(self.stacks, run.checklist)))
        return await run.engine.test_all(self.stacks)

    def summary(self) -> Mapping[str, object]:
        return {}

    def remark(self) -> None:
        return None


# Takes the tested stacks, and gives them back with their repairs, and keys for `--json`.
Repairer = Callable[[Run, list[Tested], Budget], Awaitable[tuple[list[Tested], Mapping[str, object]]]]


@dataclass(frozen=True)
class RunResult:
    tested: list[Tested]
    rows: list[Row]  # of those stacks, as published
    regressions: list[Regression]
    summary: dict[str, object]


@dataclass(frozen=True)
class MatrixRun:
    packages: Packages
    options: Options
    store: Store
    progress: Progress
    strategy: Strategy
    announced: Sequence[Stack]  # get a row at once, even those that another shard will test
    seconds: float | None = None  # in which stacks may be started
    repair: Repairer | None = None
    push_to: str | None = None

    def __call__(self) -> RunResult:
        before = recorded_rows(self.store)
        with published_if_interrupted(self.store):
            tested, summary = run_interruptibly(self._test())
        rows = publish_rows(self.store, tested)
        return RunResult(tested, rows, regressions(before, rows), summary)

    async def _test(self) -> tuple[list[Tested], dict[str, object]]:
        progress, budget = self.progress, Budget(self.seconds)
        async with open_run(self.packages, self.options, self.store, progress) as run:
            engine = run.engine
            engine.announce(self.announced)
            tested = await self.strategy.test(run, budget)
            repairs: Mapping[str, object] = {}
            if self.repair:
                tested, repairs = await self.repair(run, tested, budget)
            if not budget.is_spent:
                await engine.follow_up()
            if not self.packages.fetched:  # there the project's files are only a copy of some
                # Stacks of other shards are spared too, since their own runs will answer for them.
                unreached = {each.stack.id for each in tested if not engine.outcomes(each.record)}
                planned = {stack.id for stack in (*self.announced, *(each.stack for each in tested))}
                engine.settled.withdraw_stale(spared=planned - unreached)
            tested = [_refreshed(each, engine) for each in tested]
            if self.push_to:
                from compat.running.pushing import push_good

                tested = await push_good(tested, self.push_to, run.runner, self.store, progress)
        counts = engine.counts
        controls = f" Controls on stacks that had passed: {counts['controls']}." if counts["controls"] else ""
        progress.say(f"{counts['ran']} checks ran, and {counts['reused']} results were reused.{controls}")
        seconds = {kind: round(spent, 1) for kind, spent in progress.seconds.items()}
        return tested, {**counts, "seconds": seconds, **repairs, **self.strategy.summary()}


def _refreshed(tested: Tested, engine: Engine) -> Tested:
    """Make the row again, since a follow-up may have changed it, or settled what the machine had left open."""
    now = engine.tested(tested.stack, tested.record)
    was_settled = tested.row["status"] == "untested" and now.row["status"] != "untested"
    return replace(now, was_hindered=now.was_hindered if was_settled else tested.was_hindered)

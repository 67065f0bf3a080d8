"""Runs the stacks that the frontier's planner asks for, a batch at a time, for as long as the budget lasts."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from tabulate import tabulate

from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.records.scopes import add_scopes
from compat.rows.compiling import pins_in
from compat.rows.schema import Row
from compat.running.asynchrony import Budget
from compat.running.engine import Tested
from compat.running.run import Result, Run
from compat.search.frontier.frontier import Frontier, MapArea
from compat.search.frontier.planner import BATCH, Planner, StackPins, by_torch

_HOPELESS = 2 * BATCH  # stacks in a row without any verdict, after which the machine is taken to be at fault


class _MapRows:
    """The rows on one Python's map, from the records and from this run."""

    def __init__(self, area: MapArea, run: Run, like: StackRecord | None) -> None:
        """With `like`, go by the machine that made that record, and not by this one."""
        self.area, self.survey, self._pins = (
            area,
            area.survey(run.checklist.checks.values()),
            pins_in(run.store),
        )
        self.tested: dict[str, Tested] = {}
        self._outdated: dict[str, Row] = {}  # that lack a result of today's checks
        self._last: list[StackPins] = []

        def is_comparable(record: StackRecord) -> bool:
            return record.conditions == like.conditions if like else run.engine.is_comparable(record)

        for record in run.engine.latest(is_comparable):
            if not self.holds(stack := record.as_stack()):
                continue
            checks = self.checks(stack)
            if _has_results_there(run, record, checks) if like else run.engine.has_results(record, checks):
                self.tested[stack.id] = run.engine.tested(stack, record)
            elif record.state == "locked":
                self._outdated[stack.id] = run.engine.tested(stack, record).row

    def holds(self, stack: Stack) -> bool:
        """Tell whether it is like the stacks of this map. A refusal counts whatever date it was found under."""
        like = self.area.stack(stack.packages)
        return stack.id in (like.id, replace(like, as_of="latest").id)

    def checks(self, stack: Stack) -> set[str] | None:
        """Return the checks of the pairs that are tried in stacks of these packages, or None for all checks."""
        here = (setup for setup in self.survey.setups if stack.packages.keys() == set(setup.packages))
        return {check for setup in here for check in setup.checks} or None

    def next_stacks(self, most: int | None) -> list[Stack]:
        self._last = by_torch(self.planner().next_stacks(most), self._last)
        return list(map(self.area.stack, self._last))

    def planner(self) -> Planner:
        outdated = [row for name, row in self._outdated.items() if name not in self.tested]
        rows = [*(each.row for each in self.tested.values()), *outdated]
        return Planner(self.survey, rows, self._pins, {row["id"] for row in outdated})


def _has_results_there(run: Run, record: StackRecord, checks: Collection[str] | None) -> bool:
    """Judge another machine's record. Which sizes it can run is not known here, so the record's count as all."""
    today, asked = run.checklist.checks, {name.partition("/")[0] for name in record.suite.checks}
    if record.state != "locked" or not asked.issuperset(checks or ()):
        return record.state == "unresolvable"
    is_current = all(s.check in today and today[s.check].slot(s.part).code == s.code for s in record.slots)
    return is_current and all(run.engine.results(record, slot) for slot in record.slots)


@dataclass
class AlongFrontier:
    """Chooses and tests the stacks of a matrix with `strategy = "frontier"`."""

    run: Run
    frontier: Frontier
    _maps: list[_MapRows] = field(default_factory=list)
    _tested: dict[str, Tested] = field(default_factory=dict)
    _without_verdict: int = 0

    async def test(self, budget: Budget, stacks: Sequence[Stack] | None) -> Result:
        """Test round after round. With `stacks`, as from a plan or for a shard, test those and no further round."""
        engine = self.run.engine
        await asyncio.to_thread(self._read_records)
        add_scopes(self.run.store.folder, (each.survey.scope(each.area.python) for each in self._maps))
        first, hindered = self.frontier.included if stacks is None else stacks, self._hindered()
        engine.announce(first)
        await self._test_batch(budget, first)
        found: dict[str, Tested] = {}
        if stacks is None:
            await self._walk(budget)
            # Only now, or errors that come every time could use up the budget of every run.
            if retries := [stack for stack in hindered if stack.id not in self._tested]:
                await self._test_batch(budget, retries)
                await self._walk(budget)
            found = {name: tested for each in self._maps for name, tested in each.tested.items()}
        coverage = await asyncio.to_thread(self._measure)
        found |= {stack.id: engine.as_recorded(stack) for stack in first if stack.id not in self._tested}
        remark = f"\n{_in_words(coverage)}" if self._maps else None
        return Result(list((found | self._tested).values()), {"coverage": coverage}, remark)

    def next_round(self, *, for_shards: bool) -> list[Stack]:
        """Return all the stacks that can be chosen before any of them has run.

        Shards may run on GPUs or in containers while the plan is made elsewhere, so their last run is the guide.
        """
        run, records = self.run, chain(*self.run.store.stacks.values())
        ran = (each for each in records if each.matrix == run.matrix.path.name and each.state == "locked")
        last = max(ran, key=lambda record: record.time, default=None) if for_shards else None
        self._read_records(last if last and run.engine.is_from_another_machine(last) else None)
        if run.store.stacks:
            run.progress.say(f"From the records in {run.store.folder}:")
            for line in _in_words(self._measure()).splitlines():
                run.progress.say(line)
        stacks: dict[str, Stack] = {}
        of_maps = (each.next_stacks(None) for each in self._maps)
        for stack in chain(self.frontier.included, *of_maps, self._hindered()):
            stacks.setdefault(stack.id, stack)
        return list(stacks.values())

    def _read_records(self, like: StackRecord | None = None) -> None:
        self._maps = [_MapRows(area, self.run, like) for area in self.frontier.maps]

    def _hindered(self) -> list[Stack]:
        """Return the stacks on which the machine kept some part from running."""
        tested = chain.from_iterable(each.tested.values() for each in self._maps)
        return [each.stack for each in tested if any(r["outcome"] == "error" for r in each.row["results"])]

    async def _walk(self, budget: Budget) -> None:
        for each in self._maps:
            self._without_verdict = 0
            while not budget.is_spent and (stacks := await asyncio.to_thread(each.next_stacks, BATCH)):
                await self._test_batch(budget, stacks)
                if self._without_verdict >= _HOPELESS:
                    self.run.progress.say(
                        f"Stopping: the last {self._without_verdict} stacks ended in errors."
                    )
                    break

    async def _test_batch(self, budget: Budget, stacks: Sequence[Stack]) -> None:
        run, included = self.run, {stack.id for stack in self.frontier.included}

        async def test(stack: Stack) -> None:
            maps = [each for each in self._maps if each.holds(stack)]
            # The checks follow from the stack alone, so a plan need not list them.
            checks = maps[0].checks(stack) if maps and stack.id not in included else None
            tested = self._tested[stack.id] = await run.engine.test_and_count(stack, checks)
            for each in maps:
                each.tested[stack.id] = tested
            has_pass = any(result["outcome"] == "pass" for result in tested.row["results"])
            is_void = tested.was_hindered and tested.row["status"] == "untested" and not has_pass
            self._without_verdict = self._without_verdict + 1 if is_void else 0

        self.run.progress.expect(stacks)
        # Two at once, so that one is installed while the other runs. More would only overrun a budget.
        await budget.spend(stacks, test, run.width if budget.is_limited else 2 * run.width)

    def _measure(self) -> dict[str, Any]:
        """Count the pairs of releases, as `coverage` of `--json`."""
        maps: list[dict[str, Any]] = []
        left = len(self._hindered())
        for each in self._maps:
            planner = each.planner()
            left += len(planner.next_stacks(None))
            for setup, found in planner.coverage():
                counts = {"good": found["g"], "bad": found["b"], "open": found["."]}
                maps.append({"packages": setup.pair, "python": each.area.python, **counts})
        totals = {key: sum(each[key] for each in maps) for key in ("good", "bad", "open")}
        more = {"percent": _percent(totals), "maps": maps, "stacks_not_started": left}
        return {"pairs": sum(totals.values()), **totals, **more}


def _percent(counts: Mapping[str, int]) -> float:
    known = counts["good"] + counts["bad"]
    return 1000 * known // max(1, known + counts["open"]) / 10


def _in_words(coverage: Mapping[str, Any]) -> str:
    keys, left = ["python", "good", "bad", "open"], coverage["stacks_not_started"]
    lines = [[" and ".join(m["packages"]), *map(m.get, keys), f"{_percent(m):g}%"] for m in coverage["maps"]]
    table = tabulate(lines, ["pairs of releases", *keys, "mapped"], disable_numparse=True)
    ending = f"Stacks in the next round: {left}." if left else "Nothing is left to run."
    return f"{table}\nCoverage: {coverage['percent']:g}% of the pairs of releases are mapped. {ending}"

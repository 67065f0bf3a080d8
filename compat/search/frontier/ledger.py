"""Keeps account of the rows on one Python's map, from the records and from this run, and plans the next stacks."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from compat.planning.stack import Stack
from compat.records.model import StackRecord
from compat.records.scopes import Scope
from compat.records.store import Store
from compat.rows.compiling import pins_in
from compat.rows.schema import Row
from compat.running.engine import Tested
from compat.running.run import Run
from compat.search.frontier.frontier import MapArea
from compat.search.frontier.planner import Planner, StackPins, by_torch
from compat.search.frontier.survey import Names, Survey, meetings, months_of


@dataclass(frozen=True)
class PairCoverage:
    """Counts of pairs of releases."""

    packages: Names
    python: str
    good: int
    bad: int
    open: int


class MapLedger:
    def __init__(self, area: MapArea, run: Run, store: Store, like: StackRecord | None = None) -> None:
        """With `like`, it goes by the machine that made that record, and not by this one."""
        self._area = area
        fixed = area.fixed.items()
        rules = [
            {axis: values for axis, values in rule.items() if axis in area.uploads}
            for rule in area.grid.rules
            if all(value in rule[axis] for axis, value in fixed if axis in rule)
        ]
        found = meetings(area.pairs, area.uploads, run.checklist.checks.values())
        self._survey = Survey(months_of(area.uploads), found, rules, area.declared)
        self._pins = pins_in(store)
        self._outdated: dict[str, Row] = {}  # that lack a result of today's checks
        self._last: list[StackPins] = []
        self.tested: dict[str, Tested] = {}
        for _, records in sorted(store.stacks.items()):
            alike = (
                r
                for r in records
                if (r.conditions == like.conditions if like else run.engine.is_comparable(r))
            )
            for record in list(alike)[-1:]:
                stack, has_results = record.as_stack(), _has_results_there if like else _has_results_here
                if self.holds(stack) and has_results(run, record, self.checks(stack)):
                    self.note(run.engine.tested(stack, record))
                elif self.holds(stack) and record.state == "locked":
                    self._outdated[stack.id] = run.engine.tested(stack, record).row

    @property
    def scope(self) -> Scope:
        return self._survey.scope(self._area.fixed["python"])

    def holds(self, stack: Stack) -> bool:
        """Whether it is like the stacks of this map. A refusal counts whatever date it was found under."""
        like = self._area.stack(stack.packages)
        return stack.id in (like.id, replace(like, as_of="latest").id)

    def checks(self, stack: Stack) -> set[str] | None:
        """Those of the pairs that meet in stacks of these packages. None, for all, if no pair does."""
        meeting_here = (m for m in self._survey.meetings if stack.packages.keys() == set(m.packages))
        return {check for meeting in meeting_here for check in meeting.checks} or None

    def note(self, tested: Tested) -> None:
        if self.holds(tested.stack):
            self.tested[tested.stack.id] = tested
            self._outdated.pop(tested.stack.id, None)

    def hindered(self) -> list[Stack]:
        """The stacks on which the machine kept some part from running."""
        erred = (t for t in self.tested.values() if any(r["outcome"] == "error" for r in t.row["results"]))
        return [each.stack for each in erred]

    def next_stacks(self, most: int | None) -> list[Stack]:
        self._last = by_torch(self._planner().next_stacks(most), self._last)
        return list(map(self._area.stack, self._last))

    def coverage(self) -> list[PairCoverage]:
        python, shares = self._area.fixed["python"], self._planner().coverage()
        return [
            PairCoverage(meeting.pair, python, each["g"], each["b"], each["."]) for meeting, each in shares
        ]

    def _planner(self) -> Planner:
        outdated = list(self._outdated.values())
        rows = [*(each.row for each in self.tested.values()), *outdated]
        return Planner(self._survey, rows, self._pins, {row["id"] for row in outdated})


def _has_results_here(run: Run, record: StackRecord, checks: Collection[str] | None) -> bool:
    return run.engine.has_results(record, checks)


def _has_results_there(run: Run, record: StackRecord, checks: Collection[str] | None) -> bool:
    """Which sizes another machine can run is not known here, so those of the record are taken to be all."""
    today = run.checklist.checks
    is_current = all(s.check in today and today[s.check].slot(s.part).code == s.code for s in record.slots)
    is_whole = record.state == "locked" and {name.partition("/")[0] for name in record.suite.checks} >= {
        *(checks or ())
    }
    has_run = is_whole and is_current and all(run.engine.results(record, slot) for slot in record.slots)
    return has_run or record.state == "unresolvable"

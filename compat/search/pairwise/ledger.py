"""Keeps account of the pairs of versions that stacks have covered, and plans the stacks for the rest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from compat.planning.expansion import Grid
from compat.planning.forms import DEFAULT
from compat.planning.pairwise import by_gain
from compat.planning.space import Choice, Pair, Rule, Space, breaks, pairs_of
from compat.planning.stack import Stack
from compat.records.store import Store
from compat.rows.build import row_of
from compat.rows.schema import Row
from compat.running.engine import Engine
from compat.search.pairwise.refusals import refused_part
from compat.search.pairwise.rounds import Coverage, Failed, Outcomes, PairEvidence, coverage


@dataclass(frozen=True)
class Pairwise:
    """A grid whose stacks may be chosen in the light of results."""

    space: Space
    grid: Grid  # gives a choice its extras and its date
    included: Sequence[Stack]


@dataclass(frozen=True)
class _Recorded:
    """What the output folder already says of a stack, for this run's workload and hardware."""

    stack: Stack
    row: Row
    is_current: bool  # testing the stack now would most likely find the same, with nothing to run


class Ledger:
    """`stacks` are those of a fixed plan; with `pairwise`, only the grid and its includes matter."""

    def __init__(
        self,
        engine: Engine,
        store: Store,
        lock: Callable[[Stack], object],
        stacks: Sequence[Stack],
        pairwise: Pairwise | None,
    ) -> None:
        self._engine = engine
        self._store = store
        self._lock = lock
        self._pairwise = pairwise
        self._stacks = stacks
        self._space = pairwise.space if pairwise else _space_around(stacks)
        self._refused: dict[str, Rule | None] = {}
        self._noted: dict[str, tuple[Stack, Row]] = {}

    @cached_property
    def _earlier(self) -> list[_Recorded]:
        ids = {stack.id for stack in self._stacks}
        counts = self._is_comparable if self._pairwise else lambda stack: stack.id in ids
        found = []
        for _, records in sorted(self._store.stacks.items()):
            for record in list(filter(self._engine.is_comparable, records))[-1:]:
                if counts(stack := record.as_stack()):
                    row = row_of([record], self._store.evidence).row
                    is_current = row["status"] != "untested" and self._engine.is_up_to_date(record)
                    found.append(_Recorded(stack, row, is_current))
        return found

    @cached_property
    def _current(self) -> dict[str, tuple[Stack, Row]]:
        return {each.stack.id: (each.stack, each.row) for each in self._earlier if each.is_current}

    @property
    def _rows(self) -> list[tuple[Stack, Row]]:
        return list((self._current | self._noted).values())

    def note(self, stack: Stack, row: Row) -> None:
        if not self._pairwise or self._is_comparable(stack):
            self._noted[stack.id] = (stack, row)

    def is_settled(self, stack: Stack) -> bool:
        return stack.id in self._noted or stack.id in self._current

    def first_round(self) -> list[Stack]:
        """With the settled stacks of the grid, which cost only a look at whether their locks have moved."""
        if not self._pairwise:
            return list(self._stacks)
        mine = [each for each in self._earlier if self._space.holds(self._choice(each.stack))]
        missing = self._space.pairs - self._covered(self._rows)
        stale = []
        # Stacks that were planned before are preferred to new ones, since their records may still serve.
        for status in ("good", "untested"):
            group = [each for each in mine if not each.is_current and each.row["status"] == status]
            order = by_gain([self._choice(each.stack) for each in group], missing)
            stale += [group[place] for place, gain in order if gain]
            missing = missing.difference(*(pairs_of(self._choice(each.stack)) for each in group))
        stale += [
            each for each in mine if not each.is_current and each.row["status"] not in ("good", "untested")
        ]
        new = self._next([*self._rows, *((each.stack, each.row) for each in stale)])
        recalled = [each.stack for each in (*stale, *(each for each in mine if each.is_current))]
        return list({stack.id: stack for stack in (*new, *recalled, *self._pairwise.included)}.values())

    def still_to_run(self) -> list[Stack]:
        includes = self._pairwise.included if self._pairwise else ()
        return [stack for stack in self.first_round() if stack in includes or not self.is_settled(stack)]

    def next_round(self) -> list[Stack]:
        return self._next(self._rows) if self._pairwise else []

    def by_information(self, stacks: Sequence[Stack]) -> list[Stack]:
        """Required stacks, then those that add the most pairs, and last those that are settled."""
        ordered = [stack for stack in stacks if stack.required]
        rest = [stack for stack in stacks if not stack.required and not self.is_settled(stack)]
        missing = self._pairs() - self._covered(self._rows)
        ordered += [rest[place] for place, _ in by_gain(list(map(self._choice, rest)), missing)]
        return ordered + [stack for stack in stacks if not stack.required and self.is_settled(stack)]

    def coverage(self) -> Coverage:
        return coverage(self._space, self._pairs(), self._outcomes(self._rows))

    def _next(self, rows: Iterable[tuple[Stack, Row]]) -> list[Stack]:
        assert self._pairwise
        choices = PairEvidence(self._space, self._outcomes(rows)).next_choices()
        return list(dict.fromkeys(map(self._pairwise.grid.stack, choices)))

    def _outcomes(self, rows: Iterable[tuple[Stack, Row]]) -> Outcomes:
        outcomes = Outcomes()
        for stack, row in sorted(rows, key=lambda each: each[0].id):
            choice = self._choice(stack)
            if row["status"] == "good":
                outcomes.good.append(choice)
            elif row["status"] == "untested":
                outcomes.aside.append(choice)
            else:
                failures = (failure for result in row["results"] for failure in result.get("failures", ()))
                outcomes.failed.append(Failed(choice, [failure["packages"] for failure in failures]))
            is_explained = any(breaks(choice, rule) for rule in outcomes.refused)
            if row["status"] == "unresolvable" and self._space.holds(choice) and not is_explained:
                outcomes.refused += filter(None, [self._refusal(stack)])
        return outcomes

    def _refusal(self, stack: Stack) -> Rule | None:
        if self._pairwise and stack.id not in self._refused:
            self._refused[stack.id] = refused_part(stack, self._lock)
        return self._refused.get(stack.id)

    def _pairs(self) -> frozenset[Pair]:
        if self._pairwise:
            return self._space.pairs
        return frozenset(pair for stack in self._stacks for pair in pairs_of(self._choice(stack)))

    def _covered(self, rows: Iterable[tuple[Stack, Row]]) -> set[Pair]:
        return {p for stack, row in rows if row["status"] == "good" for p in pairs_of(self._choice(stack))}

    def _choice(self, stack: Stack) -> Choice:
        return {axis: DEFAULT for axis in self._space.axes if axis in ("cuda", "nccl")} | stack.axes

    def _is_comparable(self, stack: Stack) -> bool:
        assert self._pairwise
        plain = self._pairwise.grid.stack(stack.axes)
        return (stack.extra, stack.as_of, stack.base) == (plain.extra, plain.as_of, plain.base)


def _space_around(stacks: Sequence[Stack]) -> Space:
    axes: dict[str, dict[str, None]] = {}
    for stack in stacks:
        for axis, version in stack.choices:
            axes.setdefault(axis, {})[version] = None
    for axis in axes.keys() & {"cuda", "nccl"}:
        if any(axis not in stack.axes for stack in stacks):
            axes[axis][DEFAULT] = None
    return Space({axis: list(versions) for axis, versions in axes.items()})

"""Few choices that cover the wanted pairs: built greedily, then shrunk by local search. Deterministic."""

import heapq
import random
from collections import Counter
from collections.abc import Iterable, Sequence

from compat.planning.space import Choice, Pair, Space, pairs_of

_WORK_LIMIT = 2_000_000  # cells that the local search may look at: counted, since a clock is not repeatable
_MOVES_FOR_A_ROW = 1500
_TABU_MOVES = 3


def cover(space: Space, wanted: Iterable[Pair] | None = None) -> list[Choice]:
    """Return allowed choices that hold every wanted pair that can occur (default: all), the fullest first."""
    pairs = sorted(space.pairs if wanted is None else (p for p in wanted if space.can_complete(dict(p))))
    if len(space.axes) == 1:
        return [dict(pair) for pair in pairs]
    if not pairs:
        return []
    array = _Array(space, pairs)
    array.fill()
    fewest = max(Counter((first[0], second[0]) for first, second in pairs).values())
    choices = [array.choice(row) for row in array.shrunk(fewest)]
    return [choices[place] for place, gain in by_gain(choices, pairs) if gain]


def by_gain(choices: Sequence[Choice], wanted: Iterable[Pair]) -> list[tuple[int, int]]:
    """Order the choices by the wanted pairs that each adds to those before it. Return places and counts."""
    missing = set(wanted)
    heap = [(-len(pairs_of(choice) & missing), place) for place, choice in enumerate(choices)]
    heapq.heapify(heap)
    order = []
    while heap:
        promised, place = heapq.heappop(heap)
        new = pairs_of(choices[place]) & missing
        if len(new) < -promised:
            heapq.heappush(heap, (-len(new), place))
        else:
            missing -= new
            order.append((place, len(new)))
    return order


class _Array:
    """A covering array. Values are numbered across all axes, and a row holds one number for each axis."""

    def __init__(self, space: Space, pairs: Sequence[Pair]) -> None:
        self._space = space
        self._axes = sorted(space.axes, key=lambda axis: (-len(space.axes[axis]), axis))
        self._values = [(axis, version) for axis in self._axes for version in space.axes[axis]]
        number = {value: n for n, value in enumerate(self._values)}
        self._columns = [[number[axis, version] for version in space.axes[axis]] for axis in self._axes]
        self._column_of = [place for place, column in enumerate(self._columns) for _ in column]
        # Rows that hold each pair. One that is not wanted starts at two, so it is never gained or lost.
        self._counts = [[2] * len(number) for _ in number]
        self._uncovered: dict[tuple[int, int], None] = {}  # a set that keeps its order
        for first, second in pairs:
            a, b = sorted((number[first], number[second]))
            self._counts[a][b] = self._counts[b][a] = 0
            self._uncovered[a, b] = None
        self._rows: list[list[int]] = []
        self._random = random.Random(0).random  # the one method whose sequence Python keeps stable
        self._work = 0

    def choice(self, row: Iterable[int]) -> dict[str, str]:
        return dict(self._values[value] for value in row)

    def fill(self) -> None:
        """Start a row from each pair that is still uncovered, and complete it greedily."""
        for seed in sorted(self._uncovered):
            if seed not in self._uncovered:
                continue
            row = list(seed)
            for place, column in enumerate(self._columns):
                if place not in (self._column_of[seed[0]], self._column_of[seed[1]]):
                    ranked = sorted(column, key=lambda value: self._gain(value, row), reverse=True)
                    row.append(next(v for v in ranked if self._space.can_complete(self.choice([*row, v]))))
            self._rows.append(sorted(row))
            self._count_row(self._rows[-1], 1)

    def _gain(self, value: int, row: Sequence[int]) -> tuple[int, int, float]:
        counts = self._counts[value]
        return [counts[other] for other in row].count(0), counts.count(0), self._random()

    def shrunk(self, fewest: int) -> list[list[int]]:
        """Drop the row that alone holds the fewest pairs and move those into other rows, while that succeeds."""
        while True:
            best = [list(row) for row in self._rows]
            if len(best) <= fewest or self._work > _WORK_LIMIT:
                return best
            self._work += len(best) * len(self._axes) ** 2 // 4
            least = min(
                self._rows, key=lambda row: sum([self._counts[a][b] for b in row].count(1) for a in row)
            )
            self._rows.remove(least)
            self._count_row(least, -1)
            if not self._cover_again():
                return best

    def _cover_again(self) -> bool:
        """Change single cells by tabu search, and tell whether every pair is covered again."""
        changed_at: dict[tuple[int, int], int] = {}
        for move in range(_MOVES_FOR_A_ROW):
            if not self._uncovered or self._work > _WORK_LIMIT:
                break
            a, b = list(self._uncovered)[int(self._random() * len(self._uncovered))]
            self._work += len(self._rows) + len(self._uncovered) // 8
            options = [
                (self._cost(row, new), self._random(), place, new)
                for kept, new in ((a, b), (b, a))
                for place, row in enumerate(self._rows)
                if row[self._column_of[kept]] == kept
                and changed_at.get((place, self._column_of[new]), -_TABU_MOVES) + _TABU_MOVES <= move
            ]
            anywhere = (0, 0.0, int(self._random() * len(self._rows)), a)
            for _, _, place, new in [*sorted(options), anywhere]:
                if self._change(self._rows[place], new):
                    changed_at[place, self._column_of[new]] = move
                    break
        return not self._uncovered

    def _cost(self, row: Sequence[int], new: int) -> int:
        self._work += len(row)
        before, after = self._counts[row[self._column_of[new]]], self._counts[new]
        return [before[other] for other in row].count(1) - [after[other] for other in row].count(0)

    def _change(self, row: list[int], new: int) -> bool:
        column = self._column_of[new]
        if self._space.rules and not self._space.allows(self.choice([*row, new]), self._axes[column]):
            return False
        old, row[column] = row[column], new
        for other in row:
            if other != new:
                self._count(old, other, -1)
                self._count(new, other, 1)
        return True

    def _count_row(self, row: Sequence[int], step: int) -> None:
        for place, a in enumerate(row):
            for b in row[place + 1 :]:
                self._count(a, b, step)

    def _count(self, a: int, b: int, step: int) -> None:
        self._counts[a][b] = self._counts[b][a] = count = self._counts[a][b] + step
        pair = (a, b) if a < b else (b, a)
        if count:
            self._uncovered.pop(pair, None)
        else:
            self._uncovered[pair] = None

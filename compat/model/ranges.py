"""Finds the fewest version ranges that hold the failures of one error, and no pass."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from compat.model.runs import Box, Point, Runs, hull, members, union

# The cheapest description of the failures wins.
_RANGE_COST = {1: 2, 2: 3, 3: 5}  # by its number of packages
MOST_PACKAGES = max(_RANGE_COST)
_UNEXPLAINED = 6  # for a failure that has the same releases as a pass, so that no range can hold it


@dataclass(frozen=True)
class PartRuns:
    """The stacks in which one part gave the error, and those in which it passed."""

    failed: int
    passed: int


@dataclass(frozen=True)
class FoundRange:
    box: Box
    outcomes: tuple[PartRuns, ...]  # of the parts that it stops

    @property
    def failed(self) -> int:
        return union(each.failed for each in self.outcomes)

    @property
    def passed(self) -> int:
        return union(each.passed for each in self.outcomes)


class FailingCheck(NamedTuple):
    """The parts of one check that gave the error."""

    parts: Sequence[PartRuns]
    # What it costs to name each package that may be at fault. For a blamed one, what it costs to leave it out.
    prices: Mapping[str, float]


class RangeFinder:
    def __init__(self, runs: Runs, points: Sequence[Point]) -> None:
        self._runs = runs
        self._points = points

    def find(
        self, checks: Sequence[FailingCheck], blamed: Collection[str], lacking: Collection[str]
    ) -> list[FoundRange]:
        """Return the cheapest ranges for one error. Each check gets its own packages, since it loads its own."""
        found, needed = list[FoundRange](), set(blamed)
        for parts, prices in sorted(checks, key=lambda check: -check.parts[0].failed.bit_count()):
            # A range that a check with more failures has shown may well explain this one's too.
            if box := next((each.box for each in found if self._explains(each.box, parts)), None):
                found += [FoundRange(box, (part,)) for part in parts]
                continue
            cheapest = self._cheapest_packages(parts, prices, blamed)
            # Where the runs cannot tell two packages apart, naming both claims less.
            tied = tuple(dict.fromkeys(name for names in cheapest for name in names))
            if len(cheapest) > 1 and len(tied) <= MOST_PACKAGES:
                cheapest = [tied]
                needed.update(tied)
            for names in cheapest[:1]:
                found += [FoundRange(box, (part,)) for part in parts for box in self._cover(names, part)[1]]
        narrow = self._merged(found)
        general = self._merged([self._generalised(each, needed) for each in narrow])
        return [self._continued(each, lacking) for each in self._sufficient(general)]

    def _explains(self, box: Box, parts: Sequence[PartRuns]) -> bool:
        inside = self._runs.inside(box)
        return not any(part.failed & ~inside or part.passed & inside for part in parts)

    def _cheapest_packages(
        self, parts: Sequence[PartRuns], prices: Mapping[str, float], blamed: Collection[str]
    ) -> list[tuple[str, ...]]:
        """Return the sets of packages whose ranges describe the failures most cheaply."""
        lowest, best = float("inf"), list[tuple[str, ...]]()
        for names in _subsets(prices):
            cost = len(parts) * sum(
                price for name, price in prices.items() if (name in names) != (name in blamed)
            )
            for part in parts:
                if cost <= lowest:
                    cost += self._cover(names, part, lowest - cost)[0]
            if cost < lowest:
                lowest, best = cost, [names]
            elif cost == lowest:
                best.append(names)
        return best

    def _continued(self, found: FoundRange, lacking: Collection[str]) -> FoundRange:
        """Let a range run to the newest release of a package that lacks something, unless a pass says otherwise.

        A name that transformers has removed does not come back.
        """
        box = found.box
        for name in box.keys() & lacking:
            if len(box) > 1 and box[name][0]:
                newest = self._runs.last(name)
                box = self._joined(box, {**box, name: (newest, newest)}, found.passed) or box
        return FoundRange(box, found.outcomes)

    def _boxes(self, names: Sequence[str], stacks: int) -> list[Box]:
        distinct = {tuple(self._points[number][name] for name in names) for number in members(stacks)}
        return [{name: (at, at) for name, at in zip(names, each, strict=True)} for each in sorted(distinct)]

    def _joined(self, one: Box, other: Box, passed: int) -> Box | None:
        """Return the box around both, unless it would hold a pass or mix a package's absence with its releases."""
        if one.keys() != other.keys() or any((one[name][0] == 0) != (other[name][0] == 0) for name in one):
            return None
        wider = hull(one, other)
        return None if self._runs.inside(wider, passed) else wider

    def _cover(
        self, names: Sequence[str], part: PartRuns, budget: float = float("inf")
    ) -> tuple[int, list[Box]]:
        """Return boxes in these packages that hold a part's failures and no pass, after what they cost."""
        cost, boxes = 0, list[Box]()
        for point in self._boxes(names, part.failed):
            for number, box in enumerate(boxes):
                if wider := self._joined(box, point, part.passed):
                    boxes[number] = wider
                    break
            else:
                if self._runs.inside(point, part.passed):
                    cost += _UNEXPLAINED * self._runs.inside(point, part.failed).bit_count()
                else:
                    cost += _RANGE_COST[len(names)]
                    boxes.append(point)
                if cost > budget:
                    break
        return cost, boxes

    def _merged(self, found: Sequence[FoundRange]) -> list[FoundRange]:
        """Join the ranges of different parts, and stretch each over every failure that it can hold."""
        merged: list[FoundRange] = []
        for each in sorted(found, key=lambda each: -self._runs.inside(each.box, each.failed).bit_count()):
            for number, other in enumerate(merged):
                if wider := self._joined(other.box, each.box, other.passed | each.passed):
                    merged[number] = FoundRange(
                        wider, tuple(dict.fromkeys((*other.outcomes, *each.outcomes)))
                    )
                    break
            else:
                merged.append(each)
        return list(map(self._stretched, merged))

    def _stretched(self, found: FoundRange) -> FoundRange:
        box, passed = found.box, found.passed
        for point in self._boxes(list(box), found.failed):
            box = self._joined(box, point, passed) or box
        return FoundRange(box, found.outcomes)

    def _generalised(self, found: FoundRange, needed: Collection[str]) -> FoundRange:
        """Drop each package that the failures span several releases of, and that the range can do without."""
        box = found.box
        for name, (first, last) in found.box.items():
            without = {other: ends for other, ends in box.items() if other != name}
            is_droppable = name not in needed and first != last
            if is_droppable and without and not self._runs.inside(without, found.passed):
                box = without
        return FoundRange(box, found.outcomes)

    def _sufficient(self, found: Sequence[FoundRange]) -> list[FoundRange]:
        """Drop each range whose failures the others hold too."""
        kept = list(found)
        for each in reversed(found):
            others = [other for other in kept if other is not each]
            if all(self._is_held(each.box, part, others) for part in each.outcomes):
                kept = others
        return kept

    def _is_held(self, box: Box, part: PartRuns, others: Sequence[FoundRange]) -> bool:
        held = union(self._runs.inside(other.box) for other in others if part in other.outcomes)
        return not self._runs.inside(box, part.failed) & ~held


def _subsets(names: Iterable[str]) -> Iterator[tuple[str, ...]]:
    for size in range(1, MOST_PACKAGES + 1):
        yield from combinations(names, size)

"""Ranges of releases of a few packages, and how they are fitted to the bad ground of a map. Pure geometry."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod

from compat.table.pair_map import MapPoint, MapSide, span

Box = dict[str, tuple[int, int]]  # for each package, the numbers of the first and last release
Stacks = Sequence[Mapping[str, int]]  # releases, by number

_OLDER, _NEWER, EITHER = (-1,), (1,), (-1, 1)


def holds_any(box: Box, stacks: Stacks) -> bool:
    return any(
        all(first <= stack.get(name, -1) <= last for name, (first, last) in box.items()) for stack in stacks
    )


def is_within(inner: Box, outer: Box) -> bool:
    return all(
        name in inner and first <= inner[name][0] and inner[name][1] <= last
        for name, (first, last) in outer.items()
    )


def meets(one: Box, other: Box) -> bool:
    """Of two boxes of the same packages."""
    return all(first <= other[name][1] and other[name][0] <= last for name, (first, last) in one.items())


def outwards(side: MapSide, x: int, y: int) -> tuple[Sequence[int], Sequence[int]]:
    """The directions in which the two releases move further apart. Inside the band there is no such direction."""
    if y < side.oldest[x] and y <= side.newest[x]:
        return _NEWER, _OLDER
    if y > side.newest[x] and y >= side.oldest[x]:
        return _OLDER, _NEWER
    return EITHER, EITHER


def grown(
    bad: Sequence[int], point: MapPoint, ways: tuple[Sequence[int], Sequence[int]], partners: int
) -> list[tuple[int, int]]:
    """The larger of the two rectangles of bad ground that come of growing one way first, or the other."""

    def is_bad(box: Sequence[Sequence[int]]) -> bool:
        (x, last_x), (y, last_y) = box
        is_on_map = min(x, y) >= 0 and last_x < len(bad) and last_y < partners
        return is_on_map and not any(span(y, last_y) & ~mask for mask in bad[x : last_x + 1])

    def grow(order: Sequence[int]) -> list[tuple[int, int]]:
        box = [[each, each] for each in point]
        for side in order:
            for step in ways[side]:
                while is_bad(box):
                    box[side][step > 0] += step
                box[side][step > 0] -= step
        return [(first, last) for first, last in box]

    return max(map(grow, ((0, 1), (1, 0))), key=area)


def area(spans: Iterable[tuple[int, int]]) -> int:
    return prod(last - first + 1 for first, last in spans)


def trimmed(box: Box, seen: Stacks, others: Sequence[Box]) -> Box:
    """Without the releases at its ends that none of `seen` has, and that the `others` cover entirely."""

    def is_spare(line: Box) -> bool:
        near = [each for each in others if meets(line, each)]
        points = product(*(range(first, last + 1) for first, last in line.values()))
        stacks = ([dict(zip(line, point, strict=True))] for point in points)
        return not holds_any(line, seen) and all(any(holds_any(o, stack) for o in near) for stack in stacks)

    box = dict(box)
    for name, step in product(box, EITHER):
        ends = list(box[name])
        while ends[0] < ends[1] and is_spare(box | {name: (ends[step > 0], ends[step > 0])}):
            ends[step > 0] -= step
        box[name] = ends[0], ends[1]
    return box

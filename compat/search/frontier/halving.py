"""Chooses the pairs of releases whose results would settle the most of a map. Pure.

A result speaks for the two quadrants in which one package is newer and the other older: a pass for the quadrant towards
the other passes, and a failure for the one away from them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import product

Point = tuple[int, int]  # a release of each of the two packages, counted from the oldest


def halving(letters: Mapping[Point, str], can_run: Callable[[Point], bool]) -> Iterator[Point]:
    """Return points that can be run together, since none is likely to settle another. The most telling come first.

    The letters are those of a map's `Layer`.
    """
    good = {point for point, letter in letters.items() if letter in "Gg"}
    areas = _areas(_unsettled(letters))
    while areas:
        areas.sort(key=len)
        area = areas.pop()
        touches_good = any(near in good for point in area for near in _beside(point))
        scores = _balances(area) if touches_good else _distances_from_middle(area)
        best = next(filter(can_run, sorted(area, key=lambda point: (-scores[point], point))), None)
        if best:
            yield best
            areas += _areas({(x, y) for x, y in area if (x - best[0]) * (y - best[1]) > 0})


def across(width: int, height: int) -> list[Point]:
    """Return points on the line between the two far corners, which crosses any band: the middle, then ever closer."""
    shares = [number / 2**depth for depth in range(1, 6) for number in range(1, 2**depth, 2)]
    points = ((round(share * (width - 1)), round((1 - share) * (height - 1))) for share in (*shares, 0, 1))
    return list(dict.fromkeys(points))


def _unsettled(letters: Mapping[Point, str]) -> set[Point]:
    """Return what is unknown, and the corners of known breaks that reach beyond their failures."""
    found = {point for point, letter in letters.items() if letter == "."}
    for area in _areas({point for point, letter in letters.items() if letter in "Bb"}):
        one, other = _in_quadrants({point for point in area if letters[point] == "B"}, area)
        found.update(point for point in area if bool(one[point]) != bool(other[point]))
    return found


def _beside(point: Point) -> list[Point]:
    x, y = point
    return [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]


def _areas(points: set[Point]) -> list[set[Point]]:
    """Split the points into areas that hang together."""
    areas, left = [], set(points)
    for start in sorted(points):
        area, reached = set[Point](), {start} & left
        while reached:
            area |= reached
            left -= reached
            reached = {near for point in reached for near in _beside(point)} & left
        if area:
            areas.append(area)
    return areas


def _distances_from_middle(area: Collection[Point]) -> dict[Point, float]:
    """Away from every pass a failure is likely, and the outermost one stretches a known break the most."""
    middle = sum(x - y for x, y in area) / len(area)
    return {(x, y): abs(x - y - middle) for x, y in area}


def _balances(area: Collection[Point]) -> dict[Point, float]:
    """Score highest the point that has much of the area in both of its quadrants."""
    one, other = _in_quadrants(area, area)
    return {point: one[point] * other[point] for point in area}


def _in_quadrants(counted: Collection[Point], area: Collection[Point]) -> list[dict[Point, int]]:
    """Return for each of the two quadrants how many of `counted` lie in it, as seen from each point of the area."""
    xs, ys = (range(min(each), max(each) + 1) for each in zip(*area, strict=True))
    found = []
    for rows, columns in ((xs, ys[::-1]), (xs[::-1], ys)):
        counts: dict[Point, int] = {}
        for x, y in product(rows, columns):
            u, v = x - rows.step, y - columns.step
            before = counts.get((u, y), 0) + counts.get((x, v), 0) - counts.get((u, v), 0)
            counts[x, y] = before + ((x, y) in counted)
        found.append(counts)
    return found

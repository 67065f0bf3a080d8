"""Which pairs of releases to try next on the map of two packages. Pure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

from compat.table.pair_map import (
    MOST_TRIES,
    MapPoint,
    MapSide,
    Marks,
    PairMap,
    ends_of,
    mask_of,
    members,
    span,
)

_NEAR = 2  # releases
_REACH = 3  # months: a pair at the edge of good ground is not run if one this close to it has passed
_HUNT = 32  # pairs, of two packages that have not yet worked together at all


@dataclass(frozen=True)
class Timeline:
    """The releases of one package, by their numbers on the map."""

    allowed: int  # those that the matrix lists
    months: Sequence[float]  # when each came out


def cautious(marks: Marks, blocked: Iterable[MapPoint] = ()) -> Marks:
    """For planning, what gave no verdict counts as a failure: the walk then goes along its edge and not through it.

    One error may be chance, so errors count only where they lie close together.
    """
    lasting = {
        (x, y)
        for x, y in marks.mishaps
        if sum(abs(x - u) <= _NEAR and abs(y - v) <= _NEAR for u, v in marks.mishaps) > 1
    }
    return replace(marks, failures=marks.failures.union(marks.unclear, marks.skips, lasting, blocked))


def hunt(first: Timeline, second: Timeline) -> list[MapPoint]:
    """Across the grid from corner to corner, which crosses any band: the middle first, then ever closer."""
    xs, ys = list(members(first.allowed)), list(members(second.allowed))[::-1]
    shares = [n / 2**depth for depth in range(1, _HUNT.bit_length()) for n in range(1, 2**depth, 2)]
    points = ((xs[round(s * (len(xs) - 1))], ys[round(s * (len(ys) - 1))]) for s in (*shares, 0, 1))
    return list(dict.fromkeys(points))


class Walk:
    def __init__(self, found: PairMap, first: Timeline, second: Timeline, uses: Sequence[bool]) -> None:
        """`uses` says, for each of the two packages, whether it is built on the other."""
        self._map = found
        self._uses = uses
        self._lines = first, second
        self._tried = found.marks.passes | found.marks.failures | found.marks.refusals | found.marks.mishaps
        self._open = [second.allowed & ~good & ~bad for good, bad in zip(found.good, found.bad, strict=True)]
        for x, y in self._tried:
            self._open[x] &= ~(1 << y)

    def next_points(self, *, patches: bool) -> list[MapPoint]:
        """Points that can be tried together. Without `patches`, boundaries are narrowed only to adjacent series."""
        first, second = self._map.first, self._map.second
        points = (
            self._first_runs()
            or self._halvings(first.proven, second.proven)
            or self._second_runs(False)
            or self._long_edges()
        )
        if points or not patches:
            return points
        # Most changes come with a series' first release.
        starts = [each.proven | _series_ends(each, line, 0) for each, line, _, _ in self._sides()]
        return (
            self._second_runs(True)
            or self._halvings(starts[0] & ~first.doubted, starts[1] & ~second.doubted)
            or self._halvings(~first.doubted, ~second.doubted)
            or self._far_corners()
            or self._patched_releases()
        )

    def _sides(self) -> Iterator[tuple[MapSide, Timeline, Timeline, Callable[[int, int], MapPoint]]]:
        """Each package, with its line, its partner's, and the point of one of its releases and a partner."""
        yield self._map.first, self._lines[0], self._lines[1], lambda own, partner: (own, partner)
        yield self._map.second, self._lines[1], self._lines[0], lambda own, partner: (partner, own)

    def _first_runs(self) -> list[MapPoint]:
        """Of each series that has not been run near the band: as far from its partner as its neighbour is."""
        for releases, line, other, point in self._sides():
            proven, points = list(members(releases.proven)), []
            for x in members(_series_ends(releases, line, -1) & releases.unseen & ~releases.dead):
                if releases.failed[x] & releases.plausible(x) or len(self._tries(x, point)) > 1:
                    continue
                near = min(proven, key=lambda each: abs(each - x))
                if len(set(releases.series[min(near, x) : max(near, x)])) > _NEAR:
                    continue  # too far to guess, until the walk comes closer
                passed = list(members(releases.passed[near]))
                month = (other.months[passed[0]] + other.months[passed[-1]]) / 2
                month += line.months[x] - line.months[near]
                partners = [y for y in members(other.allowed) if self._is_open(point(x, y))]
                # With a partner that has not passed either, a failure would have no owner.
                partners = [y for y in partners if releases.proven_partners >> y & 1] or partners
                if partners:
                    points.append(point(x, min(partners, key=lambda y: abs(other.months[y] - month))))
            if points:
                return points
        return []

    def _second_runs(self, patches: bool) -> list[MapPoint]:
        """Of the releases that have not passed: where they most likely would, then far from where they failed."""
        points = []
        for releases, line, other, point in self._sides():
            wanted = line.allowed & releases.doubted & ~releases.dead
            ends = _series_ends(releases, line, -1)
            if patches:
                ends |= _series_ends(releases, line, 0) | mask_of(
                    x for x in members(wanted) if releases.failed[x]
                )
            else:
                wanted &= ends & releases.unseen
            tries = {x: self._next_partner(releases, x, other, point) for x in members(wanted)}
            left = {x: y for x, y in tries.items() if y is not None}
            left = {x: y for x, y in left.items() if ends >> x & 1} or left
            # Of adjacent ones only the nearest to a pass, since its result changes what the others need.
            for x in _nearest_of_each_stretch(left, releases.proven):
                points.append(point(x, left[x]))
        return points

    def _next_partner(
        self, releases: MapSide, x: int, other: Timeline, point: Callable[[int, int], MapPoint]
    ) -> int | None:
        tried = self._tries(x, point)
        partners = [y for y in members(other.allowed & releases.plausible(x)) if self._is_open(point(x, y))]
        if not partners or sum(releases.plausible(x) >> y & 1 for y in tried) >= MOST_TRIES:
            return None
        choices = (ends_of(releases.likeliest(x)), ends_of(releases.plausible(x)))
        ends = next(filter(None, ([y for y in members(each) if y in partners] for each in choices)), None)
        return max(ends or partners, key=lambda y: min((abs(y - each) for each in tried), default=0))

    def _halvings(self, firsts: int, seconds: int) -> list[MapPoint]:
        """The middle of each open area of the map: below the band, above it, and around its holes."""
        releases = self._map.first
        points: list[MapPoint] = []
        failures = self._map.marks.failures | self._map.marks.refusals
        numbers = list(members(self._lines[0].allowed & firsts))
        below = [span(0, min(releases.oldest[x] - 1, releases.newest[x])) for x in range(releases.size)]
        above = [
            span(max(releases.newest[x] + 1, releases.oldest[x]), releases.partners - 1)
            for x in range(releases.size)
        ]
        for side in (below, above, releases.inside):
            areas: list[list[tuple[int, int]]] = []
            for x in numbers:
                if mask := self._open[x] & seconds & side[x]:
                    if not areas or not areas[-1][-1][1] & mask:
                        areas.append([])
                    areas[-1].append((x, mask))
            # Many pairs never clash, and one pass at the far end then settles what halving would take ten for.
            is_clear = side is not releases.inside and not any(side[x] >> y & 1 for x, y in failures)
            points += (_far_end(area, side is below) if is_clear else _middle(area) for area in areas)
        return points

    def _long_edges(self) -> list[MapPoint]:
        """Releases in the middle may use what neither older nor newer ones do, so two distant passes mislead.

        About every half year, a release is therefore run with the oldest and the newest partner that it should suit.
        """
        points: list[MapPoint] = []
        for uses, (releases, line, other, point) in zip(self._uses, self._sides(), strict=True):
            owns = members(line.allowed if uses else 0)
            suiting = {x: [y for y in members(other.allowed) if self._is_good(point(x, y))] for x in owns}
            passes = [(x, y) for x in members(releases.proven) for y in members(releases.passed[x])]
            for end, outwards in ((0, -1), (-1, 1)):
                edge = [(x, partners[end]) for x, partners in suiting.items() if partners]
                near_a_pass = {
                    (x, y)
                    for x, y in edge
                    for u, v in passes
                    if abs(line.months[x] - line.months[u]) <= _REACH
                    and outwards * (other.months[y] - other.months[v]) <= _REACH
                }
                stretches = [list(each) for near, each in groupby(edge, near_a_pass.__contains__) if not near]
                points += (point(*each[len(each) // 2]) for each in stretches)
        return [point for point in points if point not in self._tried]

    def _far_corners(self) -> list[MapPoint]:
        """Bad ground is tried once at its far end, in case the releases there have gone good again."""
        xs = list(members(self._map.first.proven & self._lines[0].allowed))
        ys = list(members(self._map.second.proven & self._lines[1].allowed))
        corners = [(xs[-1], ys[0]), (xs[0], ys[-1])] if xs and ys else []
        bad = [
            bad & ~forbidden for bad, forbidden in zip(self._map.bad, self._map.first.forbidden, strict=True)
        ]
        return [(x, y) for x, y in corners if (x, y) not in self._tried and bad[x] >> y & 1]

    def _patched_releases(self) -> list[MapPoint]:
        """A release may need a newer partner by mistake, and its patch take that back, so the patch's pass misleads.

        The first release of each series that was patched is therefore run with the oldest partner that it should suit.
        """
        points: list[MapPoint] = []
        for uses, (releases, line, other, point) in zip(self._uses, self._sides(), strict=True):
            patched = _series_ends(releases, line, 0) & ~_series_ends(releases, line, -1) if uses else 0
            for own in members(patched):
                oldest_first = (point(own, partner) for partner in members(other.allowed))
                points += islice(filter(self._is_good, oldest_first), 1)
        return [point for point in points if point not in self._tried]

    def _is_good(self, point: MapPoint) -> bool:
        return bool(self._map.good[point[0]] >> point[1] & 1)

    def _is_open(self, point: MapPoint) -> bool:
        return bool(self._open[point[0]] >> point[1] & 1)

    def _tries(self, own: int, point: Callable[[int, int], MapPoint]) -> list[int]:
        partners = max(self._map.first.size, self._map.second.size)
        return [partner for partner in range(partners) if point(own, partner) in self._tried]


def _middle(area: Sequence[tuple[int, int]]) -> MapPoint:
    """The point whose pass and whose failure would both settle much. Each release offers its middle partner."""

    def gain(point: MapPoint) -> int:
        x, y = point
        one = sum((mask >> y).bit_count() for each, mask in area if each <= x)
        other = sum((mask & span(0, y)).bit_count() for each, mask in area if each >= x)
        return one * other

    partners = ((x, list(members(mask))) for x, mask in area)
    return max(
        ((x, ys[place]) for x, ys in partners for place in {len(ys) // 2, (len(ys) - 1) // 2}), key=gain
    )


def _far_end(area: Sequence[tuple[int, int]], is_below: bool) -> MapPoint:
    """The point whose pass would settle most."""

    def gain(point: MapPoint) -> int:
        x, y = point
        if is_below:
            return sum((mask >> y).bit_count() for each, mask in area if each <= x)
        return sum((mask & span(0, y)).bit_count() for each, mask in area if each >= x)

    return max(((x, (mask & -mask if is_below else mask).bit_length() - 1) for x, mask in area), key=gain)


def _series_ends(releases: MapSide, line: Timeline, end: int) -> int:
    """The first release of each series with 0, and the last with -1."""
    return mask_of(
        list(alike)[end] for _, alike in groupby(members(line.allowed), releases.series.__getitem__)
    )


def _nearest_of_each_stretch(numbers: Iterable[int], proven: int) -> Iterator[int]:
    for _, stretch in groupby(numbers, lambda x: (proven & span(0, x)).bit_count()):
        yield min(stretch, key=lambda x: min(abs(x - each) for each in members(proven)))

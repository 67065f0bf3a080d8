"""What runs say about the releases of two packages, for one part of a check. Pure geometry.

Releases are numbered from the oldest, and a set of them is a bit mask. The pairs that work are taken to form a band:
a new release may need a new enough partner, on either side. So a pass vouches for the pairs that are less far apart,
and a failure counts against those that are further apart. Runs that do not fit a band make holes in it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, groupby
from operator import or_

MapPoint = tuple[int, int]  # a release of the first package, and one of the second

_FAILURES_INSIDE, _FAILURES_ANYWHERE = 2, 4  # after which a release that never passed is bad with everything
MOST_TRIES = 8  # of a release that has not passed. Then it is taken to be bad, whichever partners it had


def span(first: int, last: int) -> int:
    return (1 << last + 1) - (1 << first) if first <= last else 0


def mask_of(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))


def ends_of(mask: int) -> int:
    return mask and mask & -mask | 1 << mask.bit_length() - 1


def members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


@dataclass(frozen=True)
class Marks:
    """Where the runs fell."""

    passes: frozenset[MapPoint] = frozenset()
    failures: frozenset[MapPoint] = frozenset()  # that this pair owns
    refusals: frozenset[MapPoint] = frozenset()  # of the resolver
    unclear: frozenset[MapPoint] = frozenset()  # failures that may be this pair's, or another's
    skips: frozenset[MapPoint] = frozenset()
    mishaps: frozenset[MapPoint] = frozenset()  # errors and flaky results
    alike: frozenset[frozenset[MapPoint]] = frozenset()  # the failures, grouped by their error

    def turned(self) -> "Marks":
        def turn(points: Iterable[MapPoint]) -> frozenset[MapPoint]:
            return frozenset((y, x) for x, y in points)

        plain = {name: turn(points) for name, points in vars(self).items() if name != "alike"}
        return Marks(**plain, alike=frozenset(map(turn, self.alike)))


def hull(passes: Iterable[MapPoint], size: int, partners: int) -> tuple[list[int], list[int]]:
    """For each release: the oldest partner that it or a newer one passed with, and the newest of it or an older."""
    oldest, newest = [partners] * size, [-1] * size
    for x, y in passes:
        oldest[x], newest[x] = min(oldest[x], y), max(newest[x], y)
    return list(accumulate(reversed(oldest), min))[::-1], list(accumulate(newest, max))


class MapSide:
    """The map as one of the two packages sees it. Lists hold a mask of partners for each of its releases."""

    def __init__(
        self, series: Sequence[object], partners: int, marks: Marks, forbidden: Sequence[int]
    ) -> None:
        self.series = series
        self.forbidden = forbidden
        self.size, self.partners = len(series), partners
        self.passed, self.failed = [0] * self.size, [0] * self.size
        for x, y in marks.passes:
            self.passed[x] |= 1 << y
        for x, y in (marks.failures | marks.refusals) - marks.passes:
            self.failed[x] |= 1 << y
        self.proven = mask_of(x for x, _ in marks.passes)  # the releases that have passed with something
        self.proven_partners = mask_of(y for _, y in marks.passes)
        self.oldest, self.newest = hull(marks.passes, self.size, partners)
        self.inside = list(map(span, self.oldest, self.newest))
        # A failure with a release that never passed may be that release's own, and says nothing of its neighbours.
        telling = {(x, y) for x, y in marks.failures if self.passed[x] and self.proven_partners >> y & 1}
        self._telling = (telling | marks.refusals) - marks.passes
        self._alike = marks.alike
        self._failures = marks.failures

    @cached_property
    def beyond(self) -> list[int]:
        """The partners that are too old or too new."""
        too_old, too_new = [0] * self.size, [0] * self.size
        for x, y in self._telling:
            if y < self.oldest[x] and y <= self.newest[x]:
                too_old[x] |= span(0, y) & self._reach(y)
            elif y > self.newest[x] and y >= self.oldest[x]:
                too_new[x] |= span(y, self.partners - 1) & self._reach(y)
        ends = zip(accumulate(too_old, or_), list(accumulate(reversed(too_new), or_))[::-1], strict=True)
        return [old | new for old, new in ends]

    def _reach(self, y: int) -> int:
        """The partners that a failure with this one can speak for.

        Where it lies in a hole, those on either side passed. So its failures elsewhere are likely that hole going on.
        """
        return reduce(or_, (around for between, around in self.holes.values() if between >> y & 1), 0) or -1

    @cached_property
    def holes(self) -> dict[int, tuple[int, int]]:
        """Failures inside the band: the partners between two of them, and those as far as the nearest passes."""
        found = {}
        for x in {x for x, y in self._telling if self.inside[x] >> y & 1}:
            failed = mask_of(y for each, y in self._telling if each == x) & self.inside[x]
            between = around = start = 0
            for end in (*members(self.passed[x]), self.partners):
                if there := list(members(failed & span(start, end - 1))):
                    between |= span(there[0], there[-1])
                    around |= span(start, end - 1)
                start = end + 1
            found[x] = between, around
        return found

    @cached_property
    def wide_holes(self) -> tuple[list[int], list[int]]:
        """Failures inside the band that have one error are taken for one fault, which fills a rectangle.

        lm-eval 0.4.4 and 0.4.13 work with transformers 5, and those between them all miss the same class.
        Gives the partners in such rectangles, which are bad, and those between a side and the nearest pass, which
        are in doubt.
        """
        between, around = [0] * self.size, [0] * self.size
        for alike in self._alike:
            inside = [(x, y) for x, y in alike & self._telling if self.inside[x] >> y & 1]
            for xs, ys in self._rectangles(inside):
                passed = reduce(or_, (self.passed[x] for x in xs))
                older = passed & span(0, next(members(ys)))
                near = span(older.bit_length(), next(members(passed & ~older), self.partners) - 1)
                for x in xs:
                    between[x] |= ys
                    around[x] |= near
                for way in (range(xs[0], -1, -1), range(xs[-1], self.size)):
                    for x in way:
                        if self.passed[x] & ys:
                            break
                        around[x] |= ys
        return between, around

    def _rectangles(self, points: Sequence[MapPoint]) -> Iterator[tuple[range, int]]:
        """The releases and partners of the rectangle around the points. A pass in it splits them, at its line."""
        xs, ys = {x for x, _ in points}, {y for _, y in points}
        if len(xs) < 2 or len(ys) < 2:
            return
        releases, partners = range(min(xs), max(xs) + 1), span(min(ys), max(ys))
        passed = next(((x, y) for x in releases for y in members(self.passed[x] & partners)), None)
        if passed is None:
            yield releases, partners
            return
        splits = (
            [[each for each in points if step * (each[side] - passed[side]) > 0] for step in (-1, 1)]
            for side in (0, 1)
        )
        for half in max(splits, key=lambda halves: sum(len(half) ** 2 for half in halves)):
            yield from self._rectangles(half)

    @cached_property
    def beside_holes(self) -> dict[int, int]:
        """Releases of one series mostly share a fault. For each: the partners in the holes of the others.

        Left out are those that lie between its own passes.
        """
        found: dict[int, int] = defaultdict(int)
        for x, (between, _) in self.holes.items():
            for other in (n for n in range(self.size) if self.series[n] == self.series[x]):
                passed = list(members(self.passed[other]))
                found[other] |= between & ~(span(passed[0], passed[-1]) if passed else 0)
        return found

    def plausible(self, x: int) -> int:
        """The partners with which a failure would count against a release that has not passed yet."""
        return self.proven_partners & ~self.beyond[x] & ~self.forbidden[x]

    @cached_property
    def dead(self) -> int:
        """The releases that are bad with everything."""
        dead = 0
        for stretch in self._stretches:
            if not (found := list(filter(self._is_dead, stretch))):
                continue
            found += [
                x for x in stretch if self.failed[x] & self.likeliest(x)
            ]  # beside one, a failure will do
            for _, alike in groupby(sorted(found), self.series.__getitem__):
                same_series = list(alike)
                dead |= span(same_series[0], same_series[-1])
        return dead

    @cached_property
    def unseen(self) -> int:
        """The releases of the series that have never passed."""
        seen = {self.series[x] for x in members(self.proven)}
        return mask_of(x for x in range(self.size) if self.series[x] not in seen)

    @cached_property
    def doubted(self) -> int:
        """The releases that no neighbour vouches for: their series never passed, or one beside them only failed.

        A failure with a partner that is too old or too new for the neighbours as well is no reason for doubt.
        """
        suspected = mask_of(x for x, y in self._failures if not self.passed[x] and self.plausible(x) >> y & 1)
        return self.unseen | sum(mask for mask in map(mask_of, self._stretches) if mask & suspected)

    def likeliest(self, x: int) -> int:
        """The partners that a release should work with, if it works at all."""
        plausible = self.plausible(x)
        if inside := self.inside[x] & plausible:
            return inside
        if not self.proven >> x and plausible:  # newer than all that passed
            return 1 << plausible.bit_length() - 1
        return 0 if self.proven & span(0, x) else plausible & -plausible

    def _is_dead(self, x: int) -> bool:
        """It must have failed with the oldest and the newest partner, since it may need either."""
        plausible = self.plausible(x)
        searches = (
            (plausible, min(_FAILURES_ANYWHERE, plausible.bit_count() or 1)),
            (plausible & self.inside[x], _FAILURES_INSIDE),
        )
        failed = self.failed[x]
        if (failed & plausible).bit_count() >= MOST_TRIES and failed & self.likeliest(x):
            return True
        return any(
            (failed & partners).bit_count() >= enough and not ends_of(partners) & ~failed
            for partners, enough in searches
        )

    @cached_property
    def _stretches(self) -> list[list[int]]:
        """Of adjacent releases that have not passed."""
        groups = groupby(range(self.size), lambda x: bool(self.passed[x]))
        return [list(group) for has_passed, group in groups if not has_passed]


class PairMap:
    """`good` and `bad` hold, for each release of the first package, a mask of the second's. The rest is open.

    `series` names the series of each release, for each of the two packages. `forbidden` has, for each of their
    releases, the partners that declared requirements rule out.
    """

    def __init__(
        self,
        series: tuple[Sequence[object], Sequence[object]],
        marks: Marks,
        forbidden: tuple[Sequence[int], Sequence[int]],
    ) -> None:
        self.marks = marks
        self.first = first = MapSide(series[0], len(series[1]), marks, forbidden[0])
        self.second = second = MapSide(series[1], len(series[0]), marks.turned(), forbidden[1])
        everything = span(0, second.size - 1)
        beyond = first.beyond
        if second.holes:  # which only that side takes into account
            beyond = [
                mask_of(y for y in members(ys) if second.beyond[y] >> x & 1) for x, ys in enumerate(beyond)
            ]
        bad = [
            everything
            if first.dead >> x & 1
            else beyond[x] | first.failed[x] | first.forbidden[x] | second.dead
            for x in range(first.size)
        ]
        doubted = [everything if first.doubted >> x & 1 else second.doubted for x in range(first.size)]
        wide, around_wide = first.wide_holes
        for x in range(first.size):
            bad[x] |= wide[x]
            doubted[x] |= around_wide[x]
        for x, (between, around) in first.holes.items():
            if between & ~wide[x]:
                bad[x] |= between
                doubted[x] |= around
        for y, (between, around) in second.holes.items():
            for x in members(around) if any(not wide[x] >> y & 1 for x in members(between)) else ():
                bad[x] |= (between >> x & 1) << y
                doubted[x] |= 1 << y
        for x, partners in first.beside_holes.items():
            doubted[x] |= partners
        for y, partners in second.beside_holes.items():
            for x in members(partners):
                doubted[x] |= 1 << y
        for x, y in marks.unclear | marks.mishaps:
            doubted[x] |= 1 << y
        self.bad = [mask & ~passed for mask, passed in zip(bad, first.passed, strict=True)]
        self.good = [first.passed[x] | first.inside[x] & ~bad[x] & ~doubted[x] for x in range(first.size)]

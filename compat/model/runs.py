"""An index of stacks by their releases.

A set of stacks is an integer with one bit for each stack, so "the stacks inside these ranges that passed" is a few `&`.
A release is known by its position in its package's list, where 0 means that the package is absent.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from operator import or_

from compat.ordering import ABSENT, version_key

Columns = Mapping[str, Mapping[str, int]]  # for each package and version, the stacks that have it
Point = Mapping[str, int]  # a position for each package
Box = Mapping[str, tuple[int, int]]  # the first and last position for each package


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def union(sets: Iterable[int]) -> int:
    total = 0
    for each in sets:
        total |= each
    return total


def span(first: int, last: int) -> int:
    """Return the set of positions from `first` to `last`."""
    return (1 << last + 1) - (1 << first) if first <= last else 0


def columns_of(stacks: Iterable[Mapping[str, str]]) -> dict[str, dict[str, int]]:
    columns: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for number, stack in enumerate(stacks):
        for name, version in stack.items():
            columns[name][version] |= 1 << number
    return columns


def hull(one: Box, other: Box) -> Box:
    """Return the smallest box that holds both."""
    return {
        name: (min(first, other[name][0]), max(last, other[name][1])) for name, (first, last) in one.items()
    }


class Runs:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.releases = cache(self._releases)
        self.position = cache(self._position)
        self._before = cache(self._stacks_before)

    def _releases(self, package: str) -> Sequence[str]:
        """Return the package's releases by position. 2.6 and 2.6.0 are one release."""
        spelled = {version_key(version): version for version in self._columns.get(package, ())}
        spelled.pop(version_key(ABSENT), None)
        return [ABSENT, *(spelled[key] for key in sorted(spelled))]

    def _position(self, package: str, version: str) -> int:
        if version == ABSENT:
            return 0
        return bisect_left(self.releases(package), version_key(version), 1, key=version_key)

    def _stacks_before(self, package: str) -> list[int]:
        at = [0] * len(self.releases(package))
        for version, stacks in self._columns.get(package, {}).items():
            at[self.position(package, version)] |= stacks
        return [0, *accumulate(at, or_)]

    def last(self, package: str) -> int:
        return len(self.releases(package)) - 1

    def within(self, package: str, first: int, last: int) -> int:
        before = self._before(package)
        return before[last + 1] ^ before[first]

    def box(self, when: Mapping[str, Sequence[str]]) -> Box:
        """Return the positions of each package's lowest and highest version."""
        return {
            name: (self.position(name, low), self.position(name, high)) for name, (low, high) in when.items()
        }

    def inside(self, box: Box, stacks: int = -1) -> int:
        for name, (first, last) in box.items():
            stacks &= self.within(name, first, last)
        return stacks

    def next_used(self, stacks: int, package: str, start: int) -> int:
        """Return the first position from `start` on that one of the stacks has, or the one after the last."""
        positions = range(self.last(package) + 1)
        return bisect_left(
            positions, True, start, key=lambda end: bool(stacks & self.within(package, start, end))
        )

    def previous_used(self, stacks: int, package: str, start: int) -> int:
        """Return the last position up to `start` at which one of the stacks has the package, or 0."""
        positions = range(start + 1)
        return (
            bisect_left(positions, True, 1, key=lambda end: not stacks & self.within(package, end, start)) - 1
        )

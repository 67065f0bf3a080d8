"""Finds the pair of releases that owns a failure, by what has passed. Pure.

That is the pair which the diagnosis names, or the only one that passes have not cleared. A traceback can name the wrong
pair: transformers asks accelerate for `optimizer.train()`, and accelerate asks torch. So an error that also occurs
where its pair has passed names none.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from compat.rows.facts import named
from compat.rows.schema import Result, Row
from compat.table.faults import Fault, faults_of
from compat.table.pair_map import MapPoint, Marks, hull

Names = tuple[str, str]
Spot = tuple[Names, MapPoint]  # the names in alphabetical order
Numbered = dict[str, int]  # the releases of a row, by number


class PartRun(NamedTuple):
    row: Row
    result: Result
    releases: Numbered
    spots: list[Spot]  # its pairs of which the row names at least one package


class Passes:
    """Finds who owns a failure, by what has passed."""

    def __init__(
        self, stacks: Iterable[Numbered], marks: Mapping[Names, Marks], releases: Mapping[str, Sequence[str]]
    ) -> None:
        self._proven = {release for stack in stacks for release in stack.items()}
        self._points = {names: each.passes for names, each in marks.items()}
        self._hull = cache(
            lambda names: hull(self._points.get(names, ()), *(len(releases[name]) for name in names))
        )

    def clear(self, releases: Numbered, blamed: Collection[str]) -> bool:
        """Whether these releases of the two blamed packages have passed together in another stack."""
        spots = spots_of({name: number for name, number in releases.items() if name in blamed})
        return len(spots) == 1 and spots[0][1] in self._points.get(spots[0][0], ())

    def misleading(self, failures: Iterable[tuple[PartRun, Fault]]) -> set[object]:
        """The kinds of error that mostly name a pair which has passed elsewhere."""
        verdicts = defaultdict(set)
        for run, fault in failures:
            pair = tuple(map(run.releases.get, fault.blamed))
            verdicts[fault.kind].add((pair, self.clear(run.releases, fault.blamed)))
        return {kind for kind, seen in verdicts.items() if 2 * sum(clear for _, clear in seen) >= len(seen)}

    def pairs_that_passed(self, releases: Numbered) -> set[Names]:
        return {names for names, point in spots_of(releases) if point in self._points.get(names, ())}

    def never_passed(self, releases: Numbered) -> list[Spot]:
        return [spot for spot in spots_of(releases) if spot[1] not in self._points.get(spot[0], ())]

    def suspects(
        self, releases: Numbered, blamed: Collection[str], cleared: Collection[Names] = ()
    ) -> tuple[list[Spot], bool]:
        """The pairs that may be at fault, and whether they own the failure.

        `cleared` are the pairs of packages that had passed together in another stack with this same error.
        """
        never = self.never_passed(releases)
        if len(releases) == 2:
            return never, True
        unproven = {name for name, number in releases.items() if (name, number) not in self._proven}
        if accused := [spot for spot in never if set(spot[0]) == set(blamed)]:
            # Where older and newer releases suit that partner, one that has never passed is itself the suspect.
            is_alone = len(unproven) == 1 and unproven <= set(blamed) and self._is_inside(accused[0])
            return [spot for spot in never if unproven.intersection(spot[0])] if is_alone else accused, True
        never = [spot for spot in never if not set(spot[0]).isdisjoint(blamed)] or never
        never = [spot for spot in never if spot[0] not in cleared] or never
        suspects = (
            [spot for spot in never if not self._is_inside(spot)]
            or [spot for spot in never if unproven.intersection(spot[0])]
            or never
        )
        if len(unproven) == 1 and all(unproven.intersection(names) for names, _ in suspects):
            return suspects, True
        # A package that the resolver chose may be at fault, and the user may have another release of it.
        return suspects, len(suspects) == 1 and releases.keys() >= set(blamed)

    def _is_inside(self, spot: Spot) -> bool:
        names, (x, y) = spot
        oldest, newest = self._hull(names)
        return oldest[x] <= y <= newest[x]


class Bystanders:
    """A package is not at fault for an error that the blamed releases also raise in a stack without it.

    transformers 4.52.2 cannot load Llama on torch 2.4. That stops trl too, and says nothing of trl's releases.
    """

    def __init__(self, runs: Iterable[PartRun]) -> None:
        # For each error: the packages of a stack that had it, and the releases that were blamed there.
        self._seen: dict[str, set[tuple[frozenset[str], frozenset[tuple[str, int]]]]] = defaultdict(set)
        for run in runs:
            for fault in faults_of(run.result) if run.result["outcome"] == "fail" else ():
                if fault.blamed and run.releases.keys() >= set(fault.blamed):
                    blamed = frozenset((name, run.releases[name]) for name in fault.blamed)
                    self._seen[fault.error].add((frozenset(run.releases), blamed))

    def any_of(self, names: Names, run: PartRun, fault: Fault) -> bool:
        return any(
            not packages.issuperset(names) and blamed <= run.releases.items()
            for packages, blamed in self._seen.get(fault.error, ())
        )


def unloaded_in(run: PartRun) -> set[str]:
    """The packages that `imports` could not load without a GPU. Its pass says nothing of them."""
    return {each["part"] for each in run.result.get("unloaded", ())}


def involved_in(run: PartRun, blamed: Collection[str]) -> Numbered:
    """Where a diagnosis names packages, one that it leaves out and that nobody chose is no suspect."""
    suspects = {*named(run.row), *blamed} if blamed else run.row["versions"]
    return {name: n for name, n in run.releases.items() if name in suspects}


def spots_of(releases: Numbered) -> list[Spot]:
    return [((a, b), (x, y)) for (a, x), (b, y) in combinations(releases.items(), 2)]

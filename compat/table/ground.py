"""What the rows say about a pair of releases: it lies in good ground, in bad ground, or is open. Pure.

A pass speaks for every pair of its stack. A failure speaks only for the pair that owns it: see `suspects`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from compat.ordering import admits, series_of, version_key
from compat.rows.facts import Cell, PinReader, named
from compat.rows.schema import Declared, Row
from compat.table.boxes import Box
from compat.table.faults import MISSING, Fault, faults, faults_of
from compat.table.pair_map import MapPoint, Marks, PairMap, mask_of, members, span
from compat.table.suspects import (
    Bystanders,
    Names,
    Numbered,
    PartRun,
    Passes,
    Spot,
    involved_in,
    spots_of,
    unloaded_in,
)
from compat.table.triples import triple
from compat.versions import INSTALLERS, PSEUDO

Place = Literal["good", "bad", "open"]

_FIELDS = {"skipped": "skips", "error": "mishaps", "flaky": "mishaps"}


def packages_of(row: Row) -> dict[str, str]:
    """Without an installer that nobody chose: no user's listing would have the release that it ran with."""
    left_out = {*PSEUDO, *set(INSTALLERS).difference(named(row))}
    return {name: version for name, version in row["versions"].items() if name not in left_out}


@dataclass(frozen=True)
class Shares:
    """How many pairs of releases lie in each ground."""

    good: int
    bad: int
    open: int


class Ground:
    """`rows` must be of one kind of hardware. Only their releases, and those in `asked`, can be asked about.

    With `pins`, a package in `asked` also counts where the resolver brought it in: if a check passes, or blames it.
    A pair that the packages' `declared` requirements forbid is bad, and says nothing of its neighbours.
    """

    def __init__(
        self,
        rows: Iterable[Row],
        asked: Mapping[str, Iterable[str]],
        pins: PinReader = lambda row: {},
        declared: Declared | None = None,
    ) -> None:
        self._declared = declared or {}
        self._forbidden: dict[Names, list[int]] = {}
        stacks = [
            (row, {name: v for name, v in pins(row).items() if name in asked} | packages_of(row))
            for row in rows
        ]
        known = defaultdict(set, {name: set(versions) for name, versions in asked.items()})
        for _, versions in stacks:
            for name, version in versions.items():
                known[name].add(version)
        self.releases = {name: sorted(versions, key=version_key) for name, versions in known.items()}
        self.numbers = {name: {v: n for n, v in enumerate(each)} for name, each in self.releases.items()}
        self._series = {name: list(map(series_of, each)) for name, each in self.releases.items()}
        self.runs: dict[Cell, list[PartRun]] = defaultdict(list)
        self._refused: list[tuple[Row, Numbered]] = []
        for row, versions in stacks:
            releases = {name: self.numbers[name][v] for name, v in sorted(versions.items())}
            if row["status"] == "unresolvable" and self.is_allowed(versions):
                self._refused.append((row, releases))
            spots = [spot for spot in spots_of(releases) if not row["versions"].keys().isdisjoint(spot[0])]
            for result in row["results"]:
                self.runs[Cell.of(result)].append(PartRun(row, result, releases, spots))
        self._bystanders = Bystanders(run for runs in self.runs.values() for run in runs)
        self._owned: dict[Cell, dict[Spot, list[tuple[Row, Fault]]]] = defaultdict(lambda: defaultdict(list))
        self._triples: dict[Cell, list[tuple[Box, tuple[Row, Fault]]]] = defaultdict(list)
        self._marks: dict[Cell, dict[Names, Marks]] = {}
        self._maps: dict[tuple[Cell, Names], PairMap] = {}

    def parts(self, names: Names, checks: Collection[str] | None = None) -> list[Cell]:
        """Those that have passed or failed in a stack with both packages."""
        return [
            part
            for part, runs in self.runs.items()
            if checks is None or part.check in checks
            if any(
                run.result["outcome"] in ("pass", "fail")
                and run.releases.keys() >= set(names)
                and not run.row["versions"].keys().isdisjoint(names)
                for run in runs
            )
        ]

    def forbidden(self, names: Names) -> list[int]:
        """For each release of the first package, the releases of the second that a requirement of either rules out."""
        if names not in self._forbidden:
            first, second = names
            masks = self._unwanted(first, second)
            for y, mask in enumerate(self._unwanted(second, first)):
                for x in members(mask):
                    masks[x] |= 1 << y
            self._forbidden[names] = masks
        return self._forbidden[names]

    def may_require(self, package: str, other: str) -> bool:
        return any(other in limits for limits in self._declared.get(package, {}).values())

    def is_allowed(self, pins: Mapping[str, str]) -> bool:
        numbered = {name: self.numbers[name][version] for name, version in pins.items()}
        return not any(self.forbidden(names)[x] >> y & 1 for names, (x, y) in spots_of(numbered))

    def _unwanted(self, package: str, partner: str) -> list[int]:
        declared = self._declared.get(package, {})
        wanted = [declared.get(version, {}).get(partner) for version in self.releases[package]]
        masks = {
            each: mask_of(n for n, version in enumerate(self.releases[partner]) if not admits(each, version))
            for each in set(wanted)
            if each
        }
        return [masks[each] if each else 0 for each in wanted]

    def owned(self, part: Cell) -> Mapping[Spot, Sequence[tuple[Row, Fault]]]:
        """The failures and refusals, by the pair that owns them."""
        self.marks(part, ("", ""))
        return self._owned[part]

    def triples(self, part: Cell) -> Sequence[tuple[Box, tuple[Row, Fault]]]:
        """The failures that no pair owns, since they take three packages."""
        self.marks(part, ("", ""))
        return self._triples[part]

    def numbered(self, versions: Mapping[str, str]) -> Numbered:
        """Of those that are on a map."""
        return {
            name: self.numbers[name][v] for name, v in versions.items() if v in self.numbers.get(name, ())
        }

    def passing(self, part: Cell) -> list[Numbered]:
        """Each without the packages that could not be loaded on this hardware."""
        return [
            {name: n for name, n in run.releases.items() if name not in unloaded}
            if unloaded
            else run.releases
            for run in self.runs.get(part, ())
            if run.result["outcome"] == "pass"
            for unloaded in [unloaded_in(run)]
        ]

    def place(self, pair: Mapping[str, str], parts: Sequence[Cell] | None = None) -> Place:
        """Of `{"peft": "0.18.0", "transformers": "4.51.3"}`: bad if one part is, and good if every part is."""
        (first, x), (second, y) = ((name, self.numbers[name][version]) for name, version in pair.items())
        names = first, second
        good, bad = self._together(names, self.parts(names) if parts is None else parts)
        return "bad" if bad[x] >> y & 1 else "good" if good[x] >> y & 1 else "open"

    def shares(self, among: Mapping[str, Collection[str]], parts: Sequence[Cell]) -> Shares:
        """Of these releases of two packages."""
        first, second = among
        good, bad = self._together((first, second), parts)
        partners = mask_of(self.numbers[second][version] for version in among[second])
        numbers = [self.numbers[first][version] for version in among[first]]
        counts = [sum((masks[x] & partners).bit_count() for x in numbers) for masks in (good, bad)]
        return Shares(counts[0], counts[1], len(numbers) * partners.bit_count() - sum(counts))

    def map(self, part: Cell, names: Names) -> PairMap:
        if (part, names) not in self._maps:
            self._maps[part, names] = self.map_of(names, self.marks(part, names))
        return self._maps[part, names]

    def map_of(self, names: Names, marks: Marks) -> PairMap:
        first, second = names
        forbidden = self.forbidden(names), self.forbidden((second, first))
        return PairMap((self._series[first], self._series[second]), marks, forbidden)

    def marks(self, part: Cell, names: Names) -> Marks:
        if part not in self._marks:
            self._marks[part] = self._marks_of(part)
        if names[0] > names[1]:
            return self.marks(part, (names[1], names[0])).turned()
        return self._marks[part].get(names, Marks())

    def _together(self, names: Names, parts: Sequence[Cell]) -> tuple[list[int], list[int]]:
        """A part does not count for a series on which it was only ever skipped, as for want of a feature."""
        size, everything = len(self.releases[names[0]]), span(0, len(self.releases[names[1]]) - 1)
        some, every, bad = [0] * size, [everything] * size, [0] * size
        for part in parts or [Cell("")]:  # with no part, the resolver's refusals are left
            found = self.map(part, names)
            lacking = self.lacking(part, names)
            for x in range(size):
                some[x] |= found.good[x]
                every[x] &= everything if lacking[0] >> x & 1 else found.good[x] | lacking[1]
                bad[x] |= found.bad[x]
        return [some[x] & every[x] & ~bad[x] for x in range(size)], bad

    def failing(self, part: Cell, names: Names) -> list[int]:
        """The bad ground of a map, but for the releases that do not have the part at all."""
        first, second = self.lacking(part, names)
        return [0 if first >> x & 1 else bad & ~second for x, bad in enumerate(self.map(part, names).bad)]

    def lacking(self, part: Cell, names: Names) -> list[int]:
        """For each of the two packages, the releases of the series on which the part was only ever skipped."""
        return [self._only_skipped(self.marks(part, names), names, side) for side in (0, 1)]

    def _only_skipped(self, marks: Marks, names: Names, side: int) -> int:
        if not marks.skips:
            return 0
        series = self._series[names[side]]
        ran = marks.passes | marks.failures | marks.mishaps
        lacking = {series[point[side]] for point in marks.skips} - {series[point[side]] for point in ran}
        mask = mask_of(number for number, each in enumerate(series) if each in lacking)
        # Older releases that never passed lack it too, even if they fail before the check can tell.
        before_any_pass = span(0, min((point[side] for point in marks.passes), default=0) - 1)
        return mask | span(0, (mask & before_any_pass).bit_length() - 1)

    def _marks_of(self, part: Cell) -> dict[Names, Marks]:
        points: dict[Names, dict[str, set[MapPoint]]] = defaultdict(lambda: defaultdict(set))
        alike: dict[Names, dict[object, set[MapPoint]]] = defaultdict(lambda: defaultdict(set))

        def mark(field: str, spots: Iterable[Spot]) -> None:
            for names, point in spots:
                points[names][field].add(point)

        def own(field: str, spots: Sequence[Spot], row: Row, fault: Fault) -> None:
            mark(field, spots)
            for spot in spots:
                self._owned[part][spot].append((row, fault))
                alike[spot[0]][fault.kind].add(spot[1])

        def marked() -> dict[Names, Marks]:
            return {
                names: Marks(
                    **{field: frozenset(each) for field, each in fields.items()},
                    alike=frozenset(map(frozenset, alike[names].values())),
                )
                for names, fields in points.items()
            }

        runs = self.runs.get(part, [])
        for run in runs:
            if run.result["outcome"] == "pass":
                unloaded = unloaded_in(run)
                mark("passes", (spot for spot in run.spots if unloaded.isdisjoint(spot[0])))
                mark("skips", (spot for spot in run.spots if unloaded and not unloaded.isdisjoint(spot[0])))
            elif run.result["outcome"] != "fail":
                mark(_FIELDS[run.result["outcome"]], spots_of(involved_in(run, ())))
        passes = Passes(self.passing(part), marked(), self.releases)
        unowned = []
        failures = [
            (run, self._with_pinners(fault, run))
            for run in runs
            if run.result["outcome"] == "fail"
            for fault in faults_of(run.result)
        ]
        misleading = passes.misleading(failures)
        cleared: dict[object, set[Names]] = defaultdict(set)
        for run, fault in failures:
            if fault.cause not in (None, "unknown"):  # or else unrelated failures may read alike
                cleared[fault.kind] |= passes.pairs_that_passed(run.releases)
        of_three = self._find_triples(part, failures)
        for run, diagnosed in failures:
            if box := of_three.get(
                diagnosed.kind
            ):  # the error may hide another, so these pairs stay in doubt
                unowned.append(
                    (run.releases, passes.never_passed({name: run.releases[name] for name in sorted(box)}))
                )
                continue
            is_misled = diagnosed.kind in misleading or passes.clear(run.releases, diagnosed.blamed)
            fault = diagnosed.of_the_asker() if is_misled else diagnosed
            releases = involved_in(run, fault.blamed)
            # A package that is missing, and on no map, was not the resolver's choice.
            is_missing = fault.cause == MISSING and not self.releases.keys() >= set(fault.blamed)
            blamed = fault.blamed[:1] if is_missing else fault.blamed
            suspects, is_owned = passes.suspects(releases, blamed, cleared[diagnosed.kind])
            suspects = [spot for spot in suspects if not self._bystanders.any_of(spot[0], run, fault)]
            own("failures", suspects if is_owned else (), run.row, fault)
            unowned += [] if is_owned else [(releases, suspects)]
        for row, releases in self._refused:
            if len(releases) > 2:
                unowned.append((releases, passes.suspects(releases, ())[0]))
            else:
                field = "refusals" if len(releases) == 2 else "failures"
                own(field, self._refused_spots(releases), row, faults(row)[0])
        owned = marked()
        bad = cache(lambda names: self.map_of(names, owned.get(names, Marks())).bad)
        for releases, suspects in unowned:
            if not any(bad(names)[x] >> y & 1 for names, (x, y) in spots_of(releases)):
                mark("unclear", suspects)
        return marked()

    def _with_pinners(self, fault: Fault, run: PartRun) -> Fault:
        """torch requires one exact triton, so whoever chooses a torch chooses that, and torch is blamed for it."""

        def pinner(package: str) -> str:
            for name, number in run.releases.items() if package not in self.releases else ():
                limit = self._declared.get(name, {}).get(self.releases[name][number], {}).get(package, "")
                if limit.startswith("==") and "*" not in limit:
                    return name
            return package

        return fault._replace(blamed=tuple(dict.fromkeys(map(pinner, fault.blamed))))

    def _find_triples(self, part: Cell, failures: Sequence[tuple[PartRun, Fault]]) -> dict[object, Box]:
        """Keeps them for `triples`, and gives each one's releases, by its kind of error."""
        alike, boxes = defaultdict(list), dict[object, Box]()
        for run, fault in failures:
            alike[fault.kind].append((run, fault))
        passed, sizes = self.passing(part), {name: len(each) for name, each in self.releases.items()}
        for kind, seen in alike.items():
            if box := triple(seen[0][1].blamed, [run.releases for run, _ in seen], passed, sizes):
                self._triples[part] += ((box, (run.row, fault)) for run, fault in seen)
                boxes[kind] = box
        return boxes

    def _refused_spots(self, releases: Numbered) -> list[Spot]:
        """A release that does not resolve even alone fails with every other."""
        if len(releases) != 1:
            return spots_of(releases)
        others = ({name: n} for name in self.releases.keys() - releases for n in self.numbers[name].values())
        return [spot for other in others for spot in spots_of(dict(sorted((releases | other).items())))]

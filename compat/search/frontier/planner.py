"""Which stacks to run next: those that the model calls unknown, the most used pair first. Pure."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice, product

from compat.model.fit import fit
from compat.model.fixes import FixSearch
from compat.model.maps import layers, letters_of, parts_of_pair
from compat.model.predict import Model
from compat.model.runs import members, union
from compat.ordering import ABSENT, series_of
from compat.planning.space import breaks
from compat.rows.facts import PinReader
from compat.rows.schema import Result, Row
from compat.search.frontier.halving import Point, across, halving
from compat.search.frontier.survey import PairSetup, Survey
from compat.versions import PSEUDO

StackPins = dict[str, str]  # the packages of a stack

# Stacks between two looks at the results. It is fixed, so that every machine chooses the same ones.
BATCH = 16
_MONTHS_APART = 4  # of the stacks that are run first
_GUESSES = 4  # stacks at once, for a pair that has not passed yet
_MOST_TRIES = 2  # of two releases together. A release that has not passed gets two more


class Planner:
    def __init__(
        self,
        survey: Survey,
        rows: Sequence[Row],
        pins: PinReader = lambda row: {},
        outdated: Collection[str] = (),
    ) -> None:
        """The rows in `outdated` lack a result of today's checks. They are evidence, and may be run again."""
        self._survey = survey
        self._rows = rows
        self._done = {_key(row["axes"]): row for row in rows if row["id"] not in outdated}
        self._pins = pins
        self._model = self._fitted([{**row, "results": list(map(_cautious, row["results"]))} for row in rows])
        self._layers = cache(lambda pair: layers(self._model, *pair))

    def _fitted(self, rows: Sequence[Row]) -> Model:
        known, evidence = fit(rows, self._pins, [self._survey.scope("")])
        listed = [{name: version} for name, versions in self._survey.months.items() for version in versions]
        return Model(known, evidence, self._survey.declared, listed)

    def next_stacks(self, most: int | None = BATCH) -> list[StackPins]:
        """Return no stack that has been run, and none at all in the end."""
        found: dict[frozenset[tuple[str, str]], StackPins] = {}
        for pins in self._wanted():
            found[_key(pins)] = pins
            if len(found) == most:
                break
        return list(found.values())

    def coverage(self) -> Iterator[tuple[PairSetup, Counter[str]]]:
        """Return for each pair how many of its pairs of releases are good ("g"), broken ("b") and unknown (".")."""
        model = self._fitted(self._rows)
        for setup in self._survey.setups:
            letters = letters_of(layers(model, *setup.pair))
            places = ([model.runs.position(n, v) - 1 for v in self._survey.months[n]] for n in setup.pair)
            yield setup, Counter(letters[x][y] if letters else "." for x, y in product(*places))

    def _wanted(self) -> Iterator[StackPins]:
        """Return some months of every pair; then each pair down to its series; and last, down to its patch releases."""
        waiting = []  # for results
        for setup in self._survey.setups:
            if stacks := [
                pins for pins in self._months(setup)[::_MONTHS_APART] if self._is_open(setup, pins)
            ]:
                waiting.append(setup)
                yield from stacks
        for with_patches, setup in product((False, True), self._survey.setups):
            if setup not in waiting:
                for pins in self._next_step(setup, with_patches):
                    waiting.append(setup)
                    yield pins

    def _next_step(self, setup: PairSetup, with_patches: bool) -> Iterator[StackPins]:
        """Return the stacks of the first step in mapping a pair that has any left to run."""
        if not self._passed(setup):
            return self._guesses(setup)
        orders = setup.pair, setup.pair[::-1]
        first_passes = (self._first_passes(setup, *names, with_patches) for names in orders)
        unknown = (self._unknown(setup, layer["grid"], with_patches) for layer in self._layers(setup.pair))
        for stacks in chain(first_passes, unknown):
            if first := next(stacks, None):
                return chain([first], stacks)
        return iter(())

    def _months(self, setup: PairSetup) -> list[StackPins]:
        stacks = (self._survey.stack_of(month, setup) for month in self._survey.calendar)
        return list({_key(pins): pins for pins in stacks if self._is_allowed(pins)}.values())

    def _is_open(self, setup: PairSetup, pins: StackPins) -> bool:
        pair = {name: pins[name] for name in setup.pair}
        outcomes = self._model.predict(pair, parts_of_pair(self._model, *setup.pair)).values()
        return self._is_new(pins) and (not self._passed(setup) or "unknown" in outcomes)

    def _passed(self, setup: PairSetup) -> int:
        """Return the stacks with both packages that passed something which the pair can affect."""
        passed = union(self._model.passed[part] for part in parts_of_pair(self._model, *setup.pair))
        return self._model.runs.inside(
            {name: (1, self._model.runs.last(name)) for name in setup.pair}, passed
        )

    def _guesses(self, setup: PairSetup) -> Iterator[StackPins]:
        """Look for a first pass of two packages that fail as they came out. With no verdict, try other months."""
        rows = [self._done[_key(pins)] for pins in self._months(setup) if _key(pins) in self._done]
        if rows and not any(row["status"] in ("broken", "unresolvable") for row in rows):
            return islice(filter(self._is_new, self._months(setup)), max(0, _GUESSES - len(rows)))
        middle = self._survey.stack_of(self._survey.calendar[len(self._survey.calendar) // 2], setup)
        (first, xs), (second, ys) = ((name, list(self._survey.months[name])) for name in setup.pair)
        stacks = (middle | {first: xs[x], second: ys[y]} for x, y in across(len(xs), len(ys)))
        return islice(filter(self._is_new, stacks), _GUESSES)

    def _first_passes(
        self, setup: PairSetup, name: str, partner: str, with_patches: bool
    ) -> Iterator[StackPins]:
        """Run each series, or release, that has not passed: as far from its partner as the nearest passes were."""
        own, other = self._survey.months[name], self._survey.months[partner]
        passes = [
            pins for pins in self._passing_stacks(setup) if pins[name] in own and pins[partner] in other
        ]
        seen = {pins[name] if with_patches else series_of(pins[name]) for pins in passes}
        if not passes:
            return
        for version in reversed(self._releases(name, with_patches)):
            tried = [row["axes"].get(partner) for row in self._tries(setup, {name: version})]
            if (version if with_patches else series_of(version)) in seen or len(tried) >= _MOST_TRIES + 2:
                continue
            near = sorted(passes, key=lambda pins: abs(own[pins[name]] - own[version]))[:3]
            lags = [other[pins[partner]] - own[pins[name]] for pins in near]
            month = own[version] + (min(lags) + max(lags)) / 2
            if len(tried) >= _MOST_TRIES:  # then far from where it failed: the newest partner, and the oldest
                month = max(other.values()) if len(tried) == _MOST_TRIES else min(other.values())
            partners = sorted(
                self._releases(partner, with_patches), key=lambda each: abs(other[each] - month)
            )
            pairs = ({name: version, partner: each} for each in partners if each not in tried)
            stacks = (self._completed(setup, pair) for pair in islice(filter(self._is_allowed, pairs), 3))
            yield from islice(filter(None, stacks), 1)

    def _unknown(self, setup: PairSetup, grid: Sequence[str], with_patches: bool) -> Iterator[StackPins]:
        first, second = setup.pair
        # A release that has never passed is unknown with every partner, and more partners would not change that.
        xs, ys = (
            [v for v in self._releases(name, with_patches) if "g" in lines[self._index(name, v)].lower()]
            for name, lines in ((first, grid), (second, list(map("".join, zip(*grid, strict=True)))))
        )
        letters = {
            (x, y): grid[self._index(first, one)][self._index(second, other)]
            for (x, one), (y, other) in product(enumerate(xs), enumerate(ys))
        }

        @cache
        def stack_at(point: Point) -> StackPins | None:
            pair = {first: xs[point[0]], second: ys[point[1]]}
            is_open = self._is_allowed(pair) and len(self._tries(setup, pair)) < _MOST_TRIES
            return self._completed(setup, pair) if is_open else None

        # One pass in a far corner settles half of the map.
        corners = [point for point in ((0, len(ys) - 1), (len(xs) - 1, 0)) if letters.get(point) == "."]
        points = list(filter(stack_at, corners)) or halving(letters, lambda point: bool(stack_at(point)))
        return filter(None, map(stack_at, points))

    def _index(self, package: str, version: str) -> int:
        return self._model.runs.position(package, version) - 1

    def _releases(self, package: str, with_patches: bool) -> list[str]:
        """Return the releases that the matrix lists, or the last of each series."""
        listed = self._survey.months[package]
        return list(listed if with_patches else {series_of(version): version for version in listed}.values())

    def _tries(self, setup: PairSetup, releases: Mapping[str, str]) -> list[Row]:
        packages, wanted = {*setup.packages}, releases.items()
        return [
            row for key, row in self._done.items() if wanted <= key and {name for name, _ in key} == packages
        ]

    def _passing_stacks(self, setup: PairSetup) -> list[StackPins]:
        runs, stacks = self._model.runs, {number: StackPins() for number in members(self._passed(setup))}
        for name in setup.packages:
            for position, version in enumerate(self._model.releases(name), 1):
                for number in members(runs.within(name, position, position) & self._passed(setup)):
                    stacks[number][name] = version
        return [pins for pins in stacks.values() if len(pins) == len(setup.packages)]

    def _completed(self, setup: PairSetup, pair: StackPins) -> StackPins | None:
        """Return a stack with these two releases, among others that suit them, so that the result is theirs."""
        others = [name for name in setup.packages if name not in pair]
        if not others:
            return pair if self._is_new(pair) else None
        months = self._survey.months

        def distance(pins: StackPins) -> list[float]:
            return sorted(abs(months[name].get(pins[name], 0) - months[name][pair[name]]) for name in pair)

        choices = {name: self._survey.torch_releases if name == "torch" else months[name] for name in others}
        allowed = {
            name: ",".join(f"!={v}" for v in self._model.releases(name) if v not in choices[name])
            for name in others
        }
        parts = parts_of_pair(self._model, *setup.pair)
        for start in sorted(self._passing_stacks(setup), key=distance)[:2]:
            search = FixSearch(self._model, start | pair, parts, allowed, fixed=pair, only_about=pair)
            search.on_trial, search.mends_doubts = frozenset(pair), True
            for fix in search.best()[:1]:
                if self._is_new(pins := start | pair | fix.moves):
                    return pins
        return None

    def _is_allowed(self, pins: StackPins) -> bool:
        if any(breaks(pins, rule) for rule in self._survey.rules):
            return False
        return not any(each.kind == "conflict" for each in self._model.objections(pins, ()))

    def _is_new(self, pins: StackPins) -> bool:
        return _key(pins) not in self._done and self._is_allowed(pins)


def _cautious(result: Result) -> Result:
    """Count a run with no verdict as a failure, so that the search goes along such releases and not through them."""
    if result["outcome"] not in ("error", "flaky"):
        return result
    return {**result, "outcome": "fail", "cause": None, "reason": "no verdict", "failures": []}


def by_torch(stacks: Sequence[StackPins], earlier: Sequence[StackPins] = ()) -> list[StackPins]:
    """Group stacks by torch build. The builds that were used last come first: the cache still has them."""
    builds = list(dict.fromkeys(pins.get("torch") for pins in (*reversed(earlier), *stacks)))
    return sorted(stacks, key=lambda pins: builds.index(pins.get("torch")))


def _key(axes: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset((name, v) for name, v in axes.items() if name not in PSEUDO and v != ABSENT)

"""What a frontier run maps: the releases with their months, and for each pair its stack and its checks. Pure."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from compat.locking.companions import companion_names
from compat.ordering import series_of
from compat.planning.space import Rule
from compat.planning.stack import Stack, in_order
from compat.records.scopes import Scope
from compat.rows.facts import IMPORTS
from compat.rows.schema import Declared
from compat.running.check import Check

Names = tuple[str, str]  # a pair of packages

_MOST_STEPS = 48  # that stand in for months, where no release has a date
_TORCH_RELEASES = 4  # of torch, which fit into the cache together


@dataclass(frozen=True)
class PairSetup:
    """The stack and the checks with which two packages are tried together."""

    pair: Names
    packages: tuple[str, ...]  # the axes that its stacks name
    checks: tuple[str, ...]  # that the pair can affect


@dataclass(frozen=True)
class Survey:
    months: Mapping[str, Mapping[str, float]]  # each package's releases, oldest first, and when they came
    setups: Sequence[PairSetup]  # the most wanted first
    rules: Sequence[Rule] = ()  # the excludes
    declared: Declared = field(default_factory=dict)

    def scope(self, python: str) -> Scope:
        pairs = {" ".join(sorted(setup.pair)): list(setup.checks) for setup in self.setups}
        return Scope(python, pairs, {name: list(each) for name, each in self.months.items()}, self.declared)

    @cached_property
    def calendar(self) -> list[dict[str, str]]:
        """Return the releases of each month, from the newest month back."""
        times = [month for releases in self.months.values() for month in releases.values()]
        ends = range(math.ceil(max(times)), math.ceil(min(times)) - 1, -1)
        return [{name: self._current(name, end) for name in self.months} for end in ends]

    @cached_property
    def torch_releases(self) -> list[str]:
        """Return a few releases of torch, spread over time, on which the pairs without torch are tried."""
        last = list({series_of(version): version for version in self.months.get("torch", ())}.values())
        return last[:: -math.ceil(len(last) / _TORCH_RELEASES) or 1]

    def stack_of(self, month: Mapping[str, str], setup: PairSetup) -> dict[str, str]:
        pins = {name: month[name] for name in setup.packages}
        if "torch" in pins and "torch" not in setup.pair:
            times = self.months["torch"]
            pins["torch"] = min(
                self.torch_releases, key=lambda each: abs(times[each] - times[month["torch"]])
            )
        return pins

    def _current(self, name: str, month: float) -> str:
        releases = self.months[name]
        current = [version for version in releases if releases[version] <= month] or list(releases)[:1]
        if name == "torch":  # each release is gigabytes, so the last of a series stands for it
            current = [version for version in releases if series_of(version) == series_of(current[-1])]
        return current[-1]


def months_of(uploads: Mapping[str, Mapping[str, str | None]]) -> dict[str, dict[str, float]]:
    """Turn upload times into months. A package that lacks some is spread evenly over the time of the others."""
    dated = {
        name: {version: _month(time) for version, time in releases.items() if time}
        for name, releases in uploads.items()
        if all(releases.values())
    }
    times = [month for releases in dated.values() for month in releases.values()]
    if not times or max(times) - min(times) < 1:  # as on an index that was filled in one go
        dated, times = {}, [0, min(max(map(len, uploads.values())), _MOST_STEPS) - 1]
    start, length = min(times), max(times) - min(times)
    return {
        name: dated.get(name) or {v: start + length * n / max(1, len(each) - 1) for n, v in enumerate(each)}
        for name, each in uploads.items()
    }


def _month(time: str) -> float:
    day = date.fromisoformat(time[:10])
    return day.year * 12 + day.month + day.day / 32


def setups_for(pairs: Sequence[Names], axes: Collection[str], checks: Iterable[Check]) -> list[PairSetup]:
    """Choose each pair's checks and packages. A user's check may use any package, so it brings every axis."""
    checks = list(checks)
    always = [check for check in checks if check.is_own or check.name == IMPORTS]
    uses = _Uses(pairs, [check for check in checks if check not in always])
    found = []
    for pair in pairs:
        chosen, packages = uses.affected_by(pair), set(axes)
        if chosen and not any(check.is_own for check in always):
            packages &= uses.packages({*pair, *(name for check in chosen for name in check.needs)})
        # Importing each package by itself takes as long as the checks, so it is left out where they load both.
        # Where a check may be skipped, it still shows whether a GPU library loads with a torch.
        sure = (check for check in chosen if not (check.may_need_gpu and "torch" in pair))
        loaded = uses.packages({name for check in sure for name in check.needs})
        chosen += [check for check in always if check.is_own or not loaded.issuperset(pair)]
        found.append(PairSetup(pair, tuple(in_order(packages)), tuple(check.name for check in chosen)))
    return found


class _Uses:
    """Which packages the built-in checks use."""

    def __init__(self, pairs: Sequence[Names], checks: Sequence[Check]) -> None:
        self._pairs = pairs
        self._checks = checks
        self._with_models = [check for check in checks if check.needs != ("torch",)]
        self._libraries = {name for check in self._with_models for name in check.companions}

    def affected_by(self, pair: Names) -> list[Check]:
        """Return the checks that use both packages, or else one: the pair's own, or else the first that does."""
        own = [check for check in self._checks if set(check.needs) <= set(pair)]
        for count in (2, 1):
            if found := [c for c in own if len(self.packages(set(c.needs)).intersection(pair)) >= count]:
                return found
            for check in self._checks:
                if len({*check.needs, *check.companions}.intersection(pair)) >= count:
                    return [check]
        return []

    def packages(self, names: set[str]) -> set[str]:
        """Add what their checks bring, and the libraries that `pairs` sets beside a package that has a check."""
        applying = [check for check in self._with_models if set(check.needs) <= names]
        checked = {name for check in applying for name in check.needs}
        partners = {name for pair in self._pairs if checked.intersection(pair) for name in pair}
        companions = (name for check in applying for name in check.companions)
        more = names.union(companion_names(Stack.of({}, names), companions), partners & self._libraries)
        return names if more == names else self.packages(more)

"""The fewest of a user's packages that must move, and how little, for the maps to vouch for them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from compat.advice.knowledge import Knowledge
from compat.ordering import ABSENT, admits, series_of, version_key

Pins = dict[str, str]

_MOST_MOVES = 8
_MOST_ALIKE = (
    12  # releases that are tried in vain, of those that clash with the same packages. Two that work will do
)
_MOST_STEPS = 3000
_CAP = re.compile("<|==|~=")


def _is_too_new(version: str, wanted: str) -> bool:
    caps = (cap for cap in wanted.split(",") if cap.startswith("<"))
    return version != ABSENT and not all(admits(cap, version_key(version)[0].base_version) for cap in caps)


@dataclass
class MoveSearch:
    """A package moves only to meet `wanted`, to leave a clash, or because it does not fit one that has moved."""

    knowledge: Knowledge
    pins: Mapping[str, str]
    wanted: Mapping[str, str] = field(default_factory=dict)  # specifiers
    clashes: Collection[Collection[str]] = ()  # packages that are known not to work together as they are
    surely: bool = True  # without it, it is enough that nothing is known against a release
    only: Collection[str] | None = None  # the packages that may move

    def best(self, most_moves: int = _MOST_MOVES) -> list[Pins]:
        """The new pins of each way with the fewest moves, the best first. One for each set of packages."""
        self._steps = 0
        for budget in range(most_moves + 1):
            if found := sorted(self._solutions({}, budget), key=self._cost):
                return sorted({frozenset(moves): moves for moves in reversed(found)}.values(), key=self._cost)
        return []

    def _solutions(self, moves: Pins, budget: int) -> Iterator[Pins]:
        self._steps += 1
        clash = self._clash(moves)
        if clash is None:
            yield moves
        elif len(moves) < budget and self._steps < _MOST_STEPS:
            for name in sorted(name for name in clash if name not in moves and self._is_movable(name)):
                effort: Counter[frozenset[str]] = Counter()
                for version, misfits in self._choices(name, moves, budget - len(moves) - 1):
                    if effort[misfits] < _MOST_ALIKE:
                        found = list(self._solutions(moves | {name: version}, budget))
                        yield from found
                        effort[misfits] += _MOST_ALIKE // 2 if found else 1
                        if found and not misfits and len(moves) + 1 == budget:
                            break

    def _is_movable(self, package: str) -> bool:
        if self.only is not None:
            return package in self.only
        return package in self.wanted or self.pins.get(package, ABSENT) != ABSENT

    def _clash(self, moves: Pins) -> Collection[str] | None:
        """Packages of which one more must move."""
        pins = {**self.pins, **moves}
        for name, wanted in self.wanted.items():
            if not admits(wanted, pins.get(name, ABSENT)):
                return [name]
        for names in self.clashes:
            if self.knowledge.has_break({name: pins.get(name, ABSENT) for name in names}):
                return names
        for release in moves.items():
            for name in self._misfits(release, pins):
                return [name]
        larger = (
            (each["when"] for each in self.knowledge.breaks(pins) if len(each["when"]) > 2) if moves else ()
        )
        return next((names for names in larger if not moves.keys().isdisjoint(names)), None)

    def _misfits(self, release: tuple[str, str], pins: Mapping[str, str]) -> Iterator[str]:
        knowledge = self.knowledge
        for name, version in pins.items():
            is_known = name in knowledge.maps.packages or name in knowledge.declared or name == "python"
            is_other = is_known and name != release[0] and version != ABSENT
            if is_other and not knowledge.fits(release, (name, version), surely=self.surely):
                yield name

    def _choices(self, package: str, moves: Pins, spare: int) -> Iterator[tuple[str, frozenset[str]]]:
        """The nearest first, each with the packages that it does not fit. At most `spare` of those may move."""
        wanted, pins = self.wanted.get(package, ""), {**self.pins, **moves}
        releases = [version for version in self.knowledge.releases(package) if admits(wanted, version)]
        if (
            not releases
            and wanted.startswith("==")
            and "*" not in wanted
            and self.knowledge.releases(package)
        ):
            releases = [wanted.lstrip("=")]  # a patch release that the maps lack
        for version in sorted(releases, key=lambda version: self._distance(package, version)):
            if version == self.pins.get(package) or not self.knowledge.fits(
                (package, version), surely=self.surely
            ):
                continue
            maps = self.knowledge.maps
            if (
                self.surely
                and not wanted.startswith("==")
                and package in maps.packages
                and not maps.has_passed(package, version)
            ):
                continue  # it fits everything only because its checks were skipped
            if (
                package not in maps.packages
                and not wanted
                and self._only_predates_cap(package, version, pins)
            ):
                continue
            misfits = frozenset(islice(self._misfits((package, version), pins), spare + 1))
            if len(misfits) <= spare and misfits.isdisjoint(moves):
                yield version, misfits

    def _only_predates_cap(self, package: str, version: str, pins: Pins) -> bool:
        """vllm 0.11.2 requires transformers<5. That 0.11.0 has no such cap says only that 5 was not yet out."""
        now = self.pins.get(package, ABSENT)
        if now == ABSENT or version_key(version) > version_key(now):
            return False
        older = self.knowledge.requirements(package, version)
        return any(
            _is_too_new(pins.get(name, ABSENT), wanted) and not _CAP.search(older.get(name, ""))
            for name, wanted in self.knowledge.requirements(package, now).items()
        )

    def _distance(self, package: str, version: str) -> tuple[float, int]:
        """By series. In another series the last release is the nearest, since it has that series' fixes."""
        releases, now = self.knowledge.releases(package), self.pins.get(package, ABSENT)
        place = releases.index(version) if version in releases else 0
        if now == ABSENT:
            return 0, -place
        low, high = sorted((series_of(now), series_of(version)))
        series = set(map(series_of, releases))
        steps = sum(low < each <= high for each in series) / len(series)
        return steps, -place if low != high or version_key(version) < version_key(now) else place

    def _cost(self, moves: Pins) -> tuple[object, ...]:
        """A release that was never run comes last, and before it torch, which takes drivers and kernels along."""
        unasked = moves.keys() - self.wanted.keys()
        distances = [self._distance(*release) for release in sorted(moves.items())]
        unrun = unasked - self.knowledge.maps.packages
        return len(unrun), "torch" in unasked, sum(steps for steps, _ in distances), distances, sorted(moves)

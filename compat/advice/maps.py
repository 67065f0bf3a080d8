"""Looks pairs of releases up on the maps of several tables. `assets/knowledge.js` does the same for the page."""

from bisect import bisect
from collections.abc import Sequence
from functools import cache

from compat.ordering import series_of, version_key
from compat.rows.schema import Layer, Map

Release = tuple[str, str]  # a package and its version
WORKS = ("G", "g")
LACKING, UNKNOWN = "-", "."


class Maps:
    def __init__(self, maps: Sequence[Map], python: str | None) -> None:
        """A survey's map is asked first, then one of the user's Python, then the largest."""
        self.all = sorted(
            maps, key=lambda each: (not each["surveyed"], each["python"] != python, -each["stacks"])
        )
        self._python = python
        self.packages = {name for each in maps for name in each["releases"]}
        self.surveyed = {name for each in maps if each["surveyed"] for name in each["releases"]}
        self.releases = cache(self._releases)
        self.layers = cache(self._layers)
        self._numbers = cache(
            lambda number, name, version: _beside(self.all[number]["releases"][name], version)
        )
        self._passed = cache(
            lambda name: {series_of(v) for each in maps for v in each["passed"].get(name, ())}
        )

    def _releases(self, package: str) -> list[str]:
        spelled = {version_key(v): v for each in self.all for v in each["releases"].get(package, ())}
        return [spelled[key] for key in sorted(spelled)]

    def has_passed(self, package: str, version: str) -> bool:
        """Whether some release of its series has passed more than `imports`."""
        return series_of(version) in self._passed(package)

    def stand_in(self, package: str, version: str) -> str:
        """For a release past the last that the maps have of its series, or before the first: that one."""
        releases = self.releases(package)
        beside = _beside(releases, version)
        return releases[beside[0]] if len(beside) == 1 else version

    def _layers(self, first: str, second: str) -> list[tuple[int, Layer, bool]]:
        """Each with its map's number, and whether its checks must pass. A survey says which pairs and checks matter."""
        names = [first, second]
        is_surveyed = any(each["surveyed"] and each["releases"].keys() >= {*names} for each in self.all)
        return [
            (number, layer, each["surveyed"] or not is_surveyed)
            for number, each in enumerate(self.all)
            for pair in each["pairs"]
            if pair["packages"] == names
            for layer in pair["layers"]
        ]

    def partners(self, package: str) -> dict[str, set[str]]:
        """The packages with which a survey tried it, each with the checks that it ran."""
        pairs = (pair for each in self.all if each["surveyed"] for pair in each["pairs"])
        return {
            name: {part.partition("/")[0] for layer in pair["layers"] for part in layer["checks"]}
            for pair in pairs
            if package in pair["packages"]
            for name in set(pair["packages"]) - {package}
        }

    def place(self, one: Release, other: Release) -> dict[str, str]:
        """A letter of `Layer` for each check and part that the pair can affect."""
        first, second = sorted((one, other))
        found: dict[str, str] = {}
        for number, layer, is_required in self.layers(first[0], second[0]):
            xs, ys = self._numbers(number, *first), self._numbers(number, *second)
            letters = {layer["grid"][x][y] for x in xs for y in ys}
            if len(xs) > 1 or len(ys) > 1:
                letters = set(map(str.lower, letters))
            letter = letters.pop() if len(letters) == 1 else UNKNOWN
            ran_here = letter.isupper() and self.all[number]["python"] == self._python
            for part in layer["checks"]:
                if (found[part] == UNKNOWN or ran_here) if part in found else is_required:
                    found[part] = letter
        return found


def _beside(releases: Sequence[str], version: str) -> list[int]:
    """The number of this release, or else those of its neighbours in the same series."""
    after = bisect(releases, version_key(version), key=version_key)
    if after and version_key(releases[after - 1]) == version_key(version):
        return [after - 1]
    return [
        n
        for n in (after - 1, after)
        if 0 <= n < len(releases) and series_of(releases[n]) == series_of(version)
    ]

"""A frontier matrix, with the releases that the index has for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from compat import clock
from compat.locking.choices import IndexChooser
from compat.locking.declared import declared_requirements, python_limit
from compat.locking.target import Target
from compat.ordering import version_key
from compat.planning import forms
from compat.planning.expansion import Grid, grids, included, merge
from compat.planning.selection import Selection
from compat.planning.stack import Stack
from compat.rows.schema import Declared
from compat.running.check import Check
from compat.running.packages import Packages
from compat.search.frontier.survey import Names, Survey, months_of, setups_for
from compat.versions import PSEUDO


@dataclass(frozen=True)
class MapArea:
    """What is mapped on one Python."""

    grid: Grid
    python: str
    uploads: Mapping[str, Mapping[str, str | None]]  # each package's releases, oldest first, and their times
    pairs: Sequence[Names]
    declared: Declared  # with "" for a package that is required at any version

    @property
    def fixed(self) -> dict[str, str]:
        """Return the axes that every stack has alike: Python, torch's build, and packages that are "none"."""
        return {axis: values[0] for axis, values in self.grid.axes.items() if axis not in self.uploads}

    def stack(self, pins: Mapping[str, str]) -> Stack:
        lacks_torch = "torch" in self.uploads and "torch" not in pins
        default_build = dict.fromkeys(("cuda", "nccl"), forms.DEFAULT) if lacks_torch else {}
        return self.grid.stack({**self.fixed, **default_build, **pins})

    def survey(self, checks: Iterable[Check]) -> Survey:
        rules = [
            {axis: values for axis, values in rule.items() if axis in self.uploads}
            for rule in self.grid.rules
            if all(value in rule[axis] for axis, value in self.fixed.items() if axis in rule)
        ]
        return Survey(
            months_of(self.uploads), setups_for(self.pairs, self.uploads, checks), rules, self.declared
        )


@dataclass(frozen=True)
class Frontier:
    maps: Sequence[MapArea]
    included: Sequence[Stack]  # the required ones first


def frontier_of(packages: Packages, only: Selection) -> Frontier:
    matrix, index = packages.matrix, packages.index
    chooser = IndexChooser(index, matrix.path)

    def every_release(axis: str, value: str, python: str, as_of: str) -> Sequence[str]:
        """Take a range to mean every release, since a boundary may lie between two patch releases."""
        newest = chooser(axis, value, python, as_of)
        if axis in PSEUDO or not value.startswith(("<", ">", "=", "!", "~")):
            return newest
        until = None if as_of in ("latest", "release") else clock.end_of_day(as_of)
        finals = (v.public for v in index.available(axis, Target(python), until) if not v.is_prerelease)
        return [*newest, *(version for version in finals if forms.matches(value, version))]

    maps = []
    for grid in grids(matrix, every_release, only):
        listed = {a: set(values) - {forms.NONE} for a, values in grid.axes.items() if a not in PSEUDO}
        uploads = {
            name: {version: index.released(name, version) for version in sorted(versions, key=version_key)}
            for name, versions in listed.items()
            if versions
        }
        pairs = [pair for pair in matrix.pairs or combinations(uploads, 2) if uploads.keys() >= set(pair)]
        if pairs and all(grid.axes.values()):
            python = grid.axes["python"][0]
            maps.append(MapArea(grid, python, uploads, pairs, _declared(packages, python, uploads)))
    includes = merge(included(matrix, chooser, only), matrix, only)
    return Frontier(maps, sorted(includes, key=lambda stack: not stack.required))


def _declared(packages: Packages, python: str, mapped: Mapping[str, Iterable[str]]) -> Declared:
    """Return what the mapped releases, and those under `metadata-only`, require of each other and of Python."""
    releases = {name: list(versions) for name, versions in mapped.items()}
    for wanted in map(Requirement, packages.matrix.metadata_only):
        name: str = canonicalize_name(wanted.name)
        available = packages.index.available(name, Target(python))
        versions = [version.public for version in wanted.specifier.filter(available)]
        for key in [f"{name}[{extra}]" for extra in sorted(wanted.extras)] or [name]:
            releases.setdefault(key, versions)
    every = ((name, version) for name, versions in releases.items() for version in versions)
    declared: Declared = {}
    for (name, version), limits in declared_requirements(packages.index, every, python, releases).items():
        pythons = python_limit(packages.index.files(name.partition("[")[0], version))
        declared.setdefault(name, {})[version] = limits | ({"python": pythons} if pythons else {})
    return declared

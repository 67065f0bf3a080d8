"""What releases declare that they require of one another, as sets of positions."""

from collections.abc import Iterator, Mapping
from functools import cache

from compat.model.runs import Point, Runs, members, span, union
from compat.ordering import admits, version_key
from compat.rows.schema import Declared


class Requirements:
    def __init__(self, declared: Declared, runs: Runs) -> None:
        self._declared, self._runs = declared, runs
        self._by_release = cache(
            lambda name: {version_key(v): each for v, each in declared.get(name, {}).items()}
        )
        self._outside = cache(self._releases_outside)
        self._refusing = cache(self._releases_that_refuse)

    def of(self, package: str, version: str) -> Mapping[str, str]:
        return self._by_release(package).get(version_key(version), {})

    def conflicts(self, package: str, others: Point) -> Iterator[tuple[tuple[str, str], int]]:
        """Return who requires what, with the positions of the package at which that is not met."""
        for other, position in others.items():
            if not position:
                continue
            version = self._runs.releases(other)[position]
            if wanted := self.of(other, version).get(package):
                yield (other, package), self._outside(package, wanted)
            if package in self._declared and (refusing := self._refusing(package, other, version)):
                yield (package, other), refusing

    def accepted_by_any(self, asker: str, package: str) -> int:
        """Return the positions of the package that some release of the asker accepts. vllm takes only some torches."""
        limits = {each.get(package, "") for each in self._declared.get(asker, {}).values()}
        return -1 if "" in limits else union(~self._outside(package, wanted) for wanted in limits)

    def predating_limit(self, package: str, other: str, position: int) -> int:
        """Return the releases up to the last one that refuses the other package as too new.

        vllm 0.11.2 requires transformers<5. That 0.11.0 has no such limit says only that 5 was not yet out.
        """
        if package not in self._declared or not position:
            return 0
        refusing = self._refusing(package, other, self._runs.releases(other)[position])
        for last in sorted(members(refusing), reverse=True):
            wanted = self.of(package, self._runs.releases(package)[last])[other]
            takes_an_older_one = span(1, position) & ~self._outside(other, wanted)
            if takes_an_older_one:
                return span(1, last)
        return 0

    def _releases_outside(self, package: str, wanted: str) -> int:
        releases = enumerate(self._runs.releases(package)[1:], 1)
        return union(1 << position for position, version in releases if not admits(wanted, version))

    def _releases_that_refuse(self, package: str, other: str, version: str) -> int:
        limits = enumerate(self.of(package, each).get(other) for each in self._runs.releases(package))
        return union(1 << position for position, wanted in limits if wanted and not admits(wanted, version))

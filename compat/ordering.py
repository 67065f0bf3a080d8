"""Comparing versions as people write them: 2.6 is 2.6.0, and a package may be absent."""

from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

ABSENT = "none"


@cache
def version_key(version: str) -> tuple[Version, str]:
    """Return a key for any text. What PEP 440 does not allow, `ABSENT` included, comes before every release."""
    try:
        return Version(version), ""
    except ValueError:  # also for a number too long for int()
        return Version("0"), version


@cache
def same(one: str, other: str) -> bool:
    return version_key(one) == version_key(other)


@cache
def admits(specifier: str, version: str) -> bool:
    parsed, unparsed = version_key(version)
    return not unparsed and _specifiers(specifier).contains(parsed, prereleases=True)


_specifiers = cache(SpecifierSet)


@cache
def series_of(version: str) -> tuple[int, int]:
    parsed, _ = version_key(version)
    return parsed.major, parsed.minor


def between(version: str, lowest: str, highest: str) -> bool:
    return version_key(lowest) <= version_key(version) <= version_key(highest)

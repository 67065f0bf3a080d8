"""The platform that a lock is for, and which files serve it."""

import platform
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

from packaging import tags
from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from compat.locking.listing import File
from compat.planning.forms import RUNNING_PYTHON

# torch 2.7 and later need this glibc. A wheel for a later one is taken only where a release has no other, so that
# a lock seldom depends on the machine that made it.
GLIBC_MINOR = 28
_LEGACY = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_CHOICE = re.compile(
    r"""\bextra *(?:==|(?P<other>!=)) *["'](?P<extra>[^"']+)["']"""
    r"""|["'](?P<member>[^"']+)["'] +(?P<absent>not +)?in +(?:extras|dependency_groups)"""
)
_KNOWN_TO_UV = (GLIBC_MINOR, *range(31, 41))


@cache
def _machine_glibc() -> int:
    found = re.fullmatch(r"2\.(\d+).*", platform.libc_ver()[1])
    return max(minor for minor in _KNOWN_TO_UV if minor <= max(int(found[1]) if found else 0, GLIBC_MINOR))


@dataclass(frozen=True)
class Target:
    python: str
    arch: str = field(default_factory=platform.machine)
    glibc: int = field(default_factory=_machine_glibc)  # the latest minor version that a wheel may need

    @property
    def uv_platform(self) -> str:
        return f"{self.arch}-manylinux_2_{self.glibc}"

    def meets(self, marker: str, extras: Collection[str] = ()) -> bool:
        """Whether a marker holds here, with all these extras or groups chosen. An unreadable one does."""

        def decided(found: re.Match[str]) -> str:
            is_chosen = canonicalize_name(found["extra"] or found["member"]) in extras
            is_true = is_chosen != bool(found["other"] or found["absent"])
            return f"os_name {'==' if is_true else '!='} 'posix'"

        if not marker:
            return True
        return _holds(_CHOICE.sub(decided, marker.lower()), self.python, self.arch)

    def usable(self, files: Iterable[File]) -> list[File]:
        """What a lock holds of a release: the wheels for the oldest glibc; source archives only where none fits."""
        fitting = self.fitting(files)
        if wheels := [file for file in fitting if file.is_wheel]:
            return [wheel for wheel in wheels if self.glibc_of(wheel) == self.glibc_of(wheels[0])]
        return fitting

    def fitting(self, files: Iterable[File]) -> list[File]:
        """The wheels that would install, the best first, and then the source archives."""
        files = [file for file in files if _allows(file.requires_python, self.python)]
        wheels = [(rank, file) for file in files if (rank := self._rank(file)) is not None]
        wheels.sort(key=lambda pair: (pair[0], pair[1].filename))
        return [*(file for _, file in wheels), *(file for file in files if not file.is_wheel)]

    def runs_here(self, file: File) -> bool:
        """False if the target is the running Python, and the file needs a later patch release of it."""
        return self.python != RUNNING_PYTHON or _allows(file.requires_python, platform.python_version())

    def glibc_of(self, file: File) -> int:
        """The minor version that a fitting file needs, from GLIBC_MINOR up."""
        return (self._rank(file) or (GLIBC_MINOR,))[0]

    def _rank(self, file: File) -> tuple[int, int] | None:
        tag = "-".join(file.filename[:-4].rsplit("-", 3)[1:])
        return _rank(tag, self.python, self.arch, self.glibc) if file.is_wheel else None


@cache
def _holds(marker: str, python: str, arch: str) -> bool:
    """Evaluate a marker in lower case, for CPython on Linux."""
    version = platform.python_version() if python == RUNNING_PYTHON else f"{python}.99"
    here = {
        "python_version": python,
        "python_full_version": version,
        "implementation_version": version,
        "platform_machine": arch,
        "os_name": "posix",
        **dict.fromkeys(("platform_system", "sys_platform"), "linux"),
        **dict.fromkeys(("implementation_name", "platform_python_implementation"), "cpython"),
    }
    try:
        return Marker(marker).evaluate(here)
    except (ValueError, KeyError, RecursionError):
        return True


@cache
def _rank(tag: str, python: str, arch: str, latest: int) -> tuple[int, int] | None:
    """The oldest glibc on which a wheel with this tag installs, and its place among the wheels for that."""
    for glibc in range(GLIBC_MINOR, latest + 1):
        if glibc == GLIBC_MINOR or f"manylinux_2_{glibc}_{arch}" in tag:
            ranks = _ranks(python, arch, glibc)
            if found := [ranks[each] for each in _parsed(tag) if each in ranks]:
                return glibc, min(found)
    return None


def _parsed(text: str) -> frozenset[tags.Tag]:
    try:
        return tags.parse_tag(text)
    except ValueError:
        return frozenset()


@cache
def _ranks(python: str, arch: str, glibc: int) -> dict[tags.Tag, int]:
    platforms = []
    for minor in range(glibc, 4, -1):
        platforms.append(f"manylinux_2_{minor}_{arch}")
        platforms += [f"{_LEGACY[minor]}_{arch}"] if minor in _LEGACY else []
    platforms.append(f"linux_{arch}")
    version = tuple(map(int, python.split(".")))
    name = "cp" + python.replace(".", "")
    ordered = [
        *tags.cpython_tags(version, [name], platforms),
        *tags.compatible_tags(version, name, platforms),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(ordered)))}


@cache
def _allows(requires_python: str | None, python: str) -> bool:
    """For "3.11", whether its first or a late patch release would do. The resolver is told the real one."""
    versions = [python] if python.count(".") > 1 else [f"{python}.{patch}" for patch in (0, 99)]
    try:
        return any(SpecifierSet(requires_python or "").contains(v, prereleases=True) for v in versions)
    except InvalidSpecifier:
        return True

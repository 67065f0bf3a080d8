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
_LEGACY = {17: ["manylinux2014"], 12: ["manylinux2010"], 5: ["manylinux1"]}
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
        """Tell whether a marker holds here, with these extras or groups chosen. An unreadable one does."""

        def decided(found: re.Match[str]) -> str:
            is_chosen = canonicalize_name(found["extra"] or found["member"]) in extras
            is_true = is_chosen != bool(found["other"] or found["absent"])
            return f"os_name {'==' if is_true else '!='} 'posix'"

        return not marker or _holds(_CHOICE.sub(decided, marker.lower()), self.python, self.arch)

    def usable(self, files: Iterable[File]) -> list[File]:
        """Return what a lock holds of a release: the wheels for the oldest glibc, or else the source archives."""
        fitting = self.fitting(files)
        if wheels := [file for file in fitting if file.is_wheel]:
            oldest = self.glibc_of(wheels[0])
            return [wheel for wheel in wheels if self.glibc_of(wheel) == oldest]
        return fitting

    def fitting(self, files: Iterable[File]) -> list[File]:
        """Return the wheels that would install, the best first, and then the source archives."""
        files = [file for file in files if _allows(file.requires_python, self.python)]
        wheels = [(rank, file) for file in files if (rank := self._rank(file))]
        wheels.sort(key=lambda pair: (pair[0], pair[1].filename))
        return [*(file for _, file in wheels), *(file for file in files if not file.is_wheel)]

    def runs_here(self, file: File) -> bool:
        """Return False if the target is the running Python, and the file needs a later patch release of it."""
        return self.python != RUNNING_PYTHON or _allows(file.requires_python, platform.python_version())

    def glibc_of(self, file: File) -> int:
        """Return the minor version of glibc that a fitting file needs, from GLIBC_MINOR up."""
        return (self._rank(file) or (GLIBC_MINOR,))[0]

    def _rank(self, file: File) -> tuple[int, int] | None:
        if not file.is_wheel:
            return None
        return _best_rank("-".join(file.filename[:-4].rsplit("-", 3)[1:]), self.python, self.arch, self.glibc)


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
def _best_rank(written: str, python: str, arch: str, glibc: int) -> tuple[int, int] | None:
    """Rank a wheel by its tags, such as "py2.py3-none-any". Return None if it does not install."""
    ranks = _ranks(python, arch, glibc)
    try:
        return min(ranks[tag] for tag in tags.parse_tag(written) if tag in ranks)
    except ValueError:
        return None


@cache
def _ranks(python: str, arch: str, glibc: int) -> dict[tags.Tag, tuple[int, int]]:
    """Give each tag that installs the glibc that it needs, and its place in pip's order of preference."""
    needs = {}
    for minor in range(glibc, 4, -1):
        for name in (f"manylinux_2_{minor}", *_LEGACY.get(minor, ())):
            needs[f"{name}_{arch}"] = max(minor, GLIBC_MINOR)
    platforms, version = [*needs, f"linux_{arch}"], tuple(map(int, python.split(".")))
    name = "cp" + python.replace(".", "")
    ordered = (
        *tags.cpython_tags(version, [name], platforms),
        *tags.compatible_tags(version, name, platforms),
    )
    return {tag: (needs.get(tag.platform, GLIBC_MINOR), n) for n, tag in enumerate(dict.fromkeys(ordered))}


@cache
def _allows(requires_python: str | None, python: str) -> bool:
    """Tell whether the first or a late patch release of "3.11" would do. The resolver is told the real one."""
    versions = [python] if python.count(".") > 1 else [f"{python}.{patch}" for patch in (0, 99)]
    try:
        return any(SpecifierSet(requires_python or "").contains(v, prereleases=True) for v in versions)
    except InvalidSpecifier:
        return True

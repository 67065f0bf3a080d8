"""What releases say that they require, read from their wheels' metadata without installing them."""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from compat.errors import MachineError
from compat.locking.index import Index
from compat.locking.listing import File
from compat.locking.target import Target

_AT_ONCE = 8
_PYTHON_MINORS = range(8, 20)


def declared_requirements(
    index: Index, releases: Iterable[tuple[str, str]], python: str, about: Collection[str]
) -> dict[tuple[str, str], dict[str, str]]:
    """For example {("vllm", "0.10.0"): {"torch": "==2.7.1", "requests": ""}}.

    A name may have one extra: "trl[vllm]". A package has "" if it is required at any version, or is not in `about`.
    A release is left out if it has no wheel, or the index does not give it.
    """

    def read(release: tuple[str, str]) -> dict[str, str] | None:
        with suppress(MachineError, ValueError):
            name, _, extra = release[0].removesuffix("]").partition("[")
            for file in Target(python).fitting(index.files(name, release[1])):
                if file.is_wheel:
                    lines = parse_email(index.archives.metadata(file))[0].get("requires_dist", [])
                    return _limits(lines, python, about, extra)
        return None

    releases = list(releases)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = zip(releases, pool.map(read, releases), strict=True)
        return {release: limits for release, limits in found if limits is not None}


def python_limit(files: Sequence[File]) -> str:
    """The Pythons on which some file of a release installs, such as ">=3.9,<3.13". "" if it is all of them."""
    minors = [minor for minor in _PYTHON_MINORS if Target(f"3.{minor}").fitting(files)]
    if not minors:
        return ""
    oldest = [f">=3.{minors[0]}"] if minors[0] != _PYTHON_MINORS[0] else []
    newest = [f"<3.{minors[-1] + 1}"] if minors[-1] != _PYTHON_MINORS[-1] else []
    return ",".join(oldest + newest)


def _limits(lines: Iterable[str], python: str, about: Collection[str], extra: str) -> dict[str, str]:
    """Return the requirements that hold on Linux."""
    machine = {"python_version": python, "python_full_version": f"{python}.0", "extra": extra}
    machine |= {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    limits: dict[str, SpecifierSet] = {}
    for line in lines:
        with suppress(InvalidRequirement):
            wanted = Requirement(line)
            name = canonicalize_name(wanted.name)
            if not wanted.marker or wanted.marker.evaluate(machine):
                limits[name] = limits.get(name, SpecifierSet()) & wanted.specifier
    return {name: str(specifier) if name in about else "" for name, specifier in limits.items()}

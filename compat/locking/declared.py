"""What releases say that they require, read from their wheels' metadata without installing them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from compat.errors import MachineError
from compat.locking import metadata
from compat.locking.index import Index
from compat.locking.listing import File
from compat.locking.target import Target

_PYTHON_MINORS = range(8, 20)


def declared_requirements(
    index: Index, releases: Iterable[tuple[str, str]], python: str, about: Collection[str]
) -> dict[tuple[str, str], dict[str, str]]:
    """Return, for example, {("vllm", "0.10.0"): {"torch": "==2.7.1", "requests": ""}}.

    A name may have one extra: "trl[vllm]". A package has "" if it is required at any version, or is not in `about`.
    A release is left out if it has no wheel, or the index does not give it.
    """

    def read(release: tuple[str, str]) -> dict[str, str] | None:
        name, _, extra = release[0].removesuffix("]").partition("[")
        with suppress(MachineError, ValueError):
            for wheel in (file for file in target.fitting(index.files(name, release[1])) if file.is_wheel):
                limits: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
                for each in metadata.declared(index.archives.metadata(wheel)):
                    if target.meets(str(each.marker or ""), [canonicalize_name(extra)]):
                        limits[each.name] &= each.specifier
                return {other: str(limit) if other in about else "" for other, limit in limits.items()}
        return None

    releases, target = list(releases), Target(python)
    with ThreadPoolExecutor(8) as pool:
        found = zip(releases, pool.map(read, releases), strict=True)
        return {release: limits for release, limits in found if limits is not None}


def python_limit(files: Sequence[File]) -> str:
    """Return the Pythons on which a release installs, such as ">=3.9,<3.13", or "" for all of them."""
    minors = [minor for minor in _PYTHON_MINORS if Target(f"3.{minor}").fitting(files)]
    if not minors:
        return ""
    oldest = [f">=3.{minors[0]}"] if minors[0] != _PYTHON_MINORS[0] else []
    newest = [f"<3.{minors[-1] + 1}"] if minors[-1] != _PYTHON_MINORS[-1] else []
    return ",".join(oldest + newest)

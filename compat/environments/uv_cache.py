"""Removes one release from uv's cache. `uv cache clean` takes all releases of a package, and waits for every other uv.

uv unpacks a wheel into `archive-v*/ID`. Beside a link to that folder it keeps a pointer, `NAME.rev` or `NAME.http`.
It trusts the pointer of a local wheel without looking, so the pointer must go with the folder.
Newer releases also keep a hard link to each file in `files-v*`, under its hash. That would keep the disk full, and
hand a damaged file to the next install, so it goes too.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from compat.harness import probes

_POINTERS = (".rev", ".http")
_NOT_DAMAGE = re.compile(
    r"No space left|quota exceeded|Read-only file system|Too many open files|error sending request"
)


def package_of(dist_info: str) -> str:
    return probes.of_entry(dist_info).removeprefix("dist:")


def archives(cache: Path, dist_infos: Collection[str]) -> dict[Path, str]:
    """The unpacked wheels that hold a dist-info folder of one of these names."""
    found = cache.glob("archive-v*/*/*.dist-info") if dist_infos else ()
    return {path.parent: path.name for path in found if path.name in dist_infos}


def remove_releases(cache: Path, dist_infos: Collection[str]) -> None:
    _remove(cache, archives(cache, dist_infos))
    remove_dead_pointers(cache, set(map(package_of, dist_infos)))


def blamed(complaint: str, packages: Collection[str]) -> set[str]:
    """The packages that uv names in a failure which a damaged entry can cause. A failed download is not one."""
    error = complaint[max(0, complaint.find("error:"), complaint.find("×")) :]
    if not re.search(r"(?i)failed to (install|read|deserialize)|cache", error) or _NOT_DAMAGE.search(error):
        return set()
    return {word.lower().replace("_", "-") for word in re.findall(r"[\w.-]+", error)} & set(packages)


def remove_packages(cache: Path, packages: Collection[str]) -> None:
    """For an entry so damaged that it does not tell its release."""
    targets = {pointer.with_suffix("").resolve() for pointer in _pointers(cache, packages)}
    _remove(cache, [target for target in targets if target.parent.name.startswith("archive-v")])
    remove_dead_pointers(cache, packages)


def remove_dead_pointers(cache: Path, packages: Collection[str]) -> None:
    dead = [pointer for pointer in _pointers(cache, packages) if not pointer.with_suffix("").exists()]
    for pointer in dead:
        pointer.unlink(missing_ok=True)
        pointer.with_suffix("").unlink(missing_ok=True)


def _pointers(cache: Path, packages: Collection[str]) -> Iterator[Path]:
    for folder, _, names in (found for bucket in cache.glob("wheels-v*") for found in os.walk(bucket)):
        if os.path.basename(folder) in packages:
            yield from (Path(folder, name) for name in names if name.endswith(_POINTERS))


def _remove(cache: Path, unpacked: Collection[Path]) -> None:
    inodes: set[int] = set()
    for archive in unpacked:
        with suppress(FileNotFoundError):  # another run was quicker
            # Renamed first, so that no installer finds half of it.
            hidden = archive.rename(archive.with_name(f".{os.urandom(8).hex()}"))
            inodes.update(file.inode() for file in _files(hidden))
            shutil.rmtree(hidden, ignore_errors=True)
    for store in cache.glob("files-v*") if inodes else ():
        for file in _files(store):
            if file.inode() in inodes:
                Path(file).unlink(missing_ok=True)


def _files(folder: Path) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        yield from _files(Path(entry)) if entry.is_dir(follow_symlinks=False) else [entry]

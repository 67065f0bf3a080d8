"""Removes single releases from uv's cache. `uv cache clean` takes all of a package, and waits for every other uv.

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

_NOT_DAMAGE = re.compile(
    r"No space left|quota exceeded|Read-only file system|Too many open files|error sending request"
)


def package_of(dist_info: str) -> str:
    return probes.of_entry(dist_info).removeprefix("dist:")


def archives(cache: Path) -> dict[str, list[Path]]:
    """List the unpacked wheels, by the name of their dist-info folder."""
    found: dict[str, list[Path]] = {}
    for path in cache.glob("archive-v*/[!.]*/*.dist-info"):
        found.setdefault(path.name, []).append(path.parent)
    return found


def remove_releases(cache: Path, dist_infos: Collection[str]) -> None:
    unpacked = archives(cache)
    _remove(cache, [archive for name in dist_infos for archive in unpacked.get(name, ())])
    remove_dead_pointers(cache, set(map(package_of, dist_infos)))


def remove_packages(cache: Path, packages: Collection[str]) -> None:
    """Remove all releases, for an entry so damaged that it does not tell its own."""
    targets = {pointer.with_suffix("").resolve() for pointer in _pointers(cache, packages)}
    _remove(cache, [target for target in targets if target.parent.name.startswith("archive-v")])
    remove_dead_pointers(cache, packages)


def blamed(complaint: str, packages: Collection[str]) -> set[str]:
    """Name the packages in a failure of uv that a damaged entry can cause. A failed download is not one."""
    error = complaint[max(0, complaint.find("error:"), complaint.find("×")) :]
    if not re.search(r"(?i)failed to (install|read|deserialize)|cache", error) or _NOT_DAMAGE.search(error):
        return set()
    return {word.lower().replace("_", "-") for word in re.findall(r"[\w.-]+", error)} & set(packages)


def remove_dead_pointers(cache: Path, packages: Collection[str]) -> None:
    dead = [pointer for pointer in _pointers(cache, packages) if not pointer.with_suffix("").exists()]
    for pointer in dead:
        pointer.unlink(missing_ok=True)
        pointer.with_suffix("").unlink(missing_ok=True)


def _pointers(cache: Path, packages: Collection[str]) -> Iterator[Path]:
    for bucket in cache.glob("wheels-v*"):
        for folder, _, names in os.walk(bucket):
            if os.path.basename(folder) in packages:
                yield from (Path(folder, name) for name in names if name.endswith((".rev", ".http")))


def _remove(cache: Path, unpacked: Collection[Path]) -> None:
    inodes: set[int] = set()
    for archive in unpacked:
        with suppress(FileNotFoundError):  # another run was quicker
            # Renamed first, so that no installer finds half of it.
            hidden = archive.rename(archive.with_name(f".{os.urandom(8).hex()}"))
            inodes.update(file.inode() for file in _files(hidden))
            shutil.rmtree(hidden, ignore_errors=True)
    if inodes:
        for store in cache.glob("files-v*"):
            for file in _files(store):
                if file.inode() in inodes:
                    Path(file).unlink(missing_ok=True)


def _files(folder: Path) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        yield from _files(Path(entry)) if entry.is_dir(follow_symlinks=False) else [entry]

"""Compares what uv has just installed with each wheel's RECORD, since uv's cache may have been damaged."""

import hashlib
import marshal
import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from compat.digest import digest
from compat.environments import uv_cache
from compat.environments.integrity import BYTECODE, FileStates, Recorded, has_hash, read_record, scan
from compat.environments.sealed import read_sealed, write_sealed

_REWRITTEN = ("INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json", "RECORD")


@dataclass(frozen=True)
class _SoundWheel:
    files: FileStates  # those in site-packages, which are links to uv's cache
    folders: frozenset[str]  # at the top of site-packages, without its dist-info


class WheelChecks:
    """Each unpacked wheel is looked at once in a run, and compared with its RECORD only if it has changed."""

    def __init__(self, folder: Path, uv: Path) -> None:
        self._folder = folder
        self._uv = uv
        self._sound: dict[Hashable, _SoundWheel] = {}

    def forget(self) -> None:
        """After damage to a venv, which shares its files with uv's cache."""
        self._sound = {}

    def inspect(
        self, venv: Path, dist_infos: Mapping[str, Path], renewed: Collection[str]
    ) -> tuple[FileStates, set[str]]:
        """A new venv's files, and the wheels that came damaged. `dist_infos` has each wheel's folder.

        Those in `renewed` have just been unpacked again, so whatever is still at odds with their RECORD is how
        they were published.
        """
        sound = self._sound
        keys = {wheel: _unpacking(wheel, path) for wheel, path in dist_infos.items()}
        known = {wheel: sound[key] for wheel, key in keys.items() if key in sound}
        paths = {w: list(known[w].files) if w in known else _linked(venv, p) for w, p in dist_infos.items()}
        folders = {w: known[w].folders if w in known else _top_folders(paths[w]) for w in dist_infos}
        owners = Counter(folder for each in folders.values() for folder in each)
        known = {wheel: each for wheel, each in known.items() if all(owners[f] == 1 for f in each.folders)}
        files: FileStates = {}
        for each in known.values():
            files |= each.files
        files |= scan(venv, {folder for each in known.values() for folder in each.folders}).files

        damaged = self._with_strays(files.keys() - set().union(*paths.values()), dist_infos, renewed)
        record_of = cache(lambda wheel: dict(read_record(venv, dist_infos[wheel])))

        def recorded_by_any(path: str) -> list[Recorded]:
            return [record_of(wheel)[path] for wheel in dist_infos if path in record_of(wheel)]

        for wheel in dist_infos.keys() - known.keys() - damaged:
            states = {path: files[path] for path in paths[wheel] if path in files}
            stamp = hashlib.sha256(marshal.dumps([len(paths[wheel]), states], 2)).hexdigest()
            note = self._folder / f"{wheel}.checked"
            before = read_sealed(note) or {"stamp": None, "flaws": []}
            if stamp != before["stamp"]:
                unpacked_at = self._unpacked_at(dist_infos[wheel])
                flaws = _flaws(venv, files, record_of(wheel), recorded_by_any, unpacked_at)
                if wheel not in renewed and not set(flaws) <= set(before["flaws"]):
                    damaged.add(wheel)
                    continue
                write_sealed(note, {"stamp": stamp, "flaws": flaws})
            if all(owners[f] == 1 for f in folders[wheel]) and not any(
                self._folder.glob(f"{wheel}.*.strays")
            ):
                sound[keys[wheel]] = _SoundWheel(states, folders[wheel])
        return files, damaged

    def _unpacked_at(self, dist_info: Path) -> int:
        """uv renames the folder when it is complete. 0 if the venv has copies, which have the time of copying."""
        for unpacked in self._uv.glob(f"archive-v*/*/{dist_info.name}"):
            with suppress(OSError):
                if (unpacked / "WHEEL").samefile(dist_info / "WHEEL"):
                    return unpacked.parent.stat().st_ctime_ns
        return 0

    def _with_strays(
        self, unlisted: set[str], dist_infos: Mapping[str, Path], renewed: Collection[str]
    ) -> set[str]:
        """The wheels in whose unpacked folder lies a file that no RECORD names."""
        names = sorted(path.partition("site-packages/")[2] for path in unlisted if not _is_rewritten(path))
        names = [
            name for name in names if name and not name.startswith("_virtualenv.") and BYTECODE not in name
        ]
        wheels = {path.name: wheel for wheel, path in dist_infos.items()}
        damaged = set()
        for archive, dist_info in uv_cache.archives(self._uv, wheels if names else ()).items():
            wheel, held = wheels[dist_info], [name for name in names if (archive / name).exists()]
            published = self._folder / f"{wheel}.{digest(held)}.strays"
            if held and wheel in renewed:
                published.touch()
            elif held and not published.exists():
                damaged.add(wheel)
        return damaged


def _unpacking(wheel: str, dist_info: Path) -> Hashable:
    """Equal in two venvs if both link to one unpacked copy of the wheel."""
    with suppress(OSError):
        status = (dist_info / "WHEEL").stat()
        return wheel, status.st_ino, status.st_mtime_ns
    return object()


def _linked(venv: Path, dist_info: Path) -> list[str]:
    paths = (path for path, _ in read_record(venv, dist_info))
    return [path for path in paths if "/site-packages/" in path and not _is_rewritten(path)]


def _top_folders(paths: Collection[str]) -> frozenset[str]:
    tops = {"/".join(path.split("/", 4)[:4]) for path in paths}  # lib/pythonX.Y/site-packages/NAME
    return frozenset(top for top in tops if not top.endswith(".dist-info"))


def _is_rewritten(path: str) -> bool:
    """Whether the installer writes it anew in each venv. It leaves alone those of packages that a wheel vendors."""
    folder = os.path.dirname(path)
    return (
        path.endswith(_REWRITTEN)
        and folder.endswith(".dist-info")
        and os.path.dirname(folder).endswith("site-packages")
    )


def _flaws(
    venv: Path,
    files: FileStates,
    record: Mapping[str, Recorded],
    recorded_by_any: Callable[[str], list[Recorded]],
    unpacked_at: int,
) -> list[str]:
    """Only a file that was written after the wheel was unpacked can be an edit, so only those are hashed."""

    def fits(path: str, state: tuple[int, ...], recorded: Recorded) -> bool:
        size, written = state[:2]
        return recorded.size == str(size) and (written <= unpacked_at or has_hash(venv / path, recorded))

    flaws = [] if record else ["RECORD is missing"]
    for path, recorded in record.items():
        state = files.get(path)
        if not isinstance(state, tuple):
            flaws.append(f"{path} is missing")
        elif recorded.size and not _is_rewritten(path) and not fits(path, state, recorded):
            others = set(recorded_by_any(path)) - {recorded}  # wheels can overlap
            if not any(fits(path, state, other) for other in others):
                flaws.append(f"{path} has {state[0]} bytes")
    return flaws

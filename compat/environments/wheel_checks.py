"""Compares what uv has just installed with each wheel's RECORD, since uv's cache may have been damaged."""

import base64
import csv
import hashlib
import os
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from compat.environments import uv_cache
from compat.environments.integrity import BYTECODE, FileStates, scan
from compat.environments.sealed import read_sealed, write_sealed

_REWRITTEN = ("/INSTALLER", "/REQUESTED", "/direct_url.json")  # uv writes its own, even if the wheel has one
_LINKED_METADATA = (".dist-info/METADATA", ".dist-info/entry_points.txt")  # what running programs read of it

# By path in the venv: the hash and the size that a RECORD gives. Both are empty for a file that it only names.
_Record = dict[str, tuple[str, str]]


class _SoundWheel(NamedTuple):
    entries: set[str]  # its folders and files at the top of site-packages
    files: FileStates  # all that those hold, and its metadata


class WheelChecks:
    """Looks at each unpacked wheel once in a run, since the venvs that hold it link to the same files."""

    def __init__(self, notes: Path, uv: Path) -> None:
        self._notes = notes
        self._uv = uv
        self._sound: dict[Hashable, _SoundWheel] = {}

    def forget(self) -> None:
        self._sound = {}

    def inspect(
        self, venv: Path, dist_infos: Mapping[str, Path], renewed: Collection[str]
    ) -> tuple[FileStates, set[str]]:
        """Return a new venv's files, and the wheels that came damaged. `dist_infos` has each wheel's folder.

        The `renewed` wheels have just been unpacked again, so their flaws are noted as how they were published.
        """
        sound, record_of = self._sound, cache(lambda wheel: _read_record(venv, dist_infos[wheel]))
        keys = {wheel: _unpacked_copy(wheel, path) for wheel, path in dist_infos.items()}
        known = {wheel: sound[key] for wheel, key in keys.items() if key in sound}
        entries = {w: known[w].entries if w in known else _top_entries(record_of(w)) for w in dist_infos}
        # Where wheels share a folder, its files depend on the order in which they were installed.
        owners = Counter(entry for each in entries.values() for entry in each)
        unshared = {wheel for wheel in dist_infos if all(owners[entry] == 1 for entry in entries[wheel])}
        known = {wheel: each for wheel, each in known.items() if wheel in unshared}
        unknown = dist_infos.keys() - known.keys()

        files = scan(venv, skipped={entry for each in known.values() for entry in each.entries})
        unlisted = {path for path in set(files).difference(*map(record_of, unknown)) if BYTECODE not in path}
        strays = [path.partition("site-packages/")[2] for path in unlisted if _is_linked(path)]
        archives = uv_cache.archives(self._uv)
        damaged = set()
        for wheel in unknown:
            unpacked = archives.get(dist_infos[wheel].name, [])
            unpacked_at = _unpacked_at(dist_infos[wheel], unpacked)
            others = (record_of(other) for other in dist_infos if other != wheel)
            flaws = _flaws(venv, files, record_of(wheel), others, unpacked_at)
            flaws |= {name for name in strays if any((archive / name).exists() for archive in unpacked)}
            if flaws and not self._are_published(wheel, flaws, is_renewed=wheel in renewed):
                damaged.add(wheel)
            elif wheel in unshared and not flaws:
                held = {
                    p: files[p] for p in record_of(wheel) if _is_linked(p) or p.endswith(_LINKED_METADATA)
                }
                # uv copies some files for each venv, such as the RECORD of a vendored package.
                if all(int(state[1]) <= unpacked_at for state in held.values()):
                    sound[keys[wheel]] = _SoundWheel(entries[wheel], held)
        for each in known.values():
            files |= each.files
        return files, damaged

    def _are_published(self, wheel: str, flaws: set[str], *, is_renewed: bool) -> bool:
        note = self._notes / f"{wheel}.flaws"
        if is_renewed:
            write_sealed(note, {"flaws": sorted(flaws)})
        return flaws.issubset((read_sealed(note) or {}).get("flaws", ()))


def _unpacked_copy(wheel: str, dist_info: Path) -> Hashable:
    """Return a key that is equal in two venvs if both link to one unpacked copy of the wheel."""
    with suppress(OSError):
        status = (dist_info / "WHEEL").stat()
        return wheel, status.st_ino, status.st_mtime_ns
    return object()


def _unpacked_at(dist_info: Path, archives: Sequence[Path]) -> int:
    """Return when uv renamed the complete folder. A venv of copies gets 0, since those have the time of copying."""
    for archive in archives:
        with suppress(OSError):
            if (archive / dist_info.name / "WHEEL").samefile(dist_info / "WHEEL"):
                return archive.stat().st_ctime_ns
    return 0


def _read_record(venv: Path, dist_info: Path) -> _Record:
    site, record = f"{dist_info.parent.relative_to(venv)}/", {}
    with suppress(OSError, csv.Error), open(dist_info / "RECORD", encoding="utf-8", errors="replace") as file:
        for path, sha256, size in (row for row in csv.reader(file) if len(row) == 3):
            if BYTECODE not in path:
                is_uvs = path.startswith(dist_info.name) and path.endswith(_REWRITTEN)
                path = os.path.normpath(site + path) if "./" in path else site + path
                record[path] = ("", "") if is_uvs else (sha256, size)
    return record


def _top_entry(path: str) -> str:
    return "/".join(path.split("/", 4)[:4])  # lib/pythonX.Y/site-packages/NAME


def _top_entries(record: _Record) -> set[str]:
    return {entry for entry in set(map(_top_entry, record)) if _is_linked(entry)}


def _is_linked(path: str) -> bool:
    """Say whether a file comes from uv's cache, unlike the scripts and metadata that uv writes for each venv."""
    return "/site-packages/" in path and not _top_entry(path).endswith(".dist-info")


def _flaws(venv: Path, files: FileStates, record: _Record, others: Iterable[_Record], since: int) -> set[str]:
    """Describe the files that differ from a wheel's RECORD, unless one of the other wheels overwrote them."""
    wrong = {path for path in record if not _is_as_recorded(venv, path, files, record[path], since)}
    if wrong:
        for other in others:
            wrong -= {p for p in wrong if p in other and _is_as_recorded(venv, p, files, other[p], since)}
    return {f"{path} has {files[path][0]} bytes" if path in files else f"{path} is missing" for path in wrong}


def _is_as_recorded(
    venv: Path, path: str, files: FileStates, recorded: tuple[str, str], unpacked_at: int
) -> bool:
    """Hash only a file that was written after the wheel was unpacked, since no other can be an edit."""
    state, (sha256, size) = files.get(path), recorded
    if not isinstance(state, tuple) or size not in ("", str(state[0])):
        return False
    if not size or state[1] <= unpacked_at:
        return True
    with suppress(OSError), (venv / path).open("rb") as file:
        found = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
        return sha256.rstrip("=") == f"sha256={found.decode().rstrip('=')}"
    return False

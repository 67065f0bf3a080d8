"""Whether a venv's files are as their wheels gave them. Sizes and times decide, and hashes where those leave doubt.

A venv is compared with the snapshot that was taken when `wheel_checks` found it sound.
"""

import base64
import csv
import hashlib
import marshal
import os
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compat.files import write_atomic

SNAPSHOT = "compat-files"
BYTECODE = "__pycache__"

# By path in the venv: the size, mtime, mode and inode of a file, or the target of a link to a folder.
FileStates = dict[str, tuple[int, int, int, int] | str]


class Recorded(NamedTuple):
    sha256: str  # in RECORD's form. Both are empty for a file that RECORD only names
    size: str


@dataclass(frozen=True)
class Damage:
    path: str  # in the venv
    how: str  # "missing", "changed" or "added"

    def __str__(self) -> str:
        how = {"missing": "is missing", "changed": "was changed", "added": "was added"}[self.how]
        return f"{self.path.rpartition('site-packages/')[2]} {how}"


@dataclass(frozen=True)
class Scan:
    files: FileStates
    edited_bytecode: list[str]


def scan(venv: Path, skipped: Container[str] = ()) -> Scan:
    """`skipped` are folders, by their path in the venv."""
    found = Scan({}, [])
    pending = [""]
    while pending:
        folder = pending.pop()
        with suppress(OSError), _listing(f"{venv}/{folder}") as entries:
            for entry in entries:
                name = folder + entry.name
                if entry.name == BYTECODE:
                    found.edited_bytecode.extend(
                        f"{name}/{file}" for file in edited_bytecode(f"{venv}/{name}")
                    )
                    if entry.is_symlink():
                        found.files[name] = os.readlink(f"{venv}/{name}")
                elif entry.is_dir(follow_symlinks=False):
                    if name not in skipped:
                        pending.append(name + "/")
                elif folder or entry.name == "pyvenv.cfg":  # the others there are markers and locks
                    try:
                        status = entry.stat(follow_symlinks=not name.startswith("bin/python"))
                    except OSError:
                        continue
                    found.files[name] = (status.st_size, status.st_mtime_ns, status.st_mode, status.st_ino)
    return found


@contextmanager
def _listing(folder: str) -> Iterator[list[os.DirEntry[str]]]:
    """Through a descriptor, so that the kernel need not follow the whole path again for each file."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield list(os.scandir(descriptor))
    finally:
        os.close(descriptor)


def edited_bytecode(bytecode: str) -> list[str]:
    """Python writes a file whole and then renames it, so one that is newer than its folder was edited in place."""
    try:
        with _listing(bytecode) as entries:
            times = {entry.name: entry.stat().st_mtime_ns for entry in entries if entry.name.endswith(".pyc")}
        renamed = os.stat(bytecode).st_mtime_ns if times else 0
    except OSError:
        return []
    return [name for name, written in times.items() if written > renamed]


def write_snapshot(venv: Path, files: FileStates) -> str:
    """Returns its hash, for the venv's marker."""
    data = marshal.dumps(files)
    write_atomic(venv / SNAPSHOT, data)
    return hashlib.sha256(data).hexdigest()


def damage_since_snapshot(venv: Path, snapshot_hash: str) -> list[Damage]:
    try:
        data = (venv / SNAPSHOT).read_bytes()
    except OSError:
        return [Damage("its list of files", "missing")]
    if hashlib.sha256(data).hexdigest() != snapshot_hash:
        return [Damage("its list of files", "changed")]
    before: FileStates = marshal.loads(data)
    now = scan(venv)
    damage = [Damage(path, "changed") for path in now.edited_bytecode]
    if now.files == before:
        return damage
    damage += [Damage(path, "added") for path in sorted(now.files.keys() - before.keys())]
    recorded: dict[str, Recorded] = {}
    for path, was in before.items():
        state = now.files.get(path)
        if state is None:
            if not isinstance(was, str) or os.path.lexists(venv / path):  # bytecode may be cleared
                damage.append(Damage(path, "changed" if isinstance(was, str) else "missing"))
        elif state != was:
            recorded = recorded or {
                p: r for info in venv.glob("lib/*/*/*.dist-info") for p, r in read_record(venv, info)
            }
            if not (_could_be_unchanged(was, state) and has_hash(venv / path, recorded.get(path))):
                damage.append(Damage(path, "changed"))
    return sorted(damage, key=lambda each: BYTECODE in each.path)


def _could_be_unchanged(was: tuple[int, ...] | str, now: tuple[int, ...] | str) -> bool:
    if isinstance(was, str) or isinstance(now, str):
        return False
    return was[0] == now[0] and not was[2] & ~now[2] & (stat.S_IRUSR | stat.S_IXUSR)


def has_hash(path: Path, recorded: Recorded | None) -> bool:
    try:
        with path.open("rb") as file:
            found = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return False
    return recorded is not None and recorded.sha256.rstrip("=") == f"sha256={found.decode().rstrip('=')}"


def read_record(venv: Path, dist_info: Path) -> Iterator[tuple[str, Recorded]]:
    """By path in the venv, without bytecode."""
    site = f"{dist_info.parent.relative_to(venv)}/"
    with (
        suppress(OSError, csv.Error),
        (dist_info / "RECORD").open(encoding="utf-8", errors="replace") as file,
    ):
        for path, sha256, size in (row for row in csv.reader(file) if len(row) == 3):
            if BYTECODE not in path:
                yield os.path.normpath(site + path) if "./" in path else site + path, Recorded(sha256, size)

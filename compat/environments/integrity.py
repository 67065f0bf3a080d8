"""Tells whether a venv's files are as they were when it was built, by their sizes and times."""

import hashlib
import marshal
import os
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compat.files import write_atomic

BYTECODE = "__pycache__"
_SNAPSHOT = "compat-snapshot"
_NEEDED_MODES = stat.S_IRUSR | stat.S_IXUSR

# By path in the venv: the size, mtime and mode of a file, or the target of a link to shared bytecode.
FileStates = dict[str, tuple[int, int, int] | str]


def scan(venv: Path, skipped: Container[str] = ()) -> FileStates:
    """List a venv's files, without the `skipped` folders and without bytecode that is as Python wrote it."""
    files: FileStates = {}
    pending = [""]
    while pending:
        folder = pending.pop()
        with suppress(OSError), _listing(f"{venv}/{folder}") as entries:
            for entry in entries:
                name = folder + entry.name
                if entry.name == BYTECODE:
                    files |= {f"{name}/{file}": "edited" for file in edited_bytecode(f"{venv}/{name}")}
                    if entry.is_symlink():
                        files[name] = os.readlink(f"{venv}/{name}")
                elif entry.is_dir(follow_symlinks=False):
                    if name not in skipped:
                        pending.append(name + "/")
                elif folder or entry.name == "pyvenv.cfg":  # the others there are markers and locks
                    try:
                        status = entry.stat(follow_symlinks=not name.startswith("bin/python"))
                    except OSError:
                        continue
                    files[name] = (status.st_size, status.st_mtime_ns, status.st_mode & _NEEDED_MODES)
    return files


@contextmanager
def _listing(folder: str) -> Iterator[list[os.DirEntry[str]]]:
    """List through a descriptor, so that the kernel need not follow the whole path again for each file."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield list(os.scandir(descriptor))
    finally:
        os.close(descriptor)


def edited_bytecode(folder: str) -> list[str]:
    """Name the files that are newer than their folder: Python writes each one whole and then renames it."""
    try:
        with _listing(folder) as entries:
            times = {entry.name: entry.stat().st_mtime_ns for entry in entries if entry.name.endswith(".pyc")}
        renamed = os.stat(folder).st_mtime_ns if times else 0
    except OSError:
        return []
    return [name for name, written in times.items() if written > renamed]


def write_snapshot(venv: Path, files: FileStates) -> str:
    """Store the files' states in the venv, and return a hash of them for its marker."""
    data = marshal.dumps(files)
    write_atomic(venv / _SNAPSHOT, data)
    return hashlib.sha256(data).hexdigest()


def changes_since_snapshot(venv: Path, snapshot_hash: str) -> dict[str, str]:
    """Say what happened to each path that differs, as in {"bin/tune": "is missing"}."""
    data = b""
    with suppress(OSError):
        data = (venv / _SNAPSHOT).read_bytes()
    if hashlib.sha256(data).hexdigest() != snapshot_hash:
        return {"its list of files": "is damaged"}
    before: FileStates = marshal.loads(data)
    now = scan(venv)
    changes = {}
    for path in sorted({path for path, _ in now.items() ^ before.items()}):
        if path in now:
            changes[path] = "was changed" if path in before or BYTECODE in path else "was added"
        elif BYTECODE not in path or os.path.lexists(venv / path):  # bytecode may be cleared
            changes[path] = "is missing"
    return changes

"""Notes the files that a user's check uses outside its environment. `environments.project_files` reads the notes.

A note is `probes.PROJECT` and a JSON list: the kind, the absolute path, the time of the first such use, the name
of the root file system if the path is on it (a container has its own), and the names in a listed folder.

read, absent     a file was opened or run; it was not there
look             it was there, and only its type mattered
named            native code may have read it: the check asked about it, or has its name in its code
module           an import looked for this name
list             a folder was listed; `dists` if by importlib.metadata, `tests` if by a test runner
made             it was created or emptied, so that its content is the check's own
wrote, mkdir     it was changed or removed; a folder that exists was asked for as a place for outputs
"""

from __future__ import annotations

import os
import posix
import stat
import sys
import time
from _json import encode_basestring_ascii as quoted  # importing json would hide a project's own json.py

from .. import probes
from .notes import PROGRAMS, Notes, absolute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

_ASK_FOR_THE_TYPE = {"isdir", "is_dir", "islink", "is_symlink", "ismount", "realpath", "_joinrealpath"}
_TEST_RUNNERS = ("_pytest.", "unittest.")
_PATH_HELPERS = {"os", "genericpath", "posixpath", "pathlib", "glob"}
_READ_NATIVELY = (
    ".parquet",
    ".arrow",
    ".feather",
    ".safetensors",
    ".gguf",
    ".onnx",
    ".h5",
    ".hdf5",
    ".model",
)
_LONGEST_NAME = 300


class ProjectWatch:
    """Does nothing unless it is given the matrix's folder."""

    def __init__(self, notes: Notes, folder: str | None) -> None:
        self.folder = folder
        self._inside = notes.real(folder or "/").rstrip("/") + "/"
        self._notes = notes
        self._seen: set[tuple[str, str]] = set()
        self._started = time.time()
        self._root = posix.stat("/")
        library = notes.standard_library
        archive = f"{os.path.dirname(library[:-1])}/python{sys.version_info[0]}{sys.version_info[1]}.zip/"
        self._not_counted: tuple[str, ...] = (
            "/proc/",
            "/dev/",
            "/sys/",
            library,
            archive,
            f"{PROGRAMS}/",
            f"{notes.folder}/",
        )
        python = notes.real(sys.executable)
        self._not_counted += (f"{python}/", f"{os.path.dirname(python)}/Modules/")  # sysconfig looks there
        self._pythons_own = (library, f"{python}/", *notes.prefixes)

    def blind(self, why: str) -> None:
        if self.folder:
            self._notes.note(probes.PROJECT_BLIND + why)

    def holds(self, path: str) -> bool:
        """Whether the path lies in the matrix's folder, and not in an environment there."""
        return bool(self.folder) and any(name.startswith(self._inside) for name in self._names(path))

    def links_changed(self) -> None:
        self._seen.clear()

    def opened(self, path: Any, flags: int) -> None:
        if flags & os.O_ACCMODE == os.O_RDONLY and not flags & os.O_CREAT:
            self.read(path)
            return
        for name in self._new("write" + str(flags), path):
            status = _status(name)
            if status and stat.S_ISDIR(status.st_mode):  # a temporary file with no name
                continue
            if status is None and not flags & os.O_CREAT:
                self._note("absent", name)
            elif status is None or flags & os.O_TRUNC:
                self._note("made", name)
            else:
                self._note("wrote", name)
                if flags & os.O_ACCMODE != os.O_WRONLY and status.st_size:
                    self._note("read", name)

    def read(self, path: Any) -> None:
        for name in self._new("read", path):
            folder, file = os.path.split(name)
            if folder.endswith("/__pycache__") and ".cpython-" in file:
                name = os.path.join(os.path.dirname(folder), file.rpartition(".cpython-")[0] + ".py")
            self._note_found("read", name)

    def looked(self, path: Any, asker: str) -> None:
        """`asker` is the function that called `stat`."""
        if (
            self.folder and _caller() == "_pytest.main"
        ):  # it asks about every name in the folders that it lists
            return
        kind = "look" if asker in _ASK_FOR_THE_TYPE else "named"
        for name in self._new(kind, path):
            if not any(own.startswith(f"{name}/") for own in self._pythons_own):  # realpath's steps
                self._note_found(kind, name)

    def searched(self, folder: str, module: str, found: str | None) -> None:
        for name in self._new("module", os.path.join(folder, module)):
            self._note("module", name)
        if found:
            self.read(found)

    def listed(self, path: Any) -> None:
        lister = _caller()
        is_for_tests = lister.startswith(_TEST_RUNNERS)
        kind = "tests" if is_for_tests else "dists" if lister.endswith("metadata") else "list"
        for name in self._new(kind, path):
            try:
                self._note(kind, name, None if is_for_tests else os.listdir(name))
            except OSError:
                self._note_found("look", name)

    def created(self, path: Any, *, is_folder: bool = False) -> None:
        for name in self._names(path):
            self._note("mkdir" if is_folder and _status(name) else "made", name)

    def removed(self, path: Any) -> None:
        for name in self._names(path)[:1]:
            self._note("wrote" if _status(name) else "absent", name)

    def moved(self, source: Any, target: Any) -> None:
        """What was there before the check counts as read, since its new name is the check's own."""
        for name in self._names(source)[:1]:
            status = _status(name)
            if status and status.st_ctime < self._started:
                self._note("read", name)
        self.created(target)

    def ran(self, code: CodeType) -> None:
        """Native code opens files unseen, but gets their names from somewhere: often from the project's code."""
        file = code.co_filename
        if not self.folder or not (self._names(file) if file[:1] != "<" else self._is_the_command(code)):
            return
        if file[:1] != "<":
            self.looked(file, "")
        self.mentioned(list(_texts(code.co_consts)), os.path.dirname(file))

    def mentioned(self, words: list[str], home: str = "") -> None:
        """Those that name a file, alone or after another that names a folder; and such a folder's data files."""
        if not self.folder:
            return
        names = {part for word in words for part in (word, word.rpartition("=")[2]) if _could_be_a_path(part)}
        folders = {"", home}
        folders |= {
            p for start in folders for name in names if _is(stat.S_ISDIR, p := os.path.join(start, name))
        }
        paths = {os.path.join(folder, name) for folder in folders for name in names}
        for folder in folders - {"", home}:
            if self.holds(folder) and os.access(folder, os.R_OK):
                paths |= {os.path.join(folder, n) for n in os.listdir(folder) if n.endswith(_READ_NATIVELY)}
        for path in paths:
            if _is(stat.S_ISREG, path):
                self.looked(path, "")

    @staticmethod
    def _is_the_command(code: CodeType) -> bool:
        """Of `python -c`, which nothing else called."""
        frame: Any = sys._getframe()
        while frame and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        return frame is None and code.co_filename == "<string>"

    def _names(self, path: Any) -> list[str]:
        """As it was given, so that a link can be pointed elsewhere, and as where it leads."""
        if not self.folder or isinstance(path, int) or self._notes.inside(path) is not None:
            return []
        try:
            given = absolute(path).rstrip("/") or "/"
            real = given if given.startswith(self._notes.standard_library) else self._notes.real(path)
        except (TypeError, ValueError):  # the call itself will fail
            return []
        if self._notes.inside(real) is not None:
            return []
        names = [real] if ".." in os.fsdecode(path).lstrip("./").split("/") else dict.fromkeys([given, real])
        return [name for name in names if not f"{name}/".startswith(self._not_counted)]

    def _new(self, use: str, path: Any) -> list[str]:
        if self.folder and isinstance(path, (str, bytes, os.PathLike)):
            key = (use, absolute(path))
            if key not in self._seen:
                self._seen.add(key)
                return self._names(path)
        return []

    def _note_found(self, kind: str, name: str) -> None:
        status = _status(name)
        self._note("absent" if status is None else kind if stat.S_ISREG(status.st_mode) else "look", name)

    def _note(self, kind: str, path: str, names: list[str] | None = None) -> None:
        folder = os.path.dirname(path)
        while (status := _status(folder)) is None:
            folder = os.path.dirname(folder)
        root = f'"{self._root.st_dev}:{self._root.st_ino}"' if status.st_dev == self._root.st_dev else "null"
        listing = "null" if names is None else f"[{','.join(map(quoted, names))}]"
        self._notes.note(f'{probes.PROJECT}["{kind}",{quoted(path)},{time.time()},{root},{listing}]')


def _caller() -> str:
    """The module that wants to know, past the tracer and the standard library's helpers for paths."""
    frame: Any = sys._getframe()
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if frame.f_globals.get("__package__") != __package__ and name.partition(".")[0] not in _PATH_HELPERS:
            return name
        frame = frame.f_back
    return ""


def _status(path: str) -> os.stat_result | None:
    try:
        return posix.stat(path)
    except (OSError, ValueError):
        return None


def _is(is_of_type: Any, path: str) -> bool:
    status = _status(path)
    return bool(status and is_of_type(status.st_mode))


def _could_be_a_path(text: str) -> bool:
    return len(text) < _LONGEST_NAME and text.isprintable() and bool(text.strip("/"))


def _texts(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, (str, bytes)):
            yield os.fsdecode(constant)
        elif isinstance(constant, (tuple, frozenset)) or hasattr(constant, "co_consts"):
            yield from _texts(getattr(constant, "co_consts", constant))

"""What a user's check used outside its environment, and whether that has changed since.

An entry is `KIND:PATH`, such as `read:src/model.py`. The path is relative to the matrix's folder, or else
starts with `<home>` or `<root>`.

read     a file's content, and whether it is executable
look     whether there is a file, a folder or nothing
module   which files an import of this name would find
list     the names in a folder
dists    the names of package metadata in a folder
tests    the names of the files below a folder that a test runner could collect
wrote    an output of the check, which listings leave out
"""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from compat.digest import digest, file_sha256
from compat.environments.cache import Cache
from compat.files import write_atomic
from compat.harness import probes
from compat.redact import Secrets

_TOOL_FOLDERS = {"__pycache__", ".pytest_cache", ".hypothesis", ".mypy_cache", ".ruff_cache"}
_NOT_COLLECTED = re.compile(r"\..*|.*\.egg|build|dist|node_modules|venv")  # pytest's defaults
_COLLECTED = re.compile(r"test.*\.(txt|ya?ml)|.*\.(py|ipynb|rst|feature)")
# torch, safetensors, pyarrow and h5py write these without Python's `open`.
_WRITTEN_NATIVELY = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".parquet", ".arrow", ".h5")
_MODULE_FORMS = (".py", ".pyc", ".so", ".abi3.so", "/__init__.py")
_LARGE_BYTES = 1 << 20
_WRITES = ("made", "wrote", "mkdir")


@dataclass(frozen=True)
class _FileUse:
    """A line of `harness.tracing.project_watch`, which explains the fields."""

    kind: str
    path: str
    time: float
    root: str | None
    names: list[str] | None


def used(
    lines: Iterable[str], folder: Path, *, ignored: Sequence[Path], since: float
) -> tuple[str, ...] | None:
    """The entries for a finished job's trace lines. None if its result cannot be tied to the files as they are.

    `since` is the job's start, and `ignored` are the output folder and the cache.
    """
    files, uses = _ProjectFiles(folder, ignored), []
    try:
        for line in lines:
            if line.startswith((probes.PROJECT_BLIND, probes.BLIND)):
                return None
            if line.startswith(probes.PROJECT):
                uses.append(_FileUse(*json.loads(line.removeprefix(probes.PROJECT))))
        found = _JobUses(files, [use for use in uses if files.counts(use)], since).entries()
    except (OSError, ValueError, TypeError):
        return None
    if found is None:
        return None
    entries = tuple(sorted(f"{kind}:{files.name(path)}" for kind, path in found))
    text = " ".join(entries)
    return entries if text.isprintable() and Secrets().mask(text) == text else None


def state(entries: Iterable[str], folder: Path, *, ignored: Sequence[Path]) -> str:
    """A digest of what the entries name, as it is now."""
    files = _ProjectFiles(folder, ignored)
    paths = {entry: files.path(entry.partition(":")[2]) for entry in entries}
    files.outputs = {path for entry, path in paths.items() if entry.startswith("wrote:")}
    return digest({entry: files.answer(entry.partition(":")[0], path) for entry, path in paths.items()})


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


class _ProjectFiles:
    """The files around a matrix's folder, as they are now."""

    def __init__(self, folder: Path, ignored: Sequence[Path]) -> None:
        self.folder = os.path.realpath(folder)
        self.outputs: set[str] = set()
        places = {form(path) for path in ignored for form in (os.path.abspath, os.path.realpath)}
        self._ignored = {place for place in places if not _is_under(self.folder, [place])}
        self._home = os.path.realpath(os.path.expanduser("~"))
        caches = os.environ.get("XDG_CACHE_HOME") or f"{self._home}/.cache"
        self._scratch = {
            os.path.realpath(p) for p in (tempfile.gettempdir(), caches, f"{self._home}/.triton")
        }
        root = os.stat("/")
        self._root = f"{root.st_dev}:{root.st_ino}"

    def counts(self, use: _FileUse) -> bool:
        is_the_images = use.root not in (None, self._root) and not _is_under(use.path, [self.folder])
        is_a_tools = not _TOOL_FOLDERS.isdisjoint(use.path.split("/"))
        return not (is_the_images or is_a_tools or _is_under(use.path, self._ignored))

    def is_scratch(self, path: str) -> bool:
        """A project can itself lie in the temporary folder, with its neighbours."""
        shared = os.path.commonpath([path, self.folder])
        return any(
            _is_under(path, [place]) and (shared == place != self.folder or not _is_under(shared, [place]))
            for place in self._scratch
        )

    def name(self, path: str) -> str:
        """What belongs to the user or the machine stays where it is when the project is cloned elsewhere."""
        shared, relative = os.path.commonpath([path, self.folder]), os.path.relpath(path, self.folder)
        is_sought_upwards = shared == os.path.dirname(path) and not os.path.exists(path)  # as pytest.ini is
        if shared != self.folder and not is_sought_upwards:
            if path.startswith(f"{self._home}/.") and _is_under(self._home, [shared]):
                return "<home>" + path.removeprefix(self._home)
            if shared == "/" and relative.startswith("../../"):
                is_at_home = self._home != "/" and _is_under(path, [self._home])
                return "<home>" + path.removeprefix(self._home) if is_at_home else "<root>" + path
        return f"./{relative}" if relative.startswith("<") else relative

    def path(self, name: str) -> str:
        anchor, _, rest = name.partition("/")
        start = {"<home>": self._home, "<root>": "/"}.get(anchor)
        return os.path.normpath(os.path.join(start, rest) if start else os.path.join(self.folder, name))

    def answer(self, kind: str, path: str) -> object:
        try:
            if kind == "read" and os.path.isfile(path):
                return [_content(path), bool(os.stat(path).st_mode & 0o100)]
            if kind in ("list", "dists"):
                return self.listed(kind, path, os.listdir(path))
            if kind == "tests":
                return sorted(os.path.relpath(file, path) for file in self.collectable(path))
        except OSError as error:
            return error.errno
        if kind == "module":
            is_namespace = os.path.isdir(path) and self._is_listed(path)
            return [is_namespace, [file.removeprefix(path) for file in self.module_files(path)]]
        return kind != "wrote" and [os.path.isdir(path), os.path.exists(path)]

    def _is_listed(self, path: str) -> bool:
        is_hidden = os.path.basename(path) in (*_TOOL_FOLDERS, ".git")
        return not (is_hidden or path in self.outputs or path in self._ignored or path in self._scratch)

    def listed(self, kind: str, folder: str, names: Iterable[str]) -> list[str]:
        endings = (".dist-info", ".egg-info") if kind == "dists" else ""
        return sorted(n for n in names if n.endswith(endings) and self._is_listed(os.path.join(folder, n)))

    def module_files(self, path: str) -> list[str]:
        return [
            file for form in _MODULE_FORMS if os.path.isfile(file := path + form) and self._is_listed(file)
        ]

    def collectable(self, top: str) -> Iterator[str]:
        seen = set()
        for folder, folders, names in os.walk(top, followlinks=True):
            if (real := os.path.realpath(folder)) in seen or "pyvenv.cfg" in names:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = [n for n in self.listed("list", folder, folders) if not _NOT_COLLECTED.fullmatch(n)]
            for name in self.listed("list", folder, filter(_COLLECTED.fullmatch, names)):
                yield os.path.join(folder, name)


class _JobUses:
    """Tells a job's inputs from its outputs."""

    def __init__(self, files: _ProjectFiles, uses: Sequence[_FileUse], since: float) -> None:
        self._files, self._since = files, since
        self._reads = [use for use in uses if use.kind not in _WRITES]
        self._made: dict[str, float] = {}  # when each was first created, or emptied
        for use in sorted(uses, key=lambda use: use.time):
            if use.kind == "made":
                self._made.setdefault(use.path, use.time)
        self._output_folders = {use.path for use in uses if use.kind == "mkdir"}
        self._output_folders -= {files.folder, *map(str, Path(files.folder).parents)}
        files.outputs = {use.path for use in uses if use.kind in ("made", "wrote")}

    def entries(self) -> set[tuple[str, str]] | None:
        found = set()
        for use in self._reads:
            kind = self._kind(use)
            if kind and not self._is_as_it_was(use):
                if not self._files.is_scratch(use.path):
                    return None
            elif kind:
                found.add((kind, use.path))
        found -= {("look", path) for kind, path in found if kind == "read"}
        listed = {path for kind, path in found if kind in ("list", "dists")}
        modules = {path for kind, path in found if kind == "module"}
        collected = [path for kind, path in found if kind == "tests"]
        for path in self._files.outputs:
            is_collectable = _COLLECTED.fullmatch(os.path.basename(path)) and _is_under(path, collected)
            is_seen = (
                is_collectable or os.path.dirname(path) in listed or os.path.splitext(path)[0] in modules
            )
            if is_seen and os.path.lexists(path):
                found.add(("wrote", path))
        return found

    def _kind(self, use: _FileUse) -> str | None:
        """Of the entry for this use. None if it tells nothing about the project."""
        path = use.path
        made = [self._made[p] for p in (path, *map(str, Path(path).parents)) if p in self._made]
        if use.kind == "read":
            is_own = any(time <= use.time for time in made) or self._is_native_output(path, before=use.time)
            return None if is_own else "read"
        if made or self._files.is_scratch(path):
            return None
        if use.kind in ("list", "dists", "tests", "module"):
            return use.kind
        is_output = (
            path in self._files.outputs or path in self._output_folders or self._is_native_output(path)
        )
        if is_output or _is_under(self._files.folder, [path]):
            return None
        # A file that the check only asked about may be for native code to read, or a log that is growing.
        return "read" if use.kind == "named" and not self._is_new(path) else "look"

    def _is_native_output(self, path: str, before: float = float("inf")) -> bool:
        is_likely = path.endswith(_WRITTEN_NATIVELY) or _is_under(path, self._output_folders)
        return is_likely and not path.endswith(".py") and self._since <= _changed(path) <= before

    def _is_new(self, path: str) -> bool:
        return _changed(path) >= self._since

    def _is_as_it_was(self, use: _FileUse) -> bool:
        files, path = self._files, use.path
        if use.kind in ("list", "dists"):
            now = os.listdir(path) if os.path.isdir(path) else []
            differing = files.listed(use.kind, path, set(now) ^ set(use.names or ()))
            natives = set(filter(self._is_native_output, (os.path.join(path, name) for name in differing)))
            files.outputs |= natives
            return len(natives) == len(differing)
        if use.kind in ("tests", "module"):
            found = files.collectable(path) if use.kind == "tests" else files.module_files(path)
            return not any(map(self._is_new, found))
        if use.kind == "absent":
            return not os.path.exists(path)
        return os.path.exists(path) and not (use.kind == "read" and self._is_new(path))


def _changed(path: str) -> float:
    """By ctime, which no program can set back. Pointing a link elsewhere changes what it names."""
    try:
        return max(os.stat(path).st_ctime, os.lstat(path).st_ctime)
    except OSError:
        return 0


def _content(path: str) -> str:
    """A large file is read once, and then known by its inode, size and times."""
    status = os.stat(path)
    if status.st_size < _LARGE_BYTES:
        return file_sha256(Path(path))
    name = digest([path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns], 32)
    known = Cache().path("digests") / name
    with suppress(OSError, ValueError):
        if len(found := known.read_text()) == 64:
            return found
    found = file_sha256(Path(path))
    with suppress(OSError):
        write_atomic(known, found)
    return found

"""The wheel for each pin of a lock, as a file on this machine. Each is downloaded or built once."""

import os
import threading
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from compat.digest import digest, file_sha256
from compat.errors import InputError, MachineError
from compat.files import write_atomic
from compat.flocks import locked
from compat.locking.checkouts import WorkingTree, cloned, locked_commit
from compat.locking.client import local_path
from compat.locking.index import Index
from compat.locking.listing import File
from compat.locking.lockfile import Lock, Pin
from compat.locking.source_builds import SourceBuilder
from compat.locking.user_lock import Origin
from compat.locking.uv import Uv
from compat.once import Once
from compat.planning.addresses import Git, is_git
from compat.planning.forms import RUNNING_PYTHON


@dataclass(frozen=True)
class Wheel:
    pin: Pin
    path: Path
    sha256: str  # one of the pin's, unless the wheel was built here

    @property
    def file(self) -> File:
        return File(self.path.name, self.pin.name, self.pin.version, self.path.as_uri(), self.sha256)


class WheelSource(Protocol):
    def wheels(
        self, lock: Lock, announce: Callable[[int, int], None], pins: Iterable[Pin] | None = None
    ) -> list[Wheel]:
        """Return the wheels of `pins`, or of all. `announce` is told the files and bytes to fetch, and may refuse."""


class Wheelhouse:
    def __init__(self, index: Index, uv: Uv, folder: Path, root: Path = Path()) -> None:
        """Paths in locks start from `root`."""
        self._index = index
        self._sha256 = index.archives.sha256
        self._builder = SourceBuilder(index, uv)
        self._folder = folder
        self._root = root
        self._stopped = threading.Event()
        self._commits: Once[Git] = Once(retries=True)
        self._trees: Once[WorkingTree] = Once()

    def stop(self) -> None:
        """End the downloads under way, which would keep an interrupted run waiting for gigabytes."""
        self._stopped.set()

    def wheels(
        self, lock: Lock, announce: Callable[[int, int], None], pins: Iterable[Pin] | None = None
    ) -> list[Wheel]:
        pins = list(lock.pins.values() if pins is None else pins)
        with ThreadPoolExecutor(4) as threads:
            files = list(threads.map(lambda pin: None if pin.source else self._index.locate(pin, lock), pins))
            if missing := [file for file in files if file and not self._place(file).exists()]:
                announce(len(missing), sum(file.size or 0 for file in missing))
            return list(threads.map(partial(self._of_pin, lock), pins, files))

    def pinned(self, origin: Origin, python: str, stack: Callable[[], Lock]) -> Wheel:
        """Pin a package by commit, hash or content. It is built, since only its wheel tells what it needs.

        `stack` gives a lock with the torch to build against, and is called only if the build uses torch.
        """
        source, content, label = origin.source, "", origin.name or origin.source
        hashes: tuple[str, ...] = ()
        address = source if "://" in source else (self._root / source).absolute().as_uri()
        address, settings = origin.read_from or address, self._index.settings
        if is_git(source):
            commit = self._commits(source, lambda: locked_commit(settings, Git.parse(source)))
            source, place = str(commit), self._folder / f"git-{digest(commit)}"
            path = self._builder.wheel(label, partial(cloned, settings, commit, place), place, python, stack)
        elif (folder := local_path(address)) and folder.is_dir():
            path, content = self._of_folder(label, folder, python, stack)
        else:
            file = self._archive(origin, address)
            path, hashes = self._of_file(label, file, python, stack), (self._sha256(file),)
        name, version = path.name.split("-")[:2]
        if origin.name not in (None, canonicalize_name(name)):
            raise InputError(f"{source} holds the package {name}, not {origin.name}. Correct one of the two.")
        return _wheel(Pin(canonicalize_name(name), version, hashes, source, content), path)

    def _of_pin(self, lock: Lock, pin: Pin, file: File | None) -> Wheel:
        python = lock.python or RUNNING_PYTHON
        if file:
            path = self._of_file(pin.name, file, python, lambda: lock)
            return Wheel(pin, path, self._sha256(file) if file.is_wheel else file_sha256(path))
        if pin.content and (kept := next((self._folder / pin.content).glob("*.whl"), None)):
            return _wheel(pin, kept)
        wheel = self.pinned(Origin(pin.source, pin.name, pin.hashes), python, lambda: lock)
        if wheel.pin != pin:
            raise MachineError(f"{pin.source} has changed since it was locked. Run again.")
        return wheel

    def _of_folder(
        self, label: str, folder: Path, python: str, stack: Callable[[], Lock]
    ) -> tuple[Path, str]:
        """Return a folder's wheel and a digest of what it holds, which an edit to a file outside it leaves alone."""
        tree = self._trees(folder, lambda: WorkingTree(folder, self._folder.parent))
        place = self._folder / f"tree-{tree.stamp}"
        path = self._builder.wheel(label, partial(tree.copied, place), place, python, stack)
        if self._builder.uses_torch(place):  # then there is a wheel for each torch
            return path, tree.stamp
        with zipfile.ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if name.endswith(".dist-info/RECORD"))
            content = digest([path.name, [sorted(archive.read(name).splitlines()) for name in names]])
        if not (kept := self._folder / content / path.name).exists():
            write_atomic(kept, path.read_bytes())
        os.utime(kept)
        return kept, content

    def _archive(self, origin: Origin, address: str) -> File:
        """Describe a wheel or source archive at an address, with its hash."""
        file = File(unquote(urlsplit(address).path).rpartition("/")[2], "", "", address.partition("#")[0])
        for known in (file._replace(sha256=sha256) for sha256 in origin.hashes):
            if self._place(known).exists():
                return known
        if (path := local_path(address)) and not path.is_file():
            raise InputError(f"{origin.source} does not exist. Restore it, or correct the path.")
        if not file.filename.endswith((".whl", ".tar.gz", ".zip")) or "subdirectory=" in address:
            raise InputError(
                f"{origin.source} is not a wheel, or an archive with a package at its top. Use git+URL."
            )
        if origin.hashes and self._sha256(file) not in origin.hashes:
            raise InputError(f"{origin.source} does not have the hash that is locked. Lock it again.")
        return file._replace(sha256=self._sha256(file))

    def _place(self, file: File) -> Path:
        return self._folder / self._sha256(file)[:16] / file.filename

    def _of_file(self, label: str, file: File, python: str, stack: Callable[[], Lock]) -> Path:
        path = self._place(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self._folder.parent / f".{self._folder.name}-{path.parent.name[:2]}.lock"):
            if not path.exists():
                self._download(file, path)
            os.utime(path)  # for eviction
        if file.is_wheel:
            return path
        return self._builder.wheel(label, lambda: nullcontext(path), path.parent, python, stack)

    def _download(self, file: File, path: Path) -> None:
        def check_stopped() -> None:
            if self._stopped.is_set():
                raise MachineError("the download was interrupted.", "terminated")

        unchecked = path.with_name("partial")
        try:
            if self._index.archives.download(file, unchecked, check_stopped) != self._sha256(file):
                raise MachineError(f"{file.filename} does not have the hash that is locked. Check the index.")
            unchecked.replace(path)
        finally:
            unchecked.unlink(missing_ok=True)


def _wheel(pin: Pin, path: Path) -> Wheel:
    is_as_locked = pin.hashes and path.parent.name == pin.hashes[0][:16]
    return Wheel(pin, path, pin.hashes[0] if is_as_locked else file_sha256(path))

"""Copies of the user's project, so that no run of their check sees what another one wrote."""

import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from compat.flocks import locked

# Data sets and weights would take too long to copy. What lies beyond these limits is linked.
_MOST_ENTRIES = 50_000
_MOST_BYTES = 10**9
_LEVELS_AROUND = 2
_ALWAYS_LINKED = (".git", "node_modules")


@dataclass(frozen=True)
class ProjectCode:
    """The code that a user's check runs on: the working tree, or an earlier commit of it."""

    top: Path  # of the working tree: the repository, or the project's folder if it is in none
    checkout: Path | None = None  # of the earlier commit
    unversioned: tuple[str, ...] = ()  # what the checkout takes from the working tree, such as .env

    @contextmanager
    def copied(self, folder: Path, within: Path) -> Iterator[Path]:
        """Give the top of a new copy inside `within`. The project's own `folder` is the first to be copied."""
        scratch = within / os.urandom(6).hex()
        owner = scratch.with_suffix(".owner")  # by which the next run finds the copies of a killed one
        with locked(owner):
            try:
                copy = self._surrounded(scratch)
                self._copy(copy, folder, within.parent)
                yield copy
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
                owner.unlink(missing_ok=True)

    def originals(self, folder: Path) -> list[Path]:
        """List the folders into which the links in a copy of `folder` may lead."""
        old = self.checkout and self.checkout / folder.relative_to(self.top)
        return [each for each in (folder, old) if each and each.exists()]

    def with_originals(self, lines: Iterable[str], copy: Path) -> tuple[str, ...]:
        """Rewrite the paths of a copy, and of the links around it, to those of the working tree."""
        around = list(zip([copy, *copy.parents], [self.top, *self.top.parents], strict=False))
        outermost, original = around[: _LEVELS_AROUND + 1][-1]
        return tuple(line.replace(str(outermost), str(original).rstrip("/")) for line in lines)

    def _surrounded(self, scratch: Path) -> Path:
        """Give a place for the copy from which a path such as ../data leads where it did."""
        place = scratch
        for inner in [self.top, *self.top.parents][:_LEVELS_AROUND][::-1]:
            place.mkdir()
            with suppress(PermissionError):
                for name in set(os.listdir(inner.parent)) - {inner.name}:
                    (place / name).symlink_to(inner.parent / name)
            place /= inner.name or "project"
        return place

    def _copy(self, copy: Path, folder: Path, cache: Path) -> None:
        own = copy / folder.relative_to(self.top)
        first = deque([(self.checkout or self.top, copy)])
        later = deque((self.top / name, copy / name) for name in self.unversioned)
        files, entries = [], 0
        while first or later:
            source, target = (first or later).popleft()
            entries += 1
            if self.unversioned:
                target.parent.mkdir(parents=True, exist_ok=True)
            if source.name == "__pycache__" or os.path.lexists(target):
                continue
            if source.is_symlink():
                target.symlink_to(self._destination(source, target, copy))
            elif not os.access(source, os.R_OK):
                target.symlink_to(source)
            elif source.is_file():
                files.append((source.stat().st_size, source, target))
            elif own.is_relative_to(target) or (entries < _MOST_ENTRIES and _is_copied(source, cache)):
                target.mkdir()
                for name in os.listdir(source):
                    child = target / name
                    is_own = own.is_relative_to(child) or child.is_relative_to(own)
                    (first if is_own else later).append((source / name, child))
            else:
                target.symlink_to(source)
        room = _MOST_BYTES
        for size, source, target in sorted(files):
            room -= size
            with suppress(FileExistsError, FileNotFoundError):  # the commit has it, or it was just deleted
                if room < 0:
                    target.symlink_to(source)
                elif not target.exists():
                    shutil.copy2(source, target)
        own.mkdir(parents=True, exist_ok=True)

    def _destination(self, link: Path, target: Path, copy: Path) -> Path:
        """Keep a link that leads to another part of the project inside the copy."""
        place = self.top / target.parent.relative_to(copy)
        meant = Path(os.path.normpath(place / link.readlink()))
        if meant.is_relative_to(self.top) and meant != place / target.name:
            return Path(os.path.relpath(meant, place))
        return meant


def _is_copied(folder: Path, cache: Path) -> bool:
    """Tell the project's folders from environments and from compat's own."""
    is_output = all((folder / name).is_dir() for name in ("records", "locks"))
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return folder.is_dir() and not (
        folder.name in _ALWAYS_LINKED or folder == cache or is_output or is_environment
    )


def working_tree(folder: Path) -> ProjectCode:
    return ProjectCode(next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder))

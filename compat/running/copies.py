"""Copies of the user's project, so that no run of their check sees what another one wrote."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from compat.records.ownership import is_output
from compat.running import scratch

# Data sets and weights would take too long to copy. What the project has beyond these limits is linked.
_MOST_ENTRIES = 50_000
_MOST_BYTES = 10**9
_LEVELS_AROUND = 2
_OF_TOOLS = (".git", "node_modules", "__pycache__")
_LARGEST_TEXT = 200_000  # bytes
# As in ../data, root / "data" and join("..", "data").
_NEIGHBOUR = re.compile(r"""(?:\.\./|/ *["']|\.\.["'], *["'])(\.?\w[\w.-]*)""")

_Pair = tuple[Path, Path]  # an original, and its place in the copy


@dataclass(frozen=True)
class ProjectCode:
    """The code that a user's check runs on: the working tree, or an earlier commit of it."""

    top: Path  # of the working tree: the repository, or the project's folder if it is in none
    checkout: Path | None = None  # of the earlier commit
    unversioned: tuple[str, ...] = ()  # what the checkout takes from the working tree, such as .env

    @contextmanager
    def copied(self, folder: Path, within: Path) -> Iterator[Path]:
        """Give the top of a new copy inside `within`. The project's own `folder` is the first to be copied."""
        with scratch.folder(within) as place:
            yield self._copy(place, folder, within.parent)

    def originals(self, folder: Path) -> list[Path]:
        """List the folders into which the links in a copy of `folder` may lead."""
        old = self.checkout and self.checkout / folder.relative_to(self.top)
        return [each for each in (folder, old) if each and each.exists()]

    def _copy(self, place: Path, folder: Path, cache: Path) -> Path:
        """Copy the project, and the neighbours that it names, so that a path such as ../data still works."""
        inner = [self.top, *self.top.parents][:_LEVELS_AROUND][::-1]
        copy = place.joinpath(*(each.name or "project" for each in inner))
        own = copy / folder.relative_to(self.top)
        copy.parent.mkdir(parents=True, exist_ok=True)
        unversioned = [(self.top / name, copy / name) for name in self.unversioned]
        named = self._fill([(self.checkout or self.top, copy), *unversioned], copy, own, cache)
        own.mkdir(parents=True, exist_ok=True)
        neighbours = [
            (path.resolve(), around / name)
            for original, around in zip(inner[::-1], copy.parents, strict=False)
            for name in sorted(named)
            if os.path.exists(path := original.parent / name) and name != original.name
        ]
        self._fill(neighbours, copy, own, cache)
        return copy

    def _fill(self, starts: list[_Pair], copy: Path, own: Path, cache: Path) -> set[str]:
        """Copy up to the limits, beyond which a neighbour gets no link. Return the neighbours that the files name."""
        first, later = deque(starts[:1]), deque(starts[1:])
        files, entries, named = [], 0, set()
        while first or later:
            source, target = (first or later).popleft()
            entries += 1
            if self.unversioned:
                target.parent.mkdir(parents=True, exist_ok=True)
            if source.name == "__pycache__" or os.path.lexists(target):
                continue
            if source.is_symlink():
                target.symlink_to(self._destination(source, target, copy))
                named.update(_NEIGHBOUR.findall(os.readlink(target)))
            elif not os.access(source, os.R_OK):
                target.symlink_to(source)
            elif source.is_file():
                files.append((source.stat().st_size, source, target))
            elif not (own.is_relative_to(target) or is_project_folder(source, cache)):
                target.symlink_to(source)
            elif own.is_relative_to(target) or entries < _MOST_ENTRIES:
                target.mkdir()
                for name in os.listdir(source):
                    child = target / name
                    is_own = own.is_relative_to(child) or child.is_relative_to(own)
                    (first if is_own else later).append((source / name, child))
            elif target.is_relative_to(copy):
                target.symlink_to(source)
        room = _MOST_BYTES
        for size, source, target in sorted(files):
            room -= size
            with suppress(FileExistsError, FileNotFoundError):  # the commit has it, or it was just deleted
                if room < 0 and target.is_relative_to(copy):
                    target.symlink_to(source)
                elif room >= 0 and not target.exists():
                    shutil.copy2(source, target)
                    if size < _LARGEST_TEXT:
                        named.update(_NEIGHBOUR.findall(target.read_text("utf-8", errors="replace")))
        return named

    def _destination(self, link: Path, target: Path, copy: Path) -> Path:
        """Keep a link inside the copy if it leads to the project, or by a relative path to a neighbour."""
        place = Path(os.path.normpath(self.top / os.path.relpath(target.parent, copy)))
        meant = Path(os.path.normpath(place / link.readlink()))
        levels = 0 if link.readlink().is_absolute() else _LEVELS_AROUND
        reach = [self.top, *self.top.parents][: levels + 1][-1]
        if meant.is_relative_to(reach) and meant != place / target.name:
            return Path(os.path.relpath(meant, place))
        return meant


def is_project_folder(folder: Path, *ours: Path) -> bool:
    """Tell the project's folders from environments, from those of tools, and from compat's own."""
    is_environment = any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))
    return folder.is_dir() and not (
        folder.name in _OF_TOOLS or folder in ours or is_environment or is_output(folder)
    )


def working_tree(folder: Path) -> ProjectCode:
    return ProjectCode(next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder))

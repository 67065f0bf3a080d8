"""Turns the paths and addresses in a user's file into those that a lock may hold."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from compat.locking.client import local_path
from compat.locking.user_lock import Origin
from compat.planning.addresses import Git, is_git

PROJECT_FILES = ("pyproject.toml", "setup.py")


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in PROJECT_FILES)


@dataclass(frozen=True)
class Places:
    root: Path  # the project's folder
    beside: Path  # the folder of the file that is being read
    as_committed: Callable[[Path], Path] = Path  # for a lock from an earlier commit: a file as it was then

    def path(self, written: str) -> Path:
        """Find a path, first in the project: a copy of a lock, kept elsewhere, still means the project's files."""
        given = local_path(written) or Path(os.path.expanduser(written))
        paths = [Path(os.path.normpath(folder / given)) for folder in (self.root, self.beside)]
        found = [path for path in paths if os.path.exists(self.as_committed(path))]
        return next(filter(is_project, found), (found or paths)[0])

    def origin(self, written: str, name: str | None = None, hashes: tuple[str, ...] = ()) -> Origin:
        """Return where a package comes from. Raise ValueError for an address that cannot be fetched."""
        name = name and canonicalize_name(name)
        if is_git(written):
            return Origin(str(Git.parse(written)), name)
        origin = Origin.at(written, name, hashes)
        if re.match("https?://", written):
            return origin
        if "://" in written and not written.startswith("file:"):
            scheme = written.partition(":")[0]
            raise ValueError(f"{scheme} addresses cannot be fetched. Use git+URL, https or a path")
        path = self.path(written)
        source = os.path.relpath(path, self.root)
        source = source if source.partition("/")[0] in (".", "..") else f"./{source}"
        if os.path.isdir(path):
            return Origin(source, name)
        return Origin(source, name, origin.hashes, self.as_committed(path).as_uri())

    def index(self, written: str) -> str:
        is_remote = re.match("https?://", written)
        return written.rstrip("/") if is_remote else self.as_committed(self.path(written)).as_uri()

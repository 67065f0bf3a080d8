"""Files as they were at an earlier commit."""

import os
import tempfile
from pathlib import Path

from compat.errors import InputError
from compat.locking.checkouts import git
from compat.running.user_locks.places import is_project


class Commit:
    """Called with a path of the working tree, it gives a copy from the commit, or else that path."""

    def __init__(self, revision: str, lock: Path, cache: Path) -> None:
        found = git(
            "rev-parse",
            "--show-toplevel",
            "--verify",
            "--end-of-options",
            f"{revision}^{{commit}}",
            cwd=lock.parent,
        )
        if found.returncode:
            raise InputError(
                f"--base {revision}: this is no file, and no commit of a git repository that holds {lock.name}. "
                "Give a branch such as origin/main, and fetch it first if this clone is shallow."
            )
        top, self._commit = found.stdout.strip().split("\n")
        self._top, self._folder = Path(top), cache / self._commit
        if self(lock) == lock:
            raise InputError(
                f"--base {revision}: that commit has no {lock.name}. Give one that has, or a file."
            )

    def __call__(self, path: Path) -> Path:
        """A package's folder is not copied: only the lock is to differ between the two sides."""
        name = os.path.relpath(path.resolve(), self._top)
        if name.partition("/")[0] in (".", "..") or is_project(path):
            return path
        if not (copy := self._folder / name).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                if not self._extract(name, Path(scratch)):
                    return path
                Path(scratch, "copy").replace(copy)
        return copy

    def _extract(self, name: str, scratch: Path) -> bool:
        """Through an index of its own, so that the user's is left alone, and Git LFS gives the real file."""
        variables = {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_LITERAL_PATHSPECS": "1"}
        (tree := scratch / "tree").mkdir()
        done = git(
            "--work-tree", tree, "restore", "--source", self._commit, "--", name, cwd=self._top, **variables
        )
        return done.returncode == 0 and bool((tree / name).replace(scratch / "copy"))

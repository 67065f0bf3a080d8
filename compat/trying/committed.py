"""The project as it was at an earlier commit."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from compat.errors import InputError, MachineError
from compat.locking.checkouts import git
from compat.running.copies import ProjectCode
from compat.running.user_locks.places import is_project

_SUBMODULE = "160000"  # its mode in git's index


class Commit:
    """A checkout that lasts until exit."""

    def __init__(self, revision: str, lock: Path, cache: Path) -> None:
        wanted = f"{revision}^{{commit}}"
        found = git("rev-parse", "--show-toplevel", "--verify", "--end-of-options", wanted, cwd=lock.parent)
        if found.returncode:
            raise InputError(
                f"--base {revision}: this is no file, and no commit of a git repository that holds {lock.name}. "
                "Give a branch such as origin/main, and fetch it first if this clone is shallow."
            )
        top, self.name = found.stdout.strip().split("\n")
        self.top = Path(top)
        scratch = Path(tempfile.mkdtemp(dir=cache))
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        self.folder = scratch / self.top.name
        self._check_out(scratch / "index")
        if self(lock) == lock:
            raise InputError(
                f"--base {revision}: that commit has no {lock.name}. Give one that has, or a file."
            )

    def __call__(self, path: Path) -> Path:
        """Give the commit's file for a path of the working tree, or else that path. A package's folder stays."""
        return path if is_project(path) else self.old(path) or path

    def old(self, path: Path) -> Path | None:
        """Find a file or folder in the checkout. A link is followed there, since it may have led elsewhere then."""
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(self.top):
            return None
        old = self.folder / path.relative_to(self.top)
        return old if old.exists() else None

    def had(self, path: Path, line: int | None) -> bool:
        """Tell whether the commit's version of a file held this line of it, or without `line` all of it."""
        if not (old := self.old(path)):
            return False
        now = path.read_bytes()
        return (b"".join(now.splitlines()[line - 1 : line]).strip() if line else now) in old.read_bytes()

    @cached_property
    def code(self) -> ProjectCode:
        """Add to the checkout what no commit holds: ignored files, such as .env and data, and submodules."""
        ignored = git("ls-files", "-zoi", "--exclude-standard", "--directory", cwd=self.top).stdout
        staged = git("ls-files", "-zs", cwd=self.top).stdout.split("\0")
        submodules = [line.partition("\t")[2] for line in staged if line.startswith(_SUBMODULE)]
        names = (name.rstrip("/") for name in (*ignored.split("\0"), *submodules) if name)
        return ProjectCode(self.top, self.folder, tuple(names))

    def _check_out(self, index: Path) -> None:
        """Use an index of its own, so that the user's is left alone, and Git LFS gives the real files."""
        self.folder.mkdir()
        restore = ("restore", "--no-recurse-submodules", "--source", self.name, "--", ".")
        done = git("--work-tree", self.folder, *restore, cwd=self.top, GIT_INDEX_FILE=str(index))
        if done.returncode:
            raise MachineError(f"git could not check out {self.name[:12]}: {done.stderr.strip()}")
        (self.folder / ".git").symlink_to(self.top / ".git")  # some builds take their version from it
        for folder, _, _ in os.walk(self.folder, topdown=False):
            with suppress(OSError):  # only the folder of a submodule is empty
                os.rmdir(folder)

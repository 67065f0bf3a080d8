"""Opens the files that a user's file names, such as the one after `-r`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from compat.envfiles.listing import within_limits
from compat.errors import InputError
from compat.files import read_text
from compat.locking.target import GLIBC_MINOR, Target
from compat.planning.base_python import LOCK_LIMIT, python_for

_MOST_FILES = 300


class NotAtHand(InputError):
    """The file is given by URL, or named by a text that has no folder."""


def why_unread(name: str, error: InputError) -> str:
    """Return a sentence on a file that `Folder.open` refused."""
    why = str(error).rpartition(f"{name}: ")[2]
    return why if isinstance(error, NotAtHand) else f"{name} was not read: {why}"


@dataclass(frozen=True)
class Folder:
    """Where a file lies. Text from standard input lies nowhere, and has no paths."""

    paths: tuple[Path, ...] = ()  # a name is looked for in each
    files: tuple[Path, ...] = ()  # the file that is being read, after those that led to it
    as_committed: Callable[[Path], Path] = Path  # for a lock from an earlier commit: a file as it was then
    sizes: list[int] = field(default_factory=list)  # of every file that was opened so far

    @classmethod
    def of(cls, file: Path, as_committed: Callable[[Path], Path] = Path) -> "Folder":
        return cls((file.parent,), (Path(os.path.normpath(file)),), as_committed)

    def open(self, name: str) -> tuple[str, "Folder"]:
        """Return a file's text and its own folder. A file that includes itself is empty the second time."""
        if "://" in name:  # the address may hold a login, so no message shows it
            raise NotAtHand("A requirements file given by URL was not fetched: save it here.")
        if not self.paths:
            raise NotAtHand(f"{name} was not read: give it with --from.")
        if "\0" in name:
            raise InputError("a file's name holds a NUL character. Correct it.")
        paths = [Path(os.path.normpath(folder / name)) for folder in self.paths]
        path = next((each for each in paths if os.path.exists(self._stored(each))), paths[0])
        text = "" if path in self.files else read_text(self._stored(path), limit=LOCK_LIMIT)
        self.sizes.append(len(text))
        if len(self.sizes) > _MOST_FILES or sum(self.sizes) > LOCK_LIMIT:
            raise InputError(
                f"it includes more than {_MOST_FILES} files or {LOCK_LIMIT / 1e6:.0f} MB. Give a pip freeze instead."
            )
        return within_limits(text), replace(self, paths=(path.parent,), files=(*self.files, path))

    def _stored(self, path: Path) -> Path:
        return path if self.as_committed is Path else self.as_committed(path.absolute())

    def target(self, text: str, python: str | None = None) -> Target:
        """Return the platform for a file that is only consulted: Linux on x86-64, where stacks are tested."""
        return Target(python or python_for(text, next(iter(self.paths), None)), "x86_64", GLIBC_MINOR)

"""The files that bases have left for other stacks to read, kept in the cache from one run to the next."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compat.environments.eviction import cache_limit
from compat.environments.sealed import read_sealed, write_sealed
from compat.flocks import locked

_MOST_KEPT = 50
_SHARE_OF_THE_CACHE = 0.25  # a real model's files are large


class BaseFiles:
    """For each NAME: a folder, NAME.json with the sizes and times of its files, and a lock that its readers share."""

    def __init__(self, area: Path) -> None:
        self._area = area

    @contextmanager
    def held(self, name: str) -> Iterator[Path]:
        """Keep a folder from eviction. It need not exist yet."""
        with locked(self._area / f"{name}.use", shared=True) as descriptor:
            os.utime(descriptor)
            yield self._area / name

    def is_sound(self, name: str) -> bool:
        """Compare the folder with its listing, since a damaged file must not count against its reader."""
        listed = read_sealed(self._area / f"{name}.json")
        return listed is not None and listed["files"] == _listing(self._area / name)

    def keep(self, name: str, source: Path) -> None:
        """Move the folder `source` in, unless another run has done the same."""
        with self.held(name) as folder, locked(self._area / "keeping.lock"):
            if not self.is_sound(name):
                shutil.rmtree(folder, ignore_errors=True)
                shutil.move(source, folder)
                write_sealed(self._area / f"{name}.json", {"files": _listing(folder)})
            self._trim()

    def _trim(self) -> None:
        folders = [path for path in self._area.iterdir() if path.is_dir()]
        folders.sort(key=lambda folder: max(p.stat().st_mtime for p in self._area.glob(f"{folder.name}*")))
        room = _SHARE_OF_THE_CACHE * cache_limit()
        for number, folder in enumerate(reversed(folders)):
            room -= sum(size for size, _ in _listing(folder).values())
            if room < 0 or number >= _MOST_KEPT:
                with suppress(BlockingIOError), locked(folder.with_suffix(".use"), wait=False):
                    folder.with_suffix(".json").unlink(missing_ok=True)
                    shutil.rmtree(folder, ignore_errors=True)


def _listing(folder: Path) -> dict[str, list[int]]:
    statuses = {str(path.relative_to(folder)): path.stat() for path in folder.rglob("*") if path.is_file()}
    return {name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()}

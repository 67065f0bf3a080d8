"""Keeps the cache under its size limit, the least recently used first, and empties it for `compat clean`."""

import os
import shutil
import threading
from collections import Counter
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from compat.environments import uv_cache
from compat.environments.cache import Cache
from compat.environments.sealed import read_sealed
from compat.flocks import locked
from compat.sizes import size_variable

READY = "compat-ready.json"
_DEFAULT_LIMIT = 40 * 10**9
_FOLDER_BYTES = 8192  # a venv's files are links to uv's cache; its folders are what it adds
# Stands for a damaged marker, whose venv must still be evicted in its turn.
_UNKNOWN: dict[str, Any] = {"folders": 1000, "wheels": {}}


def cache_limit() -> int:
    limit = size_variable("COMPAT_CACHE_LIMIT")
    return _DEFAULT_LIMIT if limit is None else limit


def in_use(cache: Cache, *, alone: bool = False) -> AbstractContextManager[int]:
    """Held by every run. `alone` raises BlockingIOError while one is under way."""
    cache.root.mkdir(parents=True, exist_ok=True)
    return locked(cache.root / "compat.lock", shared=not alone, wait=not alone)


class Eviction:
    """Sizes come from each venv's marker, since walking the cache would take longer than a small run."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._limit = cache_limit()
        self._guard = threading.RLock()
        self._markers: dict[Path, dict[str, Any]] = {}
        self._users: Counter[str] = Counter()
        self._total = 0
        self._has_looked = False

    def held_off(self) -> AbstractContextManager[int]:
        """While a venv is built from uv's cache, no run may take from that."""
        return locked(self._cache.area("envs") / "eviction.lock", shared=True)

    def used(self, venv: Path) -> None:
        with suppress(FileNotFoundError):
            os.utime(venv / READY)
        with self._guard:
            if not self._has_looked:
                self._look()
            if self._markers.get(venv) is _UNKNOWN:
                self._forget(venv)
            self._count(venv)
            if self._total > self._limit:
                self.trim()

    def trim(self) -> None:
        with (
            self._guard,
            suppress(BlockingIOError),
            locked(self._cache.area("envs") / "eviction.lock", wait=False),
        ):
            self._look()
            downloads = {
                path: path.stat().st_size for path in self._cache.area("wheels").rglob("*") if path.is_file()
            }
            ages = {path: _last_used(path) for path in downloads} | {
                v: _last_used(v / READY) for v in self._markers
            }
            spare = self._limit - sum(downloads.values())
            for path in sorted(ages, key=ages.__getitem__):
                if self._total <= spare:
                    break
                if path in downloads:
                    path.unlink(missing_ok=True)
                    spare += downloads[path]
                else:
                    self._evict(path)

    def _look(self) -> None:
        self._has_looked = True
        present = {marker.parent for marker in self._cache.area("envs").glob(f"*/{READY}")}
        for venv in self._markers.keys() - present:
            self._forget(venv)
        for venv in present:
            self._count(venv)

    def _count(self, venv: Path) -> None:
        if venv not in self._markers:
            marker = self._markers[venv] = read_sealed(venv / READY) or _UNKNOWN
            self._total += _FOLDER_BYTES * marker["folders"]
            self._total += sum(size for wheel, size in marker["wheels"].items() if not self._users[wheel])
            self._users.update(marker["wheels"].keys())

    def _forget(self, venv: Path) -> dict[str, str]:
        """Returns the wheels that no other venv holds, with their dist-info folders' names."""
        marker = self._markers.pop(venv)
        self._users.subtract(marker["wheels"].keys())
        unused = {wheel: marker["dist_infos"][wheel] for wheel in marker["wheels"] if not self._users[wheel]}
        self._total -= _FOLDER_BYTES * marker["folders"] + sum(marker["wheels"][wheel] for wheel in unused)
        return unused

    def _evict(self, venv: Path) -> None:
        with suppress(BlockingIOError), locked(venv.with_suffix(".use"), wait=False):
            (venv / READY).unlink(missing_ok=True)
            shutil.rmtree(venv, ignore_errors=True)
            unused = self._forget(venv)
            for wheel in unused:
                shutil.rmtree(self._cache.area("bytecode") / wheel, ignore_errors=True)
            uv_cache.remove_releases(self._cache.area("uv"), set(unused.values()))


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def empty(cache: Cache) -> int:
    """Removes all that compat made, and returns the bytes freed. The caller holds `in_use` alone."""
    freed = 0
    for area in cache.existing().values():
        for marker in area.glob(f"*/{READY}"):  # first, so that an interrupt leaves none that looks whole
            marker.unlink()
        for folder, _, names in os.walk(area):
            statuses = (os.lstat(os.path.join(folder, name)) for name in names)
            freed += sum(status.st_size // status.st_nlink for status in statuses)
        shutil.rmtree(area)
    return freed

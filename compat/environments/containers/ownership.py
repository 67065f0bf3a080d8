"""Finds and removes our images and containers. One engine may serve several users and several caches."""

import math
import os
import shutil
import socket
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import APIError

from compat.digest import digest
from compat.environments.cache import Cache
from compat.environments.containers.daemon import engine
from compat.environments.eviction import cache_limit
from compat.errors import MachineError
from compat.files import write_atomic
from compat.flocks import locked

# A container inherits its image's labels, and a user's own may start from ours. So the two have different ones.
IMAGE_LABEL = "compat.cache"
_CONTAINER_LABEL = "compat.started-by"
_RUN_LABEL = "compat.run"


def owner(cache: Cache) -> str:
    return digest([os.getuid(), cache.root], 8)


def repository(cache: Cache) -> str:
    return f"compat-{owner(cache)}"


def _starter(cache: Cache) -> str:
    """Name the owner and the host, since a run's file lock can be seen only there."""
    return digest([owner(cache), socket.gethostname()], 12)


class ContainerOwner:
    """One command's use of the engine. While it holds its file lock, nobody else removes its containers."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.folder = cache.area("work") / os.urandom(6).hex()
        self.lifeline = _lifeline(cache, self.folder.name)
        self.labels = {_CONTAINER_LABEL: _starter(cache), _RUN_LABEL: self.folder.name}
        self._held = ExitStack()
        self._held.enter_context(locked(self.lifeline))
        self.folder.mkdir()

    def close(self) -> None:
        self._held.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.lifeline.unlink(missing_ok=True)
        with suppress(MachineError):  # the next run does it
            sweep(self._cache)


def _lifeline(cache: Cache, run: str) -> Path:
    """Name the file like a job's, so that the executor removes the folder of a killed run."""
    return cache.path("work") / f"{run}.owner"


def _is_alive(lifeline: Path) -> bool:
    try:
        if lifeline.exists():
            with locked(lifeline, shared=True, wait=False):
                pass
    except BlockingIOError:
        return True
    return False


def _oldest_live_start(cache: Cache) -> float:
    starts = [math.inf]
    for lifeline in filter(_is_alive, cache.area("work").glob("*.owner")):
        with suppress(FileNotFoundError):
            starts.append(lifeline.stat().st_mtime)
    return min(starts)


def sweep(cache: Cache) -> int:
    """Remove the containers of runs that have ended, and count them."""
    removed = 0
    with engine("list containers") as api:
        for container in api.containers(all=True, filters={"label": f"{_CONTAINER_LABEL}={_starter(cache)}"}):
            if not _is_alive(_lifeline(cache, container["Labels"].get(_RUN_LABEL, ""))):
                with suppress(APIError):  # another run got there first
                    api.remove_container(container["Id"], v=True, force=True)
                    removed += 1
    return removed


@dataclass(frozen=True)
class Cleaned:
    containers: int = 0
    images: int = 0
    freed: int = 0  # bytes


def image_bytes(usage: dict[str, Any]) -> int:
    """Read the images' size. Engine API 1.52 brought ImageUsage, which omits a zero, in place of LayersSize."""
    return int((usage.get("ImageUsage") or {}).get("TotalSize") or usage.get("LayersSize", 0))


def clean(cache: Cache) -> Cleaned:
    """Remove our containers and images, but no image that a user has named, built on or started."""
    containers, ours = sweep(cache), {"label": f"{IMAGE_LABEL}={owner(cache)}"}
    with engine("remove images") as api:
        before = api.images(filters=ours)
        if not before:
            return Cleaned(containers)
        used = image_bytes(api.df())
        for tag in (tag for image in before for tag in image["RepoTags"] or ()):
            if tag.startswith(f"{repository(cache)}:"):
                with suppress(APIError):
                    api.remove_image(tag)
        # What interrupted builds left.
        api.prune_images({**ours, "dangling": True})  # type: ignore[no-untyped-call, unused-ignore]
        gone = {image["Id"] for image in before} - {image["Id"] for image in api.images(filters=ours)}
        return Cleaned(containers, len(gone), max(0, used - image_bytes(api.df())))


def _note(cache: Cache, tag: str) -> Path:
    """Name the file that holds the bytes which a layer adds, dated by its last use. The engine records neither."""
    return cache.area("envs") / f"{tag.partition(':')[2]}.image"


def note_use(cache: Cache, tag: str, added: int) -> None:
    write_atomic(_note(cache, tag), str(added))


def date_alike(cache: Cache, tags: Iterable[str]) -> None:
    """Date the layers of one image alike, so that none looks older than a layer above it."""
    moment = time.time()
    for tag in tags:
        with suppress(FileNotFoundError):
            os.utime(_note(cache, tag), (moment, moment))


def trim(cache: Cache, unused_since: float = 0) -> int:
    """Keep the images under the cache's limit, the least recently used first, and count those removed.

    Those not used after `unused_since` go too. Those of a live run always stay.
    """
    notes = {}
    for path in cache.area("envs").glob("layer-*.image"):
        with suppress(OSError, ValueError):
            notes[path] = (path.stat().st_mtime, int(path.read_text()))
    excess = sum(size for _, size in notes.values()) - cache_limit()
    if excess <= 0 and all(used >= unused_since for used, _ in notes.values()):
        return 0
    removed, kept_from, prefix = 0, _oldest_live_start(cache), f"{repository(cache)}:"
    with engine("remove old images") as api:
        layers = {
            _note(cache, tag): image
            for image in api.images(filters={"label": f"{IMAGE_LABEL}={owner(cache)}"})
            for tag in image["RepoTags"] or ()
            if tag.startswith(f"{prefix}layer-")
        }
        for path in notes.keys() - layers.keys():  # removed by hand
            excess -= notes[path][1]
            path.unlink(missing_ok=True)
        for path in sorted(layers, key=lambda path: (notes.get(path, (0,))[0], -layers[path]["Size"])):
            used, size = notes.get(path, (0, 0))
            if (excess <= 0 and used >= unused_since) or used >= kept_from:
                break
            with suppress(APIError):  # a container of the user's own holds it
                for tag in sorted(layers[path]["RepoTags"], key=lambda tag: ":layer-" in tag):
                    if tag.startswith(prefix):
                        api.remove_image(tag)
                path.unlink(missing_ok=True)
                path.with_suffix(".build").unlink(missing_ok=True)
                removed, excess = removed + 1, excess - size
    return removed

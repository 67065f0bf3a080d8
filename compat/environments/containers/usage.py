"""Keeps compat's images under the cache's size limit, the least recently used first."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from docker.errors import APIError

from compat.environments.cache import Cache
from compat.environments.containers.daemon import engine
from compat.environments.containers.ownership import IMAGE_LABEL, oldest_live_start, owner, repository
from compat.environments.eviction import cache_limit
from compat.files import write_atomic


def _note(cache: Cache, tag: str) -> Path:
    """Holds the bytes that a layer adds, and is dated by its last use. The engine records neither."""
    return cache.area("envs") / f"{tag.partition(':')[2]}.image"


def note_use(cache: Cache, tag: str, added: int) -> None:
    write_atomic(_note(cache, tag), str(added))


def keep_together(cache: Cache, tags: Iterable[str]) -> None:
    """Dates the layers of one image alike, so that none looks older than a layer above it."""
    moment = time.time()
    for tag in tags:
        with suppress(FileNotFoundError):
            os.utime(_note(cache, tag), (moment, moment))


def trim(cache: Cache, unused_since: float = 0) -> int:
    """Counts the images removed. Those not used after `unused_since` go too; those of a live run always stay."""
    notes = {}
    for path in cache.area("envs").glob("layer-*.image"):
        with suppress(OSError, ValueError):
            notes[path] = (path.stat().st_mtime, int(path.read_text()))
    excess = sum(size for _, size in notes.values()) - cache_limit()
    if excess <= 0 and all(used >= unused_since for used, _ in notes.values()):
        return 0
    removed, kept_from, prefix = 0, oldest_live_start(cache), f"{repository(cache)}:"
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

"""Folders that last as long as a job. A lock on NAME.owner tells those in use from those of a killed run."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compat.flocks import locked


@contextmanager
def folder(area: Path) -> Iterator[Path]:
    path = area / os.urandom(6).hex()
    with locked(path.with_suffix(".owner")):
        try:
            path.mkdir()
            yield path
        finally:
            _remove(path)


def sweep(area: Path) -> None:
    """Remove the folders of runs that were killed."""
    for owner in area.glob("*.owner"):
        with suppress(BlockingIOError), locked(owner, wait=False):
            _remove(owner.with_suffix(""))


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if not path.exists():
        path.with_suffix(".owner").unlink(missing_ok=True)

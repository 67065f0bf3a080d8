"""How much of this machine a check's container gets, as the user has set it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from compat.errors import InputError
from compat.sizes import size_variable

_LEAST = 1 << 20
_MOST = 1 << 50
_NCCL_ADVICE = 1 << 30


@dataclass(frozen=True)
class ContainerLimits:
    shm: int  # bytes, like the next two
    memory: int | None = None
    tmp: int | None = None
    mounts: tuple[Path, ...] = ()  # to read, besides what the check is known to need

    @classmethod
    def from_variables(cls) -> "ContainerLimits":
        # As large as the one that a check in a venv would get.
        shm = max(_NCCL_ADVICE, shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0)
        return cls(_size("SHM") or shm, _size("MEMORY"), _size("TMP"), _mounts())


def _mounts() -> tuple[Path, ...]:
    written = filter(None, os.environ.get("COMPAT_CONTAINER_MOUNTS", "").split(os.pathsep))
    paths = tuple(Path(os.path.abspath(os.path.expanduser(path))) for path in written)
    for path in paths:
        if not os.path.exists(path):
            raise InputError(
                f"COMPAT_CONTAINER_MOUNTS: {path} does not exist. List folders as /data:/models."
            )
    return paths


def _size(what: str) -> int | None:
    name = f"COMPAT_CONTAINER_{what}"
    size = size_variable(name, kilo=1024)  # as Docker counts
    if size is not None and not _LEAST <= size <= _MOST:
        raise InputError(f"{name} is not a size of 1MB or more. Write one such as 512MB or 16GB.")
    return size

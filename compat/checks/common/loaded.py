"""The versions that this process really loaded, for the host to compare with the lock."""

from __future__ import annotations

import ctypes
import re
import sys
from importlib import metadata
from pathlib import Path

from . import events

# Reported only once something has imported them: looking for a package makes the result depend on it.
WATCHED = ("torch", "torchao", "torchtune", "transformers", "peft", "accelerate", "datasets", "lm-eval")


def report(*also: str) -> None:
    versions = {name: version(name) for name in (*filter(_module, WATCHED), *also)}
    cuda = getattr(getattr(_module("torch"), "version", None), "cuda", None)
    if cuda:
        versions["cuda"] = ".".join(cuda.split(".")[:2])
        nccl = _nccl_version()
        if nccl:
            versions["nccl"] = nccl
    events.emit("loaded", versions=versions)


def version(name: str) -> str:
    own = getattr(_module(name), "__version__", None)
    if not isinstance(own, str) or not re.match(r"\d", own) or re.fullmatch(r"[0.]+(\+.*)?", own):
        return metadata.version(name)
    try:
        declared = metadata.version(name)
    except metadata.PackageNotFoundError:  # a source tree on the path
        return str(own)
    # A repackaged release (4.10.0.84, 1.2.post1) often keeps the shorter number in its code.
    shorter = declared.startswith(own + ".")
    # Some projects release by date and count another way in their code (regex 2024.11.6 says 2.5.148).
    other_scheme = bool(re.match(r"20\d\d", declared)) != bool(re.match(r"20\d\d", own))
    return declared if shorter or other_scheme else str(own)


def _module(name: str) -> object:
    return sys.modules.get(name.replace("-", "_"))


def _nccl_version() -> str | None:
    """torch's own `nccl.version()` is the one it was compiled with, so the library is asked."""
    maps = Path("/proc/self/maps")
    if not maps.exists() or b"/libnccl.so.2" not in maps.read_bytes():
        return None  # linked statically: opening the name would find some other copy
    code = ctypes.c_int()
    if ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(code)):
        return None
    major, rest = divmod(code.value, 10000 if code.value >= 20900 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"

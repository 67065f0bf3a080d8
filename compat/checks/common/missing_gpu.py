"""Errors that say only that there is no GPU. On a CPU run they are no evidence against a stack."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

_NO_GPU = re.compile(
    r"\b0 active drivers"  # triton
    r"|\blib(cuda|nvidia-ml)\.so[.\d]*(: cannot open shared object file| cannot found)"  # parts of the driver
    r"|NVML Shared Library Not Found"
    r"|Found no NVIDIA driver"
    r"|No CUDA GPUs are available"
    r"|no CUDA-capable device is detected"
    r"|CUDA driver version is insufficient"  # CUDA says this of a missing driver too
    r"|Torch not compiled with CUDA enabled"
    r"|Cannot access accelerator device when none is available"
)
_ABI_MISMATCH = re.compile(r"undefined symbol|version `[^']+' not found")


def on_cpu() -> bool:
    return os.environ.get("COMPAT_DEVICE") != "cuda"


def import_gpu_libraries() -> None:
    """On CPU, import DeepSpeed and bitsandbytes with triton hidden, before Trainer or peft imports them.

    Some of their releases set up triton's kernels as they are imported, which takes a GPU. All training would then
    be skipped merely because they are installed. Any other error shows again where the library is really used.
    """
    for package in ("deepspeed", "bitsandbytes"):
        if on_cpu() and find_spec(package):
            os.environ["DS_ACCELERATOR"] = "cpu"  # some releases assume CUDA when they find no device
            import_module("torch")
            triton, sys.modules["triton"] = sys.modules.get("triton"), None  # type: ignore[assignment]
            with suppress(Exception):
                import_module(package)
            del sys.modules["triton"]
            sys.modules.update({"triton": triton} if triton else {})


def reason_to_skip(error: BaseException) -> str | None:
    """Return None if the error must be reported. Lazy modules wrap errors, so the whole chain is read."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    lines = [line.strip() for link in reversed(chain) for line in str(link).splitlines()]
    if not on_cpu() or any(map(_ABI_MISMATCH.search, lines)):
        return None
    return next((f"needs a GPU: {line}" for line in lines if _NO_GPU.search(line)), None)

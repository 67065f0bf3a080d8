"""Loads the layers of bitsandbytes and its native library. bitsandbytes itself only logs it if that fails."""

from importlib import import_module
from pathlib import Path

from .. import events, missing_gpu
from ..loading import require_layer, touch


def load() -> None:
    import bitsandbytes
    import torch

    require_layer(bitsandbytes.nn.Linear8bitLt)
    touch("bitsandbytes", "optim.AdamW8bit.step")
    native = import_module("bitsandbytes.cextension")
    on_gpu = not missing_gpu.on_cpu() and torch.cuda.is_available()
    # Releases without this function raise the error as they are imported.
    load_again = getattr(native, "get_native_library", None)
    if on_gpu and load_again and not load_again().compiled_with_cuda:
        reason = f"bitsandbytes has no library for CUDA {torch.version.cuda}, which torch is built with"
        raise events.CheckFailed("cuda-library-mismatch", reason)
    if not on_gpu and load_again and native.lib is None:
        # As in 0.45.1 to 0.45.4. Where a release has layers for CPUs, `qlora` tests them.
        events.note("The CPU library of bitsandbytes does not load. GPUs use another, which was not tested.")
    if missing_gpu.on_cpu() and torch.version.cuda:
        major = torch.version.cuda.partition(".")[0]
        if not any(Path(bitsandbytes.__file__).parent.glob(f"libbitsandbytes_cuda{major}*")):
            events.note(
                f"bitsandbytes ships no library for CUDA {major}, which torch is built with, so it will not "
                "run on GPUs. Choose another release of bitsandbytes, or another CUDA build of torch."
            )

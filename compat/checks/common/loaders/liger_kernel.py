"""Loads the layers of Liger Kernel and patches them into transformers. Its own import loads nothing."""

from importlib import import_module
from importlib.util import find_spec

from ..loading import require_layer


def load() -> None:
    for module, layer in (("rms_norm", "LigerRMSNorm"), ("cross_entropy", "LigerCrossEntropyLoss")):
        require_layer(getattr(import_module(f"liger_kernel.transformers.{module}"), layer))
    if find_spec("transformers"):
        import_module("liger_kernel.transformers").apply_liger_kernel_to_llama()

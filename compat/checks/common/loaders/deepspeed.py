"""Loads the engine of DeepSpeed, and the operators that were compiled when it was installed."""

import os
from importlib import import_module

from .. import missing_gpu
from ..loading import load_each, require_layer, touch
from ..modules import compiled_modules


def load() -> None:
    if missing_gpu.on_cpu():
        os.environ["DS_ACCELERATOR"] = "cpu"  # some releases assume CUDA when they find no device
    touch("deepspeed", "initialize", "zero.Init", "ops.adam.FusedAdam.step")
    require_layer(import_module("deepspeed").DeepSpeedEngine)
    load_each(import_module, (name for name in compiled_modules("deepspeed") if name.endswith("_op")))

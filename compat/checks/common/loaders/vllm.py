"""Loads the engine of vLLM and its compiled kernels. vLLM itself only logs a warning if those fail."""

from __future__ import annotations

import re
from importlib import import_module

from .. import events
from ..loading import load_each, touch
from ..modules import compiled_modules

# Its other extensions serve one kind of card or processor each.
_KERNELS = re.compile(r"vllm\.(_(moe_)?C(_stable_libtorch)?|vllm_flash_attn\._vllm_fa2_C)")


def load() -> None:
    import_module("torch")  # the kernels link to its libraries
    kernels = list(filter(_KERNELS.fullmatch, compiled_modules("vllm")))
    if not kernels:
        events.note("This build of vLLM has no compiled kernels that compat knows, so none were loaded.")
    load_each(_load, ["vllm", *kernels])


def _load(module: str) -> None:
    import_module(module)
    if module == "vllm":
        touch("vllm", "LLM.generate", "LLMEngine.from_engine_args", "SamplingParams")

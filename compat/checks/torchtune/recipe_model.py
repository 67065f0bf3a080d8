"""A model folder in the terms of a torchtune config."""

from __future__ import annotations

import json
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..common import events, tiny_llama
from ..common.workload import LORA_ALPHA, LORA_RANK
from . import plugins


class CannotTake(Exception):
    """torchtune has no builder, reader or tokenizer for this model."""


@dataclass(frozen=True)
class Model:
    folder: Path
    files: list[str]
    kind: str  # the checkpointer's model_type
    builder: dict[str, object]
    tokenizer: dict[str, object]


def first_found(*paths: str) -> str | None:
    """Components move between releases. An error while importing one that exists is not hidden."""
    for path in paths:
        module, _, name = path.rpartition(".")
        try:
            if hasattr(import_module(module), name):
                return path
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
    return None


def component(*paths: str, **arguments: object) -> dict[str, object]:
    path = first_found(*paths)
    if path is None:
        raise events.CheckFailed("unsupported", f"this release has no {paths[0]}, which the check needs")
    return {"_component_": path, **arguments}


def tiny(scratch: Path) -> Model:
    folder = tiny_llama.write(scratch / "tiny-llama")
    pieces = tiny_llama.write_sentencepiece(folder / "tokenizer.model")
    builder = _builder("torchtune.models.llama2.lora_llama2", _read_config(folder))
    tokenizer = component("torchtune.models.llama2.llama2_tokenizer", path=str(pieces))
    return Model(folder, ["model.safetensors"], "LLAMA2", builder, tokenizer)


def describe(folder: Path) -> Model:
    """Describe a model of the Llama architecture, whatever its family is called."""
    config = _read_config(folder)
    if config.get("model_type") != "llama" or config.get("attention_bias") or config.get("mlp_bias"):
        raise CannotTake("it is not a plain Llama")
    if config.get("head_dim") not in (None, config["hidden_size"] // config["num_attention_heads"]):
        raise CannotTake("its heads have a size of their own")
    files = sorted(file.name for file in folder.glob("model*.safetensors"))
    if not files:
        raise CannotTake("its weights are not safetensors")
    if not (folder / "tokenizer.json").exists() or not find_spec("tokenizers"):
        raise CannotTake("it needs a tokenizer.json, and the tokenizers package in the stack")

    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    scaling = rope.get("rope_type", rope.get("type", "default"))
    options: dict[str, object] = {"rope_base": rope.get("rope_theta", config.get("rope_theta", 10000))}
    if scaling not in ("default", "llama3"):
        raise CannotTake(f"it scales positions by {scaling}")
    if _has_output_weights(folder, files):
        family, kind = ("llama3_1" if scaling == "llama3" else "llama3"), "LLAMA3"
    else:
        family, kind = "llama3_2", "LLAMA3_2"
        options["scale_factor"] = rope.get("factor", 1)
    path = first_found(
        *(f"torchtune.models.{family}{part}.lora_{family}" for part in ("", "._component_builders"))
    )
    if path is None:
        raise CannotTake(f"this release has no {family} builder")
    tokenizer = component(f"{plugins.__name__}.Tokenizer", path=str(folder / "tokenizer.json"))
    return Model(folder, files, kind, _builder(path, config, **options), tokenizer)


def _read_config(folder: Path) -> Any:
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def _has_output_weights(folder: Path, files: list[str]) -> bool:
    from safetensors import safe_open

    for name in files:
        with safe_open(str(folder / name), framework="pt") as file:
            if "lm_head.weight" in set(file.keys()):
                return True
    return False


def _builder(path: str, config: dict[str, Any], **options: object) -> dict[str, object]:
    return component(
        f"{plugins.__name__}.seeded_model",
        builder=path,
        lora_attn_modules=["q_proj", "v_proj"],
        apply_lora_to_mlp=False,
        apply_lora_to_output=False,
        lora_rank=LORA_RANK,
        lora_alpha=LORA_ALPHA,
        lora_dropout=0.0,
        vocab_size=config["vocab_size"],
        num_layers=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        num_kv_heads=config.get("num_key_value_heads", config["num_attention_heads"]),
        embed_dim=config["hidden_size"],
        intermediate_dim=config["intermediate_size"],
        norm_eps=config.get("rms_norm_eps", 1e-6),
        max_seq_len=256,
        **options,
    )

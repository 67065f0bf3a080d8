"""Settings that are not the defaults. A release that loses a setting falls back on its default, often silently."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from ..common import tiny_llama, training

GENERATION = {"do_sample": True, "temperature": 0.7, "top_p": 0.85, "repetition_penalty": 1.1}
TRAINING = {
    "optim": "adamw_torch",
    "adam_beta2": 0.95,
    "weight_decay": 0.1,
    "lr_scheduler_type": "cosine",
    "warmup_steps": 1,
}
SPECIAL_TOKEN, PLAIN_TOKEN = "<|tool|>", "<plain-word>"
_LORA: dict[str, Any] = {"r": 4, "lora_alpha": 12, "use_rslora": True, "alpha_pattern": {"v_proj": 6}}
_TINY_LLAMA = {
    "rope_theta": 500000.0,
    "rope_scaling": {"type": "linear", "factor": 2.0},
    "rms_norm_eps": 1e-3,
    "hidden_act": "gelu",
}


def write_tiny_llama(folder: Path) -> Path:
    config = tiny_llama.write(folder) / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_bytes()), **_TINY_LLAMA}))
    return folder


def tokenizer(source: Path) -> Any:
    import transformers

    loaded = transformers.AutoTokenizer.from_pretrained(str(source), padding_side="left")
    if loaded.pad_token is None:
        loaded.pad_token = loaded.eos_token
    loaded.add_tokens([SPECIAL_TOKEN], special_tokens=True)
    loaded.add_tokens([PLAIN_TOKEN])
    return loaded


def add_lora(model: Any) -> Any:
    """Use those of the optional settings that this peft has."""
    import peft

    known = {field.name for field in dataclasses.fields(peft.LoraConfig)}
    return training.add_lora(model, as_if_trained=True, **{key: _LORA[key] for key in _LORA.keys() & known})

"""Shrinks a model's configuration by the names of its keys, and leaves every other setting as the user has it.

The size of an attention head is kept, since the settings for positions are written for it.
"""

import re
from collections.abc import Mapping
from typing import Any

from ..models.family import VOCABULARY, WINDOW, WORDS

_HIDDEN = ("hidden_size", "n_embd", "d_model")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth")
_KEY_HEADS = re.compile(r"(key_value|kv|key)_heads$")
_MOST = {  # by a pattern for the key
    r"intermediate_size|^n_inner$|^d_ff$|^ffn_(dim|hidden_size)$": 64,
    r"vocab_size": VOCABULARY,
    r"^(num|n)_(local_|routed_)?experts$": 8,
    r"experts_per_tok|^top_k_experts$|^n_group$|^linear_num_key_heads$": 2,
    r"^linear_num_value_heads$": 4,
    r"^topk_group$": 1,
    r"^(sliding_window|attention_chunk_size)$": WINDOW,
}
_SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LEFT_OUT = ("quantization_config", "auto_map")


def shrunk(written: Mapping[str, Any], full: Mapping[str, Any], most_layers: int) -> dict[str, Any]:
    """Return config.json for the miniature. `written` is the user's file, and `full` has the defaults too."""
    text = full.get("text_config") or full
    return _shrunk(written, full, most_layers, _widths(text))


def hidden_size(config: Mapping[str, Any]) -> int:
    return _first(config.get("text_config") or config, _HIDDEN)


def _shrunk(
    written: Mapping[str, Any], full: Mapping[str, Any], most_layers: int, outer: Mapping[int, int]
) -> dict[str, Any]:
    small = {key: value for key, value in written.items() if key not in _LEFT_OUT}
    widths, layers, heads = {**_widths(full), **outer}, _first(full, _LAYERS), _first(full, _HEADS)
    spare_tokens = iter(range(WORDS.stop, VOCABULARY))
    for key, value in {**written, **full}.items():
        new = value
        if key.endswith("_config") and isinstance(value, dict) and "model_type" in value:
            small[key] = _shrunk(written.get(key) or {}, value, most_layers, outer)
        elif key in ("dtype", "torch_dtype"):
            new = "float32"
        elif key == "output_router_logits":
            new = False  # it adds a loss that plain torch knows nothing of
        elif isinstance(value, float) and re.search("drop|jitter", key):
            new = 0.0
        elif re.search(r"token_(id|index)$", key) and value is not None:
            new = _SPECIAL_TOKENS[key] if key in _SPECIAL_TOKENS else next(spare_tokens, WORDS.stop)
        elif isinstance(value, list) and len(value) == layers:
            new = value[:most_layers]
        elif type(value) is int:
            new = _smaller(key, value, most_layers, heads, widths)
        if new != value:
            small[key] = new
    return small


def _smaller(key: str, value: int, most_layers: int, heads: int, widths: Mapping[int, int]) -> int:
    for pattern, most in _MOST.items():
        if re.search(pattern, key):
            return min(value, most)
    if key in _LAYERS:
        return min(value, most_layers)
    if key in _HEADS:
        return min(value, 2)
    if _KEY_HEADS.search(key):
        return min(value, 2) if value == heads else 1
    is_width = key in _HIDDEN or re.search("(hidden_size|embed_dim|proj_dim|output_dim)$", key)
    return widths.get(value, value) if is_width else value


def _widths(config: Mapping[str, Any]) -> dict[int, int]:
    """Map the model's width to that of two of its heads, or to any small one if their size does not follow it."""
    hidden, heads = _first(config, ("embed_dim", *_HIDDEN)), _first(config, _HEADS)
    if heads <= 2:
        return {}
    is_tied_to_heads = (config.get("head_dim") or hidden // heads) * heads == hidden
    return {hidden: hidden // heads * 2 if is_tied_to_heads else 64}


def _first(config: Mapping[str, Any], keys: tuple[str, ...]) -> int:
    return next((config[key] for key in keys if type(config.get(key)) is int), 0)

"""A two-layer Llama, written without the libraries under test, so that every stack gets the same bytes."""

import json
import math
import random
import struct
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from .corpus import WORDS

_SPECIAL = ("<pad>", "<s>", "</s>")
_HIDDEN, _INNER, _LAYERS, _HEADS, _KEY_HEADS = 64, 128, 2, 4, 2
_CONTEXT = 2048
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ '<s>' + message['role'] + '\\n' + message['content'] + '</s>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<s>assistant\\n' }}{% endif %}"
)


def write(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary, merges = _byte_pairs()
    documents = {
        "config.json": _config(len(vocabulary)),
        "tokenizer.json": _tokenizer(vocabulary, merges),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": _CONTEXT,
            "chat_template": _CHAT_TEMPLATE,
            "clean_up_tokenization_spaces": False,
            **dict(zip(("pad_token", "bos_token", "eos_token"), _SPECIAL)),
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document), encoding="utf-8")
    (folder / "model.safetensors").write_bytes(_weights(len(vocabulary)))
    return folder


def chat_text(messages: Sequence[Mapping[str, str]], *, add_generation_prompt: bool = False) -> str:
    """Return what the chat template should make of a conversation."""
    turns = "".join(f"<s>{message['role']}\n{message['content']}</s>" for message in messages)
    return f"{turns}<s>assistant\n" if add_generation_prompt else turns


def write_sentencepiece(path: Path) -> Path:
    """Write a unigram model of whole words, in protobuf, for torchtune's Llama 2 tokenizer."""

    def field(number: int, payload: bytes) -> bytes:
        return bytes([number << 3 | 2, len(payload)]) + payload  # every payload is under 128 bytes

    normal, unknown, control = 1, 2, 3
    pieces = [("<unk>", unknown), ("<s>", control), ("</s>", control), (".", normal), ("▁", normal)]
    pieces += [(f"▁{word}", normal) for word in ("The", *WORDS)]
    score = b"\x15" + struct.pack("<f", -1)
    model = b"".join(field(1, field(1, text.encode()) + score + bytes([0x18, kind])) for text, kind in pieces)
    path.write_bytes(model + field(2, b"\x18\x01") + field(3, field(1, b"identity")))
    return path


def _config(vocabulary_size: int) -> dict[str, object]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": vocabulary_size,
        "hidden_size": _HIDDEN,
        "intermediate_size": _INNER,
        "num_hidden_layers": _LAYERS,
        "num_attention_heads": _HEADS,
        "num_key_value_heads": _KEY_HEADS,
        "max_position_embeddings": _CONTEXT,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def _byte_pairs() -> tuple[list[str], list[str]]:
    """Make a token of each word of the corpus, and of every byte, so that users' tasks can be read too."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    vocabulary = [*_SPECIAL, *map(chr, printable), *map(chr, range(256, 512 - len(printable)))]
    merges = []
    for word in ("The", *(f"Ġ{word}" for word in WORDS)):
        for end in range(2, len(word) + 1):
            if word[:end] not in vocabulary:
                vocabulary.append(word[:end])
                merges.append(f"{word[: end - 1]} {word[end - 1]}")  # older tokenizers read no pairs
    return vocabulary, merges


def _tokenizer(vocabulary: list[str], merges: list[str]) -> dict[str, object]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, "special": True, **flags} for index, token in enumerate(_SPECIAL)
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(vocabulary)},
            "merges": merges,
        },
    }


@cache
def _weights(vocabulary_size: int) -> bytes:
    keys = _HIDDEN // _HEADS * _KEY_HEADS
    layer = {
        "input_layernorm": [_HIDDEN],
        "self_attn.q_proj": [_HIDDEN, _HIDDEN],
        "self_attn.k_proj": [keys, _HIDDEN],
        "self_attn.v_proj": [keys, _HIDDEN],
        "self_attn.o_proj": [_HIDDEN, _HIDDEN],
        "post_attention_layernorm": [_HIDDEN],
        "mlp.gate_proj": [_INNER, _HIDDEN],
        "mlp.up_proj": [_INNER, _HIDDEN],
        "mlp.down_proj": [_HIDDEN, _INNER],
    }
    shapes = {
        "model.embed_tokens": [vocabulary_size, _HIDDEN],
        **{f"model.layers.{index}.{name}": layer[name] for index in range(_LAYERS) for name in layer},
        "model.norm": [_HIDDEN],
        "lm_head": [vocabulary_size, _HIDDEN],
    }
    uniform = random.Random(0).random
    width = 0.1 * math.sqrt(12)  # a standard deviation of 0.1: with less, LoRA alone barely moves the loss
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, shape in shapes.items():
        size, start = math.prod(shape), len(data)
        values = [1.0] * size if len(shape) == 1 else [(uniform() - 0.5) * width for _ in range(size)]
        data += struct.pack(f"<{size}f", *values)
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + bytes(data)

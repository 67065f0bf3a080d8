"""A family's data file, and the checkpoint that is written from it without the libraries under test."""

from __future__ import annotations

import json
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

VOCABULARY, WINDOW = 128, 16  # of every family: its tokens, and how many of them a sliding window holds
WORDS = range(3, 110)  # the other tokens end a text or stand for images


@dataclass(frozen=True)
class Image:
    """What the family's processor makes of one small image."""

    tokens: Sequence[int]  # that stand for it in the text, with those that open and close it
    token: int  # the one among them that the model replaces
    pixel_values: Sequence[int]  # their shape
    inputs: Mapping[str, Any] = field(default_factory=dict)  # further arguments of the model


@dataclass(frozen=True)
class Family:
    config: Mapping[str, Any]  # config.json, with the keys of the published one and tiny sizes
    image: Image | None = None
    # Shapes by the names in published checkpoints. "layers.{0,1}.mlp" stands for two names.
    tensors: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # Fingerprints of its logits: on a short "text", on one past the sliding "window", and with an "image".
    logits: Mapping[str, Sequence[float]] = field(default_factory=dict)

    width: int = 32  # the hidden size that its weights are scaled for

    @classmethod
    def read(cls, file: Path) -> Family:
        data = json.loads(file.read_bytes())
        return cls(**{**data, "image": Image(**data["image"]) if data.get("image") else None})

    @property
    def has_window(self) -> bool:
        """Tell whether some layers attend only to nearby tokens."""
        text = self.config.get("text_config", self.config)
        is_set = text.get("sliding_window") or text.get("attention_chunk_size")
        return bool(is_set and text.get("use_sliding_window", True))

    def write(self, folder: Path) -> Path:
        """Write the checkpoint, which has the same bytes in every stack."""
        from safetensors.torch import save_file

        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config), encoding="utf-8")
        weights = {
            name: _weight(name, shape, self.width)
            for pattern, shape in self.tensors.items()
            for name in _expand(pattern)
        }
        save_file(weights, str(folder / "model.safetensors"), {"format": "pt"})
        return folder


def draw(seed: str, shape: Sequence[int]) -> Any:
    """Return a tensor of numbers from -1 to 1 that depends on nothing but the seed."""
    import torch

    data = bytearray(random.Random(seed).randbytes(2 * math.prod(shape)))
    return (torch.frombuffer(data, dtype=torch.int16).float() / 2**15).reshape(list(shape))


def _weight(name: str, shape: Sequence[int], width: int) -> Any:
    noise = draw(name, shape)
    if len(shape) <= 1 and not name.endswith("bias"):
        return 0.75 + 0.25 * noise  # a norm's scale
    # A standard deviation of 0.2 at a width of 32. At the usual 0.02, faults of attention barely show.
    return 0.35 * math.sqrt(32 / width) * noise


def _expand(pattern: str) -> Iterator[str]:
    braces = re.search(r"\{(.*?)\}", pattern)
    if not braces:
        yield pattern
        return
    for choice in braces[1].split(","):
        yield from _expand(pattern.replace(braces[0], choice, 1))

"""The workload as the host hands it over, and what the training checks do alike with its model."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from . import events, tiny_llama

DEFAULT_STEPS = 12
BATCH = 4  # sequences per rank and step
LORA_RANK, LORA_ALPHA = 8, 16


@dataclass(frozen=True)
class GivenWorkload:
    model: Path | None  # None: the tiny Llama
    tasks: tuple[str, ...]
    task_folders: tuple[Path, ...]
    steps: int

    def model_folder(self, scratch: Path) -> Path:
        if self.model and "transformers" in sys.modules:
            _require_causal(self.model)
        return self.model or tiny_llama.write(scratch / "tiny-llama")

    def learning_rate(self, *, lora: bool) -> float:
        """Rates that move random weights in a few steps would wreck pretrained ones."""
        if self.model:
            return 5e-4 if lora else 2e-5
        return 1e-2 if lora else 2e-3


def read() -> GivenWorkload:
    given = json.loads(os.environ.get("COMPAT_WORKLOAD", "{}"))
    return GivenWorkload(
        model=Path(given["model"]) if given.get("model") else None,
        tasks=tuple(given.get("tasks", ())),
        task_folders=tuple(map(Path, given.get("task_folders", ()))),
        steps=given.get("steps", DEFAULT_STEPS),
    )


def continues_text(config: Mapping[str, Any]) -> bool:
    """Tell a model that predicts the next token from an encoder, a classifier or a translator, by its config.json."""
    endings = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
    is_generative = all(name.endswith(endings) for name in config.get("architectures") or ())
    return is_generative and not config.get("is_encoder_decoder")


def _require_causal(folder: Path) -> None:
    """End the check without a verdict on a model that it cannot drive. A type that the release lacks is its fault."""
    from transformers.models.auto import CONFIG_MAPPING, modeling_auto

    config = json.loads((folder / "config.json").read_bytes())
    kind = config.get("model_type")
    is_causal = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and continues_text(config)
    if kind in CONFIG_MAPPING and not is_causal:
        raise events.CheckFailed(
            "unsupported",
            f"the workload must be a causal language model, and this {kind} model is not. "
            "`compat try --model` can check a vision model",
        )


def seed_lora(model: Any, *, as_if_trained: bool = False) -> None:
    """How much of the global generator a library uses before it draws these differs by release.

    LoRA's second matrix starts at zero, which leaves the first without a gradient. `as_if_trained` fills it too.
    """
    import torch

    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in sorted(model.named_parameters(), key=lambda item: item[0]):
            wanted = "lora_a" in name.lower() or (as_if_trained and "lora_b" in name.lower())
            if wanted and not weight.is_meta:
                draw = torch.rand(weight.shape, generator=generator, dtype=torch.float32, device="cpu")
                values = (2 * draw - 1) * max(weight.shape) ** -0.5
                if hasattr(weight, "device_mesh"):  # FSDP2 has sharded it
                    distribute = import_module(type(weight).__module__).distribute_tensor
                    values = distribute(values, weight.device_mesh, weight.placements)
                weight.copy_(values)


def require_fall(what: str, losses: Sequence[float]) -> None:
    """The first and the last loss must be of the same batch."""
    first, last = losses[0], losses[-1]
    events.require(last < first * 0.999, f"{what} did not fall: from {first:.4f} to {last:.4f}")

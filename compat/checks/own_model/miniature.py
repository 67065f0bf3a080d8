"""Runs the comparisons of the `models` check on a miniature of the user's model, with one checkpoint on both sides.

Only what works in the base can count against the candidate, since compat may be the one who drives it wrongly.
"""

from __future__ import annotations

import dataclasses
import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from ..common import events, ranks, workload
from ..models import comparisons, recording
from ..models.family import Family
from ..models.subject import Subject
from . import shrinking

_LAYERS = (6, 200)  # six hold the usual patterns of layers; some configurations work only with all of theirs
_MOST_PARAMETERS = 40e6


def record(rank: ranks.Rank, folder: Path) -> dict[str, Any]:
    """Return the miniature and the comparisons that it passes."""
    try:
        family = _miniature(rank, folder)
    except events.CheckSkipped:  # the candidate may still make one, as when the move brings the model type
        return {"family": None, "passed": []}
    each = comparisons.of(Subject(rank, family))
    return {
        "family": dataclasses.asdict(family),
        "passed": [name for name, run in each if not _error_of(run)],
    }


def compare(rank: ranks.Rank, folder: Path, base: dict[str, Any]) -> None:
    family = Family(**base["family"]) if base["family"] else _miniature(rank, folder)
    if base["family"]:
        # The real configuration comes first: a release may refuse the miniature's sizes and accept the user's.
        _without_weights(getattr(transformers, family.config["architectures"][0]), folder)
        subject = Subject(rank, family)
        if error := _error_of(lambda: _without_weights(subject.model_class, subject.checkpoint)):
            raise events.CheckSkipped(
                f"this release builds the model, but not compat's miniature of it: {error}"
            )
    each = comparisons.of(Subject(rank, family))
    events.try_each((name, run) for name, run in each if name in base["passed"])

    unproven = []
    for name, run in each:
        error = None if name in base["passed"] else _error_of(run)
        if isinstance(error, events.CheckFailed) and base["family"]:
            events.note(f"With your model, this did not work before the move either. {name}: {error}.")
        elif error:
            unproven.append(f"{name} fails, and did not work in the base either: {_in_short(error)}")
    if unproven:
        raise events.CheckSkipped(unproven[0])


def _miniature(rank: ranks.Rank, folder: Path) -> Family:
    from transformers.models.auto import modeling_auto

    written = json.loads((folder / "config.json").read_bytes())
    model_type = written["model_type"]
    Subject(rank, Family(written))  # skips a type that this release lacks
    mappings = ("IMAGE_TEXT_TO_TEXT", "VISION_2_SEQ", "CAUSAL_LM")
    names = [
        getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES", {}).get(model_type) for kind in mappings
    ]
    name = next(filter(None, names), None)
    is_encoder = model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if not name or is_encoder or not workload.continues_text(written):
        raise events.CheckSkipped(
            f"compat drives only models that continue a text, and this {model_type} does not"
        )

    def attempt(most_layers: int) -> Family:
        full = transformers.AutoConfig.from_pretrained(str(folder), trust_remote_code=False).to_dict()
        config = {**shrinking.shrunk(written, full, most_layers), "architectures": [name]}
        family = Family(config, width=shrinking.hidden_size(shrinking.shrunk(full, full, most_layers)))
        subject = Subject(rank, family)
        if _without_weights(subject.model_class, subject.checkpoint).num_parameters() > _MOST_PARAMETERS:
            raise ValueError("it is still too large")
        return recording.recorded(rank, family)

    for layers in _LAYERS:
        try:
            return attempt(layers)
        except MemoryError:
            raise
        except Exception as error:
            traceback.print_exc()
            reason = _in_short(error)
    raise events.CheckSkipped(f"compat cannot shrink this {model_type} model: {reason}")


def _without_weights(model_class: Any, folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(str(folder), trust_remote_code=False)
    with torch.device("meta"):
        return model_class(config)


def _error_of(run: Callable[[], object]) -> Exception | None:
    try:
        run()
    except MemoryError:
        raise
    except Exception as error:
        traceback.print_exc()
        return error
    return None


def _in_short(error: object) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]

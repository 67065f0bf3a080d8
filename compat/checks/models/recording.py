"""Completes a family that has only its configuration, with what this release makes of it."""

from dataclasses import replace

import transformers
from safetensors.torch import load_file

from ..common import ranks
from . import passes
from .family import Family
from .subject import Subject


def recorded(rank: ranks.Rank, family: Family) -> Family:
    """Return the family with the names and shapes that this release saves, if it had none, and with its logits."""
    if not family.tensors:
        family = replace(family, tensors=_saved_shapes(Subject(rank, family)))
    subjects = {"text": Subject(rank, family)}
    if family.has_window:
        subjects["window"] = subjects["text"]
    if family.image:
        subjects["image"] = Subject(rank, family, with_image=True)
    logits = {
        name: [round(number, 4) for number in passes.fingerprint(subject, name).tolist()]
        for name, subject in subjects.items()
    }
    return replace(family, logits=logits)


def _saved_shapes(subject: Subject) -> dict[str, list[int]]:
    folder = subject.folder / "new"
    config = transformers.AutoConfig.from_pretrained(str(subject.checkpoint))
    subject.model_class(config).save_pretrained(folder)
    return {name: list(tensor.shape) for name, tensor in load_file(folder / "model.safetensors").items()}

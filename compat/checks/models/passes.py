"""The checkpoint loads whole, and gives the same logits in every release, under any attention, and once saved."""

from pathlib import Path
from typing import Any

import torch

from ..common import events
from .family import draw
from .subject import Subject, require_same

_LENGTH = 24  # longer than the families' sliding windows
_FINGERPRINT = 8  # numbers


def check_loading(subject: Subject) -> None:
    _load_whole(subject, subject.checkpoint)


def check_logits(subject: Subject, kind: str) -> None:
    recorded = torch.tensor(subject.family.logits[kind])
    require_same(fingerprint(subject, kind), recorded, "that other releases compute from the same checkpoint")


def fingerprint(subject: Subject, kind: str) -> Any:
    """Project the logits onto a few fixed directions. That keeps distances, roughly, and fits in a data file."""
    length = _LENGTH if kind == "window" else 10
    logits = subject.logits(subject.load(attn_implementation="eager"), subject.texts(length, length))
    centred = (logits - logits.mean(-1, keepdim=True)).flatten()
    return draw("fingerprint", [_FINGERPRINT, len(centred)]) @ centred


def check_attention(subject: Subject) -> None:
    """Try a batch without padding too, for which the default attention may build no mask."""
    default, eager = subject.load(), subject.load(attn_implementation="eager")
    for shorter, pad_left in ((_LENGTH, False), (_LENGTH - 3, False), (_LENGTH - 3, True)):
        texts = subject.texts(_LENGTH, shorter)
        ours, theirs = (subject.logits(model, texts, pad_left=pad_left) for model in (default, eager))
        require_same(ours, theirs, "of eager attention")


def check_saving(subject: Subject) -> None:
    model, folder, texts = subject.load(), subject.folder / "saved", subject.texts(_LENGTH)
    model.save_pretrained(str(folder))
    again = _load_whole(subject, folder)
    require_same(subject.logits(again, texts), subject.logits(model, texts), "before saving")


def _load_whole(subject: Subject, folder: Path) -> Any:
    model, report = subject.model_class.from_pretrained(str(folder), output_loading_info=True)
    missing, unused = sorted(report["missing_keys"]), sorted(report["unexpected_keys"])
    if missing or unused:
        print(f"Left at random: {missing}\nNot loaded: {unused}")  # the names in memory differ by release
    events.require(not missing, f"{len(missing)} of the model's weights are left at random")
    events.require(not unused, f"{len(unused)} of the checkpoint's weights are left out")
    return model.to(subject.rank.device).eval()

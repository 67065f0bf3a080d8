"""Loads the real classes of torch."""

from __future__ import annotations

from .. import events
from ..loading import touch


def load() -> None:
    import torch

    touch("torch", "nn.Linear.forward", "optim.AdamW.step", "utils.data.DataLoader")
    matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    events.require((matrix @ matrix).tolist() == [[7, 10], [15, 22]], "torch multiplied two matrices wrongly")

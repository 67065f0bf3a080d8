"""What `handoff` plugs into Trainer. Imports the stack, so the host never imports this module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback


class Halfway(TrainerCallback):  # type: ignore[misc]
    """Asks for a checkpoint after one step, and notes the weights that go into it."""

    def __init__(self, step: int, read_weights: Callable[[], dict[str, Any]]) -> None:
        self.step, self.read_weights = step, read_weights
        self.weights: dict[str, Any] = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == self.step:
            control.should_save = True
            self.weights = self.read_weights()

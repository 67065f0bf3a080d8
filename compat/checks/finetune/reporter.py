"""The callback that follows a fine-tune. It is imported late, so that `generate` needs nothing of Trainer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transformers import TrainerCallback

from ..common import events
from ..common.ranks import Rank
from ..common.workload import BATCH


class Reporter(TrainerCallback):  # type: ignore[misc]
    """Reports each step with the loss that Trainer logs for it, and asks for one checkpoint."""

    def __init__(self, rank: Rank, phase: str, lengths: Sequence[int], save_at: int | None) -> None:
        self.rank, self.phase, self.lengths, self.save_at = rank, phase, lengths, save_at
        self.losses: dict[int, float] = {}
        self.started = self.seconds = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = self.rank.clock()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.seconds = self.rank.clock() - self.started
        if state.global_step == self.save_at:
            control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" not in logs:
            return
        number, batch = state.global_step, BATCH * self.rank.count
        self.losses[number] = loss = float(logs["loss"])
        tokens = sum(self.lengths[(number - 1) * batch : number * batch])
        events.step(
            self.phase, len(self.losses), loss=loss, seconds=self.seconds, items=tokens, unit="tokens"
        )
        if number == self.save_at:
            events.phase("saving checkpoint")

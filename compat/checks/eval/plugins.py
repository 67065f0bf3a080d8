"""What `eval` plugs into lm-eval. Imports the stack, so the host never imports this module."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lm_eval import evaluator
from lm_eval.api import registry
from lm_eval.api.instance import Instance
from lm_eval.tasks import TaskManager

from ..common import events
from ..common.ranks import Rank
from ..common.workload import GivenWorkload

MODEL_NAME = "compat-hf"
_TIMED_STEPS, _TIMED_REQUESTS = 12, 8
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 5


def limit_index(own_folder: Path, work: GivenWorkload) -> list[str]:
    """Return the workload's task names. The command has no option to leave out its own thousands of
    tasks, whose indexing takes longer than all the rest of the check."""
    names, built_in = list(work.tasks), bool(work.tasks)
    for folder in work.task_folders:
        found = TaskManager(include_path=str(folder), include_defaults=False)
        names += found.all_subtasks or found.all_groups
        built_in = built_in or not found.all_subtasks  # groups of lm-eval's own tasks
    paths = [str(folder) for folder in (own_folder, *work.task_folders)]
    stock = TaskManager.__init__

    def index(self: Any, *arguments: Any, **options: Any) -> None:
        stock(self, *arguments, **{**options, "include_path": paths, "include_defaults": built_in})
        for name in work.tasks:
            if name not in self.all_tasks:
                raise events.CheckFailed("unsupported", f"this lm-eval has no task named {name}")

    TaskManager.__init__ = index
    return names


def skip_machine_survey() -> None:
    """For the header of its results, lm-eval starts git, pip, compilers and more, which takes seconds."""
    for name in ("add_env_info", "get_git_commit_hash"):
        setattr(evaluator, name, lambda *_: None)


def register_model(rank: Rank, pairs: Sequence[tuple[str, str]]) -> dict[str, list[int]]:
    """Register the stock `hf` model, observed. Once the command has made it, the result holds the tokens
    of each context and each whole text: whether they start with BOS differs by lm-eval release."""
    tokens: dict[str, list[int]] = {}

    class Observed(registry.get_model("hf")):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            placed = next(self.model.parameters()).device.type
            events.require(
                placed == rank.device.type, f"lm-eval put the model on {placed}, not {rank.device}"
            )
            # On the first node lm-eval's local index is the right rank, so the other nodes must speak too.
            if rank.any((self.rank, self.world_size) != (rank.number, rank.count)):
                rank.note(
                    "lm-eval finds its ranks only among the GPUs of one node, so the check gave it them"
                )
                self._rank, self._world_size = rank.number, rank.count
            for context, continuation in pairs:
                tokens.update({text: self.tok_encode(text) for text in (context, context + continuation)})
            timed = pairs[:_TIMED_REQUESTS]
            _time(self, rank, timed, sum(len(tokens["".join(pair)]) for pair in timed))
            self.model.register_forward_hook(_SignOfLife())

    registry.register_model(MODEL_NAME)(Observed)
    return tokens


def _time(model: Any, rank: Rank, pairs: Sequence[tuple[str, str]], tokens: int) -> None:
    requests = [Instance(request_type="loglikelihood", doc={}, arguments=pair, idx=0) for pair in pairs]
    events.expect("loglikelihood", _TIMED_STEPS)
    for number in range(1, _TIMED_STEPS + 1):
        start = rank.clock()
        model.loglikelihood(requests, disable_tqdm=True)
        events.step("loglikelihood", number, seconds=rank.clock() - start, items=tokens, unit="tokens")


class _SignOfLife:
    """A real task may run for hours, which the host must not take for a hang."""

    last = 0.0

    def __call__(self, *_: object) -> None:
        if time.monotonic() - self.last > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            self.last = time.monotonic()
            events.phase("evaluating")

"""Components that the `torchtune` check names in the recipe's config."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

from ..common import events, ranks, workload

PHASE = "recipe"


_unseeded: list[Callable[[], None]] = []  # from seeded_model, for the optimizer that follows it


def seeded_model(builder: str, as_if_trained: bool = False, **arguments: object) -> Any:
    module, _, name = builder.rpartition(".")
    model = getattr(import_module(module), name)(**arguments)
    _unseeded[:] = [partial(workload.seed_lora, model, as_if_trained=as_if_trained)]
    _unseeded[0]()
    return model


def optimizer(weights: Iterable[Any], kind: str, **arguments: object) -> Any:
    """With FSDP2 the recipe builds an empty model, shards it and draws LoRA's weights itself. It makes the
    optimizer next, so this is the place to seed them."""
    weights, seed = list(weights), _unseeded.pop()
    if any(hasattr(weight, "device_mesh") for weight in weights):
        seed()
    return getattr(import_module("torch.optim"), kind)(weights, **arguments)


class SilentLogger:
    log_dict = log_config = close = staticmethod(lambda *_, **__: None)


class RecipeLogger:
    """A metric logger. The stock ones write to files, in which the host would see no progress."""

    losses: ClassVar[list[float]] = []  # the recipe keeps its instance to itself

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.since = time.perf_counter()

    def log_dict(self, payload: dict[str, Any], step: int) -> None:
        loss = float(payload["loss"])
        self.losses.append(loss)
        seconds, items = time.perf_counter() - self.since, workload.BATCH * ranks.rank_count()
        events.step(PHASE, step, loss=loss, seconds=seconds, items=items, unit="sequences")
        if step == self.steps:
            events.phase("saving checkpoint")
        self.since = time.perf_counter()

    def log_config(self, config: object) -> None:
        events.phase("loading the model")

    def close(self) -> None:
        events.phase("recipe finished")


class Tokenizer:
    """A `tokenizer.json`, with as much of torchtune's interface as text completion uses."""

    pad_id = 0  # any token will do: padding follows the text, and has no label
    max_seq_len = None

    def __init__(self, path: str) -> None:
        self.tokenizer = import_module("tokenizers").Tokenizer.from_file(path)

    def encode(self, text: str, **_: object) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

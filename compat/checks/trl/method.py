"""One of trl's training methods: how to set up its trainer in any release, and how to judge its update."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, Optional

from ..common import corpus, events, oracle, ranks, training, workload
from ..common.loaders.trl import offers

# The losses of a plain model that a release may be minimising, by the note that each calls for.
Objectives = dict[Optional[str], Callable[[Any], Any]]


class TrlMethod:
    def __init__(self, name: str, rank: ranks.Rank, *, accumulation: int) -> None:
        """`name` is "SFT" for SFTTrainer and SFTConfig. Each step accumulates `accumulation` batches."""
        import trl
        from transformers import TrainingArguments

        if not offers(f"{name}Trainer"):
            raise events.CheckSkipped(f"this trl has no {name}Trainer")
        self.name, self.rank, self.accumulation = name, rank, accumulation
        self.trainer_class = getattr(trl, f"{name}Trainer")
        # Before trl 0.9 a trainer took Trainer's own arguments, and its other options by keyword.
        self.config_class = getattr(trl, f"{name}Config") if offers(f"{name}Config") else TrainingArguments
        self._model, self.tokenizer = _load(rank)

    def begin(self, data: str) -> str:
        """Start a phase for training on this kind of data, and return its name for messages."""
        what = f"{self.name}Trainer on {data}"
        if self.accumulation > 1:
            what = f"{self.name}Trainer with gradient accumulation over {self.accumulation} batches"
        events.phase(what)
        return what

    def has_option(self, name: str) -> bool:
        return any(field.name == name for field in dataclasses.fields(self.config_class))

    def source_uses(self, name: str) -> bool:
        """Tell whether the trainer's module defines or imports this name."""
        return hasattr(sys.modules[self.trainer_class.__module__], name)

    def tokens(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def example(self, *pieces: str) -> dict[str, list[int]]:
        """The pieces take turns: one that is not trained on, then one that is."""
        example: dict[str, list[int]] = {"input_ids": [], "labels": []}
        for index, tokens in enumerate(map(self.tokens, pieces)):
            example["input_ids"] += tokens
            example["labels"] += tokens if index % 2 else [oracle.IGNORED] * len(tokens)
        return example

    def plain_model(self, *, lora: bool = False) -> Any:
        """Return a model that trl never touches."""
        model = copy.deepcopy(self._model)
        return (training.add_lora(model) if lora else model).to(self.rank.device)

    def trainer(
        self,
        rows: Sequence[Mapping[str, object]],
        *,
        lora: bool = False,
        tokenizer_settings: Mapping[str, str] | None = None,
        extra: Mapping[str, object] | None = None,
        **options: Any,
    ) -> Any:
        """Each of its steps takes all the rows. `extra` is for the trainer, and `options` for its config."""
        import datasets

        model, tokenizer = copy.deepcopy((self._model, self.tokenizer))
        model.config.use_cache = model.generation_config.use_cache = True  # as in a downloaded model
        for name, value in (tokenizer_settings or {}).items():
            setattr(tokenizer, name, value)
        settings = {
            **training.PLAIN_SGD,
            "max_steps": 1,
            "gradient_accumulation_steps": self.accumulation,
            "per_device_train_batch_size": len(rows) // self.accumulation,
            **options,
        }
        accepted = inspect.signature(self.trainer_class.__init__).parameters
        given = {"processing_class" if "processing_class" in accepted else "tokenizer": tokenizer}
        given.update(
            {key: settings.pop(key) for key in options if key in accepted and not self.has_option(key)}
        )
        if lora:
            given["peft_config"] = training.lora_config(model)
        trainer = self.trainer_class(
            model=model,
            args=training.arguments(self.rank, self.rank.folder / self.name, self.config_class, **settings),
            train_dataset=datasets.Dataset.from_list(list(rows)),
            **given,
            **(extra or {}),
        )
        if lora:
            workload.seed_lora(trainer.model)
        return trainer

    def require_update(self, what: str, trainer: Any, plain: Any, objectives: Objectives) -> None:
        """Require the weights of one of the objectives, and give its note."""
        steps = trainer.args.max_steps
        allowed = (
            oracle.expect(plain, [partial(loss, plain)] * steps, bf16=self.rank.bf16, note=note)
            for note, loss in objectives.items()
        )
        after = {name: oracle.copy_of(weight) for name, weight in trainer.model.named_parameters()}
        self.rank.note(oracle.require_one_of(allowed, what, after))


def exchanges(count: int) -> list[tuple[str, str]]:
    """Cut sentences into a prompt and an answer. A cut at a space leaves the tokens as they were."""
    halves = []
    for index, words in enumerate(text.split() for text in corpus.sentences(count)):
        cut = 3 + index % 3  # uneven, so that batches are padded
        halves.append((" ".join(words[:cut]), " " + " ".join(words[cut:])))
    return halves


def turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def has_peft() -> bool:
    """trl does not require peft, so its LoRA is tried only in stacks that have it."""
    return find_spec("peft") is not None


@cache
def _load(rank: ranks.Rank) -> tuple[Any, Any]:
    """Copying them for each trainer is quicker than loading them again."""
    tiny = training.Pretrained(rank)
    return tiny.load(), tiny.tokenizer

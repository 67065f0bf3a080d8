"""What the parts of `finetune` train: the workload's model and tokenizer, under a Trainer."""

from __future__ import annotations

import dataclasses
import gc
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..common import corpus, events, oracle, ranks, training, workload

# The oracle holds about five copies of the weights that it follows, so it follows no more than these.
_MOST_FOLLOWED = 2**24


@dataclass(frozen=True)
class Method:
    name: str
    in_words: str
    lora: bool
    fsdp: bool = False


LORA = Method("lora", "LoRA", lora=True)
FULL = Method("full", "full fine-tuning", lora=False)
FSDP_LORA = Method("fsdp-lora", "LoRA under FSDP", lora=True, fsdp=True)
FSDP_FULL = Method("fsdp-full", "full fine-tuning under FSDP", lora=False, fsdp=True)


class Subject:
    def __init__(self, rank: ranks.Rank, work: workload.GivenWorkload) -> None:
        self.rank, self.work = rank, work
        self.source = work.model_folder(rank.folder)
        self.batch = workload.BATCH * rank.count  # examples in one forward pass of all ranks

    @cached_property
    def tokenizer(self) -> Any:
        return training.load_tokenizer(self.source)

    def examples(self, count: int) -> list[dict[str, list[int]]]:
        return training.even_examples(self.tokenizer(corpus.sentences(count))["input_ids"])

    def new_model(self, method: Method) -> Any:
        model = self._load(self.source)
        return (training.add_lora(model) if method.lora else model).to(self.rank.device)

    def trainer(
        self, method: Method, model: Any, data: Any, callbacks: Sequence[Any] = (), **options: object
    ) -> Any:
        import transformers

        if method.fsdp:
            options.update(_fsdp_options())
        trainer = transformers.Trainer(
            model=model,
            args=training.arguments(self.rank, self.folder(method), **options),
            train_dataset=data,
            data_collator=training.collator(self.tokenizer),
            callbacks=list(callbacks),
        )
        events.require(trainer.args.world_size == self.rank.count, "Trainer ignored the other ranks")
        if method.fsdp and trainer.accelerator.distributed_type != "FSDP":
            events.require(not self.rank.on_gpu, "Trainer did not turn FSDP on")
            raise events.CheckSkipped("these releases turn FSDP on only with GPUs")
        return training.in_order(trainer)

    def folder(self, method: Method) -> Path:
        return self.rank.shared / method.name

    def save(self, method: Method, trainer: Any) -> None:
        events.phase(f"{method.name}: saving the model")
        trainer.save_model(str(self.folder(method) / "final"))
        self.rank.wait_for_all()

    def saved_model(self, method: Method) -> Any:
        """What `save` wrote, loaded as a user would load it. The files are then deleted."""
        folder = self.folder(method) / "final"
        if method.lora:
            import peft

            # Left to itself, peft reads the adapter onto the first card on every rank.
            model = peft.PeftModel.from_pretrained(self._load(self.source), str(folder), torch_device="cpu")
        else:
            model = self._load(folder)
        self.delete(folder)
        return model

    def delete(self, folder: Path) -> None:
        """A real model's files would add up."""
        self.rank.wait_for_all()
        if self.rank.number == 0:
            shutil.rmtree(folder, ignore_errors=True)
        self.rank.wait_for_all()

    def _load(self, folder: Path) -> Any:
        events.phase("loading the model")
        if self.work.model:
            gc.collect()  # the last Trainer holds its model in cycles
        return training.load_model(folder)


def followed_weights(model: Any) -> set[str]:
    """The names of all trainable weights, or for a large model some from each end."""
    sizes = [(name, weight.numel()) for name, weight in model.named_parameters() if weight.requires_grad]
    names, room = set(), _MOST_FOLLOWED
    for name, size in dict(pair for ends in zip(sizes, reversed(sizes)) for pair in ends).items():
        if size <= room:
            names.add(name)
            room -= size
    return names


def weights_of(model: Any, names: set[str]) -> oracle.Weights:
    return {name: oracle.copy_of(weight) for name, weight in model.named_parameters() if name in names}


def _fsdp_options() -> dict[str, object]:
    from transformers import TrainingArguments

    (flag,) = (field for field in dataclasses.fields(TrainingArguments) if field.name == "fsdp")
    # save_model writes nothing under any other type. Older releases read it from the environment.
    os.environ["FSDP_STATE_DICT_TYPE"] = "FULL_STATE_DICT"
    return {
        # Releases that take a flag here declare its value; older ones take a string.
        "fsdp": flag.metadata.get("const", "full_shard auto_wrap"),
        "fsdp_config": {"state_dict_type": "FULL_STATE_DICT"},
    }

"""What the parts of `finetune` train: the workload's model and tokenizer, under a Trainer."""

import dataclasses
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from ..common import events, ranks, training, workload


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


class Subject(training.Pretrained):
    def __init__(self, rank: ranks.Rank, work: workload.GivenWorkload) -> None:
        super().__init__(rank, work.model_folder(rank.folder))
        self.work = work
        self.batch = workload.BATCH * rank.count  # examples in one forward pass of all ranks

    def new_model(self, method: Method, *, as_if_trained: bool = False) -> Any:
        events.phase("loading the model")
        model = training.add_lora(self.load(), as_if_trained=as_if_trained) if method.lora else self.load()
        return model.to(self.rank.device)

    def trainer_for(self, method: Method, model: Any, examples: Any, **options: object) -> Any:
        if method.fsdp:
            options.update(_fsdp_options())
        trainer = self.trainer(model, examples, training.arguments(self.rank, self.folder(method), **options))
        events.require(trainer.args.world_size == self.rank.count, "Trainer ignored the other ranks")
        if method.fsdp and trainer.accelerator.distributed_type != "FSDP":
            events.require(not self.rank.on_gpu, "Trainer did not turn FSDP on")
            raise events.CheckSkipped("these releases turn FSDP on only with GPUs")
        return trainer

    def folder(self, method: Method) -> Path:
        return self.rank.shared / method.name

    def save(self, method: Method, trainer: Any) -> None:
        events.phase(f"{method.name}: saving the model")
        trainer.save_model(str(self.folder(method) / "final"))
        self.rank.wait_for_all()

    def saved_model(self, method: Method) -> Any:
        """Load what `save` wrote, as a user would, and delete the files."""
        events.phase("loading the model")
        folder = self.folder(method) / "final"
        model = self.load_adapter(folder) if method.lora else self.load(folder)
        self.delete(folder)
        return model

    def delete(self, folder: Path) -> None:
        """A real model's files would add up."""
        self.rank.wait_for_all()
        if self.rank.number == 0:
            shutil.rmtree(folder, ignore_errors=True)
        self.rank.wait_for_all()


def _fsdp_options() -> dict[str, object]:
    (flag,) = (field for field in dataclasses.fields(transformers.TrainingArguments) if field.name == "fsdp")
    # save_model writes nothing under any other type. Older releases read it from the environment.
    os.environ["FSDP_STATE_DICT_TYPE"] = "FULL_STATE_DICT"
    return {
        # Releases that take a flag here declare its value; older ones take a string.
        "fsdp": flag.metadata.get("const", "full_shard auto_wrap"),
        "fsdp_config": {"state_dict_type": "FULL_STATE_DICT"},
    }

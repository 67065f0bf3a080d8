"""What the checks that use transformers' Trainer do alike: the model, the examples and the arguments."""

from __future__ import annotations

import dataclasses
import gc
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from . import corpus, oracle, ranks, tiny_llama, workload

# Trainer's arguments for the steps that oracle.expect() takes.
PLAIN_SGD: dict[str, Any] = {"optim": "sgd", "learning_rate": oracle.LEARNING_RATE, "max_grad_norm": 0.0}


class Pretrained:
    """A model's folder, with what it takes to train that model. Without a folder it is the tiny Llama."""

    def __init__(self, rank: ranks.Rank, source: Path | None = None) -> None:
        self.rank, self.source = rank, source or tiny_llama.write(rank.folder / "tiny-llama")

    @cached_property
    def tokenizer(self) -> Any:
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(str(self.source))
        tokenizer.padding_side = "right"
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        return tokenizer

    def load(self, folder: Path | None = None) -> Any:
        """Load the model, or the one that was saved in `folder`, in fp32 on the CPU and without dropout."""
        import transformers

        if workload.read().model:
            gc.collect()  # the last Trainer holds its model in cycles
        path = str(folder or self.source)
        config = transformers.AutoConfig.from_pretrained(path)
        for name, value in config.to_dict().items():
            if "drop" in name and isinstance(value, float):
                setattr(config, name, 0.0)  # dropout would tie the losses to each release's use of the seed
        config.use_cache = False
        # transformers 5 keeps the checkpoint's own type, and 4 does not.
        return transformers.AutoModelForCausalLM.from_pretrained(path, config=config).float()

    def load_adapter(self, folder: Path) -> Any:
        import peft

        # Left to itself, peft reads the adapter onto the first card on every rank.
        return peft.PeftModel.from_pretrained(self.load(), str(folder), torch_device="cpu")

    def examples(self, count: int) -> list[dict[str, list[int]]]:
        return even_examples(self.tokenizer(corpus.sentences(count))["input_ids"])

    def trainer(self, model: Any, examples: Any, arguments: Any) -> Any:
        """Make a Trainer that takes the examples in order, pads them and keeps their labels."""
        import transformers

        collator = transformers.DataCollatorForSeq2Seq(self.tokenizer)
        trainer = transformers.Trainer(
            model=model, args=arguments, train_dataset=examples, data_collator=collator
        )
        return in_order(trainer)


def lora_config(model: Any, **settings: object) -> Any:
    """Adapt Llama's usual layers, or all linear ones of a model without them. `settings` override the rest."""
    import peft

    names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    targets = ["q_proj", "v_proj"] if names >= {"q_proj", "v_proj"} else "all-linear"
    usual = {"r": workload.LORA_RANK, "lora_alpha": workload.LORA_ALPHA, "target_modules": targets}
    return peft.LoraConfig(task_type="CAUSAL_LM", **{**usual, **settings})


def add_lora(model: Any, *, as_if_trained: bool = False, **settings: object) -> Any:
    import peft

    model = peft.get_peft_model(model, lora_config(model, **settings))
    workload.seed_lora(model, as_if_trained=as_if_trained)
    return model


def even_examples(texts: Sequence[Sequence[int]]) -> list[dict[str, list[int]]]:
    """Turn tokenized texts into examples on which all releases should agree.

    Releases differ in whether they count the first label, so there is none. They also differ in how they weigh
    batches of unequal size, so each pair of examples has the same number of tokens. The first of a pair is one
    token shorter than the second, so that batches are padded.
    """
    longer = min(len(tokens) + 1 - index % 2 for index, tokens in enumerate(texts))
    return [example(tokens[: longer - 1 + index % 2]) for index, tokens in enumerate(texts)]


def example(tokens: Sequence[int]) -> dict[str, list[int]]:
    return {"input_ids": list(tokens), "labels": [oracle.IGNORED, *tokens[1:]]}


def arguments(rank: ranks.Rank, output: Path, kind: Any = None, **options: object) -> Any:
    """`kind` is TrainingArguments or a subclass, such as trl's SFTConfig. `options` override what is set here."""
    from transformers import TrainingArguments

    kind = kind or TrainingArguments
    settings: dict[str, object] = {
        "output_dir": str(output),
        "per_device_train_batch_size": workload.BATCH,
        "lr_scheduler_type": "constant",
        "bf16": rank.bf16,
        "seed": 0,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,  # it would report the mean of earlier losses in place of NaN
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "dataloader_pin_memory": rank.on_gpu,
    }
    if not rank.on_gpu:
        fields = {field.name for field in dataclasses.fields(kind)}
        settings["use_cpu" if "use_cpu" in fields else "no_cuda"] = True
    if rank.count > 1:
        settings["ddp_timeout"] = int(ranks.collective_timeout().total_seconds())
        if not workload.read().model:  # a real one may have experts that get no token
            settings["ddp_find_unused_parameters"] = False
    return kind(**{**settings, **options})


def in_order(trainer: Any) -> Any:
    """Make a Trainer take its examples in order. Shuffling differs by release, and would show as drift."""
    from torch.utils.data import SequentialSampler

    trainer._get_train_sampler = lambda *_, **__: SequentialSampler(trainer.train_dataset)
    return trainer


def logged_losses(trainer: Any) -> list[float]:
    return [float(entry["loss"]) for entry in trainer.state.log_history if "loss" in entry]

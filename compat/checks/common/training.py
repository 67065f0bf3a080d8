"""What the checks that use transformers' Trainer do alike: the model, the examples and the arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import oracle, ranks, workload

# Trainer's arguments for the steps that oracle.expect() takes.
PLAIN_SGD: dict[str, Any] = {"optim": "sgd", "learning_rate": oracle.LEARNING_RATE, "max_grad_norm": 0.0}


def load_tokenizer(folder: Path) -> Any:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(str(folder))
    tokenizer.padding_side = "right"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def load_model(folder: Path) -> Any:
    """In fp32 on the CPU, without dropout."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(str(folder))
    for name, value in config.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)  # dropout would tie the losses to each release's use of the seed
    config.use_cache = False
    # transformers 5 keeps the checkpoint's own type, and 4 does not.
    return transformers.AutoModelForCausalLM.from_pretrained(str(folder), config=config).float()


def lora_config(model: Any) -> Any:
    import peft

    names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    targets = ["q_proj", "v_proj"]
    return peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=workload.LORA_RANK,
        lora_alpha=workload.LORA_ALPHA,
        target_modules=targets if names.issuperset(targets) else "all-linear",
    )


def add_lora(model: Any) -> Any:
    import peft

    model = peft.get_peft_model(model, lora_config(model))
    workload.seed_lora(model)
    return model


def even_examples(texts: Sequence[Sequence[int]]) -> list[dict[str, list[int]]]:
    """Tokenized texts as examples on which all releases should agree.

    Releases differ in whether they count the first label, so there is none. They also differ in how they weigh
    batches of unequal size, so each pair of examples has the same number of tokens. The first of a pair is one
    token shorter than the second, so that batches are padded.
    """
    longer = min(len(tokens) + 1 - index % 2 for index, tokens in enumerate(texts))
    return [example(tokens[: longer - 1 + index % 2]) for index, tokens in enumerate(texts)]


def example(tokens: Sequence[int]) -> dict[str, list[int]]:
    return {"input_ids": list(tokens), "labels": [oracle.IGNORED, *tokens[1:]]}


def collator(tokenizer: Any) -> Any:
    """Pads examples and keeps their labels."""
    import transformers

    return transformers.DataCollatorForSeq2Seq(tokenizer)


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
    """Makes a Trainer take its examples in order. Shuffling differs by release, and would show as drift."""
    from torch.utils.data import SequentialSampler

    trainer._get_train_sampler = lambda *_, **__: SequentialSampler(trainer.train_dataset)
    return trainer


def logged_losses(trainer: Any) -> list[float]:
    return [float(entry["loss"]) for entry in trainer.state.log_history if "loss" in entry]

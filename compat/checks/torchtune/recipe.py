"""Runs a stock LoRA recipe with `tune run`, and reads the adapters that it saves."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from ..common import events, ranks
from ..common.workload import BATCH
from .recipe_model import Model, component


def run(rank: ranks.Rank, model: Model, data: Path, output: Path, **settings: object) -> None:
    """Given no launcher options, `tune run` runs the recipe in this process, which torchrun has placed."""
    import torch.distributed as dist

    output.mkdir(exist_ok=True)
    path = rank.folder / "recipe.yaml"  # JSON is YAML
    config = {"model": model.builder, **_config(rank, model, data, output), **settings}
    path.write_text(json.dumps(config, indent=1), encoding="utf-8")
    name = "lora_finetune_distributed" if rank.count > 1 else "lora_finetune_single_device"
    events.phase(f"tune run {name}")
    sys.argv = ["tune", "run", name, "--config", str(path)]

    # The recipe makes its own group, with no setting for the timeout. The next run needs that group too.
    join, destroy = dist.init_process_group, dist.destroy_process_group

    def join_once(*arguments: Any, **options: Any) -> None:
        if not dist.is_initialized():
            join(*arguments, **{**options, "timeout": ranks.collective_timeout()})

    dist.init_process_group, dist.destroy_process_group = join_once, lambda: None
    try:
        import_module("torchtune._cli.tune").main()
    except SystemExit as ending:  # recipes end in sys.exit()
        if ending.code:
            raise
    finally:
        dist.init_process_group, dist.destroy_process_group = join, destroy


def saved_adapters(output: Path) -> dict[str, dict[str, Any]]:
    """Read each file. A recipe writes torchtune's own format as `.pt`, and often peft's beside it."""
    files = [file for file in output.rglob("adapter*") if file.suffix in (".pt", ".bin", ".safetensors")]
    events.require(files, "the recipe wrote no adapter")
    return {file.name: _read(file) for file in files}


def checkpointer(model: Model, output: Path) -> dict[str, object]:
    return component(
        "torchtune.training.FullModelHFCheckpointer",
        "torchtune.utils.FullModelHFCheckpointer",
        checkpoint_dir=str(model.folder),
        checkpoint_files=model.files,
        model_type=model.kind,
        output_dir=str(output),
    )


def _config(rank: ranks.Rank, model: Model, data: Path, output: Path) -> dict[str, object]:
    schedule = "get_cosine_schedule_with_warmup"
    return {
        "tokenizer": model.tokenizer,
        "checkpointer": checkpointer(model, output),
        "dataset": component(
            "torchtune.datasets.text_completion_dataset",
            source="json",
            data_files=str(data),
            column="text",
            split="train",
        ),
        "lr_scheduler": component(
            f"torchtune.training.lr_schedulers.{schedule}",
            f"torchtune.modules.{schedule}",
            num_warmup_steps=0,
        ),
        "loss": component("torchtune.modules.loss.CEWithChunkedOutputLoss", "torch.nn.CrossEntropyLoss"),
        "output_dir": str(output),
        "device": rank.device.type,
        "dtype": "bf16" if rank.bf16 else "fp32",
        "seed": 0,
        "shuffle": False,
        "batch_size": BATCH,
        "epochs": 1,
        "max_steps_per_epoch": None,
        "gradient_accumulation_steps": 1,
        "compile": False,
        "enable_activation_checkpointing": False,
        "resume_from_checkpoint": False,
        "log_every_n_steps": 1,
        "log_peak_memory_stats": False,
    }


def _read(file: Path) -> Any:
    if file.suffix == ".safetensors":
        return import_module("safetensors.torch").load_file(str(file))
    return import_module("torch").load(file, map_location="cpu", weights_only=True)

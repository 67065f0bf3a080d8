"""transformers' Trainer updates weights as plain torch does, saves, resumes, and `generate` agrees with the model."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "finetune",
    parts=(
        Part("lora", needs=("accelerate", "peft"), activity="LoRA training"),
        Part("full", needs=("accelerate",), activity="full training"),
        Part("accumulate", needs=("accelerate",), activity="gradient accumulation"),
        Part("checkpointing", needs=("accelerate",), activity="gradient checkpointing"),
        Part("resume", needs=("accelerate",), activity="resuming a checkpoint"),
        Part("generate", most_ranks=1, activity="generating"),
        Part("fsdp", fewest_ranks=2, rehearsed_on_cpu=True, needs=("accelerate",), activity="FSDP"),
    ),
    needs=("transformers",),
    companions=("torch", "peft", "accelerate", "datasets"),
    optional=("peft", "accelerate", "datasets"),
    imports_part="transformers",
    activity="training",
    memory_per_rank=900 * MIB,
    uses_workload=True,
)

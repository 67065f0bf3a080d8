"""transformers' Trainer updates weights as plain torch does, saves, resumes, and `generate` agrees with the model."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "finetune",
    parts=(
        Part("lora", activity="LoRA training"),
        Part("full", activity="full training"),
        Part("accumulate", activity="gradient accumulation"),
        Part("checkpointing", activity="gradient checkpointing"),
        Part("resume", activity="resuming a checkpoint"),
        Part("generate", most_ranks=1, activity="generating"),
        Part("fsdp", fewest_ranks=2, rehearsed_on_cpu=True, activity="FSDP"),
    ),
    needs=("transformers",),
    companions=("torch", "peft", "accelerate", "datasets"),
    imports_part="transformers",
    activity="Trainer",
    memory_per_rank=900 * MIB,
    uses_workload=True,
)

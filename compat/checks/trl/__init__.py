"""trl's SFT, DPO and GRPO train on the right tokens, and change the weights as plain torch does."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "trl",
    parts=tuple(Part(name, most_ranks=1, activity=name.upper()) for name in ("sft", "dpo", "grpo")),
    needs=("trl",),
    companions=("torch",),
    imports_part="trl",
    activity="trl",
    memory_per_rank=900 * MIB,
)

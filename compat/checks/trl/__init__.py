"""trl's SFT, DPO and GRPO train on the right tokens, and change the weights as plain torch does."""

from ..spec import MIB, Part, Spec

_METHODS = ("sft", "dpo", "grpo")

SPEC = Spec(
    "trl",
    parts=(
        *(Part(name, most_ranks=1, activity=name.upper()) for name in _METHODS),
        *(
            Part(f"{name}-accumulate", most_ranks=1, activity=f"{name.upper()} with gradient accumulation")
            for name in _METHODS
        ),
    ),
    needs=("trl",),
    companions=("torch",),
    imports_part="trl",
    activity="trl",
    memory_per_rank=900 * MIB,
)

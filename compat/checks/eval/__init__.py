"""lm-eval's command on a multiple-choice and a generation task agrees with direct computation."""

from ..spec import MIB, Spec

SPEC = Spec(
    "eval",
    needs=("lm-eval",),
    companions=("torch", "transformers", "accelerate"),
    imports_part="lm-eval",
    activity="lm-eval",
    memory_per_rank=1000 * MIB,
    uses_workload=True,
)

"""A stock LoRA recipe under `tune run`: it updates as plain torch does, the loss falls, and the adapter is saved."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "torchtune",
    needs=("torchtune",),
    companions=("torch",),
    parts=(Part(rehearsed_on_cpu=True),),
    imports_part="torchtune",
    activity="torchtune",
    memory_per_rank=900 * MIB,
    uses_workload=True,
)

"""Collectives are right, DDP and FSDP train as one process does, and a sharded checkpoint loads."""

from ..spec import MIB, Spec

SPEC = Spec(
    "distributed",
    needs=("torch",),
    companions=("numpy",),  # torch sends objects through it, and does not declare it
    torchrun_always=True,
    imports_part="torch",
    activity="torch.distributed",
    memory_per_rank=600 * MIB,
)

"""Trainer with `torch_compile` changes the weights as eager torch does."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "compile",
    parts=(Part(most_ranks=1),),
    needs=("transformers",),
    companions=("torch", "accelerate", "setuptools"),
    only_when_listed=True,  # compiling takes a minute or two
    imports_part="transformers",
    timeout=900,
    activity="torch.compile",
    memory_per_rank=1500 * MIB,
)

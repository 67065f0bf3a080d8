"""LoRA on bitsandbytes' 4-bit layers changes the adapter as plain torch does on the dequantised weights."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "qlora",
    parts=(Part(most_ranks=1),),
    needs=("bitsandbytes",),
    companions=("torch", "transformers", "peft", "accelerate"),
    imports_part="bitsandbytes",
    may_need_gpu=True,
    activity="QLoRA",
    memory_per_rank=900 * MIB,
)

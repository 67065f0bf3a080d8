"""A model, tokenizer, adapter and Trainer checkpoint mean the same to the stack that loads them as to the saver."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "handoff",
    parts=(
        Part("forward", most_ranks=1, activity="loading what the base saved"),
        Part("back", most_ranks=1, ends_in_base=True, activity="rolling back"),
    ),
    needs=("torch", "transformers"),
    memory_per_rank=900 * MIB,
    uses_workload=True,
    compares="base",
    activity="exchanging checkpoints with the base",
)

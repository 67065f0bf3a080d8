"""For `compat try --model`: a miniature of the user's model, and its real tokenizer, work as they did in the base."""

from ..spec import MIB, Part, Spec

NONE_GIVEN = "the model was given without a tokenizer"

SPEC = Spec(
    "own_model",
    parts=(
        Part("miniature", most_ranks=1, activity="a miniature of your model"),
        Part("tokenizer", most_ranks=1, activity="your tokenizer and chat template"),
    ),
    needs=("torch", "transformers"),
    only_when_listed=True,
    compares="model",
    activity="your model",
    timeout=1800,
    memory_per_rank=2000 * MIB,
)

"""vLLM reads a model's files as transformers does, trl and lm-eval can drive it, and on a GPU it generates rightly."""

from ..spec import MIB, Part, Spec

SPEC = Spec(
    "vllm",
    parts=(
        Part("tokenizer", most_ranks=1, activity="vLLM's tokenizer"),
        Part("config", most_ranks=1, activity="configuring a model in vLLM"),
        Part("text-models", most_ranks=1, activity="importing vLLM's text models"),
        Part("vision-models", most_ranks=1, activity="importing vLLM's vision models"),
        Part("trl", most_ranks=1, needs=("trl",), activity="trl's vLLM back end"),
        Part("lm-eval", most_ranks=1, needs=("lm-eval",), activity="lm-eval's vLLM back end"),
        Part("engine", most_ranks=1, activity="generating with vLLM"),
    ),
    needs=("vllm",),
    companions=("torch", "transformers"),
    imports_part="vllm",
    activity="vLLM",
    timeout=900,
    memory_per_rank=2000 * MIB,
)

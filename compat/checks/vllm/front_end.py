"""What vLLM does before it needs a GPU: it reads the tokenizer and the configuration, and imports the model's class."""

import json
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from ..common import corpus, events, tiny_llama
from ..common.loading import load_each

# vLLM's modules, each with the module of transformers for the same family.
TEXT_MODELS = {name: name for name in ("llama", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma2", "gemma3")}
VISION_MODELS = {"gemma3_mm": "gemma3"} | {
    name: name for name in ("llava", "qwen2_vl", "qwen2_5_vl", "qwen3_vl")
}


def tokens_of(model: Path, text: str) -> list[int]:
    """Tokenize with neither vLLM nor transformers."""
    import tokenizers

    return list(tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids)


def check_tokenizer(model: Path) -> None:
    module = import_module(
        "vllm.tokenizers" if find_spec("vllm.tokenizers") else "vllm.transformers_utils.tokenizer"
    )
    tokenizer = module.get_tokenizer(str(model))
    (text,) = corpus.sentences(1)
    tokens, chat = tokens_of(model, text), [{"role": "user", "content": text}]
    who = "vLLM's tokenizer"
    _require_equal(who, "a sentence's tokens", tokenizer.encode(text), tokens)
    _require_equal(who, "the decoded text", tokenizer.decode(tokens), text)
    _require_equal(who, "the end of a text", [tokenizer.eos_token_id], tokens_of(model, "</s>"))
    rendered = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    _require_equal(who, "a conversation", rendered, tiny_llama.chat_text(chat, add_generation_prompt=True))


def check_config(model: Path) -> None:
    import vllm

    arguments = vllm.EngineArgs(model=str(model), dtype="float32")
    config = arguments.create_model_config()
    written = json.loads((model / "config.json").read_text())
    for key, found in {
        "vocab_size": config.get_vocab_size(),
        "hidden_size": config.get_hidden_size(),
        "num_key_value_heads": config.get_total_num_kv_heads(),
        "max_position_embeddings": config.max_model_len,
    }.items():
        _require_equal("vLLM's ModelConfig", key, found, written[key])


def import_models(families: Mapping[str, str]) -> None:
    """Import vLLM's code for each family that both libraries have. vLLM's own registry only logs a failure."""
    import transformers

    # Looked up on disk, since find_spec raises for a lazy module that transformers 4.46 has loaded.
    folder = Path(transformers.__file__).with_name("models")
    modules = [
        f"vllm.model_executor.models.{ours}"
        for ours, theirs in families.items()
        if find_spec(f"vllm.model_executor.models.{ours}") and (folder / theirs).is_dir()
    ]
    if not modules:
        raise events.CheckFailed("unsupported", "this vLLM keeps its models where the check does not look")
    load_each(import_module, modules)


def _require_equal(who: str, what: str, found: object, wanted: object) -> None:
    events.require(found == wanted, f"{who} gives {found!r} for {what}, instead of {wanted!r}")

"""The `own_model` check, with the base and the candidate in one real stack, and the candidate sabotaged."""

import json
import shutil

import pytest

from compat.checks.common import sides, tiny_llama
from tests.e2e import sabotages
from tests.e2e.test_models import ROPE_BASE_IGNORED

pytestmark = pytest.mark.e2e

LLAMA_70B = {  # the sizes of a large model, of which no weight may be made
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 256,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "eos_token_id": [128001, 128009],
    "rope_theta": 500000.0,
    "torch_dtype": "bfloat16",
    "quantization_config": {"quant_method": "awq"},
}
ADDS_A_SPACE = """
from transformers import PreTrainedTokenizerBase as Tokenizer
stock = Tokenizer.__call__
Tokenizer.__call__ = lambda self, text, **k: stock(self, " " + text, **k)
"""
TEMPLATE_IS_STRIPPED = """
from transformers import PreTrainedTokenizerBase as Tokenizer
stock = Tokenizer.get_chat_template
Tokenizer.get_chat_template = lambda *a, **k: stock(*a, **k).replace("['content']", "['content'] | trim")
"""
REFUSES = """
import transformers
stock = transformers.LlamaConfig.__init__
def init(self, **k):
    if k.get("hidden_size") == %d:
        raise ValueError("this width is refused")
    stock(self, **k)
transformers.LlamaConfig.__init__ = init
"""
CANNOT_GENERATE = "import transformers; transformers.GenerationMixin.generate = None"


def side(fork, folder, config, part, sabotage="", given=None):
    model = tiny_llama.write(folder / "model")
    (model / "config.json").write_text(json.dumps(config))
    (model / "model.safetensors").unlink()
    role = sides.Side("candidate" if given else "base", given)
    before = f"import shutil; shutil.copytree({str(model)!r}, {sides.MODEL!r})\n{sabotage}"
    return fork(folder, "own_model", *part.split(), before=before, env={sides.VARIABLE: role.to_json()})


def left_by_base(fork, folder, config, part, sabotage=""):
    ending = side(fork, folder, config, part, sabotage)
    assert not ending.failures() and not ending.of("skip"), ending.log
    return shutil.copytree(folder / "scratch" / sides.LEFT, folder / "left")


@pytest.fixture(scope="module")
def base(fork, tmp_path_factory):
    return left_by_base(fork, tmp_path_factory.mktemp("base"), LLAMA_70B, "miniature tokenizer")


def test_a_large_model_and_its_tokenizer_pass_where_nothing_changed(fork, tmp_path, base):
    ending = side(fork, tmp_path, LLAMA_70B, "miniature tokenizer", given=base)
    assert not ending.failures() and not ending.of("skip") and not ending.of("note"), ending.log
    assert "Loading an adapter with load_adapter" in [event["name"] for event in ending.of("phase")]


@pytest.mark.parametrize(
    ("part", "sabotage", "words"),
    [
        ("miniature", ROPE_BASE_IGNORED, "A forward pass: the logits differ"),
        ("miniature", REFUSES % 8192, "this width is refused"),
        ("tokenizer", ADDS_A_SPACE, "Tokenizing: it gives"),
        ("tokenizer", TEMPLATE_IS_STRIPPED, "The chat template with a prompt: it gives"),
    ],
    ids=["logits", "configuration", "tokens", "template"],
)
def test_what_worked_in_the_base_and_differs_now_is_a_failure(fork, tmp_path, base, part, sabotage, words):
    ending = side(fork, tmp_path, LLAMA_70B, part, sabotage, base)
    assert words in ending.failures().get(part, ""), ending.log


def test_a_release_that_refuses_only_the_miniature_is_not_blamed(fork, tmp_path, base):
    ending = side(fork, tmp_path, LLAMA_70B, "miniature", REFUSES % 64, base)
    assert not ending.failures(), ending.log
    assert "not compat's miniature" in ending.of("skip")[0]["reason"]


@pytest.mark.parametrize(
    ("config", "sabotage", "event", "words"),
    [
        ({"model_type": "bert"}, "", "skip", "only models that continue a text"),
        ({"model_type": "chatglm"}, "", "skip", "does not have chatglm"),
        ({**LLAMA_70B, "hidden_act": "none-such"}, "", "skip", "cannot shrink this llama"),
        (LLAMA_70B, CANNOT_GENERATE, "skip", "did not work in the base either"),
        (LLAMA_70B, sabotages.DIVIDED_TWICE_BY_ACCUMULATION, "note", "did not work before the move either"),
    ],
    ids=["encoder", "remote code", "unshrinkable", "raises", "wrong result"],
)
def test_what_does_not_work_on_either_side_is_never_a_failure(fork, tmp_path, config, sabotage, event, words):
    left = left_by_base(fork, tmp_path / "base", config, "miniature", sabotage)
    ending = side(fork, tmp_path / "candidate", config, "miniature", sabotage, left)
    assert not ending.failures(), ending.log
    assert words in str(ending.of(event)[0])


def test_a_vision_model_as_the_workload_gets_no_verdict(fork, tmp_path):
    model = tiny_llama.write(tmp_path / "model")
    config = {"model_type": "qwen2_vl", "architectures": ["Qwen2VLForConditionalGeneration"]}
    (model / "config.json").write_text(json.dumps(config))
    ending = fork(tmp_path, "finetune", "lora", env={"COMPAT_WORKLOAD": json.dumps({"model": str(model)})})
    assert ending.failures()[None].startswith("unsupported: the workload must be a causal language model")

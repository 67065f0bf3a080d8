"""The `vllm` check, with real transformers, trl and lm-eval. A real vLLM is gigabytes, so a toy plays it."""

import pytest

from compat.diagnosis.diagnose import diagnose_text
from tests.checks.launch import forking, launch
from tests.checks.test_imports import install
from tests.e2e.test_training_libraries import python  # noqa: F401

pytestmark = pytest.mark.e2e

VLLM = """
from types import SimpleNamespace as Plain
import torch, transformers

class SamplingParams(Plain): ...
class LLMEngine:
    def from_engine_args(self): ...

class EngineArgs:
    def __init__(self, model, **options):
        self.config = transformers.AutoConfig.from_pretrained(model)
    def create_engine_config(self): ...
    def create_model_config(self):
        return Plain(
            get_vocab_size=lambda: self.config.vocab_size,
            get_hidden_size=lambda: self.config.hidden_size,
            get_total_num_kv_heads=lambda: self.config.num_key_value_heads,
            max_model_len=self.config.max_position_embeddings,
        )

class LLM:
    def __init__(self, model, **options):
        EngineArgs(model, **options).create_engine_config()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    def reset_prefix_cache(self): ...
    def choose(self, logprobs):
        return int(logprobs.argmax())
    def generate(self, prompts=None, sampling_params=None, prompt_token_ids=None, use_tqdm=True, lora_request=None):
        return [self.complete(self.tokenizer.encode(text), sampling_params.max_tokens) for text in prompts]
    def complete(self, prompt, count):
        made = Plain(token_ids=[], logprobs=[])
        for _ in range(count):
            row = self.model(torch.tensor([prompt + made.token_ids])).logits[0, -1].log_softmax(-1).detach()
            made.token_ids.append(token := self.choose(row))
            made.logprobs.append({token: Plain(logprob=float(row[token]))})
        return Plain(outputs=[made])
"""
TOKENIZER = """
import transformers
def get_tokenizer(name, **options):
    return transformers.AutoTokenizer.from_pretrained(name)
"""
FILES = {
    "vllm/__init__.py": VLLM,
    "vllm/transformers_utils/tokenizer.py": TOKENIZER,
    "vllm/model_executor/models/llama.py": "",
    "vllm/model_executor/models/llava.py": "",
    # What trl and lm-eval import.
    "vllm/sampling_params.py": "GuidedDecodingParams = None",
    "vllm/lora/request.py": "LoRARequest = None",
    "vllm/utils.py": "get_open_port = None",
    "vllm/distributed/utils.py": "StatelessProcessGroup = None",
    "vllm/distributed/parallel_state.py": "get_world_group = None",
    "vllm/distributed/device_communicators/pynccl.py": "PyNcclCommunicator = None",
    "ray.py": "",
}
AS_IF_ON_A_GPU = "import vllm\nfrom compat_checks.common.ranks import Rank\nRank.on_gpu = True\n"

EXTRA_TOKEN = """
from transformers import PreTrainedTokenizerBase as Tokenizer
stock = Tokenizer.encode
Tokenizer.encode = lambda *a, **k: [1, *stock(*a, **k)]
"""
KEY_HEADS_LOST = """
stock = vllm.EngineArgs.create_model_config
def create(self):
    self.config.num_key_value_heads = self.config.num_attention_heads
    return stock(self)
vllm.EngineArgs.create_model_config = create
"""
MODELS_NEED_WHAT_IS_GONE = """
import sys
class Finder:
    def find_spec(self, name, *_):
        if name.startswith("vllm.model_executor.models."):
            from transformers import gone
sys.meta_path.insert(0, Finder())
"""
ENGINE_ARGUMENT_GONE = "vllm.EngineArgs.__init__ = lambda self, model: None"
REQUEST_ARGUMENT_GONE = (
    "vllm.LLM.generate = lambda self, prompts=None, sampling_params=None, use_tqdm=True: None"
)
PROMPT_CUT = """
from lm_eval.models.vllm_causallms import VLLM
stock = VLLM._model_generate
VLLM._model_generate = lambda self, requests, **k: stock(self, [tokens[1:] for tokens in requests], **k)
"""
OTHER_ROPE = """
stock = vllm.LLM.__init__
def init(self, *a, **k):
    stock(self, *a, **k)
    self.model.model.rotary_emb.inv_freq *= 2
vllm.LLM.__init__ = init
"""
NOT_GREEDY = "vllm.LLM.choose = lambda self, logprobs: int(logprobs.argmin())"


@pytest.fixture(scope="module")
def fork(real_python, tmp_path_factory):
    home = tmp_path_factory.mktemp("forking")
    install(home, "vllm", "0.8.5", FILES)
    with forking(real_python, home, ["transformers.models.llama.modeling_llama", "lm_eval.models"]) as start:
        yield start


def test_a_vllm_that_works_passes_and_on_cpu_only_its_engine_is_skipped(fork, tmp_path):
    parts = ("tokenizer", "config", "text-models", "vision-models", "lm-eval", "engine")
    ending = fork(tmp_path / "cpu", "vllm", *parts)
    assert (ending.code, ending.failures(), len(ending.of("part_end"))) == (0, {}, len(parts)), ending.log
    assert [event["reason"] for event in ending.of("skip")] == [
        "needs a GPU: vLLM's engine does not run without one"
    ]
    ending = fork(tmp_path / "gpu", "vllm", "engine", before=AS_IF_ON_A_GPU)
    assert (ending.code, ending.failures(), ending.of("skip")) == (0, {}, []), ending.log


@pytest.mark.parametrize(
    ("part", "sabotage", "words"),
    [
        ("tokenizer", "EXTRA_TOKEN", "for a sentence's tokens"),
        ("config", "KEY_HEADS_LOST", "gives 4 for num_key_value_heads, instead of 2"),
        ("text-models", "MODELS_NEED_WHAT_IS_GONE", "cannot import name 'gone'"),
        ("vision-models", "MODELS_NEED_WHAT_IS_GONE", "cannot import name 'gone'"),
        ("lm-eval", "ENGINE_ARGUMENT_GONE", "got an unexpected keyword argument"),
        ("lm-eval", "PROMPT_CUT", "gives vLLM another prompt"),
        ("engine", "OTHER_ROPE", "from transformers'"),
        ("engine", "NOT_GREEDY", "not the most likely"),
    ],
)
def test_a_sabotaged_library_fails_its_part(fork, tmp_path, part, sabotage, words):
    ending = fork(tmp_path, "vllm", part, before=AS_IF_ON_A_GPU + globals()[sabotage])
    assert words in ending.failures().get(part, ""), ending.log


def test_an_argument_that_vllm_dropped_is_put_down_to_it_and_its_caller(fork, tmp_path):
    ending = fork(tmp_path, "vllm", "lm-eval", before=f"import vllm\n{REQUEST_ARGUMENT_GONE}")
    found = diagnose_text(ending.failures()["lm-eval"])
    assert (found.cause, found.packages) == ("api-mismatch", ("lm-eval", "vllm")), ending.log


@pytest.mark.parametrize(
    ("sabotage", "failed"), [("", []), ("vllm.SamplingParams = lambda n: None", ["trl"])]
)
def test_grpo_drives_vllm_up_to_its_first_request(python, tmp_path, sabotage, failed):  # noqa: F811
    install(tmp_path, "vllm", "0.10.2", FILES)
    ending = launch(python, tmp_path, "vllm", "trl", before=f"import vllm\n{sabotage}")
    assert (list(ending.failures()), ending.of("skip")) == (failed, []), ending.log
    assert all("unexpected keyword argument" in failure for failure in ending.failures().values())


def test_a_lazy_module_without_a_spec_as_in_transformers_4_46_is_no_failure(fork, tmp_path):
    before = "import sys, transformers.models.llava\nsys.modules['transformers.models.llava'].__spec__ = None"
    ending = fork(tmp_path, "vllm", "vision-models", before=before)
    assert (ending.code, ending.failures()) == (0, {}), ending.log

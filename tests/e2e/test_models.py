"""Each comparison of the `models` check fails when its subject is sabotaged, and says what was being done."""

import pytest

from tests.checks.launch import BF16
from tests.e2e import sabotages

pytestmark = pytest.mark.e2e

WEIGHT_RENAMED = """
import transformers.models.llama.modeling_llama as llama
stock = llama.LlamaModel.__init__
def init(self, config):
    stock(self, config)
    self.final_norm = self._modules.pop("norm")
llama.LlamaModel.__init__, llama.LlamaModel.norm = init, property(lambda self: self.final_norm)
"""
LAYER_LEFT_OUT = """
import transformers
stock = transformers.LlamaConfig.__init__
transformers.LlamaConfig.__init__ = lambda self, **k: stock(self, **{**k, "num_hidden_layers": 1})
"""
ROPE_BASE_IGNORED = LAYER_LEFT_OUT.replace('"num_hidden_layers": 1', '"rope_theta": 1e4')
WINDOW_ONE_TOO_WIDE = LAYER_LEFT_OUT.replace("Llama", "Mistral").replace(
    '"num_hidden_layers": 1', '"sliding_window": 17'
)
SDPA_IGNORES_THE_MASK = """
import torch.nn.functional as F
stock = F.scaled_dot_product_attention
F.scaled_dot_product_attention = lambda q, k, v, **_: stock(q, k, v, is_causal=q.shape[2] > 1)
"""
CACHE_SPOILS_KEYS_PAST_THE_WINDOW = sabotages.CACHE_SPOILS_ITS_KEYS.replace(
    "keys.shape[2] == 1", "keys.shape[2] == 1 and self.get_seq_length() > 16"
)
CACHE_SPOILS_KEYS_IN_BF16 = "import torch" + sabotages.CACHE_SPOILS_ITS_KEYS.replace(
    "keys.shape[2] == 1", "keys.shape[2] == 1 and keys.dtype == torch.bfloat16"
).replace("0.8", "0.3")
GENERATING_LEAVES_STATE = """
from transformers import GenerationMixin
stock = GenerationMixin.generate
def generate(self, **k):
    output = stock(self, **k)
    self.model.rotary_emb.inv_freq *= 2
    return output
GenerationMixin.generate = generate
"""
SAVED_WITHOUT_A_WEIGHT = """
import transformers.modeling_utils as module
stock = module.safe_save_file
module.safe_save_file = lambda weights, *a, **k: stock({n: w for n, w in weights.items() if "1.mlp" not in n}, *a, **k)
"""
SAVED_WRONGLY = sabotages.WRONG_ADAPTER_SAVED.replace("peft.peft_model", "transformers.modeling_utils")
LORA_NOT_TRAINED = """
import transformers
stock = transformers.Trainer.get_decay_parameter_names
def freeze(self, model):
    for name, weight in model.named_parameters():
        if "down_proj.lora" in name:
            weight.register_hook(lambda gradient: gradient * 0)
    return stock(self, model)
transformers.Trainer.get_decay_parameter_names = freeze
"""
LORA_DOES_NOTHING = """
import peft
def forward(self, x):
    return self.base_layer(x) + 1e-6 * self.lora_B.default(self.lora_A.default(x))
peft.tuners.lora.Linear.forward = forward
"""
PEFT_LOADS_NOTHING = sabotages.ADAPTER_NOT_RESUMED.replace("None", "type('Report', (), {'missing_keys': []})")
LOAD_ADAPTER_LOADS_NOTHING = """
import transformers
transformers.PreTrainedModel.load_adapter = lambda *a, **k: None
"""
IN_QWEN2_VL = """
from transformers.models.qwen2_vl.modeling_qwen2_vl import Qwen2VLForConditionalGeneration as Model, PatchMerger
"""
IMAGE_SCALED = f"""{IN_QWEN2_VL}
stock = PatchMerger.forward
PatchMerger.forward = lambda self, x: stock(self, x) * 0.9
"""
VISION_TOWER_NOT_TRAINED = IMAGE_SCALED.replace(
    "stock(self, x) * 0.9", "stock(self, x.detach() if self.training else x)"
)
GENERATING_ENDS_EARLY = """
from transformers import GenerationMixin
stock = GenerationMixin.generate
GenerationMixin.generate = lambda self, max_new_tokens, **k: stock(self, max_new_tokens=max_new_tokens - 1, **k)
"""
TRAINING_NEEDS_AN_IMAGE = f"""{IN_QWEN2_VL}
import functools
stock = Model.forward
@functools.wraps(stock)
def forward(self, **k):
    if self.training and "pixel_values" not in k:
        raise ValueError("give an image")
    return stock(self, **k)
Model.forward = forward
"""
VISION_SDPA_SCALED = """
from transformers.models.qwen2_vl.modeling_qwen2_vl import VisionSdpaAttention as Attention
stock = Attention.forward
Attention.forward = lambda *a, **k: stock(*a, **k) * 0.9
"""
IMAGE_LEAVES_STATE = GENERATING_LEAVES_STATE.replace("*= 2", "*= 2 if 'pixel_values' in k else 1")
IMAGES_DIVIDED_TWICE = """
import transformers
stock = transformers.Trainer.compute_loss
def compute_loss(self, model, inputs, **k):
    return stock(self, model, inputs, **k) / (self.args.gradient_accumulation_steps if "pixel_values" in inputs else 1)
transformers.Trainer.compute_loss = compute_loss
"""
# What follows the first fault is not looked at, and would take as long again.
ENDS_AT_THE_FIRST_FAULT = """
import sys
from compat_checks.common import events
def emit(event, stock=events.emit, **fields):
    stock(event, **fields)
    if event == "fault":
        sys.exit()
events.emit = emit
"""
SHORT = "the update is 0.96 times what plain torch computes"


def generating_drops_the_image(when="True"):
    return f"""{IN_QWEN2_VL}
import torch
stock = Model.generate
Model.generate = lambda self, pixel_values=None, **k: stock(self, pixel_values=None if {when} else pixel_values, **k)
"""


CASES = [  # family, sabotage, the first failure's activity, words of its reason
    (
        "llama",
        WEIGHT_RENAMED,
        "Loading a published checkpoint",
        "1 of the model's weights are left at random",
    ),
    ("llama", LAYER_LEFT_OUT, "Loading a published checkpoint", "9 of the checkpoint's weights are left out"),
    ("llama", ROPE_BASE_IGNORED, "A forward pass", "that other releases compute"),
    ("mistral", WINDOW_ONE_TOO_WIDE, "A forward pass past the sliding window", "that other releases compute"),
    ("llama", SDPA_IGNORES_THE_MASK, "The default attention", "of eager attention"),
    ("llama", sabotages.CACHE_SPOILS_ITS_KEYS, "Generating", "of a plain pass"),
    ("llama", GENERATING_ENDS_EARLY, "Generating", "it gave 2 new tokens, not 3"),
    ("llama", CACHE_SPOILS_KEYS_PAST_THE_WINDOW, "Generating a longer text", "of a plain pass"),
    ("mistral", CACHE_SPOILS_KEYS_PAST_THE_WINDOW, "Generating past the sliding window", "of a plain pass"),
    ("llama", CACHE_SPOILS_KEYS_IN_BF16, "Generating in bf16", "of a plain pass"),
    ("llama", GENERATING_LEAVES_STATE, "A forward pass after generating", "of a new model"),
    ("llama", sabotages.UPDATE_A_LITTLE_SHORT, "Training on text", SHORT),
    ("llama", sabotages.DIVIDED_TWICE_BY_ACCUMULATION, "Gradient accumulation", "is 0.50 times"),
    ("llama", sabotages.CHECKPOINT_CUTS_THE_GRADIENT, "Gradient checkpointing", "the update"),
    ("llama", sabotages.NOTHING_CHECKPOINTED, "Gradient checkpointing", "no layer was computed again"),
    ("llama", SAVED_WITHOUT_A_WEIGHT, "Saving and loading again", "left at random"),
    ("llama", SAVED_WRONGLY, "Saving and loading again", "before saving"),
    ("llama", LORA_NOT_TRAINED, "LoRA on all linear layers, with gradient accumulation", "the update"),
    ("llama", PEFT_LOADS_NOTHING, "Loading an adapter with peft", "of the adapter that was saved"),
    (
        "llama",
        LOAD_ADAPTER_LOADS_NOTHING,
        "Loading an adapter with load_adapter",
        "of the adapter that was saved",
    ),
    ("qwen2_vl", IMAGE_SCALED, "A forward pass with an image", "that other releases compute"),
    ("qwen2_vl", generating_drops_the_image(), "Generating with an image", "of a plain pass"),
    ("qwen2_vl", VISION_SDPA_SCALED, "The default attention with an image", "of eager attention"),
    (
        "qwen2_vl",
        generating_drops_the_image("k['input_ids'].shape[1] > 20"),
        "Generating a longer text with an image",
        "of a plain pass",
    ),
    (
        "qwen2_vl",
        generating_drops_the_image("self.dtype == torch.bfloat16"),
        "Generating in bf16 with an image",
        "of a plain pass",
    ),
    ("qwen2_vl", IMAGE_LEAVES_STATE, "A forward pass after generating with an image", "of a new model"),
    ("qwen2_vl", IMAGES_DIVIDED_TWICE, "Gradient accumulation with an image", "is 0.50 times"),
    (
        "qwen2_vl",
        sabotages.CHECKPOINT_CUTS_THE_GRADIENT,
        "Gradient checkpointing with an image",
        "the update",
    ),
    ("qwen2_vl", VISION_TOWER_NOT_TRAINED, "Training with an image", "the update"),
    ("qwen2_vl", TRAINING_NEEDS_AN_IMAGE, "Training on text", "ValueError: give an image"),
]
# The one family of this stack with images and a window fails this comparison by itself.
REAL_FAULT = "Generating past the sliding window with an image"


@pytest.mark.parametrize(("family", "sabotage", "activity", "words"), CASES, ids=[case[2] for case in CASES])
def test_a_sabotage_is_found_even_with_the_wide_tolerances_of_bf16(
    fork, tmp_path, family, sabotage, activity, words
):
    ending = fork(tmp_path, "models", family, before=sabotage + ENDS_AT_THE_FIRST_FAULT, env=BF16)
    failure = ending.failures().get(family, "")
    assert failure.startswith(f"{activity}: ") and words in failure, ending.log


def test_every_comparison_is_seen_to_fail_in_this_file(fork, tmp_path):
    only_names = """
from compat_checks.common import events
events.try_each = lambda comparisons: [events.note(activity) for activity, _ in comparisons]
"""
    ending = fork(tmp_path, "models", before=only_names, env=BF16)
    assert {note["text"] for note in ending.of("note")} == {REAL_FAULT, *(case[2] for case in CASES)}


def test_an_adapter_that_does_nothing_cannot_pass_for_one_that_was_loaded(fork, tmp_path):
    ending = fork(tmp_path, "models", "llama", before=LORA_DOES_NOTHING)
    assert "the adapter does not change the logits" in [fault["reason"] for fault in ending.of("fault")]


def test_one_failure_hides_no_other(fork, tmp_path):
    ending = fork(tmp_path, "models", "llama", before=ROPE_BASE_IGNORED + LOAD_ADAPTER_LOADS_NOTHING)
    activities = [fault["activity"] for fault in ending.of("fault")]
    assert activities == ["A forward pass", "Loading an adapter with load_adapter"]


def test_the_stack_of_april_2025_has_its_known_faults_and_lacks_later_families(fork, tmp_path):
    ending = fork(tmp_path, "models", "llama", "mixtral", "qwen2_vl", "gemma3", "gpt_oss")
    assert list(ending.failures()) == ["gemma3"], ending.log
    reasons = {fault["activity"]: fault["reason"] for fault in ending.of("fault")}
    assert reasons["Gradient accumulation"] == "the update is 2.00 times what plain torch computes"
    assert "of a plain pass" in reasons["Generating past the sliding window"]
    assert "of a plain pass" in reasons[REAL_FAULT]
    assert [skip["reason"] for skip in ending.of("skip")] == ["transformers 4.51.3 does not have gpt_oss"]

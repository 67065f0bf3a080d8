"""Code that breaks a library from outside, in a way that raises no error of its own."""

PLACEHOLDER_CLASS = """
import transformers
class LlamaForCausalLM:
    def from_pretrained(self): ...
transformers.LlamaForCausalLM = LlamaForCausalLM
"""
FROZEN_WEIGHTS = """
import torch
torch.optim.AdamW.step = lambda self, closure=None: None
"""
WRONG_ADAPTER_SAVED = """
import peft.peft_model as module
stock = module.safe_save_file
module.safe_save_file = lambda weights, *a, **k: stock({n: w * 0.9 for n, w in weights.items()}, *a, **k)
"""
OPTIMIZER_NOT_RESUMED = """
import transformers
transformers.Trainer._load_optimizer_and_scheduler = lambda self, checkpoint: None
"""
ADAPTER_NOT_RESUMED = """
import peft
peft.PeftModel.load_adapter = lambda *a, **k: None
"""
SHARDED_ADAPTER_NOT_RESUMED = """
import peft
peft.set_peft_model_state_dict = lambda *a, **k: None
"""
GRADIENTS_LEFT_OVER = """
import torch
torch.nn.Module.zero_grad = lambda self, set_to_none=True: None
"""
ONE_NORM_NOT_TRAINED = """
import torch
stock = torch.optim.SGD.step
def step(self, closure=None):
    self.param_groups[-1]["params"][-1].grad = None
    stock(self)
torch.optim.SGD.step = step
"""
UPDATE_A_LITTLE_SHORT = """
import accelerate
stock = accelerate.Accelerator.backward
accelerate.Accelerator.backward = lambda self, loss, **k: stock(self, loss * 0.96, **k)
"""
DIVIDED_TWICE_BY_ACCUMULATION = """
import transformers
stock = transformers.Trainer.compute_loss
def compute_loss(self, *a, **k):
    return stock(self, *a, **k) / self.args.gradient_accumulation_steps
transformers.Trainer.compute_loss = compute_loss
"""
CHECKPOINT_CUTS_THE_GRADIENT = """
import transformers.modeling_utils as module
stock = module.checkpoint
module.checkpoint = lambda layer, hidden, *a, **k: stock(layer, hidden.detach().requires_grad_(), *a, **k)
"""
CACHE_SPOILS_ITS_KEYS = """
from transformers import DynamicCache
stock = DynamicCache.update
def update(self, keys, *a, **k):
    return stock(self, keys * (0.8 if keys.shape[2] == 1 else 1), *a, **k)
DynamicCache.update = update
"""
PADDING_NOT_MASKED = """
from transformers import GenerationMixin
stock = GenerationMixin.generate
GenerationMixin.generate = lambda self, attention_mask, **k: stock(self, attention_mask=attention_mask | 1, **k)
"""
NO_GENERATION_PROMPT = """
from transformers import PreTrainedTokenizerBase as Tokenizer
stock = Tokenizer.apply_chat_template
Tokenizer.apply_chat_template = lambda *a, add_generation_prompt, **k: stock(*a, **k)
"""
SHARDS_SUMMED = """
import torch.distributed as dist
stock = dist.reduce_scatter_tensor
dist.reduce_scatter_tensor = lambda output, whole, *a, **k: stock(output, whole * 2, *a, **k)
"""
RECIPE_HALVES_GRADIENTS = """
from torchtune import training
stock = training.scale_grads
training.scale_grads = lambda model, factor: stock(model, factor / 2)
"""
EMPTY_ADAPTER = """
from torchtune.training import FullModelHFCheckpointer as Checkpointer
stock = Checkpointer.save_checkpoint
def save(self, state, **options):
    state["adapter"] = {name: weight * 0 for name, weight in state["adapter"].items()}
    stock(self, state, **options)
Checkpointer.save_checkpoint = save
"""
SHIFTED_LIKELIHOODS = """
from lm_eval.models.huggingface import HFLM
stock = HFLM._loglikelihood_tokens
HFLM._loglikelihood_tokens = lambda *a, **k: [(value - 0.3, top) for value, top in stock(*a, **k)]
"""
GENERATION_CUT_SHORT = """
from lm_eval.models.huggingface import HFLM
stock = HFLM._model_generate
HFLM._model_generate = lambda *a, **k: stock(*a, **k)[:, :-1]
"""
OTHER_TEXT = """
from lm_eval.models.huggingface import HFLM
HFLM.generate_until = lambda self, requests: [" the owl"] * len(requests)
"""
WRONG_REDUCTION = """
import torch.distributed as dist
stock = dist.all_reduce
dist.all_reduce = lambda tensor, op=None: stock(tensor, dist.ReduceOp.MAX)
"""
GRADIENTS_NOT_SHARED = """
from torch.nn.parallel import DistributedDataParallel
DistributedDataParallel.forward = lambda self, *a, **k: self.module(*a, **k)
"""
TRUNCATED_CHECKPOINT = """
import os, torch.distributed.checkpoint as dcp
stock = dcp.save
def save(state, storage_writer):
    stock(state, storage_writer=storage_writer)
    if os.environ["RANK"] == "1":
        os.truncate(storage_writer.path / "__1_0.distcp", 100)
dcp.save = save
"""

LORA_SCALED_WRONGLY = """
import peft
stock = peft.get_peft_model
def scaled(*arguments, **options):
    model = stock(*arguments, **options)
    for module in model.modules():
        if isinstance(getattr(module, "scaling", None), dict):
            module.scaling["default"] *= 0.9
    return model
peft.get_peft_model = scaled
"""

NOTHING_CHECKPOINTED = """
from transformers import modeling_utils
modeling_utils.checkpoint = lambda function, *arguments, use_reentrant=None, **options: function(*arguments, **options)
"""

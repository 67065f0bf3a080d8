"""vLLM's engine generates on a GPU, and each token must be as likely as transformers finds it."""

import json
import os
from pathlib import Path
from typing import Any

from ..common import corpus, events, oracle, ranks, training
from .front_end import tokens_of

_NEW_TOKENS = 16
_ALLOWED_NATS = 0.1  # the engine computes in fp16, which every card has, and transformers in fp32


def check(tiny: Path, rank: ranks.Rank) -> None:
    if not rank.on_gpu:
        raise events.CheckSkipped("needs a GPU: vLLM's engine does not run without one")
    import vllm

    folder = rank.folder / "wider-llama"
    reference = _write_model(tiny, folder)
    training.Pretrained(rank, tiny).tokenizer.save_pretrained(str(folder))
    events.phase("starting vLLM's engine")
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # this process has used CUDA, so it cannot fork
    engine = vllm.LLM(
        str(folder), dtype="half", enforce_eager=True, gpu_memory_utilization=0.3, max_model_len=256
    )

    events.phase("generating with vLLM")
    texts = corpus.sentences(4)
    greedy = vllm.SamplingParams(temperature=0, max_tokens=_NEW_TOKENS, ignore_eos=True, logprobs=1)
    outputs = engine.generate(texts, greedy, use_tqdm=False)
    events.require(len(outputs) == len(texts), f"vLLM answered {len(outputs)} of {len(texts)} prompts")
    for text, output in zip(texts, outputs):
        prompt, completion = tokens_of(tiny, text), output.outputs[0]
        tokens = list(completion.token_ids)
        events.require(
            len(tokens) == _NEW_TOKENS, f"vLLM generated {len(tokens)} tokens instead of {_NEW_TOKENS}"
        )
        expected = oracle.logits_of(reference, prompt + tokens)[len(prompt) - 1 :].log_softmax(-1)
        for token, reported, row in zip(tokens, completion.logprobs, expected):
            error, shortfall = abs(reported[token].logprob - float(row[token])), float(row.max() - row[token])
            events.require(
                error < _ALLOWED_NATS,
                f"vLLM's log-probability of a token differs by {error:.2f} from transformers'",
            )
            events.require(
                shortfall < _ALLOWED_NATS,
                "greedy generation in vLLM took a token that is not the most likely",
            )


def _write_model(tiny: Path, folder: Path) -> Any:
    """Save and return a Llama with wider heads than the tiny one's, which vLLM's attention kernels need."""
    import torch
    import transformers

    config = json.loads((tiny / "config.json").read_text()) | {"hidden_size": 256, "initializer_range": 0.05}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)).eval()
    model.save_pretrained(str(folder))
    return model

"""trl and lm-eval drive vLLM up to their first request, with all but the engine real.

Releases of vLLM rename and drop arguments often. The real `LLM` and `SamplingParams` take those that a library
passes, so a mismatch raises what it would raise on a GPU.
"""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from ..common import corpus, events, ranks, training
from ..common.loaders.trl import offers
from .front_end import tokens_of

(_PROMPT,) = corpus.sentences(1)
_NEW_TOKENS = 5


class _EngineNeeded(BaseException):
    """Ends a call at the point where it would need the engine. No library's `except Exception` takes it."""


def check_trl(model: Path, rank: ranks.Rank) -> None:
    import datasets
    import trl

    if not offers("GRPOTrainer"):
        raise events.CheckSkipped("this trl has no GRPOTrainer")
    if find_spec("trl.scripts.vllm_serve"):
        import_module("trl.scripts.vllm_serve")
    fields = {field.name for field in dataclasses.fields(trl.GRPOConfig)}
    if "vllm_mode" in fields:
        where = {"vllm_mode": "colocate"}
    elif "vllm_server_host" in fields:
        import_module("trl.trainer.grpo_trainer")
        events.note("This trl uses vLLM only through its server, whose code was imported and not started.")
        return
    else:
        where = {"vllm_device": str(rank.device)}
        if find_spec("vllm.worker"):  # trl patches it by name, which would hide that it needs a GPU to import
            import_module("vllm.worker.worker")

    def train() -> None:
        tiny = training.Pretrained(rank, model)
        arguments = training.arguments(
            rank,
            rank.folder / "grpo",
            trl.GRPOConfig,
            use_vllm=True,
            num_generations=2,
            max_completion_length=_NEW_TOKENS,
            max_steps=1,
            **where,
        )
        trl.GRPOTrainer(
            model=tiny.load(),
            processing_class=tiny.tokenizer,
            reward_funcs=lambda completions, **_: [0.0] * len(completions),
            args=arguments,
            train_dataset=datasets.Dataset.from_list([{"prompt": _PROMPT}] * 4),
        ).train()

    _require_request("GRPOTrainer", model, train)


def check_lm_eval(model: Path) -> None:
    from lm_eval.api.instance import Instance

    def ask(kind: str, *arguments: object) -> None:
        back_end = import_module("lm_eval.models.vllm_causallms").VLLM(
            pretrained=str(model), max_model_len=512
        )
        getattr(back_end, kind)([Instance(kind, {}, arguments, 0)])

    options = {"until": ["."], "max_gen_toks": _NEW_TOKENS}
    _require_request("lm-eval's generate_until", model, lambda: ask("generate_until", _PROMPT, options))
    _require_request("lm-eval's loglikelihood", model, lambda: ask("loglikelihood", _PROMPT[:-1], "."))


def _require_request(who: str, model: Path, drive: Callable[[], None]) -> None:
    """Run `drive` until it asks vLLM to generate, and require that it asks about the prompt."""
    import vllm

    events.phase(f"{who} with vLLM")
    stock_init, signature = vllm.LLM.__init__, inspect.signature(vllm.LLM.generate)
    requests: list[Mapping[str, Any]] = []

    # The diagnosis passes over frames with such names, and so finds the library that made the call.
    def wrapped_init(self: Any, *arguments: Any, **options: Any) -> None:
        with suppress(_EngineNeeded):
            stock_init(self, *arguments, **options)
        self.llm_engine = mock.MagicMock()

    def wrapped_generate(*arguments: Any, **options: Any) -> None:
        try:
            requests.append(signature.bind(*arguments, **options).arguments)
        except TypeError as error:
            raise TypeError(f"LLM.generate() {error}") from None  # as Python itself says it
        raise _EngineNeeded

    no_engine = mock.patch.object(vllm.EngineArgs, "create_engine_config", side_effect=_EngineNeeded)
    stand_ins = mock.patch.multiple(vllm.LLM, __init__=wrapped_init, generate=wrapped_generate)
    with no_engine, stand_ins, mock.patch.dict(os.environ), suppress(_EngineNeeded):  # trl sets variables
        drive()
    events.require(requests, f"{who} never asked vLLM to generate")
    prompt = (requests[0].get("prompts") or requests[0]["prompt_token_ids"])[0]
    if isinstance(prompt, Mapping):
        prompt = prompt.get("prompt_token_ids") or prompt["prompt"]
    events.require(
        prompt in (_PROMPT, tokens_of(model, _PROMPT)),
        f"{who} gives vLLM another prompt than its own: {prompt!r}",
    )

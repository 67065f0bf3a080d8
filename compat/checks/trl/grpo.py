"""GRPOTrainer against the policy gradient of the completions that it sampled."""

import statistics
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from ..common import events, oracle
from ..common.tiny_llama import chat_text
from .method import Objectives, TrlMethod, exchanges, turn

_PROMPTS, _GROUP, _NEW_TOKENS = 2, 4, 6
_TOP_K = 50  # what transformers takes in the releases of trl that have no such option
# Whether each loss_type weighs all tokens alike, or else all completions.
_WEIGHS_TOKENS = {"grpo": False, "bnpo": True, "dapo": True}
_TOKENS_WEIGHED = (
    "This GRPOTrainer averages its loss over all tokens, so long completions count for more than in the GRPO "
    "paper. To choose, use a trl whose GRPOConfig has loss_type."
)


@dataclass(frozen=True)
class Rollout:
    prompt: tuple[int, ...]
    sampled: tuple[int, ...]  # up to its end-of-text token
    completion: tuple[int, ...]  # as the trainer was given it


def check(grpo: TrlMethod) -> None:
    """Under accumulation too, one step takes every completion, and the update must be the same."""
    prompts = [prompt for prompt, _ in exchanges(_PROMPTS)]
    chats = [[turn("user", prompt)] for prompt in prompts]
    paper = {"loss_type": "grpo"} if grpo.has_option("loss_type") else {}
    _case(grpo, "text", prompts, prompts, paper)
    default_is_known = getattr(grpo.config_class, "loss_type", None) in _WEIGHS_TOKENS
    texts = [chat_text(chat, add_generation_prompt=True) for chat in chats]
    _case(grpo, "conversations", chats, texts, {} if default_is_known else paper)


def _case(
    grpo: TrlMethod, data: str, prompts: Sequence[object], texts: Sequence[str], options: dict[str, Any]
) -> None:
    what = grpo.begin(data)
    # The first GRPOTrainer has no sampler that repeats prompts: its batch size counts prompts, not completions.
    repeats = grpo.source_uses("RepeatSampler") or grpo.source_uses("RepeatRandomSampler")
    if grpo.has_option("top_k"):
        options = {**options, "top_k": _TOP_K}
    trainer = grpo.trainer(
        [{"prompt": prompt} for prompt in prompts],
        tokenizer_settings={"padding_side": "left"},  # as trl's documentation asks
        extra={"reward_funcs": _reward},
        per_device_train_batch_size=_PROMPTS * (_GROUP if repeats else 1) // grpo.accumulation,
        num_generations=_GROUP,
        max_completion_length=_NEW_TOKENS,
        temperature=1.0,  # releases differ in whether it also divides the logits of the loss
        beta=0.0,
        **options,
    )
    # Other losses may weigh tokens within each batch, by design. On completions of one length that is the same.
    is_even = grpo.accumulation > 1 and getattr(trainer.args, "loss_type", None) not in ("grpo", "dapo")
    rollouts = _record_rollouts(trainer.model, grpo.tokenizer, is_even=is_even)
    trainer.train()
    if not rollouts:
        raise events.CheckFailed(
            "unsupported", "this GRPOTrainer does not sample with the model's generate()"
        )
    events.require(
        Counter(rollout.prompt for rollout in rollouts)
        == {tuple(grpo.tokens(text)): _GROUP for text in texts},
        f"{what} did not sample {_GROUP} completions from the tokens of each prompt",
    )
    plain = grpo.plain_model()
    _require_likely(what, plain, rollouts, slack=0.2 if grpo.rank.bf16 else 1e-3)

    rewards = [_score(grpo.tokenizer.decode(one.completion, skip_special_tokens=True)) for one in rollouts]
    weighs_tokens = grpo.has_option("loss_type") and _WEIGHS_TOKENS[trainer.args.loss_type]
    objectives: Objectives = {None: _objective(rollouts, rewards, weighs_tokens)}
    if not grpo.has_option("loss_type"):
        objectives[_TOKENS_WEIGHED] = _objective(rollouts, rewards, weighs_tokens=True)
    grpo.require_update(what, trainer, plain, objectives)


def _reward(completions: Sequence[Any], **_: object) -> list[float]:
    return [_score(one if isinstance(one, str) else one[0]["content"]) for one in completions]


def _score(text: str) -> float:
    """Any function will do that tells completions apart. trl may strip a message, so the ends do not count."""
    return zlib.crc32(text.strip().encode()) / 2**32


def _record_rollouts(model: Any, tokenizer: Any, *, is_even: bool) -> list[Rollout]:
    """Return a list that fills as the model generates. Older releases show a reward function no tokens.

    An untrained model hardly ever ends a text, so every other completion is ended for it. The trainer then has
    padding to leave out of its loss. With `is_even`, none ends, and so all have the same length.
    """
    rollouts: list[Rollout] = []
    stock, end, padding = model.generate, tokenizer.eos_token_id, tokenizer.pad_token_id

    def until_end(tokens: Any) -> tuple[int, ...]:
        listed = tokens.tolist()
        return tuple(listed[: listed.index(end) + 1] if end in listed else listed)

    def generate(*arguments: Any, **options: Any) -> Any:
        width = (arguments[0] if arguments else options["input_ids"]).shape[1]
        output = stock(*arguments, **options)
        for index, row in enumerate(getattr(output, "sequences", output)):
            sampled = until_end(row[width:])
            if is_even:
                row[width:][row[width:] == end] = tokenizer.convert_tokens_to_ids(".")
            elif index % 2 and len(sampled) > 3:
                row[width + 2], row[width + 3 :] = end, padding
            prompt = tuple(dropwhile(lambda token: token == padding, row[:width].tolist()))
            rollouts.append(Rollout(prompt, sampled, until_end(row[width:])))
        return output

    model.generate = generate
    return rollouts


def _require_likely(what: str, model: Any, rollouts: Sequence[Rollout], slack: float) -> None:
    """The update is right for any completions, so this is what shows that they came from the model."""
    unlikely = 0
    for rollout in rollouts:
        logits = oracle.logits_of(model, [*rollout.prompt, *rollout.sampled[:-1]])[len(rollout.prompt) - 1 :]
        taken = logits[list(range(len(logits))), list(rollout.sampled)]
        unlikely += int((taken < logits.topk(_TOP_K).values[:, -1] - slack).sum())
    events.require(
        not unlikely,
        f"{what} sampled {unlikely} of {sum(len(rollout.sampled) for rollout in rollouts)} tokens from outside "
        f"the model's {_TOP_K} most likely, although top_k is {_TOP_K}",
    )


def _objective(
    rollouts: Sequence[Rollout], rewards: Sequence[float], weighs_tokens: bool
) -> Callable[[Any], Any]:
    examples, weights = [], []
    mean_length = statistics.mean(len(rollout.completion) for rollout in rollouts)
    for rollout, reward in zip(rollouts, rewards):
        group = [value for other, value in zip(rollouts, rewards) if other.prompt == rollout.prompt]
        advantage = (reward - statistics.mean(group)) / (statistics.stdev(group) + 1e-4)
        weights.append(advantage / (mean_length if weighs_tokens else len(rollout.completion)))
        labels = [*[oracle.IGNORED] * len(rollout.prompt), *rollout.completion]
        examples.append({"input_ids": [*rollout.prompt, *rollout.completion], "labels": labels})

    def loss(model: Any) -> Any:
        likelihoods = oracle.log_likelihoods(model, examples)
        return -(likelihoods * likelihoods.new_tensor(weights)).mean()

    return loss

"""`generate` on a padded batch of chats, with its cache and without, against one plain pass over each text."""

from typing import Any

import torch
import transformers

from ..common import corpus, events, oracle, tiny_llama
from .subject import FULL, Subject

_NEW_TOKENS = 6


def check(subject: Subject) -> None:
    prompts = _prompts(subject)
    model = subject.new_model(FULL).eval()
    # A model's own settings, such as a repetition penalty or an end token, would bend greedy decoding.
    model.generation_config = transformers.GenerationConfig(pad_token_id=subject.tokenizer.pad_token_id)
    if subject.rank.bf16:
        model.bfloat16()
    outputs = {cache: _generate(subject, model, prompts, cache) for cache in (True, False)}
    exact = rounded = {cache: _direct(model, prompts, new) for cache, (new, _) in outputs.items()}
    if subject.rank.bf16:
        exact = {cache: _direct(model.float(), prompts, new) for cache, (new, _) in outputs.items()}
    for cache, (new, scores) in outputs.items():
        what = f"generate {'with' if cache else 'without'} its cache"
        error = oracle.distance(scores, exact[cache])
        events.require(
            error <= max(1e-3, 2 * oracle.distance(rounded[cache], exact[cache])),
            f"{what}: the logits differ by {error:.1%} from those of a plain pass over the same tokens",
        )
        chosen = scores.gather(-1, new.unsqueeze(-1)).squeeze(-1)
        events.require(
            (chosen == scores.amax(-1)).all(), f"{what}: greedy decoding passed over the best token"
        )


def _prompts(subject: Subject) -> list[list[int]]:
    """Return prompts of two lengths, so that one is padded."""
    tokenizer, texts = subject.tokenizer, corpus.sentences(3)
    if not getattr(tokenizer, "chat_template", None):
        events.require(subject.work.model, "the tokenizer loaded without its chat template")
        return [tokenizer(text)["input_ids"] for text in (texts[0], " ".join(texts))]
    turns = [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), texts)]
    prompts = []
    for chat in (turns[:1], turns):
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        expected = text if subject.work.model else tiny_llama.chat_text(chat, add_generation_prompt=True)
        events.require(text == expected, f"the chat template gives {text!r}, not {expected!r}")
        encoded = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        tokens = list(encoded if isinstance(encoded, list) else encoded["input_ids"])  # a mapping from 5.0 on
        events.require(
            tokens == tokenizer(text, add_special_tokens=False)["input_ids"],
            f"apply_chat_template gives other tokens than its own text does: {text!r}",
        )
        prompts.append(tokens)
    return prompts


def _generate(subject: Subject, model: Any, prompts: list[list[int]], cache: bool) -> tuple[Any, Any]:
    """Return the new tokens of each prompt, and the logits that they were chosen from."""
    events.phase("generating")
    width = max(map(len, prompts))
    tokens = [[subject.tokenizer.pad_token_id] * (width - len(prompt)) + prompt for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    output = model.generate(
        input_ids=torch.tensor(tokens, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        max_new_tokens=_NEW_TOKENS,
        do_sample=False,
        use_cache=cache,
        eos_token_id=-1,  # no token ends a text early
        return_dict_in_generate=True,
        output_scores=True,
    )
    new = output.sequences[:, width:].cpu()
    events.require(new.shape[1] == _NEW_TOKENS, f"generate gave {new.shape[1]} tokens, not {_NEW_TOKENS}")
    return new, torch.stack(output.scores, 1).float().cpu()


def _direct(model: Any, prompts: list[list[int]], new: Any) -> Any:
    """Return the logits before each new token, from a plain pass."""
    texts = [prompt + tokens[:-1] for prompt, tokens in zip(prompts, new.tolist())]
    return torch.stack([oracle.logits_of(model, text)[-_NEW_TOKENS:] for text in texts])

"""DPOTrainer against the sigmoid loss of the DPO paper."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..common import events, oracle, training
from ..common.tiny_llama import chat_text
from ..common.workload import BATCH
from .method import TrlMethod, exchanges, has_peft, turn

_BETA = 0.3
# At the first step the model equals its reference, so only the second shows that the reference is frozen.
_STEPS = 2

_BOS_ADDED = (
    "This DPOTrainer puts a beginning-of-text token before each prompt, even if the tokenizer adds none. "
    "Do the same when you generate."
)
_EOS_DOUBLED = (
    "On conversations, this DPOTrainer adds an end-of-text token after the one that the chat template wrote, so "
    "the model is trained on two. To avoid that, apply the template yourself and leave out its last token."
)

Texts = Sequence[tuple[str, str, str]]  # each prompt, with its chosen and its rejected answer


def check(dpo: TrlMethod) -> None:
    pairs = exchanges(BATCH + 1)
    texts = [(prompt, answer, other) for (prompt, answer), (_, other) in zip(pairs, pairs[1:])]
    rows = [dict(zip(("prompt", "chosen", "rejected"), row)) for row in texts]
    as_text = {None: _framed(texts, "", "</s>"), _BOS_ADDED: _framed(texts, "<s>", "</s>")}
    _case(dpo, "text", rows, as_text)
    if dpo.accumulation > 1:
        return  # the loss is a mean over pairs, so one kind of data shows all that accumulation can do

    if dpo.source_uses("maybe_apply_chat_template") or dpo.source_uses("is_conversational"):
        roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
        chats = [{key: [turn(roles[key], text)] for key, text in row.items()} for row in rows]
        texts = [
            (chat_text(chat["prompt"], add_generation_prompt=True), row["chosen"], row["rejected"])
            for chat, row in zip(chats, rows)
        ]
        as_chats = {None: _framed(texts, "", "</s>"), _EOS_DOUBLED: _framed(texts, "", "</s></s>")}
        _case(dpo, "conversations", chats, as_chats)
    if has_peft():
        _case(dpo, "text with LoRA", rows, as_text, lora=True)


def _framed(texts: Texts, start: str, end: str) -> Texts:
    return [(start + prompt, chosen + end, rejected + end) for prompt, chosen, rejected in texts]


def _case(
    dpo: TrlMethod,
    data: str,
    rows: Sequence[Mapping[str, object]],
    readings: Mapping[str | None, Texts],
    *,
    lora: bool = False,
) -> None:
    """`readings` holds the texts that a release may make of the rows, by the note that each calls for."""
    what = dpo.begin(data)
    trainer = dpo.trainer(rows, lora=lora, beta=_BETA, max_steps=_STEPS)
    trainer.train()
    plain = dpo.plain_model(lora=lora)
    objectives = {note: _objective(dpo, plain, texts) for note, texts in readings.items()}
    dpo.require_update(what, trainer, plain, objectives)
    first = training.logged_losses(trainer)[0]
    if not abs(first - math.log(2)) < (3e-2 if dpo.rank.bf16 else 1e-3):
        logged = f"{what} logs a first loss of {first:.4f}, but a model that equals its reference has ln 2 (0.6931)"
        # As in `finetune`, a loss that accumulation only logs scaled is a note.
        events.require(dpo.accumulation > 1, logged)
        dpo.rank.note(f"{logged}. It updates the weights correctly.")


def _objective(dpo: TrlMethod, untrained: Any, texts: Texts) -> Callable[[Any], Any]:
    import torch

    examples = [dpo.example(row[0], row[answer]) for answer in (1, 2) for row in texts]

    def preference(model: Any) -> Any:
        chosen, rejected = oracle.log_likelihoods(model, examples).chunk(2)
        return chosen - rejected

    with torch.no_grad():
        reference = preference(untrained)
    return lambda model: -torch.nn.functional.logsigmoid(_BETA * (preference(model) - reference)).mean()

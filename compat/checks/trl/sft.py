"""SFTTrainer on each shape of data that it takes, against labels built by hand."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..common import events, oracle, training
from ..common.tiny_llama import chat_text
from ..common.workload import BATCH
from .method import Objectives, TrlMethod, exchanges, has_peft, turn

_PROMPTS_NOT_MASKED = (
    "This SFTTrainer trains on prompts as well as completions, by design. To train on completions alone, "
    "give it a DataCollatorForCompletionOnlyLM, or use a trl whose SFTConfig has completion_only_loss."
)
_NO_EOS = (
    "This SFTTrainer adds no end-of-text token to plain text. Add one, or the model never learns to stop."
)
_HEADER_TRAINED = (
    "On prompt-completion conversations, this SFTTrainer also trains on the tokens that open the assistant's turn. "
    "They are easy to predict, so its loss reads lower than that of a trl which masks them."
)
_FIRST_LABEL_COUNTED = (
    "On unmasked text, SFTTrainer's loss and update are a little smaller than plain torch computes: it divides "
    "by a count that includes each example's first label, which is never predicted. Allow for that when you "
    "compare losses between stacks."
)
_BATCHES_WEIGHED = (
    "With gradient accumulation, this SFTTrainer gives each batch the same weight, however few tokens it has. "
    "Pack texts to one length to get the update of one large batch."
)
# The tiny Llama's template, with the marks that assistant_only_loss needs.
_MARKED_TEMPLATE = (
    "{% for message in messages %}{{ '<s>' + message['role'] + '\\n' }}{% if message['role'] == 'assistant' %}"
    "{% generation %}{{ message['content'] + '</s>' }}{% endgeneration %}"
    "{% else %}{{ message['content'] + '</s>' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<s>assistant\\n' }}{% endif %}"
)


def check(sft: TrlMethod) -> None:
    if sft.accumulation > 1:
        _check_accumulation(sft)
        return
    pairs = exchanges(BATCH)
    chats = _chats(pairs)
    conversations = [{"messages": chat} for chat in chats]
    whole_chats = [sft.example("", chat_text(chat)) for chat in chats]
    _case(sft, "conversations", sft.trainer(conversations), whole_chats)

    texts = sft.trainer([{"prompt": prompt, "completion": answer} for prompt, answer in pairs])
    split_chats = [{"prompt": chat[:1], "completion": chat[1:]} for chat in chats]
    if sft.has_option("completion_only_loss"):
        answers = [sft.example(prompt, f"{answer}</s>") for prompt, answer in pairs]
        _case(sft, "prompt-completion text", texts, answers)
        trainer = sft.trainer(split_chats)
        answers = [sft.example(*_asked_and_answered(chat)) for chat in chats]
        whole_turns = [sft.example(chat_text(chat[:1]), chat_text(chat[1:])) for chat in chats]
        if _trained_tokens(trainer) == _labels(whole_turns):
            sft.rank.note(_HEADER_TRAINED)
            answers = whole_turns
        _case(sft, "prompt-completion conversations", trainer, answers)
    elif sft.source_uses("get_formatting_func_from_dataset"):
        # These releases make a conversation of each text, and refuse one that is already split.
        sft.rank.note(_PROMPTS_NOT_MASKED)
        made = [chat_text([turn("user", prompt), turn("assistant", answer)]) for prompt, answer in pairs]
        _case(sft, "prompt-completion text", texts, [sft.example("", text) for text in made])
    else:
        sft.rank.note(_PROMPTS_NOT_MASKED)
        ending = "</s>" if sft.tokenizer.eos_token_id in _trained_tokens(texts) else ""
        sft.rank.note(None if ending else _NO_EOS)
        joined = [sft.example("", prompt + answer + ending) for prompt, answer in pairs]
        _case(sft, "prompt-completion text", texts, joined)
        _case(sft, "prompt-completion conversations", sft.trainer(split_chats), whole_chats)

    if sft.has_option("assistant_only_loss"):
        rounds = list(zip(chats, reversed(chats)))
        rows = [{"messages": first + second} for first, second in rounds]
        answers = [sft.example(*_asked_and_answered(one), *_asked_and_answered(two)) for one, two in rounds]
        trainer = sft.trainer(
            rows, tokenizer_settings={"chat_template": _MARKED_TEMPLATE}, assistant_only_loss=True
        )
        _case(sft, "conversations with assistant_only_loss", trainer, answers)
    if has_peft():
        trainer = sft.trainer(conversations, lora=True, max_steps=2)  # LoRA's A first moves at step 2
        _case(sft, "conversations with LoRA", trainer, whole_chats, lora=True)


def _check_accumulation(sft: TrlMethod) -> None:
    """The second batch has twice the tokens of the first, which shows how a release weighs them."""
    short = _chats(exchanges(BATCH))
    chats = [*short, *(first + second for first, second in zip(short, reversed(short)))]
    trainer = sft.trainer([{"messages": chat} for chat in chats], max_steps=2)
    _case(
        sft, "conversations", training.in_order(trainer), [sft.example("", chat_text(chat)) for chat in chats]
    )


def _chats(pairs: Sequence[tuple[str, str]]) -> list[list[dict[str, str]]]:
    return [[turn("user", prompt), turn("assistant", answer.strip())] for prompt, answer in pairs]


def _asked_and_answered(chat: Sequence[Mapping[str, str]]) -> tuple[str, str]:
    asked = chat_text(chat[:1], add_generation_prompt=True)
    return asked, chat_text(chat)[len(asked) :]


def _case(
    sft: TrlMethod, data: str, trainer: Any, examples: Sequence[oracle.Example], *, lora: bool = False
) -> None:
    what = sft.begin(data)
    trained, wanted = _trained_tokens(trainer), _labels(examples)
    count, wanted_count = sum(trained.values()), sum(wanted.values())
    events.require(count == wanted_count, f"{what} trains on {count} tokens instead of {wanted_count}")
    events.require(trained == wanted, f"{what} trains on {sum((trained - wanted).values())} wrong tokens")
    trainer.train()
    objectives: Objectives = {None: lambda model: oracle.token_loss(model, examples)}
    if (share := oracle.share_with_first_labels(examples)) < 1:
        objectives[_FIRST_LABEL_COUNTED] = lambda model: share * oracle.token_loss(model, examples)
    if sft.accumulation > 1:
        batches = oracle.in_batches(examples, BATCH)
        objectives[_BATCHES_WEIGHED] = lambda model: oracle.mean_of_batches(model, batches)
    sft.require_update(what, trainer, sft.plain_model(lora=lora), objectives)


def _trained_tokens(trainer: Any) -> Counter[int]:
    batches = list(trainer.get_train_dataloader())
    if "labels" not in batches[0]:
        raise events.CheckFailed("unsupported", "SFTTrainer's batches have no labels for the check to read")
    return _labels([{"labels": row} for batch in batches for row in batch["labels"].tolist()])


def _labels(examples: Sequence[oracle.Example]) -> Counter[int]:
    """Count the labels that the model is asked to predict."""
    return Counter(label for row in examples for label in row["labels"][1:] if label != oracle.IGNORED)

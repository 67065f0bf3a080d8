"""Ways of averaging the loss in which releases of Trainer differ on purpose.

Each is found by one step on data that tells it from the mean over tokens, and is reported as a note. The other
modules use data on which all of them agree.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..common import events, loaded, oracle, training
from ..common.workload import BATCH
from . import updates
from .subject import FULL, Subject

_SHORT = 4  # tokens


def note_first_label(subject: Subject) -> None:
    examples = [{**example, "labels": example["input_ids"]} for example in subject.examples(subject.batch)]
    share = sum(map(oracle.predicted_tokens, examples)) / sum(len(example["labels"]) for example in examples)

    def counting_first_labels(model: Any) -> Any:
        return oracle.token_loss(model, examples) * share

    if _follows(counting_first_labels, subject, "labels that copy the input", examples):
        subject.rank.note(
            f"On {_release()}, Trainer's loss and gradients are {1 - share:.0%} lower than plain torch computes "
            f"for texts of {len(examples[-1]['labels'])} tokens, and less so for longer ones: it counts each "
            "text's first label, which is never predicted. Set that label to -100 to match other releases."
        )


def note_unequal_batches(subject: Subject) -> None:
    examples = _first_batch_short(subject.examples(2 * BATCH))
    what = "gradient accumulation over batches of unequal length"
    if _follows(_mean_of_batches(examples), subject, what, examples, accumulation=2):
        subject.rank.note(
            f"On {_release()}, gradient accumulation gives each batch the same weight, however few tokens it "
            "has, so it does not equal one large batch. Pack texts to one length if you need the two to match."
        )


def note_unequal_ranks(subject: Subject) -> None:
    examples = _first_batch_short(subject.examples(subject.batch))
    if _follows(_mean_of_batches(examples), subject, "ranks with texts of unequal length", examples):
        import transformers

        has_option = hasattr(transformers.TrainingArguments, "average_tokens_across_devices")
        remedy = "Set average_tokens_across_devices=True" if has_option else "Pack texts to one length"
        subject.rank.note(
            f"On {_release()}, Trainer gives each rank the same weight, however few tokens it has, so the "
            f"update depends on the number of ranks. {remedy} to weigh all tokens alike."
        )


def _follows(
    convention: Callable[[Any], Any],
    subject: Subject,
    what: str,
    examples: Sequence[oracle.Example],
    accumulation: int = 1,
) -> bool:
    """Whether Trainer minimises this loss and not the mean over tokens. It is a fault if it does neither."""
    model, _ = updates.model_for_oracle(subject, FULL)
    events.phase(f"trying {what}")
    plain = oracle.expect(model, [lambda: oracle.token_loss(model, examples)], bf16=subject.rank.bf16)
    other = oracle.expect(model, [lambda: convention(model)], bf16=subject.rank.bf16)
    updates.train(subject, FULL, model, examples, accumulation)
    return oracle.require_one_of([plain, other], what, oracle.trainable(model)) is other


def _first_batch_short(examples: Sequence[oracle.Example]) -> list[oracle.Example]:
    return [*(training.example(one["input_ids"][:_SHORT]) for one in examples[:BATCH]), *examples[BATCH:]]


def _mean_of_batches(examples: Sequence[oracle.Example]) -> Callable[[Any], Any]:
    batches = [examples[start : start + BATCH] for start in range(0, len(examples), BATCH)]
    return lambda model: sum(oracle.token_loss(model, batch) for batch in batches) / len(batches)


def _release() -> str:
    return f"transformers {loaded.version('transformers')}"

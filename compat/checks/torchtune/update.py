"""The recipe takes one SGD step over two accumulated batches, and must change the adapter as plain torch does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from ..common import corpus, events, loaded, oracle, ranks
from ..common.workload import BATCH
from . import plugins, recipe
from .recipe_model import Model, component

_LEARNING_RATE = 1.0  # in bf16 the recipe holds the adapter itself in bf16, where a small update is lost
_SHORT = 3  # words


def check(rank: ranks.Rank, model: Model) -> None:
    texts = _texts(rank.count)
    data, output = rank.folder / "update.jsonl", rank.shared / "updated"
    corpus.write_rows(data, ({"text": text} for text in texts))
    builder = {**model.builder, "as_if_trained": True}
    recipe.run(
        rank,
        replace(model, builder=builder),
        data,
        output,
        optimizer=component(f"{plugins.__name__}.optimizer", kind="SGD", lr=_LEARNING_RATE),
        metric_logger=component(f"{plugins.__name__}.SilentLogger"),
        gradient_accumulation_steps=2,
        save_adapter_weights_only=True,
    )
    if rank.number != 0:
        return
    events.phase("computing the update in plain torch")
    own_format = [weights for file, weights in recipe.saved_adapters(output).items() if file.endswith(".pt")]
    if not own_format:
        raise events.CheckFailed(
            "unsupported", "this torchtune saves its adapter in a form that no check knows"
        )
    after = {name: oracle.copy_of(weight) for name, weight in own_format[0].items()}

    network = _instantiate(builder)
    network.load_state_dict(
        _instantiate(recipe.checkpointer(model, output)).load_checkpoint()["model"], strict=False
    )
    for name, weight in network.named_parameters():
        weight.requires_grad_("lora_" in name)
    if rank.bf16:
        network.bfloat16().float()  # the values that the recipe starts from
    tokenizer = _instantiate(model.tokenizer)
    tokens = [tokenizer.encode(text, add_bos=True, add_eos=True) for text in texts]
    examples = [{"input_ids": one, "labels": one} for one in tokens]
    batches = oracle.in_batches(examples, BATCH * rank.count)

    def expect(weigh: Callable[[Sequence[oracle.Example]], int], note: str | None = None) -> oracle.Expected:
        step = partial(oracle.mean_of_batches, network, batches, weigh)
        return oracle.expect(network, [step], bf16=rank.bf16, learning_rate=_LEARNING_RATE, note=note)

    by_tokens = expect(lambda batch: sum(map(oracle.predicted_tokens, batch)))
    # Counting the first label too only shifts the batches' weights a little, and is not worth a note.
    by_labels = expect(lambda batch: sum(len(example["labels"]) for example in batch))
    alike = expect(
        lambda batch: 1,
        f"On torchtune {loaded.version('torchtune').partition('+')[0]}, gradient accumulation gives each batch "
        "the same weight, however few tokens it has, so it does not equal one large batch. "
        "Set dataset.packed=True if you need the two to match.",
    )
    what = "the recipe with gradient accumulation"
    rank.note(oracle.require_one_of([by_tokens, by_labels, alike], what, after))


def _texts(count: int) -> list[str]:
    """Return a batch of short texts for each rank, then one of long texts. The recipe deals them out one by one,
    and every rank gets the same number of tokens."""
    sentences = corpus.sentences(4 * BATCH * count)  # every second one is a word longer
    texts = [sentences[2 * index + index // count % 2] for index in range(2 * BATCH * count)]
    return [" ".join(text.split()[:_SHORT]) for text in texts[: BATCH * count]] + texts[BATCH * count :]


def _instantiate(settings: dict[str, object]) -> Any:
    return import_module("torchtune.config").instantiate(
        import_module("omegaconf").OmegaConf.create(settings)
    )

"""Trainer takes two SGD steps, and must change the weights as plain torch does.

Releases differ on purpose in how they average the loss, so verdicts come from data on which they all agree. Each
`note_` function takes one step on data that tells a convention from the mean over tokens.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from ..common import events, loaded, oracle, training, workload
from ..common.workload import BATCH
from .subject import FULL, LORA, Method, Subject

_STEPS = 2  # the second shows gradients that are left over from the first
_SHORT = 4  # tokens


def check(subject: Subject, method: Method, *, accumulation: int = 1, checkpointing: bool = False) -> None:
    what = method.in_words
    if accumulation > 1:
        what = f"gradient accumulation over {accumulation} batches"
    if checkpointing:
        what = "gradient checkpointing"
    model, left_out = _model_for_oracle(subject, method)
    if left_out and method is FULL and accumulation == 1 and not checkpointing:
        subject.rank.note(
            f"To save memory, {left_out:.0%} of the model's weights were frozen while Trainer's update was "
            "compared with plain torch's."
        )
    if checkpointing:
        _prepare_checkpointing(model, subject.rank.count)
    per_step = subject.batch * accumulation
    examples = subject.examples(_STEPS * per_step)
    events.phase(f"{what}: computing the update in plain torch")
    expected = oracle.expect_on_batches(model, oracle.in_batches(examples, per_step), bf16=subject.rank.bf16)

    events.phase(f"{what}: training with SGD")
    calls = _count_calls_in_layers(model) if checkpointing else Counter()
    trainer = _train(subject, method, model, examples, accumulation, gradient_checkpointing=checkpointing)
    logged = training.logged_losses(trainer)
    events.require(len(logged) == _STEPS, f"{what}: Trainer logged {len(logged)} of {_STEPS} steps")
    if checkpointing:
        events.require(model.is_gradient_checkpointing, "Trainer did not turn gradient checkpointing on")
        is_recomputed = not calls or max(calls.values()) >= 2 * _STEPS
        events.require(
            is_recomputed, "gradient checkpointing is on, but no layer was computed again: it saves nothing"
        )
    if method.fsdp:  # the weights in memory are shards
        subject.save(method, trainer)
        del trainer, model
        model = subject.saved_model(method)
    expected.require(what, oracle.weights_of(model, expected.before))

    ratio = logged[0] / expected.losses[0]
    if abs(ratio - 1) > expected.allowed_error:
        subject.rank.note(
            f"With {what}, Trainer logs {ratio:.3f} times the real loss. It updates the weights correctly, "
            "but do not compare its loss curves with those of other releases."
        )


def check_adapter_arithmetic(subject: Subject) -> None:
    """The oracle takes peft's forward pass on trust, so this holds that against LoRA's own formula."""
    model = subject.new_model(LORA, as_if_trained=True)
    weights = dict(model.named_parameters())
    wrong = [name for name, weight in weights.items() if weight.requires_grad != (".lora_" in name)]
    events.require(
        not wrong, f"LoRA should train its adapters and nothing else, which is not so of {wrong[:1]}"
    )
    tokens = subject.examples(2)[1]["input_ids"]
    adapted = oracle.logits_of(model, tokens)
    with torch.no_grad():
        for name in (name for name in weights if ".lora_A." in name):
            down, up = weights[name], weights[name.replace(".lora_A.", ".lora_B.")]
            layer = model.get_submodule(name.partition(".lora_A.")[0])
            change = workload.LORA_ALPHA / workload.LORA_RANK * up @ down
            layer.weight.add_(change.T if layer.fan_in_fan_out else change)  # GPT-2 stores it transposed
            up.zero_()
    merged = oracle.logits_of(model, tokens)
    error = float((adapted - merged).norm() / merged.norm())
    events.require(error < 1e-4, f"LoRA: the logits differ by {error:.2%} from those of W + (alpha / r) B A")


def note_first_label(subject: Subject) -> None:
    examples = [{**example, "labels": example["input_ids"]} for example in subject.examples(subject.batch)]
    share = oracle.share_with_first_labels(examples)
    note = (
        f"Trainer's loss and gradients are {1 - share:.0%} lower than plain torch computes "
        f"for texts of {len(examples[-1]['labels'])} tokens, and less so for longer ones: it counts each "
        "text's first label, which is never predicted. Set that label to -100 to match other releases."
    )
    what = "labels that copy the input"
    _note_convention(subject, what, examples, lambda model: share * oracle.token_loss(model, examples), note)


def note_unequal_batches(subject: Subject) -> None:
    note = (
        "gradient accumulation gives each batch the same weight, however few tokens it "
        "has, so it does not equal one large batch. Pack texts to one length if you need the two to match."
    )
    _note_equal_weights(subject, "gradient accumulation over batches of unequal length", 2 * BATCH, note)


def note_unequal_ranks(subject: Subject) -> None:
    has_option = hasattr(transformers.TrainingArguments, "average_tokens_across_devices")
    remedy = "Set average_tokens_across_devices=True" if has_option else "Pack texts to one length"
    note = (
        "Trainer gives each rank the same weight, however few tokens it has, so the "
        f"update depends on the number of ranks. {remedy} to weigh all tokens alike."
    )
    _note_equal_weights(subject, "ranks with texts of unequal length", subject.batch, note)


def _note_equal_weights(subject: Subject, what: str, count: int, note: str) -> None:
    """Take one step on `count` examples whose first batch is short."""
    examples = subject.examples(count)
    examples[:BATCH] = [training.example(one["input_ids"][:_SHORT]) for one in examples[:BATCH]]
    batches = oracle.in_batches(examples, BATCH)
    _note_convention(subject, what, examples, lambda model: oracle.mean_of_batches(model, batches), note)


def _note_convention(
    subject: Subject, what: str, examples: Sequence[oracle.Example], loss: Callable[[Any], Any], note: str
) -> None:
    """Give the note if Trainer minimises this loss and not the mean over tokens. Fail if it does neither."""
    model, _ = _model_for_oracle(subject, FULL)
    events.phase(f"trying {what}")
    note = f"On transformers {loaded.version('transformers')}, {note}"
    plain = oracle.expect_on_batches(model, [examples], bf16=subject.rank.bf16)
    other = oracle.expect(model, [lambda: loss(model)], bf16=subject.rank.bf16, note=note)
    _train(subject, FULL, model, examples, accumulation=len(examples) // subject.batch)
    subject.rank.note(oracle.require_one_of([plain, other], what, oracle.trainable(model)))


def _model_for_oracle(subject: Subject, method: Method) -> tuple[Any, float]:
    """Return a new model, and the share of its trainable weights that were frozen so that the oracle can follow it."""
    model = subject.new_model(method, as_if_trained=True)
    followed = oracle.followed_weights(model)
    trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    frozen = [weight.requires_grad_(False) for name, weight in trainable.items() if name not in followed]
    return model, sum(map(torch.numel, frozen)) / sum(map(torch.numel, trainable.values()))


def _train(
    subject: Subject,
    method: Method,
    model: Any,
    examples: Sequence[object],
    accumulation: int,
    **options: Any,
) -> Any:
    """Take one pass over the examples with plain SGD, and return the Trainer."""
    steps = len(examples) // (subject.batch * accumulation)
    options.update(training.PLAIN_SGD, max_steps=steps, gradient_accumulation_steps=accumulation)
    trainer = subject.trainer_for(method, model, examples, **options)
    trainer.train()
    return trainer


def _count_calls_in_layers(model: Any) -> Counter[int]:
    """Return counts that fill as the model runs."""
    calls: Counter[int] = Counter()
    for layers in (module for module in model.modules() if isinstance(module, torch.nn.ModuleList)):
        for module in layers.modules():
            module.register_forward_pre_hook(lambda called, _: calls.update([id(called)]))
    return calls


def _prepare_checkpointing(model: Any, ranks: int) -> None:
    if ranks > 1 and any("experts" in name for name, _ in model.named_parameters()):
        raise events.CheckSkipped("Trainer's DDP cannot checkpoint a model whose experts may get no token")
    if not model.supports_gradient_checkpointing:
        raise events.CheckSkipped("the workload's model has no gradient checkpointing")
    if not model.get_input_embeddings().weight.requires_grad:
        model.enable_input_require_grads()  # or reentrant checkpointing passes no gradient to the layers

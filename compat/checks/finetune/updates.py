"""Trainer takes two SGD steps, and must change the weights as plain torch does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..common import events, oracle, training, workload
from .subject import FULL, LORA, Method, Subject, followed_weights, weights_of

_STEPS = 2  # the second shows gradients that are left over from the first


def check(subject: Subject, method: Method, *, accumulation: int = 1, checkpointing: bool = False) -> None:
    what = method.in_words
    if accumulation > 1:
        what = f"gradient accumulation over {accumulation} batches"
    if checkpointing:
        what = "gradient checkpointing"
    model, left_out = model_for_oracle(subject, method)
    if left_out and method is FULL and accumulation == 1 and not checkpointing:
        subject.rank.note(
            f"To save memory, {left_out:.0%} of the model's weights were frozen while Trainer's update was "
            "compared with plain torch's."
        )
    if checkpointing:
        _prepare_checkpointing(model, subject.rank.count)
    per_step = subject.batch * accumulation
    examples = subject.examples(_STEPS * per_step)
    steps = [examples[start : start + per_step] for start in range(0, len(examples), per_step)]
    events.phase(f"{what}: computing the update in plain torch")
    expected = oracle.expect(
        model, [partial(oracle.token_loss, model, step) for step in steps], bf16=subject.rank.bf16
    )

    events.phase(f"{what}: training with SGD")
    calls = _count_calls_in_layers(model) if checkpointing else Counter()
    trainer = train(subject, method, model, examples, accumulation, gradient_checkpointing=checkpointing)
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
    expected.require(what, weights_of(model, set(expected.before)))

    ratio = logged[0] / expected.losses[0]
    if abs(ratio - 1) > expected.allowed_error:
        subject.rank.note(
            f"With {what}, Trainer logs {ratio:.3f} times the real loss. It updates the weights correctly, "
            "but do not compare its loss curves with those of other releases."
        )


def model_for_oracle(subject: Subject, method: Method) -> tuple[Any, float]:
    """A new model, and the share of its trainable weights that had to be frozen for the oracle to follow it."""
    model = subject.new_model(method)
    if method.lora:
        workload.seed_lora(model, as_if_trained=True)
    followed = followed_weights(model)
    trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    frozen = [weight.requires_grad_(False) for name, weight in trainable.items() if name not in followed]
    return model, sum(map(_size, frozen)) / sum(map(_size, trainable.values()))


def train(
    subject: Subject,
    method: Method,
    model: Any,
    examples: Sequence[oracle.Example],
    accumulation: int = 1,
    **options: Any,
) -> Any:
    """One pass over the examples with plain SGD. Returns the Trainer."""
    trainer = subject.trainer(
        method,
        model,
        examples,
        max_steps=len(examples) // (subject.batch * accumulation),
        gradient_accumulation_steps=accumulation,
        **training.PLAIN_SGD,
        **options,
    )
    trainer.train()
    return trainer


def check_adapter_arithmetic(subject: Subject) -> None:
    """The oracle takes peft's forward pass on trust, so this holds that against LoRA's own formula."""
    import torch

    model = subject.new_model(LORA)
    workload.seed_lora(model, as_if_trained=True)
    weights = dict(model.named_parameters())
    wrong = [name for name, weight in weights.items() if weight.requires_grad != (".lora_" in name)]
    events.require(
        not wrong, f"LoRA should train its adapters and nothing else, which is not so of {wrong[:1]}"
    )
    tokens = torch.tensor([subject.examples(2)[1]["input_ids"]], device=subject.rank.device)
    with torch.no_grad():
        adapted = model(input_ids=tokens).logits
        for name in (name for name in weights if ".lora_A." in name):
            down, up = weights[name], weights[name.replace(".lora_A.", ".lora_B.")]
            layer = model.get_submodule(name.partition(".lora_A.")[0])
            change = workload.LORA_ALPHA / workload.LORA_RANK * up @ down
            layer.weight.add_(change.T if layer.fan_in_fan_out else change)  # GPT-2 stores it transposed
            up.zero_()
        merged = model(input_ids=tokens).logits
    error = float((adapted - merged).norm() / merged.norm())
    events.require(error < 1e-4, f"LoRA: the logits differ by {error:.2%} from those of W + (alpha / r) B A")


def _count_calls_in_layers(model: Any) -> Counter[int]:
    """The result fills as the model runs."""
    import torch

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


def _size(weight: Any) -> int:
    return int(weight.numel())

"""What training should do to the weights, computed in plain torch, and the comparison with what it did.

The worst faults of training libraries raise nothing and log the right loss, so checks compare the update:

    expected = oracle.expect_on_batches(model, [batch], bf16=rank.bf16)
    ...  # the library trains the same model on the same batch, with SGD at oracle.LEARNING_RATE
    expected.require("Trainer with LoRA", oracle.trainable(model))

SGD, because Adam would hide a gradient of the wrong size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import events

IGNORED = -100  # the label of a token that is not trained on
LEARNING_RATE = 0.01

Weights = Mapping[str, Any]  # tensors by name, in fp32 on the CPU
Example = Mapping[str, Sequence[int]]  # "input_ids", and "labels" of the same length

# Bounds on the error of an update, as a share of its length. Working stacks stay under 2e-5 and 2e-2.
_FP32_ERROR, _BF16_ERROR = 1e-3, 5e-2
_BF16_SCALE_ERROR = 2e-2  # rounding points in all directions, so it barely changes the scale
# The oracle holds about five copies of the weights that it follows, so it follows no more than these.
_MOST_FOLLOWED = 2**24


@dataclass(frozen=True)
class Difference:
    """How one update differs from another."""

    scale: float  # its projection on the other: 1 if they agree, 0.5 if it is half as long
    error: float  # the length of their difference, as a share of the other's

    @property
    def cosine(self) -> float:
        """Return the cosine of their angle: 1 if they point the same way, whatever their lengths."""
        squared_length = self.error**2 + 2 * self.scale - 1
        return self.scale / math.sqrt(squared_length) if squared_length > 0 else 0

    def in_words(self, reference: str) -> str:
        """Complete "the update ..."."""
        if not math.isfinite(self.error):
            return "is not finite"
        if self.scale == 0 and self.error == 1:
            return f"is zero, unlike {reference}"
        digits = 2 if abs(self.scale - 1) >= 0.01 else 3
        size = f"{self.scale:.{digits}f} times"
        if abs(self.scale - 1) > 0.9 * self.error:
            return f"is {size} {reference}"
        return f"differs by {self.error:.1%} from {reference}: it points another way, and goes {size} as far"


@dataclass(frozen=True)
class Expected:
    """The weights before training, what training should add to them, and how close it must come."""

    before: Weights
    update: Weights
    losses: Sequence[float] = ()  # of each step, before its update
    allowed_error: float = _FP32_ERROR
    allowed_scale_error: float = _FP32_ERROR
    reference: str = "what plain torch computes"
    note: str | None = None  # for the user, if a release follows this convention among several

    def mismatch(self, after: Weights) -> str | None:
        """Say what is wrong with these trained weights. Return None if they are right."""
        missing = sorted(set(self.before) - set(after))
        if missing:
            return f"{len(missing)} of the {len(self.before)} trained weights are gone, such as {missing[0]}"
        update = subtract(after, self.before)
        whole = compare(update, self.update)
        if not (whole.error <= self.allowed_error and abs(whole.scale - 1) <= self.allowed_scale_error):
            return f"the update {whole.in_words(self.reference)}"
        # A small weight, such as a norm's, can be quite wrong and not show in the whole.
        lengths = {name: float(tensor.norm()) for name, tensor in self.update.items()}
        for name, length in lengths.items():
            if length > 1e-2 * max(lengths.values()):  # the update of a shorter one may be all rounding
                one = compare(update, {name: self.update[name]})
                if one.error > 10 * self.allowed_error:
                    return f"the update of {name} {one.in_words(self.reference)}"
        return None

    def require(self, what: str, after: Weights) -> None:
        mismatch = self.mismatch(after)
        events.require(mismatch is None, f"{what}: {mismatch}")


def expect(
    model: Any,
    steps: Sequence[Callable[[], Any]],
    *,
    bf16: bool,
    learning_rate: float = LEARNING_RATE,
    note: str | None = None,
) -> Expected:
    """Take an SGD step on the loss that each of `steps` returns, and then put the weights back.

    Call it before the library wraps the model, which must be in fp32. `bf16` says that the library will compute
    in bf16. How much that rounds depends on the model, so the steps are taken in both types to see.
    """
    before = trainable(model)
    update, losses = _descend(model, before, steps, learning_rate, bf16=False)
    events.require(any(tensor.any() for tensor in update.values()), "the model gives no weight a gradient")
    if not bf16:
        return Expected(before, update, losses, note=note)
    rounding = compare(_descend(model, before, steps, learning_rate, bf16=True)[0], update).error
    allowed = max(_BF16_ERROR, 3 * rounding), max(_BF16_SCALE_ERROR, 1.5 * rounding)
    return Expected(before, update, losses, *allowed, note=note)


def expect_on_batches(model: Any, batches: Sequence[Sequence[Example]], *, bf16: bool) -> Expected:
    return expect(model, [partial(token_loss, model, batch) for batch in batches], bf16=bf16)


def uninterrupted(before: Weights, update: Weights, allowed: float) -> Expected:
    """Expect of resumed training the update of training that was never interrupted."""
    return Expected(before, update, (), allowed, allowed, "that of uninterrupted training")


def require_one_of(conventions: Iterable[Expected], what: str, after: Weights) -> str | None:
    """Return the note of the first convention that the weights agree with, where releases differ on purpose."""
    tried = []
    for expected in conventions:
        if expected.mismatch(after) is None:
            return expected.note
        tried.append(expected)
    nearest = max(tried, key=lambda each: compare(subtract(after, each.before), each.update).cosine)
    raise events.CheckFailed("wrong-result", f"{what}: {nearest.mismatch(after)}")


def trainable(model: Any) -> dict[str, Any]:
    """Copy the weights that training may change."""
    return {name: copy_of(weight) for name, weight in model.named_parameters() if weight.requires_grad}


def followed_weights(model: Any) -> set[str]:
    """Name all trainable weights, or for a large model some from each end."""
    sizes = [(name, weight.numel()) for name, weight in model.named_parameters() if weight.requires_grad]
    names, room = set(), _MOST_FOLLOWED
    for name, size in dict(pair for ends in zip(sizes, reversed(sizes)) for pair in ends).items():
        if size <= room:
            names.add(name)
            room -= size
    return names


def weights_of(model: Any, names: Container[str]) -> dict[str, Any]:
    return {name: copy_of(weight) for name, weight in model.named_parameters() if name in names}


def copy_of(tensor: Any) -> Any:
    import torch

    return tensor.detach().to("cpu", torch.float32, copy=True).contiguous()


def subtract(after: Weights, before: Weights) -> dict[str, Any]:
    return {name: after[name] - weight for name, weight in before.items()}


def compare(update: Weights, reference: Weights) -> Difference:
    """Compare the updates of the weights that `reference` names."""
    product = squared_error = squared_length = 0.0
    for name, expected in reference.items():
        product += float((update[name] * expected).sum())
        squared_error += float((update[name] - expected).square().sum())
        squared_length += float(expected.square().sum())
    if not squared_length:
        return Difference(math.nan, math.inf) if squared_error else Difference(1, 0)
    return Difference(product / squared_length, math.sqrt(squared_error / squared_length))


def distance(logits: Any, reference: Any) -> float:
    """Return their difference as a share of the reference's spread: some models add about -100 to all logits."""
    return float((logits - reference).norm() / (reference - reference.mean(-1, keepdim=True)).norm())


def logits_of(model: Any, tokens: Sequence[int], *, bf16: bool = False) -> Any:
    """Return the logits after each token of one text, without batch, padding or cache."""
    import torch

    with torch.no_grad(), torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
        output = model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False)
    return copy_of(output.logits[0])


def token_loss(model: Any, examples: Sequence[Example]) -> Any:
    """Return the mean cross-entropy over every token that has a label. The model is asked only for logits."""
    return -log_likelihoods(model, examples).sum() / sum(map(predicted_tokens, examples))


def mean_of_batches(
    model: Any, batches: Sequence[Sequence[Example]], weigh: Callable[[Sequence[Example]], int] = lambda _: 1
) -> Any:
    """Average the batches' own losses, which differs from `token_loss` where their lengths differ."""
    return sum(token_loss(model, batch) * weigh(batch) for batch in batches) / sum(map(weigh, batches))


def share_with_first_labels(examples: Sequence[Example]) -> float:
    """Return how much of `token_loss` remains where a release also divides by the first labels."""
    labels = sum(label != IGNORED for example in examples for label in example["labels"])
    return sum(map(predicted_tokens, examples)) / labels


def in_batches(examples: Sequence[Example], size: int) -> list[Sequence[Example]]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def log_likelihoods(model: Any, examples: Sequence[Example]) -> Any:
    """Sum over the labels of each example. Padding follows the text, so it needs no attention mask."""
    import torch

    device = next(model.parameters()).device
    width = max(len(example["input_ids"]) for example in examples)

    def padded(key: str, filler: int) -> Any:
        rows = [[*example[key], *[filler] * (width - len(example[key]))] for example in examples]
        return torch.tensor(rows, device=device)

    tokens, labels = padded("input_ids", 0), padded("labels", IGNORED)[:, 1:]
    output = model(tokens)
    logits = getattr(output, "logits", output)[:, :-1].float()
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return -losses.view_as(labels).sum(1)


def predicted_tokens(example: Example) -> int:
    """Nothing comes before the first token, so its label is never predicted."""
    return sum(label != IGNORED for label in example["labels"][1:])


def _descend(
    model: Any, before: Weights, steps: Sequence[Callable[[], Any]], learning_rate: float, *, bf16: bool
) -> tuple[Weights, list[float]]:
    import torch

    weights = {name: weight for name, weight in model.named_parameters() if name in before}
    device = next(iter(weights.values())).device
    losses = []
    for step in steps:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss = step()
        losses.append(float(loss.detach()))
        gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        with torch.no_grad():
            for weight, gradient in zip(weights.values(), gradients):
                if gradient is not None:
                    weight.add_(gradient, alpha=-learning_rate)
    update = subtract(trainable(model), before)
    with torch.no_grad():
        for name, weight in weights.items():
            weight.copy_(before[name])
    return update, losses

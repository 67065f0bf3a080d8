"""The comparisons that every family goes through. Each runs whatever became of the others."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

from . import generation, passes
from .subject import Subject
from .updates import Lora, Updates

Comparison = tuple[str, Callable[[], None]]


def of(subject: Subject) -> list[Comparison]:
    comparisons = [
        ("Loading a published checkpoint", lambda: passes.check_loading(subject)),
        *_on(subject, ""),
    ]
    if subject.family.image:
        comparisons += _on(Subject(subject.rank, subject.family, with_image=True), " with an image")
    return comparisons


def _on(subject: Subject, given: str) -> Iterator[Comparison]:
    """Yield what a user would be doing, and its comparison. Known breaks are told apart by these words."""
    yield (
        f"A forward pass{given}",
        partial(passes.check_logits, subject, "image" if subject.image else "text"),
    )
    if subject.family.has_window and not subject.image:
        yield "A forward pass past the sliding window", partial(passes.check_logits, subject, "window")
    yield f"The default attention{given}", partial(passes.check_attention, subject)
    yield f"Generating{given}", partial(generation.check_short, subject)
    far = "past the sliding window" if subject.family.has_window else "a longer text"
    yield f"Generating {far}{given}", partial(generation.check_long, subject)
    yield f"A forward pass after generating{given}", partial(generation.check_afterwards, subject)
    if subject.rank.bf16:
        yield f"Generating in bf16{given}", partial(generation.check_bf16, subject)

    # A text alone would leave a vision tower out of checkpointing, saving and LoRA.
    uses_whole_model = subject.image or not subject.family.image
    if uses_whole_model:
        yield "Saving and loading again", partial(passes.check_saving, subject)
    if not find_spec("accelerate"):  # a user's own lock may lack it, and peft
        return
    updates, lora = Updates(subject, subject.load), Lora(subject)
    yield f"Training{given or ' on text'}", updates.check
    yield f"Gradient accumulation{given}", partial(updates.check, accumulation=2)
    if uses_whole_model:
        yield f"Gradient checkpointing{given}", updates.check_checkpointing
    if uses_whole_model and find_spec("peft"):
        yield "LoRA on all linear layers, with gradient accumulation", lora.check_training
        yield "Loading an adapter with peft", lora.check_peft_loading
        yield "Loading an adapter with load_adapter", lora.check_load_adapter

"""The program of the check."""

from importlib.util import find_spec

from ..common import events, ranks, workload


def main(rank: ranks.Rank) -> None:
    from ..common import rehearsal
    from . import generation, updates
    from .curves import Curves
    from .subject import FSDP_FULL, FSDP_LORA, FULL, LORA, Subject

    if rank.count > 1:
        rank.join()
    subject = Subject(rank, workload.read())
    curves = Curves(subject)
    has_peft = find_spec("peft") is not None

    def lora() -> None:
        updates.check(subject, LORA)
        if rank.count == 1:
            updates.check_adapter_arithmetic(subject)
        curves.check_training(LORA)

    def full() -> None:
        updates.check(subject, FULL)
        if rank.count == 1:
            updates.note_first_label(subject)
        else:
            updates.note_unequal_ranks(subject)

    def accumulate() -> None:
        updates.check(subject, FULL, accumulation=2)
        if rank.count == 1:
            updates.note_unequal_batches(subject)

    def resume() -> None:
        if not has_peft:  # or else `lora` has shown that the loss falls
            curves.check_training(FULL)
        curves.check_resuming(LORA if has_peft else FULL)

    def fsdp() -> None:
        with rehearsal.staged(rank, rehearsal.shim_accelerate):
            for method in (FSDP_LORA, FSDP_FULL) if has_peft else (FSDP_FULL,):
                updates.check(subject, method)
                curves.check_training(method)
                curves.check_resuming(method)

    events.run_parts(
        {
            "lora": lora,
            "full": full,
            "accumulate": accumulate,
            "checkpointing": lambda: updates.check(subject, FULL, checkpointing=True),
            "resume": resume,
            "generate": lambda: generation.check(subject),
            "fsdp": fsdp,
        }
    )


ranks.run("transformers", main, uses_trainer=True)

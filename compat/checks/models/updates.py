"""Trainer takes one SGD step on a family's model, or on its LoRA, and must change it as plain torch does."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from ..common import events, oracle, training
from .subject import Subject, padded, require_same

# Each half is padded, and both have as many labels: releases differ on purpose in how they weigh unequal batches.
_LENGTHS = (22, 15, 15, 22)


class Updates:
    def __init__(self, subject: Subject, new_model: Callable[[], Any]) -> None:
        self._subject, self._new_model = subject, new_model
        self._texts = subject.texts(*_LENGTHS)

    def check(self, accumulation: int = 1) -> None:
        self._train(self._new_model(), accumulation)

    def check_checkpointing(self) -> None:
        model = self._new_model()
        if not model.supports_gradient_checkpointing:
            self._subject.rank.note(
                f"This release has no gradient checkpointing for {self._subject.model_type}."
            )
            return
        plain = self._new_model()
        calls: list[None] = []
        for module in (*plain.modules(), *model.modules()):
            module.register_forward_pre_hook(lambda *_: calls.append(None))
        self._subject.logits(plain, self._texts)
        in_one_pass = len(calls)
        calls.clear()
        self._train(model, gradient_checkpointing=True)
        events.require(len(calls) > in_one_pass, "no layer was computed again, so it saves no memory")

    @cached_property
    def _expected(self) -> oracle.Expected:
        """Ask the model for logits alone, and outside training mode, so that a fault in either shows."""
        subject, model = self._subject, self._new_model().eval()
        labels = subject.labels(padded(self._texts))[:, 1:].to(subject.rank.device)

        def loss() -> Any:
            logits = model(**subject.batch(self._texts), use_cache=False).logits[:, :-1].float()
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

        return oracle.expect(model, [loss], bf16=subject.rank.bf16, learning_rate=1.0)

    def _train(self, model: Any, accumulation: int = 1, **options: object) -> None:
        def collate(texts: list[list[int]]) -> dict[str, Any]:
            batch = {name: tensor.cpu() for name, tensor in self._subject.batch(texts).items()}
            return {**batch, "labels": self._subject.labels(batch["input_ids"])}

        arguments = training.arguments(
            self._subject.rank,
            self._subject.folder / "trained",
            max_steps=1,
            per_device_train_batch_size=len(self._texts) // accumulation,
            gradient_accumulation_steps=accumulation,
            remove_unused_columns=False,
            # One long step keeps the update far above the rounding of the weights that it is added to.
            **{**training.PLAIN_SGD, "learning_rate": 1.0},
            **options,
        )
        trainer = transformers.Trainer(model, arguments, data_collator=collate, train_dataset=self._texts)
        training.in_order(trainer).train()
        mismatch = self._expected.mismatch(oracle.trainable(model))
        events.require(mismatch is None, str(mismatch))


class Lora:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._texts = subject.texts(_LENGTHS[0])

    def check_training(self) -> None:
        Updates(self._subject, self._new_model).check(accumulation=2)

    def check_peft_loading(self) -> None:
        import peft

        self._require_adapted(peft.PeftModel.from_pretrained(self._subject.load(), str(self._saved[0])))

    def check_load_adapter(self) -> None:
        model = self._subject.load()
        model.load_adapter(str(self._saved[0]))
        self._require_adapted(model)

    def _new_model(self) -> Any:
        return training.add_lora(self._subject.load(), as_if_trained=True, target_modules="all-linear").eval()

    @cached_property
    def _saved(self) -> tuple[Path, Any]:
        """Save an adapter, and return its folder and its logits."""
        model, folder = self._new_model(), self._subject.folder / "adapter"
        logits = self._subject.logits(model, self._texts)
        change = oracle.distance(logits, self._subject.logits(self._subject.load(), self._texts))
        events.require(change > 0.01, "the adapter does not change the logits")
        model.save_pretrained(str(folder))
        return folder, logits

    def _require_adapted(self, model: Any) -> None:
        logits = self._subject.logits(model.eval(), self._texts)
        require_same(logits, self._saved[1], "of the adapter that was saved")

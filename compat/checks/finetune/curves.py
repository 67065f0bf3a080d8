"""A fine-tune as people run it, with AdamW and `datasets`: the loss falls, the model reloads, training resumes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ..common import corpus, events, oracle, training, workload
from .subject import Method, Subject


@dataclass(frozen=True)
class Curve:
    """What an uninterrupted fine-tune left behind."""

    losses: list[float]
    logits: Any  # of the trained model, for the first batch
    before: oracle.Weights
    after: oracle.Weights


class Curves:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.rank, self.steps = subject, subject.rank, subject.work.steps
        self.halfway = self.steps // 2
        self._finished: dict[Method, Curve] = {}

    def check_training(self, method: Method) -> None:
        curve = self._curve(method)
        workload.require_fall(f"{method.in_words}: the training loss", curve.losses)
        if not method.fsdp:  # under FSDP, the weights that are compared are already the saved ones
            logits = self._logits(self.subject.saved_model(method).to(self.rank.device))
            difference = float((logits - curve.logits).norm() / curve.logits.norm())
            events.require(
                difference < (5e-3 if self.rank.bf16 else 1e-4),  # both are rounded alike
                f"{method.in_words}: the reloaded model's logits differ from the trained one's by {difference:.2%}",
            )

    def check_resuming(self, method: Method) -> None:
        """The oracle is training that was never interrupted."""
        curve = self._curve(method)
        what = f"resuming {method.in_words}"
        checkpoint = self.subject.folder(method) / f"checkpoint-{self.halfway}"
        events.require(checkpoint.is_dir(), f"{what}: Trainer wrote no checkpoint")
        resumed = self._train(method, checkpoint)
        self.subject.delete(checkpoint)

        first, again = curve.losses[self.halfway], resumed.losses[0]
        if not self._same_loss(again, first):
            lost = self._same_loss(again, self._untrained_loss(method))
            weights = "the adapter" if method.lora else "the weights"
            raise events.CheckFailed(
                "wrong-result",
                f"{what}: the loss at step {self.halfway + 1} is {again:.4f} after resuming, and was {first:.4f}"
                + (f". Trainer silently lost {weights} in the checkpoint, and began again" if lost else ""),
            )
        # Adam turns a GPU's noise in a gradient near zero into a whole step, so these bounds are wider than SGD's.
        allowed = 5e-2 if self.rank.bf16 else 1e-2
        update = oracle.subtract(curve.after, curve.before)
        oracle.uninterrupted(curve.before, update, allowed).require(what, resumed.after)

    def _same_loss(self, one: float, other: float) -> bool:
        return abs(one - other) < (1e-2 if self.rank.bf16 else 1e-3) * max(other, 1)

    def _untrained_loss(self, method: Method) -> float:
        """Return the loss of a new model on the batch that follows the checkpoint."""
        batch = self._examples[self.halfway * self.subject.batch :][: self.subject.batch]
        with torch.no_grad():
            return float(oracle.token_loss(self.subject.new_model(method), batch))

    def _curve(self, method: Method) -> Curve:
        if method not in self._finished:
            self._finished[method] = self._train(method, checkpoint=None)
        return self._finished[method]

    def _train(self, method: Method, checkpoint: Path | None) -> Curve:
        from .reporter import Reporter

        subject = self.subject
        phase = f"ddp-{method.name}" if self.rank.count > 1 and not method.fsdp else method.name
        phase += "-resumed" if checkpoint else ""
        numbers = range(self.halfway + 1 if checkpoint else 1, self.steps + 1)
        lengths = [len(example["input_ids"]) for example in self._examples]
        reporter = Reporter(self.rank, phase, lengths, save_at=None if checkpoint else self.halfway)
        model = subject.new_model(method)
        followed = oracle.followed_weights(model)
        before = oracle.weights_of(model, followed)
        rate = subject.work.learning_rate(lora=method.lora)
        trainer = subject.trainer_for(method, model, self._data, max_steps=self.steps, learning_rate=rate)
        trainer.add_callback(reporter)
        events.expect(phase, len(numbers))
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        events.require(
            list(reporter.losses) == list(numbers),
            f"{phase}: Trainer ran steps {list(reporter.losses)}, not {numbers[0]} to {numbers[-1]}",
        )
        if method.fsdp or not checkpoint:
            subject.save(method, trainer)
        if method.fsdp:  # the weights in memory are shards
            del trainer, model
            model = subject.saved_model(method)
        logits = None if method.fsdp else self._logits(model)
        return Curve(list(reporter.losses.values()), logits, before, oracle.weights_of(model, followed))

    @cached_property
    def _data(self) -> Any:
        events.phase("loading data")
        path, tokenizer = self.rank.folder / "train.jsonl", self.subject.tokenizer
        written = corpus.write_training_data(path, steps=self.steps, batch=self.subject.batch)
        if not find_spec("datasets"):  # Trainer takes a list too
            return training.even_examples(tokenizer(written)["input_ids"])
        import datasets

        def tokenize(rows: Any) -> dict[str, list[list[int]]]:
            examples = training.even_examples(tokenizer(rows["text"])["input_ids"])
            return {key: [example[key] for example in examples] for key in examples[0]}

        texts = datasets.load_dataset("json", data_files=str(path), split="train")
        return texts.map(tokenize, batched=True, batch_size=None, remove_columns=["text"])

    @cached_property
    def _examples(self) -> list[oracle.Example]:
        return list(self._data)

    def _logits(self, model: Any) -> Any:
        return oracle.logits_of(model.eval(), self._examples[0]["input_ids"], bf16=self.rank.bf16)

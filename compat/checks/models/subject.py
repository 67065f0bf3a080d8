"""A family's checkpoint in this stack: its models, and the batches that they are given."""

from __future__ import annotations

import inspect
import random
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from ..common import events, loaded, oracle, ranks
from .family import WORDS, Family, draw

PAD = 0
_IMAGE_PLACE = 1  # tokens before the image


class Subject:
    """With `with_image`, each text of a batch holds an image."""

    def __init__(self, rank: ranks.Rank, family: Family, *, with_image: bool = False) -> None:
        self.rank, self.family = rank, family
        self.image = family.image if with_image else None
        self.model_type = family.config["model_type"]
        self.folder = rank.folder / self.model_type / ("image" if with_image else "text")
        if self.model_type not in transformers.CONFIG_MAPPING:
            raise events.CheckSkipped(
                f"transformers {loaded.version('transformers')} does not have {self.model_type}"
            )

    @cached_property
    def checkpoint(self) -> Path:
        return self.family.write(self.folder / "checkpoint")

    @cached_property
    def model_class(self) -> Any:
        return getattr(transformers, self.family.config["architectures"][0])

    def load(self, folder: Path | None = None, **options: object) -> Any:
        """Return a new model, since some keep state from one call to the next."""
        model = self.model_class.from_pretrained(str(folder or self.checkpoint), **options)
        return model.to(self.rank.device).eval()

    def texts(self, *lengths: int) -> list[list[int]]:
        """Return a text of each length, not counting the image."""
        image = self.image.tokens if self.image else ()
        uniform = random.Random(0).random  # the one method whose numbers are the same in every Python
        texts = [[WORDS[int(uniform() * len(WORDS))] for _ in range(length)] for length in lengths]
        return [[*text[:_IMAGE_PLACE], *image, *text[_IMAGE_PLACE:]] for text in texts]

    def batch(self, texts: Sequence[Sequence[int]], *, pad_left: bool = False) -> dict[str, Any]:
        """Return the model's arguments, as the family's processor or tokenizer would make them."""
        tokens = padded(texts, pad_left=pad_left)
        if self.image and self._expands_images:
            is_repeat = (tokens == self.image.token) & (tokens.roll(1, 1) == self.image.token)
            tokens = tokens[~is_repeat].view(len(texts), -1)
        batch = {"input_ids": tokens, "attention_mask": (tokens != PAD).long()}
        if self.image:
            # A text's first token picks its image, so that it keeps the image in any batch.
            batch["pixel_values"] = torch.cat([draw(str(text[0]), self.image.pixel_values) for text in texts])
            batch.update(
                {name: torch.tensor(value * len(texts)) for name, value in self.image.inputs.items()}
            )
            arguments = inspect.signature(self.model_class.forward).parameters
            for name in {"token_type_ids", "mm_token_type_ids"}.intersection(arguments):
                batch[name] = (tokens == self.image.token).long()
        return {name: tensor.to(self.rank.device) for name, tensor in batch.items()}

    def labels(self, tokens: Any) -> Any:
        """Label the words but the first. Releases differ on purpose in whether they count the first label."""
        labels = tokens.masked_fill((tokens < WORDS.start) | (tokens >= WORDS.stop), oracle.IGNORED)
        labels[:, 0] = oracle.IGNORED
        return labels

    def logits(self, model: Any, texts: Sequence[Sequence[int]], *, pad_left: bool = False) -> Any:
        """Return the logits of one plain pass, a row for each token that is not padding."""
        with torch.no_grad():
            logits = model(**in_type_of(model, self.batch(texts, pad_left=pad_left)), use_cache=False).logits
        return logits.float().cpu()[padded(texts, pad_left=pad_left) != PAD]

    @cached_property
    def _expands_images(self) -> bool:
        """Tell whether the model wants one token for an image, as LLaVA did before its processor repeated it."""
        settings = inspect.signature(self.model_class.config_class.__init__).parameters
        merges = hasattr(self.model_class, "_merge_input_ids_with_image_features")
        return merges and "image_seq_length" not in settings


def padded(texts: Sequence[Sequence[int]], *, pad_left: bool = False) -> Any:
    width = max(map(len, texts))
    fillers = [[PAD] * (width - len(text)) for text in texts]
    return torch.tensor(
        [[*fill, *text] if pad_left else [*text, *fill] for text, fill in zip(texts, fillers)]
    )


def in_type_of(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
    return {name: each.to(model.dtype) if each.is_floating_point() else each for name, each in batch.items()}


def require_same(logits: Any, reference: Any, of_what: str) -> None:
    error = oracle.distance(logits, reference)
    # Working stacks stay under 2e-5.
    events.require(error <= 1e-3, f"the logits differ by {error:.1%} from those {of_what}")

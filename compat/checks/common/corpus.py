"""The text that the checks train and evaluate on: short sentences from a small grammar."""

import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

_ADJECTIVES = ("red", "old", "small", "quiet")
_ANIMALS = ("cat", "dog", "fox", "owl")
_VERBS = ("sees", "finds", "follows", "likes")
_PLACES = ("river", "house", "garden", "bridge")
WORDS = ("the", "a", "near", "again", *_ADJECTIVES, *_ANIMALS, *_VERBS, *_PLACES)


def sentences(count: int) -> list[str]:
    """Make sentences of 11 or 12 tokens: uneven, so that batches are padded, and short, so that a library that
    counts one token more or less per sentence shows it in the loss."""
    source = random.Random(0)

    def pick(words: Sequence[str]) -> str:
        return words[int(source.random() * len(words))]  # only random() is the same in every Python

    return [
        f"The {pick(_ADJECTIVES)} {pick(_ANIMALS)} {pick(_VERBS)} a {pick(_ADJECTIVES)} {pick(_ANIMALS)} "
        f"near the {pick(_PLACES)}{' again' if index % 2 else ''}."
        for index in range(count)
    ]


def write_training_data(path: Path, *, steps: int, batch: int) -> list[str]:
    """The last batch repeats the first, so that their two losses can be compared."""
    texts = sentences((steps - 1) * batch)
    texts += texts[:batch]
    write_rows(path, ({"text": text} for text in texts))
    return texts


def questions(count: int) -> list[dict[str, object]]:
    """Cut sentences before their place. The choices differ in length, so that batches are padded."""
    rows: list[dict[str, object]] = []
    for text in sentences(count):
        start, _, end = text.partition(" near the ")
        answer = next(index for index, place in enumerate(_PLACES) if end.startswith(place))
        choices = [f"the {place}{' again' * (index % 2)}" for index, place in enumerate(_PLACES)]
        context = f"{start}{' again' * (len(rows) % 2)} near"
        rows.append({"context": context, "choices": choices, "answer": answer, "target": choices[answer]})
    return rows


def write_rows(path: Path, rows: Iterable[object]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")

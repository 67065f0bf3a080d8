"""Prompts and answers from the corpus. Their lengths differ, so that batches are padded."""

from __future__ import annotations

from ..common import corpus


def exchanges(count: int) -> list[tuple[str, str]]:
    """Each sentence cut in two, at a space, so that its halves have the same tokens apart and together."""
    halves = []
    for index, words in enumerate(text.split() for text in corpus.sentences(count)):
        cut = 3 + index % 3
        halves.append((" ".join(words[:cut]), " " + " ".join(words[cut:])))
    return halves


def turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}

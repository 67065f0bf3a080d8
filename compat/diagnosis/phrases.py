"""The pattern language of the rule files, and an index that finds a line's phrases by its words.

`rules.LogRule` describes the language. Regular expressions would say more, but Python's are too slow to run by the
thousand over a gigabyte. A phrase's words are known, so nearly all phrases are ruled out by a look-up.
"""

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cache
from typing import Generic, TypeVar

T = TypeVar("T")

_DIGITS = string.digits.encode()
_SHAPE = bytes(
    ord(c.lower()) if c in string.ascii_letters else ord("\n") if c in "\r\n" else ord(" ")
    for c in map(chr, range(256))
)
_CHOICE = re.compile(r"\{([^{}]*)\}")
_PART_WORD = re.compile(r"[a-zA-Z0-9#]*\*[a-zA-Z0-9#]*")
_SYMBOLS = {"*": ".{0,300}?", "#": r"\d+(?:\.\d+)*", " ": r"\s+", "^": "^", "$": "$"}


def shape(data: bytes) -> bytes:
    """Keep only lower-case words and line ends, so that lines which differ in their numbers become equal."""
    return data.translate(_SHAPE, _DIGITS)


def words_of(text: str) -> frozenset[bytes]:
    return frozenset(shape(text.encode(errors="replace")).split())


class Phrase:
    """One wording, with no choices left in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = words_of(_PART_WORD.sub(" ", text) if "*" in text else text.replace("#", ""))
        if not self.words:
            raise ValueError(f"the phrase {text!r} needs at least one whole word")
        self.anchor = max(sorted(self.words), key=len)


@cache
def _pattern(part: str) -> re.Pattern[str]:
    start = "(?<![a-z])" if part[0].isalpha() else r"(?<!\d)" if part[0] == "#" else ""
    end = "(?![a-z])" if part[-1].isalpha() else r"(?!\d)" if part[-1].isdigit() else ""
    return re.compile(start + "".join(_SYMBOLS.get(c) or re.escape(c) for c in part) + end, re.I)


def _find(wording: str, text: str) -> int | None:
    starts = []
    for part in wording.split(" & "):
        found = _pattern(part).search(text)
        if found is None:
            return None
        starts.append(found.start())
    return min(starts)


def expand(text: str) -> Iterator[str]:
    """Yield every wording that the choices in `text` allow."""
    choice = _CHOICE.search(text)
    if choice is None:
        yield text
        return
    for option in choice[1].split("|"):
        yield from expand(text[: choice.start()] + option + text[choice.end() :])


class PhraseIndex(Generic[T]):
    """Phrases, each standing for a value."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._by_anchor: dict[bytes, list[tuple[Phrase, T]]] = defaultdict(list)
        for text, value in entries:
            for wording in expand(text):
                phrase = Phrase(wording)
                self._by_anchor[phrase.anchor].append((phrase, value))
        self._anchors = frozenset(self._by_anchor)
        self.vocabulary = frozenset(
            word for entries in self._by_anchor.values() for phrase, _ in entries for word in phrase.words
        )

    def candidates(self, words: Set[bytes]) -> Iterator[tuple[Phrase, T]]:
        """Yield the phrases that are made only of these words."""
        for anchor in sorted(self._anchors & words):
            for entry in self._by_anchor[anchor]:
                if entry[0].words <= words:
                    yield entry

    def search(self, text: str) -> Iterator[tuple[T, int]]:
        """Yield the value of each phrase in `text`, with the place where it starts."""
        indent = len(text) - len(text := text.lstrip())
        for phrase, value in self.candidates(words_of(text)):
            if (start := _find(phrase.text, text)) is not None:
                yield value, indent + start


def mentions(text: str, phrases: Iterable[str]) -> bool:
    """Tell whether the text holds one of a few phrases, which are too seldom needed to be worth an index."""
    return any(_find(wording, text) is not None for phrase in phrases for wording in expand(phrase))

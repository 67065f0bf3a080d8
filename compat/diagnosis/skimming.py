"""Picks out the lines of a log that are worth reading, at the speed of whole-block operations.

Kept are a log's last lines, lines that hold every word of some phrase, and what follows a traceback's
frames. Each phrase has a quota, so a warning repeated a million times costs no more than a few hundred.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from compat.diagnosis.phrases import Phrase, shape
from compat.diagnosis.rules import Mark, rulebook

_QUOTA = 400
_TRACEBACK_QUOTA = 5000
_AFTER_FRAME = 40
_AFTER_PHRASE = 2
_TAIL_BYTES = 1 << 19
_ORDINARY_LINE = 200
_SAMPLE = 1500  # words, to tell the common from the rare
_LONGEST_LINE = 16_000
_FOLD, _OVERLAP = 2000, 300
_ONLY_BESIDE_OTHERS = (Mark.NOISE, Mark.HANDLED, Mark.CLOSING, Mark.STARTING)


@dataclass
class _Block:
    data: bytes
    first_line: int
    size: int  # in pieces: a carriage return ends one, but does not count as a new line
    wanted: set[int] = field(default_factory=set)

    def pieces(self) -> Iterator[tuple[int, str]]:
        if not self.wanted:
            return
        number = self.first_line
        for index, piece in enumerate(self.data.splitlines(keepends=True)):
            if index in self.wanted:
                yield number, piece.decode(errors="replace").rstrip()
            number += piece.endswith(b"\n")


class Skimmer:
    """Skims the files of one diagnosis, which share its quotas."""

    def __init__(self, tail: int) -> None:
        self._tail = tail
        self._used: Counter[Phrase] = Counter()

    def skim(self, blocks: Iterable[bytes]) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line worth reading, in order."""
        held: deque[_Block] = deque()
        number, owed, held_bytes = 1, 0, 0
        for data in blocks:
            shapes = shape(data).split(b"\n")[:-1]
            if max(map(len, shapes), default=0) > _LONGEST_LINE or len(data) > _LONGEST_LINE * len(shapes):
                data = b"".join(map(_folded, data.splitlines(keepends=True)))
                shapes = shape(data).split(b"\n")[:-1]
            block = _Block(data, number, len(shapes), set(range(min(owed, len(shapes)))))
            for index, reach in self._hits(shapes):
                block.wanted.update(range(index, index + reach + 1))
                owed = max(owed, index + reach + 1)
            owed = max(0, owed - block.size)
            number += data.count(b"\n") if b"\r" in data else block.size
            held.append(block)
            held_bytes += len(data)
            while held_bytes - len(held[0].data) > _TAIL_BYTES:
                held_bytes -= len(held[0].data)
                yield from held.popleft().pieces()
        tail = self._tail
        for block in reversed(held):
            block.wanted.update(range(max(0, block.size - tail), block.size))
            tail = max(0, tail - block.size)
        for block in held:
            yield from block.pieces()

    def _hits(self, shapes: list[bytes]) -> Iterator[tuple[int, int]]:
        """Yield the index of each wanted line, and how many lines after it are wanted too."""
        words = _Words(set(shapes))
        matched: dict[bytes, list[tuple[Phrase, int, int]]] = {}
        for phrase, meaning in rulebook().phrases.candidates(words.known):
            frame = meaning is Mark.TRACEBACK
            quota, reach = (_TRACEBACK_QUOTA, _AFTER_FRAME) if frame else (_QUOTA, _AFTER_PHRASE)
            if self._used[phrase] < quota and meaning not in _ONLY_BESIDE_OTHERS:
                for line in words.lines_with(phrase):
                    matched.setdefault(line, []).append((phrase, quota, reach))
        if not matched:
            return
        for index, line in enumerate(shapes):
            for phrase, quota, reach in matched.get(line, ()):
                if self._used[phrase] < quota:
                    self._used[phrase] += 1 + len(line) // _ORDINARY_LINE
                    yield index, reach


def _folded(line: bytes) -> bytes:
    """Cut an endless line into overlapping pieces, of which only those that hold a phrase need be read."""
    if len(line) <= _LONGEST_LINE:
        return line
    return b"\r".join(
        line[start : start + _FOLD + _OVERLAP] for start in range(0, len(line) - _OVERLAP, _FOLD)
    )


class _Words:
    """The words of a block's distinct lines."""

    def __init__(self, lines: set[bytes]) -> None:
        self._text = b"\n " + b" \n ".join(lines) + b" \n"
        words = self._text.split()
        self.known = rulebook().phrases.vocabulary.intersection(words)
        self._sample = Counter(words[:_SAMPLE])
        self._lines: dict[bytes, list[bytes]] = {}

    def lines_with(self, phrase: Phrase) -> list[bytes]:
        found = self._lines_with_word(min(phrase.words, key=lambda word: (self._sample[word], -len(word))))
        for word in phrase.words:
            padded = b" %b " % word
            found = [line for line in found if padded in line]
        return [line[1:-1] for line in found]

    def _lines_with_word(self, word: bytes) -> list[bytes]:
        if word not in self._lines:
            text, padded, end = self._text, b" %b " % word, 0
            lines = self._lines[word] = []
            while (found := text.find(padded, end)) >= 0:
                end = text.find(b"\n", found)
                lines.append(text[text.rfind(b"\n", 0, found) + 1 : end])
        return self._lines[word]

"""Finds the settings of a project that may forbid a move, and how its files would read without them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from compat.trying.commands import LockChange, forbids

_PYTHONS = re.compile(r"""(?m)^[ \t]*(?:requires-)?python *= *(["'].*?["'])""")
_DATE_LIMIT = re.compile(r"""(?m)^[ \t]*exclude-newer *= *("[^"\n]*"|'[^'\n]*'|\S+)""")
_NO_DATE_LIMIT = '"2200-01-01"'
_CLAUSE = r" *(?:[<>]=?|[=!~]==?) *\d[\w.*+!]*"


@dataclass(frozen=True)
class Obstacle:
    file: Path
    span: tuple[int, int]  # in its text
    replacement: str
    sentence: str


def obstacles(texts: Mapping[Path, str], move: LockChange) -> list[Obstacle]:
    found = []
    for file, text in texts.items():
        for match, replacement, remedy in _candidates(text, move):
            line = text.count("\n", 0, match.start()) + 1
            place = f"{os.path.relpath(file)}:{line}"
            sentence = f"{place} forbids this move with {match[0].strip()}. {remedy}"
            found.append(Obstacle(file, match.span(1), replacement, sentence))
    return found


def _candidates(text: str, move: LockChange) -> Iterator[tuple[re.Match[str], str, str]]:
    """Yield each setting, with what would replace its first group, and what the user can do about it."""
    python = move.target.python
    for match in _PYTHONS.finditer(text):
        remedy = f"Narrow it to the Pythons that the new releases support; {python} was tested."
        yield match, f'"=={python}.*"', remedy
    for match in _DATE_LIMIT.finditer(text):
        yield match, _NO_DATE_LIMIT, "Give a later date, or an exception under exclude-newer-package."
    for pin in move.kept:
        name = "[-_.]".join(pin.name.split("-"))
        for match in re.finditer(rf"""(?i)(?<![\w-]){name}"? *= *("\d+(?:-\d\d-| [a-z])[^"\n]*")""", text):
            yield match, _NO_DATE_LIMIT, "Give it a later date under exclude-newer-package."
        for match in re.finditer(
            rf"(?i)(?<![\w.-]){name}(?:\[[\w, .-]*\])?({_CLAUSE}(?: *,{_CLAUSE})*)", text
        ):
            with suppress(InvalidRequirement):
                if forbids(Requirement(match[0]), pin):
                    yield match, "", f"Let it allow {pin.public}."


def lifted(texts: Mapping[Path, str], without: Sequence[Obstacle]) -> dict[Path, str]:
    result = dict(texts)
    for each in sorted(without, key=lambda each: each.span, reverse=True):
        text, (start, end) = result[each.file], each.span
        result[each.file] = text[:start] + each.replacement + text[end:]
    return result

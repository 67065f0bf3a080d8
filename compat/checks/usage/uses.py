"""What a project takes from a stack, as the host reads it from the code and hands it to the check."""

from __future__ import annotations

import json
from typing import NamedTuple

INSTANCE = "()"  # in a path: what calling the class before it makes
# How the notes end of which `compat try` makes warnings.
GUARDED = " (under a try or a condition: see whether it runs)"
IN_NEITHER = " (not shown to work with either lock)"


class Use(NamedTuple):
    """`trainer.train(resume=1)` gives the path ("transformers", "Trainer", "()", "train"), once with the keyword.

    A use stands for its last step alone. Each earlier step has a use of its own.
    """

    place: str  # "train.py:41"
    path: tuple[str, ...]  # a module's dotted name, and then attributes
    keyword: str | None = None
    is_import: bool = False
    is_guarded: bool = False  # the code may be prepared for its failure

    @property
    def package(self) -> str:
        return self.path[0].partition(".")[0]


class ProjectUses(NamedTuple):
    uses: tuple[Use, ...] = ()
    unread: tuple[str, ...] = ()  # files and cells that are not Python that parses

    def to_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> ProjectUses:
        uses, unread = json.loads(text)
        return cls(tuple(Use(place, tuple(path), *rest) for place, path, *rest in uses), tuple(unread))

"""One thing that `usage` found in a project. Records store it, so its fields are never renamed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# certain:  it worked in the base, and fails in this stack.
# maybe:    the same, but the code may be prepared for it, or may fail without an error.
# neither:  it fails in the base too.
# unread:   a file or a cell that should have been read, and could not be.
# left-out: a file or a folder that is not the project's own code or configs.
Kind = Literal["certain", "maybe", "neither", "unread", "left-out"]


@dataclass(frozen=True)
class Finding:
    file: str
    line: int | None
    text: str  # what follows the place: "passes max_seq_length, which SFTConfig no longer takes"
    replacement: str | None = None  # a name, or else the library's own sentence
    kind: Kind = "certain"
    cell: int | None = None  # of a notebook, counted from the top; `line` is then within the cell

    @property
    def place(self) -> str:
        if self.cell:
            return f"{self.file} (cell {self.cell}{f', line {self.line}' if self.line else ''})"
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        if not self.replacement:
            return f"{self.place} {self.text}"
        is_a_sentence = self.replacement.count(" ") > 1
        return f"{self.place} {self.text} ({'' if is_a_sentence else 'now '}{self.replacement})"

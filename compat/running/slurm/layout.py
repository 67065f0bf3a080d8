"""The folder of one submission, through which the host and the nodes speak. It is named as its Slurm job is.

check-K/          the work folder of the submission's Kth check. A node skips a check whose folder is gone
ending-K-N        how node N's part of that check ended. A node that is interrupted writes none
pulse-I-N         changes while node N of the array's Ith job lives
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from compat.files import write_atomic
from compat.running.slurm.commands import Address


@dataclass(frozen=True)
class NodeResult:
    # returned: its batch had no time left to start it. unlike: its node has other hardware than the probe's.
    # refused: another attempt would fare no better. lost: another attempt may
    kind: Literal["done", "returned", "refused", "unlike", "lost"]
    reason: str = ""
    cause: str | None = None
    seconds: float = 0
    has_failed: bool = False


@dataclass(frozen=True)
class JobFolder:
    """Of one attempt at a check."""

    submission: Path
    index: int
    number: int
    nodes: int

    @property
    def address(self) -> Address:
        return self.submission.name, self.index

    @property
    def work(self) -> Path:
        return self.submission / f"check-{self.number}"

    def pulse(self, node: int) -> Path:
        return self.submission / f"pulse-{self.index}-{node}"

    def end(self, node: int, ending: NodeResult) -> None:
        write_atomic(self.submission / f"ending-{self.number}-{node}", json.dumps(asdict(ending)))

    def endings(self, present: set[str] | None = None) -> list[NodeResult]:
        """Those written so far. `present` is a recent listing of the submission's folder."""
        present = listing(self.submission) if present is None else present
        found = []
        for name in present.intersection(f"ending-{self.number}-{node}" for node in range(self.nodes)):
            with suppress(OSError, ValueError, TypeError):
                found.append(NodeResult(**json.loads((self.submission / name).read_bytes())))
        return found

    def has_ended(self) -> bool:
        return len(self.endings()) == self.nodes


def listing(folder: Path) -> set[str]:
    """The way to wait for another machine's file: NFS remembers for a while that a name was not found."""
    try:
        return set(os.listdir(folder))
    except FileNotFoundError:
        return set()

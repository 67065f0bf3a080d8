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
    # returned: its batch had no time left to start it. other-hardware: its node differs from the probe's.
    # refused: another attempt would fare no better. lost: another attempt may
    kind: Literal["done", "returned", "refused", "other-hardware", "lost"]
    reason: str = ""
    cause: str | None = None
    seconds: float = 0
    has_failed: bool = False


@dataclass(frozen=True)
class JobFolder:
    """Where one attempt at a check keeps its files."""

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
        """Read the results written so far. `present` is a recent listing of the submission's folder."""
        present = listing(self.submission) if present is None else present
        found = []
        for name in present.intersection(f"ending-{self.number}-{node}" for node in range(self.nodes)):
            with suppress(OSError, ValueError, TypeError):
                found.append(NodeResult(**json.loads((self.submission / name).read_bytes())))
        return found

    def result(self, present: set[str]) -> NodeResult | None:
        """Combine the nodes' results, once all have finished the check or one has not run it."""
        endings = self.endings(present)
        if unrun := [ending for ending in endings if ending.kind != "done"]:
            return unrun[0]
        return max(endings, key=lambda ending: ending.seconds) if len(endings) == self.nodes else None

    def has_ended(self) -> bool:
        return len(self.endings()) == self.nodes


def listing(folder: Path) -> set[str]:
    """List a folder, to wait for another machine's file: NFS remembers for a while that a name was not found."""
    try:
        return set(os.listdir(folder))
    except FileNotFoundError:
        return set()

"""The program of the check. The base saves; the candidate loads that and saves; the base loads that in turn."""

import dataclasses
from importlib.util import find_spec
from pathlib import Path

from ..common import events, loading, ranks, sides, workload


def main(rank: ranks.Rank) -> None:
    side, left = sides.read(), Path(sides.LEFT).absolute()
    # bf16 would round away the differences that a lost setting makes.
    rank = dataclasses.replace(rank, bf16=False)
    # A library that cannot be imported is no fault of the files, and keeps its own traceback.
    with loading.importing():
        if find_spec("accelerate"):
            loading.touch("transformers", "Trainer.train")
        if find_spec("peft"):
            loading.touch("peft", "PeftModel.from_pretrained")
    from .pieces import Pieces

    pieces = Pieces(rank, workload.read())

    def load() -> None:
        assert side.given
        pieces.check(side.given, "of what the base saved, " if side.role == "candidate" else "in the base, ")

    if side.role == "base":
        pieces.save(left)
        pieces.check(left, "of what it saved itself, ")
        events.run_parts({"forward": lambda: None, "back": lambda: None})
    else:
        events.run_parts(
            {"forward": load, "back": load if side.role == "return" else lambda: pieces.save(left)}
        )


ranks.run("transformers", main, uses_trainer=True)

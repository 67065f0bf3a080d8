"""The program of the check. The base only records what works there, and the candidate is held to that."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..common import events, ranks, sides


def main(rank: ranks.Rank) -> None:
    from . import miniature, tokenizer

    side, left, model = sides.read(), Path(sides.LEFT), Path(sides.MODEL).absolute()

    def run(name: str, record: Callable[[], Any], compare: Callable[[Any], None]) -> None:
        if side.given:
            compare(json.loads((side.given / name).read_bytes()))
        else:
            left.mkdir(exist_ok=True)
            (left / name).write_text(json.dumps(record()), encoding="utf-8")

    parts = {
        "miniature": (partial(miniature.record, rank, model), partial(miniature.compare, rank, model)),
        "tokenizer": (partial(tokenizer.record, model), partial(tokenizer.compare, model)),
    }
    events.run_parts({name: partial(run, name, *steps) for name, steps in parts.items()})


ranks.run("transformers", main, uses_trainer=True)

"""The program of the check."""

from __future__ import annotations

from functools import partial

from ..common import events, ranks
from . import dpo, grpo, sft
from .method import TrlMethod


def main() -> None:
    rank = ranks.start("trl", uses_trainer=True)
    checks = {"sft": sft.check, "dpo": dpo.check, "grpo": grpo.check}

    def run_part(name: str) -> None:
        checks[name](TrlMethod(name.upper(), rank))

    events.run_parts({name: partial(run_part, name) for name in checks})
    rank.finish()


if __name__ == "__main__":
    events.run(main)

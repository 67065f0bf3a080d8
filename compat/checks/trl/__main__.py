"""The program of the check."""

from __future__ import annotations

from functools import partial

from ..common import events, ranks
from . import dpo, grpo, sft
from .method import TrlMethod


def main() -> None:
    rank = ranks.start("trl", uses_trainer=True)
    checks = {
        "sft": sft.check,
        "dpo": dpo.check,
        "grpo": grpo.check,
        "sft-accumulate": sft.check_accumulation,
        "dpo-accumulate": dpo.check_accumulation,
        "grpo-accumulate": grpo.check,
    }

    def run_part(name: str) -> None:
        method, _, accumulates = name.partition("-")
        checks[name](TrlMethod(method.upper(), rank, accumulation=2 if accumulates else 1))

    events.run_parts({name: partial(run_part, name) for name in checks})
    rank.finish()


if __name__ == "__main__":
    events.run(main)

"""The program of the check."""

from functools import partial

from ..common import events, ranks
from . import dpo, grpo, sft
from .method import TrlMethod


def main(rank: ranks.Rank) -> None:
    def run_part(name: str) -> None:
        method, _, accumulates = name.partition("-")
        module = {"sft": sft, "dpo": dpo, "grpo": grpo}[method]
        module.check(TrlMethod(method.upper(), rank, accumulation=2 if accumulates else 1))

    names = ("sft", "dpo", "grpo", "sft-accumulate", "dpo-accumulate", "grpo-accumulate")
    events.run_parts({name: partial(run_part, name) for name in names})


ranks.run("trl", main, uses_trainer=True)

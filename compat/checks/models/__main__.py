"""The program of the check."""

from functools import partial

from ..common import events, ranks
from . import FAMILIES
from .family import Family


def main(rank: ranks.Rank) -> None:
    from . import comparisons
    from .subject import Subject

    def check(name: str) -> None:
        events.try_each(comparisons.of(Subject(rank, Family.read(FAMILIES[name]))))

    events.run_parts({name: partial(check, name) for name in FAMILIES})


ranks.run("transformers", main, uses_trainer=True)

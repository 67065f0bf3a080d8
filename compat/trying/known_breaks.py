"""Asks the table about the parts that could not be run here."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from compat.advice.assessment import Assessment, Break
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.locking.lockfile import Lock
from compat.rows.facts import IMPORTS, Cell
from compat.trying.judging import Result
from compat.versions import derived


@dataclass(frozen=True)
class Reach:
    """What a trial ran, and what it would have run on a larger machine."""

    results: Mapping[Cell, Result]
    not_run: Collection[str]  # checks and parts that were asked for
    device: str
    most_ranks: int  # that the matrix asks for on any machine

    def misses(self, part: str, ranks: int, device: str) -> bool:
        """Tell whether the part was asked for, and has no verdict on this many ranks of this device."""
        check = part.partition("/")[0]
        own = {c: each for c, each in self.results.items() if "/".join(filter(None, c[:2])) == part}
        judged = [cell.ranks * cell.nodes for cell, each in own.items() if each.outcome == "pass"]
        if any(each.outcome == "fail" for each in own.values()):
            return False
        if not judged:
            return bool(own) or part in self.not_run or check in self.not_run
        return max(judged) < ranks <= self.most_ranks or device not in ("cpu", self.device)


def entered(base: Lock, candidate: Lock, tables: Tables, on: str | None, reach: Reach) -> Iterator[str]:
    """Describe each known break that the move enters, and that the trial could not have met."""
    before, after = (Assessment(_question(lock, on), tables) for lock in (base, candidate))
    # Declared conflicts count on neither side: the user's lock overrides them.
    excused = {IMPORTS, *(part for each in before.breaks if each.known for part in each.checks)}
    for each in after.breaks:
        if each.known and each.range:
            where = each.range["ranks"], each.known["device"]
            if parts := [part for part in each.checks if part not in excused and reach.misses(part, *where)]:
                yield _described(each, parts)


def _described(found: Break, parts: list[str]) -> str:
    assert found.known and found.range
    ranks = f" on {found.range['ranks']} ranks" if found.range["ranks"] > 1 else ""
    gpu = f" on {found.known['gpu']}" if found.known["gpu"] else ""
    fix = f" It works with {found.known['fix']}." if found.known.get("fix") else ""
    return f"{', '.join(parts)}{ranks}{gpu} was not run here, and is known to fail with {found.text.rstrip('.')}.{fix}"


def _question(lock: Lock, on: str | None) -> Question:
    """A checkout is not the release whose number it bears, so it is asked about as an unknown version."""
    pins = {name: pin.public for name, pin in lock.pins.items() if not pin.source}
    return Question(
        pins={**pins, **derived(lock.versions), "python": lock.python or ""},
        ranges=dict.fromkeys(lock.direct, ""),
        unreleased={name: "commit" if pin.commit else "folder" for name, pin in lock.direct.items()},
        complete=True,
        on=on and on.lower(),
    )

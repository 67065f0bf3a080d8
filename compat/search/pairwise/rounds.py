"""Which choices to run next, given how the earlier ones went. Pure.

A failure proves nothing about the other pairs of its stack. So the failures are put down to as few suspects
as explain them, the open pairs are planned around those, and at last each suspect gets a run of its own.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from compat.planning.pairwise import cover
from compat.planning.space import Choice, Pair, Rule, Space, Value, breaks, pairs_of, rule_against

_TRIES = 2  # of a pair whose failures name no package

Suspect = frozenset[Value]  # one value, or two


@dataclass(frozen=True)
class Failed:
    choice: Choice
    blamed: Sequence[Sequence[str]] = ()  # for each of its failures, the packages that the diagnosis names

    def holds(self, suspect: Suspect) -> bool:
        return suspect <= self.choice.items()


@dataclass
class Outcomes:
    good: list[Choice] = field(default_factory=list)
    failed: list[Failed] = field(default_factory=list)
    refused: list[Rule] = field(default_factory=list)  # what the resolver will not have together
    aside: list[Choice] = field(default_factory=list)  # planned, or hindered: neither known nor to be planned


class PairEvidence:
    """What the outcomes say about the pairs of a space."""

    def __init__(self, space: Space, outcomes: Outcomes) -> None:
        self.resolvable = space.without(outcomes.refused)
        self.covered = {pair for choice in outcomes.good for pair in pairs_of(choice)}
        self._aside = {pair for choice in outcomes.aside for pair in pairs_of(choice)}
        self._failed = [each for each in outcomes.failed if self.resolvable.holds(each.choice)]
        self._cleared = {frozenset(part) for pair in self.covered for part in (pair, pair[:1], pair[1:])}
        self._blamed = {suspect for each in self._failed for suspect in self._named_by(each)}

    @cached_property
    def at_fault(self) -> set[Suspect]:
        """Return the pairs that a diagnosis names, or that keep failing beside pairs that are known to work."""
        doubts = [pairs_of(each.choice) - self.covered for each in self._failed]
        alone = Counter(frozenset(pair) for found in doubts if len(found) == 1 for pair in found)
        return {pair for pair in alone if alone[pair] >= _TRIES} | {p for p in self._blamed if len(p) == 2}

    def next_choices(self) -> list[Choice]:
        """Return no choice that has failed, and none at all in the end."""
        if len(self._failed) > len(self.resolvable.pairs):  # the faults are not a matter of pairs
            return []
        known = [*sorted(self.at_fault, key=sorted), *(each.choice.items() for each in self._failed)]
        space = self.resolvable.without(map(rule_against, known))
        wanted = self.resolvable.pairs - self.covered - self._aside
        suspects = self._suspects()
        if around := cover(space.without(map(rule_against, suspects)), wanted):
            return around
        return [choice for suspect in suspects for choice in self._trials(space, wanted, suspect, suspects)]

    def _trials(
        self, space: Space, wanted: frozenset[Pair], suspect: Suspect, suspects: Sequence[Suspect]
    ) -> list[Choice]:
        others = [other for other in suspects if other != suspect]
        its_own = [each for each in self._failed if not any(map(each.holds, (*others, *self.at_fault)))]
        tries = Counter(pair for each in its_own for pair in pairs_of(each.choice))
        most = 1 if suspect in self._blamed else _TRIES
        return cover(space.without(map(rule_against, others)), (p for p in wanted if tries[p] < most))

    def _suspects(self) -> list[Suspect]:
        """Return the values that a diagnosis names; then whatever the most unexplained failures share."""
        found = sorted(self._blamed - self.at_fault, key=sorted)
        unexplained = [each for each in self._failed if not any(map(each.holds, (*found, *self.at_fault)))]
        while shared := Counter(suspect for each in unexplained for suspect in self._doubtful(each)):
            found.append(min(shared, key=lambda suspect: (-shared[suspect], len(suspect), sorted(suspect))))
            unexplained = [each for each in unexplained if not each.holds(found[-1])]
        return found

    def _doubtful(self, failed: Failed) -> set[Suspect]:
        parts = (*pairs_of(failed.choice), *([value] for value in failed.choice.items()))
        return set(map(frozenset, parts)) - self._cleared

    def _named_by(self, failed: Failed) -> set[Suspect]:
        named = (frozenset(v for v in failed.choice.items() if v[0] in names) for names in failed.blamed)
        return {suspect for suspect in named if 0 < len(suspect) <= 2} - self._cleared


@dataclass(frozen=True)
class Coverage:
    pairs: int  # of versions that the matrix allows together
    covered: int  # in a good stack
    failed: int  # only in stacks that failed
    unresolvable: int
    untested: int
    percent: float
    stacks_not_started: int = 0  # within the budget

    def __str__(self) -> str:
        rest = {
            "only in failed stacks": self.failed,
            "unresolvable": self.unresolvable,
            "untested": self.untested,
        }
        detail = "".join(f"; {count} {words}" for words, count in rest.items() if count)
        share = f"{self.covered} of {self.pairs} pairs of versions ({self.percent:g}%)"
        left = f" Stacks that the budget left for the next run: {self.stacks_not_started}."
        return f"Coverage: {share} are in a good stack{detail}.{left if self.stacks_not_started else ''}"


def coverage(space: Space, pairs: frozenset[Pair], outcomes: Outcomes) -> Coverage:
    """Count these pairs of the space. An axis with one version adds none, unless there would be no others."""
    pairs = frozenset(p for p in pairs if all(len(space.axes[axis]) > 1 for axis, _ in p)) or pairs
    known = PairEvidence(space, outcomes)
    missing = pairs - known.covered
    possible = {pair for pair in missing if known.resolvable.can_complete(dict(pair))}
    ran = [each.choice for each in outcomes.failed]
    ran = [choice for choice in ran if not any(breaks(choice, rule) for rule in outcomes.refused)]
    failed = len(possible & {pair for choice in ran for pair in pairs_of(choice)})
    covered = len(pairs) - len(missing)
    percent = 1000 * covered // len(pairs) / 10 if pairs else 0
    return Coverage(len(pairs), covered, failed, len(missing - possible), len(possible) - failed, percent)

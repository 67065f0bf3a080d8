"""The choices of one value on each axis that no rule excludes, and the pairs that can occur in them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from compat.errors import InputError

_STEP_LIMIT = 20_000  # of one search, which rules can make exponential
_LISTING_LIMIT = 300_000  # steps, of listing every choice
_ENTANGLED = "the [[exclude]] entries are too entangled to plan under. Write fewer of them."

Choice = Mapping[str, str]
Value = tuple[str, str]  # axis, version
Pair = tuple[Value, Value]  # sorted
# Excludes every choice that has one of these values on each of these axes.
Rule = Mapping[str, frozenset[str]]


def pairs_of(choice: Choice) -> set[Pair]:
    """Return a choice's pairs. A lone axis pairs with itself, so that each of its values is still wanted."""
    values = sorted(choice.items())
    return set(itertools.combinations(values * 2 if len(values) == 1 else values, 2))


def rule_against(values: Iterable[Value]) -> Rule:
    return {axis: frozenset([version]) for axis, version in values}


def breaks(choice: Choice, rule: Rule) -> bool:
    return all(choice.get(axis) in versions for axis, versions in rule.items())


class Space:
    def __init__(self, axes: Mapping[str, Sequence[str]], rules: Iterable[Rule] = ()) -> None:
        self.axes = axes
        self.rules = [rule for rule in rules if all(rule.values())]
        self._bound = {axis for rule in self.rules for axis in rule}
        self._against: dict[Value, list[Rule]] = {}
        for rule in self.rules:
            for value in ((axis, version) for axis in rule for version in rule[axis]):
                self._against.setdefault(value, []).append(rule)
        self._answers: dict[frozenset[Value], bool] = {}

    def without(self, rules: Iterable[Rule]) -> "Space":
        return Space(self.axes, [*self.rules, *rules])

    def holds(self, choice: Choice) -> bool:
        is_on_axes = choice.keys() == self.axes.keys() and all(v in self.axes[a] for a, v in choice.items())
        return is_on_axes and not any(breaks(choice, rule) for rule in self.rules)

    def allows(self, choice: Choice, axis: str) -> bool:
        """Tell whether a choice breaks none of the rules that name its value on `axis`."""
        return not any(breaks(choice, rule) for rule in self._against.get((axis, choice[axis]), ()))

    def can_complete(self, partial: Choice) -> bool:
        fixed = frozenset(value for value in partial.items() if value[0] in self._bound)
        if fixed not in self._answers:
            domains = {axis: frozenset(versions) for axis, versions in self.axes.items()}
            self._answers[fixed] = _is_solvable(domains | dict(rule_against(fixed)), self.rules)
        return self._answers[fixed]

    def choices(self) -> Iterator[Choice]:
        """Return every allowed choice. The axes that rules name are decided first, so that dead ends come early."""
        names = sorted(self.axes, key=lambda axis: (len(self.axes[axis]) > 1, axis not in self._bound))
        pending: list[Choice] = [{}] if all(self.rules) else []
        for _ in range(_LISTING_LIMIT):
            if not pending:
                return
            choice = pending.pop()
            if len(choice) == len(names):
                yield choice
                continue
            axis = names[len(choice)]
            longer = ({**choice, axis: value} for value in self.axes[axis])
            pending += (each for each in longer if self.allows(each, axis))
        raise InputError(_ENTANGLED)

    @cached_property
    def pairs(self) -> frozenset[Pair]:
        """The pairs that can occur. Several rules together may make one impossible."""
        values = [[(axis, version) for version in self.axes[axis]] for axis in sorted(self.axes)]
        found = (pair for two in itertools.combinations(values, 2) for pair in itertools.product(*two))
        if len(values) == 1:
            found = ((value, value) for value in values[0])
        return frozenset(pair for pair in found if self.can_complete(dict(pair)))


def _is_solvable(domains: dict[str, frozenset[str]], rules: Sequence[Rule]) -> bool:
    """Search for an allowed choice. Branch on the shortest rule: one of its axes must take another value."""
    pending = [(domains, rules)] if all(domains.values()) else []
    for _ in range(_STEP_LIMIT):
        if not pending:
            return False
        domains, rules = pending.pop()
        alive = [rule for rule in rules if not any(domains[a].isdisjoint(v) for a, v in rule.items())]
        if not alive:
            return True
        exits = ([(a, v) for a, v in rule.items() if not domains[a] <= v] for rule in alive)
        for axis, versions in min(exits, key=len):
            pending.append((domains | {axis: domains[axis] - versions}, alive))
            domains = domains | {axis: domains[axis] & versions}
    raise InputError(_ENTANGLED)

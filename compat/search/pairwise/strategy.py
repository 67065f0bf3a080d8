"""Tests stacks round after round, those that cover the most pairs first, for as long as the budget lasts."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import chain

from compat.errors import MachineError
from compat.locking.resolvers import Unresolvable
from compat.planning.expansion import Grid
from compat.planning.forms import DEFAULT
from compat.planning.pairwise import by_gain
from compat.planning.space import Choice, Pair, Rule, Space, breaks, pairs_of, rule_against
from compat.planning.stack import Stack
from compat.running.asynchrony import Budget
from compat.running.cost import cost
from compat.running.engine import Tested
from compat.running.run import Result, Run
from compat.search.pairwise.rounds import Coverage, Failed, Outcomes, PairEvidence, coverage

_OF_TORCH = ("cuda", "nccl")  # axes that a stack leaves out where they are "default"


@dataclass(frozen=True)
class Pairwise:
    """A grid whose stacks may be chosen in the light of results."""

    space: Space
    grid: Grid  # gives a choice its extras and its date
    included: Sequence[Stack]


@dataclass
class ByCoverage:
    """Tests a matrix with `strategy = "pairwise"`, or without `pairwise` a fixed plan that `--budget` may cut short."""

    run: Run
    stacks: Sequence[Stack]  # of the fixed plan
    pairwise: Pairwise | None

    def __post_init__(self) -> None:
        self._space = self.pairwise.space if self.pairwise else _space_around(self.stacks)
        self._settled: dict[str, Tested] = {}  # tested now, or earlier with results that still hold
        self._stale: list[Tested] = []  # tested earlier, and due again
        self._refused_part = cache(self._find_refused_part)

    async def test(self, budget: Budget) -> Result:
        """Test the rounds. A stack that the budget did not reach keeps the row that it had."""
        run = self.run
        planned: dict[str, Stack] = {}
        tested: dict[str, Tested] = {}

        async def test(stack: Stack) -> None:
            tested[stack.id] = await run.engine.test_and_count(stack)
            if self._counts(stack):
                self._settled[stack.id] = tested[stack.id]

        stacks = await asyncio.to_thread(self._first_round)
        run.progress.say(str(cost(stacks, run.checklist)))
        while stacks:
            run.engine.announce(stacks)
            planned |= {stack.id: stack for stack in stacks}
            run.progress.expect(stacks)
            if budget.is_limited:  # starting more stacks than the executor can serve would only overrun it
                await budget.spend(self._most_telling_first(stacks), test, run.width)
            else:
                await budget.spend(stacks, test, len(stacks))
            if budget.is_spent or not self.pairwise:
                break
            more = await asyncio.to_thread(self._next_round, self.pairwise.grid)
            if stacks := [stack for stack in more if stack.id not in planned]:
                run.progress.say(f"{len(stacks)} more stacks, for the pairs that failed stacks left open.")
        left = len(planned.keys() - tested.keys() - self._settled.keys())
        covered = replace(await asyncio.to_thread(self._measure), stacks_not_started=left)
        found = [tested.get(name) or run.engine.as_recorded(stack) for name, stack in planned.items()]
        return Result(found, {"coverage": asdict(covered)}, str(covered) if covered.pairs else None)

    def still_to_run(self) -> list[Stack]:
        stacks, included = self._first_round(), self.pairwise.included if self.pairwise else ()
        self.run.progress.say(f"From the records in {self.run.store.folder}. {self._measure()}")
        return [stack for stack in stacks if stack in included or stack.id not in self._settled]

    def _first_round(self) -> list[Stack]:
        """Read the records, and plan. Settled stacks come along: they cost only a look at their locks."""
        engine, ids = self.run.engine, {stack.id for stack in self.stacks}
        for record in engine.latest(engine.is_comparable):
            if self._counts(stack := record.as_stack()) and (self.pairwise or stack.id in ids):
                earlier = engine.tested(stack, record)
                # With "latest", a stack may have another lock by now.
                is_final = earlier.row["status"] != "untested" and record.as_of != "latest"
                if is_final and engine.has_results(record, None):
                    self._settled[stack.id] = earlier
                elif self._space.holds(self._choice(stack)):
                    self._stale.append(earlier)
        if not self.pairwise:
            return list(self.stacks)
        # Stacks that were planned before are preferred to new ones, since their records may still serve.
        again, missing = [], self._missing_pairs()
        for status in ("good", "untested"):
            group = [each for each in self._stale if each.row["status"] == status]
            choices = [self._choice(each.stack) for each in group]
            again += [group[place] for place, gain in by_gain(choices, missing) if gain]
            missing = missing.difference(*map(pairs_of, choices))
        again += [each for each in self._stale if each.row["status"] not in ("good", "untested")]
        new = self._next_round(self.pairwise.grid, again)
        again += [each for each in self._settled.values() if self._space.holds(self._choice(each.stack))]
        stacks = (*new, *(each.stack for each in again), *self.pairwise.included)
        return list({stack.id: stack for stack in stacks}.values())

    def _next_round(self, grid: Grid, also: Iterable[Tested] = ()) -> list[Stack]:
        choices = PairEvidence(self._space, self._outcomes(also)).next_choices()
        return list(dict.fromkeys(map(grid.stack, choices)))

    def _most_telling_first(self, stacks: Sequence[Stack]) -> list[Stack]:
        """Put required stacks first, then those that add the most pairs, and last those that are settled."""
        rest = [stack for stack in stacks if not stack.required and stack.id not in self._settled]
        order = by_gain(list(map(self._choice, rest)), self._missing_pairs())
        required = [stack for stack in stacks if stack.required]
        return list(dict.fromkeys([*required, *(rest[place] for place, _ in order), *stacks]))

    def _measure(self) -> Coverage:
        return coverage(self._space, self._pairs(), self._outcomes())

    def _outcomes(self, also: Iterable[Tested] = ()) -> Outcomes:
        outcomes = Outcomes()
        for each in sorted([*self._settled.values(), *also], key=lambda each: each.stack.id):
            choice, status = self._choice(each.stack), each.row["status"]
            if status == "good":
                outcomes.good.append(choice)
            elif status == "untested":
                outcomes.aside.append(choice)
            else:
                failures = chain(*(result.get("failures", ()) for result in each.row["results"]))
                outcomes.failed.append(Failed(choice, [failure["packages"] for failure in failures]))
            is_explained = any(breaks(choice, rule) for rule in outcomes.refused)
            is_refused = self.pairwise and status == "unresolvable" and self._space.holds(choice)
            if is_refused and not is_explained and (rule := self._refused_part(each.stack)):
                outcomes.refused.append(rule)
        return outcomes

    def _find_refused_part(self, stack: Stack) -> Rule | None:
        """Leave out one axis after another, for as long as the rest is refused. None if that shows nothing."""
        # With "release", fewer versions have an earlier date, which could be a reason of its own to refuse them.
        kept, as_of = stack.axes, "latest" if stack.as_of == "release" else stack.as_of

        def resolves(axes: dict[str, str]) -> bool:
            with suppress(Unresolvable):
                return bool(self.run.packages.lock(Stack.of(axes, stack.extra, as_of, base=stack.base)))
            return False

        with suppress(MachineError):
            if not resolves(kept):
                for axis in sorted(kept.keys() - {"python"}, key=lambda axis: (axis not in _OF_TORCH, axis)):
                    rest = {other: version for other, version in kept.items() if other != axis}
                    if not (axis == "torch" and kept.keys() & _OF_TORCH) and not resolves(rest):
                        kept = rest
                return rule_against(kept.items())
        return None

    def _pairs(self) -> frozenset[Pair]:
        if self.pairwise:
            return self._space.pairs
        return frozenset(pair for stack in self.stacks for pair in pairs_of(self._choice(stack)))

    def _missing_pairs(self) -> frozenset[Pair]:
        good = (each.stack for each in self._settled.values() if each.row["status"] == "good")
        return self._pairs().difference(*(pairs_of(self._choice(stack)) for stack in good))

    def _choice(self, stack: Stack) -> Choice:
        return {axis: DEFAULT for axis in self._space.axes if axis in _OF_TORCH} | stack.axes

    def _counts(self, stack: Stack) -> bool:
        """Tell whether it has the grid's extras, date and base, which an [[include]] need not have."""
        plain = self.pairwise.grid.stack(stack.axes) if self.pairwise else stack
        return (stack.extra, stack.as_of, stack.base) == (plain.extra, plain.as_of, plain.base)


def _space_around(stacks: Sequence[Stack]) -> Space:
    axes: dict[str, dict[str, None]] = {}
    for stack in stacks:
        for axis, version in stack.choices:
            axes.setdefault(axis, {})[version] = None
    for axis in axes.keys() & _OF_TORCH:
        if any(axis not in stack.axes for stack in stacks):
            axes[axis][DEFAULT] = None
    return Space({axis: list(versions) for axis, versions in axes.items()})

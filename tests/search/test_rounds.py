import itertools
import random

import pytest

from compat.planning.space import Space, pairs_of, rule_against
from compat.search.pairwise.rounds import Failed, Outcomes, PairEvidence, coverage


def space_of(*sizes):
    return Space(
        {"python": ["3.11"]} | {f"p{n}": [str(v) for v in range(size)] for n, size in enumerate(sizes)}
    )


def play(space, faults, *, named=False):
    """Each fault is a set of values that fail together."""
    outcomes, ran = Outcomes(), []
    while choices := PairEvidence(space, outcomes).next_choices():
        assert not any(choice in ran for choice in choices)
        ran += choices
        for choice in choices:
            if met := [fault for fault in faults if fault.items() <= choice.items()]:
                outcomes.failed.append(Failed(choice, [list(met[0])] if named else []))
            else:
                outcomes.good.append(choice)
    return outcomes, ran


def covered(outcomes):
    return set().union(*map(pairs_of, outcomes.good))


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("seed", range(40))
def test_every_pair_that_can_work_ends_in_a_good_stack(seed, named):
    chance = random.Random(seed)
    space = space_of(*(chance.randint(3, 4) for _ in range(chance.randint(2, 5))))
    axes = list(space.axes)[1:]
    faults = [
        {axis: chance.choice(space.axes[axis]) for axis in chance.sample(axes, chance.choice([1, 2, 2]))}
        for _ in range(chance.randint(1, 3))
    ]
    outcomes, _ = play(space, faults, named=named)
    assert covered(outcomes) == space.without(rule_against(fault.items()) for fault in faults).pairs


def test_a_pair_that_the_diagnosis_names_is_never_tried_again():
    outcomes, _ = play(space_of(3, 3, 3, 3), [{"p0": "1", "p1": "2"}], named=True)
    assert len(outcomes.failed) == 1


def test_a_check_that_always_fails_does_not_end_in_the_full_grid():
    _, ran = play(space_of(4, 4, 4, 4, 4), [{}])
    assert len(ran) <= 50


def test_a_fault_of_three_versions_loses_no_pair():
    space = space_of(3, 3, 3)
    for values in itertools.product("012", repeat=3):
        outcomes, _ = play(space, [dict(zip(("p0", "p1", "p2"), values, strict=True))])
        assert covered(outcomes) == space.pairs


def test_coverage_tells_good_failed_unresolvable_and_untested_apart():
    space = space_of(2, 2)
    good, failed, refused = ({"python": "3.11", "p0": a, "p1": b} for a, b in ("00", "01", "10"))
    outcomes = Outcomes([good], [Failed(failed), Failed(refused)], [rule_against(refused.items())])
    found = coverage(space, space.pairs, outcomes)
    assert (found.pairs, found.covered, found.failed, found.unresolvable, found.untested) == (4, 1, 1, 1, 1)
    assert found.percent == 25

import random

import pytest

from compat.planning.names import StackNames
from compat.planning.stack import Stack


def test_a_name_holds_only_what_tells_the_stacks_apart():
    stacks = [
        Stack.of({"torch": "2.6.0", "transformers": "4.51.3", "peft": peft}) for peft in ("0.17.1", "none")
    ]
    assert list(map(StackNames(stacks), stacks)) == ["peft 0.17.1", "no peft"]
    assert StackNames(stacks[:1])(stacks[0]) == "torch 2.6.0, transformers 4.51.3, peft 0.17.1"


def test_a_date_or_an_extra_is_named_where_nothing_else_differs():
    stacks = [Stack.of({"torch": "2.6.0"}, ["numpy<2"]), Stack.of({"torch": "2.6.0"}, as_of="2025-04-15")]
    assert list(map(StackNames(stacks), stacks)) == ["with numpy<2", "as of 2025-04-15"]


def test_a_shortened_name_keeps_the_packages_that_other_stacks_lack():
    shared = {"transformers": "4.51.3", "peft": "0.15.2", "accelerate": "1.6.0", "datasets": "3.5.0"}
    stacks = [
        Stack.of({"torch": "2.6.0", **shared}),
        Stack.of({"torch": "2.7.1", **shared, "lm-eval": "0.4.8"}),
        Stack.of({"torch": "2.8.0", "torchtune": "0.6.1"}),
    ]
    names = list(map(StackNames(stacks), stacks))
    assert names[1].startswith("torch 2.7.1, lm-eval 0.4.8")
    assert names[2] == "torch 2.8.0, torchtune 0.6.1"
    assert max(map(len, names)) <= 60


@pytest.mark.parametrize("seed", range(10))
def test_two_locks_never_share_a_name_and_a_name_never_changes(seed):
    rng, names, seen = random.Random(seed), StackNames(), {}
    for _ in range(6):
        stacks = [
            Stack.of(
                {
                    f"package-{n}": rng.choice(["1.0.0", "2.0.0"])
                    for n in rng.sample(range(8), rng.randint(1, 8))
                },
                as_of=rng.choice(["release", "latest"]),
            )
            for _ in range(rng.randint(1, 12))
        ]
        names.introduce(stacks[1:])
        for stack in [*stacks, *(stack for stack, _ in rng.sample(list(seen), min(3, len(seen))))]:
            lock = rng.choice(["a" * 16, "b" * 16])
            assert seen.setdefault((stack, lock), names(stack, lock)) == names(stack, lock)
    assert len(set(seen.values())) == len(seen)


def test_a_stack_of_a_later_round_is_told_from_its_namesake_by_a_package():
    def stack(transformers, deepspeed):
        return Stack.of({"torch": "2.6.0", "transformers": transformers, "deepspeed": deepspeed})

    names, given = StackNames(), []
    for deepspeed in ("0.18.2", "0.18.4"):
        stacks = [stack("5.0.0", deepspeed), stack("5.1.0", deepspeed)]
        names.introduce(stacks)
        given.append(names(stacks[0]))
    assert given == ["transformers 5.0.0", "transformers 5.0.0, deepspeed 0.18.4"]

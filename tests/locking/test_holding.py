"""Against a resolver that searches a small world exhaustively, and prefers the newest as real ones do."""

import itertools
import random

import pytest
from packaging.specifiers import SpecifierSet

from compat.locking.holding import hold
from compat.locking.lockfile import Lock
from compat.locking.resolvers import Unresolvable

NAMES, RELEASES = "abcd", range(1, 6)


@pytest.mark.parametrize("seed", range(40))
def test_no_pin_could_have_stayed_nearer(seed):
    chance = random.Random(seed)
    # Release n of the first needs at least floors[n - 1] of the second. All start at 1, and a moves.
    needs = {
        pair: [1, *sorted(chance.choices(RELEASES, k=4))]
        for pair in itertools.combinations(NAMES, 2)
        if chance.random() < 0.5
    }
    target = chance.choice(RELEASES)

    def works(world):
        return world["a"] == target and all(
            world[y] >= floors[world[x] - 1] for (x, y), floors in needs.items()
        )

    def resolve(specifiers):
        allowed = [
            [n for n in RELEASES[::-1] if str(n) in SpecifierSet(specifiers.get(name, ""))] for name in NAMES
        ]
        for world in filter(
            works, (dict(zip(NAMES, each, strict=True)) for each in itertools.product(*allowed))
        ):
            return Lock("\n".join(f"{name}=={n}" for name, n in world.items()))
        raise Unresolvable(" ".join(NAMES))  # bystanders too

    def between(name, start, end):
        return [str(n) for n in range(int(start) + 1, int(end))]

    found = {
        name: int(v) for name, v in hold(dict.fromkeys("bcd", "1"), "a", resolve, between).versions.items()
    }
    assert works(found)
    assert not any(works(found | {name: n}) for name in "bcd" for n in range(1, found[name]))

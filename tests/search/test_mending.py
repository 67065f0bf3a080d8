import asyncio
import random

import pytest

from compat.model.errors import error_of
from compat.search.repair import OutOfTries, PinSearch
from compat.search.trials import Fault


class Simulated:
    """Packages with releases from 1 to `last`. `judge` gives a failure's message and packages, or None."""

    fixed = frozenset(["app", "base"])

    def __init__(self, judge, names=("lib",), last=32, tries=12, refused=()):
        self.judge, self.most, self.refused = judge, tries, refused
        self.lock = dict.fromkeys(names, str(last))
        self.tried = set()

    async def versions(self, pins):
        return None if any(int(version) in self.refused for version in pins.values()) else self.lock | pins

    async def first_fault(self, pins):
        if pins and frozenset(pins.items()) not in self.tried:
            if len(self.tried) == self.most:
                raise OutOfTries
            self.tried.add(frozenset(pins.items()))
        found = self.judge({name: int(version) for name, version in (self.lock | pins).items()})
        return found and Fault("api-mismatch", found[0], found[0], found[1:])

    async def fault_at(self, pins, fault):
        return await self.first_fault(pins)

    async def releases(self, name, version):
        return [str(n) for n in range(int(version) - 1, 0, -1)], []

    def first_guess(self, name, fault):
        return None

    async def suspects(self, pins, fault):
        return list(self.lock)

    async def earlier_locks(self):
        yield {}

    def mend(self):
        return asyncio.run(PinSearch(self).best())


@pytest.mark.parametrize("newest", range(1, 32))
def test_the_newest_release_that_works_is_found_between_too_new_and_too_old(newest):
    def judge(v):
        return (
            ("new", "app", "lib")
            if v["lib"] > newest
            else ("old", "app", "lib")
            if v["lib"] < newest - 1
            else None
        )

    assert Simulated(judge).mend() == {"lib": str(newest)}


@pytest.mark.parametrize("seed", range(20))
def test_with_no_diagnosis_one_package_of_many_is_pinned(seed):
    chance = random.Random(seed)
    names = [f"p{n}" for n in range(20)]
    name, newest = chance.choice(names), chance.randint(23, 31)
    assert Simulated(lambda v: ("boom",) if v[name] > newest else None, names, tries=14).mend() == {
        name: str(newest)
    }


def test_releases_that_do_not_resolve_are_stepped_around():
    stack = Simulated(
        lambda v: ("boom", "app", "lib") if v["lib"] > 25 else None, refused=[*range(1, 20), 25, 31]
    )
    assert stack.mend() == {"lib": "24"}


def test_a_pin_that_a_later_one_makes_needless_is_dropped():
    def judge(v):
        if v["core"] > 2:
            return ("first", "app", "lib") if v["lib"] > 2 else ("second", "app", "core")
        return None

    assert Simulated(judge, ("lib", "core"), last=3).mend() == {"core": "2"}


def test_when_the_tries_run_out_the_best_pin_seen_to_work_stands():
    stack = Simulated(lambda v: ("boom", "app", "lib") if v["lib"] > 20 else None, tries=3)
    assert (stack.mend(), len(stack.tried)) == ({"lib": "16"}, 3)
    assert Simulated(lambda v: ("boom", "app", "lib"), tries=3).mend() is None


def test_a_fault_between_named_packages_costs_no_try():
    stack = Simulated(lambda v: ("boom", "app", "base"))
    assert (stack.mend(), stack.tried) == (None, set())


def test_a_failure_is_the_same_under_other_numbers_and_paths_but_not_other_names():
    assert error_of("lib 1.2.0 gave 0.31 at 0x7f3a (/a/b.py)") == error_of(
        "lib 2.0rc1 gave 7 at 0x11 (/c.py)"
    )
    assert error_of("pkg1 has no attribute 'x'") != error_of("pkg2 has no attribute 'x'")

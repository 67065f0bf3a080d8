import asyncio
import random

import pytest

from compat.errors import MachineError
from compat.rows.facts import Cell
from compat.search.bisect.culprits import find_culprits
from compat.search.trials import Fault

NAMES = [f"p{n}" for n in range(12)]


class Simulated:
    """`judge` takes the release number of each package, and gives a failure's message or None."""

    named = ()

    def __init__(self, judge, refuses=lambda numbers: False, blamed=(), touched=NAMES):
        self.judge, self.refuses, self.blamed, self.touched = judge, refuses, blamed, touched
        self.runs = {}

    async def mix(self, base, moves):
        point = {name: version for name, version in {**base, **moves}.items() if version}
        return None if self.refuses({name: int(v) for name, v in point.items()}) else point

    def between(self, name, start, end):
        step = 1 if int(start) < int(end) else -1
        return [str(n) for n in range(int(start) + step, int(end), step)]

    async def fault(self, point, check, like):
        message = self.judge({name: int(version) for name, version in point.items()})
        key = frozenset(point.items())
        self.runs[key] = max(self.runs.get(key, 1), 2 if message and not like else 1)
        return message and Fault("user-code", message, message, self.blamed)

    def touches(self, fault, name):
        return name in self.touched

    def search(self, good=1, bad=32):
        self.good, self.bad = (dict.fromkeys(NAMES, str(n)) for n in (good, bad))
        self.findings = asyncio.run(find_culprits(self, [Cell("use")]))
        return {(c.package, int(c.last_good), int(c.first_bad)) for c in self.findings.culprits}


@pytest.mark.parametrize("name", NAMES)
def test_one_culprit_among_12_packages_of_32_releases_takes_at_most_20_runs(name):
    for first in range(2, 33):
        mixes = Simulated(lambda v, first=first: "boom" if v[name] >= first else None)
        assert mixes.search() == {(name, first - 1, first)}
        assert sum(mixes.runs.values()) <= 20


@pytest.mark.parametrize("style", ["first hides the rest", "one message", "all are listed"])
@pytest.mark.parametrize("seed", range(15))
def test_independent_faults_are_all_found(seed, style):
    chance = random.Random(seed)
    faults = {name: chance.randint(2, 32) for name in chance.sample(NAMES, chance.randint(2, 3))}

    def judge(v):
        met = [name for name, first in faults.items() if v[name] >= first]
        return (
            " ".join({"first hides the rest": met[:1], "one message": ["boom"] * bool(met)}.get(style, met))
            or None
        )

    assert Simulated(judge).search() == {(name, first - 1, first) for name, first in faults.items()}


def test_a_fault_that_needs_two_packages_names_both():
    mixes = Simulated(lambda v: "boom" if v["p2"] >= 5 and v["p9"] >= 20 else None)
    assert mixes.search() == {("p2", 4, 5), ("p9", 19, 20)}
    assert {c.together_with for c in mixes.findings.culprits} == {("p2",), ("p9",)}


@pytest.mark.parametrize("seed", range(40))
def test_only_a_boundary_that_was_run_is_claimed_whatever_lies_between(seed):
    chance = random.Random(seed)
    line = [None, None, *chance.choices([None, "boom", "other", "refused"], k=30), "boom"]
    mixes = Simulated(lambda v: line[v["p4"]], refuses=lambda v: line[v["p4"]] == "refused")
    ((name, good, bad),) = mixes.search()
    assert (name, line[good], line[bad]) == ("p4", None, "boom")
    assert {str(good), str(bad)} <= {dict(point)["p4"] for point in mixes.runs}
    assert mixes.findings.culprits[0].not_judged == tuple(map(str, range(good + 1, bad)))


def test_a_package_that_only_lets_the_check_get_that_far_is_no_culprit():
    mixes = Simulated(lambda v: "mismatch" if v["p7"] > 10 > v["p1"] else "boom" if v["p7"] >= 25 else None)
    assert mixes.search() == {("p7", 24, 25)}


def test_a_downgrade_can_be_the_bad_direction():
    assert Simulated(lambda v: "boom" if v["p3"] < 9 else None).search(good=32, bad=1) == {("p3", 9, 8)}


def test_a_diagnosis_and_a_trace_save_runs_but_decide_nothing():
    def runs(**hints):
        mixes = Simulated(lambda v: "boom" if v["p5"] >= 9 else None, **hints)
        assert mixes.search() == {("p5", 8, 9)}
        return len(mixes.runs)

    assert max(runs(blamed=("p5",)), runs(touched=["p5"])) < runs() <= runs(blamed=("p0",), touched=["p1"])


@pytest.mark.parametrize("cause", ["disk-full", None])
def test_an_error_is_neither_good_nor_bad(cause):
    def judge(v):
        if v["p0"] == 9:
            raise MachineError("no luck", cause)
        return "boom" if v["p0"] > 9 else None

    mixes = Simulated(judge)
    if cause:
        with pytest.raises(MachineError):
            mixes.search()
    else:
        assert (mixes.search(), mixes.findings.is_complete) == ({("p0", 8, 10)}, False)


def test_a_release_that_fails_another_failing_check_is_not_called_the_last_good():
    class TwoChecks(Simulated):
        good, bad = {"p1": "10"}, {"p1": "20"}

        async def fault(self, point, check, like):
            n = int(point["p1"])
            message = "late" if n >= 18 else "early" if n >= 16 and check == Cell("train") else None
            return message and Fault("api-mismatch", message, message, ("app", "p1"))

    found = asyncio.run(find_culprits(TwoChecks(None), [Cell("imports"), Cell("train")]))
    assert [(c.last_good, c.first_bad, c.check) for c in found.culprits] == [("15", "16", "train")]
    assert "p1 18" in found.notes[0]


def test_a_package_that_breaks_its_user_anew_in_later_releases_is_blamed_from_the_first():
    def judge(v):
        return None if v["p3"] < 16 else "lacks a name" if v["p3"] < 18 else "lacks a module"

    assert Simulated(judge, blamed=("p0", "p3")).search() == {("p3", 15, 16)}
    assert Simulated(judge).search() == {
        ("p3", 15, 18)
    }  # with no diagnosis, nothing says that they are one fault

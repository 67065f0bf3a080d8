import argparse
import itertools
import json

import pytest

from compat.cli.arguments import duration
from tests.search.toys import module, with_check

NAMES = ("aa", "bb", "cc")
AXES = "[axes]\n" + "".join(f'{name} = ["1.0.0", "2.0.0"]\n' for name in NAMES)
PAIRWISE = f'strategy = "pairwise"\n{AXES}'


def pairs(entries):
    return {
        pair
        for each in entries
        for pair in itertools.combinations([n + each["versions"][n][0] for n in NAMES], 2)
    }


def good(rows):
    return [row for row in rows if row["status"] == "good"]


@pytest.fixture
def toys(project):
    for name, version in itertools.product(NAMES, ("1.0.0", "2.0.0")):
        project.wheel(name, version)
    return project


def test_broken_and_unresolvable_stacks_lose_no_other_pair_and_a_rerun_runs_nothing(toys):
    toys.wheel("aa", "2.0.0", **module("aa", "__version__ = '2.0.0'", requires=["cc>=2"]))
    with_check(toys, PAIRWISE, "import aa, bb\nassert (aa.__version__, bb.__version__) != ('1.0.0', '1.0.0')")
    first = toys.json("run")
    assert len(pairs(good(first["rows"]))) == 9
    assert pairs(good(first["rows"])).isdisjoint({("aa2", "cc1"), ("aa1", "bb1"), ("bb1", "cc1")})
    assert (first["coverage"]["pairs"], first["coverage"]["covered"], first["coverage"]["unresolvable"]) == (
        12,
        9,
        1,
    )
    second = toys.json("run")
    assert (second["ran"], second["rows"], second["coverage"]) == (0, first["rows"], first["coverage"])
    assert toys.json("plan")["stacks"] == []


def test_earlier_records_count_until_the_check_changes(toys):
    with_check(toys, AXES, "pass")
    plain = toys.json("run", "--only", "aa==1.0.0")["rows"]
    with_check(toys, PAIRWISE, "pass")
    planned = toys.json("plan")["stacks"]
    assert (len(planned), len(pairs([*plain, *planned]))) == (2, 12)
    assert toys.json("plan", "--only", planned[0]["id"])["stacks"] == planned[:1]
    with_check(toys, PAIRWISE, "print('changed')")
    assert len(pairs(toys.json("plan")["stacks"])) == 12


def test_a_shard_runs_only_its_own_stacks_even_if_they_break(toys):
    with_check(toys, PAIRWISE, "import absent_module")
    plan = toys.json("plan")
    assert (len(plan["stacks"]), len(pairs(plan["stacks"]))) == (4, 12)
    toys.write("plan.json", json.dumps(plan))
    toys.compat("run", "--plan", "plan.json", "--shard", "1/2")
    assert sorted(row["status"] for row in toys.rows()) == ["broken", "broken", "untested", "untested"]


def test_a_budget_starts_no_stack_after_its_end_and_the_next_run_goes_on(toys):
    with_check(toys, AXES, "import aa, bb, cc, time; time.sleep(1)")
    first = toys.json("run", "--budget", "1s", "--jobs", "1")
    assert sorted(row["status"] for row in first["rows"]) == ["good"] + ["untested"] * 7
    assert (first["coverage"]["covered"], first["coverage"]["stacks_not_started"]) == (3, 7)
    assert "Coverage: 6 of 12 pairs" in toys.compat("run", "--budget", "1s", "--jobs", "1").stdout


@pytest.mark.parametrize(("text", "seconds"), [("2h", 7200), ("90m", 5400), ("45S", 45), ("1h 30m", 5400)])
def test_lengths_of_time(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "2", "0s", "-1h", "soon", "2hours", "1e9s"])
def test_what_is_no_length_of_time_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="2h, 90m"):
        duration(text)

import random
from collections import Counter
from pathlib import Path

import pytest

from compat.checks.catalog import specs
from compat.planning.matrix import Limits, OwnCheck
from compat.running.check import Check
from compat.running.workload import prepare
from compat.search.frontier.planner import Planner, by_torch
from compat.search.frontier.survey import PairSetup, Survey, months_of, setups_for
from tests.search.frontier.worlds import SHAPES, World, band, two, versions


def near(x, y):
    return abs(x - y) <= 4


def ran(rows):
    return [tuple(v for _, v in sorted(row["versions"].items())) for row in rows]


@pytest.mark.parametrize("shape", SHAPES)
def test_200_runs_answer_for_40_by_40_releases(shape):
    world = two(works := band(shape, 100))
    answered, right = world.score(world.explore(most=200), works)
    assert answered >= 0.95
    assert right >= 0.98


def test_a_boundary_inside_a_series_has_a_run_on_both_sides():
    world = two(lambda x, y: not (x >= 61 and y <= 37), patches=5, count=100)
    rows = world.explore()
    status = {(row["versions"]["aa"], row["versions"]["bb"]): row["status"] for row in rows}
    assert status["1.12.1", "1.7.2"] == "broken"
    assert any(aa == "1.12.0" and status[aa, bb] == "good" for aa, bb in status if bb in versions(38, 5))
    assert world.score(rows, lambda x, y: not (x >= 61 and y <= 37)) == (1, 1)
    assert len(rows) < 250  # of 10,000. Each of the 200 releases is run


def test_every_series_is_run_so_one_that_is_bad_with_everything_is_found():
    world = two(works := lambda x, y: x // 2 != 31 and y != 99, patches=2, count=120)
    rows = world.explore()
    for name in ("aa", "bb"):
        assert len({row["versions"][name].split(".")[1] for row in rows}) == 60
    assert world.score(rows, works)[1] > 0.99


def test_releases_that_go_bad_and_good_again_with_some_partners():
    world = two(works := lambda x, y: not (10 <= x <= 12 and y <= 14), count=24)
    answered, right = world.score(world.explore(), works)
    assert answered > 0.95
    assert right > 0.98


def test_each_part_has_its_own_boundary():
    def judge(x, y):
        return {"train": "pass" if near(x, y) else "fail", "resume": "pass" if -2 <= x - y <= 4 else "fail"}

    world = World(dict.fromkeys(("aa", "bb"), versions(20)), judge)
    rows = world.explore()
    assert world.score(rows, near, parts=["use/train"]) == (1, 1)
    assert world.score(rows, lambda x, y: -2 <= x - y <= 4) == (1, 1)


@pytest.mark.parametrize("is_diagnosed", [True, False])
def test_a_failure_is_held_against_its_own_pair_and_stacks_serve_many_pairs(is_diagnosed):
    def judge(a, b, c, d):
        faults = [("aa", "bb")] * (a >= 12 and b < 8) + [("cc", "dd")] * (d >= 9 and c < 6)
        return ("fail", faults[0] if is_diagnosed else ()) if faults else "pass"

    world = World(dict.fromkeys(("aa", "bb", "cc", "dd"), versions(16)), judge)
    rows = world.explore()
    assert world.score(rows, lambda a, b: not (a >= 12 and b < 8)) == (1, 1)
    assert world.score(rows, lambda c, d: not (d >= 9 and c < 6), ("cc", "dd")) == (1, 1)
    assert world.score(rows, lambda a, c: True, ("aa", "cc")) == (1, 1)
    assert len(rows) < 350  # for six maps of 256 pairs


@pytest.mark.parametrize("outcome", ["error", "flaky", "skipped"])
def test_what_gives_no_verdict_is_no_evidence_and_is_not_searched_through(outcome):
    world = World(dict.fromkeys(("aa", "bb"), versions(24)), lambda x, y: "pass" if x - y < 6 else outcome)
    rows = world.explore()
    ((_, shares),) = Planner(world.survey(), rows).coverage()
    assert shares["b"] == 0
    assert shares["g"] > 360  # of 405
    assert len(rows) < 130


@pytest.mark.parametrize("outcome", ["error", "skipped", "fail", "unresolvable"])
def test_it_gives_up_on_packages_that_never_pass(outcome):
    assert len(World(dict.fromkeys(("aa", "bb"), versions()), lambda x, y: outcome).explore()) < 45


@pytest.mark.parametrize("seed", range(8))
def test_it_ends_and_repeats_no_stack_whatever_the_results(seed):
    def judge(*numbers):
        outcomes = ["pass"] * 4 + ["fail", "error", "flaky", "skipped", "unresolvable"]
        return random.Random(f"{seed}{numbers}").choice(outcomes)

    rows = World(dict.fromkeys(("aa", "bb", "cc")[: 2 + seed % 2], versions(6, 2)), judge).explore()
    assert max(Counter(ran(rows)).values()) == 1


def test_refusals_are_evidence():
    world = World(
        dict.fromkeys(("aa", "bb"), versions(20)), lambda x, y: "pass" if near(x, y) else "unresolvable"
    )
    assert world.score(world.explore(), near) == (1, 1)


def test_the_plan_depends_only_on_which_rows_there_are():
    world = two(band("plain", 0))
    rows = world.explore(most=70)
    assert (
        Planner(world.survey(), rows).next_stacks() == Planner(world.survey(), rows[::-1]).next_stacks() != []
    )


def test_a_new_release_takes_a_few_runs_all_of_it():
    rows = two(near, count=20).explore()
    later = World({"aa": versions(21), "bb": versions(20)}, lambda x, y: "pass" if near(x, y) else "fail")
    new = later.explore(rows)[len(rows) :]
    assert {row["versions"]["aa"] for row in new} == {"1.20.0"}
    assert len(new) <= 4
    assert later.score(rows + new, near) == (1, 1)


def test_an_excluded_stack_is_never_run():
    world = two(near, count=16)
    world.rules = [{"aa": frozenset(versions(16)[8:]), "bb": frozenset(versions(7))}]
    assert not [
        pins for pins in ran(world.explore()) if pins[0] in versions(16)[8:] and pins[1] in versions(7)
    ]


def test_the_first_stacks_are_the_releases_of_a_month_with_the_last_torch_of_its_series():
    uploads = {
        "torch": {"2.0.0": "2024-01-05", "2.0.1": "2024-08-01", "2.1.0": "2024-09-30"},
        "peft": {"0.1.0": "2024-01-31", "0.2.0": "2024-05-01", "0.3.0": "2024-06-01"},
    }
    survey = Survey(months_of(uploads), [PairSetup(("torch", "peft"), ("torch", "peft"), ())])
    months = [tuple(month.values()) for month in survey.calendar]
    assert months == [
        ("2.1.0", "0.3.0"),
        *[("2.0.1", "0.3.0")] * 3,
        ("2.0.1", "0.2.0"),
        *[("2.0.1", "0.1.0")] * 4,
    ]
    assert Planner(survey, []).next_stacks()[0] == {"torch": "2.1.0", "peft": "0.3.0"}


def test_stacks_are_grouped_by_torch_build():
    stacks = [{"torch": torch, "aa": str(n)} for n, torch in enumerate("2121")]
    assert [pins["aa"] for pins in by_torch(stacks)] == ["0", "2", "1", "3"]
    assert [pins["aa"] for pins in by_torch(stacks, earlier=stacks)] == ["1", "3", "0", "2"]


def test_a_pair_without_torch_is_mapped_on_a_few_torch_builds():
    world = World(
        dict.fromkeys(("aa", "bb", "torch"), versions(16)), lambda x, y, _: "pass" if near(x, y) else "fail"
    )
    survey = world.survey()
    world.survey = lambda: Survey(survey.months, survey.setups[:1])
    rows = world.explore()
    assert len({row["versions"]["torch"] for row in rows}) == 4
    assert world.score(rows, near)[1] == 1


def test_a_pair_gets_only_the_checks_that_it_can_affect_and_the_packages_that_they_use(tmp_path):
    workload = prepare(None, (), None, base=tmp_path, store=tmp_path)
    checks = [Check.built_in(spec, spec.parts, Limits(), workload) for spec in specs().values()]
    checks = [check for check in checks if not specs()[check.name].only_when_listed]
    core = {"torch", "transformers", "peft"}
    expected = {
        ("torch", "peft"): (core, "finetune"),
        ("transformers", "trl"): ({*core, "trl"}, "trl"),
        ("peft", "trl"): ({*core, "trl"}, "trl"),
        ("torchtune", "torchao"): ({"torch", "torchtune", "torchao"}, "torchtune"),
        ("transformers", "torchao"): ({*core, "torchao"}, "finetune", "imports"),
        ("torch", "numpy"): ({"torch", "numpy"}, "distributed", "imports"),
        ("torch", "bitsandbytes"): ({*core, "bitsandbytes"}, "qlora", "imports"),
        ("transformers", "bitsandbytes"): ({*core, "bitsandbytes"}, "qlora"),
    }
    axes = {name for pair in expected for name in pair}
    found = {m.pair: (set(m.packages), m.checks) for m in setups_for(list(expected), axes, checks)}
    assert found == {pair: (names, tuple(checks)) for pair, (names, *checks) in expected.items()}
    own = Check.own(OwnCheck("mine", ("true",)), Limits(), Path())
    (setup,) = setups_for([("torch", "peft")], axes, [*checks, own])
    assert (set(setup.packages), setup.checks) == (axes, ("finetune", "mine"))


def test_a_release_that_never_passes_does_not_stall_the_rest():
    def judge(a, b, c):
        return "fail" if b == 7 or abs(a - b) > 4 else "pass"

    world = World(dict.fromkeys(("aa", "bb", "cc"), versions(12)), judge)
    rows = world.explore()
    assert sum(row["axes"]["bb"] == "1.7.0" for row in rows) <= 5
    answered, right = world.score(rows, lambda a, b: judge(a, b, 0) == "pass")
    assert answered > 0.9
    assert right > 0.98


def test_rows_of_an_earlier_version_of_a_check_are_evidence_and_are_not_run_again():
    world = two(near, count=16)
    rows = world.explore()
    assert len(Planner(world.survey(), rows, outdated={row["id"] for row in rows}).next_stacks()) == 0

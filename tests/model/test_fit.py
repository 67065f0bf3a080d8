import random

import pytest

from compat.model.fit import fit
from compat.model.predict import Model
from tests.advice.world import World, fault, survey

REMOVED = fault("eval", "lm-eval", "transformers", reason="no AutoModelForVision2Seq")


def derive(rows, pins):
    return fit(rows, pins)[0]


def conditions(world):
    return [each["when"] for known in derive(world.rows, world.pins) for each in (known, *known["also"])]


def test_a_statement_spans_the_failures_of_the_diagnosed_packages():
    world = World()
    world.add("torch==2.6.0 lm-eval==0.4.9.2 transformers==4.57.6")
    world.add("torch==2.6.0 lm-eval==0.4.9.2 transformers==5.0.0", REMOVED)
    world.add("torch==2.9.1 lm-eval==0.4.9.2 transformers==5.27.1", REMOVED)
    (statement,) = derive(world.rows, world.pins)
    assert statement["text"] == "lm-eval 0.4.9.2 with transformers 5.0.0 to 5.27.1: no AutoModelForVision2Seq"
    assert statement["stacks"] == ["stack-1", "stack-2"]


def test_a_pass_between_failures_splits_the_statement_and_another_failure_does_not():
    world = World()
    for version in ("5.0.0", "5.2.0"):
        world.add(f"lm-eval==0.4.8 transformers=={version}", REMOVED)
    world.add("lm-eval==0.4.8 transformers==5.1.0", fault("eval", "lm-eval", "datasets"))
    assert conditions(world)[0]["transformers"] == ["5.0.0", "5.2.0"]
    world.add("lm-eval==0.4.8 transformers==5.1.1", fault("finetune", "transformers"))
    (known,) = (each for each in derive(world.rows, world.pins) if "Vision" in each["text"])
    spans = [each["when"]["transformers"] for each in (known, *known["also"])]
    assert spans == [["5.0.0", "5.0.0"], ["5.2.0", "5.2.0"]]


def test_two_faults_of_one_stack_get_a_statement_each():
    world = World()
    tune = fault("torchtune", "torchtune", "torchao")
    world.add("lm-eval==0.4.8 transformers==5.0.0 torchtune==0.6.1 torchao==0.18.0", REMOVED, tune)
    assert sorted(map(list, conditions(world))) == [["lm-eval", "transformers"], ["torchtune", "torchao"]]


def test_a_package_that_nobody_named_can_be_the_culprit():
    world = World()
    for torch in ("2.4.1", "2.6.0"):
        world.add(f"torch=={torch}", locked="numpy==1.26.4 tqdm==4.1")
        world.add(f"torch=={torch}", locked="numpy==1.26.4 tqdm==4.2")
        world.add(f"torch=={torch}", fault("imports"), locked="numpy==2.0.0 tqdm==4.2")
    assert conditions(world) == [{"numpy": ["2.0.0", "2.0.0"]}]


def test_a_missing_package_is_a_condition():
    world = World()
    world.add("torchtune==0.6.1 torchao==0.10.0")
    world.add("torchtune==0.6.1", fault("torchtune", "torchtune", "torchao", cause="missing-dependency"))
    assert derive(world.rows, world.pins)[0]["text"].startswith("torchtune 0.6.1 without torchao:")


def test_one_failure_without_a_diagnosis_is_a_guess_and_predicts_nothing():
    world = World()
    world.add("torch==2.4.1 transformers==4.44.2")
    world.add("torch==2.6.0 transformers==5.0.0", fault("finetune"))
    breaks, evidence = fit(world.rows, world.pins)
    assert [each["is_guess"] for each in breaks] == [True]
    stack = {"torch": "2.4.1", "transformers": "5.0.0"}
    assert Model(breaks, evidence).predict(stack, ["finetune"]) == {"finetune": "unknown"}


def test_the_machine_and_contradicted_failures_explain_nothing():
    world = World()
    world.add("torch==2.16.0", fault("imports", cause="driver-too-old"), device="cuda")
    world.add("torch==2.9.1", fault("imports", cause="disk-full"), status="untested")["results"][0][
        "outcome"
    ] = "error"
    world.add("torch==2.6.0", fault("imports"))
    world.add("torch==2.6.0")
    assert conditions(world) == []


@pytest.mark.parametrize("diagnosed", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_every_failure_is_explained_with_no_good_run_against_it(seed, diagnosed):
    world, _ = survey(seed, diagnosed=diagnosed)
    breaks, evidence = fit(world.rows, world.pins)
    model = Model(breaks, evidence)
    for row in world.rows:
        pins = {"torchtune": "none", "torchao": "none", **world.pins(row)}
        inside = [
            each for each in model.objections(pins, model.parts) if each.region and each.kind == "break"
        ]
        passed = {result["check"] for result in row["results"] if result["outcome"] == "pass"}
        assert passed.isdisjoint(each.part for each in inside)
        assert row["status"] == "good" or any(row["id"] in each["stacks"] for each in breaks)
    assert len(breaks) <= 14
    assert fit(random.Random(seed).sample(world.rows, len(world.rows)), world.pins) == (breaks, evidence)


def test_an_id_stays_as_the_range_grows():
    world = World()
    world.add("lm-eval==0.4.8 transformers==4.57.6")
    world.add("lm-eval==0.4.8 transformers==5.0.0", REMOVED)
    (before,) = derive(world.rows, world.pins)
    world.add("lm-eval==0.4.9 transformers==5.3.0", REMOVED)
    (after,) = derive(world.rows, world.pins)
    assert after["id"] == before["id"]
    assert after["when"] != before["when"]


def test_a_package_that_cannot_be_imported_stops_every_part_that_loads_it():
    world = World()
    for row in (world.add(f"torch==2.{minor}.0 transformers==5.0.0") for minor in (6, 7)):
        for result in row["results"]:
            result["used"] = ["torch"] if result["check"] == "distributed" else ["torch", "transformers"]
    broken = fault("imports", "transformers", "torch", part="transformers")
    world.add("torch==2.4.0 transformers==5.0.0", broken, checks=["imports"])
    (known,) = derive(world.rows, world.pins)
    assert known["checks"] == ["imports", "finetune"]


def test_a_family_that_fails_in_another_way_bounds_a_break_of_that_family():
    world = World()
    for version, reason in (("4.50.0", "no cache"), ("4.52.0", "no window"), ("4.54.0", "no cache")):
        row = world.add(f"transformers=={version}", fault("models", reason=reason), checks=["models"])
        row["results"][0]["part"] = "gemma2"
    assert all(when["transformers"][0] == when["transformers"][1] for when in conditions(world))


def test_a_pass_on_one_rank_does_not_clear_a_failure_on_two():
    world = World()
    world.add("transformers==5.1.0", checks=["finetune"])
    for version in ("5.0.0", "5.2.0"):
        row = world.add(f"transformers=={version}", fault("finetune", "transformers"), checks=["finetune"])
        row["results"][0]["ranks"] = 2
    assert conditions(world) == [{"transformers": ["5.0.0", "5.2.0"]}]


def test_results_of_an_earlier_version_of_a_check_stay_evidence():
    world = World()
    rows = [
        world.add("transformers==5.0.0"),
        world.add("transformers==5.1.0", fault("finetune", "transformers")),
    ]
    for result in (result for row in rows for result in row["results"]):
        result["earlier_version"] = True
    model = Model(*fit(world.rows, world.pins))
    outcomes = [model.predict({"transformers": version}, ["finetune"]) for version in ("5.0.0", "5.1.0")]
    assert outcomes == [{"finetune": "good"}, {"finetune": "broken"}]

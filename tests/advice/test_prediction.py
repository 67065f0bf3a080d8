import pytest

from compat.advice.answer import answer as answer_to
from compat.advice.question import ask
from compat.advice.tables import Tables
from compat.envfiles.listing import Listing
from tests.advice.world import fault, survey, true_faults


@pytest.mark.parametrize("diagnosed", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_most_unseen_stacks_are_predicted_and_rightly(seed, diagnosed, tmp_path):
    world, unseen = survey(seed, diagnosed=diagnosed)
    tables = Tables.load([str(world.write(tmp_path))])
    right = []
    for stack in (unseen() for _ in range(30)):
        if predicted := answer_to(ask([], Listing(stack, complete=True)), tables).predicted:
            right.append(predicted == ("broken" if true_faults(stack) else "good"))
    assert len(right) >= 24
    assert sum(right) >= 0.9 * len(right)


def test_a_prediction_stands_beside_unknown_with_its_runs(world, compat):
    rows = [
        world.add(f"lm-eval==0.4.8 transformers=={version}", fault("eval", "lm-eval", "transformers"))
        for version in ("5.0.0", "5.27.1")
    ]
    answer = compat("check", "lm-eval==0.4.8", "transformers==5.3.0")
    assert (answer["verdict"], answer["predicted"], answer["exit"]) == ("unknown", "broken", 3)
    assert answer["predicted_from"] == [row["id"] for row in rows]


@pytest.mark.parametrize(
    ("specs", "predicted"),
    [
        ("torch==2.5.1 transformers==4.46.0", "good"),
        ("torch==2.5.0 transformers==4.46.3 python==3.13", "good"),
        ("torch==2.5.1 transformers==4.46.0 flash-attn==2.7", None),
        ("torch==2.5.1 transformers==4.48.0", None),  # no release of its series has run
        ("torch==2.9.1 transformers==4.46.0", None),
        ("torch==2.5.1 transformers>=4.46", None),
    ],
)
def test_good_is_predicted_only_between_passing_stacks(world, compat, specs, predicted):
    for torch in ("2.4.1", "2.6.0"):
        for transformers in ("4.44.2", "4.51.3"):
            world.add(f"torch=={torch} transformers=={transformers}")
    world.add("torch==2.5.1 transformers==4.44.2")
    world.add("torch==2.4.1 transformers==4.46.0")
    assert compat("check", specs)["predicted"] == predicted


def test_two_stacks_say_nothing_of_their_mix(world, compat):
    world.add("torch==2.4.1 transformers==4.44.2")
    world.add("torch==2.6.0 transformers==5.27.1")
    assert compat("check", "torch==2.4.1 transformers==5.27.1")["predicted"] is None


def test_nothing_is_predicted_next_to_a_failing_release(world, compat):
    world.add("transformers==4.57.6")
    world.add("transformers==5.1.0", fault("finetune", "transformers"))
    world.add("transformers==5.2.0")
    assert compat("check", "transformers==5.0.0")["predicted"] is None


def test_a_package_may_be_named_as_its_project_is():
    assert ask(["PyTorch==2.6.0", "lm_evaluation_harness==0.4.8"]).pins == {
        "torch": "2.6.0",
        "lm-eval": "0.4.8",
    }


def test_a_failure_of_other_packages_on_other_hardware_is_not_reported(world, compat):
    world.add("torch==2.6.0 transformers==4.51.3 lm-eval==0.4.4", fault("eval", "lm-eval", "transformers"))
    answer = compat("check", "torch==2.6.0", "transformers==4.51.3", "--on", "cuda")
    assert answer["verdict"] == "unknown"
    assert not any("broken on CPU" in line for line in answer["reasons"][:1])

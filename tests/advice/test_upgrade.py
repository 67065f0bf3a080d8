from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.advice.upgrade import Planner
from tests.advice.world import fault

MINE = "torch==2.6.0 transformers==4.51.3 lm-eval==0.4.8"
REMOVED = fault("eval", "lm-eval", "transformers", reason="no AutoModelForVision2Seq")


def moves(answer):
    return {change["package"]: (change["from"], change["to"]) for change in answer["changes"]}


def test_the_fewest_changes_each_with_its_reason(world, compat):
    world.add("torch==2.9.1 transformers==5.1.0 lm-eval==0.4.13 peft==0.19.0")
    world.add("torch==2.6.0 transformers==5.0.0 lm-eval==0.4.8", REMOVED)
    best = world.add("torch==2.6.0 transformers==5.0.0 lm-eval==0.4.13 peft==0.19.0", locked="tqdm==4.2")
    answer = compat("upgrade", "transformers>=5", have=f"{MINE} peft==0.15.2 tqdm==4.1 flash-attn==2.7")
    assert (answer["exit"], answer["target"]["id"], answer["target"]["lock"]) == (0, best["id"], best["lock"])
    assert moves(answer) == {
        "transformers": ("4.51.3", "5.0.0"),
        "lm-eval": ("0.4.8", "0.4.13"),
        "peft": ("0.15.2", "0.19.0"),
    }
    why = {change["package"]: change["why"] for change in answer["changes"]}
    assert "AutoModelForVision2Seq" in why["lm-eval"]
    assert "0.15.2 may work too" in why["peft"]


def test_a_pin_that_the_target_rules_out_moves_with_it(world, tmp_path):
    world.add("torch==2.6.0 transformers==5.0.0", locked="huggingface-hub==1.3.0")
    declared = {"transformers": {"5.0.0": {"huggingface-hub": ">=1.0"}}, "huggingface-hub": {"1.3.0": {}}}
    tables = Tables.load([str(world.write(tmp_path, declared=declared))])
    mine = Question({"torch": "2.6.0", "transformers": "4.51.3", "huggingface-hub": "0.30.2"})
    wanted = Question({}, ranges={"transformers": ">=5"}, explicit=frozenset({"transformers"}))
    assert Planner(wanted, mine, tables).plan().moves == {
        "transformers": "5.0.0",
        "huggingface-hub": "1.3.0",
    }


def test_a_stack_that_already_meets_it_needs_no_change(world, compat):
    world.add(MINE)
    world.add("torch==2.6.0 transformers==5.0.0 lm-eval==0.4.8")
    assert compat("upgrade", "transformers>=4.50", have=MINE)["changes"] == []


def test_a_stack_without_one_of_the_packages_or_with_a_smaller_suite_is_the_last_resort(world, compat):
    world.add("torch==2.6.0 transformers==5.0.0 lm-eval==0.4.8", checks=["imports"])
    assert "Only its imports" in compat("upgrade", "transformers>=5", have=MINE)["text"]
    world.add("torch==2.6.0 transformers==5.0.0")
    assert "lm-eval is not covered" in compat("upgrade", "transformers>=5", have=MINE)["text"]
    whole = world.add("torch==2.9.1 transformers==5.0.0 lm-eval==0.4.13")
    assert compat("upgrade", "transformers>=5", have=MINE)["target"]["id"] == whole["id"]


def test_a_lock_that_fails_another_suite_is_not_offered(world, compat):
    world.add(MINE, checks=["imports"])
    world.add(MINE, REMOVED)
    assert compat("upgrade", "torch==2.6.0", have=MINE)["exit"] == 3


def test_warnings_cover_the_driver_gpus_and_notes(world, compat):
    world.add("torch==2.6.0 cuda==12.4")
    note = {"kind": "slower", "check": "finetune", "ranks": 1, "against": "x", "text": "by 20%"}
    world.add("torch==2.12.0 cuda==13.0", notes=[note])
    warnings = "\n".join(compat("upgrade", "torch>=2.12", have="torch==2.6.0")["warnings"])
    assert all(words in warnings for words in ("newer driver", "580", "V100", "slower: by 20%", "CPU"))


def test_a_repair_is_offered(world, compat):
    broken = world.add("torchtune==0.6.1 torchao==0.18.0", fault("torchtune"))
    world.add("torchtune==0.6.1 torchao==0.15.0", repair={"of": broken["id"], "pins": ["torchao==0.15.0"]})
    answer = compat("upgrade", "torchtune==0.6.1", have="torchtune==0.5.0 torchao==0.18.0")
    assert "good with torchao==0.15.0" in answer["reasons"][0]


def test_with_no_target_it_says_what_blocks_it(world, compat):
    world.add(MINE)
    world.add("torch==2.6.0 transformers==5.0.0 lm-eval==0.4.8", REMOVED)
    answer = compat("upgrade", "transformers>=5", have=MINE)
    assert (answer["exit"], answer["target"], answer["changes"]) == (3, None, [])
    assert "AutoModelForVision2Seq" in answer["text"]
    answer = compat("upgrade", "torch>=2", "--on", "cuda", have=MINE)
    assert (answer["target"]["id"], answer["predicted"]) == (None, None)
    assert "no GPU has run it" in answer["reasons"][0]

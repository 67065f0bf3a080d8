import json

import pytest

from compat.errors import InputError
from compat.planning.reader import read_matrix
from tests.search.toys import module, with_check

RELEASES = ("1.0.0", "1.0.1", "1.1.0")
FRONTIER = 'strategy = "frontier"\n[axes]\naa = [">=1"]\nbb = [">=1"]\n'
NEEDS_A_PATCH = "import aa, bb\nassert aa.__version__ < '1.1' or bb.__version__ > '1.0.0'"


@pytest.fixture
def toys(project):
    for version in RELEASES:
        project.wheel("aa", version)
        project.wheel("bb", version)
    return project


def counts(result):
    return [result["coverage"][key] for key in ("good", "bad", "open", "stacks_not_started")]


def test_it_narrows_to_a_patch_release_and_later_runs_only_what_a_new_release_leaves_open(toys):
    with_check(toys, f'as-of = "latest"\n{FRONTIER}', NEEDS_A_PATCH)
    first = toys.json("run")
    statuses = toys.statuses("aa", "bb")
    assert (statuses["1.1.0", "1.0.0"], statuses["1.1.0", "1.0.1"]) == ("broken", "good")
    assert counts(first) == [8, 1, 0, 0]
    assert len(statuses) < 9
    assert "Coverage: 100% of the pairs of releases are mapped. Nothing is left" in toys.compat("run").stdout
    assert toys.statuses("aa", "bb") == statuses

    toys.wheel("bb", "1.2.0")
    assert counts(toys.json("run")) == [11, 1, 0, 0]
    assert {bb for _, bb in toys.statuses("aa", "bb").keys() - statuses.keys()} == {"1.2.0"}


def test_what_a_release_declares_it_cannot_have_is_never_locked(toys):
    toys.wheel("aa", "1.1.0", **module("aa", "", requires=["bb>1.0.0", "cc>5; python_version < '3'"]))
    toys.wheel("engine", "1.0.0", requires=["aa==1.0.1", "unmapped>2"])
    with_check(toys, f'metadata-only = ["Engine>=1"]\n{FRONTIER}', "import aa, bb")
    assert counts(toys.json("run")) == [8, 1, 0, 0]
    assert set(toys.statuses("aa", "bb").values()) == {"good"}
    declared = json.loads((toys.folder / "compat-out/table.json").read_text())["declared"]
    assert (declared["aa"]["1.1.0"], declared["engine"]) == ({"bb": ">1.0.0"}, {"1.0.0": {"aa": "==1.0.1"}})


def test_a_refusal_is_held_against_the_two_packages_that_it_concerns(toys):
    toys.wheel("between", "1.0.0", requires=["bb>1.0.0"])
    toys.wheel("aa", "1.1.0", **module("aa", "", requires=["between"]))
    toys.wheel("cc", "1.0.0")
    with_check(toys, f'{FRONTIER}cc = ["1.0.0"]', "import aa, bb, cc")
    maps = toys.json("run")["coverage"]["maps"]
    assert [(each["packages"], each["good"], each["bad"]) for each in maps] == [
        (["aa", "bb"], 8, 1),
        (["aa", "cc"], 3, 0),
        (["bb", "cc"], 3, 0),
    ]


def test_shards_run_one_round_of_a_plan_and_the_next_plan_goes_on_from_it(toys):
    with_check(toys, f'{FRONTIER}[[include]]\naa = "1.0.0"\nbb = "1.1.0"', NEEDS_A_PATCH)
    plan = toys.json("plan")
    toys.write("plan.json", json.dumps(plan))
    elsewhere = {"NCCL_DEBUG": "WARN"}  # the shards are not set up as the machine that plans is
    toys.compat("run", "--plan", "plan.json", "--shard", "1/2", env=elsewhere)
    assert sorted(toys.statuses("aa", "bb").values()) == ["good", "untested"]
    toys.compat("run", "--plan", "plan.json", "--shard", "2/2", env=elsewhere)
    include, *later = (stack["id"] for stack in toys.json("plan")["stacks"])
    assert include == plan["stacks"][0]["id"]
    assert later
    assert "\naa and bb " in toys.compat("plan").stderr  # a line of the coverage table
    assert {row["id"] for row in toys.rows()}.isdisjoint(later)


def test_an_error_is_no_evidence_and_the_next_run_tries_again(toys):
    script = """
        import aa, bb, os
        if aa.__version__ == "1.1.0" and not os.environ.get("MENDED"):
            raise OSError(28, "No space left on device")
    """
    with_check(toys, FRONTIER.replace('bb = [">=1"]', 'bb = ["1.0.0"]'), script)
    assert counts(toys.json("run", expect=3)) == [2, 0, 1, 1]
    assert counts(toys.json("run", env={"MENDED": "1"})) == [3, 0, 0, 0]


def test_a_budget_starts_no_stack_after_its_end(toys):
    with_check(toys, FRONTIER, "import aa, bb, time; time.sleep(1)")
    result = toys.json("run", "--budget", "1s", "--jobs", "1")
    assert len(result["rows"]) <= 1
    assert result["coverage"]["stacks_not_started"] > 0


def test_a_row_claims_only_the_checks_that_its_pair_can_affect(project):
    for name in ("torch", "transformers", "peft", "accelerate", "datasets", "numpy"):
        project.wheel(name, "1.0.0")
    project.matrix("""
        strategy = "frontier"
        checks = ["finetune/lora", "distributed"]
        ranks = [1]
        [axes]
        torch = ["1.0.0"]
        transformers = ["1.0.0"]
    """)
    (row,) = project.json("run", expect=None)["rows"]
    assert {result["check"] for result in row["results"]} == {"finetune"}
    assert row["suite"]["checks"] == row["suite"]["asked"] == ["finetune"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'pairs = [["aa", "bbb"]]\n{FRONTIER}', 'Did you mean "bb"'),
        (f'pairs = [["aa", "python"]]\n{FRONTIER}python = ["3.12"]', '"python" is not a package'),
        (f'pairs = ["aa", "bb"]\n{FRONTIER}', "two different packages"),
        (f'pairs = [["aa", "AA"]]\n{FRONTIER}', "two different packages"),
        (f"pairs = []\n{FRONTIER}", "is empty"),
        ('pairs = [["aa", "bb"]]\n[axes]\naa = ["1"]\nbb = ["1"]', 'only with strategy = "frontier"'),
        ('strategy = "frontier"\n[axes]\naa = ["1"]\nbb = ["none"]', "at least two"),
        (f'{FRONTIER}cuda = ["12.6", "default"]', "one build of torch"),
    ],
)
def test_a_wrong_frontier_is_refused_with_its_fix(tmp_path, text, words):
    (path := tmp_path / "compat.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        read_matrix(path)

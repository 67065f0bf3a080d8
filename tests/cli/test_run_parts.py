"""A built-in check with parts, through the real command."""

import pytest

from tests.support import toys
from tests.support.checkout import with_toy_check

HEAD = "import os\nfrom compat_checks.common import events\n"


@pytest.fixture
def checks(project):
    return with_toy_check(project)


def toy(project, code="", head="ranks = [1]", more=""):
    project.wheel("toy", "1.0.0", files={"toy/__init__.py": HEAD + code})
    project.matrix(f'{head}\n[axes]\ntoy = ["1.0.0"]\n{more}')


def parts(project, ranks=1):
    (row,) = project.rows()
    return {r["part"]: r for r in row["results"] if (r["check"], r["ranks"]) == ("toycheck", ranks)}


def outcomes(project, ranks=1):
    return {part: result["outcome"] for part, result in parts(project, ranks).items()}


def test_parts_share_a_process_and_one_failure_hides_no_other(project, checks):
    toy(project, "def first(): from toy import gone\ndef third(): raise events.CheckSkipped('it has none')")
    assert project.json("run")["ran"] == 1
    assert outcomes(project) == {"first": "fail", "second": "pass", "third": "skipped"}
    assert "gone" in parts(project)["first"]["reason"]
    assert project.json("run")["ran"] == 0


SEVERAL = """
def gone(): from toy import gone_away
def halved(): events.require(False, "the update is halved")
def first(): events.try_each([("Training", halved), ("Loading", gone), ("Saving", %s), ("Resuming", halved)])
"""


def test_a_part_reports_each_of_its_faults_once(project, checks):
    toy(project, SEVERAL % "print")
    project.compat("run")
    assert outcomes(project) == {"first": "fail", "second": "pass", "third": "pass"}
    training, loading = parts(project)["first"]["failures"]
    assert (training["cause"], training["reason"]) == ("wrong-result", "Training: the update is halved")
    assert loading["cause"] == "api-mismatch"
    assert loading["reason"].startswith("Loading fails: ") and "gone_away" in loading["reason"]


def test_a_fault_of_the_machine_in_one_comparison_makes_the_part_an_error(project, checks):
    toy(project, "def full(): raise OSError(28, 'No space left on device')" + SEVERAL % "full")
    project.compat("run", expect=3)
    assert outcomes(project) == {"first": "error", "second": "pass", "third": "pass"}


def test_the_parts_behind_a_crash_run_in_a_new_process(project, checks):
    toy(project, "def second(): os.abort()")
    project.compat("run")
    assert outcomes(project) == {"first": "pass", "second": "fail", "third": "pass"}
    assert (parts(project)["first"]["runs"], parts(project)["second"]["runs"]) == (1, 2)


def test_a_part_is_selected_by_its_name_and_a_narrower_run_hides_no_failure(project, checks):
    toy(
        project,
        "def second(): events.require(False, 'half an update')",
        'checks = ["toycheck/first"]\nranks = [1]',
    )
    project.compat("run")
    assert outcomes(project) == {"first": "pass"}
    project.matrix('checks = ["toycheck/second"]\nranks = [1]\n[axes]\ntoy = ["1.0.0"]')
    assert "toycheck/second" in project.compat("run", expect=1).stderr
    project.matrix('checks = ["toycheck/first"]\nranks = [1]\n[axes]\ntoy = ["1.0.0"]')
    assert project.json("run")["rows"][0]["status"] == "broken"
    project.matrix('checks = ["toycheck/secnd"]\n[axes]\ntoy = ["1.0.0"]')
    assert 'Did you mean "toycheck/second"' in project.compat("run", expect=2).stderr


def test_a_failed_rehearsal_is_a_warning_and_changes_no_status(project, checks):
    project.wheel("torch", "2.6.0", files={"torch/distributed/run.py": toys.TORCHRUN})
    head = 'checks = ["toycheck"]\nranks = [1, 2]\nextra = ["torch"]'
    toy(project, "def sharded(): events.require(False, 'the adapter is lost')", head)
    (row,) = project.json("run")["rows"]
    assert row["status"] == "good" and "the adapter is lost" in str(row["warnings"])
    assert outcomes(project, ranks=2) == {"first": "pass", "second": "pass", "sharded": "skipped"}


def test_only_a_change_to_the_code_that_a_check_uses_runs_it_again(project, checks):
    def append(name, text):
        with (checks / name).open("a") as file:
            file.write(text)

    project.wheel("other", "1.0.0")
    toy(project, more='other = ["1.0.0"]')
    assert project.json("run")["ran"] == 2
    append("toycheck/__main__.py", "\n# a comment\n")
    append("toycheck/notes.txt", "a stray file")
    append("toycheck/unused.py", "x = 1")
    append("eval/__main__.py", "x = 1")
    project.matrix('ranks = [1]\n[limits]\ntimeout = 5000\n[axes]\ntoy = ["1.0.0"]\nother = ["1.0.0"]')
    assert project.json("run")["ran"] == 0
    append("toycheck/__main__.py", "x = 1\n")
    project.compat("table")
    assert all(result["earlier_version"] for result in parts(project).values())
    assert project.statuses("toy") == {"1.0.0": "good"}
    assert project.json("run")["ran"] == 1
    assert not any(result.get("earlier_version") for result in parts(project).values())
    append("common/events.py", "x = 1\n")
    assert project.json("run")["ran"] == 2


def test_a_users_check_replaces_a_newer_built_in_one_of_its_name(project, checks):
    toy(project, "def first(): 1 / 0", more=toys.check(project, "toycheck"))
    (row,) = project.json("run")["rows"]
    assert row["status"] == "good" and outcomes(project) == {None: "pass"}

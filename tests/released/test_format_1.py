"""All that commit 1a9d67f stored still opens whole. make_format_1.py is the recipe of these files."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from compat.advice.tables import Tables
from compat.cli.main import main
from compat.rows.facts import identity

FROZEN = Path(__file__).with_name("format-1")
# The matrices name no Python, so under another one they describe other stacks.
same_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the folders were made on Python 3.11"
)


@pytest.fixture
def frozen(project):
    shutil.copytree(FROZEN, project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture
def ask(frozen, capsys, monkeypatch):
    monkeypatch.chdir(frozen.folder)
    monkeypatch.setenv("UV_OFFLINE", "1")

    def command(*arguments):
        code = main([*arguments, "--json"])
        return json.loads(capsys.readouterr().out) | {"exit": code}

    return command


def released_rows(name):
    return json.loads((FROZEN / name / "table.json").read_text())["rows"]


def is_within(old, new):
    """Keys may have been added since, at any depth."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("name", ["statuses", "reuse", "history", "repair", "built-in"])
def test_the_records_give_every_fact_that_the_release_published(ask, name):
    table = ask("table", "--out", name, "--fail-on-regression")
    assert (table["exit"], any(table["changes"].values())) == (0, False)
    rows = {row["id"]: row for row in table["rows"]}
    assert len(rows) == len(released_rows(name))
    for old in released_rows(name):
        new = rows[old["id"]]
        assert set(new["suite"]["checks"]) <= set(old["suite"].pop("checks"))
        for row in (old, new):
            row["results"].sort(key=lambda result: (result["check"], result["ranks"]))
        assert is_within(old, new), old["id"]


def test_the_folders_hold_what_they_are_there_for():
    assert {row["status"] for row in released_rows("statuses")} == {"good", "broken", "flaky", "unresolvable"}
    assert {row["results"][0]["evidence"] for row in released_rows("reuse")} == {"ran", "reused"}
    assert [past["status"] for past in released_rows("history")[0]["history"]] == ["good"]
    assert any("repair" in row for row in released_rows("repair"))
    assert len(released_rows("suites")) == 3


def test_several_suites_become_one_row_that_keeps_each_result(ask):
    table = ask("table", "--out", "suites", "--fail-on-regression")
    (row,) = table["rows"]
    results = {result["check"]: result for result in row["results"]}
    assert {name: r["outcome"] for name, r in results.items()} == {
        "imports": "pass",
        "trl": "pass",
        "added": "fail",
    }
    assert (table["exit"], row["status"], "earlier_version" in results["trl"]) == (0, "broken", False)


@pytest.mark.parametrize("republished", [False, True])
def test_check_and_upgrade_answer_from_them(ask, republished):
    for name in ("statuses", "repair", "suites", "built-in") if republished else ():
        ask("table", "--out", name)
    exits = [ask("check", f"lib=={major}.0.0", "--table", "statuses")["exit"] for major in (1, 2, 3, 9)]
    assert exits == [0, 1, 3, 1]
    assert ask("check", "app==1.0.0", "dep==2.0.0", "--table", "repair")["repairs"]
    assert ask("check", "trl==1.0.0", "--table", "suites")["exit"] != 0
    lock = (
        f"built-in/{next(r for r in released_rows('built-in') if r['versions']['torch'] == '2.6.0')['lock']}"
    )
    assert ask("upgrade", "trl", "--from", lock, "--table", "suites")["exit"] == 3
    answer = ask("check", "--from", lock, "--table", "built-in")
    assert (answer["exit"], "earlier version of the check" in " ".join(answer["reasons"])) == (0, True)
    assert ask("upgrade", "transformers>=5", "--from", lock, "--table", "built-in")["exit"] == 0


def test_a_folder_that_names_an_unknown_runner_opens(frozen, ask):
    for path in (frozen.folder / "statuses" / "records").iterdir():
        record = json.loads(path.read_text())
        record.get("key", record)["setting"] = {"runner": "apptainer", "executor": "kubernetes"}
        path.write_text(json.dumps(record))
    rows = ask("table", "--out", "statuses")["rows"]
    assert [(row["status"], row["runner"]) for row in rows] == [
        (row["status"], "apptainer") for row in released_rows("statuses")
    ]


@same_python
@pytest.mark.parametrize("name", ["reuse", "history", "suites"])
def test_running_again_adds_no_row_and_finds_no_regression(frozen, name):
    assert frozen.json("run", f"{name}.toml", "--out", name)["regressions"] == []
    assert sorted(map(identity, frozen.rows(frozen.folder / name))) == sorted(
        {*map(identity, Tables.load([str(FROZEN / name)]).published)}
    )


@same_python
@pytest.mark.parametrize("source", [["reuse.toml", "--plan", "plan.json"], ["--offline", "fetched"]])
def test_a_plan_and_a_fetched_folder_run(frozen, source):
    frozen.compat("run", *source)
    assert [(row["id"], row["status"], row["lock"]) for row in frozen.rows()] == [
        (row["id"], "good", row["lock"]) for row in released_rows("reuse")
    ]

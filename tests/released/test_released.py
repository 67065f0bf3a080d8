"""All that the releases 1a9d67f and 38ce216 stored still opens whole. make.py is the recipe of these files.

The stacks in them are for Python 3.11, so the tests that run them need it installed, whichever Python runs compat.
"""

import json
import shutil
from pathlib import Path

import pytest

from compat.advice.tables import Tables
from compat.cli.main import main
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection
from compat.planning.stack import Stack
from compat.records.store import Store
from compat.rows.compiling import compile_rows
from compat.rows.facts import identity
from compat.rows.links import linked_files

HERE = Path(__file__).parent
RELEASES = ("1a9d67f", "38ce216")
in_both = pytest.mark.parametrize("release", RELEASES)
with_packs = pytest.mark.parametrize("release", ["38ce216"])


@pytest.fixture
def frozen(project, release):
    shutil.copytree(HERE / release, project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture
def ask(frozen, capsys, monkeypatch):
    monkeypatch.chdir(frozen.folder)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("COMPAT_CACHE", str(frozen.cache))

    def command(*arguments):
        code = main([*arguments, "--json"])
        return json.loads(capsys.readouterr().out) | {"exit": code}

    return command


def released_rows(release, name):
    return json.loads((HERE / release / name / "table.json").read_text())["rows"]


def is_within(old, new):
    """Keys may have been added since, at any depth."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def assert_every_fact_is_kept(old_rows, new_rows):
    # The digest at the end of an id never changes, though format 1 spelled the rest of a long id otherwise.
    rows = {row["id"][-12:]: row for row in new_rows}
    assert len(rows) == len(old_rows)
    for old in old_rows:
        new = rows[old["id"][-12:]]
        if "on_workload" not in old["suite"]:  # it listed all that the matrix asked for
            assert set(new["suite"]["checks"]) <= set(old["suite"].pop("checks"))
        if old["id"].startswith("py3.11-adapters"):
            assert "peft1.0.0-trl1.0.0" in new["id"]
            del old["id"]
        for row in (old, new):
            row["results"].sort(key=lambda result: (result["check"], result["ranks"]))
        assert is_within(old, new), new["id"]


@pytest.mark.parametrize(
    ("release", "name"),
    [
        *(
            (release, name)
            for release in RELEASES
            for name in ("statuses", "reuse", "history", "repair", "built-in")
        ),
        *(("38ce216", name) for name in ("suites", "frontier", "contradicted", "packed")),
    ],
)
def test_the_records_give_every_fact_that_the_release_published(ask, release, name):
    table = ask("table", "--out", name, "--fail-on-regression")
    assert (table["exit"], any(table["changes"].values())) == (0, False)
    assert_every_fact_is_kept(released_rows(release, name), table["rows"])


@in_both
def test_the_folders_hold_what_they_are_there_for(release):
    statuses = {row["status"] for row in released_rows(release, "statuses")}
    assert statuses == {"good", "broken", "flaky", "unresolvable"}
    assert {row["results"][0]["evidence"] for row in released_rows(release, "reuse")} == {"ran", "reused"}
    assert released_rows(release, "history")[0]["history"][-1]["status"] == "good"
    assert any("repair" in row for row in released_rows(release, "repair"))
    assert len(released_rows(release, "suites")) == (3 if release == "1a9d67f" else 1)


@with_packs
def test_a_compact_folder_gives_back_every_row_lock_and_log(frozen, ask, release):
    table = ask("table", "compact", "--out", "opened")
    assert_every_fact_is_kept(released_rows(release, "packed"), table["rows"])
    assert [chart["surveyed"] for chart in table["maps"]].count(True) == 1
    for path in linked_files(table["rows"]):
        assert (frozen.folder / "opened" / path).read_bytes() == (
            frozen.folder / "packed" / path
        ).read_bytes()


@with_packs
def test_a_contradiction_in_a_pack_still_holds_back_reuse(frozen):
    evidence = Store(frozen.folder / "compact").evidence
    (failure,) = (record for record in evidence if record.contradicts)
    (contradicted,) = (record for record in evidence if record.id in failure.contradicts)
    assert not evidence.carry_over([contradicted])


@with_packs
def test_old_and_new_packs_make_one_table(frozen, ask):
    loose = ask("table", "packed", "statuses", "--out", "loose")["rows"]
    ask("table", "--out", "loose", "--compact", "compact")
    assert len(list(frozen.folder.glob("compact/packs/*[0-9a-f].zip"))) == 2
    assert compile_rows(Store(frozen.folder / "compact")).rows == loose


@in_both
def test_several_suites_are_one_row_that_keeps_each_result(ask, release):
    table = ask("table", "--out", "suites", "--fail-on-regression")
    (row,) = table["rows"]
    results = {result["check"]: result for result in row["results"]}
    outcomes = {name: result["outcome"] for name, result in results.items()}
    assert outcomes == {"imports": "pass", "trl": "pass", "added": "fail"}
    assert (table["exit"], row["status"], "earlier_version" in results["trl"]) == (0, "broken", False)
    assert row["id"] == "py3.11-peft1.0.0-trl1.0.0-7a8f0bb87a01"


@in_both
@pytest.mark.parametrize("republished", [False, True])
def test_check_and_upgrade_answer_from_them(ask, release, republished):
    for name in ("statuses", "repair", "suites", "built-in") if republished else ():
        ask("table", "--out", name)
    exits = [ask("check", f"lib=={major}.0.0", "--table", "statuses")["exit"] for major in (1, 2, 3, 9)]
    assert exits == [0, 1, 3, 1]
    assert ask("check", "app==1.0.0", "dep==2.0.0", "--table", "repair")["repairs"]
    assert ask("check", "trl==1.0.0", "--table", "suites")["exit"] != 0
    rows = released_rows(release, "built-in")
    lock = "built-in/" + next(
        r["lock"] for r in rows if (r["versions"]["torch"], r["status"]) == ("2.6.0", "good")
    )
    answer = ask("check", "--from", lock, "--table", "built-in")
    assert (answer["exit"], "earlier version of the check" in " ".join(answer["reasons"])) == (0, True)
    if release == "1a9d67f":  # whose lock has no trl, and whose table has a newer stack
        assert ask("upgrade", "trl", "--from", lock, "--table", "suites")["exit"] == 3
        assert ask("upgrade", "transformers>=5", "--from", lock, "--table", "built-in")["exit"] == 0


@with_packs
@pytest.mark.parametrize("table", ["compact", "packed"])
def test_check_answers_from_a_compact_and_a_packed_folder(ask, release, table):
    for row in released_rows(release, "built-in"):
        answer = ask("check", "--from", f"built-in/{row['lock']}", "--table", table)
        assert answer["verdict"] == row["status"]


@in_both
def test_a_folder_that_names_an_unknown_runner_opens(frozen, ask, release):
    for path in (frozen.folder / "statuses" / "records").iterdir():
        record = json.loads(path.read_text())
        record.get("key", record)["setting"] = {"runner": "apptainer", "executor": "kubernetes"}
        path.write_text(json.dumps(record))
    rows = ask("table", "--out", "statuses")["rows"]
    assert [(row["status"], row["runner"]) for row in rows] == [
        (row["status"], "apptainer") for row in released_rows(release, "statuses")
    ]


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*/**/*.toml")), ids=lambda path: str(path.relative_to(HERE))
)
def test_a_matrix_file_opens(path):
    matrix = read_matrix(path)
    assert matrix.axes or matrix.include


@pytest.mark.parametrize(
    ("release", "name", "out"),
    [
        *(("1a9d67f", name, name) for name in ("reuse", "history", "suites")),
        ("38ce216", "suites", "suites"),
        ("38ce216", "history", "packed"),
    ],
)
def test_running_again_adds_no_row_and_finds_no_regression(frozen, release, name, out):
    # The matrices name no Python, so under another one they would describe other stacks.
    text = (frozen.folder / f"{name}.toml").read_text()
    frozen.write(f"{name}.toml", text.replace("[axes]", '[axes]\npython = ["3.11"]'))
    assert frozen.json("run", f"{name}.toml", "--out", out)["regressions"] == []
    released = Tables.load([str(HERE / release / out)]).published
    assert sorted(map(identity, frozen.rows(frozen.folder / out))) == sorted({*map(identity, released)})


@in_both
@pytest.mark.parametrize("source", [["reuse.toml", "--plan", "plan.json"], ["--offline", "fetched"]])
def test_a_plan_and_a_fetched_folder_run(frozen, release, source):
    frozen.compat("run", *source)
    assert [(row["id"], row["status"], row["lock"]) for row in frozen.rows()] == [
        (row["id"], "good", row["lock"]) for row in released_rows(release, "reuse")
    ]


@pytest.mark.parametrize("release", ["1a9d67f"])
def test_a_fetched_folder_runs_though_it_spells_a_long_id_otherwise(frozen, release):
    frozen.compat("run", "--offline", "fetched-suites")
    assert [(row["status"], row["lock"]) for row in frozen.rows()] == [
        ("broken", released_rows(release, "suites")[0]["lock"])
    ]


def test_only_takes_a_long_id_as_the_first_release_spelled_it():
    row = released_rows("1a9d67f", "suites")[0]
    stack, other = Stack.of(row["axes"], as_of="latest"), Stack.of(row["axes"] | {"trl": "2.0.0"})
    only = Selection.parse([row["id"]])
    assert (stack.id == row["id"], only.holds(stack), only.holds(other)) == (False, True, False)

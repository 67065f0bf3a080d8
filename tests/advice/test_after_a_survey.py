"""The consulting commands on the folder of a real frontier run over toy wheels."""

import itertools
import shlex
import subprocess
import sys

import pytest

from tests.search.toys import module, with_check
from tests.support.project import Project

RELEASES = ("1.0.0", "1.1.0", "1.2.0", "1.2.1", "1.3.0")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """From 1.2 on, aa imports a name that bb has only from 1.2 on."""
    project = Project(tmp_path_factory.mktemp("survey") / "project")
    for version in RELEASES:
        is_new = version >= "1.2"
        source = "import helper\n" + "from bb import gradient_layer" * is_new
        project.wheel("aa", version, **module("aa", source, requires=["helper", "idle"]))
        project.wheel("bb", version, **module("bb", "gradient_layer = 1" * is_new))
    project.wheel("helper", "1.0.0")
    project.wheel("idle", "1.0.0")
    with_check(project, 'strategy = "frontier"\n[axes]\naa = [">=1"]\nbb = [">=1"]\n', "import aa, bb")
    project.compat("run")
    project.compat("table", "--compact", "small")
    return project


def ask(project, *arguments, table="compat-out", **options):
    return project.json(*arguments, "--table", table, expect=None, **options)


def unrun(project, *candidates):
    aa, bb = next(pair for pair in candidates if pair not in project.statuses("aa", "bb"))
    return f"aa=={aa}", f"bb=={bb}"


def test_check_leads_with_the_break_and_its_fix(project):
    specs = unrun(project, ("1.3.0", "1.1.0"), ("1.2.1", "1.0.0"), ("1.2.0", "1.0.0"), ("1.2.1", "1.1.0"))
    answer = ask(project, "check", *specs, "flash-attn==2.8")
    assert (answer["verdict"], answer["predicted"], answer["untested"]) == (
        "unknown",
        "broken",
        ["flash-attn"],
    )
    (found,) = answer["breaks"]
    assert (found["when"], found["checks"]) == ({"aa": ["1.2.0", "1.3.0"], "bb": ["1.0.0", "1.1.0"]}, ["use"])
    assert sorted(found["fix"].split(" or ")) == ["aa==1.1.0", "bb==1.2.1"]
    lines = project.compat("check", *specs, "flash-attn==2.8", expect=3).stdout.splitlines()
    assert lines[0] == "likely broken: use fails; flash-attn is not covered"
    assert "gradient_layer" in " ".join(lines[1:3])


def test_a_pin_that_the_checks_loaded_makes_a_verdict_a_prediction(project):
    aa, bb = next(pair for pair, status in project.statuses("aa", "bb").items() if status == "good")

    def answer(*pins):
        project.write("mine.txt", "\n".join([f"aa=={aa}", f"bb=={bb}", *pins]))
        found = ask(project, "check", "--from", "mine.txt")
        return found["verdict"], found["predicted"]

    assert answer("helper==1.0.0", "idle==9.0") == ("good", None)
    assert answer("helper==9.0", "idle==1.0.0") == ("unknown", "good")


@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_installers_take_the_constraints_and_resolve_to_what_works(project, tool):
    project.write(
        "constraints.txt", project.compat("constraints", "bb==1.1.0", "--table", "compat-out").stdout
    )
    command = [sys.executable, "-m", *(["uv", "pip"] if tool == "uv" else ["pip"]), "install", "--dry-run"]
    command += ["--no-index", "-f", "wheels", "-c", "constraints.txt", "aa", "bb==1.1.0"]
    command += ["--python", sys.executable] * (tool == "uv")
    done = subprocess.run(command, cwd=project.folder, env=project.variables, capture_output=True, text=True)
    assert {"aa==1.1.0", "aa-1.1.0"} & set((done.stdout + done.stderr).split()), done.stderr


def test_diagnose_quotes_the_incompatibility_only_for_its_error(project):
    log = """
        Traceback (most recent call last):
          File "/srv/env/lib/python3.10/site-packages/aa/__init__.py", line 2, in <module>
            from bb import {0}
        ImportError: cannot import name '{0}' from 'bb' (/srv/env/lib/python3.10/site-packages/bb/__init__.py)
    """
    project.write("known.log", log.format("gradient_layer"))
    text = " ".join(project.compat("diagnose", "known.log").stdout.split())
    assert "aa 1.2.0 to 1.3.0 with bb 1.0.0 to 1.1.0. It works with aa 1.1.0 or bb 1.2.1." in text
    project.write("other.log", log.format("gradient"))
    assert ask(project, "diagnose", "other.log")["breaks"] == []


def test_upgrade_asks_the_index_what_other_packages_require_and_says_so_when_it_cannot(project, index):
    index.add("plugin", "1.0.0", requires=["bb<=1.2.0"])
    project.write("mine.txt", "aa==1.1.0\nbb==1.0.0\nplugin==1.0.0\n")
    arguments = ("upgrade", "aa>=1.3", "--from", "mine.txt")
    online = ask(project, *arguments, env={"UV_DEFAULT_INDEX": f"{index.url}/simple"})
    offline = ask(project, *arguments, "--offline")
    assert [(each["package"], each["to"]) for each in online["changes"]] == [("aa", "1.3.0"), ("bb", "1.2.0")]
    assert (online["not_considered"], offline["not_considered"]) == ([], ["plugin"])
    assert "gradient_layer" in online["changes"][1]["why"]
    assert shlex.split(online["command"]) == ["compat", "try", "--from", "mine.txt", "aa==1.3.0", "bb==1.2.0"]


@pytest.mark.parametrize(("releases", "plugin"), [(["1.0.0", "1.1.0"], "1.1.0"), (["1.0.0"], None)])
def test_upgrade_moves_a_package_that_forbids_every_way_or_gives_no_plan(project, index, releases, plugin):
    for version in releases:
        index.add("plugin", version, requires=["aa<1.2"] if version == "1.0.0" else [])
    for name, version in itertools.product(("aa", "bb"), RELEASES):
        index.add(name, version)
    variables = {"UV_DEFAULT_INDEX": f"{index.url}/simple"}
    project.write("mine.txt", "aa==1.1.0\nbb==1.2.0\nplugin==1.0.0\n")
    answer = ask(project, "upgrade", "aa>=1.3", "--from", "mine.txt", env=variables)
    moved = {each["package"]: each["to"] for each in answer["changes"]}
    assert moved == ({"aa": "1.3.0", "plugin": plugin} if plugin else {}), answer["reasons"]
    assert plugin or "plugin 1.0.0 requires aa<1.2" in " ".join(answer["reasons"])


def test_a_compact_folder_answers_alike_gives_its_locks_and_points_to_no_log(project):
    files = [path for path in (project.folder / "small").rglob("*") if path.is_file()]
    assert len(files) < 12
    for row in project.rows():
        specs = [f"{name}=={row['versions'][name]}" for name in ("aa", "bb")]
        answer = ask(project, "check", *specs, table="small")
        assert answer["verdict"] == row["status"]
        with open(answer["evidence"][0]["lock_location"]) as lock:
            assert lock.read() == (project.out / row["lock"]).read_text()
        assert ".log" not in " ".join(answer["reasons"])


def test_a_compact_folder_expands_to_the_same_table_and_is_not_rewritten_without_cause(project):
    project.compat("table", "small", "--out", "again")
    assert (project.folder / "again/table.json").read_text() == (project.out / "table.json").read_text()
    before = {path: path.read_bytes() for path in (project.folder / "small").rglob("*") if path.is_file()}
    project.compat("table", "--out", "again", "--compact", "small")
    assert {
        path: path.read_bytes() for path in (project.folder / "small").rglob("*") if path.is_file()
    } == before
    assert "output folder" in project.compat("table", "--compact", "again", expect=2).stderr


def test_the_markdown_lists_the_boundary(project):
    text = (project.folder / "small/table.md").read_text()
    assert "aa 1.2.0 to 1.3.0 with bb 1.0.0 to 1.1.0: use fails. Works with aa 1.1.0 or bb 1.2.1." in text
    assert "](locks/" not in text

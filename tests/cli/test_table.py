import shutil
import subprocess
import sys

import pytest

from tests.support.project import Project

MATRIX = """
checks = []
[axes]
app = ["1.0.0", "2.0.0"]
[[check]]
name = "works"
command = ["python", "-c", "import app"]
inputs = []
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`old` has two good stacks. `new` is a later run of both, from `old`, after a release broke one."""
    project = Project(tmp_path_factory.mktemp("made") / "project")
    project.wheel("app", "1.0.0", files={"app.py": "from lib import needed"}, requires=["lib"])
    project.wheel("app", "2.0.0")
    project.wheel("lib", "1.0", files={"lib.py": "needed = 1"})
    project.matrix(MATRIX)
    project.compat("run", "--out", "old")
    shutil.copytree(project.folder / "old", project.folder / "new")
    project.wheel("lib", "2.0", files={"lib.py": ""})
    project.write("plan.json", project.compat("plan", "--json").stdout)
    project.write("new/run.json", project.compat("run", "--out", "new", "--json", expect=1).stdout)
    return project.folder


@pytest.fixture
def project(project, made):
    shutil.copytree(made, project.folder, dirs_exist_ok=True)
    return project


def test_merging_gives_the_same_table_in_any_order_and_exits_0(project):
    project.compat("table", "new", "old")
    project.compat("table", "new", "--out", "old")
    assert project.statuses("app") == {"1.0.0": "broken", "2.0.0": "good"}
    assert (project.out / "table.json").read_bytes() == (project.folder / "old/table.json").read_bytes()
    assert all((project.out / row["lock"]).exists() for row in project.rows())


def test_a_regression_fails_on_request_after_publishing_and_only_once(project):
    summary = project.write("summary.md", "Earlier text\n")
    arguments = ("table", "new", "--out", "old", "--fail-on-regression")
    (regression,) = project.json(*arguments, "--summary", summary, expect=1)["changes"]["regressions"]
    assert regression["moved"] == [{"package": "lib", "from": "1.0", "to": "2.0"}]
    assert project.statuses("app", out=project.folder / "old")["1.0.0"] == "broken"
    assert summary.read_text().startswith("Earlier text\n## What changed")
    project.compat(*arguments)


def test_the_earlier_table_may_be_another_folders_even_a_damaged_one(project):
    project.write("old/table.json", "{")
    project.compat("table", "--out", "new", "--since", "old", "--fail-on-regression", expect=1)


@pytest.mark.parametrize(
    ("folder", "complaint"), [("gone", "does not exist"), ("wheels", "holds no records")]
)
def test_a_folder_without_results_is_refused_unless_shards_may_be_lost(project, folder, complaint):
    assert f"{folder} {complaint}" in project.compat("table", "old", folder, expect=2).stderr
    assert not project.out.exists()
    assert len(project.json("table", "old", folder, "--allow-missing")["rows"]) == 2


def test_a_stack_counts_as_tested_if_a_shard_reported_it_or_recorded_it_since_the_plan(project):
    arguments = ("table", "new", "--plan", "plan.json")
    assert project.json(*arguments)["not_tested"] == []
    project.write("new/run.json", "")  # as a shard that was cut off leaves it
    (missed,) = project.json(*arguments)["not_tested"]
    assert ("app2.0.0" in missed["id"], missed["status"]) == (True, "good")


def test_table_imports_no_resolver_or_runner(project):
    program = "import sys; from compat.cli.main import main; main(['table', 'old']); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=project.folder, text=True)
    loaded = set(output.splitlines()[-1].split())
    assert "compat.report.folder" in loaded
    assert not loaded & {"compat.locking.resolvers", "compat.running", "docker", "submitit", "requests"}

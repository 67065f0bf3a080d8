import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from packaging.version import Version

from compat.planning import forms
from compat.planning.expansion import included
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection
from compat.scaffold.workflow import public_source, workflow
from tests.scaffold.actions import GitHub, bash, filled
from tests.support.sources import commit, git

ROOT = Path(__file__).parents[2]
NIGHTLY = ROOT / ".github/workflows/nightly.yml"
MATRIX = """
as-of = "latest"
checks = []
[axes]
app = ["1.0.0", "2.0.0", "3.0.0"]
[[check]]
name = "works"
command = ["python", "-c", "import app"]
inputs = []
[sources]
index = "{index}/simple"
"""


def test_two_nights_with_a_lost_shard_and_a_release_that_breaks_a_good_stack(project, index, tmp_path):
    uses_lib = {"files": {"app.py": "from lib import needed"}, "requires": ["lib"]}
    index.add("app", "1.0.0", **uses_lib)
    index.add("app", "2.0.0")
    index.add("app", "3.0.0", **uses_lib)
    index.add("lib", "1.0", files={"lib.py": "needed = 1"})
    project.write("matrix/nightly.toml", MATRIX.format(index=index.url))
    github = GitHub(
        tmp_path / "github", NIGHTLY, project, {"COMPAT_SHARDS": "[1, 2, 3]", "COMPAT_PAGES": "true"}
    )

    def published():
        return {row["versions"]["app"]: row for row in project.rows(github.pages) if "repair" not in row}

    first = github.night(lose=2)
    assert first.results == dict.fromkeys(first.results, "success") | {"shard": "failure"}, first.log
    before = published()
    assert {app: row["status"] for app, row in before.items()} == {
        "1.0.0": "good",
        "2.0.0": "untested",
        "3.0.0": "good",
    }
    assert "Newly good (2)" in first.summary and "Not tested this time (1)" in first.summary

    index.add("lib", "2.0", files={"lib.py": ""})
    second = github.night(lose=3)
    assert list(second.results.items())[-2:] == [("publish", "success"), ("regressions", "failure")], (
        second.log
    )
    assert f"{before['1.0.0']['id']} was good and is broken now" in second.log
    after = published()
    assert (after["1.0.0"]["status"], after["2.0.0"]["status"]) == ("broken", "good")
    assert [past["status"] for past in after["1.0.0"]["history"]] == ["good"]
    assert after["3.0.0"] == before["3.0.0"]  # its old lock and date: it has not met the new release
    changed, missed = second.summary.replace("\\", "").split("### Not tested this time (1)")
    assert "Went from good to bad (1)" in changed and "Culprit: lib 1.0 → 2.0" in changed
    assert f"{before['3.0.0']['id']}: its row is from {before['3.0.0']['date']}" in missed


def test_thirty_nights_with_a_lost_cache_a_rerun_and_a_new_release(project, index, tmp_path):
    index.add("app", "1.0.0", requires=["lib"])
    index.add("lib", "1.0")
    matrix = MATRIX.format(index=index.url).replace('"1.0.0", "2.0.0", "3.0.0"', '"latest"')
    project.write("matrix/nightly.toml", matrix.replace("import app", "import lib; print(lib.__version__)"))
    github = GitHub(tmp_path / "github", NIGHTLY, project, {"COMPAT_SHARDS": "[1]", "COMPAT_KEEP_LOGS": "0"})
    green = dict.fromkeys(("plan", "shard", "merge", "keep", "regressions"), "success") | {
        "publish": "skipped"
    }
    kept, sizes, logs = {}, {}, {}
    for number in range(1, 31):
        if number == 10:
            index.add("app", "2.0.0", requires=["lib"])
        if 12 <= number < 16:  # each gives a new lock, and a run with a new log
            index.add("lib", f"1.{number}")
        if number == 20:
            github.caches.clear()
        night = github.night(lose=1 if number == 10 else None)
        if number == 10:
            assert night.results["shard"] == "failure", night.log
            night = github.rerun_failed_jobs(night)
        assert night.results == green, night.log
        assert ("Newly good" in night.summary) == (number in (1, 10)), number
        rows = json.loads(github.git("show", "compat-results:table.json"))["rows"]
        kept[number] = {row["versions"]["app"]: row["status"] for row in rows}
        files = github.git("ls-tree", "-r", "--format=%(objectsize)", "compat-results").split()
        sizes[number] = (len(files), sum(map(int, files)))
        logs[number] = github.git("ls-tree", "--name-only", "compat-results", "logs/").split()
    assert kept[9] == {"1.0.0": "good"}
    assert kept[10] == kept[20] == kept[30] == {"1.0.0": "good", "2.0.0": "good"}
    assert logs[12] != logs[15] and len(logs[12]) == len(logs[15]) == 2  # only those that the rows link to
    assert sizes[30] == sizes[15]  # nights on which nothing moved add nothing
    assert github.git("log", "--format=%s", "compat-results") == "Results of run 30\n"


def test_a_rerun_of_an_older_night_keeps_what_later_nights_found(project, index, tmp_path):
    index.add("app", "1.0.0")
    project.write("matrix/nightly.toml", MATRIX.format(index=index.url).replace(', "2.0.0", "3.0.0"', ""))
    github = GitHub(
        tmp_path / "github", NIGHTLY, project, {"COMPAT_SHARDS": "[1, 2]", "COMPAT_PAGES": "true"}
    )
    first = github.night(lose=1)
    index.add("app", "2.0.0")
    project.write("matrix/nightly.toml", MATRIX.format(index=index.url).replace(', "3.0.0"', ""))
    github.night()
    project.write("matrix/nightly.toml", MATRIX.format(index=index.url).replace(', "2.0.0", "3.0.0"', ""))
    again = github.rerun_failed_jobs(first)
    assert set(again.results.values()) == {"success"}, again.log
    assert project.statuses("app", out=github.pages) == {"1.0.0": "good", "2.0.0": "good"}
    assert project.statuses("app", out=[*github.caches.values()][-1]) == {"1.0.0": "good", "2.0.0": "good"}
    assert github.git("log", "--format=%s", "compat-results") == "Results of run 2\n"


@pytest.mark.parametrize(("branch", "result"), [("main", "success"), ("experiment", "skipped")])
def test_only_the_default_branch_writes_the_shared_history(project, index, tmp_path, branch, result):
    index.add("app", "1.0.0")
    project.write("matrix/nightly.toml", MATRIX.format(index=index.url).replace(', "2.0.0", "3.0.0"', ""))
    github = GitHub(tmp_path / "github", NIGHTLY, project, {"COMPAT_SHARDS": "[1]", "COMPAT_PAGES": "true"})
    night = github.night(branch=branch)
    assert night.results == dict.fromkeys(night.results, "success") | {"keep": result, "publish": result}
    assert bool(github.caches) == bool(github.git("branch")) == github.pages.exists() == (branch == "main")


def test_the_pull_request_workflow_passes_a_safe_bump_and_fails_one_that_breaks_the_code(
    project, index, tmp_path
):
    for version, source in {"1.0": "needed = 1", "2.0": "needed = 2", "3.0": ""}.items():
        index.add("lib", version, files={"lib/__init__.py": source})
    project.write("requirements.txt", "lib==1.0")
    project.write("train.py", "from lib import needed")
    project.compat("init")
    commit(project.folder)
    document = yaml.safe_load((project.folder / ".github/workflows/compat-try.yml").read_text())
    (job,) = document["jobs"].values()
    assert document[True] == {"pull_request": {"paths": ["requirements.txt"]}}  # YAML reads `on` as true
    assert (document["permissions"], job["runs-on"]) == ({"contents": "read"}, "ubuntu-latest")
    assert "permissions" not in job and "secrets." not in str(document)
    assert not any("${{" in step.get("run", "") for step in job["steps"])
    checkout = next(step["with"] for step in job["steps"] if "checkout" in step.get("uses", ""))
    assert checkout["persist-credentials"] is False
    restore, _, save = job["steps"][-3:]
    assert save["if"] == "always()" and save["with"].items() < restore["with"].items()

    for version, status, said in (("2.0", 0, "good: lib"), ("3.0", 1, "train.py:1")):
        git(project.folder, "checkout", "-qb", f"bump-{version}", "main")
        project.write("requirements.txt", f"lib=={version}")
        commit(project.folder)
        git(project.folder, "checkout", "-qb", f"merge-{version}", "main")
        git(project.folder, "merge", "-q", "--no-ff", "--no-edit", f"bump-{version}")
        git(tmp_path, "clone", "-q", f"--depth={checkout['fetch-depth']}", project.folder.as_uri(), version)
        step, summary = job["steps"][-2], tmp_path / f"{version}.md"
        variables = project.variables | {name: filled(value, {}) for name, value in step["env"].items()}
        variables |= {"RUNNER_TEMP": str(tmp_path / "temp"), "GITHUB_STEP_SUMMARY": str(summary)}
        ended = bash(step["run"], tmp_path / version, variables | {"UV_DEFAULT_INDEX": f"{index.url}/simple"})
        assert ended[0] == status and said in summary.read_text(), ended[1]


def test_the_nightly_workflow_is_the_template_that_init_uses():
    assert NIGHTLY.read_text() == workflow("matrix/nightly.toml", ".", shards=6)


@pytest.mark.parametrize("path", sorted(NIGHTLY.parent.iterdir()), ids=lambda path: path.name)
def test_only_a_job_that_runs_no_code_may_write(path):
    document = yaml.safe_load(path.read_text())
    harmless = {"actions/download-artifact", "actions/upload-pages-artifact", "actions/deploy-pages", ""}
    for name, job in document["jobs"].items():
        permissions = job.get("permissions", document["permissions"])
        assert (permissions.get("contents") == "write") == (name == "keep")
        if "write" in permissions.values():  # with no checkout, it has no code to run
            assert {step.get("uses", "").partition("@")[0] for step in job["steps"]} <= harmless
        assert not any("${{" in step.get("run", "") for step in job["steps"])


@pytest.mark.browser
def test_the_workflows_pass_actionlint(project):
    if not shutil.which("actionlint") and not os.environ.get("CI"):
        pytest.skip("actionlint is not on PATH")
    project.write("requirements.txt", "# Python 3.12\ntorch==2.6.0")
    project.compat("init")
    paths = [*NIGHTLY.parent.iterdir(), *(project.folder / ".github/workflows").iterdir()]
    result = subprocess.run(["actionlint", *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_nightly_matrix_follows_releases_and_its_fixed_stacks_do_not_grow():
    matrix = read_matrix(ROOT / "matrix/nightly.toml")

    def planned(last):
        releases = [Version(f"{major}.{minor}.0") for major in (0, 2, 4, 5) for minor in range(last + 1)]
        return list(included(matrix, lambda axis, value, *_: forms.choose(value, releases), Selection()))

    now, later = planned(20), planned(60)
    assert len(now) == len(later) <= 24
    assert "5.60.0" in {stack.axes["torch"] for stack in later}
    assert all(len({stack.axes.get(axis) for stack in later}) > 1 for axis in ("cuda", "nccl"))
    assert (matrix.ranks, matrix.as_of, matrix.strategy) == ((1, 2, 4, 8), "latest", "frontier")


@pytest.mark.parametrize(
    ("url", "source"),
    [
        ("https://me:hunter2@example.org/c.git?token=hunter2", "git+https://example.org/c.git@abc123"),
        ("ssh://git@example.org:2222/c.git", "git+https://example.org/c.git@abc123"),
        ("https://example.org/it's.git", None),
        ("file:///srv/compat", None),
    ],
)
def test_the_workflow_installs_from_where_this_copy_came_without_credentials(url, source):
    assert (
        public_source(json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc123"}})) == source
    )

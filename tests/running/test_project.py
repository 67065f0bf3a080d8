"""Which edits void the result of a user's check."""

import shutil
import subprocess

import pytest

from compat.planning.matrix import Limits, OwnCheck
from compat.running.check import Check
from compat.running.project import Project


class Checkout:
    def __init__(self, top):
        self.top, self.folder = top, top / "ci"
        self.write("ci/compat.toml")

    def write(self, name, text=""):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text)

    def git(self, *words):
        subprocess.run(["git", *words], cwd=self.top, check=True, capture_output=True)

    def opened(self, inputs=(), command="python train.py"):
        own = OwnCheck(name="own", command=tuple(command.split()), inputs=inputs)
        project = Project(self.folder / "compat.toml", self.folder / "out", self.folder / "cache")
        return project, Check.own(own, Limits(), self.folder)

    def state(self, *arguments):
        project, check = self.opened(*arguments)
        return project.state(check)

    def voiding(self, names, *arguments):
        """Edit each file in turn, and give those whose edit changed the state."""
        found, before = [], self.state(*arguments)
        for name in names:
            self.write(name, "# edited")
            if (now := self.state(*arguments)) != before:
                found.append(name)
            before = now
        return found


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "top")


NEVER = ["ci/compat.toml", "ci/out/table.json", "ci/cache/x", "ci/env/lib/a.py", "ci/__pycache__/a.pyc"]


def test_an_empty_list_means_the_repositorys_files_that_git_does_not_ignore(checkout):
    checkout.git("init")
    checkout.git("init", "vendored")
    checkout.write(".gitignore", "*.log")
    checkout.write("kept.log")
    checkout.git("add", "--force", "kept.log")
    checkout.write("ci/env/pyvenv.cfg")
    checkout.write("../outside/a.py")
    (checkout.top / "linked").symlink_to("../outside")
    (checkout.top / "linked/back").symlink_to(checkout.top)
    counted = ["README.md", "ci/train.py", "kept.log", "vendored/a.py", "../outside/a.py", "caf\udce9.txt"]
    assert checkout.voiding([*counted, "run.log", *NEVER]) == counted


@pytest.mark.parametrize("around", ["no repository", "one that ignores the project", "no git"])
def test_without_a_repository_of_its_own_the_project_is_the_matrixs_folder(checkout, around, monkeypatch):
    checkout.write("ci/.gitignore", "*.log")
    checkout.write("ci/env/pyvenv.cfg")
    counted = ["ci/train.py", "ci/data/a.json"]
    if around == "no git":
        monkeypatch.setenv("PATH", "")
        counted.append("ci/run.log")
    elif around != "no repository":
        checkout.git("init")
        checkout.write(".gitignore", "*")
    assert checkout.voiding(["ci/train.py", "ci/data/a.json", "ci/run.log", "other.py", *NEVER]) == counted


def test_a_list_means_those_files_and_the_code_that_they_or_the_command_name(checkout):
    checkout.write("ci/.gitignore", "data/")
    checkout.write("ci/train.py", "from pkg import (\n    helper,\n)")
    checkout.write("ci/pkg/helper.py", "import deeper")
    checkout.write("ci/data/a.json")
    counted = ["ci/deeper.py", "ci/pkg/__init__.py", "ci/pkg/helper.py", "ci/data/b.json", "ci/c.yaml"]
    names = [*counted, "ci/README.md", "ci/unrelated.py"]
    assert checkout.voiding(names, ("data",), "python -m train --config=c.yaml") == counted


def test_another_clone_has_the_same_state(checkout, tmp_path):
    checkout.write("ci/train.py")
    clone = Checkout(shutil.copytree(checkout.top, tmp_path / "deep/er"))
    assert clone.state() == checkout.state()


@pytest.mark.parametrize(("name", "is_complete"), [("train.py", False), ("new.py", False), ("a.log", True)])
def test_a_file_that_is_written_during_a_run_leaves_its_results_unknown(checkout, name, is_complete):
    checkout.write("ci/.gitignore", "*.log")
    checkout.write("ci/train.py", "same")
    project, check = checkout.opened()
    project.state(check)
    checkout.write(f"ci/{name}", "same")  # as after an edit that was undone
    assert project.after_job(check).is_complete == is_complete


@pytest.mark.parametrize("inputs", [(), None])
def test_the_commands_script_counts_even_if_git_ignores_it_and_its_output_does_not(checkout, inputs):
    checkout.write("ci/.gitignore", "local/")
    names = ["ci/local/train.py", "ci/local/out.json"]
    assert checkout.voiding(names, inputs, "python local/train.py --out local/out.json") == names[:1]


@pytest.mark.parametrize("command", ["python -m pytest", "python -m unittest discover", "sh run.sh"])
def test_a_list_takes_in_the_tests_that_a_runner_finds_without_their_names(checkout, command):
    checkout.write("ci/src/a.py")
    checkout.write("ci/run.sh", "pytest -q")
    counted = ["ci/tests/test_a.py", "ci/tests/b_test.py", "conftest.py"]
    checkout.git("init")
    assert checkout.voiding([*counted, "ci/unrelated.py"], ("src",), command) == counted


def test_a_package_with_records_and_locks_is_not_taken_for_an_output_folder(checkout):
    counted = ["ci/app/records/a.py", "ci/app/locks/a.py", "ci/app/train.py"]
    checkout.write("ci/old/records/stack-1.json")
    checkout.write("ci/old/locks/1.txt")
    assert checkout.voiding([*counted, "ci/old/table.json"]) == counted


def test_a_link_that_is_moved_between_folders_of_the_project_counts(checkout):
    for link, folder in {"a": "v1", "b": "v2", "current": "v1"}.items():
        checkout.write(f"ci/{folder}/config.json", folder)
        (checkout.folder / link).symlink_to(folder)
    before = checkout.state()
    (checkout.folder / "current").unlink()
    (checkout.folder / "current").symlink_to("v2")
    assert checkout.state() != before

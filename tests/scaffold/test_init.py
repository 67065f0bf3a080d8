import subprocess
import sys
from pathlib import Path

import pytest

from compat.envfiles.reader import parse_environment, read_environment
from compat.planning.expansion import as_written, expand
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection
from compat.scaffold.starter import current_stack, matrix_text

SAMPLES = sorted((Path(__file__).parents[1] / "envfiles/samples").glob("[0-9]*"))
FILES = ["compat.toml", "noxfile.py", ".github/workflows/compat.yml", ".github/workflows/compat-try.yml"]


@pytest.fixture
def stacks(tmp_path):
    def stacks(listing):
        (path := tmp_path / "compat.toml").write_text(matrix_text(current_stack(listing)))
        return expand(read_matrix(path), as_written, Selection())

    return stacks


def test_init_needs_no_index_and_its_files_plan_and_list(project, index):
    for name, versions in {"torch": ("2.6.0", "2.7.0"), "transformers": ("4.51.3", "5.0.0")}.items():
        for version in versions:
            index.add(name, version)
    variables = {"UV_DEFAULT_INDEX": f"{index.url}/simple"}
    project.write("freeze.txt", "torch==2.6.0\ntransformers==4.51.3\nrequests==2.32.0\n")
    assert project.json("init", "--from", "freeze.txt", env=variables)["written"] == FILES
    assert not index.requests

    planned = project.json("plan", env=variables)["stacks"]
    assert {(s["versions"]["torch"], s["versions"]["transformers"]): s["required"] for s in planned} == {
        ("2.6.0", "4.51.3"): True,
        ("2.7.0", "4.51.3"): False,
        ("2.6.0", "5.0.0"): False,
        ("2.7.0", "5.0.0"): False,
    }
    listing = subprocess.check_output(
        [sys.executable, "-m", "nox", "-l"], cwd=project.folder, env=project.variables, text=True
    )
    assert all(f" {name} " in listing for name in ("matrix", *(stack["id"] for stack in planned)))


def test_init_overwrites_nothing_and_says_what_is_left_to_do(project):
    project.write("noxfile.py", "# ours")
    project.write("freeze.txt", "torch==2.6.0")
    said = project.compat("init", "--from", "freeze.txt").stdout
    assert "Kept noxfile.py" in said and "from compat.sessions import register" in said
    before = [(project.folder / name).read_bytes() for name in FILES]
    assert project.json("init", "--from", "freeze.txt")["kept"] == FILES
    assert [(project.folder / name).read_bytes() for name in FILES] == before and before[1] == b"# ours"


@pytest.mark.parametrize("place", ["requirements.txt", "../elsewhere.txt"])
def test_init_drops_no_package(project, index, place):
    pins = {
        "torch": "2.7.1",
        "vllm": "0.10.0",
        "deepspeed": "0.17.1",
        "flash-attn": "2.8.3",
        "peft": "0.17.1",
    }
    for name, version in pins.items():
        index.add(name, version)
    project.write(place, "\n".join(map("==".join, pins.items())))
    project.compat("init", *(["--from", place] if "/" in place else []))
    planned = project.json("plan", env={"UV_DEFAULT_INDEX": f"{index.url}/simple"})["stacks"]
    (today,) = (stack for stack in planned if stack["required"])
    assert pins.items() <= today["versions"].items()


def test_a_file_with_no_packages_writes_nothing(project):
    project.write("notes.txt", "Dear all, the run is over.")
    project.compat("init", "--from", "notes.txt", expect=2)
    assert not (project.folder / "compat.toml").exists()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_todays_stack_has_the_versions_of_any_kind_of_file(stacks, sample):
    listing = read_environment(sample)
    (today,) = [stack for stack in stacks(listing) if stack.required]
    assert today.named
    assert all(listing.versions[name] == version.lstrip("=") for name, version in today.packages.items())


def test_the_newest_torch_leaves_the_old_build_and_its_family_behind(stacks):
    listing = parse_environment("torch==2.4.1+cu121\ntorchvision==0.19.1+cu121\ntransformers>=4.40", "freeze")
    _, today, new_torch, new_transformers = stacks(listing)
    assert (today.axes["cuda"], today.axes["torchvision"], today.extra) == (
        "12.1",
        "0.19.1",
        ("transformers>=4.40",),
    )
    assert new_torch.axes.keys() == {"python", "torch"} and "torchvision" in new_torch.extra
    assert (new_transformers.axes["transformers"], new_transformers.extra) == ("latest", ())


def test_what_cannot_be_locked_is_left_out_with_a_note(stacks):
    listing = parse_environment("torch==2.4.1+rocm6.1\ntransformers==4.52.0.dev0", "freeze")
    today = stacks(listing)[1]
    assert (today.packages, today.extra, today.axes.get("cuda")) == (
        {"torch": "2.4.1"},
        ("transformers",),
        None,
    )
    assert len(current_stack(listing).notes) == 2


def test_an_environment_without_a_stack_gets_the_newest_releases(stacks):
    listing = parse_environment("\n".join(f"tool{number}==1.0" for number in range(20)), "freeze")
    assert [stack.packages["torch"] for stack in stacks(listing)] == ["latest"]
    assert "--from" in current_stack(listing).notes[0]


def test_a_project_without_a_lock_stands_on_its_setup_py(project):
    project.write("pyproject.toml", "[tool.ruff]\nline-length = 100")
    required = ["torch==2.6.0", "trl>=0.18", "helper @ git+https://example.org/helper.git"]
    project.write(
        "setup.py", f"from setuptools import setup\nsetup(name='ours', install_requires={required})"
    )
    said = project.json("init")
    assert said["notes"][0].startswith("The base is setup.py. Every stack holds its 2 packages")
    assert "torch 2.6.0" in said["notes"][0] and ".github/workflows/compat-try.yml" in said["written"]

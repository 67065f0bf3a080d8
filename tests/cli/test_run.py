"""Verdicts, exit codes and records, over several runs of one project."""

import json

import pytest

from compat.environments.eviction import READY
from tests.support import nvml, toys

FAILS_ON_TWO = "import toy\nassert toy.__version__ != '2.0.0'"
FULL_DISK = "if os.path.exists('full'): raise OSError(28, 'No space left on device')"


def test_broken_stacks_leave_the_exit_at_0_unless_one_is_required(project):
    trains = toys.check(project, "trains", FAILS_ON_TWO)
    toys.matrix(project, trains, toy=["1.0.0", "2.0.0"])
    project.compat("run")
    assert project.statuses("toy") == {"1.0.0": "good", "2.0.0": "broken"}
    toys.matrix(project, trains, '[[include]]\ntoy = "2.0.0"\nrequired = true')
    assert "is required and is not good" in project.compat("run", expect=1).stderr


def test_a_new_lock_that_breaks_a_good_row_is_a_regression_and_the_old_lock_is_its_history(project):
    project.wheel("helper", "1.0.0")
    project.wheel("toy", "1.0.0", requires=["helper"])
    toys.matrix(project, toys.check(project, "trains", "from helper import __version__"))
    (before,) = project.json("run")["rows"]
    project.wheel("helper", "2.0.0", files={"helper/__init__.py": ""})
    summary = project.json("run", expect=1)
    (row,) = summary["rows"]
    assert (row["status"], summary["regressions"]) == ("broken", [row["id"]])
    assert [(past["status"], past["lock"]) for past in row["history"]] == [("good", before["lock"])]


def test_a_night_that_could_not_test_hides_no_regression(project):
    project.wheel("helper", "1.0.0")
    project.wheel("toy", "1.0.0", requires=["helper"])
    toys.matrix(project, toys.check(project, "trains", f"{FULL_DISK}\nfrom helper import __version__"))
    project.compat("run")
    project.wheel("helper", "2.0.0", files={"helper/__init__.py": ""})
    full = project.write("full", "")
    project.compat("run", expect=3)
    full.unlink()
    assert len(project.json("run", expect=1)["regressions"]) == 1


def test_an_error_is_tried_again_and_never_replaces_a_verdict(project):
    toys.matrix(project, toys.check(project, "saves", FULL_DISK), toy=["1.0.0", "2.0.0"])
    full = project.write("full", "")
    assert project.json("run", expect=3)["reused"] == 0
    assert set(project.statuses("toy").values()) == {"untested"}
    full.unlink()
    project.compat("run")
    full.touch()
    project.compat("run", "--no-reuse", expect=3)
    assert set(project.statuses("toy").values()) == {"good"}


def test_repeats_with_mixed_outcomes_are_flaky_with_the_count(project):
    toys.matrix(project, toys.check(project, "coin", "assert attempt('coin') != 1"))
    (row,) = project.json("run", "--repeat", 4)["rows"]
    assert row["status"] == "flaky" and "passed 3 of 4 runs" in row["reason"]
    assert project.json("run", "--repeat", 5)["ran"] == 1


def test_a_venv_without_its_marker_is_built_again(project):
    toys.matrix(project, toys.check(project, "trains", "import toy", inputs=None))
    project.compat("run")
    (module,) = project.cache.glob("*envs/*/lib/*/site-packages/toy/__init__.py")
    module.unlink()
    module.write_text("raise ImportError('half of an installation')")
    (module.parents[4] / READY).unlink()
    assert project.json("run")["rows"][0]["status"] == "good"


def test_a_wheel_that_does_not_match_its_hash_is_never_run(project, index, monkeypatch):
    wheel = index.add("toy", "1.0.0")
    other = project.wheel("toy", "1.0.0", files={"toy/__init__.py": "open('ran', 'w')"}).read_bytes()
    answer = index._answer
    monkeypatch.setattr(
        index,
        "_answer",
        lambda path: ("application/zip", other) if path.endswith(wheel.name) else answer(path),
    )
    text = 'checks = []\n[axes]\ntoy = ["1.0.0"]\n' + toys.check(project, "trains", "import toy")
    project.matrix(text, sources=f'[sources]\nindex = "{index.url}/simple"')
    (row,) = project.json("run", expect=3)["rows"]
    assert row["status"] == "untested" and "hash" in row["reason"].lower()
    assert not (project.folder / "ran").exists()


def test_each_job_gets_cards_of_its_own_and_larger_sizes_are_skipped(project, tmp_path):
    project.wheel("torch", "2.6.0", files={"torch/distributed/run.py": toys.TORCHRUN})
    holds_its_card = """
    cards = os.environ["CUDA_VISIBLE_DEVICES"]
    assert os.environ["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    emit("note", text=os.environ["COMPAT_GPUS"])
    os.mkdir(mine := cards.split(",")[int(os.environ["RANK"])])
    emit("note", text=cards)
    time.sleep(0.3)
    os.rmdir(mine)
    """
    checks = [toys.check(project, name, holds_its_card, distributed=True) for name in ("one", "two")]
    toys.matrix(project, *checks, head='ranks = [1, 2, 4]\nextra = ["torch"]')
    (row,) = project.json("run", "--device", "cuda", env=nvml.environment(tmp_path, nvml.cards(3)))["rows"]
    assert (row["status"], row["device"], row["gpu"]) == ("good", "cuda", nvml.H100["name"])
    for result in row["results"]:
        if result["ranks"] == 4:
            assert result["outcome"] == "skipped" and "3" in result["reason"]
        else:
            uuids, numbers = (note.split(",") for note in result["notes"])
            assert len(set(numbers)) == result["ranks"] and uuids == [nvml.uuid(int(n)) for n in numbers]
    assert len(row["results"]) == 6


def test_device_cuda_never_falls_back_to_the_cpu(project):
    toys.matrix(project, toys.check(project, "trains", "open('ran', 'w')"))
    assert "GPU" in project.compat("run", "--device", "cuda", expect=3).stderr
    assert not (project.folder / "ran").exists()


@pytest.mark.parametrize(
    ("text", "advice"), [('{"format": 1, "ki', "Restore it"), (json.dumps({"format": 3}), "Upgrade compat")]
)
def test_a_damaged_or_newer_record_is_named(project, text, advice):
    toys.matrix(project)
    project.write("compat-out/records/check-0.json", text)
    errors = project.compat("run", expect=2).stderr
    assert "check-0.json" in errors and advice in errors


def test_a_workload_under_another_name_keeps_its_row(project):
    for name in ("first", "second"):
        project.write(f"{name}/task.yaml", "task: ours\ndataset_path: json\n")
        toys.matrix(project, toys.check(project, "quick"), head=f'[workload]\ntasks = ["./{name}"]')
        (row,) = project.json("run")["rows"]
        assert name in row["suite"]["workload"]
    assert len(project.rows()) == 1

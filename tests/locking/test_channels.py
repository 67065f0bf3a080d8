"""PyTorch's nightly and test channels, against an imitation of its index."""

import json
from pathlib import Path

import pytest

from compat.errors import MachineError
from compat.locking.choices import IndexChooser
from compat.locking.resolvers import Unresolvable
from compat.planning import forms
from tests.locking.bench import stack, versions

NIGHT = "2.17.0.dev20250620"
TRITON = "3.9.0+git1234abcd"


@pytest.fixture(autouse=True)
def channels(index):
    index.add("torch", "2.16.0", requires=["nvidia-cuda-runtime==13.0.1"])
    index.add("nvidia-cuda-runtime", "13.0.1")
    index.add("triton", "3.9.0")
    index.add("torchao", "0.18.0")
    for build in ("cpu", "cu126", "cu130"):
        folder, needs = f"nightly/{build}", [f"triton=={TRITON}"] * (build != "cpu")
        for night in ("2.17.0.dev20250619", NIGHT):
            index.add("torch", f"{night}+{build}", build=folder, requires=needs, files={"torch.py": ""})
        index.add("triton", TRITON, build=folder)
        index.add("torchao", f"0.18.0.dev20250620+{build}", build=folder)
        for version in ("2.16.0", "2.17.0"):
            index.add("torch", f"{version}+{build}", build=f"test/{build}")
    index.add("torch", "2.17.0.dev20250621+cpu", build="nightly/cpu")  # the others are still building


def test_a_channel_stands_for_its_newest_torch_that_every_build_has(bench):
    choose = IndexChooser(bench.locker().index, Path("compat.toml"))
    assert choose("torch", "nightly", "3.11", "latest") == [NIGHT]
    assert choose("torch", "nightly", "3.11", "2025-06-19") == ["2.17.0.dev20250619"]
    assert choose("torch", "test", "3.11", "release") == ["2.17.0rc0"]
    with pytest.raises(MachineError, match="that channel of the torch index has no torch"):
        choose("torch", "nightly", "3.11", "2025-01-01")


def test_only_torch_has_channels():
    assert forms.normalise("torch", "Nightly") == "nightly"
    assert [forms.matches("nightly", v) for v in (NIGHT, "2.17.0rc0", "2.17.0")] == [True, False, False]
    assert [forms.matches("test", v) for v in (NIGHT, "2.17.0rc0", "2.17.0")] == [False, True, False]
    with pytest.raises(ValueError, match="not a version"):
        forms.normalise("peft", "nightly")


def test_a_nightly_brings_its_triton_and_family_and_keeps_the_last_releases_cuda(bench, resolver):
    lock = bench.locker(resolver).lock(stack(f"torch={NIGHT}", "release", ["torchao"]))
    assert versions(lock) == {
        "torch": f"{NIGHT}+cu130",
        "triton": TRITON,
        "torchao": "0.18.0.dev20250620+cu130",
    }
    assert (lock.build, lock.channel) == ("cu130", "nightly") and "/whl/nightly/cu130\n" in lock.text


def test_a_release_that_the_stack_names_is_kept_beside_a_nightly(bench):
    assert bench.pins(f"torch={NIGHT} cuda=cpu torchao=0.18.0")["torchao"] == "0.18.0"


def test_the_torch_index_may_be_the_nightly_channel_itself(bench, index):
    pins = bench.pins(f"torch={NIGHT} cuda=12.6", torch_index=f"{index.url}/whl/nightly")
    assert pins == {"torch": f"{NIGHT}+cu126", "triton": TRITON}


def test_a_candidate_never_stands_in_for_the_release(bench, index):
    index.add("torch", "2.16.0+cu126", build="cu126")
    with pytest.raises(Unresolvable, match="no cu126 build"):
        bench.pins("torch=2.17.0 cuda=12.6")


def test_channels_are_planned_frozen_installed_and_told_from_releases(project, index):
    check = '[[check]]\nname = "use"\ncommand = ["python", "-c", "from torch import __version__"]'
    project.matrix(
        f'as-of = "latest"\nchecks = []\n[axes]\ntorch = ["latest", "test", "nightly"]\n{check}',
        f'\n[sources]\nindex = "{index.url}/simple"\ntorch-index = "{index.url}/whl"',
    )
    project.write("plan.json", json.dumps(project.json("plan")))
    project.compat("run", "--plan", "plan.json")
    assert project.statuses("torch") == {"2.16.0": "good", "2.17.0rc0": "good", NIGHT: "broken"}
    assert "/whl/test/cu130" in next(row["install"] for row in project.rows() if "rc0" in row["id"])

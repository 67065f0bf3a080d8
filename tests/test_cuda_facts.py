import tomllib
from pathlib import Path

import pytest

from compat import cuda_facts
from compat.cuda_facts import architectures, driver_floor, dropped_gpus, listed_builds, runs_on


def test_each_build_is_listed_once_and_has_a_source():
    assert len(listed_builds()) == len(set(listed_builds()))
    facts = tomllib.loads(Path(cuda_facts.__file__).with_suffix(".toml").read_text())
    assert all(build["source"] for build in facts["build"])


def test_the_driver_floor_goes_by_major_release_and_unlisted_things_are_unknown():
    assert driver_floor("12.1") == driver_floor("12.9") == "525.60.13"
    assert (driver_floor("14.0"), driver_floor("cpu"), architectures("9.9.9", "13.0")) == (None, None, None)


@pytest.mark.parametrize(
    ("built", "capability", "expected"),
    [
        ("8.6", "8.9", True),
        ("8.6", "8.0", False),
        ("9.0", "10.0", False),
        ("9.0+PTX", "12.0", True),
        ("12.0+PTX", "9.0", False),
    ],
)
def test_code_runs_on_later_cards_of_its_generation_and_ptx_on_all_later(built, capability, expected):
    assert runs_on([built], capability) is expected


def test_dropped_cards_are_named_only_when_both_sides_are_known():
    old = {"torch": "2.10.0", "cuda": "12.8"}
    assert dropped_gpus(old, {"torch": "2.11.0", "cuda": "12.8"}) == ["V100, TITAN V"]
    assert dropped_gpus(old, {"torch": "2.99.0", "cuda": "13.9"}) == ["V100, TITAN V"]
    assert dropped_gpus(old, {"torch": "2.99.0", "cuda": "12.8"}) == []
    assert dropped_gpus({"torch": "2.5.1", "cuda": "12.4"}, {"torch": "2.6.0", "cuda": "12.4"}) == []
    assert dropped_gpus({}, old) == dropped_gpus(old, {}) == []


def test_a_wheel_tells_its_cuda_its_gpu_code_and_the_nccl_that_it_pins():
    pin = 'nvidia-nccl-cu12 (==2.19.3) ; platform_system == "Linux"'
    build = cuda_facts.Build.of_wheel("2.2.2", "12.1.1", "sm_90a sm_100 sm_37 compute_100 sm_90", [pin])
    assert build == cuda_facts.Build("2.2.2", "12.1", ("3.7", "9.0", "10.0+PTX"), "2.19.3")

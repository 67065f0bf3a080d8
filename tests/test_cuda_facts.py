import tomllib
from pathlib import Path

import pytest

from compat import cuda_facts
from compat.cuda_facts import Build, capability_of, cards, driver_floor, find_build, known_builds


def test_the_list_has_sources_and_repeats_no_wheel_that_was_run():
    listed = tomllib.loads(Path(cuda_facts.__file__).with_suffix(".toml").read_text())["build"]
    assert all(entry["source"] for entry in listed)
    wheels = [(torch, entry["cuda"]) for entry in listed for torch in entry["torch"]]
    wheels += [(build.release, build.cuda) for build in known_builds() if build.nccl]
    assert len(wheels) == len(set(wheels))


def test_every_series_since_2_0_has_one_default_cuda():
    defaults = {(cuda_facts.numbers(b.release)[:2], b.cuda) for b in known_builds() if b.is_default}
    assert sorted(series for series, _ in defaults)[:17] == [(2, minor) for minor in range(17)]


def test_the_driver_floor_goes_by_major_release_and_unlisted_things_are_unknown():
    assert driver_floor("12.1") == driver_floor("12.9") == "525.60.13"
    assert driver_floor("14.0") is driver_floor("cpu") is find_build("9.9.9", "13.0", known_builds()) is None


@pytest.mark.parametrize(
    ("built", "capability", "expected"),
    [
        ("8.6", "8.9", True),
        ("8.6", "8.0", False),
        ("9.0", "10.0", False),
        ("9.0+PTX", "12.0", None),
        ("12.0+PTX", "9.0", False),
    ],
)
def test_code_runs_on_later_cards_of_its_generation_and_ptx_settles_nothing(built, capability, expected):
    assert Build("2.6.0", "12.4", (built,)).has_code_for(capability) is expected


def test_a_wheel_tells_its_cuda_its_gpu_code_and_the_nccl_that_it_pins():
    pin = 'nvidia-nccl-cu12 (==2.19.3) ; platform_system == "Linux"'
    build = Build.of_wheel("2.2.2", "12.1.1", "sm_90a sm_100 sm_37 compute_100 sm_90", [pin])
    assert build == Build("2.2.2", "12.1", ("3.7", "9.0", "10.0+PTX"), "2.19.3")


def test_a_patch_release_goes_by_its_own_wheel_or_else_by_its_series():
    first, second = Build("2.30.0", "14.0", ("9.0",)), Build("2.30.1", "14.0", ("10.0",))
    assert find_build("2.30.1", None, [first, second]) == second
    assert find_build("2.30.2", "14.0", [first]) == first
    assert find_build("2.30.0", "14.1", [first]) is find_build("2.3.0", None, [first]) is None


def test_each_card_that_is_named_is_recognised():
    for capability, names in cards().items():
        assert {capability_of(name) for name in names.split(", ")} == {capability}


@pytest.mark.parametrize(
    ("name", "capability"),
    {
        "Tesla V100-SXM2-16GB": "7.0",
        "Quadro RTX 6000": "7.5",
        "NVIDIA A100-SXM4-80GB MIG 1g.10gb": "8.0",
        "NVIDIA A10G": "8.6",
        "NVIDIA RTX A6000": "8.6",
        "rtx3090ti": "8.6",
        "NVIDIA RTX 5000 Ada Generation": "8.9",
        "NVIDIA GeForce RTX 4070 Laptop GPU": "8.9",
        "8xH100": "9.0",
        "NVIDIA RTX PRO 6000 Blackwell Server Edition": "12.0",
        "5090": "12.0",
        "RTX 6000": None,  # Turing, Ada or Blackwell
        "AMD Instinct MI300X": None,
    }.items(),
)
def test_a_card_is_known_by_any_of_its_usual_names(name, capability):
    assert capability_of(name) == capability

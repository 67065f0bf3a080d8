import pytest

from compat.cuda_facts import Build, cards, known_builds
from compat.gpu_fit import fit, raised_needs
from compat.gpu_text import Gpu, given_gpu


@pytest.mark.parametrize(
    ("torch", "on", "driver", "cause", "nearest"),
    [
        ("2.16.0", "V100", None, "gpu-arch-unsupported", ["2.14.1+cu126", "2.10.0"]),
        ("2.6.0", "RTX 5090", None, "gpu-arch-unsupported", ["2.7.0+cu128", "2.8.0"]),
        ("2.16.0", "H100", "535.104.05", "driver-too-old", ["2.14.1+cu126", "2.10.0"]),
        ("2.11.0", "B200", "570", "driver-too-old", ["2.11.0+cu128", "2.10.0"]),
        ("2.9.0", "P100", None, "gpu-arch-unsupported", ["2.9.0+cu126", "2.7.1"]),
        ("2.4.0", None, "470.82.01", "driver-too-old", ["2.4.0+cu118", "2.0.1"]),
        ("2.6.0+cpu", "T4", None, None, ["2.6.0"]),
        ("2.16.0", "RTX 5090", "470", "driver-too-old", []),
    ],
)
def test_a_build_that_cannot_run_says_why_and_names_the_nearest_that_can(torch, on, driver, cause, nearest):
    found = fit({"torch": torch}, given_gpu(on, driver))
    assert (found.can_run, found.cause) == (False, cause)
    assert [build.torch for build in found.nearest] == nearest


def test_the_nearest_build_comes_with_its_index():
    assert next(fit({"torch": "2.13.0"}, given_gpu("V100", None)).advice()).endswith(
        "pip install torch==2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126"
    )


@pytest.mark.parametrize(
    ("versions", "on", "driver", "expected"),
    [
        ({"torch": "2.8.0"}, "L40S", "525", True),
        ({"torch": "2.8.0"}, "L40S", "525.60.11", False),
        ({"torch": "2.14.1+cu126"}, "V100", "535", True),
        ({"torch": "2.14.1", "cuda": "12.6"}, "V100", "535", True),
        ({"torch": "2.99.0"}, "V100", None, None),
        ({"torch": "2.99.0", "cuda": "13.9"}, "V100", None, False),
        ({"torch": "2.99.0", "cuda": "13.9"}, "H100", None, None),
        ({"torch": "2.99.0", "cuda": "14.0"}, None, "535", None),
        ({"torch": "2.7.0.dev20250301+cu128"}, "V100", None, None),
        ({"torch": "2.9.0a0+50eac81", "cuda": "13.0"}, "A100", "535", None),
        ({"torch": "2.8.0"}, "Z9", None, None),
        ({"torch": "2.8.0+rocm6.4"}, "MI300X", None, None),
        ({"torch": "2.8.0+rocm6.4"}, "H100", None, False),
    ],
)
def test_only_a_fact_settles_it(versions, on, driver, expected):
    assert fit(versions, given_gpu(on, driver)).can_run is expected


@pytest.mark.parametrize(
    ("versions", "is_removed"),
    [
        ({"torch": "2.10.0+cpu"}, True),
        ({"torch": "2.10.0", "cuda": "13.0"}, True),
        ({"torch": "2.11.0+cpu"}, False),
    ],
)
def test_a_build_that_pip_would_keep_is_removed_first(versions, is_removed):
    advice = [*fit(versions, given_gpu("A100", "550")).advice()][-1]
    assert advice.endswith(f": {'pip uninstall --yes torch && ' * is_removed}pip install torch==2.10.0")


@pytest.mark.parametrize(
    ("on", "driver", "ending"),
    [
        ("B200", "535", "but the card itself needs driver 570 or newer"),
        ("RTX 5090", None, "but the card itself needs driver 570 or newer"),
        ("B200", "570.86.10", "can use driver 570.86.10"),
        ("H200", None, "needs driver 525.60.13 or newer"),
        ("GH200", None, "Arm host may differ or have no CUDA"),
    ],
)
def test_what_the_card_needs_beyond_the_wheel_is_said(on, driver, ending):
    assert fit({"torch": "2.8.0"}, given_gpu(on, driver)).reason.endswith(ending)


def test_a_new_release_is_known_from_its_run():
    builds = known_builds(Build("2.99.0", "13.9", ("9.0",), "2.40.1"))
    assert [fit({"torch": "2.99.0"}, given_gpu(on, None), builds).can_run for on in ("H100", "T4")] == [
        True,
        False,
    ]


@pytest.mark.parametrize("driver", [None, "470", "535.104.05"])
def test_every_build_that_is_advised_can_run(driver):
    for capability in cards():
        gpu = Gpu(None, capability, driver)
        for build in known_builds()[::5]:
            assert all(fit({"torch": b.torch}, gpu).can_run for b in fit({"torch": build.torch}, gpu).nearest)


def test_a_move_names_the_driver_and_the_cards_that_it_gives_up():
    old = {"torch": "2.10.0"}
    assert raised_needs(old, {"torch": "2.11.0"}) == [
        "A newer driver is needed: 580 or later for CUDA 13.0, up from 525.60.13.",
        "GPUs dropped: this torch has no code for V100, TITAN V.",
    ]
    assert raised_needs(old, {"torch": "2.99.0", "cuda": "12.8"}) == raised_needs(old, {}) == []
    assert raised_needs({"torch": "2.5.1"}, {"torch": "2.6.0"}) == []

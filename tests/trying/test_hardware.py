"""Which driver and which cards a move needs."""

import pytest

from compat.gpu_text import given_gpu
from compat.locking.lockfile import Lock, Pin
from compat.trying import ruled_out
from compat.trying.answer import TryAnswer


def answer_for(old, new, on=None, driver=None):
    locks = (Lock.of([Pin("torch", version)], python="3.12", platform="linux") for version in (old, new))
    ruled_out.by_hardware(*locks, given_gpu(on, driver), answer := TryAnswer())
    return answer


def test_a_move_to_another_cuda_says_what_it_needs_without_being_asked():
    driver, cards = answer_for("2.6.0", "2.16.0").warnings
    assert "580" in driver and "V100" in cards
    assert answer_for("2.5.1", "2.6.0").warnings == []


@pytest.mark.parametrize(
    ("old", "new", "on", "driver", "verdict"),
    [
        ("2.6.0", "2.16.0", None, "535.104.05", "broken"),
        ("2.6.0", "2.16.0", "V100", None, "broken"),
        ("2.6.0", "2.16.0", "H100", "580", "good"),
        ("2.5.1", "2.6.0", "RTX 5090", None, "unknown"),
        ("2.6.0", "2.16.0", "no such card", None, "unknown"),
    ],
)
def test_a_card_or_a_driver_rules_out_only_what_could_run_before(old, new, on, driver, verdict):
    assert answer_for(old, new, on, driver).verdict == verdict


def test_try_is_broken_for_the_users_driver_though_every_check_passes(project):
    for version in ("2.6.0", "2.16.0"):
        project.wheel("torch", version)
    project.write("requirements.txt", "torch==2.6.0\n")
    project.matrix('checks = []\n[[check]]\nname = "c"\ncommand = ["python", "-c", "import torch"]')
    answer = project.json("try", "torch==2.16.0", "--driver", "535", expect=1)
    assert answer["passed"] == ["c"] and "needs driver 580" in answer["reasons"][0]

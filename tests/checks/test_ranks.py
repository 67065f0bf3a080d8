import pytest

from compat.checks.common.ranks import has_code_for


@pytest.mark.parametrize(
    ("capability", "built", "runs"),
    [
        ((8, 9), "sm_75 sm_80 sm_86 sm_90", True),
        ((8, 0), "sm_86 sm_90", False),
        ((9, 0), "sm_70 sm_80 sm_86", False),
        ((9, 0), "sm_80 compute_80", True),
        ((7, 0), "sm_75 compute_120", False),
        ((12, 1), "sm_100 sm_120", True),
        ((12, 0), "sm_90 sm_100", False),
        ((10, 3), "sm_100a", False),
        ((10, 3), "sm_100f", True),
        ((10, 0), "compute_90a", False),
        ((9, 0), "sm_90a", True),
    ],
)
def test_code_runs_on_later_minors_and_ptx_on_later_cards(capability, built, runs):
    assert has_code_for(capability, built.split()) is runs

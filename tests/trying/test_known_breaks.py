"""The shipped table answers for the parts that a trial could not run."""

import pytest

from compat.rows.facts import Cell
from compat.trying.answer import PartFailure
from compat.trying.judging import PartResult
from compat.trying.ruled_out import Reach

STACK = {"torch": "2.6.0", "transformers": "4.54.0", "accelerate": "1.9.0"}
OWN_CHECK = '[[check]]\nname = "c"\ncommand = ["python", "-c", "pass"]\nneeds = ["deepspeed"]'


def test_a_move_into_a_known_break_is_broken_though_its_check_cannot_run_here(project):
    """These toy wheels bear real names. The lock lacks setuptools, without which the check is skipped."""
    for name, version in (*STACK.items(), *(("deepspeed", v) for v in ("0.17.2", "0.17.5", "0.18.0"))):
        project.wheel(name, version)
    pins = "".join(f"{name}=={version}\n" for name, version in STACK.items())
    project.write("requirements.txt", f"{pins}deepspeed==0.17.2\n")
    project.matrix(f'checks = ["deepspeed"]\n{OWN_CHECK}')
    (reason,) = project.json("try", "deepspeed==0.18.0", expect=1)["reasons"]
    assert reason.startswith("deepspeed/zero2 on 2 ranks was not run here, and is known to fail")
    assert project.json("try", "deepspeed==0.17.5")["verdict"] == "good"

    project.wheel("deepspeed", "0.18.1")
    project.write("requirements.txt", f"{pins}deepspeed==0.18.0\n")
    assert project.json("try", "deepspeed==0.18.1")["verdict"] == "good"  # it was in that break already


@pytest.mark.parametrize(
    ("outcome", "ranks", "device", "is_missed"),
    [
        ("pass", 1, "cpu", False),
        ("pass", 2, "cpu", True),
        ("pass", 4, "cpu", False),
        ("pass", 1, "cuda", True),
        ("fail", 2, "cpu", False),
        ("skipped", 1, "cpu", True),
    ],
)
def test_a_run_here_outweighs_the_table_only_where_it_could_have_met_the_break(
    outcome, ranks, device, is_missed
):
    result = PartResult(outcome, PartFailure("finetune", "resume", None, ""), False)
    reach = Reach({Cell("finetune", "resume", 1, 1): result}, (), "cpu", most_ranks=2)
    assert reach.misses("finetune/resume", ranks, device) is is_missed
    assert not reach.misses("trl/sft", ranks, device)  # which nobody asked for

"""What a machine with GPUs can do to a run, before any stack has passed there."""

import pytest

from compat.locking.lockfile import Lock
from compat.records.model import Slot
from compat.redact import Secrets
from compat.running.check import Check, Task, TimeLimits
from compat.running.job_output import JobOutput
from compat.running.judge import judge
from compat.running.report import Report
from tests.support import nvml, toys

HANGS = "time.sleep(60)"
LOSES_DATA = "emit('failed', cause='wrong-result', reason='all_reduce gave 1, not 3'); sys.exit(1)"
# Stands in for the built-in `distributed` on cards that work, and starts any other check.
TORCHRUN = f"""
{toys.PRELUDE}
if "compat_checks.distributed" in sys.argv:
    for rank in range(2):
        os.environ["RANK"] = str(rank)
        emit("note", text=os.environ.get("NCCL_P2P_DISABLE", "unset"))
        emit("done")
    sys.exit()
{toys.TORCHRUN}
"""


def run_on_two_cards(project, tmp_path, code, *, checks="[]", model=nvml.H100, expect=0):
    project.wheel("torch", "2.6.0+cu124", files={"torch/distributed/run.py": TORCHRUN})
    project.wheel("numpy", "2.0.0")
    own = toys.check(project, "trains", code, distributed=True, timeout=1 if code == HANGS else 60)
    project.matrix(f'checks = {checks}\nranks = [2]\n[axes]\ntorch = ["2.6.0"]\n{own}')
    cards = nvml.environment(tmp_path, nvml.cards(2, model))
    (row,) = project.json("run", "--device", "cuda", env=cards, expect=expect)["rows"]
    return row


@pytest.mark.parametrize("code", [HANGS, LOSES_DATA])
def test_a_fault_on_several_cards_is_not_the_stacks_until_something_has_passed_there(project, tmp_path, code):
    row = run_on_two_cards(project, tmp_path, code, expect=3)
    assert row["status"] == "untested" and "no stack has passed on 2 cards here" in row["reason"]


def test_it_is_the_stacks_once_the_cards_are_known_to_work_together(project, tmp_path):
    assert run_on_two_cards(project, tmp_path, LOSES_DATA, checks='["distributed"]')["status"] == "broken"


def test_a_plain_error_on_several_cards_needs_no_such_proof(project, tmp_path):
    assert run_on_two_cards(project, tmp_path, "from torch import gone")["status"] == "broken"


@pytest.mark.parametrize(("name", "expected"), [("NVIDIA GeForce RTX 4090", "1"), ("NVIDIA L40S", "unset")])
def test_rtx_40_cards_get_the_variables_that_accelerates_launcher_sets(project, tmp_path, name, expected):
    row = run_on_two_cards(project, tmp_path, "", checks='["distributed"]', model=nvml.L40S | {"name": name})
    assert [each["notes"] for each in row["results"] if each["check"] == "distributed"] == [[expected]]


def test_a_part_whose_compiler_failed_shows_the_compilers_message():
    raised = (
        "Traceback (most recent call last):\n"
        '  File "/env/lib/python3.12/site-packages/triton/runtime/build.py", line 51, in _build\n'
        "subprocess.CalledProcessError: Command '['/usr/bin/gcc', 'main.c']' returned non-zero exit status 1.\n"
    )
    log = f"[compat] part sft\nmain.c:5:10: fatal error: Python.h: No such file or directory\n{raised}"
    report = Report(done={0}, parts={"sft": Report(done={0}, traceback=raised)})
    output = JobOutput(0, 1, 0, None, None, None, False, False, 0, (), log, "", (), report, None, own_log=log)
    task = Task(Check("trl", command=(), limits=TimeLimits(60, 0, 60)), (Slot("trl", "code", part="sft"),))
    (judged,) = judge(output, task, Lock(""), Secrets({}, ())).values()
    assert judged.outcome == "error" and "Python.h" in judged.reason


def test_lock_says_which_driver_a_lock_needs(project):
    project.wheel("torch", "2.11.0+cu130")
    project.matrix('checks = []\n[axes]\ntorch = ["2.11.0"]')
    assert "needs driver 580 or newer" in project.compat("lock").stdout
    assert project.json("lock")["stacks"][0]["oldest_driver"] == "580"

"""Causes above consequences, the supervisor above the text, and doubt where it is due."""

import pytest

from compat.diagnosis.diagnose import diagnose_text
from compat.diagnosis.model import Observed

WATCHDOG = "[rank1]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"
SIGTERM = "Received 15 death signal, shutting down workers\nSignalException: Process 7 got signal: 15\n"
LIMIT = "slurmstepd: error: *** JOB 6 ON n3 CANCELLED AT 2026-04-20T09:09:37 DUE TO TIME LIMIT ***\n"
OWN_ERROR = 'Traceback (most recent call last):\n  File "/srv/t.py", line 1, in <module>\nKeyError: 3\n'
ASSERTION = """Traceback (most recent call last):
  File "/srv/t.py", line 1, in <module>
  File "/v/lib/python3.12/site-packages/accelerate/accelerator.py", line 1047, in no_sync
  File "/v/lib/python3.12/site-packages/deepspeed/runtime/engine.py", line 2225, in no_sync
AssertionError: no_sync context manager is incompatible with gradient partitioning logic of ZeRO stage 2
"""
CAUGHT_OOM = "WARNING CUDA out of memory. Tried to allocate 2 GiB; retrying with a smaller batch\n"
NO_SPACE = "OSError: [Errno 28] No space left on device\n"
STEPS = "".join(f"step {n} loss 2.{n}\n" for n in range(5))
FINISHED = "{'train_runtime': 311.07, 'train_loss': 0.3391}\n"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (CAUGHT_OOM + STEPS + FINISHED, "healthy"),
        (CAUGHT_OOM + STEPS + LIMIT, "killed-by-timeout"),
        (OWN_ERROR + LIMIT, "user-code"),
        (LIMIT + OWN_ERROR, "killed-by-timeout"),
        (WATCHDOG + LIMIT, "collective-timeout"),
        (WATCHDOG + NO_SPACE, "disk-full"),
        (OWN_ERROR + "Training finished\n", "user-code"),
        (OWN_ERROR + "Worker group FAILED. 2/3 attempts left; will restart\n" + STEPS + FINISHED, "healthy"),
        ("Exception ignored in: <function __del__>\n" + OWN_ERROR + FINISHED, "healthy"),
        (
            "srun: error: n1: task 0: Exited with exit code 1\nsrun: error: n2: task 1: Terminated\n",
            "unknown",
        ),
        (STEPS + "step 9 loss nan\n" + FINISHED, "wrong-result"),
        ("step 9 loss nan\n" + STEPS + FINISHED, "healthy"),
        ("ddp_timeout=1800\nnccl_timeout: 600\nretry_on_oom: true\n" + STEPS + FINISHED, "healthy"),
        (STEPS, "unknown"),
        ("step 50/900 loss 2.1\nCheckpoint saved\n", "unknown"),
        ("step 900/900 loss 2.1\nCheckpoint saved\n", "healthy"),
        ("", "unknown"),
        (
            "/env/site-packages/bitsandbytes/libbitsandbytes_cpu.so: undefined symbol: cadam32bit_grad_fp32\n"
            'Traceback (most recent call last):\n  File "/env/site-packages/accelerate/utils.py", line 9, in <module>\n'
            "    from distutils import spawn\nModuleNotFoundError: No module named 'distutils'\n",
            "missing-dependency",
        ),
    ],
)
def test_order_and_recovery_decide(log, cause):
    assert diagnose_text(log).cause == cause


@pytest.mark.parametrize(
    ("log", "alternative", "command"),
    [("run.sh: line 3: 412 Killed python t.py", "terminated", "dmesg"), (WATCHDOG, "hang", "py-spy")],
)
def test_a_log_that_cannot_decide_says_how_to(log, alternative, command):
    diagnosis = diagnose_text(log)
    assert diagnosis.confidence == "low"
    assert alternative in diagnosis.alternatives
    assert command in diagnosis.advice


def test_a_timeout_while_saving_points_at_the_disk():
    diagnosis = diagnose_text(STEPS + "Saving checkpoint to out/\n" + WATCHDOG)
    assert diagnosis.alternatives[0] == "disk-full"
    assert "look at the disk" in diagnosis.advice
    assert "disk-full" not in diagnose_text("Saving checkpoint to out/\n" + STEPS + WATCHDOG).alternatives


def test_a_victim_is_listed_as_a_consequence():
    (consequence,) = diagnose_text(WATCHDOG + NO_SPACE).consequences
    assert (consequence.line, consequence.rank) == (1, 1)


@pytest.mark.parametrize(
    ("log", "observed", "cause"),
    [
        (OWN_ERROR, Observed(disk_full=True), "disk-full"),
        (NO_SPACE, Observed(shm_full=True), "shm-too-small"),
        (NO_SPACE + STEPS + FINISHED, Observed(stopped_for="time-limit"), "disk-full"),
        (WATCHDOG, Observed(oom_killed=True), "host-oom"),
        (SIGTERM, Observed(stopped_for="time-limit"), "killed-by-timeout"),
        (SIGTERM, Observed(stopped_for="no-progress"), "hang"),
        (OWN_ERROR + SIGTERM, Observed(stopped_for="no-progress"), "user-code"),
        (OWN_ERROR, Observed(stopped_for="no-progress", built_in=True), "unknown"),
        (ASSERTION, Observed(stopped_for="no-progress", built_in=True), "api-mismatch"),
        (ASSERTION, Observed(stopped_for="time-limit", stuck_ranks=(0,)), "api-mismatch"),
        (SIGTERM, Observed(exit_code=1), "terminated"),
        (WATCHDOG, Observed(stuck_ranks=(0,)), "hang"),
        (WATCHDOG, Observed(exit_code=1), "collective-timeout"),
        (OWN_ERROR, Observed(reported=("wrong-result", "loss rose")), "wrong-result"),
        ("", Observed(reported=("wrong-result", "loss rose"), oom_killed=True), "host-oom"),
        (STEPS, Observed(exit_code=-11), "crash"),
        (STEPS + FINISHED, Observed(exit_code=1), "unknown"),
    ],
)
def test_the_supervisor_outranks_the_text(log, observed, cause):
    assert diagnose_text(log, observed).cause == cause


def test_a_kill_that_was_not_the_kernels_is_not_called_out_of_memory_with_confidence():
    assert diagnose_text(STEPS, Observed(exit_code=-9)).confidence == "low"


def test_an_unknown_failure_is_summed_up_by_its_last_words():
    assert diagnose_text("starting\nno such shard\n-----\n", Observed(exit_code=2)).summary == "no such shard"

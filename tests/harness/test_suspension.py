"""The supervisor counts only the time in which a check could run, and leaves no process behind."""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from compat.environments.base import Interpreter, Launch
from compat.environments.programs import install_programs
from compat.errors import MachineError
from tests.support.project import wait_until

LIMIT = 4
WAITING = """
import os, time
with open("pids.tmp", "w") as file:
    print(os.getppid(), os.getpid(), file=file)
os.rename("pids.tmp", "pids")
while not os.path.exists("go"):
    time.sleep(0.02)
"""
LAUNCHER = (
    f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WAITING!r}], start_new_session=True)"
)


def supervise(folder, code, **changes):
    for name in ("events", "stacks", "programs"):
        (folder / name).mkdir(parents=True)
    order = {
        "command": [sys.executable, "-S", "-c", code],
        "cwd": str(folder),
        "path": [],
        "variables": {"COMPAT_EVENTS": str(folder / "events"), "COMPAT_STACKS": str(folder / "stacks")},
        "timeout": LIMIT,
        "no_progress": LIMIT,
        "world": 1,
        "lifeline": None,
    }
    (folder / "order.json").write_text(json.dumps(order | changes))
    programs = install_programs(folder / "programs")
    supervisor = programs / "compat_harness" / "supervisor.py"  # this job's own copy
    supervisor.write_text(supervisor.read_text().replace("_EXIT_SECONDS = 30", "_EXIT_SECONDS = 3"))
    Interpreter(sys.executable).supervise(Launch(programs, folder, (), (), (), network=False))
    return json.loads((folder / "observation.json").read_text())


def pids_of(folder):
    wait_until((folder / "pids").exists)
    return list(map(int, (folder / "pids").read_text().split()))


def test_time_spent_suspended_counts_against_no_limit(tmp_path):
    # The check, and which of its parent and itself are stopped.
    cases = {"supervisor": (WAITING, [0]), "check": (WAITING, [1]), "all": (WAITING, [0, 1])}
    cases |= {"worker": (LAUNCHER, [1]), "none": (WAITING, [])}
    with ThreadPoolExecutor(len(cases)) as pool:
        jobs = {name: pool.submit(supervise, tmp_path / name, code) for name, (code, _) in cases.items()}
        stopped = [pids_of(tmp_path / name)[at] for name, (_, which) in cases.items() for at in which]
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(LIMIT + 1)
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
        time.sleep(0.3)
        for name in cases.keys() - {"none"}:
            (tmp_path / name / "go").touch()
    seen = {name: job.result() for name, job in jobs.items()}
    assert seen.pop("none")["stopped_for"] in ("time-limit", "no-progress")
    for name, each in seen.items():
        assert (each["exit_code"], each.get("stopped_for")) == (0, None), name
        assert each["suspended_seconds"] > 1, name


def test_a_killed_supervisor_leaves_no_worker_in_a_session_of_its_own(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(supervise, tmp_path, LAUNCHER)
        launcher, worker = map(psutil.Process, pids_of(tmp_path))
        launcher.parent().kill()
        with pytest.raises(MachineError):
            job.result()
    try:
        wait_until(lambda: not worker.is_running() or worker.status() == "zombie", 10)
    finally:
        (tmp_path / "go").touch()


def test_a_rank_that_hangs_after_its_error_is_ended_before_any_limit(tmp_path):
    code = """
import json, time
with open("events/rank-1.jsonl", "w") as file:
    print(json.dumps({"event": "raised", "traceback": "x" * 40_000}), file=file)
time.sleep(600)
"""
    assert supervise(tmp_path, code, world=2, timeout=90, no_progress=None)["stopped_for"] == "no-progress"

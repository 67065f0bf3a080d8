"""Real faults under real torchrun, through the real command."""

import os
import subprocess
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from compat.files import cache_root
from tests.support import toys
from tests.support.project import Project

pytestmark = pytest.mark.e2e

STACK = 'as-of = 2025-04-15\nchecks = []\nranks = [2]\nextra = ["numpy"]\n[axes]\ntorch = ["2.6.0"]\n'
TRAINING = """
print("starting")
import datetime, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
def train(steps, group=None):
    for _ in range(steps):
        dist.all_reduce(torch.ones(8), group=group)
        emit("step")
def read_from_a_dead_mount():
    time.sleep(600)
emit("expect", steps=5)
train(3)
"""
HANGS = "if rank == 1: read_from_a_dead_mount()\n"
# The limits leave time to import torch on a busy machine, during which nothing is said.
DRILLS = {
    "hung": (HANGS + "train(2)", {"no_progress": 20}),
    "collective-timeout": (
        "hasty = dist.new_group(timeout=datetime.timedelta(seconds=2))\n" + HANGS + "train(2, hasty)",
        {},
    ),
    "segfault": ("if rank == 1: import ctypes; ctypes.string_at(0)\ntrain(2)", {}),
    "hang-on-exit": (
        "train(2); emit('done')\nimport threading; threading.Thread(target=read_from_a_dead_mount).start()",
        {"no_progress": 20},
    ),
    # Not destroy_process_group: straight after a collective, gloo's now and then deadlocks in this release.
    "few-steps": ("dist.barrier(); os._exit(0)", {}),
    "time-limit": ("while True: time.sleep(0.5 * rank); train(1)", {"timeout": 40}),
}
SAVES = 'if rank == 0: torch.save(torch.ones(2**22), "small-disk/model.pt")\ntrain(2)'
GROWS = """
if rank == 1:
    with open(os.environ["DRILL_CGROUP"] + "/cgroup.procs", "w") as members:
        members.write(str(os.getpid()))
    kept = torch.ones(2**28)
train(2)
"""


def drill(folder, drills, expect, env=()):
    project = Project(folder / "project")
    # The caller's index and caches, so that torch is downloaded once.
    project.variables |= {
        name: value for name, value in os.environ.items() if name.startswith(("UV_", "PIP_"))
    }
    project.variables["COMPAT_CACHE"] = str(cache_root())
    checks = [
        toys.check(project, name, TRAINING + textwrap.dedent(code), distributed=True, **keys)
        for name, (code, keys) in drills.items()
    ]
    project.matrix(STACK + "".join(checks), sources="")
    project.compat("run", "--jobs", 6, expect=expect, env=env, timeout=1800)
    assert project.processes() == []
    return {
        name: result | {"text": toys.log_of(project, result)}
        for name, result in toys.results(project).items()
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return drill(tmp_path_factory.mktemp("drills"), DRILLS, expect=0)


def verdict(result):
    return result["outcome"], result["cause"], result.get("signalled_by")


def test_a_hung_rank_is_named_and_every_ranks_stack_is_saved(results):
    result = results["hung"]
    assert verdict(result) == ("fail", "hang", "compat: no progress") and "rank 1 " in result["reason"]
    waiting, stuck = result["text"].partition("the stack of rank 0")[2].split("the stack of rank 1")
    assert "in all_reduce" in waiting and "in read_from_a_dead_mount" in stuck


def test_the_hung_rank_is_named_when_the_collective_times_out_first(results):
    result = results["collective-timeout"]
    assert verdict(result) == ("fail", "hang", None) and "rank 1 " in result["reason"]
    assert "in read_from_a_dead_mount" in result["text"].partition("the stack of rank 1")[2]


def test_segmentation_fault(results):
    assert verdict(results["segfault"]) == ("fail", "crash", None)


def test_hang_on_exit_passes_with_a_note(results):
    assert verdict(results["hang-on-exit"]) == ("pass", None, "compat: hung on exit")
    assert "hung on exit" in results["hang-on-exit"]["notes"][0]


def test_too_few_steps_fail_on_exit_0(results):
    assert verdict(results["few-steps"]) == ("fail", "wrong-result", None)
    assert "3 of 5 steps" in results["few-steps"]["reason"]


def test_a_slow_job_at_its_time_limit_is_not_called_hung(results):
    assert verdict(results["time-limit"]) == ("fail", "killed-by-timeout", "compat: time limit")


def test_disk_full_while_saving_is_the_machines_fault(tmp_path):
    disk = tmp_path / "project" / "small-disk"
    disk.mkdir(parents=True)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    try:
        result = drill(tmp_path, {"saves": (SAVES, {})}, expect=3)["saves"]
    finally:
        subprocess.run(["umount", disk], check=True)
    assert verdict(result) == ("error", "disk-full", None)


@contextmanager
def memory_limit(size):
    """A cgroup below the test's own."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    own, limit = (
        (f"memory{groups['memory']}", "limit_in_bytes") if "memory" in groups else (f".{groups['']}", "max")
    )
    group = Path("/sys/fs/cgroup", own, f"compat-drill-{os.getpid()}")
    try:
        try:
            group.mkdir()
            (group / f"memory.{limit}").write_text(str(size))
            for name in ("memory.swappiness", "memory.swap.max"):
                if (group / name).exists():
                    (group / name).write_text("0")
        except OSError:
            pytest.skip("this user cannot limit memory")
        yield group
    finally:
        if group.exists():
            group.rmdir()


def test_a_rank_killed_for_memory_is_the_machines_fault(tmp_path):
    with memory_limit(200 * 2**20) as group:
        result = drill(tmp_path, {"grows": (GROWS, {})}, expect=3, env={"DRILL_CGROUP": str(group)})["grows"]
    assert verdict(result) == ("error", "host-oom", "the kernel: out of memory")

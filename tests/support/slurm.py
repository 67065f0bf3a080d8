"""The cluster that .ci/slurm.sh starts, and toy checks to run on it."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.project import wait_until

_COLUMNS = (
    "JobArrayID",
    "Name",
    "State",
    "Partition",
    "Account",
    "NodeList",
    "TimeLimit",
    "MinMemory",
    "tres-per-node",
)

# `wait.py NAME [MOOD]` notes each start in starts/NAME, and ends once there is a file `go` or `go-NAME`.
WAIT = """
import json, os, signal, sys, time
name, mood = sys.argv[1], sys.argv[2:]
if mood == ["content"]:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
job = os.environ["SLURM_JOB_ID"]
if "SLURM_ARRAY_JOB_ID" in os.environ:
    job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
start = {"job": job, "pid": os.getpid(), "node": os.environ["SLURMD_NODENAME"], "prefix": sys.prefix}
start |= {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "RANK", "WORLD_SIZE")}
os.makedirs("starts", exist_ok=True)
with open(f"starts/{name}", "a") as file:
    file.write(json.dumps(start) + "\\n")
while not (os.path.exists("go") or os.path.exists(f"go-{name}")):
    time.sleep(0.2)
"""

# As much of torchrun as a toy check needs. The real one runs in tests/e2e/test_cluster.py.
_TORCHRUN = """
import os, subprocess, sys
split = sys.argv.index("--no_python")
options = dict(flag[2:].split("=", 1) for flag in sys.argv[1:split])
each, node = int(options["nproc_per_node"]), int(options["node_rank"])
shared = {"WORLD_SIZE": str(each * int(options["nnodes"])), **os.environ}
shared |= {"MASTER_ADDR": options["master_addr"], "MASTER_PORT": options["master_port"]}
ranks = [
    subprocess.Popen(sys.argv[split + 1 :], env=shared | {"RANK": str(node * each + rank)})
    for rank in range(each)
]
sys.exit(any([rank.wait() for rank in ranks]))
"""


def add_toy_torch(project):
    files = {
        "torch/__init__.py": "",
        "torch/distributed/__init__.py": "",
        "torch/distributed/run.py": _TORCHRUN,
    }
    project.wheel("torch", "2.6.0", files=files)


def check(name, *command, inputs=True, distributed=False, timeout=600):
    """A [[check]] table; without a command it runs wait.py."""
    command = ["python", *(command or ["wait.py", name])]
    table = f'[[check]]\nname = "{name}"\ncommand = {json.dumps(command)}\ntimeout = {timeout}\n'
    return (
        table + ('inputs = ["wait.py"]\n' if inputs else "") + ("distributed = true\n" if distributed else "")
    )


def toy_matrix(project, *checks, top="", axes='toy = ["1.0"]', slurm=""):
    project.wheel("toy", "1.0")
    project.write("wait.py", WAIT)
    project.matrix(f"checks = []\n{top}\n[axes]\n{axes}\n[slurm]\n{slurm}\n{''.join(checks)}")


def starts(project, name):
    path = project.folder / "starts" / name
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def started(project, name, count=1):
    wait_until(lambda: len(starts(project, name)) >= count, seconds=90)
    return starts(project, name)[count - 1]


def results(project, out=None):
    """Of the only row, by check; by (check, nodes, ranks) for those across nodes or ranks."""
    [row] = project.rows(out)
    sized = {(each["check"], each.get("nodes", 1), each["ranks"]): each for each in row["results"]}
    return {size[0] if size[1:] == (1, 1) else size: each for size, each in sized.items()}


class Cluster:
    def __init__(self):
        if not os.environ.get("COMPAT_TEST_SLURM"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)('needs eval "$(.ci/slurm.sh start DIR)"')
        self.folder = Path(os.environ["COMPAT_TEST_SLURM"])
        self._before = set(self._all_jobs())

    def __call__(self, name, *arguments):
        """By its path, so that no drill can reach a real cluster."""
        command = [self.folder / "bin" / name, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def _all_jobs(self):
        columns = ",".join(f"{name}:|" for name in _COLUMNS)
        lines = self("squeue", "--noheader", "--array", "--states=all", f"--Format={columns}").splitlines()
        jobs = (dict(zip(_COLUMNS, line.split("|")[:-1], strict=True)) for line in lines)
        return {job["JobArrayID"]: job for job in jobs}

    def jobs(self, *, probes=False):
        """Those submitted since this object was made."""
        new = (job for number, job in self._all_jobs().items() if number not in self._before)
        return [job for job in new if job["Name"].startswith("compat-probe") == probes]

    def queued(self):
        return self("squeue", "--noheader", "--array", "--format=%i").split()

    def hold(self, *options):
        """Someone else's job."""
        return self(
            "sbatch", "--parsable", "--output=/dev/null", "--chdir=/", *options, "--wrap=sleep 300"
        ).strip()

    def stop_node(self, name):
        os.kill(int((self.folder / "run" / f"slurmd-{name}.pid").read_text()), signal.SIGTERM)

    def start_node(self, name):
        self("slurmd", "-N", name)
        wait_until(lambda: self("sinfo", "-h", "-p", "main", "-n", name, "-o", "%t").strip() == "idle")

    def clear(self):
        if left := self.queued():
            self("scancel", *left)
            wait_until(lambda: not self.queued())

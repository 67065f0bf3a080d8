"""Runs on a real Slurm in which nothing goes wrong with the cluster."""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support import nvml
from tests.support.slurm import add_toy_torch, check, results, started, starts, toy_matrix

pytestmark = pytest.mark.slurm

TORCH = 'torch = ["2.6.0"]'
FAILS_ON_RANK_3 = """
import os, time
if os.environ["RANK"] == "3":
    import absent_on_this_node
time.sleep(300 if os.environ["RANK"] in "01" else 0)
"""
# Without accounting a cluster has no such limit, so this stands in front of the real sbatch.
TWO_AT_A_TIME = """#!/bin/sh
if [ -f "$1" ] && array=$(grep -o -e '--array=0-[2-9]' "$1"); then
    echo "sbatch: error: QOSMaxSubmitJobPerUserLimit for $array" >&2
    exit 1
fi
exec {bin}/sbatch "$@"
"""
# What NCCL would write, to where it is told.
SPEAKS_AS_NCCL = """
import os
assert os.environ["NCCL_DEBUG"] == "INFO"
with open(os.environ["NCCL_DEBUG_FILE"].replace("%p", str(os.getpid())), "w") as log:
    log.write("a:1:1 [0] NCCL INFO Using network Socket\\n")
    log.write("a:1:1 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_open_device failed\\n")
"""


def test_verdicts_come_from_the_nodes_and_an_unchanged_rerun_submits_nothing(project, cluster, run):
    project.wheel("toy", "2.0", files={"toy/__init__.py": "import absent"})
    toy_matrix(
        project,
        check("uses", "-c", "import os, toy; print(os.environ['SLURMD_NODENAME'])"),
        axes='toy = ["1.0", "2.0"]',
        slurm='partition = "main"\naccount = "lab"\nconstraint = "rack-n2"\nminutes = 7\nmemory-gb = 2',
    )
    run(env={"SBATCH_PARTITION": "urgent", "SQUEUE_STATES": "PENDING"})
    assert project.statuses("toy") == {"1.0": "good", "2.0": "broken"}
    asked = {"Partition": "main", "Account": "lab", "NodeList": "n2", "TimeLimit": "7:00", "MinMemory": "2G"}
    for job in cluster.jobs():
        assert job.items() >= asked.items()
        assert (job["State"], job["tres-per-node"]) == ("COMPLETED", "N/A")  # no GPU that NVML does not show
    assert {row["device"] for row in project.rows()} == {"cpu"}
    assert str(project.folder.parent) not in project.published_text()

    run()
    assert (len(cluster.jobs()), len(cluster.jobs(probes=True))) == (2, 1)
    assert not list(project.cache.glob("compat-slurm/*/jobs/*"))


def test_200_stacks_run_once_each_in_few_jobs_within_the_limits(project, cluster, run):
    versions = {"toy": [f"{n}.0" for n in range(1, 21)], "other": [f"{n}.0" for n in range(1, 11)]}
    for name in versions:
        for version in versions[name]:
            project.wheel(name, version)
    axes = "\n".join(f"{name} = {json.dumps(listed)}" for name, listed in versions.items())
    toy_matrix(project, check("quick"), axes=axes)
    project.write("go", "")
    run("--no-reuse", "--device", "cpu")
    assert Counter(row["status"] for row in project.rows()) == {"good": 200}
    assert Counter(Counter(start["prefix"] for start in starts(project, "quick")).values()) == {1: 200}
    assert len(cluster.jobs()) < 100


def test_checks_span_nodes_and_a_failure_on_one_ends_the_other(project, cluster, run):
    add_toy_torch(project)
    project.write("train.py", FAILS_ON_RANK_3)
    checks = check("spread", distributed=True), check("train", "train.py", distributed=True)
    toy_matrix(project, *checks, top="nodes = [2, 3]\nranks = [2, 8]", axes=TORCH)
    project.write("go", "")
    run("--device", "cpu", timeout=90)
    placed = {start["RANK"]: start["node"] for start in starts(project, "spread")}
    assert placed == {"0": "n1", "1": "n1", "2": "n2", "3": "n2"}
    found = results(project)
    assert (found["spread", 2, 2]["outcome"], found["spread", 2, 2]["transport"]) == ("pass", "gloo")
    assert (found["train", 2, 2]["outcome"], found["train", 2, 2]["cause"]) == ("fail", "missing-dependency")
    assert "needs 3 nodes" in found["spread", 3, 2]["reason"]
    assert "needs 8 CPUs" in found["spread", 2, 8]["reason"]


def test_a_gpu_type_keeps_jobs_on_the_nodes_that_have_it(project, cluster, run, tmp_path):
    toy_matrix(project, check("cards"), slurm='gpu-type = "card-n2"')
    project.write("go", "")
    run(env=nvml.environment(tmp_path, nvml.cards(4)))
    asked = {(job["NodeList"], job["tres-per-node"].rpartition("gpu:")[2]) for job in cluster.jobs()}
    assert asked == {("n2", "card-n2:1")}


def test_a_gpu_partition_is_asked_for_its_cards_and_nccl_for_its_transport(project, cluster, run, tmp_path):
    add_toy_torch(project)
    project.write("nccl.py", SPEAKS_AS_NCCL)
    checks = check("cards", distributed=True), check("nccl", "nccl.py", distributed=True)
    toy_matrix(project, *checks, top="nodes = [2]\nranks = [2, 8]", axes=TORCH)
    project.write("go", "")
    run(env=nvml.environment(tmp_path, nvml.cards(4)))
    [row] = project.rows()
    assert (row["status"], row["device"], row["gpu"]) == ("good", "cuda", nvml.H100["name"])
    assert {job["tres-per-node"].rpartition("gpu:")[2] for job in cluster.jobs()} == {"2"}
    assert [start["CUDA_VISIBLE_DEVICES"] for start in starts(project, "cards")] == ["0,1"] * 4
    found = results(project)
    assert "needs 8 GPUs" in found["cards", 2, 8]["reason"]
    assert "transport" not in found["cards", 2, 2]
    assert found["nccl", 2, 2]["transport"] == "Socket"
    assert "fell back to TCP sockets" in (project.out / "table.json").read_text()
    assert "ibv_open_device" in (project.out / found["nccl", 2, 2]["log"]).read_text()

    # The probe's answer is kept, so only the jobs can notice that the nodes are of another kind.
    run("--no-reuse", "--out", "other", env=nvml.environment(tmp_path, nvml.cards(4, nvml.V100)), expect=3)
    result = results(project, project.folder / "other")["cards", 2, 2]
    assert result["outcome"] == "error"
    assert nvml.V100["name"] in result["reason"] and "Set constraint" in result["reason"]
    assert len(starts(project, "cards")) == 4


def test_arrays_keep_to_the_sites_limits_and_a_slow_batch_hands_back_the_rest(project, cluster, begin, run):
    # Five checks of one kind. Three minutes leave a batch one second in which to start its checks.
    checks = (check(name, "wait.py", "any", timeout=59) for name in "abcde")
    toy_matrix(project, *checks, slurm="minutes = 3\nattempts = 1\nmax-array = 4")
    project.write("go", "")
    project.write("site/sbatch", TWO_AT_A_TIME.format(bin=cluster.folder / "bin")).chmod(0o755)
    path = f"{project.folder / 'site'}:{os.environ['PATH']}"
    said = run("--device", "cpu", "--no-reuse", env={"PATH": path}).stderr
    assert said.count("QOSMaxSubmitJobPerUserLimit for --array=0-3") == 1
    assert project.statuses("toy") == {"1.0": "good"}
    assert max(Counter(job["Name"] for job in cluster.jobs()).values()) == 2

    (project.folder / "go").unlink()  # the kind is now known as short, and is not
    again = begin("--device", "cpu", "--no-reuse")
    first = started(project, "any", 6)
    assert cluster.queued() == [first["job"]]
    time.sleep(1)
    project.write("go", "")
    assert again.wait(60) == 0
    assert [start["job"] == first["job"] for start in starts(project, "any")[5:]] == [True] + [False] * 4


def test_what_a_node_cannot_see_is_named(project, cluster, run, monkeypatch):
    toy_matrix(project, check("a"))
    unshared = Path(tempfile.mkdtemp(dir=cluster.folder / "unshared"))
    said = run(env={"COMPAT_CACHE": str(unshared)}, expect=3).stderr
    assert f"cannot see the cache, {unshared}. Set COMPAT_CACHE" in said

    (unshared / "wait.py").touch()
    matrix = unshared / "compat.toml"
    matrix.write_text(f"checks = []\n[axes]\npython = ['3.11']\n{check('a')}")
    said = project.compat("run", matrix, "--executor", "slurm", expect=3).stderr
    assert f"cannot see the matrix's folder, {unshared}" in said

    (unshared / "venv").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(unshared / "venv" / "bin" / "python"))
    assert f"cannot see compat's interpreter, {unshared}" in run(expect=3).stderr
    assert not cluster.jobs()


@pytest.mark.parametrize(
    ("slurm", "device", "status", "words"),
    [
        ('partition = "mian"', "cpu", 2, "one of: main, urgent"),
        ('constraint = "h100"', "cpu", 2, "features are: rack-n1, rack-n2"),
        ('account = "a\\nb"', "cpu", 2, "must be one line"),
        ("memory-gb = 900", "cpu", 3, "sbatch failed"),
        ("", "cuda", 3, "--device cuda needs a GPU"),
    ],
)
def test_a_request_that_the_cluster_cannot_meet_stops_the_run(
    project, cluster, run, slurm, device, status, words
):
    toy_matrix(project, check("a"), slurm=slurm)
    assert words in run("--device", device, expect=status).stderr
    assert not cluster.jobs()


def test_each_partition_that_sbatchs_variable_names_has_its_hardware_read(project, cluster, run):
    toy_matrix(project, check("a", "-c", "pass"))
    for name in ("main", "urgent"):
        run("--device", "cpu", env={"SBATCH_PARTITION": name})
    assert sorted(job["Partition"] for job in cluster.jobs(probes=True)) == ["main", "urgent"]

"""A real stack on two real Slurm nodes."""

import pytest

from tests.support.slurm import Cluster, results

pytestmark = [pytest.mark.e2e, pytest.mark.slurm]

# Part of the default matrix's stack of April 2025.
MATRIX = """
nodes = [2]
ranks = [2]
checks = ["distributed", "finetune"]

[[include]]
python = "3.11"
torch = "2.6.0"
transformers = "4.51.3"
as-of = 2025-04-15

[[check]]
name = "lost-shard"
command = ["python", "lose_shard.py"]
distributed = true
"""
# The built-in check, on a file system that loses what the second node saves.
LOSE_SHARD = """
import os, runpy
import torch.distributed.checkpoint as dcp

def save(state, storage_writer, stock=dcp.save):
    stock(state, storage_writer=storage_writer)
    if os.environ["SLURM_NODEID"] == "1":
        os.remove(f"{storage_writer.path}/__{os.environ['RANK']}_0.distcp")

dcp.save = save
runpy.run_module("compat_checks.distributed", run_name="__main__")
"""


def test_a_real_stack_passes_on_2_nodes_by_2_ranks_and_a_missing_shard_fails(real_project):
    cluster = Cluster()
    real_project.matrix(MATRIX, sources="")
    real_project.write("lose_shard.py", LOSE_SHARD)
    real_project.compat(
        "run", "compat.toml", "--executor", "slurm", "--device", "cpu", "--jobs", 1, timeout=900
    )
    found = results(real_project)
    (row,) = real_project.rows()
    across = [each for each in row["results"] if each["nodes"] == 2 and each["check"] != "lost-shard"]
    passed = {each["part"] or each["check"] for each in across if each["outcome"] == "pass"}
    assert passed == {"distributed", "lora", "full", "accumulate", "checkpointing", "resume"}
    assert {each["transport"] for each in across if each["outcome"] == "pass"} == {"gloo"}
    assert [each["rehearsal"]["outcome"] for each in across if each["part"] == "fsdp"] == ["pass"]
    lost = found["lost-shard", 2, 2]
    assert (lost["outcome"], lost["cause"]) == ("fail", "wrong-result")
    assert "checkpoint shard __2_0.distcp has 0 of" in lost["reason"]
    assert "distributed 2×2" in (real_project.out / "table.md").read_text()
    assert "n[1-2]" in {job["NodeList"] for job in cluster.jobs()}  # finetune/generate needs only one node
    assert (cluster.queued(), real_project.processes()) == ([], [])

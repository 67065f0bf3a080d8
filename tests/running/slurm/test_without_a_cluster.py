"""What needs no Slurm: reading its listings and NCCL's log, shaping requests, and refusing to run."""

import asyncio
import math
import os
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compat.errors import InputError
from compat.planning.matrix import SlurmOptions
from compat.records.model import Slot
from compat.running.check import Check, Task, TimeLimits
from compat.running.slurm import commands, limits, partition, transport
from compat.running.slurm.batching import Durations, pack
from compat.running.slurm.layout import JobFolder
from compat.running.slurm.request import SbatchRequest, request_for, sbatch_options, site_options
from compat.running.slurm.watcher import Watcher
from tests.support.slurm import check, toy_matrix

SINFO = """\
cpu*|c1|64|256000|(null)|idle|infinite|1-infinite|(null)
gpu|a1|128|1000000|gpu:a100:8(S:0,1),mps:400|mixed|2-00:00:00|1-2|a100,ib
gpu|a2|128|1000000|gpu:a100:8(S:0-1)|drained*|2-00:00:00|1-2|a100,ib
gpu|v1|16|64000|gpu:v100:2,gpu:t4:1|idle~|2-00:00:00|1-2|v100
short|v1|16|64000|gpu:v100:2,gpu:t4:1|idle~|30:00|1|v100
"""


def job(timeout=600, nodes=1, ranks=1, name="train", device="cpu", settings=None):
    kind = Check(name, command=(name,), limits=TimeLimits(timeout, 0, 120))
    task = Task(kind, (Slot(name, "code", ranks, nodes),))
    return SimpleNamespace(task=task, device=device, settings=settings or {})


def test_without_sbatch_nothing_runs(project):
    toy_matrix(project, check("a", "-c", "open('ran', 'w')"))
    result = project.compat("run", "compat.toml", "--executor", "slurm", env={"PATH": "/nowhere"}, expect=3)
    assert "needs sbatch" in result.stderr
    assert not (project.folder / "ran").exists()


def test_a_partition_is_read_with_its_cards_and_limits():
    gpu = partition.read(SINFO, SlurmOptions(partition="gpu"))
    assert [(node.gpus, node.is_up) for node in gpu.nodes] == [(8, True), (8, False), (3, True)]
    assert (gpu.most_minutes, gpu.most_nodes) == (2880, 2)
    assert gpu.cannot_give(nodes=2, cpus=8, gpus=8) is None  # a node that is down will be back
    assert "needs 3 nodes" in gpu.cannot_give(nodes=3, cpus=1, gpus=1)
    default = partition.read(SINFO, SlurmOptions())
    assert ([node.name for node in default.nodes], default.most_minutes) == (["c1"], math.inf)
    old = partition.read(SINFO, SlurmOptions(partition="gpu,short", constraint="v100"))
    assert (len(old.nodes), old.most_minutes) == (1, 30)
    assert "at most 3" in old.cannot_give(nodes=1, cpus=4, gpus=4)


@pytest.mark.parametrize(
    ("constraint", "is_met"),
    [
        ("", True),
        ("a&b", True),
        ("a,c", False),
        ("c|b", True),
        ("a|b&c", False),
        ("a|(b&c)", True),
        ("[c|d]", False),
    ],
)
def test_constraints_are_read_as_slurm_reads_them(constraint, is_met):
    assert partition.meets(constraint, ["a", "b"]) is is_met


@settings(derandomize=True, max_examples=50, database=None, deadline=None)
@given(st.lists(st.floats(0, 100) | st.just(math.inf), max_size=80))
def test_each_check_is_in_one_batch_and_only_short_ones_share(seconds):
    batches = pack(seconds)
    assert sorted(position for batch in batches for position in batch) == list(range(len(seconds)))
    assert all(len(batch) == 1 or sum(seconds[at] for at in batch) < 30.001 for batch in batches)


def test_checks_are_batched_by_what_they_took_before(tmp_path):
    durations = Durations(tmp_path / "durations.json")

    def batches(jobs):
        return len(pack(Durations(tmp_path / "durations.json").expected(jobs)))

    assert (batches([job()] * 6), batches([job()] * 96), batches([job(timeout=3600)] * 96)) == (6, 16, 96)
    durations.add(job(), 5)
    durations.add(job(name="slow"), 200)
    durations.add(job(name="slow"), 1)  # a stack that failed at once
    durations.save()
    assert (batches([job()] * 6), batches([job(name="slow")] * 96)) == (1, 96)


@pytest.mark.parametrize(
    ("minutes", "most", "asked", "start_seconds"),
    [(None, math.inf, 13, 60), (None, 12, 12, 0), (5, 60, 5, 0), (30, 60, 30, 60)],
)
def test_a_batch_starts_only_checks_that_can_get_their_full_time(minutes, most, asked, start_seconds):
    request = request_for(job(timeout=600), SlurmOptions(minutes=minutes), most, alone=False)
    assert (request.minutes, request.start_seconds) == (asked, start_seconds)


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (["NET/IB : No device found.", "Using network Socket"], "Socket"),
        (["Using network IB", "Channel 00/0 : 1[1] -> 2[0] [send] via NET/IB/0"], "IB"),
        (
            ["Using network IB", "Channel 01/0 : 3[1] -> 0[0] [receive] via NET/IB/1/GDRDMA"],
            "IB with GPUDirect RDMA",
        ),
        (["Using network AWS Libfabric"], "AWS Libfabric"),
        (["Using network Socket", "Channel 00/0 : 1[1] -> 2[0] via P2P/MNNVL"], "MNNVL"),
        (["NET/IB : Using [0]mlx5_0:1/IB"], None),
    ],
)
def test_the_transport_is_what_nccl_says_it_uses(lines, name):
    assert transport.chosen("".join(f"node:7:9 [0] NCCL INFO {line}\n" for line in lines)) == name


def test_a_users_nccl_settings_are_kept_and_chosen_sockets_are_no_fall_back(tmp_path):
    own = {"NCCL_DEBUG": "INFO", "NCCL_IB_DISABLE": "1"}
    across = job(nodes=2, device="cuda", settings=own)
    assert transport.settings(across, tmp_path) == own
    (tmp_path / "log").write_text("[default0]:node:7:9 [0] NCCL INFO Using network Socket\n")
    assert transport.events(across, tmp_path) == [{"event": "transport", "name": "Socket"}]


def test_a_gpu_type_is_asked_for_and_only_its_cards_count():
    options = SlurmOptions(partition="gpu", gpu_type="t4")
    assert [node.gpus for node in partition.read(SINFO, options).nodes] == [0, 0, 1]
    assert sbatch_options(SbatchRequest(nodes=1, cpus=1, gpus=2, minutes=5), options)["gres"] == "gpu:t4:2"
    with pytest.raises(InputError, match="types are: a100, t4, v100"):
        partition.read(SINFO, SlurmOptions(partition="gpu", gpu_type="h100"))


@pytest.mark.parametrize("memory_gb", [None, 8])
def test_the_matrixs_memory_outranks_sbatchs_variables(monkeypatch, memory_gb):
    monkeypatch.setattr(os, "environ", {"SBATCH_MEM_PER_NODE": "1G", "SBATCH_MEM_PER_CPU": "1G"})
    commands.drop_misleading_variables(site_options(SlurmOptions(memory_gb=memory_gb)))
    assert len(os.environ) == (0 if memory_gb else 2)


ASSOC_MGR = f"""\
Association Records

ClusterName=c Account=science UserName= Partition= Priority=0 ID=3
    ParentAccount=root(1) Lft=2 DefAssoc=No
    GrpTRES=cpu=N(0),mem=4096(0),gres/gpu=6(6)
ClusterName=c Account=lab UserName= Partition= Priority=0 ID=4
    ParentAccount=science(3) Lft=3 DefAssoc=No
    GrpTRES=cpu=N(0),mem=N(0),gres/gpu=N(6)
ClusterName=c Account=lab UserName=other({os.getuid() + 1}) Partition= Priority=0 ID=5
    GrpTRES=cpu=N(0),mem=N(0),gres/gpu=1(0)

QOS Records

QOS=normal(1)
    GrpTRES=cpu=N(0),mem=N(0),gres/gpu=N(0)
    Account Limits
      lab
        MaxTRESPA=cpu=N(0),mem=N(0),gres/gpu=4(4)
    User Limits
      me({os.getuid()})
        MaxTRESPU=cpu=N(0),mem=N(0),gres/gpu=2(2)
QOS=large(2)
    User Limits
      me({os.getuid()})
        MaxTRESPU=cpu=N(0),mem=N(0),gres/gpu=16(16)
"""


@pytest.mark.parametrize(
    ("reason", "gpus", "partition_qos", "limit"),
    [
        ("QOSMaxGRESPerUser", 4, "N/A", "gres/gpu=4, and the limit is 2"),
        ("QOSMaxGRESPerUser", 2, "N/A", None),  # other jobs fill it
        ("QOSMaxGRESPerUser", 4, "large", None),
        ("MaxGRESPerAccount", 8, "N/A", "gres/gpu=8, and the limit is 4"),
        ("MaxGRESPerAccount", 4, "N/A", None),
        ("AssocGrpGRES", 8, "N/A", "gres/gpu=8, and the limit is 6"),
        ("AssocGrpGRES", 4, "N/A", None),
        ("AssocGrpMemLimit", 1, "N/A", "mem=8192, and the limit is 4096"),
        ("QOSGrpGRES", 8, "N/A", None),
        ("Resources", 8, "N/A", None),
    ],
)
def test_a_shared_limit_is_hopeless_only_if_the_job_alone_exceeds_it(reason, gpus, partition_qos, limit):
    job = {"Account": "lab", "QOS": "normal", "Partition": "gpu", "ReqTRES": f"cpu=2,mem=8G,gres/gpu={gpus}"}
    said = limits.exceeded(reason, job, partition_qos, ASSOC_MGR)
    assert said == (limit and f"{reason}: it asks for {limit}")


def test_a_lost_job_is_noticed_while_sinfo_fails(tmp_path, monkeypatch):
    answers = {
        "squeue": "echo 'waits|N/A|1|PENDING|Resources'; echo 'ended|N/A|2|CANCELLED|None'",
        "sinfo": "exit 1",
    }
    for name, script in answers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    said = []

    async def follow():
        watcher, results = Watcher(SlurmOptions(), set, said.append), {}
        for name in ("waits", "ended"):
            results[name] = asyncio.Future()
            watcher.follow(JobFolder(tmp_path / name, 0, 0, 1), SbatchRequest(1, 1, 0, 5), results[name])
        ended = await asyncio.wait_for(results["ended"], 20)
        return ended.reason, results["waits"].done()

    assert asyncio.run(follow()) == ("the Slurm job was cancelled", False)
    assert said == ["waiting in Slurm's queue (Resources)"]

"""One attempt at a task, and how it is started on a node. The layout of its work folder is settled here.

events/  stacks/  trace/     written by the check's processes, on every node
scratch/                     where a built-in check runs
node-N/                      the warden's order, log and observation
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from compat.environments.base import Environment, Launch
from compat.records.model import Device
from compat.running.preflight import Need
from compat.running.tasks import Task
from compat.running.workload import Workload

_PYTHON = re.compile(r"python(3(\.\d+)?)?")


@dataclass(frozen=True)
class Job:
    """Picklable."""

    name: str  # the same in every run for the same attempt under the same key
    task: Task
    environment: Environment
    programs: Path
    workload: Workload
    device: Device
    need: Need  # of one node
    versions: Mapping[str, str]
    settings: Mapping[str, str]  # the caller's NCCL_*, TORCH_* and LD_*
    traced: bool
    hub_cache: Path  # for a workload whose data comes from the hub


@dataclass(frozen=True)
class Placement:
    gpus: tuple[str, ...]  # UUIDs
    port: int
    node: int = 0
    master: str = "127.0.0.1"


def passed_settings() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if re.match("(NCCL|TORCH|LD)_", name)}


def node_folder(work: Path, node: int) -> Path:
    return work / f"node-{node}"


def trace_folder(work: Path) -> Path:
    return work / "trace"


def launch(job: Job, work: Path, placement: Placement, lifeline: Path | None) -> None:
    """Runs this node's part of a job to its end. Once nobody holds a lock on `lifeline`, the job is ended."""
    task, folder = job.task, node_folder(work, placement.node)
    for made in (work / "events", work / "stacks", trace_folder(work), work / "scratch", folder):
        made.mkdir(parents=True, exist_ok=True)
    order = {
        "command": _command(job, folder, placement),
        "cwd": str(task.folder or work / "scratch"),
        "path": [str(Path(job.environment.python).parent)],
        "variables": _variables(job, work, placement),
        "timeout": task.timeout,
        "no_progress": task.no_progress,
        "world": task.slot.ranks * task.slot.nodes,
        "lifeline": lifeline and str(lifeline),
    }
    (folder / "order.json").write_text(json.dumps(order))
    uses_hub = task.slot.uses_workload and job.workload.needs_network
    job.environment.supervise(
        Launch(
            programs=job.programs,
            folder=folder,
            writable=(work, *filter(None, [task.folder]), *([job.hub_cache] if uses_hub else [])),
            readable=(job.programs, *(job.workload.folders if task.slot.uses_workload else ())),
            gpus=placement.gpus,
            ranks=task.slot.ranks,
            network=uses_hub or task.slot.nodes > 1,
        )
    )


def _command(job: Job, folder: Path, placement: Placement) -> list[str]:
    python, slot = job.environment.python, job.task.slot
    program, *arguments = job.task.command
    command = [python if _PYTHON.fullmatch(program) else program, *arguments]
    if not job.task.torchrun:
        return command
    # A static rendezvous on a port of ours: --standalone takes a fixed one in old releases.
    options = {
        "nnodes": slot.nodes,
        "nproc_per_node": slot.ranks,
        "node_rank": placement.node,
        "master_addr": placement.master,
        "master_port": placement.port,
        "monitor_interval": 0.1,
        "log_dir": folder / "torchrun",
        "tee": 3,  # each line then says its rank
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    return [python, "-m", "torch.distributed.run", *flags, "--no_python", *command]


def _variables(job: Job, work: Path, placement: Placement) -> dict[str, str]:
    task = job.task
    variables = {
        "PYTHONPATH": str(job.programs),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONUNBUFFERED": "1",
        "COMPAT_EVENTS": str(work / "events"),
        "COMPAT_STACKS": str(work / "stacks"),
        "COMPAT_DEVICE": job.device,
        "COMPAT_COLLECTIVE_TIMEOUT": str(max(1, round(task.collective_timeout))),
        "CUDA_VISIBLE_DEVICES": ",".join(placement.gpus),
    }
    if job.traced:
        variables["COMPAT_TRACE"] = str(trace_folder(work))
    if task.slot.nodes == 1 and "GLOO_SOCKET_IFNAME" not in os.environ:
        variables["GLOO_SOCKET_IFNAME"] = "lo"
    if task.is_built_in:
        variables |= {
            "COMPAT_WORKLOAD": job.workload.to_json(),
            "OMP_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
        }
        if task.slot.uses_workload and job.workload.needs_network:
            variables["HF_DATASETS_CACHE"] = str(job.hub_cache / job.versions.get("datasets", "any"))
        else:
            variables |= {"HF_HOME": str(work / "hub"), "HF_DATASETS_CACHE": str(work / "hub" / "datasets")}
            variables |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    return variables | dict(job.settings)

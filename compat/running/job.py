"""One attempt at a task, and how it is started on a node. The layout of its work folder is settled here.

events/  stacks/  trace/     written by the check's processes, on every node
scratch/                     where a built-in check runs
node-N/                      the supervisor's order, log and observation
"""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from compat.checks.common import sides
from compat.environments.base import Environment, Launch
from compat.machine.gpus import Gpu
from compat.machine.preflight import Need
from compat.planning.matrix import SET_BY_COMPAT
from compat.records.model import Device
from compat.running.check import Task
from compat.running.usage.sources import type_checker
from compat.running.workload import Workload

_PYTHON = re.compile(r"python(3(\.\d+)?)?")


@dataclass(frozen=True)
class Job:
    """All that a node needs to run a task. Slurm sends it there pickled."""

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
    linked: tuple[Path, ...] = ()  # where the links lead in the copy of the project that it runs in
    side: sides.Side | None = None  # for a check that compares
    uses: str | None = None  # the project's, as JSON, for the check that reads them
    model: Path | None = None  # the configuration and tokenizer of `--model`, likewise


@dataclass(frozen=True)
class Placement:
    gpus: tuple[Gpu, ...]
    port: int
    node: int = 0
    master: str = "127.0.0.1"


def passed_settings() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if re.match("(NCCL|TORCH|LD)_", name)}


def node_folder(work: Path, node: int) -> Path:
    return work / f"node-{node}"


def scratch_folder(work: Path) -> Path:
    return work / "scratch"


def trace_folder(work: Path) -> Path:
    return work / "trace"


def launch(job: Job, work: Path, placement: Placement, lifeline: Path | None) -> None:
    """Run this node's part of a job to its end. Once nobody holds a lock on `lifeline`, the job is ended."""
    task, folder = job.task, node_folder(work, placement.node)
    for made in (work / "events", work / "stacks", trace_folder(work), scratch_folder(work), folder):
        made.mkdir(parents=True, exist_ok=True)
    check = task.check
    order = {
        "command": _command(job, folder, placement),
        "cwd": str(check.folder or scratch_folder(work)),
        "path": [str(Path(job.environment.python).parent), *filter(None, [dict(check.env).get("PATH")])],
        "variables": _variables(job, work, placement),
        "timeout": check.limits.timeout,
        "no_progress": check.limits.no_progress,
        "world": task.world,
        "lifeline": lifeline and str(lifeline),
    }
    (folder / "order.json").write_text(json.dumps(order))
    if job.model:
        shutil.copytree(job.model, scratch_folder(work) / sides.MODEL, dirs_exist_ok=True)
    given = list(job.linked)
    if job.side and job.side.given:
        given.append(job.side.given)
    if job.uses:
        (scratch_folder(work) / sides.USES).write_text(job.uses)
        given.append(type_checker())
    uses_hub = check.uses_workload and job.workload.needs_network
    job.environment.supervise(
        Launch(
            programs=job.programs,
            folder=folder,
            writable=(work, *filter(None, [check.folder]), *([job.hub_cache] if uses_hub else [])),
            readable=(job.programs, *given, *(job.workload.folders if check.uses_workload else ())),
            gpus=tuple(gpu.uuid for gpu in placement.gpus),
            network=uses_hub or task.nodes > 1,
        )
    )


def _command(job: Job, folder: Path, placement: Placement) -> list[str]:
    python = job.environment.python
    program, *arguments = job.task.command
    command = [python if _PYTHON.fullmatch(program) else program, *arguments]
    if not job.task.torchrun:
        return command
    # A static rendezvous on a port of ours: --standalone takes a fixed one in old releases.
    options = {
        "nnodes": job.task.nodes,
        "nproc_per_node": job.task.ranks,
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
    check = job.task.check
    passed = {
        name: value for name, value in check.passed_variables.items() if not SET_BY_COMPAT.fullmatch(name)
    }
    own = passed | dict(check.env)
    variables = {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", **job.settings}
    if job.task.nodes == 1 and "GLOO_SOCKET_IFNAME" not in os.environ:
        variables["GLOO_SOCKET_IFNAME"] = "lo"
    variables |= own | _cards(placement.gpus, is_contained=job.environment.image is not None)
    variables |= {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(job.programs), own.get("PYTHONPATH")])),
        "COMPAT_EVENTS": str(work / "events"),
        "COMPAT_STACKS": str(work / "stacks"),
        "COMPAT_DEVICE": job.device,
        "COMPAT_COLLECTIVE_TIMEOUT": str(max(1, round(check.limits.collective_timeout))),
    }
    if job.traced:
        variables["COMPAT_TRACE"] = str(trace_folder(work))
    if job.task.torchrun:
        variables["COMPAT_LAUNCHER"] = "1"
    if job.side:
        variables[sides.VARIABLE] = job.side.to_json()
    if check.uses_workload or not check.is_own:
        variables["COMPAT_WORKLOAD"] = job.workload.to_json()
    if check.is_own:
        if check.uses_workload:
            variables["COMPAT_MODEL"] = str(job.workload.model_folder)
        return variables
    variables |= {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    if any("RTX 40" in gpu.name for gpu in placement.gpus):
        # `accelerate launch` sets these on such cards, and accelerate refuses to start without them.
        variables = {"NCCL_P2P_DISABLE": "1", "NCCL_IB_DISABLE": "1"} | variables
    if check.uses_workload and job.workload.needs_network:
        return variables | {"HF_DATASETS_CACHE": str(job.hub_cache / job.versions.get("datasets", "any"))}
    variables |= {"HF_HOME": str(work / "hub"), "HF_DATASETS_CACHE": str(work / "hub" / "datasets")}
    return variables | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}


def _cards(gpus: tuple[Gpu, ...], *, is_contained: bool) -> dict[str, str]:
    """Name the cards by number where that is unambiguous, since releases of vLLM and DeepSpeed take no UUID."""
    uuids = ",".join(gpu.uuid for gpu in gpus)
    variables = {"COMPAT_GPUS": uuids, "CUDA_VISIBLE_DEVICES": uuids}
    if not gpus or any(gpu.is_slice or (gpu.number is None and not is_contained) for gpu in gpus):
        return variables
    # A container sees only its own cards.
    numbers = range(len(gpus)) if is_contained else [gpu.number for gpu in gpus]
    return variables | {
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, numbers)),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }

"""What a job asks of Slurm. Jobs with equal requests share an array."""

import math
from dataclasses import dataclass

from compat.planning.matrix import SlurmOptions
from compat.running.job import Job

_START_SECONDS = 60  # a batch starts no further check after this long
_MARGIN_SECONDS = 120  # for start-up on a cold file system, and for ending a check that overran


@dataclass(frozen=True)
class SbatchRequest:
    nodes: int
    cpus: int  # on each node
    gpus: int
    minutes: int
    start_seconds: float = 0  # for how long further checks can be started and still get their full time
    exclusive: bool = False


def request_for(job: Job, options: SlurmOptions, most_minutes: float, *, alone: bool) -> SbatchRequest:
    task, needed = job.task, job.task.check.limits.timeout + _MARGIN_SECONDS
    minutes = options.minutes or int(min(math.ceil((_START_SECONDS + needed) / 60), most_minutes))
    # The nodes of a job would have to agree on each further start, so a job across nodes has one check.
    is_batched = task.nodes == 1 and not alone
    return SbatchRequest(
        nodes=task.nodes,
        cpus=task.ranks * options.cpus_per_rank,
        gpus=task.ranks if job.device == "cuda" else 0,
        minutes=minutes,
        start_seconds=max(0, min(_START_SECONDS, 60 * minutes - needed)) if is_batched else 0,
        exclusive=alone,
    )


def site_options(options: SlurmOptions) -> dict[str, str]:
    chosen = {
        "partition": options.partition,
        "account": options.account,
        "constraint": options.constraint,
        "qos": options.qos,
        "mem": options.memory_gb and f"{options.memory_gb}G",
    }
    return {name: value for name, value in chosen.items() if value}


def sbatch_options(request: SbatchRequest, options: SlurmOptions) -> dict[str, str | int | bool]:
    """Return sbatch's options by name. True stands for a flag."""
    asked: dict[str, str | int | bool] = {
        "nodes": request.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": request.cpus,
        "time": request.minutes,
        "no-requeue": True,  # compat counts the attempts, and gives each a fresh folder
    }
    if request.gpus:
        # --gpus-per-node exists only under select/cons_tres
        asked["gres"] = ":".join(filter(None, ["gpu", options.gpu_type, str(request.gpus)]))
    if request.exclusive:
        asked["exclusive"] = True
    return asked | site_options(options)

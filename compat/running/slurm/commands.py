"""Slurm's own commands. State comes from the controller, since a site need not have accounting."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from compat import processes
from compat.errors import MachineError

_PROGRAMS = ("sbatch", "srun", "squeue", "scancel", "sinfo", "scontrol")
_MOST_NAMES = 1000  # in one argument
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}
# Reasons for waiting that no other job's end removes.
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|\w+NotAllowed"
    r"|(QOS|Assoc)(Max\w+Per(Job|Node)|Min)\w*|launch.failed.*"
)
# Filters that would hide our jobs, options that would reshape them, and the allocation that compat runs in.
_MISLEADING = re.compile(
    r"(SQUEUE|SINFO|SCANCEL)_\w+|SBATCH_(WAIT|ARRAY_INX|OUTPUT|ERROR|REQUEUE|GRES|GPUS\w*|JOB_NAME|TIMELIMIT)"
    r"|CUDA_VISIBLE_DEVICES"
)
_OF_AN_ALLOCATION = re.compile(r"(SLURMD?|SRUN)_(?!CONF|JWT|CLUSTERS)\w+|PMIX?_\w+")


@dataclass(frozen=True)
class Entry:
    """A job, or one element of an array."""

    id: str
    state: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def must_wait(self) -> bool:
        """Say whether Slurm has looked at the job and could not start it."""
        return self.state == "PENDING" and self.reason != "None"

    @property
    def can_never_start(self) -> bool:
        return self.state == "PENDING" and bool(_HOPELESS.fullmatch(self.reason))


Address = tuple[str, int]  # a job's name, and its index in an array or 0


def require() -> None:
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        raise MachineError(
            f"--executor slurm needs {missing[0]}, which is not on PATH. "
            "Run compat on a login node of the cluster, or leave the option out to run on this machine."
        )
    if not find_spec("submitit"):
        raise MachineError("--executor slurm needs submitit. Install compat-matrix[slurm].")


def drop_misleading_variables(chosen: Mapping[str, object]) -> None:
    """Remove them from this process, as submitit passes them on. SBATCH_* would outrank the `chosen` options."""
    outranking = {f"SBATCH_{name.upper()}" for name in chosen}
    if "mem" in chosen:
        outranking |= {f"SBATCH_MEM_PER_{unit}" for unit in ("NODE", "CPU", "GPU")}
    is_in_a_job = "SLURM_JOB_ID" in os.environ
    for name in list(os.environ):
        if (
            name in outranking
            or _MISLEADING.fullmatch(name)
            or (is_in_a_job and _OF_AN_ALLOCATION.match(name))
        ):
            del os.environ[name]


def ask(*command: str, text: str = "") -> str:
    result = processes.run(command, text=text)
    if result.returncode:
        raise MachineError(f"{command[0]} failed: {complaint(result.stderr or result.stdout)}.")
    return result.stdout


def complaint(text: str) -> str:
    lines = (re.sub(r"^\w+: (error|fatal): ", "", line).strip(" .") for line in text.splitlines())
    return "; ".join(dict.fromkeys(filter(None, lines)))[:300]


def site() -> tuple[str, int]:
    """Return the cluster's name, and the most jobs that an array may hold."""
    config = dict(re.findall(r"(?m)^(\w+) *= (.*)", ask("scontrol", "show", "config")))
    return config["ClusterName"], max(1, int(config.get("MaxArraySize", 1)))


def show(kind: str, name: str) -> dict[str, str]:
    return fields_of(ask("scontrol", "show", kind, name))


def fields_of(text: str) -> dict[str, str]:
    """Read the first NAME=VALUE of each name. A QOS repeats its limits for each user and account."""
    return dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text)))


def queue(names: Collection[str]) -> dict[Address, Entry]:
    """List this user's jobs of these names, with those that have ended while the controller remembers them."""
    if not names:
        return {}
    named = [f"--name={','.join(sorted(names))}"] if len(names) <= _MOST_NAMES else []
    options = ("--noheader", "--all", "--array", "--states=all", "--sort=i", "--format=%j|%K|%i|%T|%r")
    found = {}
    for line in ask("squeue", *options, f"--user={os.getuid()}", *named).splitlines():
        if line.count("|") >= 4 and line.partition("|")[0] in names:
            name, index, *entry = line.split("|", 4)
            found[name, int(index) if index.isdigit() else 0] = Entry(*entry)
    return found


def cancel(entries: Iterable[Entry]) -> None:
    if ids := [entry.id for entry in entries if not entry.has_ended and entry.state != "COMPLETING"]:
        processes.run(["scancel", "--quiet", *ids])  # one that has just ended is no failure

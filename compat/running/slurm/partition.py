"""The nodes that a matrix's jobs may land on, as sinfo describes them."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from compat.errors import InputError
from compat.planning.matrix import SlurmOptions
from compat.running.slurm import commands

_OUT_OF_SERVICE = re.compile(r"down|drain|fail|inval|future|.*\*")


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    memory: int  # bytes
    gpus: int
    is_up: bool


@dataclass(frozen=True)
class Partition:
    nodes: tuple[Node, ...]  # those that meet the constraint, up or not
    most_minutes: float
    most_nodes: float  # in one job

    def fitting(self, cpus: int, gpus: int) -> list[Node]:
        return [node for node in self.nodes if node.cpus >= cpus and node.gpus >= gpus]

    def cannot_give(self, nodes: int, cpus: int, gpus: int) -> str | None:
        """Say why no job can have `cpus` and `gpus` on each of `nodes`. A node that is down counts: it will be back."""
        if gpus > (most := max(node.gpus for node in self.nodes)):
            return f"needs {gpus} GPUs on a node; the partition's nodes have at most {most}"
        if cpus > (most := max(node.cpus for node in self.fitting(0, gpus))):
            return f"needs {cpus} CPUs on a node; the partition's nodes have at most {most}"
        if nodes > (allowed := min(len(self.fitting(cpus, gpus)), self.most_nodes)):
            return f"needs {nodes} nodes; the partition gives {allowed:.0f} of that size"
        return None


def look(options: SlurmOptions) -> Partition:
    return read(
        commands.ask("sinfo", "--noheader", "--all", "--Node", "--format=%P|%N|%c|%m|%G|%T|%l|%s|%f"), options
    )


def read(listing: str, options: SlurmOptions) -> Partition:
    rows = [line.strip().split("|", 8) for line in listing.splitlines() if line.count("|") >= 8]
    chosen = options.partition.split(",") if options.partition else []
    known = sorted({row[0].rstrip("*") for row in rows})
    rows = [row for row in rows if (row[0].rstrip("*") in chosen if chosen else row[0].endswith("*"))]
    if not rows:
        trouble = f'has no partition "{options.partition}"' if chosen else "has no default partition"
        raise InputError(f"the cluster {trouble}. Set partition under [slurm] to one of: {', '.join(known)}.")
    nodes = {
        name: Node(
            name,
            _number(cpus),
            _number(memory) << 20,
            _gpus(gres, options.gpu_type),
            not _OUT_OF_SERVICE.match(state),
        )
        for _, name, cpus, memory, gres, state, _, _, features in rows
        if meets(options.constraint or "", features.split(","))
    }
    if not nodes:
        features = ", ".join(sorted({name for row in rows for name in row[8].split(",")} - {"(null)"}))
        raise InputError(
            f'no node of the partition meets the constraint "{options.constraint}". '
            f"Change it under [slurm]; the nodes' features are: {features or 'none'}."
        )
    if options.gpu_type and not any(node.gpus for node in nodes.values()):
        types = {name for row in rows if row[1] in nodes for name in re.findall(r"\bgpu:([^:,(]+):", row[4])}
        raise InputError(
            f'no node of the partition has a GPU of type "{options.gpu_type}". '
            f"Change gpu-type under [slurm]; the nodes' types are: {', '.join(sorted(types)) or 'none'}."
        )
    return Partition(
        tuple(nodes.values()),
        most_minutes=min(_minutes(row[6]) for row in rows),
        most_nodes=max(_number(row[7].rpartition("-")[2]) or math.inf for row in rows),
    )


def meets(constraint: str, features: Collection[str]) -> bool:
    """Slurm reads & and | from left to right. A count (`a*2`) shapes the whole job, so any node may serve."""
    if "*" in constraint:
        return True
    enclosing: list[tuple[bool, str]] = []
    value, operator = True, "&"
    for token in re.findall(r"[&|,()\[\]]|[^&|,()\[\]\s]+", constraint):
        if token in ("&", "|", ","):
            operator = token
        elif token in ("(", "["):
            enclosing.append((value, operator))
            value, operator = True, "&"
        else:
            operand = token in features
            if token in (")", "]") and enclosing:
                operand, (value, operator) = value, enclosing.pop()
            value = value or operand if operator == "|" else value and operand
    return value


def _number(text: str) -> int:
    found = re.match(r"\d+", text)
    return int(found[0]) if found else 0


def _gpus(gres: str, gpu_type: str | None) -> int:
    """Count the cards in the likes of "gpu:a100:4(S:0,1),mps:400"."""
    kinds = (kind.split(":") for kind in re.sub(r"\(.*?\)", "", gres).split(","))
    wanted = ["gpu", gpu_type] if gpu_type else ["gpu"]
    return sum(int(kind[-1]) if kind[-1].isdigit() else 1 for kind in kinds if kind[: len(wanted)] == wanted)


def _minutes(limit: str) -> float:
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if not found:
        return math.inf
    days, hours, minutes = (int(part or 0) for part in found.groups())
    return (24 * days + hours) * 60 + minutes

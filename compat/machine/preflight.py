"""Compares what a check needs with what the machine has, before any time is spent on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from compat.cuda_facts import architectures, driver_floor, numbers, runs_on
from compat.errors import MachineError
from compat.machine import resources
from compat.machine.hardware import Machine
from compat.records.model import Device
from compat.sizes import in_words

MB = 10**6

# Bytes per parameter. Mixed precision under FSDP upcasts a bf16 model, and saves the fp32 copy.
FP32 = 4
ADAM = 2 * FP32

_LOG_DISK = 1 * MB
_TINY_MODEL_DISK = 50 * MB
_SEMAPHORE_SHM = 1 * MB
# An allowance, not a measurement: NCCL advises 1 GB for a machine, and Docker's 64 MB is known to fail.
_NCCL_SHM_PER_RANK = 64 * MB


@dataclass(frozen=True)
class Need:
    """Bytes, for all ranks together."""

    memory: int
    disk: int
    shm: int


@dataclass(frozen=True)
class Obstacle:
    outcome: Literal["fail", "error"]  # fail: this stack on this hardware. error: this machine, today
    cause: str | None
    reason: str


def estimate(
    parameters: int | None,
    ranks: int,
    base_memory_per_rank: int,
    *,
    device: Device = "cpu",
    trains: bool = True,
) -> Need:
    """The need of a full fine-tune, or with `trains=False` of loading alone.

    `parameters` is None for the tiny model. A base of 0 stands for a user's own check, of which nothing is
    known and so nothing is demanded but room for its log.
    """
    if not base_memory_per_rank:
        return Need(memory=0, disk=_LOG_DISK, shm=0)
    count = parameters or 0
    memory = ranks * (base_memory_per_rank + count * FP32)  # every rank loads the whole model
    disk = _TINY_MODEL_DISK
    if trains:
        disk += count * (FP32 + ADAM + FP32)  # one resumable checkpoint, and the final weights
        if ranks > 1:
            disk += count * FP32  # FSDP's checkpoint holds the weights twice
        if device == "cpu":
            memory += count * (FP32 + ADAM)  # gradients and optimizer state, sharded over the ranks
        elif ranks > 1:
            memory += count * ADAM  # rank 0 gathers the optimizer's state to save it
    shm = ranks * _NCCL_SHM_PER_RANK if device == "cuda" and ranks > 1 else _SEMAPHORE_SHM
    return Need(memory, disk, shm)


def obstacle(machine: Machine, need: Need, *, versions: Mapping[str, str], scratch: Path) -> Obstacle | None:
    """The stack's own obstacle comes first: more disk would not remove it."""
    return build_obstacle(machine, versions) or next(iter(shortages(machine, need, scratch)), None)


def shortages(machine: Machine, need: Need, scratch: Path) -> list[Obstacle]:
    supplies = (
        ("disk-full", need.disk, resources.disk(scratch), "disk", "Free some, or move COMPAT_CACHE."),
        ("host-oom", need.memory, machine.memory, "host memory", "Use fewer ranks, or raise the limit."),
        ("shm-too-small", need.shm, machine.shm, "/dev/shm", "Enlarge it (in Docker, --shm-size=1g)."),
    )
    return [
        Obstacle(
            "error", cause, f"needs about {in_words(needed)} of {what} and {in_words(free)} is free. {remedy}"
        )
        for cause, needed, free, what, remedy in supplies
        if needed > free
    ]


def build_obstacle(machine: Machine, versions: Mapping[str, str]) -> Obstacle | None:
    """What keeps this torch build off this machine's GPUs, going by listed facts alone."""
    if machine.hardware.device != "cuda" or "torch" not in versions:
        return None
    torch, cuda = versions["torch"], versions.get("cuda", "")
    if not numbers(cuda):
        reason = f"torch {torch} is a CPU-only build. Choose a CUDA build, or run it with --device cpu."
        return Obstacle("error", None, reason)
    return driver_obstacle(machine, cuda) or architecture_obstacle(machine, torch, cuda)


def architecture_obstacle(machine: Machine, torch: str, cuda: str) -> Obstacle | None:
    hardware = machine.hardware
    built = architectures(torch, cuda) if hardware.arch == "x86_64" else None
    if built and hardware.capability and not runs_on(built, hardware.capability):
        reason = (
            f"torch {torch} for CUDA {cuda} has no code for {hardware.gpu} (compute capability "
            f"{hardware.capability}); it was built for {', '.join(b.partition('+')[0] for b in built)}"
        )
        return Obstacle("fail", "gpu-arch-unsupported", reason)
    return None


def driver_obstacle(machine: Machine, cuda: str) -> Obstacle | None:
    floor, driver = driver_floor(cuda), machine.hardware.driver or ""
    if not floor or not numbers(driver) or numbers(driver) >= numbers(floor):
        return None
    if numbers(machine.newest_cuda or "")[:1] >= numbers(cuda)[:1]:  # a forward-compatibility package
        return None
    reason = f"CUDA {cuda} needs driver {floor} or newer; this machine has {driver}"
    return Obstacle("fail", "driver-too-old", reason)


def room_for(path: Path, needed: int, what: str) -> None:
    """`what` names the thing, and no path: the message reaches records."""
    free = resources.disk(path)
    if needed > free:
        raise MachineError(
            f"{what} needs about {in_words(needed)} of disk and {in_words(free)} is free. "
            "Run `compat clean`, or set COMPAT_CACHE to a folder on a larger disk.",
            cause="disk-full",
        )

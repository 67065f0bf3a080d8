"""Compares what a check needs with what the machine has, before any time is spent on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from compat.cuda_facts import numbers
from compat.errors import MachineError
from compat.gpu_fit import Fit, fit
from compat.gpu_text import Gpu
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
    """Estimate the need of a full fine-tune, or with `trains=False` of loading alone.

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


def obstacle(
    machine: Machine, need: Need, *, versions: Mapping[str, str], scratch: Path, is_contained: bool = False
) -> Obstacle | None:
    """Find what keeps a check from starting. The stack's own obstacle comes first: more disk would not remove it."""
    found = _build_obstacle(machine, versions, is_contained)
    return found or next(iter(shortages(machine, need, scratch)), None)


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


def fit_here(machine: Machine, versions: Mapping[str, str], *, is_contained: bool = False) -> Fit:
    """Hold a torch build against this machine's cards and driver.

    An image may bring a newer driver library than the host has, so in a container the check itself finds out.
    """
    hardware = machine.hardware
    is_forward_compatible = numbers(machine.newest_cuda or "")[:1] >= numbers(versions["cuda"])[:1]
    driver = None if is_contained or is_forward_compatible else hardware.driver
    builds = None if hardware.arch == "x86_64" else ()  # wheels for Arm are built for other cards
    return fit(versions, Gpu(hardware.gpu, hardware.capability, driver), builds)


def _build_obstacle(machine: Machine, versions: Mapping[str, str], is_contained: bool) -> Obstacle | None:
    if machine.hardware.device != "cuda" or "torch" not in versions:
        return None
    if not numbers(versions.get("cuda", "")):
        reason = f"torch {versions['torch']} is a CPU-only build. Choose a CUDA build, or run it with --device cpu."
        return Obstacle("error", None, reason)
    found = fit_here(machine, versions, is_contained=is_contained)
    return Obstacle("fail", found.cause, found.reason) if found.can_run is False else None


def room_for(path: Path, needed: int, what: str) -> None:
    """Raise MachineError if the disk is too small. `what` holds no path, since the message reaches records."""
    free = resources.disk(path)
    if needed > free:
        raise MachineError(
            f"{what} needs about {in_words(needed)} of disk and {in_words(free)} is free. "
            "Run `compat clean`, or set COMPAT_CACHE to a folder on a larger disk.",
            cause="disk-full",
        )

"""What this machine offers to a run."""

import os
import platform
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from compat.cuda_facts import numbers
from compat.errors import MachineError
from compat.machine import resources
from compat.machine.gpus import Found, Gpu, find
from compat.records.model import Hardware

DeviceChoice = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Machine:
    hardware: Hardware
    gpus: tuple[Gpu, ...]  # all of one model
    cores: int
    memory: int  # bytes available when it was looked at
    shm: int  # bytes free in /dev/shm
    processor: str
    why_no_gpus: str | None = None
    note: str | None = None  # tell the user: cards of other models that are left out
    newest_cuda: str | None = None  # that the driver says it runs

    def cannot_run(self, ranks: int) -> str | None:
        """Say why this many ranks are skipped here. CPU ranks can always share cores."""
        if self.hardware.device == "cpu":
            return None
        if ranks > len(self.gpus):
            return f"needs {ranks} GPUs; this machine has {len(self.gpus)}"
        if ranks > 1 and self.gpus[0].is_slice:
            return f"needs {ranks} whole GPUs; this machine has MIG slices, and a job gets only one"
        return None


def discover(device: DeviceChoice = "auto") -> Machine:
    if device == "cpu":
        found = Found(why_none="--device cpu was given")
    else:
        found = find(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if device == "cuda" and not found.gpus:
        raise MachineError(
            f"--device cuda needs a GPU: {found.why_none}. "
            "Run where a GPU is visible, or pass --device cpu for CPU rows."
        )
    gpus, note = _one_model(found.gpus)
    arch = platform.machine()
    return Machine(
        hardware=Hardware("cuda", gpus[0].name, gpus[0].capability, found.driver, arch)
        if gpus
        else Hardware(arch=arch),
        gpus=gpus,
        cores=resources.cores(),
        memory=resources.memory(),
        shm=resources.shm(),
        processor=resources.processor(),
        why_no_gpus=found.why_none,
        note=note,
        newest_cuda=found.newest_cuda,
    )


def _one_model(gpus: tuple[Gpu, ...]) -> tuple[tuple[Gpu, ...], str | None]:
    """Keep the largest group of one model, since a row names one. Of equal groups, keep the newer cards."""
    counts = Counter(gpu.name for gpu in gpus)
    if len(counts) < 2:
        return gpus, None
    name = max(gpus, key=lambda gpu: (counts[gpu.name], numbers(gpu.capability), gpu.memory)).name
    others = ", ".join(f"{count} × {other}" for other, count in counts.items() if other != name)
    note = (
        f"using {counts[name]} × {name} and leaving out {others}, since a row names one model. "
        "To choose others, put their UUIDs in CUDA_VISIBLE_DEVICES."
    )
    return tuple(gpu for gpu in gpus if gpu.name == name), note

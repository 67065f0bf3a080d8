"""This process's place in the job: its device, its process group and its own folder."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from . import events, loaded, loading, missing_gpu

# gloo's destructor joins its threads while it holds the GIL, and just after a collective one of them may still
# need the GIL to free a tensor. torch 2.6.0 deadlocks so now and then; by the exit the threads are idle.
_KEPT_UNTIL_EXIT: list[object] = []


@dataclass(frozen=True)
class Rank:
    number: int
    count: int
    device: Any
    bf16: bool
    shared: Path  # the scratch folder of all ranks

    @property
    def on_gpu(self) -> bool:
        return bool(self.device.type == "cuda")

    @property
    def folder(self) -> Path:
        return self.shared / f"rank-{self.number}"

    def join(self) -> None:
        """Libraries that find a group in place use it, and so get our timeout instead of their own."""
        import torch.distributed as dist

        events.phase("joining the process group")
        dist.init_process_group("cuda:nccl,cpu:gloo" if self.on_gpu else "gloo", timeout=collective_timeout())

    def wait_for_all(self) -> None:
        import torch.distributed as dist

        if dist.is_available() and dist.is_initialized():
            dist.barrier()

    def any(self, condition: bool) -> bool:
        """Tell whether it holds on some rank. All must ask."""
        if self.count == 1:
            return condition
        import torch

        total = torch.tensor([float(condition)], device=self.device)
        torch.distributed.all_reduce(total)
        return bool(total)

    def leave(self, *, together: bool = True) -> None:
        import torch.distributed as dist

        if dist.is_available() and dist.is_initialized():
            if together:
                dist.barrier()
            _KEPT_UNTIL_EXIT.append(dist.group.WORLD)
            dist.destroy_process_group()

    def clock(self) -> float:
        """Return the seconds, once the device has done what it was given."""
        if self.on_gpu:
            import torch

            torch.cuda.synchronize()
        return time.perf_counter()

    def note(self, text: str | None) -> None:
        if text and self.number == 0:
            events.note(text)


def run(package: str, check: Callable[[Rank], None], *, uses_trainer: bool = False) -> None:
    """Run a check as the program, once `package` is loaded as `imports` loads it and this rank has its device."""

    def program() -> None:
        rank = _start(package, uses_trainer)
        check(rank)
        rank.leave()
        if rank.on_gpu:
            events.emit("gpu_memory", bytes=sys.modules["torch"].cuda.max_memory_allocated())
        loaded.report()

    events.run(program)


def _start(package: str, uses_trainer: bool) -> Rank:
    on_gpu = not missing_gpu.on_cpu()
    if on_gpu:
        # Some images turn TF32 on. It rounds fp32 products to 1 part in 1,000, which is more than checks allow.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # cuBLAS and cuDNN obey it, whatever torch asks of them
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or the libraries take a card that was not given
        if rank_count() > 1:
            os.environ["ACCELERATE_USE_CPU"] = "true"  # as `accelerate launch --cpu` sets it
            # accelerate would say "cpu:0", which neither torch.load nor safetensors can load onto.
            os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    if uses_trainer:
        with loading.importing():
            missing_gpu.import_gpu_libraries()
    loading.load(package)
    import torch

    device = _take_gpu() if on_gpu else torch.device("cpu")
    # is_bf16_supported() counts emulation too. Tests set COMPAT_CPU_BF16 to run the bf16 code without a GPU.
    bf16 = torch.cuda.get_device_capability(device)[0] >= 8 if on_gpu else "COMPAT_CPU_BF16" in os.environ
    rank = Rank(int(os.environ.get("RANK", "0")), rank_count(), device, bf16, Path.cwd())
    rank.folder.mkdir(exist_ok=True)
    return rank


def rank_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def collective_timeout() -> timedelta:
    return timedelta(seconds=float(os.environ.get("COMPAT_COLLECTIVE_TIMEOUT", "120")))


def has_code_for(capability: tuple[int, int], built: Sequence[str]) -> bool:
    """Code for X.y runs on X.z when z >= y, PTX on anything newer, and an `a` variant on X.y alone."""
    for kind, major, minor, variant in re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(built)):
        target = (int(major), int(minor))
        if variant == "a":
            fits = capability == target
        else:
            fits = capability >= target and (capability[0] == target[0] or (kind, variant) == ("compute", ""))
        if fits:
            return True
    return False


def _take_gpu() -> Any:
    import torch

    built = torch.version.cuda
    if not built:
        raise events.CheckFailed("machine", "a GPU run was asked for, but this torch is built without CUDA")
    needed = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if found < needed:
        driver = _driver_cuda_major()
        if driver and driver < int(built.split(".")[0]):
            reason = f"the driver runs CUDA {driver} at most, and torch is built with CUDA {built}"
            raise events.CheckFailed("driver-too-old", reason)
        raise events.CheckFailed("machine", f"{needed} GPUs were asked for, and torch can use {found}")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    capability, architectures = torch.cuda.get_device_capability(device), torch.cuda.get_arch_list()
    if architectures and not has_code_for(capability, architectures):
        raise events.CheckFailed(
            "gpu-arch-unsupported",
            f"this torch has no code for {torch.cuda.get_device_name(device)} "
            f"(capability {capability[0]}.{capability[1]}); it has {' '.join(architectures)}",
        )
    torch.cuda.set_device(device)
    return device


def _driver_cuda_major() -> int:
    """Return 0 without a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000

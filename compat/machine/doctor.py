"""Finds out what this machine can run, and why not the rest. The results are the JSON of `compat doctor`."""

import os
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypedDict

from uv import find_uv_bin

from compat import cuda_facts
from compat.checks.catalog import specs
from compat.machine import preflight, resources
from compat.machine.hardware import Machine
from compat.machine.preflight import ADAM, FP32

_BF16 = 2
_ENVIRONMENT = 6_100_000_000  # torch 2.6.0 with its CUDA libraries, torchtune, transformers and lm-eval


class Tool(TypedDict):
    found: bool
    detail: str


class Room(TypedDict):
    case: str
    needs: int
    free: int
    fits: bool


def report_on(machine: Machine, cache: Path, rank_counts: Sequence[int]) -> dict[str, Any]:
    builds = cuda_facts.known_builds() if machine.gpus else ()
    fits = {
        build: preflight.fit_here(machine, {"torch": build.torch, "cuda": build.cuda}) for build in builds
    }
    able = [build for build, found in fits.items() if found.can_run]
    return {
        "device": machine.hardware.device,
        "gpus": [asdict(gpu) for gpu in machine.gpus],
        "driver": machine.hardware.driver,
        "why_no_gpus": machine.why_no_gpus,
        "note": machine.note,
        "arch": machine.hardware.arch,
        "processor": machine.processor,
        "cores": machine.cores,
        "memory": machine.memory,
        "shm": machine.shm,
        "cache": str(cache),
        "environment": _room("one environment with a CUDA torch", _ENVIRONMENT, resources.disk(cache)),
        "ranks": [_ranks(machine, cache, count) for count in rank_counts],
        "cuda": [_cuda(machine, major) for major in cuda_facts.cuda_majors()],
        "builds_without_code": [
            {"torch": build.release, "cuda": build.cuda}
            for build, found in fits.items()
            if found.cause == "gpu-arch-unsupported"
        ],
        "newest_build": able[-1].install if able else None,
        "tools": {
            "uv": Tool(found=True, detail=find_uv_bin()),
            "containers": _containers(),
            "sbatch": _tool(shutil.which("sbatch"), "only --executor slurm needs it"),
            "compiler": find_compiler(),
            "nvcc": _nvcc(),
        },
    }


def model_fit(machine: Machine, parameters: int, ranks: int, checkpoint_folder: Path) -> dict[str, Any]:
    """Size a full fine-tune. Whether it `fits` goes by the usual case, which is the first of each list."""
    disk = resources.disk(checkpoint_folder)
    base = ranks * _base_memory()
    checkpoints = [
        _room("mixed precision or fp32 (saved as fp32)", parameters * (FP32 + ADAM), disk),
        _room("pure bf16", parameters * 3 * _BF16, disk),
        _room("bf16 with an fp32 master copy", parameters * (_BF16 + FP32 + ADAM), disk),
    ]
    loading = [
        _room("fp32 on every rank", base + ranks * parameters * FP32, machine.memory),
        _room("bf16 on every rank", base + ranks * parameters * _BF16, machine.memory),
    ]
    if ranks > 1:
        loading.append(_room("fp32 on one rank only", base + parameters * FP32, machine.memory))
    fits = checkpoints[0]["fits"] and loading[0]["fits"] and not machine.cannot_run(ranks)
    return {
        "parameters": parameters,
        "ranks": ranks,
        "fits": fits,
        "checkpoints": checkpoints,
        "loading": loading,
    }


def _cuda(machine: Machine, major: str) -> dict[str, object]:
    driver_alone = replace(machine, hardware=replace(machine.hardware, gpu=None, capability=None))
    can_run = preflight.fit_here(driver_alone, {"torch": "", "cuda": major}).can_run if machine.gpus else None
    return {"major": major, "driver_floor": cuda_facts.driver_floor(major), "can_run": can_run}


def _room(case: str, needs: int, free: int) -> Room:
    return Room(case=case, needs=needs, free=free, fits=needs <= free)


def _base_memory() -> int:
    return max(spec.memory_per_rank for spec in specs().values())


def _ranks(machine: Machine, cache: Path, count: int) -> dict[str, object]:
    need = preflight.estimate(None, count, _base_memory(), device=machine.hardware.device)
    shortages = " ".join(shortage.reason for shortage in preflight.shortages(machine, need, cache))
    reason = machine.cannot_run(count) or shortages or None
    return {"ranks": count, "can_run": reason is None, "reason": reason}


def _tool(path: str | None, if_missing: str) -> Tool:
    return Tool(found=bool(path), detail=path or f"not found; {if_missing}")


def _containers() -> Tool:
    """Only look for an engine: asking one that is stopped or far away can take a minute."""
    found = shutil.which("docker") or shutil.which("podman")
    if os.environ.get("DOCKER_HOST"):
        found = "DOCKER_HOST is set"
    return _tool(found and f"{found} (not contacted)", "only images need an engine")


def find_compiler() -> Tool:
    """Look for what triton needs: on a GPU, recent torch releases compile C even for some plain operations."""
    path = shutil.which(os.environ.get("CC") or "gcc") or shutil.which("clang")
    if path and not Path(sysconfig.get_path("include"), "Python.h").exists():
        detail = f"{path}, but no Python.h; GPU runs in a venv need it (on Debian, python3-dev)"
        return Tool(found=False, detail=detail)
    return _tool(path, "GPU runs in a venv need gcc or clang")


def _nvcc() -> Tool:
    """Look where torch looks for the CUDA toolkit."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    path = shutil.which("nvcc") or shutil.which("nvcc", path=os.path.join(home, "bin"))
    return _tool(path, "on a GPU, some releases of DeepSpeed do not import without it")

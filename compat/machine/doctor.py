"""Preflight for a person: what this machine can run, and why not the rest. `compat doctor` prints it."""

import os
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compat import cuda_facts
from compat.checks.catalog import specs
from compat.machine import preflight, resources
from compat.machine.gpus import Gpu
from compat.machine.hardware import Machine
from compat.machine.preflight import ADAM, FP32

_BF16 = 2
_ENVIRONMENT = 6_100_000_000  # torch 2.6.0 with its CUDA libraries, torchtune, transformers and lm-eval


@dataclass(frozen=True)
class Ranks:
    ranks: int
    can_run: bool
    reason: str | None


@dataclass(frozen=True)
class Cuda:
    major: str
    driver_floor: str | None
    can_run: bool | None  # None without a GPU


@dataclass(frozen=True)
class Build:
    torch: str
    cuda: str


@dataclass(frozen=True)
class Tool:
    found: bool
    detail: str


@dataclass(frozen=True)
class Room:
    case: str
    needs: int
    free: int
    fits: bool


@dataclass(frozen=True)
class ModelFit:
    parameters: int
    ranks: int
    fits: bool  # in the usual case: the first of each list
    checkpoints: list[Room]
    loading: list[Room]


@dataclass(frozen=True)
class MachineReport:
    device: str
    gpus: tuple[Gpu, ...]
    driver: str | None
    why_no_gpus: str | None
    note: str | None
    arch: str
    processor: str
    cores: int
    memory: int
    shm: int
    cache: str
    environment: Room
    ranks: list[Ranks]
    cuda: list[Cuda]
    builds_without_code: list[Build]
    newest_build: str | None  # the command that installs the newest torch known to run on these GPUs
    tools: dict[str, Tool]


def report_on(machine: Machine, cache: Path, rank_counts: Sequence[int]) -> MachineReport:
    builds = cuda_facts.known_builds() if machine.gpus else ()
    fits = {
        build: preflight.fit_here(machine, {"torch": build.torch, "cuda": build.cuda}) for build in builds
    }
    able = [build for build, found in fits.items() if found.can_run]
    return MachineReport(
        device=machine.hardware.device,
        gpus=machine.gpus,
        driver=machine.hardware.driver,
        why_no_gpus=machine.why_no_gpus,
        note=machine.note,
        arch=machine.hardware.arch,
        processor=machine.processor,
        cores=machine.cores,
        memory=machine.memory,
        shm=machine.shm,
        cache=str(cache),
        environment=_room("one environment with a CUDA torch", _ENVIRONMENT, resources.disk(cache)),
        ranks=[_ranks(machine, cache, count) for count in rank_counts],
        cuda=[_cuda(machine, major) for major in cuda_facts.cuda_majors()],
        builds_without_code=[
            Build(build.release, build.cuda)
            for build, found in fits.items()
            if found.cause == "gpu-arch-unsupported"
        ],
        newest_build=able[-1].install if able else None,
        tools={
            "uv": _uv(),
            "containers": _containers(),
            "sbatch": _sbatch(),
            "compiler": find_compiler(),
            "nvcc": _nvcc(),
        },
    )


def model_fit(machine: Machine, parameters: int, ranks: int, checkpoint_folder: Path) -> ModelFit:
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
    fits = checkpoints[0].fits and loading[0].fits and not machine.cannot_run(ranks)
    return ModelFit(parameters, ranks, fits, checkpoints, loading)


def _cuda(machine: Machine, major: str) -> Cuda:
    driver_alone = replace(machine, hardware=replace(machine.hardware, gpu=None, capability=None))
    can_run = preflight.fit_here(driver_alone, {"torch": "", "cuda": major}).can_run
    return Cuda(major, cuda_facts.driver_floor(major), can_run if machine.gpus else None)


def _room(case: str, needs: int, free: int) -> Room:
    return Room(case, needs, free, needs <= free)


def _base_memory() -> int:
    return max(spec.memory_per_rank for spec in specs().values())


def _ranks(machine: Machine, cache: Path, count: int) -> Ranks:
    need = preflight.estimate(None, count, _base_memory(), device=machine.hardware.device)
    shortages = " ".join(shortage.reason for shortage in preflight.shortages(machine, need, cache))
    reason = machine.cannot_run(count) or shortages or None
    return Ranks(count, reason is None, reason)


def _uv() -> Tool:
    try:
        from uv import find_uv_bin

        path: str | None = find_uv_bin()
    except (ImportError, FileNotFoundError):
        path = shutil.which("uv")
    return Tool(bool(path), path or "not found; locking and building need it (pip install uv)")


def _containers() -> Tool:
    # Only looked for: asking an engine that is stopped or far away can take a minute.
    if os.environ.get("DOCKER_HOST"):
        return Tool(True, "DOCKER_HOST is set (not contacted)")
    path = shutil.which("docker") or shutil.which("podman")
    return Tool(bool(path), f"{path} (not contacted)" if path else "not found; only images need an engine")


def find_compiler() -> Tool:
    """On a GPU, recent torch releases compile C through triton even for some plain operations."""
    path = shutil.which(os.environ.get("CC") or "gcc") or shutil.which("clang")
    if not path:
        return Tool(False, "not found; GPU runs in a venv need gcc or clang")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return Tool(False, f"{path}, but no Python.h; GPU runs in a venv need it (on Debian, python3-dev)")
    return Tool(True, path)


def _nvcc() -> Tool:
    """Look where torch looks for the CUDA toolkit."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    path = shutil.which("nvcc") or shutil.which("nvcc", path=os.path.join(home, "bin"))
    return Tool(
        bool(path), path or "not found; on a GPU, some releases of DeepSpeed do not import without it"
    )


def _sbatch() -> Tool:
    path = shutil.which("sbatch")
    return Tool(bool(path), path or "not found; only --executor slurm needs it")

"""Which drivers and GPUs a torch build can run on. What cuda_facts.toml does not list is unknown."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

Numbers = tuple[int, ...]


@dataclass(frozen=True)
class Build:
    """One torch wheel for CUDA. Records store it, so add fields with defaults and never rename one."""

    torch: str  # as pip lists it: "2.8.0" on PyPI, "2.8.0+cu126" on PyTorch's own index
    cuda: str  # "12.6"
    gpu_code: tuple[str, ...]  # compute capabilities: ("8.0", "9.0+PTX")
    nccl: str | None = None  # the release that it pins

    @classmethod
    def of_wheel(cls, torch: str, cuda: str, flags: str, requirements: Iterable[str]) -> "Build":
        """Read what a wheel says of itself. `flags` are nvcc's: "sm_80 sm_90 compute_90"."""
        code: dict[str, str] = {}
        for kind, major, minor in re.findall(r"\b(sm|compute)_(\d+)(\d)[a-z]?\b", flags):
            if kind == "compute" or f"{major}.{minor}" not in code:
                code[f"{major}.{minor}"] = "+PTX" if kind == "compute" else ""
        gpu_code = tuple(capability + code[capability] for capability in sorted(code, key=numbers))
        nccl = re.search(r"nvidia-nccl-cu\d+ ?\(?==(\d+\.\d+\.\d+)", " ".join(requirements))
        return cls(str(torch), ".".join(cuda.split(".")[:2]), gpu_code, nccl[1] if nccl else None)


@cache
def _facts() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def numbers(version: str) -> Numbers:
    """(580, 65, 6) for "580.65.06", for comparing. Empty if it does not start with a number."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def _toolkit(cuda: str) -> dict[str, str]:
    toolkit: dict[str, str] = _facts()["cuda"].get(cuda.partition(".")[0], {})
    return toolkit


def listed_majors() -> list[str]:
    return list(_facts()["cuda"])


def listed_builds() -> list[tuple[str, str]]:
    """Each (torch, cuda) whose architectures are known, oldest first."""
    builds = [(torch, cuda) for b in _facts()["build"] for torch in b["torch"] for cuda in b["cuda"]]
    return sorted(builds, key=lambda build: tuple(map(numbers, build)))


def driver_floor(cuda: str) -> str | None:
    """The oldest Linux driver that runs this CUDA's major release."""
    return _toolkit(cuda).get("driver")


def architectures(torch: str, cuda: str) -> tuple[str, ...] | None:
    """The compute capabilities that the official x86_64 wheel has code for."""
    for build in _facts()["build"]:
        if torch.partition("+")[0] in build["torch"] and cuda in build["cuda"]:
            return tuple(build["architectures"].split())
    return None


def runs_on(architectures: Iterable[str], capability: str) -> bool:
    """Code for X.y runs on X.z when z >= y, and PTX on anything newer. "+PTX?" gets the benefit of doubt."""
    card = numbers(capability)
    return any(
        numbers(built) <= card and (numbers(built)[:1] == card[:1] or "+PTX" in built)
        for built in architectures
    )


def gpu_names(capability: str) -> str:
    """Well-known cards of a compute capability: "V100, TITAN V"."""
    names: dict[str, str] = _facts()["gpus"]
    return names.get(capability, f"GPUs of compute capability {capability}")


def dropped_gpus(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The cards that `before` is known to run on and `after` is known not to, oldest first."""
    old = architectures(before.get("torch", ""), before.get("cuda", ""))
    if old is None:
        return []
    certain = [built.removesuffix("+PTX?") for built in old]
    new = architectures(after.get("torch", ""), after.get("cuda", ""))
    # A build that is not listed still cannot have code that its toolkit cannot compile.
    oldest = numbers(_toolkit(after.get("cuda", "")).get("oldest-capability", "0"))
    return [
        gpu_names(capability)
        for capability in _facts()["gpus"]
        if runs_on(certain, capability)
        and (numbers(capability) < oldest if new is None else not runs_on(new, capability))
    ]

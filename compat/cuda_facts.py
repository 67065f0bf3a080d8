"""What is known of torch's CUDA builds, NVIDIA's cards and their drivers, without a GPU.

The facts of a wheel that has been run come from that wheel, by way of the table that ships. cuda_facts.toml
has the rest. What neither has is unknown.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

Numbers = tuple[int, ...]

PYTORCH_INDEX = "https://download.pytorch.org/whl"
ARM_HOST = re.compile(r"g[hb]\d00|gb10|dgx spark")  # cards that come joined to NVIDIA's Grace processor
BUILDS = "builds.json"  # in a compact folder; small, since commands that need no table read it too

_PACKAGE = Path(__file__).parent
# The table that ships: in an installed wheel, and in a checkout.
SHIPPED = (_PACKAGE / "known-good", _PACKAGE.parent / "matrix" / "known-good")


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

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Build":
        return cls(fields["torch"], fields["cuda"], tuple(fields["gpu_code"]), fields.get("nccl"))

    @property
    def release(self) -> str:
        return self.torch.partition("+")[0]

    @property
    def is_default(self) -> bool:
        """Say whether `pip install torch==RELEASE` gives this build."""
        return "+" not in self.torch

    @property
    def install(self) -> str:
        index = "" if self.is_default else f" --index-url {PYTORCH_INDEX}/{self.torch.partition('+')[2]}"
        return f"pip install torch=={self.torch}{index}"

    def has_code_for(self, capability: str) -> bool | None:
        """Say whether it runs on such a card. Code for X.y runs on X.z when z >= y.

        None means that it may have PTX for the card, which the driver has to compile. That often fails.
        """
        card = numbers(capability)
        older = [code for code in self.gpu_code if numbers(code) <= card]
        if any(numbers(code)[0] == card[0] for code in older):
            return True
        return None if any("+PTX" in code for code in older) else False

    def __str__(self) -> str:
        return f"torch {self.release} for CUDA {self.cuda}"


@cache
def _facts() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def numbers(version: str) -> Numbers:
    """Return (580, 65, 6) for "580.65.06", for comparing, and () for what does not start with a number."""
    found = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


@cache
def known_builds(*recorded: Build) -> tuple[Build, ...]:
    """List the x86-64 wheels whose GPU code is known, oldest first. `recorded` are those of other tables."""
    builds = [
        Build(
            torch if entry.get("default") else f"{torch}+cu{entry['cuda'].replace('.', '')}",
            entry["cuda"],
            tuple(entry["gpu-code"].split()),
        )
        for entry in _facts()["build"]
        for torch in entry["torch"]
    ]
    for folder in SHIPPED:
        if (folder / BUILDS).exists():
            builds += map(Build.from_json, json.loads((folder / BUILDS).read_bytes()))
    latest = {(build.release, build.cuda): build for build in (*builds, *recorded)}
    return tuple(sorted(latest.values(), key=lambda build: (numbers(build.release), numbers(build.cuda))))


def find_build(torch: str, cuda: str | None, builds: Iterable[Build]) -> Build | None:
    """Find a release's wheel for this CUDA, or its default wheel. Patch releases are built like their series."""
    wanted = numbers(torch)
    alike = [
        build
        for build in builds
        if numbers(build.release)[:2] == wanted[:2] and (build.cuda == cuda if cuda else build.is_default)
    ]
    return max(alike, key=lambda build: numbers(build.release) == wanted, default=None)


def cuda_majors() -> list[str]:
    return list(_facts()["cuda"])


def driver_floor(cuda: str) -> str | None:
    """Return the oldest Linux driver that runs this CUDA's major release."""
    floor: str | None = _facts()["cuda"].get(cuda.partition(".")[0], {}).get("driver")
    return floor


def oldest_capability(cuda: str) -> Numbers:
    """Return the oldest compute capability for which this CUDA's major release can compile."""
    return numbers(_facts()["cuda"].get(cuda.partition(".")[0], {}).get("oldest-capability", "0"))


def cards() -> dict[str, str]:
    """Name the best-known cards of each compute capability, oldest first: {"7.0": "V100, TITAN V"}."""
    return {capability: entry["names"] for capability, entry in _facts()["cards"].items()}


def card_driver(capability: str) -> str | None:
    """Return the first branch of the driver that knows such a card, where that is newer than CUDA 11 needs."""
    branch: str | None = _facts()["cards"].get(capability, {}).get("driver")
    return branch


def card_patterns() -> dict[str, str]:
    """Return the pattern of each compute capability's names. The newest is first, as an RTX 8000 Ada is no RTX 8000."""
    return {capability: entry["pattern"] for capability, entry in reversed(_facts()["cards"].items())}


def capability_of(card: str) -> str | None:
    """Return "9.0" for "NVIDIA H100 80GB HBM3", for "8xh100" and for "H100-SXM"."""
    words = " ".join(re.findall(r"[rg]tx|\d+x|[a-z0-9]+", card.lower()))
    return next((name for name, each in card_patterns().items() if re.search(rf"\b({each})\b", words)), None)

"""What a set of installed packages says about the CUDA and NCCL behind torch."""

import re
from collections.abc import Mapping

# Axes that are not packages.
PSEUDO = ("python", "cuda", "nccl")

INSTALLERS = ("pip", "setuptools", "wheel")  # `pip freeze` leaves them out

# Wheels on PyTorch's test channel bear the number of the coming release. compat calls 2.17.0 there 2.17.0rc0.
CANDIDATE = "rc0"

# torch's wheels pin these at the toolkit's own version. CUDA 13 dropped the suffix.
_RUNTIME = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")
NCCL_PACKAGE = re.compile(r"nvidia-nccl-cu(\d+)")


def cuda_of_build(build: str) -> str | None:
    """Return "12.6" for "cu126", and None for "cpu" and any other label."""
    found = re.match(r"cu(\d+)(\d)\b", build)
    return f"{found[1]}.{found[2]}" if found else None


def cuda_axis(build: str | None) -> str:
    """Return the value of the cuda axis that gives this build of torch."""
    return (cuda_of_build(build) or build) if build else "default"


def derived(packages: Mapping[str, str]) -> dict[str, str]:
    """Return `cuda` and `nccl`, where normalised names and full versions (2.6.0+cu126) determine them."""
    found = {}
    build = packages.get("torch", "").partition("+")[2]
    runtimes = {".".join(v.split(".")[:2]) for name, v in packages.items() if _RUNTIME.fullmatch(name)}
    if cuda := cuda_of_build(build):
        found["cuda"] = cuda
    elif "torch" in packages and not build and len(runtimes) == 1:
        found["cuda"] = runtimes.pop()
    nccls = {m[1]: v for name, v in packages.items() if (m := NCCL_PACKAGE.fullmatch(name))}
    if len(nccls) > 1:  # they write the same file; torch asked for the one of its own CUDA
        nccls = {major: v for major, v in nccls.items() if found.get("cuda", "").startswith(f"{major}.")}
    if nccls:
        found["nccl"] = ".".join(next(iter(nccls.values())).split(".")[:3])
    return found

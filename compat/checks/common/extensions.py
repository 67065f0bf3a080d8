"""Tells whether a package's compiled extensions were built for the stack's torch, without a GPU or a driver.

Most CUDA extensions cannot be loaded without the driver's `libcuda.so.1`, and their packages often only log that.
`ldd -r` has the system's loader link an extension as far as it can, and lists the libraries and symbols left over.
"""

from __future__ import annotations

import mmap
import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from . import events, modules

# C++ names in torch's namespaces, and its C functions.
_TORCH_SYMBOL = (
    r"(?:_Z[A-Z]*(?:2at|3c10|5torch|6caffe2|8pybind116detail11type_caster)|THP|(?:aoti_)?torch_)\w+"
)
_NO_TORCH_LIBRARY = re.compile(r"\blib(torch|c10)(_\w+)?\.so => not found")
_CUDA_RUNTIME = re.compile(r"^\s*(libcudart\S*?\.so\.(\d+))", re.MULTILINE)
# For these a misfit is a note. torchao leaves out what does not load, and torchtune needs only its Python code.
_USEFUL_WITHOUT_EXTENSIONS = ("torchao",)


class _Extension(NamedTuple):
    file: Path
    cuda: str | None  # the major version of the CUDA runtime that it links to
    missing: list[str]  # torch's symbols that it needs and does not find

    def fits(self, torch_cuda: str | None) -> bool:
        return not self.missing and not self.is_for_another(torch_cuda)

    def is_for_another(self, torch_cuda: str | None) -> bool:
        return bool(self.cuda and torch_cuda and self.cuda != torch_cuda)


def require_built_for_torch(package: str) -> None:
    """Fail if one of the package's extensions was built for another torch, or another major version of CUDA.

    That major version is reported among the loaded versions, as "vllm-cuda".
    """
    if package == "torch":
        return
    files = [file for file in modules.shared_libraries(package) if _holds(file, "libtorch")]
    if not files or not find_spec("torch"):
        return
    torch_cuda = (import_module("torch").version.cuda or "").partition(".")[0] or None
    # Some packages ship one extension for each torch or CUDA, with its number in the name. One of those must fit.
    variants: dict[str, list[_Extension]] = {}
    for extension in filter(None, map(_link, files)):
        variants.setdefault(re.sub(r"\d", "", str(extension.file)), []).append(extension)
    best = [max(group, key=lambda one: one.fits(torch_cuda)) for group in variants.values()]
    misfits = [extension for extension in best if not extension.fits(torch_cuda)]
    if cuda := next((extension.cuda for extension in (*misfits, *best) if extension.cuda), None):
        events.emit("loaded", versions={f"{package}-cuda": cuda})
    if misfits:
        _report(package, misfits[0], torch_cuda)


def _report(package: str, misfit: _Extension, torch_cuda: str | None) -> None:
    if misfit.is_for_another(torch_cuda):
        cause, error = "cuda-library-mismatch", f"libcudart.so.{misfit.cuda}: cannot open shared object file"
        reason = f"{package} is built for CUDA {misfit.cuda}, and torch for CUDA {torch_cuda}"
    else:
        cause, error = "binary-abi-mismatch", f"undefined symbol: {misfit.missing[0]}"
        reason = (
            f"{package} is built for another torch: {misfit.file.name} needs symbols that this torch lacks"
        )
    if package in _USEFUL_WITHOUT_EXTENSIONS:
        events.note(f"{reason}. What needs its compiled kernels will not run.")
        return
    print(f"ImportError: {misfit.file}: {error}", file=sys.stderr)  # as on a GPU. The diagnosis reads it
    raise events.CheckFailed(cause, reason)


def _link(file: Path) -> _Extension | None:
    """Link a file to the libraries that torch has loaded. Return None if it is for another kind of device."""
    loaded = re.findall(r" (/.*)/lib[^/]*\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    folders = filter(None, [*dict.fromkeys(loaded), os.environ.get("LD_LIBRARY_PATH")])
    variables = {**os.environ, "LD_LIBRARY_PATH": ":".join(folders), "LC_ALL": "C"}
    ldd = subprocess.run(["ldd", "-r", str(file)], env=variables, capture_output=True, text=True, check=False)
    said = ldd.stdout + ldd.stderr
    if _NO_TORCH_LIBRARY.search(said):
        return None
    # The loader also lists the runtime that torch needs.
    cuda = next((major for library, major in _CUDA_RUNTIME.findall(said) if _holds(file, library)), None)
    return _Extension(
        file, cuda, re.findall(rf"undefined symbol: ({_TORCH_SYMBOL})\s+\({re.escape(str(file))}\)", said)
    )


def _holds(file: Path, text: str) -> bool:
    if not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0

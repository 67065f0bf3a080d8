"""`imports` on small compiled extensions that need a driver, and link to a toy torch as real ones do."""

import subprocess
import sys

import pytest

from compat.diagnosis.diagnose import diagnose_text
from compat.diagnosis.model import Observed
from tests.checks.launch import launch
from tests.checks.test_imports import install

KNOWN, GONE = "_ZN3c105ErrorC2Ev", "_ZN3c105ErrorC2ESs"
TORCH = """
import ctypes, os, types
version = types.SimpleNamespace(cuda="12.8")
for name in ("libcudart.so.12", "libtorch.so"):
    ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", name))
"""


def compile_library(path, source, *linked):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", f"-Wl,--no-as-needed,-soname,{path.name}", "-o", path]
    subprocess.run(["cc", *options, *linked, "-xc", "-"], input=source, text=True, check=True)


def run_imports(folder, extensions, package="kernels"):
    """Each extension is given as the symbol that it calls, and the libraries that it needs besides torch's."""
    site = folder / "site-packages"
    install(folder, "torch", "2.8.0", {"torch/__init__.py": TORCH})
    install(folder, package, "1.0", {f"{package}/{name}": "" for name in ("__init__.py", *extensions)})
    site.mkdir()
    for made in list((folder / "path").iterdir()):
        made.rename(site / made.name)
    compile_library(site / "torch/lib/libtorch.so", f"void {KNOWN}() {{}}")
    compile_library(site / "torch/lib/libcudart.so.12", "")
    for name, (symbol, *libraries) in extensions.items():
        elsewhere = [folder / "build-machine" / library for library in ("libcuda.so.1", *libraries)]
        for library in elsewhere:
            compile_library(library, "")
        source = f"void {symbol}(), cuInit(), PyFoo(); void run() {{ {symbol}(); cuInit(); PyFoo(); }}"
        compile_library(site / package / name, source, site / "torch/lib/libtorch.so", *elsewhere)
    return launch(
        sys.executable, folder, "imports", package, before=f"import sys; sys.path.append({str(site)!r})"
    )


def test_an_extension_that_lacks_only_the_driver_passes_and_reports_its_cuda(tmp_path):
    ending = run_imports(tmp_path, {"_C.so": (KNOWN, "libcudart.so.12")})
    assert ending.of("imported"), ending.log
    assert ending.of("loaded")[0]["versions"] == {"kernels-cuda": "12"}


@pytest.mark.parametrize(
    ("extension", "cause", "reason"),
    [
        ((GONE, "libcudart.so.12"), "binary-abi-mismatch", "kernels is built for another torch: _moe_C.so"),
        ((KNOWN, "libcudart.so.13"), "cuda-library-mismatch", "built for CUDA 13, and torch for CUDA 12"),
    ],
)
def test_one_extension_for_another_torch_or_cuda_fails_and_names_the_pair(tmp_path, extension, cause, reason):
    ending = run_imports(tmp_path, {"_C.so": (KNOWN,), "_moe_C.so": extension})
    (failure,) = ending.of("failed")
    found = diagnose_text(ending.log, Observed(1, reported=(failure["cause"], failure["reason"])))
    assert (found.cause, found.blame, found.packages) == (cause, "stack", ("kernels", "torch"))
    assert reason in found.summary
    assert "LD_LIBRARY_PATH" not in found.advice


@pytest.mark.parametrize(
    "others",
    [
        {"addon_torch27.so": (GONE,)},
        {"addon_torch29.so": (KNOWN, "libcudart.so.13")},
        {"addon_rocm.so": (GONE, "libtorch_hip.so")},
        {"old.cpython-27-x86_64-linux-gnu.so": (GONE,)},
        {"video.so": ("_ZN7kernels4readERN2at6TensorE", "libavcodec.so.58")},
    ],
)
def test_extensions_that_this_stack_would_not_load_do_not_count(tmp_path, others):
    ending = run_imports(tmp_path, {"addon_torch28.so": (KNOWN, "libcudart.so.12"), **others})
    assert ending.of("imported"), ending.log
    assert ending.of("loaded")[0]["versions"] == {"kernels-cuda": "12"}
    assert not any("13" in event["versions"].values() for event in ending.of("loaded"))


def test_torchao_is_of_use_without_its_kernels_so_a_misfit_is_a_note(tmp_path):
    ending = run_imports(tmp_path, {"_C.so": (GONE,)}, "torchao")
    assert ending.of("imported"), ending.log
    assert "torchao is built for another torch" in ending.of("note")[0]["text"]

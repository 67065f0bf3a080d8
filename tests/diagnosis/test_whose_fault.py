"""Whether a failure is the machine's, the stack's, or needs another run to tell."""

import pytest

from compat.diagnosis.diagnose import diagnose_text
from compat.diagnosis.model import Observed
from compat.diagnosis.rules import blame_of, read_data, rulebook

SITE = "/env/lib/python3.11/site-packages"
CHECK = ("/x/compat_checks/finetune/__main__.py", "<module>", "main()")
SCRIPT = ("/srv/train.py", "<module>", "main()")
LIBRARY = (f"{SITE}/peft/io.py", "load", "fetch()")
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"


def traceback(error, *frames):
    body = "".join(f'  File "{path}", line 9, in {name}\n    {source}\n' for path, name, source in frames)
    return f"Traceback (most recent call last):\n{body}{error}\n"


def found(log, **observed):
    diagnosis = diagnose_text(log, Observed(exit_code=1, **observed))
    return diagnosis.cause, diagnosis.blame


VERSION_FAULT = traceback("ImportError: cannot import name 'Cache' from 'transformers'", SCRIPT, LIBRARY)
MACHINE = {
    "OSError: [Errno 30] Read-only file system: 'ckpt/x'": "file-system",
    "PermissionError: [Errno 13] Permission denied: '/.triton'": "file-system",
    "OSError: [Errno 5] Input/output error": "file-system",
    "OSError: [Errno 116] Stale file handle": "file-system",
    "OSError: [Errno 24] Too many open files": "system-limit",
    "RuntimeError: can't start new thread": "system-limit",
    "BlockingIOError: [Errno 11] Resource temporarily unavailable": "system-limit",
    "socket.gaierror: [Errno -3] Temporary failure in name resolution": "connection-failed",
    "ConnectionRefusedError: [Errno 111] Connection refused": "connection-failed",
    "OSError: [Errno 101] Network is unreachable": "connection-failed",
    "ssl.SSLCertVerificationError: [SSL: CERTIFICATE_VERIFY_FAILED] self-signed": "connection-failed",
    "OSError: Tunnel connection failed: 407 Proxy Authentication Required": "connection-failed",
    "huggingface_hub.errors.HfHubHTTPError: 503 Server Error: unavailable": "connection-failed",
    "urllib.error.HTTPError: HTTP Error 502: Bad Gateway": "connection-failed",
    "RuntimeError: Failed to find C compiler. Please specify via CC": "missing-dependency",
    "FileNotFoundError: [Errno 2] No such file or directory: 'g++'": "missing-dependency",
    "ImportError: libGL.so.1: cannot open shared object file: No such file": "missing-dependency",
    "OSError: libcuda.so.1: cannot open shared object file: No such file": "missing-dependency",
    "OSError: /lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by x.so)": "binary-abi-mismatch",
    "ImportError: /lib/libc.so.6: version `GLIBC_2.38' not found (required by x.so)": "binary-abi-mismatch",
    "RuntimeError: Failed to initialize NVML: Driver/library version mismatch": "driver-too-old",
    "RuntimeError: Error 803: system has unsupported display driver / cuda driver combination": "driver-too-old",
    "RuntimeError: Call to ibv_reg_mr failed with error Cannot allocate memory": "network-transport",
    "RuntimeError: Bootstrap : no socket interface found": "network-transport",
}
GRAVE = {
    "OSError: [Errno 122] Disk quota exceeded": "disk-full",
    "RuntimeError: CUDA error: uncorrectable ECC error encountered": "gpu-fault",
}


@pytest.mark.parametrize(("error", "cause"), (MACHINE | GRAVE).items())
def test_a_fault_of_the_machine_stays_one_however_it_is_wrapped(error, cause):
    inner = traceback(error, LIBRARY)
    raiser = (*LIBRARY[:2], "raise ImportError(hint)")
    for log in (
        traceback(error, SCRIPT),
        traceback(error, CHECK, LIBRARY),
        inner + CAUSED + traceback("ImportError: peft requires torch>=2.1", SCRIPT, raiser),
        inner + DURING + traceback("ImportError: please install the extras", SCRIPT, raiser),
        traceback(
            f"RuntimeError: Failed to import peft because of the following error:\n{error}", SCRIPT, raiser
        ),
        traceback("ModuleNotFoundError: No module named 'fast'", LIBRARY)
        + DURING
        + traceback(error, SCRIPT, LIBRARY),
    ):
        assert found(log) == (cause, "machine"), log


@pytest.mark.parametrize("error", MACHINE)
def test_a_fault_that_the_run_got_past_excuses_no_version_fault(error):
    for log in (
        f"x.py:3: UserWarning: {error}\n{VERSION_FAULT}",
        f"cache is off: {error}\n{VERSION_FAULT}",
        traceback(error, LIBRARY) + VERSION_FAULT,
        traceback(error, LIBRARY) + DURING + VERSION_FAULT,
        f"{VERSION_FAULT}cleaning up: {error}\n",
    ):
        assert found(log) == ("api-mismatch", "stack"), log


def test_a_caught_fault_does_not_settle_a_later_failure():
    caught = traceback("ConnectionRefusedError: [Errno 111] Connection refused", LIBRARY)
    assert found(caught + traceback("AssertionError: off by 3", SCRIPT))[1] == "unclear"


def test_a_warning_of_a_full_disk_excuses_no_version_fault():
    assert found(f"WARNING: no cache: No space left on device\n{VERSION_FAULT}") == ("api-mismatch", "stack")


@pytest.mark.parametrize(
    "error", ["Connection closed by peer", "Gloo connectFullMesh failed", "Connection refused"]
)
def test_a_survivors_lost_connection_is_a_consequence(error):
    logs = enumerate([VERSION_FAULT, traceback(f"RuntimeError: {error}", SCRIPT, LIBRARY)])
    log = "".join(f"[rank{rank}]: {line}\n" for rank, text in logs for line in text.splitlines())
    assert found(log) == ("api-mismatch", "stack")


@pytest.mark.parametrize(
    "library",
    [
        "libcudnn.so.9",
        "libgfortran-040039e1.so.5",
        "libpeft_ops.so",
        "libtorch_cpu.so",
        "libnvJitLink.so.12",
        f"{SITE}/a/liba.so",
    ],
)
def test_a_library_that_a_wheel_should_have_brought_is_the_stacks(library):
    error = f"ImportError: {library}: cannot open shared object file: No such file or directory"
    assert found(traceback(error, SCRIPT, LIBRARY))[1] == "stack"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("main.c:5:10: fatal error: Python.h: No such file or directory", ("missing-dependency", "machine")),
        ("libgomp: Thread creation failed: Resource temporarily unavailable", ("system-limit", "machine")),
        ("mkdir: cannot create directory 'out': Read-only file system", ("file-system", "machine")),
        ("no cache: Permission denied\nthe answer is off by 3", ("file-system", "unclear")),
        ("WARNING: Connection refused", ("unknown", "unclear")),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", ("gpu-fault", "unclear")),
        ("GPU 3 has fallen off the bus", ("gpu-fault", "machine")),
        ("RuntimeError: Connection closed by peer", ("unknown", "unclear")),
        ("Segmentation fault", ("crash", "unclear")),
        ("RuntimeError: The NVIDIA driver on your system is too old", ("driver-too-old", "stack")),
    ],
)
def test_a_line_with_no_traceback(log, expected):
    assert found(log) == expected


def test_there_is_no_users_code_under_our_own_check():
    error = "RuntimeError: mat1 and mat2 shapes cannot be multiplied"
    generated = ("/tmp/inductor/c3.py", "call", "mm(a, b)")
    chained = traceback(error, LIBRARY) + CAUSED + traceback("RuntimeError: step failed", CHECK, LIBRARY)
    for log in (traceback(error, CHECK, LIBRARY), traceback(error, CHECK, LIBRARY, generated), chained):
        assert diagnose_text(log).cause != "user-code"
    assert found(error, built_in=True) == ("unknown", "unclear")


def test_a_cause_alone_has_a_blame():
    causes = ["disk-full", "wrong-result", "hang", "of-a-later-release", None]
    assert list(map(blame_of, causes)) == ["machine", "stack", "unclear", "unclear", "unclear"]


@pytest.mark.parametrize("cause", rulebook().causes)
def test_the_rules_spell_each_blame_rightly(cause):
    data = read_data(f"causes/{cause}.toml")
    blames = {data["blame"], *(rule.get("blame", "unclear") for rule in data.get("rule", []))}
    assert blames <= {"machine", "stack", "unclear"}


def crashed(last_words, *frames):
    stack = "".join(f'  File "/v/lib/python3.12/{path}", line 1 in {function}\n' for path, function in frames)
    return f"{last_words}\n\nCurrent thread 0x00007f543dabfb80 (most recent call first):\n{stack}"


BAD_ALLOC = (
    "terminate called after throwing an instance of 'std::bad_alloc'\n"
    "  what():  std::bad_alloc\nFatal Python error: Aborted"
)
LOADING = (
    ("ctypes/__init__.py", "__init__"),
    ("site-packages/torch/_ops.py", "load_library"),
    ("site-packages/torchao/__init__.py", "<module>"),
    ("site-packages/torchtune/__init__.py", "<module>"),
)


@pytest.mark.parametrize("last_words", [BAD_ALLOC, "Fatal Python error: Segmentation fault"])
def test_an_extension_that_crashes_as_torch_loads_it_was_built_for_another_torch(last_words):
    diagnosis = diagnose_text(crashed(last_words, *LOADING))
    assert (diagnosis.cause, diagnosis.packages) == ("binary-abi-mismatch", ("torchao", "torch"))
    assert diagnosis.blame != "machine"


def test_other_crashes_keep_their_cause():
    computing = ("site-packages/torch/_ops.py", "__call__")
    assert found(crashed(BAD_ALLOC, computing, *LOADING[2:])) == ("host-oom", "machine")
    assert found(crashed("Fatal Python error: Illegal instruction", *LOADING))[0] == "crash"
    assert found(crashed(BAD_ALLOC, *LOADING) + "slurmstepd: Detected 1 oom-kill event") == (
        "host-oom",
        "machine",
    )


NO_RUNTIME = "ImportError: libcudart.so.13: cannot open shared object file: No such file or directory"


@pytest.mark.parametrize("inner", [(), ((f"{SITE}/torch/_ops.py", "load_library", "ctypes.CDLL(path)"),)])
def test_a_wheel_that_misses_the_cuda_runtime_is_built_for_another_cuda_than_torch(inner):
    kernels = (f"{SITE}/vllm/platforms/cuda.py", "<module>", "import vllm._C")
    diagnosis = diagnose_text(traceback(NO_RUNTIME, SCRIPT, kernels, *inner))
    assert (diagnosis.cause, diagnosis.packages) == ("cuda-library-mismatch", ("vllm", "torch"))
    assert diagnosis.summary.startswith("vllm is built for another major version of CUDA than torch")
    assert diagnosis.advice.startswith("This vllm wheel is built for CUDA 13")
    assert "LD_LIBRARY_PATH" not in diagnosis.advice


def test_a_torch_that_misses_its_own_cuda_runtime_is_not_the_fault_of_who_imported_it():
    torch = (f"{SITE}/torch/__init__.py", "<module>", "from torch._C import *")
    assert "peft" not in diagnose_text(traceback(NO_RUNTIME, SCRIPT, LIBRARY, torch)).advice

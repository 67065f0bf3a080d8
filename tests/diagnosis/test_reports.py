"""Logs as people report them: with pytest's layout, quoted code, comments, and many launchers."""

import sys

import pytest

from compat.diagnosis.diagnose import diagnose_text

SITE = "/env/lib/python3.11/site-packages"
KILLED = "[ERROR] [launch.py:321:sigkill_handler] ['python', 'fit.py'] exits with return code = -9\n"


def traceback(error, *frames):
    """A frame is `package/file.py:function`, under the user's script."""
    lines = ['  File "/srv/fit.py", line 4, in <module>\n    run()\n']
    lines += ['  File "{}/{}", line 9, in {}\n'.format(SITE, *frame.split(":")) for frame in frames]
    return f"Traceback (most recent call last):\n{''.join(lines)}{error}\n"


LIBRARIES = {
    "toy_core": "def fit(): ...\ndef refuse():\n    raise RuntimeError('stage 3 cannot do this')\n",
    "toy_app": '''
import toy_core
def removed():
    """Raises on CUDA out of memory, and on No space left on device."""
    hint = "Segmentation fault"
    toy_core.gone()
def deep():
    toy_core.refuse()
def wrapped():
    try:
        raise ConnectionRefusedError(111, "Connection refused")
    except OSError:
        raise ImportError("please install toy-extra")
def fallback():
    try:
        raise PermissionError(13, "Permission denied")
    except OSError:
        removed()
''',
}
TESTS = {
    "def test_it():\n    assert math.isfinite(toy_app.removed())": ("api-mismatch", ("toy-app", "toy-core")),
    "def test_it():\n    toy_app.deep()": ("api-mismatch", ("toy-app", "toy-core")),
    "def test_it():\n    toy_app.wrapped()": ("connection-failed", ()),
    "def test_it():\n    toy_app.fallback()": ("api-mismatch", ("toy-app", "toy-core")),
    "def test_it():\n    assert math.isfinite(len(3))": ("user-code", ()),
    "toy_app.removed()": ("api-mismatch", ("toy-app", "toy-core")),
    "import toy_extra": ("missing-dependency", ("toy-extra",)),
}


@pytest.fixture
def pytest_log(tmp_path, monkeypatch, capsys):
    def run(body, style):
        (site := tmp_path / "site-packages").mkdir()
        for name, code in LIBRARIES.items():
            (site / f"{name}.py").write_text(code)
        (tmp_path / "test_m.py").write_text(f"import math, toy_app\n{body}\n")
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        pytest.main([f"--tb={style}", "--showlocals", "--capture=no", "-pno:faulthandler", "test_m.py"])
        return capsys.readouterr().out

    yield run
    for name in ("test_m", *LIBRARIES):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("style", ["auto", "long", "short", "native"])
@pytest.mark.parametrize("body", TESTS, ids=range(len(TESTS)))
def test_pytests_reports_are_read(pytest_log, body, style):
    diagnosis = diagnose_text(log := pytest_log(body, style))
    assert (diagnosis.cause, diagnosis.packages) == TESTS[body], log


def test_a_failed_assertion_may_be_the_versions_doing(pytest_log):
    diagnosis = diagnose_text(pytest_log("def test_it():\n    assert len('ab') == 3", "auto"))
    assert (diagnosis.cause, diagnosis.blame, diagnosis.summary) == (
        "wrong-result",
        "unclear",
        "AssertionError: assert 2 == 3",
    )


def test_pytests_summary_line_is_enough():
    diagnosis = diagnose_text(
        "FAILED t.py::test_it[CUDA OOM] - ModuleNotFoundError: No module named 'einops'"
    )
    assert (diagnosis.cause, diagnosis.packages) == ("missing-dependency", ("einops",))


@pytest.mark.parametrize(
    "line",
    [
        "A colleague says: my guess is that your CUDA version is a mismatch.",
        "I had CUDA out of memory last week.",
        "Could it be that the NVIDIA driver is too old?",
        "This is probably the disk being out of disk space.",
        "Have you tried it? Mine was a segmentation fault.",
        '    raise RuntimeError("CUDA out of memory")',
        '    logger.error("No space left on device")',
        "    assert torch.allclose(a, b)",
    ],
)
def test_prose_and_quoted_code_are_no_evidence(line):
    diagnosis = diagnose_text(f"{KILLED}\n{line}\n")
    assert (diagnosis.cause, diagnosis.confidence) == ("host-oom", "low")


def test_an_error_that_a_person_quotes_still_counts():
    assert diagnose_text("I get this: RuntimeError: CUDA out of memory").cause == "gpu-oom"


@pytest.mark.parametrize(
    "error",
    [
        "AssertionError: no_sync cannot be used with ZeRO stage 3",
        "RuntimeError: The size of tensor a (4) must match the size of tensor b (0)",
        "KeyError: 'step'",
    ],
)
def test_an_error_between_two_libraries_is_not_the_users(error):
    frames = ("transformers/trainer.py:train", "accelerate/accelerator.py:step", "deepspeed/engine.py:step")
    diagnosis = diagnose_text(traceback(error, *frames))
    assert (diagnosis.cause, diagnosis.packages) == ("api-mismatch", ("accelerate", "deepspeed"))
    assert (diagnosis.confidence, diagnosis.blame) == ("low", "unclear")
    assert "unlikely to help" not in diagnosis.advice


REFUSED = "TypeError: {}() got an unexpected keyword argument 'length'"


@pytest.mark.parametrize(
    ("error", "frames", "cause", "packages"),
    [
        (REFUSED.format("SFTTrainer.__init__"), ["transformers/d.py:wrapped_func"], "api-mismatch", ("trl",)),
        (REFUSED.format("build"), ["huggingface_hub/d.py:inner_f"], "api-mismatch", ()),
        (
            REFUSED.format("Trainer.__init__"),
            ["trl/sft.py:__init__", "huggingface_hub/d.py:inner_f"],
            "api-mismatch",
            ("trl", "transformers"),
        ),
        (
            "ImportError: It requires the following packages that were not found in your environment: einops.",
            ["transformers/d.py:check_imports"],
            "missing-dependency",
            ("transformers", "einops"),
        ),
        (
            "ImportError: Not installed. Please pip install the missing part",
            ["peft/d.py:load"],
            "missing-dependency",
            ("peft",),
        ),
    ],
)
def test_packages_are_neither_decorators_nor_words(error, frames, cause, packages):
    diagnosis = diagnose_text(traceback(error, *frames))
    assert (diagnosis.cause, diagnosis.packages) == (cause, packages)


PORT = "RuntimeError: Address already in use\n"


@pytest.mark.parametrize(
    ("log", "cause", "advised"),
    [
        (
            "ValueError: Free memory on device (9/23 GiB) is less than desired",
            "gpu-oom",
            "gpu_memory_utilization",
        ),
        (traceback("RuntimeError: CUDA out of memory", "vllm/w.py:run"), "gpu-oom", "gpu_memory_utilization"),
        (
            traceback("RuntimeError: CUDA out of memory", "trl/w.py:run"),
            "gpu-oom",
            "activation checkpointing",
        ),
        (traceback("RuntimeError: XLA:TPU Ran out of memory in memory space hbm."), "gpu-oom", "XLA"),
        ("ray.exceptions.ActorDiedError: The actor died unexpectedly", "host-oom", "worker's own log"),
        ("torch.utils.checkpoint.CheckpointError: Recomputed values differ", "api-mismatch", "ZeRO-3"),
        (
            "slurmstepd: error: couldn't chdir to `/p': No such file: going to /tmp instead\nINFO Job timed out",
            "killed-by-timeout",
            "raise the limit",
        ),
        (
            PORT + traceback("ChildFailedError", "accelerate/commands/launch.py:main"),
            "rendezvous",
            "--main_process_port",
        ),
        (PORT + KILLED, "rendezvous", "deepspeed --master_port"),
        (PORT, "rendezvous", "MASTER_PORT"),
        ("srun: error: n1: task 0: Exited with exit code 1", "unknown", "srun --output"),
        ("step 1 loss 2.0\njob failed", "unknown", "standard error"),
    ],
)
def test_advice_fits_the_launcher_and_the_program(log, cause, advised):
    diagnosis = diagnose_text(log)
    assert diagnosis.cause == cause
    assert advised in diagnosis.advice
    assert "torchrun" not in diagnosis.advice

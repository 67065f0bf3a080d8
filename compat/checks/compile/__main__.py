"""The program of the check."""

import os
import shutil
import sysconfig
from pathlib import Path

from ..common import events, oracle, ranks, training
from ..common.workload import BATCH

_STEPS = 2  # the second runs what the first compiled, on changed weights


def main(rank: ranks.Rank) -> None:
    _require_compiler(rank)
    from torch._dynamo.utils import counters

    tiny = training.Pretrained(rank)
    model, examples = tiny.load().to(rank.device), tiny.examples(BATCH)
    expected = oracle.expect_on_batches(model, [examples] * _STEPS, bf16=rank.bf16)

    events.phase("compiling and training")
    options = {"torch_compile": True, "max_steps": _STEPS, **training.PLAIN_SGD}
    tiny.trainer(model, examples, training.arguments(rank, rank.folder / "compile", **options)).train()
    events.require(
        counters["stats"]["unique_graphs"], "Trainer compiled nothing, although torch_compile is set"
    )
    expected.require("Trainer with torch_compile", oracle.trainable(model))


def _require_compiler(rank: ranks.Rank) -> None:
    """Inductor writes C++ for a CPU, and triton writes C to launch its kernels."""
    variable, usual = ("CC", ("gcc", "clang")) if rank.on_gpu else ("CXX", ("g++",))
    if variable not in os.environ and not any(map(shutil.which, usual)):
        raise events.CheckFailed("machine", f"torch.compile needs {usual[0]}: install it, or set {variable}")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise events.CheckFailed("machine", "torch.compile needs Python.h: install this Python's headers")


# A cache from another stack would spare this one its compiling, and a pool of workers takes every core.
os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("inductor")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
ranks.run("transformers", main, uses_trainer=True)

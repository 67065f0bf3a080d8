"""The program of the check."""

from __future__ import annotations

import os
import shutil
import sysconfig
from pathlib import Path

from ..common import corpus, events, oracle, ranks, tiny_llama, training
from ..common.workload import BATCH

_STEPS = 2  # the second runs what the first compiled, on changed weights


def main() -> None:
    # A cache from another stack would spare this one its compiling, and a pool of workers takes every core.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("inductor")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    rank = ranks.start("transformers", uses_trainer=True)
    _require_compiler(rank)
    import transformers
    from torch._dynamo.utils import counters

    source = tiny_llama.write(rank.folder / "tiny-llama")
    tokenizer = training.load_tokenizer(source)
    examples = training.even_examples(tokenizer(corpus.sentences(BATCH))["input_ids"])
    model = training.load_model(source).to(rank.device)
    expected = oracle.expect(model, [lambda: oracle.token_loss(model, examples)] * _STEPS, bf16=rank.bf16)

    events.phase("compiling and training")
    transformers.Trainer(
        model=model,
        args=training.arguments(
            rank, rank.folder / "compile", torch_compile=True, max_steps=_STEPS, **training.PLAIN_SGD
        ),
        train_dataset=examples,
        data_collator=training.collator(tokenizer),
    ).train()
    events.require(
        counters["stats"]["unique_graphs"], "Trainer compiled nothing, although torch_compile is set"
    )
    expected.require("Trainer with torch_compile", oracle.trainable(model))
    rank.finish()


def _require_compiler(rank: ranks.Rank) -> None:
    """Inductor writes C++ for a CPU, and triton writes C to launch its kernels."""
    variable, usual = ("CC", ("gcc", "clang")) if rank.on_gpu else ("CXX", ("g++",))
    if variable not in os.environ and not any(map(shutil.which, usual)):
        raise events.CheckFailed("machine", f"torch.compile needs {usual[0]}: install it, or set {variable}")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise events.CheckFailed("machine", "torch.compile needs Python.h: install this Python's headers")


if __name__ == "__main__":
    events.run(main)

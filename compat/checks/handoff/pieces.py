"""The pieces that one stack hands to another. Each is saved with what it gave the saver, and must give that again.

Adapters and checkpoints go onto the model as it first was, so that a fault in the saved model shows only once.
"""

from __future__ import annotations

import json
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from safetensors.torch import load_file, save_file

from ..common import corpus, events, findings, missing_gpu, oracle, ranks, training, workload
from . import settings

_STEPS, _HALFWAY = 4, 2
_LOGITS_ERROR = 1e-3  # attention kernels differ by about 1e-6 in fp32, and a lost setting by 1e-2 or more
_UPDATE_ERROR = 1e-2  # Adam turns the noise in a gradient near zero into a whole step
_LONGEST_ERROR = 95
_TEXTS = (
    "The red cat sees a quiet owl near the river again.",
    f" two  spaces,\ta tab\n1234.5 na\u00efve \u4e2d\u6587 {settings.SPECIAL_TOKEN} and{settings.PLAIN_TOKEN}.",
)
_INPUTS = "inputs.json"  # tokens, so that a fault in the tokenizer does not show in the other pieces


class _Piece(NamedTuple):
    name: str  # of its folder; what it gave the saver is in NAME.expected
    in_words: str
    needs: tuple[str, ...]
    save: Callable[[Path], None]
    mismatch: Callable[[Path], str | None]


class Pieces:
    def __init__(self, rank: ranks.Rank, work: workload.GivenWorkload) -> None:
        self._rank, self._work = rank, work
        source = work.model or settings.write_tiny_llama(rank.folder / "tiny-llama")
        self._pretrained = training.Pretrained(rank, source)
        self._all = (
            _Piece("model", "the model", (), self._save_model, self._model_mismatch),
            _Piece("tokenizer", "the tokenizer", (), self._save_tokenizer, _tokenizer_mismatch),
            _Piece("adapter", "the adapter", ("peft",), self._save_adapter, self._adapter_mismatch),
            _Piece("lora", "the LoRA checkpoint", ("peft", "accelerate"), self._save_run, self._run_mismatch),
            _Piece("full", "the Trainer checkpoint", ("accelerate",), self._save_run, self._run_mismatch),
        )

    def save(self, folder: Path) -> None:
        folder.mkdir()
        texts = self._pretrained.tokenizer(corpus.sentences(_STEPS * workload.BATCH))["input_ids"]
        (folder / _INPUTS).write_text(json.dumps(texts))
        for piece in self._all:
            # A real model's optimizer state is large, so LoRA's stands for it.
            is_spared = piece.name == "full" and self._work.model and find_spec("peft")
            if all(map(find_spec, piece.needs)) and not is_spared:
                events.phase(f"saving {piece.in_words}")
                piece.save(folder / piece.name)

    def check(self, folder: Path, opening: str) -> None:
        """One piece's failure hides no other. `opening` begins the sentence about them."""
        problems = []
        for piece in (piece for piece in self._all if (folder / piece.name).exists()):
            if missing := [name for name in piece.needs if not find_spec(name)]:
                events.note(
                    f"{piece.in_words} was not tried, since only one of the two stacks has {missing[0]}"
                )
                continue
            events.phase(f"loading {piece.in_words}")
            try:
                problem = piece.mismatch(folder / piece.name)
            except Exception as error:
                if _is_the_machines(error):
                    raise
                traceback.print_exc()
                said = " ".join(f"{type(error).__name__}: {error}".split())
                problem = f"does not load ({said[:_LONGEST_ERROR]}{'...' * (len(said) > _LONGEST_ERROR)})"
            if problem:
                problems.append(f"{piece.in_words} {problem}")
        findings.require_none("wrong-result", problems, opening)

    def _save_model(self, folder: Path) -> None:
        model = self._pretrained.load()
        for name, value in settings.GENERATION.items():
            setattr(model.generation_config, name, value)
        model.save_pretrained(str(folder))
        save_file({"logits": self._logits(model, folder)}, f"{folder}.expected")

    def _model_mismatch(self, folder: Path) -> str | None:
        model = self._pretrained.load(folder)
        now = {name: getattr(model.generation_config, name, None) for name in settings.GENERATION}
        lost = (
            f"generates with {name}={now[name]}, though it was saved with {value}"
            for name, value in settings.GENERATION.items()
            if now[name] != value
        )
        return self._logits_mismatch(model, folder) or next(lost, None)

    def _save_tokenizer(self, folder: Path) -> None:
        settings.tokenizer(self._pretrained.source).save_pretrained(str(folder))
        folder.with_suffix(".expected").write_text(json.dumps(_behaviour_of_tokenizer(folder)))

    def _save_adapter(self, folder: Path) -> None:
        model = settings.add_lora(self._pretrained.load())
        model.save_pretrained(str(folder))
        save_file({"logits": self._logits(model, folder)}, f"{folder}.expected")

    def _adapter_mismatch(self, folder: Path) -> str | None:
        return self._logits_mismatch(self._pretrained.load_adapter(folder), folder)

    def _save_run(self, folder: Path) -> None:
        """The checkpoint is from halfway, and what is expected is the end of the same, uninterrupted training."""
        trainer = self._trainer(folder, self._rank.folder / f"saving-{folder.name}")
        followed, before = oracle.followed_weights(trainer.model), {}

        def save_halfway(arguments: Any, state: Any, control: Any, **_: object) -> None:
            if state.global_step == _HALFWAY:
                control.should_save = True
                before.update(oracle.weights_of(trainer.model, followed))

        callback = transformers.TrainerCallback()
        callback.on_step_end = save_halfway
        trainer.add_callback(callback)
        trainer.train()
        Path(trainer.args.output_dir, f"checkpoint-{_HALFWAY}").rename(folder)
        save_file(before, f"{folder}.before")
        save_file(oracle.subtract(oracle.weights_of(trainer.model, followed), before), f"{folder}.expected")

    def _run_mismatch(self, folder: Path) -> str | None:
        trainer = self._trainer(folder, self._rank.folder / f"resuming-{folder.name}")
        trainer.train(resume_from_checkpoint=str(folder))
        before, update = load_file(f"{folder}.before"), load_file(f"{folder}.expected")
        expected = oracle.uninterrupted(before, update, _UPDATE_ERROR)
        mismatch = expected.mismatch(oracle.weights_of(trainer.model, before))
        return mismatch and f"resumes wrongly: {mismatch}"

    def _trainer(self, folder: Path, output: Path) -> Any:
        is_lora, model = folder.name == "lora", self._pretrained.load()
        model = (settings.add_lora(model) if is_lora else model).to(self._rank.device)
        options = {"max_steps": _STEPS, "learning_rate": self._work.learning_rate(lora=is_lora)}
        arguments = training.arguments(self._rank, output, None, **options, **settings.TRAINING)
        return self._pretrained.trainer(model, training.even_examples(_inputs(folder)), arguments)

    def _logits(self, model: Any, folder: Path) -> Any:
        """Run several sentences in a row, since the settings for positions show only over some distance."""
        tokens = [token for text in _inputs(folder)[:4] for token in text]
        return oracle.logits_of(model.to(self._rank.device).eval(), tokens)

    def _logits_mismatch(self, model: Any, folder: Path) -> str | None:
        saved, logits = load_file(f"{folder}.expected")["logits"], self._logits(model, folder)
        if logits.shape != saved.shape:
            return f"gives logits for {logits.shape[-1]} tokens, and was saved with {saved.shape[-1]}"
        # Some models add a large constant to all logits of a position, which would hide a difference.
        saved, logits = (each - each.mean(-1, keepdim=True) for each in (saved, logits))
        error = float((logits - saved).norm() / saved.norm())
        return None if error <= _LOGITS_ERROR else f"silently gives logits that are off by {error:.1%}"


def _behaviour_of_tokenizer(folder: Path) -> dict[str, Any]:
    """Return what it does, by the words for a difference. The template is not rendered: some put in the date."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(str(folder))
    special = [getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")]
    return {
        "gives other tokens": [tokenizer(text)["input_ids"] for text in _TEXTS],
        "has other special tokens": special,
        "pads on the other side": tokenizer.padding_side,
        "has lost or changed its chat template": getattr(tokenizer, "chat_template", None),
    }


def _tokenizer_mismatch(folder: Path) -> str | None:
    saved, now = json.loads(folder.with_suffix(".expected").read_bytes()), _behaviour_of_tokenizer(folder)
    return " and ".join(words for words in saved if now[words] != saved[words]) or None


def _inputs(folder: Path) -> list[list[int]]:
    return list(json.loads(folder.with_name(_INPUTS).read_bytes()))


def _is_the_machines(error: Exception) -> bool:
    """Such an error stays a traceback, to be diagnosed. A missing file may well be one that a release renamed."""
    if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
        return True
    signs = ("out of memory", "allocate memory", "No space left", "CUDA error", "CUBLAS_", "CUDNN_")
    is_short = isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
    return is_short or bool(missing_gpu.reason_to_skip(error))

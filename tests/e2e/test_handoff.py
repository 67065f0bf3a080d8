"""One real stack plays both sides of `handoff`. Each comparison fails when one side is sabotaged."""

import re

import pytest

from compat.checks.common.sides import LEFT, Side
from tests.e2e import sabotages

pytestmark = pytest.mark.e2e


def forgetting(file, *keys):
    """The loader does not know these keys of a saved file."""
    return f"""
import builtins, io, json
stock = builtins.open
def open_without(path, *a, **k):
    if not str(path).endswith({file!r}):
        return stock(path, *a, **k)
    known = {{key: value for key, value in json.load(stock(path)).items() if key not in {keys!r}}}
    return io.StringIO(json.dumps(known))
builtins.open = open_without
"""


def changing_tokenizer(statement):
    return f"""
import transformers
stock = transformers.AutoTokenizer.from_pretrained
def load(folder, **options):
    tokenizer = stock(folder, **options)
    if folder.endswith("/tokenizer"):
        {statement}
    return tokenizer
transformers.AutoTokenizer.from_pretrained = load
"""


SCHEDULE_NOT_RESUMED = """
import torch
torch.optim.lr_scheduler.LambdaLR.load_state_dict = lambda self, state: None
"""
LOGITS = "silently gives logits that are off"
CASES = {  # the sabotage, and the start of each problem
    "rope-theta": (forgetting("model/config.json", "rope_theta"), [f"the model {LOGITS}"]),
    "rope-scaling": (forgetting("model/config.json", "rope_scaling"), [f"the model {LOGITS}"]),
    "generation": (
        forgetting("model/generation_config.json", "top_p"),
        ["the model generates with top_p=1.0"],
    ),
    "rslora": (forgetting("adapter/adapter_config.json", "use_rslora"), [f"the adapter {LOGITS}"]),
    "tokens": (
        changing_tokenizer("tokenizer.split_special_tokens = True"),
        ["the tokenizer gives other tokens"],
    ),
    "eos": (changing_tokenizer("tokenizer.eos_token = '<s>'"), ["the tokenizer has other special tokens"]),
    "padding": (
        forgetting("tokenizer/tokenizer_config.json", "padding_side"),
        ["the tokenizer pads on the other"],
    ),
    "template": (changing_tokenizer("tokenizer.chat_template = None"), ["the tokenizer has lost or changed"]),
    "unloadable": (changing_tokenizer("raise KeyError('x')"), ["the tokenizer does not load (KeyError"]),
    "optimizer": (
        sabotages.OPTIMIZER_NOT_RESUMED,
        ["the LoRA checkpoint resumes wrongly", "the Trainer checkpoint resumes wrongly"],
    ),
    "schedule": (
        SCHEDULE_NOT_RESUMED,
        ["the LoRA checkpoint resumes wrongly", "the Trainer checkpoint resumes wrongly"],
    ),
    "lora-weights": (
        sabotages.ADAPTER_NOT_RESUMED,
        ["the adapter does not load", "the LoRA checkpoint resumes wrongly"],
    ),
}


def play(fork, folder, side, *parts, before=""):
    """Gives its ending, and the files that it left."""
    ending = fork(folder, "handoff", *parts, before=before, env={"COMPAT_SIDE": side.to_json()})
    return ending, folder / "scratch" / LEFT


@pytest.fixture(scope="module")
def saved(fork, tmp_path_factory):
    ending, left = play(fork, tmp_path_factory.mktemp("base"), Side("base"))
    assert (ending.code, ending.failures()) == (0, {}), ending.log
    return left


@pytest.mark.parametrize("case", CASES)
def test_a_sabotaged_loader_fails_in_that_piece_alone(fork, saved, tmp_path, case):
    sabotage, starts = CASES[case]
    ending, _ = play(fork, tmp_path, Side("candidate", saved), "forward", before=sabotage)
    reason = ending.failures()["forward"].removeprefix("wrong-result: ")
    texts = [*re.split("; (?:and 1 more)?", reason), *(note["text"] for note in ending.of("note"))]
    problems = [text.removeprefix("of what the base saved, ") for text in texts if text]
    assert [problem[: len(start)] for problem, start in zip(problems, starts, strict=True)] == starts


def test_a_sabotaged_saver_passes_forward_and_fails_on_the_way_back(fork, saved, tmp_path):
    side = Side("candidate", saved)
    ending, left = play(fork, tmp_path / "candidate", side, before=sabotages.WRONG_ADAPTER_SAVED)
    assert (ending.code, ending.failures()) == (0, {}), ending.log
    ending, _ = play(fork, tmp_path / "return", Side("return", left), "back")
    assert ending.failures()["back"].startswith(f"wrong-result: in the base, the adapter {LOGITS}")

import json

from compat.checks.common import corpus, tiny_llama
from compat.digest import tree_digest
from compat.machine.model_size import count_parameters


def test_the_model_is_the_same_bytes_on_every_machine(tmp_path):
    # Loss curves of different stacks and days are compared, so these must never move by accident.
    assert tree_digest(tiny_llama.write(tmp_path)) == "4f6c576993066b95"


def test_the_weights_fit_the_config_and_the_tokenizer(tmp_path):
    tiny_llama.write(tmp_path)
    tokens = len(json.loads((tmp_path / "tokenizer.json").read_text())["model"]["vocab"])
    assert json.loads((tmp_path / "config.json").read_text())["vocab_size"] == tokens
    layer = 2 * 64 + 2 * 64 * 64 + 2 * 32 * 64 + 3 * 128 * 64
    assert count_parameters(tmp_path) == 2 * tokens * 64 + 2 * layer + 64


def test_the_last_batch_repeats_the_first(tmp_path):
    corpus.write_training_data(tmp_path / "data", steps=5, batch=8)
    rows = (tmp_path / "data").read_text().splitlines()
    assert len(rows) == 40
    assert rows[-8:] == rows[:8] != rows[8:16]

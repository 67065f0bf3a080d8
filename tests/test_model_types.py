"""Which releases have a model type, and what `--model` takes."""

import json
import subprocess
import sys

import pytest

from compat.checks.models import FAMILIES
from compat.errors import InputError
from compat.model_types import find_model, shipped, unrecognised_in
from tests.support.hub import serving_hub


@pytest.mark.parametrize(
    ("model_type", "release", "answer"),
    [
        ("qwen3", "4.50.3", False),
        ("qwen3", "4.51.0", True),
        ("qwen3", "4.51.0.dev0", None),  # between a release without it and one with it
        ("qwen3", "5.0.0rc1", True),
        ("qwen3", "4.52.4+local", True),
        ("qwen3", "2.0.0", False),
        ("qwen3", "99.0", None),
        ("transfo-xl", "4.57.6", True),
        ("transfo-xl", "5.0.0", False),
        ("chatglm", "4.57.6", False),
    ],
)
def test_a_release_has_a_type_as_its_wheel_says(model_type, release, answer):
    assert shipped().has(model_type, release) is answer


def test_the_requirement_names_the_first_and_last_release():
    assert shipped().requirement("qwen3").endswith("qwen3 needs transformers 4.51.0 or later")
    assert shipped().requirement("jukebox").endswith("from 4.25.0 to 4.57.6")
    assert shipped().requirement("chatglm").startswith("No transformers up to")


def test_the_newest_release_has_every_family_of_the_models_check():
    assert all(shipped().span(name).last is None for name in FAMILIES)


@pytest.mark.parametrize(
    ("log", "model_type"),
    [
        ("to load has model type `qwen3` but Transformers does not recognize this architecture.", "qwen3"),
        ("ValueError: Unrecognized model identifier: gpt_oss. Should contain one of albert", "gpt_oss"),
        (
            '    config_class = CONFIG_MAPPING[config_dict["model_type"]]\n'
            '  File "configuration_auto.py", line 710, in __getitem__\n    raise KeyError(key)\n'
            "[rank0]: KeyError: 'mistral'",
            "mistral",
        ),
        ("KeyError: 'labels'", None),
    ],
)
def test_a_log_names_the_type_that_was_not_recognised(log, model_type):
    assert unrecognised_in(log) == model_type


@pytest.mark.parametrize(
    ("text", "model_type"),
    [("gemma3", "gemma3"), ("Gemma-3", "gemma3"), ("Qwen2.5-VL", "qwen2_5_vl"), ("gpt-oss", "gpt_oss")],
)
def test_a_type_may_be_spelled_as_people_write_it(text, model_type):
    assert find_model(text).model_type == model_type


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_or_its_folder_gives_its_type_whatever_the_folder_is_called(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "llama").mkdir()
    config = {"model_type": "internlm2", "auto_map": {}}
    (tmp_path / "llama" / "config.json").write_text(json.dumps(config), encoding)
    for text in ("llama", "llama/config.json"):
        model = find_model(text)
        assert (model.model_type, model.config, model.has_own_code) == ("internlm2", config, True)


@pytest.mark.parametrize(
    ("text", "content", "words"),
    [
        ("qwen33", None, 'Did you mean "qwen3"'),
        ("", None, "there is no config.json"),
        ("./gone/config.json", None, "there is no gone/config.json"),
        ("config.json", "{", "config.json is not JSON"),
        ("config.json", "[]", 'names no "model_type"'),
        ("config.json", '{"model_type": "a b\\n"}', 'names no "model_type"'),
    ],
)
def test_what_is_no_model_is_refused(tmp_path, monkeypatch, text, content, words):
    monkeypatch.chdir(tmp_path)
    if content:
        (tmp_path / text).write_text(content)
    with pytest.raises(InputError, match=words):
        find_model(text)


def test_a_hub_name_gives_its_type_even_if_the_model_is_gated(tmp_path):
    models = {
        name: {"config.json": b'{"model_type": "%s"}' % name[4:].encode()}
        for name in ("org/olmo2", "org/gemma")
    }
    code = "from compat.model_types import find_model as f; "
    code += "print(f('org/olmo2').config, f('org/gemma').model_type); f('org/x')"
    with serving_hub(models, gated=["org/gemma"]) as hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HOME": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True
        )
    assert done.stdout == "{'model_type': 'olmo2'} gemma\n"
    assert "InputError: --model: 'org/x' is neither a folder nor a hub model" in done.stderr

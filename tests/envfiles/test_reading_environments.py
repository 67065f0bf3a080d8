import io
import json
import sys
from pathlib import Path

import pytest

from compat.envfiles import reader
from compat.envfiles.reader import current_environment, parse_environment, read_environment
from compat.errors import InputError
from compat.files import decode
from compat.locking.lockfile import Lock, Pin

SAMPLES = Path(__file__).with_name("samples")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
AXES = ("python", "torch", "cuda", "nccl", "torchtune", "transformers", "lm-eval")
SAVED = {
    "plain": lambda text: text.encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "upper case": lambda text: text.upper().encode(),
    "title": lambda text: f"Training box 2\n==============\n\n{text}".encode(),
    "numbered title": lambda text: f"Environment 2.1\n\n{text}".encode(),
    "prompt": lambda text: f"(ft) [me@box ~]$ cat list\n{text}".encode(),
    "markdown": lambda text: f"It worked on\ntorch==1.13.1\n\n```\n{text}\n```\nNot on torch 9.9.\n".encode(),
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.splitlines()).encode(),
}


def parse(text):
    return parse_environment(text, "the file")


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("sample", EXPECTED)
def test_samples_read_alike_however_they_are_saved(sample, saved, tmp_path):
    path = tmp_path / "anything"
    path.write_bytes(SAVED[saved](decode((SAMPLES / sample).read_bytes())))
    versions = read_environment(path).versions
    assert {name: versions[name] for name in AXES if name in versions} == EXPECTED[sample]
    assert versions == read_environment(SAMPLES / sample).versions


FORMS = {
    "extras and arbitrary equality": (
        "lm_eval[hf] === 0.4.8  # why\nTorch == 2.6",
        "lm-eval=0.4.8 torch=2.6",
    ),
    "markers": (
        "torch==2.2.2; sys_platform=='darwin'\ntorch==2.6.0; platform_system=='Linux'",
        "torch=2.6.0",
    ),
    "wheel url": (
        "torch @ https://example.org/torch-2.6.0%2Bcu126-cp311-cp311-linux_x86_64.whl#sha256=00",
        "cuda=12.6 torch=2.6.0",
    ),
    "bare wheel": ("./wheels/lm_eval-0.4.8-py3-none-any.whl", "lm-eval=0.4.8"),
    "pytorch's index": ("--index-url https://example.org/whl/cu118\ntorch==2.6.0", "cuda=11.8 torch=2.6.0"),
    "editable without a remote": (
        "# Editable install with no version control (torchtune==0.0.0)\n-e /src/tune\ntorch==2.6.0",
        "torch=2.6.0 torchtune=0.0.0",
    ),
    "editable column": (
        "Package Version Editable project location\n------- ------- ---\ntorch   2.6.0\n"
        "trainer 0.1.0   /src/my trainer\n\n[notice] A new release of pip is available: 24.0 -> 25.0",
        "torch=2.6.0 trainer=0.1.0",
    ),
    "grep": ("$ pip list | grep torch\ntorch      2.6.0\ntorchtune  0.6.1", "torch=2.6.0 torchtune=0.6.1"),
    "markdown table": ("| Package | Version |\n|---|---|\n| torch | 2.6.0 |", "torch=2.6.0"),
    "uv tree": (
        "app v0.1.0\n├── lm-eval[hf] v0.4.8 (extra: hf)\n│   └── torch v2.6.0 (*)\n(*) Already displayed",
        "app=0.1.0 lm-eval=0.4.8 torch=2.6.0",
    ),
    "pipdeptree": ("peft==0.15.2\n└── torch [required: >=1.13, installed: 2.6.0]", "peft=0.15.2 torch=2.6.0"),
    "pip show": ("Name: torch\nVersion: 2.6.0\nSummary: Tensors\nRequires: filelock", "torch=2.6.0"),
    "conda export": (
        "# platform: linux-64\npython=3.11.9=h955_0\npytorch=2.5.1=cuda126_mkl_py311_0\ncuda=11.8.0=0",
        "cuda=12.6 cuda-toolkit=11.8.0 python=3.11 torch=2.5.1",
    ),
    "conda explicit": (
        "@EXPLICIT\nhttps://example.org/linux-64/pytorch-2.1.1-py3.10_cuda11.8_cudnn8_0.tar.bz2#00\n"
        "https://example.org/linux-64/python-3.10.13-h955_0.conda",
        "cuda=11.8 python=3.10 torch=2.1.1",
    ),
    "conda json": (
        '[{"name": "pytorch", "version": "2.1.1", "build_string": "py3.10_cpu_0"}]',
        "torch=2.1.1",
    ),
    "conda series": (
        "dependencies:\n- python=3.10\n- pytorch::pytorch=2.1\n- numpy>=1\n- pip:\n  - peft==0.7.1",
        "peft=0.7.1 python=3.10",
    ),
    "pipfile": (
        '{"_meta": {"requires": {"python_version": "3.12"}}, "default": {"torch": {"version": "==2.6.0"}}}',
        "python=3.12 torch=2.6.0",
    ),
    "pip inspect": (
        '{"installed": [{"metadata": {"name": "torch", "version": "2.6.0"}}, {"direct_url": {"vcs_info": {}}, '
        '"metadata": {"name": "trl", "version": "1.0"}}], "environment": {"python_version": "3.12"}}',
        "python=3.12 torch=2.6.0",
    ),
    "pylock": (
        'lock-version = "1.0"\nrequires-python = "==3.12.*"\n'
        '[[packages]]\nname = "torch"\nversion = "2.6.0"\n'
        '[[packages]]\nname = "colorama"\nversion = "0.4.6"\nmarker = "sys_platform == \'win32\'"',
        "python=3.12 torch=2.6.0",
    ),
    "uv forks": (
        'version = 1\n[[package]]\nname = "torch"\nversion = "2.2.2"\n'
        "resolution-markers = [\"sys_platform == 'darwin'\"]\n"
        '[[package]]\nname = "torch"\nversion = "2.6.0+cu126"\n'
        "resolution-markers = [\"sys_platform != 'darwin'\"]",
        "cuda=12.6 torch=2.6.0",
    ),
    "pyproject": (
        '[project]\nname = "x"\nversion = "1.0"\nrequires-python = ">=3.10"\n'
        'dependencies = ["torch==2.6.0"]\n'
        '[dependency-groups]\neval = ["lm-eval==0.4.8", {include-group = "x"}]',
        "lm-eval=0.4.8 torch=2.6.0",
    ),
    "poetry": (
        '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = {version = "2.6.0"}\npeft = "^0.15"\n'
        '[tool.poetry.group.eval.dependencies]\nlm_eval = "==0.4.8"',
        "lm-eval=0.4.8 torch=2.6.0",
    ),
    "cpu report": ("PyTorch version: 2.6.0\nCUDA used to build PyTorch: None", "torch=2.6.0"),
    "two blocks": (
        "```python\nimport torch\nx=1\n```\nWith transformers 4.1:\n```\ntorch==2.6.0\n```\n"
        "- `transformers` version: 4.51.3\n- CUDA version: 11.8",
        "torch=2.6.0 transformers=4.51.3",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms(form):
    text, expected = FORMS[form]
    assert parse(text).versions == dict(pin.split("=") for pin in expected.split())


def test_a_range_is_not_a_pin():
    listing = parse("torch==2.6.*\ntransformers>=4.50\npeft\ntorchtune @ git+https://example.org/t@v0.6.1")
    assert listing.versions == {}
    assert listing.ranges == {"torch": "==2.6.*", "transformers": ">=4.50", "peft": "", "torchtune": ""}


@pytest.mark.parametrize("name", ["unsloth", "vllm", "trl"])
def test_one_bare_name_of_the_field_is_a_requirement(name):
    assert parse(name).ranges == {name: ""}


def test_poetry_ranges_are_translated():
    listing = parse('[tool.poetry.dependencies]\npeft = "^0.15.1"\ntorch = "~2.6"')
    assert {name: set(r.split(",")) for name, r in listing.ranges.items()} == {
        "peft": {">=0.15.1", "<0.16"},
        "torch": {">=2.6", "<2.7"},
    }


def test_two_versions_of_a_package_pin_neither():
    listing = parse("Before:\n```\ntorch==2.5.1\n```\nAfter:\n```\ntorch==2.6.0\n```")
    assert "torch" not in listing.versions
    assert "2.5.1 and 2.6.0" in listing.notes[0]


def test_includes_may_form_a_cycle_and_constraints_add_no_package(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a.txt").write_text("-r sub/Base.txt\n-c pins.txt\ntransformers>=4")
    (tmp_path / "sub/Base.txt").write_text("-r ../a.txt\ntorch==2.6.0")
    (tmp_path / "pins.txt").write_text("transformers==4.51.3\ntorchtune==0.6.1")
    assert read_environment(tmp_path / "a.txt").versions == {"torch": "2.6.0", "transformers": "4.51.3"}


def test_our_own_lock_is_complete_and_gives_python_and_build():
    lock = Lock.of([Pin("torch", "2.6.0+cpu", ("00",))], python="3.12", platform="linux", build="cpu")
    listing = parse(lock.text)
    assert (listing.versions, listing.complete) == ({"python": "3.12", "torch": "2.6.0"}, True)
    assert listing.build == "cpu"


def test_only_a_list_of_everything_is_complete():
    assert not parse("torch==2.6.0\ntransformers==4.51.3").complete
    assert parse("filelock==3.1\nmarkupsafe==3.0\nmpmath==1.3\ntorch==2.6.0").complete
    assert not read_environment(SAMPLES / "01-collect-env.md").complete


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no packages"),
        ("Notes\n\nWe used torch 2.6.0 last year.\nThanks", "no packages"),
        ('{"version": 3}', "no packages"),
        ('[{"name": "torch", "version": "2.6', "not valid JSON"),
        ('[[package]]\nname = "torch\n', "line 2"),
        ("dependencies:\n  - [a\n", "not valid YAML"),
        ("-r gone.txt", "gone.txt"),
    ],
)
def test_bad_files_are_named_with_the_cause(text, complaint, tmp_path):
    (tmp_path / "mine").write_text(text)
    with pytest.raises(InputError, match=f"mine.*{complaint}"):
        read_environment(tmp_path / "mine")


def test_standard_input_is_read_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("torch==2.6.0".encode("utf-16"))))
    assert read_environment(Path("-")).versions == {"torch": "2.6.0"}
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"torch==2.6.0")))
    monkeypatch.setattr(reader, "LIMIT", 5)
    with pytest.raises(InputError, match="limit"):
        read_environment(Path("-"))


def test_an_interpreter_lists_what_it_would_import(tmp_path, monkeypatch):
    for entry in ("a/torch-2.6.0+cu126.dist-info", "b/torch-2.0.1.dist-info", "b/lm_eval.egg-info"):
        (tmp_path / entry).mkdir(parents=True)
    (tmp_path / "b/lm_eval.egg-info/PKG-INFO").write_text("Name: lm_eval\nVersion: 0.4.8\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'a'}:{tmp_path / 'b'}")
    versions = current_environment(sys.executable).versions
    assert (versions["torch"], versions["cuda"], versions["lm-eval"]) == ("2.6.0", "12.6", "0.4.8")
    assert current_environment().versions["pytest"] == pytest.__version__


def test_a_package_that_a_uv_lock_needs_only_on_windows_is_absent():
    registry = 'source = { registry = "https://example.org/simple" }\n'

    def package(name, more=""):
        return f'[[package]]\nname = "{name}"\nversion = "1.0.0"\n{more}\n' + registry * (
            "source" not in more
        )

    needs = """{ name = "torch" }, { name = "torchao", marker = "sys_platform == 'win32'" }"""
    root = f'source = {{ virtual = "." }}\ndependencies = [{needs}]\n'
    root += '[package.dev-dependencies]\ndev = [{ name = "peft" }]'
    text = package("app", root) + package("torchao", 'dependencies = [{ name = "trl" }]')
    listing = parse(
        f"version = 1\nrequires-python = '>=3.9'\n{text}{''.join(map(package, ('torch', 'peft', 'trl')))}"
    )
    assert listing.versions.keys() == {"torch", "peft"}

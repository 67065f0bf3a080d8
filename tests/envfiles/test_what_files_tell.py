"""What a listing carries besides versions: checkouts, extras, overrides, labels, and what could not be read."""

import json
import sys

import pytest

from compat.envfiles.reader import current_environment, parse_environment, read_environment
from compat.errors import InputError

GIT = "https://example.org/huggingface/transformers.git"
PROJECT = '[project]\nname = "ours"\n'
SETUP = "from setuptools import setup\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="file", **others):
        for path, content in {name: text, **{n.replace("_", "."): t for n, t in others.items()}}.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_text(content)
        return read_environment(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f"transformers @ git+{GIT}@v4.51.3", "commit"),
        (f"git+{GIT}@v4.51.3", "commit"),
        (f"transformers==4.51.3\n-e git+{GIT}@feature/x#egg=transformers", "commit"),
        ("git+ssh://git@example.org/huggingface/Transformers", "commit"),
        ("https://example.org/huggingface/transformers/archive/refs/tags/v4.51.3.zip", "archive"),
        ("-e ../transformers", "folder"),
        ("transformers @ file:///src/fork", "folder"),
        (f"FROM x\nRUN pip install git+{GIT}@$REF && pip install 'transformers>=4'", "commit"),
        (f"dependencies:\n- pip:\n  - git+{GIT}", "commit"),
        (f'{SETUP}setup(install_requires=["transformers @ git+{GIT}"])', "commit"),
        (
            f'{PROJECT}dependencies = ["transformers==4.51.3"]\n[tool.uv.sources]\ntransformers.git = "{GIT}"',
            "commit",
        ),
        ('[tool.poetry.dependencies]\ntransformers = { path = "../fork" }', "folder"),
        (f'[[package]]\nname = "transformers"\nversion = "4.51.3"\nsource.git = "{GIT}#00"', "commit"),
        (
            f'[[packages]]\nname = "transformers"\nversion = "4.51.3"\nvcs = {{ url = "{GIT}", commit-id = "00" }}',
            "commit",
        ),
        (
            json.dumps({"_meta": {}, "default": {"transformers": {"git": GIT}, "a": {"version": "==1"}}}),
            "commit",
        ),
    ],
)
def test_a_checkout_is_no_release(read, text, kind):
    listing = read(text if text[0] in "[{Fdf" else f"torch==2.6.0\n{text}")
    assert listing.unreleased == {"transformers": kind} and listing.ranges["transformers"] == ""
    assert "transformers" not in listing.versions and not listing.unread


def test_an_interpreter_tells_a_checkout_from_a_release(tmp_path, monkeypatch):
    for name, record in {"trl": {"vcs_info": {}}, "peft": {"dir_info": {}}}.items():
        (info := tmp_path / f"{name}-0.15.2.dist-info").mkdir()
        (info / "direct_url.json").write_text(json.dumps(record))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    listing = current_environment(sys.executable)
    assert (listing.unreleased["trl"], listing.versions["peft"]) == ("commit", "0.15.2")


@pytest.mark.parametrize(
    "text",
    [
        "TRL[VLLM, peft]==0.18.0",
        f'{PROJECT}dependencies = ["trl[vllm]==0.18.0", "trl[peft]"]',
        '[tool.poetry.dependencies]\ntrl = { version = "0.18.0", extras = ["peft", "vllm"] }',
        "FROM x\nRUN pip install 'trl[peft]==0.18.0'\nRUN pip install 'trl[vllm]'",
        'version = 1\nrequires-python = ">=3.9"\n[[package]]\nname = "ours"\nversion = "1"\nsource.virtual = "."\n'
        'dependencies = [{ name = "trl", extra = ["peft", "vllm"] }]\n'
        '[[package]]\nname = "trl"\nversion = "0.18.0"\nsource.registry = "https://example.org/simple"',
    ],
)
def test_extras_are_kept(read, text):
    listing = read(text)
    assert (listing.versions, listing.extras) == ({"trl": "0.18.0"}, {"trl": ("peft", "vllm")})


def test_uvs_overrides_replace_its_constraints_narrow_and_its_exclusions_remove(read):
    listing = read(
        f'{PROJECT}dependencies = ["torch>=2", "peft==0.15.2", "trl", "vllm", "ray"]\n[tool.uv]\n'
        'override-dependencies = ["peft==0.18.0", "vllm; sys_platform == \'never\'"]\n'
        'constraint-dependencies = ["torch==2.6.0", "trl<0.20"]\nexclude-dependencies = ["ray"]\n'
        'sources.torch.index = "pt"\nindex = [{ name = "pt", url = "https://example.org/whl/cu118" }]'
    )
    assert listing.versions == {"torch": "2.6.0", "cuda": "11.8", "peft": "0.18.0"}
    assert (listing.ranges, listing.overridden) == ({"trl": "<0.20"}, {"peft"})


@pytest.mark.parametrize(
    "more",
    [
        '[tool.setuptools.dynamic]\ndependencies = { file = ["reqs.txt"] }',
        '[tool.hatch.metadata.hooks.requirements_txt]\nfiles = ["reqs.txt"]',
        "",
    ],
)
def test_dynamic_dependencies_are_read_from_their_file_or_else_said_to_be_missing(read, more):
    text = f'{PROJECT}dynamic = ["dependencies"]\noptional-dependencies.dev = ["pytest"]\n{more}'
    assert read(text).unread
    listing = read(text, reqs_txt="torch==2.6.0", setup_py=f'{SETUP}setup(install_requires=open("reqs.txt"))')
    assert (listing.versions, listing.unread) == ({"torch": "2.6.0"}, ())


def test_a_dockerfile_finds_its_context_one_folder_up(read):
    text = "FROM x\nRUN pip install torch==2.10.0\nCOPY reqs.txt /tmp/\nRUN pip install -r /tmp/reqs.txt"
    assert "reqs.txt" in read(text, "docker/Dockerfile").unread[0]
    listing = read(text, "docker/Dockerfile", reqs_txt="peft==0.18.1")
    assert (listing.versions, listing.unread) == ({"torch": "2.10.0", "peft": "0.18.1"}, ())


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.6.0\n-r more.txt",
        "torch==2.6.0\n-c https://example.org/limits.txt",
        "torch==2.6.0\n-e .[train]",
        "FROM x\nRUN pip install torch==2.6.0 . && bash install.sh",
        f'{SETUP}setup(install_requires=["torch==2.6.0", *find()])',
    ],
)
def test_requirements_that_cannot_be_read_are_flagged(text):
    listing = parse_environment(text, "it")
    assert listing.versions == {"torch": "2.6.0"} and listing.unread and {*listing.unread} <= {*listing.notes}


def test_every_label_is_kept_and_nvidias_wheel_is_nccl(read):
    listing = read(
        "torch==2.11.0+cu129\nnvidia_nccl_cu12==2.21.5\n"
        "https://example.org/flash_attn-2.7.4%2Bcu12torch2.6-cp312-cp312-linux_x86_64.whl"
    )
    assert listing.labels == {"torch": "cu129", "flash-attn": "cu12torch2.6"}
    assert (listing.versions["nccl"], listing.versions["flash-attn"]) == ("2.21.5", "2.7.4")
    assert read("torch==2.6.0\nnvidia-nccl-cu13>=2.27").ranges["nccl"] == ">=2.27"


def test_a_marker_that_names_an_extra_must_hold_like_any_other(read):
    text = 'torch==2.2.2; sys_platform=="darwin" and extra=="mac"\ntorch==2.6.0'
    assert read(text).versions == {"torch": "2.6.0"}


def test_markers_are_read_for_the_projects_python(read, tmp_path):
    (tmp_path / ".python-version").write_text("3.10")
    listing = read('torch==2.6.0; python_version<"3.11"\ntorch==2.9.1; python_version>="3.11"')
    assert listing.versions == {"torch": "2.6.0"} and "Python 3.10" in listing.notes[0]


@pytest.mark.parametrize(
    ("loop", "names", "is_whole"),
    [
        ('    if x == "peft":\n        break\n    r.append(x)', {"torch"}, True),
        ("    r.append(x)\n    break", {"torch"}, True),
        ('    if x == "peft":\n        continue\n    r.append(x)', {"torch", "trl"}, True),
        ("    r.append(x)\n    if os.getenv(x):\n        break", {"torch"}, False),
    ],
)
def test_break_ends_a_loop_of_setup_py(read, loop, names, is_whole):
    listing = read(f'{SETUP}r = []\nfor x in ["torch", "peft", "trl"]:\n{loop}\nsetup(install_requires=r)')
    assert (listing.ranges.keys(), not listing.unread) == (names, is_whole)


@pytest.mark.parametrize(
    "pasted",
    [
        "GPU models and configuration: GPU 0: NVIDIA A100-SXM4-80GB\nNvidia driver version: 535.104.05",
        "| NVIDIA-SMI 535.104.05   Driver Version: 535.104.05   CUDA Version: 12.2 |\n"
        "|   0  NVIDIA A100-SXM4-80GB          On  | 00000000:07:00.0 Off |                    0 |",
    ],
)
def test_a_report_gives_its_card_and_driver(read, pasted):
    assert (read(pasted).driver, read(pasted).versions) == ("535.104.05", {})
    listing = read(f"PyTorch version: 2.6.0+cu118\n{pasted}")
    assert (listing.gpu, listing.driver) == ("NVIDIA A100-SXM4-80GB", "535.104.05")
    assert listing.versions == {"torch": "2.6.0", "cuda": "11.8"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        pytest.param("torch==2.6.0\n" * 100_001, "100,000 lines", id="lines"),
        pytest.param(f"{'a' * 10_000}==1.0\n" * 101, "1 MB of requirements", id="requirements"),
        pytest.param(f"FROM x\nRUN {'a ' * 300_000}", "Dockerfile of more than", id="program"),
        pytest.param('[[packages]]\nname = "a b"\nversion = "1"', "a b", id="name"),
    ],
)
def test_what_no_environment_needs_is_refused(read, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(text)

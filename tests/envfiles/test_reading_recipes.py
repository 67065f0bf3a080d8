"""setup.py, setup.cfg and Dockerfiles."""

import random
import subprocess
import sys
from contextlib import suppress

import pytest

from compat.envfiles.reader import parse_environment, read_environment
from compat.errors import InputError

IMPORT = "from setuptools import setup\n"
# Each case: the text; its pins, with a bare name for a package that is not pinned; words of its note.
SETUPS = {
    "built up": (
        'V: str = "2.6.0"\nbase = [f"torch=={V}"]\nbase += ["peft==%s" % "0.15.2"]\nbase.append("trl")\n'
        'def main():\n    setup(**dict(install_requires=[*base, "numpy=={}".format("2.2.4")]))\n'
        'if __name__ == "__main__":\n    main()',
        "torch=2.6.0 peft=0.15.2 numpy=2.2.4 trl",
        None,
    ),
    "a table by name": (
        '_deps = ["torch==2.6.0", "ray[tune]==2.9.0", "jax==0.4.1"]\n'
        'deps = {b: a for a, b in (re.findall(r"^((\\w+).*)", x)[0] for x in _deps)}\n'
        "def some(*names):\n    return [deps[name] for name in names]\n"
        'extras = {}\nextras["tune"] = some("ray[tune]")\n'
        'setup(install_requires=[deps["torch"]], extras_require=extras)',
        "torch=2.6.0 ray=2.9.0",
        None,
    ),
    "a file": (
        'setup(install_requires=(Path(__file__).parent / "requirements.txt").read_text().splitlines())',
        "torch=2.6.0 peft",
        None,
    ),
    "a file through a comprehension": (
        "def load(name):\n    with open(os.path.join(os.path.dirname(__file__), name)) as f:\n"
        '        return [x.strip() for x in f if x.strip() and not x.startswith(("#", "-"))]\n'
        'setup(install_requires=load("requirements.txt"))',
        "torch=2.6.0 peft",
        None,
    ),
    "a file through a loop": (
        'found = []\nfor line in open("requirements.txt"):\n    line = line.split("#")[0].strip()\n'
        '    if not line or line.startswith("-"):\n        continue\n    found.append(line)\n'
        "setup(install_requires=found)",
        "torch=2.6.0 peft",
        None,
    ),
    "a file that is filtered": (
        'setup(install_requires=["trl"] + [x for x in open("requirements.txt") if "torch" not in x])',
        "trl peft",
        None,
    ),
    "a line that is skipped": (
        'r = ["trl"]\nfor x in open("requirements.txt"):\n    if "torch" in x:\n        continue\n'
        "    r.append(x)\nsetup(install_requires=r)",
        "trl peft",
        None,
    ),
    "pins that are cut off": (
        'setup(install_requires=["trl", *(x.split("==")[0] for x in open("requirements.txt"))])',
        "trl torch peft",
        None,
    ),
    "a filter that is computed": (
        'setup(install_requires=["trl"] + [x for x in open("requirements.txt") if wanted(x)])',
        "trl",
        "Line 2",
    ),
    "a pin that may be removed": (
        'r = ["trl", "torch==2.6.0"]\ndef drop(of):\n    of.pop()\nif gpu():\n    drop(r)\nsetup(install_requires=r)',
        "trl",
        "Line 5",
    ),
    "an early return": (
        'def get():\n    r = ["trl"]\n    if cpu():\n        return r\n    r += ["vllm==0.8.5"]\n    return r\n'
        "setup(install_requires=get())",
        "trl",
        "Line 4",
    ),
    "a function that is defined under a condition": (
        'if gpu():\n    def get(): return ["torch==2.6.0"]\nelse:\n    def get(): return ["torch==2.1.0"]\n'
        'setup(install_requires=["trl", *get()])',
        "trl",
        "never run",
    ),
    "a set that grows": ('r = {"trl"}\nr.update(["peft"])\nsetup(install_requires=r)', "trl peft", None),
    "a pin that is discarded": (
        'r = {"torch==2.6.0"}\nr.discard("torch==2.6.0")\nsetup(install_requires=["trl", *r])',
        "trl",
        "Line 3",
    ),
    "a pin that is deleted": (
        'r = ["trl", "torch==2.6.0"]\ndel r[1]\nsetup(install_requires=r)',
        "trl",
        "Line 3",
    ),
    "a global that is set": (
        'r = ["torch==2.6.0"]\ndef old():\n    global r\n    r = ["torch==2.1.0"]\nold()\nsetup(install_requires=r)',
        "torch=2.1.0",
        None,
    ),
    "a match statement": (
        'r = ["trl", "torch==2.6.0"]\nmatch gpu():\n    case "a": r = ["trl"]\nsetup(install_requires=r)',
        "trl",
        "Line 3",
    ),
    "a list in the list": ('setup(install_requires=["trl", ["torch==2.6.0"]])', "trl", "no text"),
    "lines that are decoded and cleaned": (
        'lines = open("requirements.txt", "rb").read().decode("utf-8").splitlines()\n'
        'setup(install_requires=list(map(lambda x: x.replace("\\n", "").rsplit("#")[0], lines)))',
        "torch=2.6.0 peft",
        None,
    ),
    "a function that appends": (
        'def more(to):\n    to.append("torch==2.6.0")\nr = []\nmore(r)\nsetup(install_requires=r)',
        "torch=2.6.0",
        None,
    ),
    "a file that is missing": ('setup(install_requires=["trl", *open("gone.txt")])', "trl", "gone.txt"),
    "computed": ('setup(install_requires=["trl==0.17.0", "torch==" + newest()])', "trl=0.17.0", "never run"),
    "other arguments that are computed": (
        'setup(install_requires=["trl"], python_requires=oldest(), version=f"{v()}", **more())',
        "trl",
        None,
    ),
    "by the environment": (
        'r = ["trl==0.17.0"]\nif os.getenv("OLD"):\n    r.append("torch==2.1.0")\nsetup(install_requires=r)',
        "trl=0.17.0",
        "Line 3",
    ),
    "by the system": (
        'r = []\nif sys.platform == "darwin":\n    r.append("torch==2.2.2")\n'
        'else:\n    r.append("torch==2.6.0")\nsetup(install_requires=r)',
        "torch=2.6.0",
        None,
    ),
    "extras that disagree": (
        'setup(install_requires=["torch>=2"], '
        'extras_require={"npu": ["torch==2.4.0", "vllm==0.8.5"], "new": ["vllm>0.9"]})',
        "torch vllm",
        "vllm",
    ),
    "Markdown in a string": (
        'ABOUT = """\n```\ntorch==1.0.0\n```\n"""\nsetup(install_requires="torch==2.6.0")',
        "torch=2.6.0",
        None,
    ),
}
DOCKERFILES = {
    "PyTorch's image": (
        "ARG TAG=2.6.0-cuda12.4-cudnn9-devel\nFROM --platform=linux/amd64 pytorch/pytorch:${TAG}\n"
        "RUN pip install -q 'torch>=2' trl==0.17.0 > /dev/null 2>&1",
        "torch=2.6.0 cuda=12.4 trl=0.17.0",
        "base image",
    ),
    "another torch over the image's": (
        "FROM pytorch/pytorch:2.6.0-cuda12.4-cudnn9-devel\nRUN pip install torch==2.7.1",
        "torch=2.7.1",
        None,
    ),
    "a tag without a version": ("FROM nvcr.io/nvidia/pytorch:25.03-py3", "torch", "tag"),
    "a toolkit is not a build": (
        "FROM nvidia/cuda:12.1.1-devel-ubuntu22.04\nRUN python3.11 -m pip install torch==2.6.0",
        "python=3.11 torch=2.6.0",
        None,
    ),
    "variables": (
        'ARG TORCH=2.6.0\nFROM python:3.12-slim\nARG TORCH\nENV CUDA=12.6.3 MORE="peft==0.15.2 trl"\n'
        "RUN --mount=type=cache,target=/c SHORT=${CUDA%.*} && \\\n  # why\n\n"
        "  uv pip install --system torch==$TORCH $MORE numpy==${NUMPY:-2.2.4} \\\n"
        "  --index-url https://example.org/whl/cu${SHORT//./}",
        "python=3.12 torch=2.6.0 cuda=12.6 peft=0.15.2 numpy=2.2.4 trl",
        None,
    ),
    "an argument without a default": ("FROM x\nARG V\nRUN pip install torch==$V", "torch", "line 3"),
    "a command's output": ('FROM x\nRUN pip install "torch==$(cat v | cut -d" " -f1)"', "torch", "line 2"),
    "conditions": (
        'FROM x\nARG DS=false\nARG V=2.6.0\nRUN if [ "$DS" = true ]; then pip install deepspeed==0.16.4; '
        'elif [[ -n "$V" ]]; then pip install peft==0.15.2; else pip install peft==0.1.0; fi\n'
        "RUN [ ${#V} -gt 0 ] && S='torch=='$V || S=torch; pip install $S || pip install torch==1.0.0\n"
        "RUN case $TARGETARCH in arm64|x) pip install trl==0.1.0 ;; *) pip install trl==0.17.0 ;; esac",
        "peft=0.15.2 torch=2.6.0 trl=0.17.0",
        None,
    ),
    "a condition that cannot be told": (
        "FROM x\nRUN if nvidia-smi; then pip install torch==2.6.0; fi && pip install trl==0.17.0",
        "torch trl=0.17.0",
        "condition",
    ),
    "later steps win": (
        "FROM x\nRUN pip install torch==2.5.1 peft==0.15.2 trl==0.17.0 apex==0.1 transformers==4.51.3\n"
        'RUN ["pip", "install", "torch==2.6.0"]\nRUN bash -lc "pip install -qU peft" && pip uninstall -y apex\n'
        "RUN pip install git+https://example.org/hf/transformers.git@main\nRUN echo pip install trl==0.1.0",
        "torch=2.6.0 trl=0.17.0 peft transformers",
        None,
    ),
    "stages": (
        "FROM x AS docs\nRUN pip install torch==1.13.1 sphinx\nFROM x AS build\nRUN pip install torch==2.6.0\n"
        "FROM x AS base\nRUN pip install trl==0.17.0\nFROM base\n"
        "COPY --from=build /opt/venv /opt/venv\nCOPY --from=docs /html /html",
        "torch=2.6.0 trl=0.17.0",
        None,
    ),
    "a new environment": (
        "FROM pytorch/pytorch:2.6.0-cuda12.4-cudnn9-devel\nRUN uv venv -p 3.12 && uv pip install torch",
        "python=3.12 torch",
        "new environment",
    ),
    "conda": (
        "FROM x\nRUN conda create -y -n ft python=3.10 pytorch==2.1.1 pytorch-cuda=11.8 -c pytorch && "
        "conda run -n ft pip install peft==0.7.1",
        "python=3.10 torch=2.1.1 cuda=11.8 pytorch-cuda=11.8 peft=0.7.1",
        None,
    ),
    "here-documents": (
        "FROM x\nCOPY <<EOF /r.txt\ntrl==0.17.0\nEOF\nRUN <<EOF\nset -e\npip install -r /r.txt \\\n  peft\nEOF",
        "trl=0.17.0 peft",
        None,
    ),
    "a copied file": (
        "FROM x\nCOPY requirements.txt /tmp/r.txt\nRUN cd /tmp && pip install -r r.txt",
        "torch=2.6.0 peft",
        None,
    ),
    "a copied folder": (
        "FROM x\nWORKDIR /app\nCOPY . .\nRUN pip install torch -c requirements.txt -r gone.txt",
        "torch=2.6.0",
        "gone.txt",
    ),
    "the project alone": ("FROM x\nRUN pip install trl && pip install --no-deps -e .", "trl", None),
    "a file of another repository": (
        "FROM x\nRUN git clone https://example.org/a && cd a && pip install trl -r requirements.txt",
        "trl",
        "not copied",
    ),
}
CASES = {name: (IMPORT + text, *rest) for name, (text, *rest) in SETUPS.items()} | DOCKERFILES
CASES["setup.cfg with a file"] = (
    "[options]\ninstall_requires = file: requirements.txt",
    "torch=2.6.0 peft",
    None,
)
CASES["setup.cfg with quotes"] = ('[options]\ninstall_requires = "trl==0.17.0"', "trl", "not valid")


@pytest.mark.parametrize("case", CASES)
def test_what_can_be_told_is_read_and_the_rest_is_noted(case, tmp_path):
    text, expected, note = CASES[case]
    (tmp_path / "requirements.txt").write_text("torch==2.6.0\npeft\n")
    (tmp_path / "recipe").write_text(text)
    listing = read_environment(tmp_path / "recipe")
    assert {*(f"{n}={v}" for n, v in listing.versions.items()), *listing.ranges} == set(expected.split())
    assert note in " ".join(listing.notes) if note else not listing.notes
    assert not listing.complete


def test_a_setup_py_is_never_run(tmp_path):
    mark = tmp_path / "ran"
    text = f'{IMPORT}open({str(mark)!r}, "w").write("x")\nsetup(install_requires=["torch==2.6.0"])'
    assert parse_environment(text, "setup.py").versions == {"torch": "2.6.0"}
    assert not mark.exists()


def test_a_dockerfile_in_a_folder_finds_the_projects_lock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docker").mkdir()
    (tmp_path / "uv.lock").write_text('version = 1\n[[package]]\nname = "torch"\nversion = "2.6.0"')
    (tmp_path / "docker/Dockerfile").write_text("FROM x\nRUN --mount=source=uv.lock,target=uv.lock uv sync")
    assert read_environment(tmp_path / "docker/Dockerfile").versions == {"torch": "2.6.0"}


def test_a_login_in_a_url_reaches_no_note():
    url = "https://secret@example.org"
    text = f"FROM x\nRUN pip install trl -r {url}/r.txt?k=secret$K {url}/$W git+{url}/a.git 'b @ {url}/$B'"
    assert "secret" not in repr(parse_environment(text, "Dockerfile"))


def test_a_log_that_quotes_a_setup_py_is_still_read():
    text = 'File "setup.py", line 1\n    from setuptools import setup\nImportError: no\n\ntorch==2.6.0'
    assert parse_environment(text, "log").versions == {"torch": "2.6.0"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"{IMPORT}setup(install_requires=[", "line 2: not valid Python"),
        (f"{IMPORT}setup(install_requires=find())", "Line 2 of setup.py computes"),
        (f"{IMPORT}r = ['a']\nfor x in '{'x' * 40}':\n    r += r", "computes too much"),
        ("FROM x\nCOPY . .\nRUN pip install -r r.txt", "r.txt was not read"),
        ("FROM x AS a\nRUN pip install torch\nFROM y", "last stage"),
    ],
)
def test_a_file_that_tells_nothing_says_why(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_environment(text, "it")


def test_damaged_files_are_read_or_refused_without_a_crash():
    chance = random.Random(0)
    texts = [text for text, *_ in CASES.values()]
    for _ in range(500):
        text, other = chance.choice(texts), chance.choice(texts)
        cut, start = chance.randrange(len(text)), chance.randrange(len(other))
        with suppress(InputError):
            damaged = (
                text[:cut] + other[start : start + chance.randrange(6)] + text[cut + chance.randrange(6) :]
            )
            assert not parse_environment(damaged, "it").complete


def test_other_formats_do_not_import_these_readers():
    program = (
        "import sys; from compat.envfiles.reader import parse_environment as parse; "
        "parse('torch==2.6.0', 'it'); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"compat.envfiles.dockerfile", "compat.envfiles.setup_files"} & {*loaded.split()}

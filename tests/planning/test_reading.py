from dataclasses import replace

import pytest
from packaging.version import Version

from compat.errors import InputError
from compat.planning import forms
from compat.planning.reader import read_matrix

CLEAN = """as-of = 2025-04-15
checks = ["imports"]
[axes]
torch = ["2.6.0", "2.10"]
lm-eval = ["latest", "none"]
[[check]]
name = "ours"
command = "python train.py --name 'a\xa0b'"
"""
RELEASES = ["2.1.0", "2.1.2", "2.9.0", "2.9.1", "2.9.1.1", "2.10.0", "2.11.0rc1", "3.0.0"]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "m.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_matrix(path)

    return read


@pytest.mark.parametrize(
    ("written", "chosen"),
    [
        ("2.10", ["2.10.0"]),
        ('"2.10"', ["2.10.0"]),
        ("2.1", ["2.1.2"]),
        ("2", ["2.10.0"]),
        ('"2.9.*"', ["2.9.1.1"]),
        ('"2.9.x"', ["2.9.1.1"]),
        ('"2.9.1"', ["2.9.1"]),
        ('"2.9.1.*"', ["2.9.1.1"]),
        ('"==2.9.1.*"', ["2.9.1.1"]),
        ('"== 2.9.0"', ["2.9.0"]),
        ('"===2.9.0"', ["2.9.0"]),
        ('"==2.9"', ["2.9"]),
        ('"v2.9.0"', ["2.9.0"]),
        ('"2.11.0RC1"', ["2.11.0rc1"]),
        ('">=2.1, <3"', ["2.1.2", "2.9.1.1", "2.10.0"]),
        ('"~=2.9"', ["2.9.1.1", "2.10.0"]),
        ('"Latest"', ["3.0.0"]),
        ('"none"', ["none"]),
    ],
)
def test_every_version_form(read, written, chosen):
    (value,) = read(f"[axes]\ntorch = [{written}]").axes["torch"]
    exact = forms.exact("torch", value)
    assert ([exact] if exact else forms.choose(value, map(Version, RELEASES))) == chosen


def test_python_cuda_and_nccl_have_forms_of_their_own(read):
    axes = read('[axes]\npython = [3.10, "3.12.1"]\ncuda = [12.6, "cu126", "CPU"]\nnccl = "default"').axes
    assert axes == {"python": ("3.10", "3.12"), "cuda": ("12.6", "cpu"), "nccl": ("default",)}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("[axes]", "\n\n[Axes]").replace("lm-eval", "LM_Eval").replace("as-of", "As_Of"),
        f"Our matrix\n==========\n\n{CLEAN}",
        f"Checks for the team\nNotes: draft\nMatrix 2\nSaved: 2024-10-01\n{CLEAN}",
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        f"```toml\n{CLEAN}```\n",
        CLEAN.replace(" = ", "\xa0=\xa0"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved) == read(CLEAN)
    assert read(saved).check[0].command == ("python", "train.py", "--name", "a\xa0b")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('ranks = [1]\nstratgy = "full"', 'line 2: stratgy: unknown key. Did you mean "strategy"'),
        ('checks = ["finetuning"]', 'line 1: checks: .*Did you mean "finetune"'),
        ("[axes]\ntorch = 2.6.0", "line 2: not valid TOML.*quotes"),
        ('# torch = 1\n[axes]\n\ntorch = ["newest"]', 'line 4: axes.torch: "newest" is not a version'),
        ('[axes]\ntorch = ["2.6.0+cu126"]', "line 2: .*cuda axis"),
        ('[axes]\ntorch = ["==2.6+cu126"]', "line 2: .*cuda axis"),
        ("[axes]\ntorch = []", "line 2: axes.torch: is empty"),
        ('[axes]\ntorch = "2.6"\nranks = [1]', "line 3: .*Move it above"),
        ('[axes]\npython = ["3.8"]', "line 2: .*from 3.9"),
        ('[axes]\ncuda = ["12"]', "line 2: .*not a CUDA build"),
        ('[axes]\nlm-eval = "1"\nlm_eval = "2"', "given twice"),
        ('[axes]\ntorch = "2"\n[[exclude]]\ntorhc = "2"', 'line 4: .*Did you mean "torch"'),
        ('[axes]\ntorch = "2"\n[[exclude]]', "line 3: .*every stack"),
        ('[[include]]\ntorch = "2"\n[[include]]\ntorch = "x"', "line 4: include.torch"),
        ('[[include]]\ntorch = "2"\nrequierd = true', 'line 3: .*Did you mean "required"'),
        ('[[include]]\ntorch = "2"\nasof = 2025-01-01', 'line 3: .*Did you mean "as-of"'),
        ('as-of = "01/02/2025"', "line 1: .*not a date"),
        ("ranks = [1, 9]", "line 1: .*from 1 to 8"),
        ('extra = ["--index-url x"]', "line 1: .*not a requirement"),
        ('[[check]]\nname = "x"', "line 1: .*needs a command"),
        ('[[check]]\nname = "eval"\ncommand = ["x"]', "is taken"),
        ('[[check]]\nname = "x"\ncommand = ["x"]\ninputs = ["gone.py"]', "line 4: .*does not exist"),
        ('[sources]\nfind-links = ["gone"]', "line 2: .*does not exist"),
        ("asof: 2024-10-01\n[axes]", 'line 1: .*Write as-of = "2024-10-01"'),
        ("As of 2024-10-01\n[axes]", 'line 1: .*Write as-of = "2024-10-01"'),
        ("Our matrix\nrank 8\n[axes]", "line 2: .*Write ranks = 8"),
        ("ranks: 1, 2  # both\n[axes]", r"line 1: .*Write ranks = \[1, 2\]"),
        ("stratgy pairwise\n[axes]", 'line 1: .*Write strategy = "pairwise"'),
        ("torch 2.6.0\n[axes]", 'line 1: .*Write torch = "2.6.0" under'),
        ("a" + ".a" * 40_000 + "=1", "line 1: .*nested too deeply"),
        ("\n[" + '"a" . ' * 40_000 + "a]", "line 2: .*nested too deeply"),
        ("", "holds no matrix"),
        ("extra = " + "[" * 5000, "nested too deeply"),
        ("#" * 1_000_001, "larger than the limit of 1 MB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_refused_with_its_line_and_the_fix(read, text, complaint):
    with pytest.raises(InputError, match=rf"m\.toml.*{complaint}"):
        read(text)


@pytest.mark.parametrize(
    "line",
    [
        'index = "https://me:hunter/2@example.org/simple"',
        'index = "me:hunter2@example.org/simple"',
        "index = https://me:hunter/2@example.org/simple",
        "index = https://me:hunter'2@example.org/simple",
    ],
)
def test_a_complaint_holds_no_password(read, line):
    with pytest.raises(InputError, match="line 2") as refusal:
        read(f"[sources]\n{line}")
    assert "hunter" not in str(refusal.value)


def test_paths_are_relative_to_the_file(read, tmp_path):
    (tmp_path / "wheels").mkdir()
    sources = read('[sources]\nfind-links = "wheels"').sources
    assert sources == replace(sources, find_links=((tmp_path / "wheels").as_uri(),))

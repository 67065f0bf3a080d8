"""`usage` on a toy library that changes. Running each script in earnest shows that the expectations are right."""

import json
import subprocess
import sys
import textwrap

import pytest

from compat.checks.common.sides import Side
from compat.checks.usage.uses import GUARDED, IN_NEITHER
from compat.running.usage.collection import collect_uses
from tests.checks.launch import launch

SHARED = """
import dataclasses, functools
def renamed(old, new):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            if old in kwargs:
                kwargs[new] = kwargs.pop(old)
            return function(*args, **kwargs)
        return wrapper
    return decorate
def drop_legacy(kwargs):
    kwargs.pop("legacy", None)
class cuda:
    is_available = lambda: True
"""
SUBCLASSES = """
class Child(Trainer):
    def __init__(self, extra=0, **kwargs):
        super().__init__(**kwargs)
class Tolerant(Trainer):
    def __init__(self, **kwargs):
        kwargs.pop("callback", None)
        super().__init__(**kwargs)
def make(**options):
    return Trainer(**options)
"""
OLD = """
__version__ = "1.0"
def gone(): ...
@dataclasses.dataclass
class Arguments:
    rate: float = 0
    warmup: float = 0
class Trainer:
    @renamed("tokenizer", "processor")
    def __init__(self, processor=None, callback=None, data=None):
        self.state, self.history = {}, []
    def train(self, resume=None, trial=None): ...
    def push(self): ...
def download(legacy=None): ...
def swallow(flag=None): ...
class Dynamic:
    size = 1
Settings = Dynamic
"""
NEW = """
__version__ = "2.0"
@dataclasses.dataclass
class Arguments:
    rate: float = 0
class Trainer:
    @renamed("data", "dataset")
    def __init__(self, processor=None, dataset=None):
        self.state = {}
        setattr(Arguments(), 'seen', processor and processor.history)
    def train(self, resume=None): ...
def _download(): ...
def download(**kwargs):
    drop_legacy(kwargs)
    return _download(**kwargs)
def swallow(**kwargs): ...
class Dynamic:
    def __getattr__(self, name): return 1
class Settings:
    def __init__(self):
        for name in ['size']:
            setattr(self, name, 1)
"""
FILES = {
    "old": {
        "lib/__init__.py": SHARED + OLD + SUBCLASSES,
        "lib/extra.py": "",
        "lib/fragile.py": "",
        "kernels.py": "def fuse(): ...",
    },
    "new": {
        "lib/__init__.py": SHARED + NEW + SUBCLASSES,
        "lib/fragile.py": "import absent",
        "kernels.py": "raise RuntimeError('Found no NVIDIA driver on your system')",
    },
}
WARMUP = "passes warmup, which Arguments no longer takes"
CALLBACK = "passes callback, which Trainer no longer takes"
# A script, and what is said of it. The line is that of the #.
BROKEN = [
    ("from lib import gone as g #", "imports gone, which lib no longer has"),
    ("import lib.extra #", "imports lib.extra, which the stack no longer has"),
    ("from lib import extra #", "imports extra, which lib no longer has"),
    (
        "import lib.fragile #",
        "imports lib.fragile, which no longer loads (ModuleNotFoundError: No module named 'absent')",
    ),
    ("import lib as L\nL.gone() #", "uses gone, which lib no longer has"),
    ("from lib import *\ngone() #", "uses gone, which lib no longer has"),
    ("A = lib.Arguments\nA(\n rate=1,\n warmup=1, #\n)", WARMUP),
    ("t = lib.Trainer()\nt.train(resume=1, trial=1) #", "passes trial, which Trainer.train no longer takes"),
    ("lib.Trainer().push() #", "uses push, which Trainer no longer has"),
    ("t = lib.Trainer()\nt.state\nt.history #", "uses history, which Trainer no longer has"),
    ("a = lib.Arguments()\na.warmup #", "uses warmup, which Arguments no longer has"),
    ("lib.Trainer(tokenizer=1, data=1) #", "passes tokenizer, which Trainer no longer takes"),
    ("lib.Child(extra=1, callback=1) #", "passes callback, which Child no longer takes"),
    ("lib.make(callback=1) #", "passes callback, which lib.make no longer takes"),
    ("o = {'rate': 1,\n 'warmup': 1} #\nlib.Arguments(**o)", WARMUP),
    ("o = dict(rate=1)\no['warmup'] = 1 #\nlib.Arguments(**o)", WARMUP),
    ("import functools\nfunctools.partial(lib.Arguments, warmup=1)() #", WARMUP),
    ("def f(own=0, **k):\n return lib.Arguments(**k)\nf(own=1, warmup=1) #", WARMUP),
    ("class T(lib.Trainer):\n def __init__(self):\n  super().__init__(callback=1) #\nT()", CALLBACK),
    ("class T(lib.Trainer): ...\nT(callback=1) #", CALLBACK),
    ("class T(lib.Trainer):\n def __init__(self, **k):\n  super().__init__(**k)\nT(callback=1) #", CALLBACK),
    (
        "class T(lib.Trainer):\n def f(self):\n  self.push() #\nT().f()",
        "uses push, which Trainer no longer has",
    ),
    (
        "from dataclasses import dataclass\n@dataclass\nclass A(lib.Arguments):\n own: int = 0\nA(own=1, warmup=1) #",
        WARMUP,
    ),
    ("class J:\n def __init__(self):\n  self.a = lib.Arguments\n  self.a(warmup=1) #\nJ()", WARMUP),
    ("from helpers import Exported\nExported(warmup=1) #", WARMUP),
    ("from helpers import Mine\nMine(callback=1) #", CALLBACK),
    ("def main():\n lib.Arguments(warmup=1) #\ntry:\n main()\nexcept Exception:\n raise", WARMUP),
    ("if lib.__version__ < '1':\n raise RuntimeError\nlib.Arguments(warmup=1) #", WARMUP),
    (
        "try:\n from lib import gone #\nexcept ImportError as e:\n raise ImportError('install lib') from e",
        "imports gone, which lib no longer has",
    ),
    ("try:\n lib.Arguments(warmup=1) #\nexcept RuntimeError:\n print('out of memory?')\n raise", WARMUP),
    (
        "device = 'cuda' if lib.cuda.is_available() else 'cpu'\nif device == 'cuda':\n lib.Arguments(warmup=1) #",
        WARMUP,
    ),
    ("def f():\n if not lib.cuda.is_available():\n  return\n lib.Arguments(warmup=1) #\nf()", WARMUP),
    (
        "def main():\n try:\n  lib.Arguments(warmup=1) #\n except Exception:\n  return 1\nassert not main()",
        WARMUP,
    ),
    (
        "try:\n lib.Arguments(warmup=1) #\nexcept RuntimeError as e:\n if 'memory' not in str(e):\n  raise",
        WARMUP,
    ),
    (
        "def f():\n try:\n  open('helpers.py')\n except Exception:\n  return\n lib.Arguments(warmup=1) #\nf()",
        WARMUP,
    ),
    (
        "def run():\n lib.Arguments(warmup=1) #\nok = 1\nif __name__ == '__main__':\n try:\n  run()\n"
        " except Exception:\n  ok = 0\nassert ok",
        WARMUP,
    ),
    (
        "import argparse\na = argparse.ArgumentParser().parse_args([])\na.version = a.train = 1\n"
        "if a.version and not getattr(a, 'dry', 0):\n lib.Trainer().train(trial=1) #",
        "passes trial, which Trainer.train no longer takes",
    ),
    ("import logging\no = {'warmup': 1} #\nlogging.info('%s', o)\nlib.Arguments(**o)", WARMUP),
]
STILL_WORKING = [
    "if False:\n lib.gone()",
    "def make(legacy):\n if legacy:\n  lib.gone()\nmake(lib.__version__ < '2')",
    "try:\n lib.gone()\nexcept Exception:\n pass",
    "def f():\n try:\n  lib.Arguments(warmup=1)\n except TypeError as e:\n  if e.args:\n   return\n  raise\nf()",
    "lib.Tolerant(callback=1)\nlib.download(legacy=1)\nlib.swallow(flag=1)\nlib.Dynamic().size\nlib.Settings().size",
    "try:\n from lib import gone\nexcept ImportError:\n gone = None\nif gone:\n gone()",
    "try:\n lib.Arguments(warmup=1)\nexcept TypeError:\n lib.Arguments()",
    "import contextlib\nwith contextlib.suppress(AttributeError):\n lib.gone()",
    "if lib.__version__ < '2':\n lib.gone()",
    "major, _ = lib.__version__.split('.')\nOLD = major == '1'\nx = lib.gone() if OLD else None",
    "hasattr(lib, 'gone') and lib.gone()",
    "from helpers import MODERN\nif not MODERN:\n lib.gone()",
    "import helpers\nif helpers.before_two():\n lib.gone()",
    "def f():\n if lib.__version__ >= '2':\n  return\n lib.gone()\nf()",
    "def old_way():\n lib.gone()\nif lib.__version__ < '2':\n old_way()",
    "if lib.__version__ < '2':\n import legacy",
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n from lib import gone",
    "o = {}\nif lib.__version__ < '2':\n o['warmup'] = 1\nlib.Arguments(**o)",
    "o = {'warmup': 1}\nif lib.__version__ >= '2':\n o['rate'] = o.pop('warmup')\nlib.Arguments(**o)",
    "o = {'warmup': 1}\ndef clean(d):\n d.clear()\nclean(o)\nlib.Arguments(**o)",
    "def f(**k):\n k.pop('warmup')\n return lib.Arguments(**k)\nf(warmup=1)",
    "class T(lib.Trainer):\n def __init__(self, callback): ...\n def push(self): ...\nT(callback=1).push()",
    "from dataclasses import dataclass\n@dataclass\nclass A(lib.Arguments):\n warmup: int = 0\nA(warmup=1).warmup",
    "class T(lib.Trainer):\n def f(self):\n  self.history\nclass U(T):\n history = 1\nU().f()",
    "from lib import Arguments\ndef f(Arguments):\n Arguments(warmup=1)\nf(dict)",
    "from lib import Arguments\nArguments = dict\nArguments(warmup=1)",
]
HELPERS = """
import lib
from lib import Arguments as Exported
MODERN = lib.__version__ >= "2"
def before_two():
    return not MODERN
class Mine(lib.Trainer): ...
"""
RUN_EACH = """
import pathlib, runpy, sys
sys.path.insert(0, "")
for script in sorted(pathlib.Path().glob("case*.py")):
    try:
        runpy.run_path(str(script), run_name="__main__")
    except Exception:
        print(script)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return folder


@pytest.fixture
def check(tmp_path):
    """Runs the base's side, and gives the ending of the candidate's."""

    def run(files):
        uses = collect_uses(write(tmp_path / "project", files)).to_json()
        left = tmp_path / "old-run" / "scratch" / "left"
        for name, side in {"old": Side("base"), "new": Side("candidate", left)}.items():
            library = write(tmp_path / name, FILES[name])
            before = f"import sys; sys.path.append({str(library)!r}); open('uses.json', 'w').write({uses!r})"
            variables = {"COMPAT_SIDE": side.to_json()}
            ending = launch(sys.executable, tmp_path / f"{name}-run", "usage", before=before, env=variables)
        return ending

    return run


def test_it_finds_what_breaks_and_nothing_else(check, tmp_path):
    scripts = [script for script, _ in BROKEN] + STILL_WORKING
    files = {f"case{number:02}.py": f"import lib\n{script}\n" for number, script in enumerate(scripts)}
    ending = check(files | {"helpers.py": HELPERS, "legacy.py": "from lib import gone"})

    def really_failing(library):
        variables = {"PYTHONPATH": str(tmp_path / library)}
        command = [sys.executable, "-c", RUN_EACH]
        return subprocess.check_output(command, cwd=tmp_path / "project", env=variables, text=True).split()

    assert (really_failing("old"), really_failing("new")) == ([], list(files)[: len(BROKEN)])
    expected = [
        f"{name}:{files[name].partition('#')[0].count(chr(10)) + 1} {words}"
        for name, (_, words) in zip(files, BROKEN, strict=False)
    ]
    assert [line for line in ending.log.splitlines() if ".py:" in line.partition(" ")[0]] == expected
    assert ending.of("failed")[0]["reason"] == "; ".join([*expected[:3], f"and {len(expected) - 3} more"])
    notes = [note["text"] for note in ending.of("note")]
    assert [note for note in notes if not note.endswith(GUARDED)] == expected[3:]


def test_what_may_be_guarded_is_a_note_and_what_never_runs_is_nothing(check):
    code = "import lib\nif lib.__version__ >= '1':\n lib.gone()\nif TYPE_CHECKING:\n lib.gone\nlib.never"
    ending = check({"a.py": code})
    assert ending.code == 0, ending.log
    assert [note["text"] for note in ending.of("note")] == [
        "a.py:3 uses gone, which lib no longer has" + GUARDED,
        "a.py:6 uses never, which lib does not have" + IN_NEITHER,
    ]


def test_a_package_that_needs_a_gpu_and_a_file_that_does_not_parse_are_notes(check):
    ending = check({"a.py": "import lib, kernels\nkernels.fuse()", "b.py": "from lib import gone\nprint 1"})
    assert ending.code == 0, ending.log
    assert [note["text"].rpartition(": ")[2] for note in ending.of("note")] == ["b.py", "kernels"]


def places(folder, files):
    return [use.place for use in collect_uses(write(folder, files)).uses if not use.is_guarded]


def test_only_the_projects_own_code_is_read(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    others = ("env", "conda", "third_party/x", "pkg/_vendor", ".tox", "build/lib", "wandb/run", "submodule")
    marks = ("env/pyvenv.cfg", "conda/conda-meta/history", "submodule/.git")
    files = {f"{folder}/code.py": "import lib" for folder in (*others, "pkg", "pkg/build")}
    files |= dict.fromkeys([*marks, "pkg/build/__init__.py"], "") | {".gitignore": "wandb/"}
    assert places(tmp_path, files) == ["pkg/build/code.py:1", "pkg/code.py:1"]


def test_the_projects_modules_are_not_the_stacks(tmp_path):
    files = {
        "src/mine/__init__.py": "from . import datasets\nfrom .datasets import thing",
        "src/mine/datasets.py": "import datasets",  # the library: an import in a package is absolute
        "scripts/run.py": "import mine.datasets, tools, wandb, os.path\nfrom scripts import tools\ntools.f(x=1)",
        "scripts/tools.py": "",
        "wandb/export.py": "",
    }
    assert [use.path for use in collect_uses(write(tmp_path, files)).uses] == [("wandb",), ("datasets",)]


def test_a_name_that_the_project_patches_in_is_not_looked_up(tmp_path):
    files = {
        "shim.py": "import lib\nlib.gone = print",
        "a.py": "import shim\nfrom lib import gone\ngone(x=1)",
    }
    assert {use.path for use in collect_uses(write(tmp_path, files)).uses} == {("lib",)}


def test_a_handler_that_skips_the_test_guards_its_code(tmp_path):
    code = "try:\n import lib\nexcept ImportError:\n raise SkipTest('no lib')"
    assert places(tmp_path, {"test_a.py": code}) == []


def test_notebooks_are_read_cell_by_cell(tmp_path):
    sources = ["%pip install \\\n lib\nimport lib", "%%bash\nimport other", "oops(", "!ls\nlib.gone"]
    cells = [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in sources]
    notebook = json.dumps({"cells": [{"cell_type": "markdown", "source": "import prose"}, *cells]})
    found = collect_uses(write(tmp_path, {"n.ipynb": notebook, "bad.ipynb": "[]"}))
    assert [use.place for use in found.uses] == ["n.ipynb (cell 2, line 3)", "n.ipynb (cell 5, line 2)"]
    assert found.unread == ("bad.ipynb", "n.ipynb (cell 4)")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    assert places(tmp_path, {"a.py": "# café au lait\r\nimport lib\r\n".encode(encoding)}) == ["a.py:2"]

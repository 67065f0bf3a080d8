"""`usage` on a toy library that changes. Running each script in earnest shows that the expectations are right."""

import json
import subprocess
import sys
from functools import partial

from tests.support import usage
from tests.support.usage import said

SHARED = """
import abc, dataclasses, functools, warnings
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
def auto(*parts): ...
class Saver:
    def save(self, final=0): ...
def saver() -> Saver: return Saver()
class Dynamic:
    size = 1
Settings = Dynamic
def positional(a, b): ...
def need(a): ...
def shift(data, steps=0): ...
def get_scheduler(kind, num_warmup=0): ...
class Moved:
    def __init__(self, size=0, color=0): ...
def load(path=None, auth=None):
    if auth:
        warnings.warn("`auth` is deprecated. Please use `token` instead.")
def ancient():
    warnings.warn("This function is deprecated, since nobody needs it any more. Remove the call.")
class Callback(abc.ABC):
    def on_step(self, state): ...
class Model:
    @classmethod
    def from_pretrained(cls): return cls()
    def fit(self): return self.loss(1, 2), self.sampler(), self.log(1)
    def loss(self, model, inputs): ...
    def log(self, logs): ...
    def sampler(self): ...
    def old(self): ...
    @property
    def tokenizer(self):
        warnings.warn("Model.tokenizer is now deprecated. You should use Model.processor instead.")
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
def auto(name, *parts): ...
class Saver:
    def save(self, final=0): ...
class Sharded:
    def save(self): ...
def saver() -> "Saver | Sharded": return Saver()
class Dynamic:
    def __getattr__(self, name): return 1
class Settings:
    def __init__(self):
        for name in ['size']:
            setattr(self, name, 1)
def fresh(): ...
def positional(a, *, b=0): ...
def need(a, b): ...
def shift(data, seed=0, steps=0): ...
def get_scheduler(kind, num_warmup_steps=0): ...
def load(path=None, token=None): ...
class Callback(abc.ABC):
    def on_step(self, state, control): ...
    @abc.abstractmethod
    def on_end(self): ...
class Model:
    @classmethod
    def from_pretrained(cls): return cls()
    def fit(self): return self.loss(1, 2, count=3), self.log(1)
    def loss(self, model, inputs, count=None): ...
    def log(self, logs, start=None): ...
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
        "lib/experimental/__init__.py": "from .moved import Moved",
        "lib/experimental/moved.py": "class Moved:\n    def __init__(self, size=0): ...",
        "kernels.py": "raise RuntimeError('Found no NVIDIA driver on your system')",
    },
}
WARMUP = "passes warmup, which Arguments no longer takes"
GONE = "uses gone, which lib no longer has"
IMPORTS_GONE = "imports gone, which lib no longer has"
OLD_METHOD = "uses old, which Model no longer has"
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
    ("lib.Trainer(tokenizer=1, data=1) #", "passes tokenizer, which Trainer no longer takes (now processor)"),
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
    # Signatures.
    (
        "class M(lib.Model):\n def loss(self, model, inputs): ... #\nM().fit()",
        "overrides Model.loss, and cannot take what the library gives it: "
        "got an unexpected keyword argument 'count'",
    ),
    (
        "lib.positional(1, 2) #",
        "calls lib.positional with arguments that it no longer takes: too many positional arguments",
    ),
    (
        "lib.need(1) #",
        "calls lib.need with arguments that it no longer takes: missing a required argument: 'b'",
    ),
    ("class C(lib.Callback): ...\nC() #", "makes a subclass of Callback, which must define on_end"),
    ("lib.Model.from_pretrained().old() #", OLD_METHOD),
    ("def f(m: lib.Model): m.old() #\nf(lib.Model())", OLD_METHOD),
    ("def f(m: 'lib.Model | None'):\n m.old() # type: ignore\nlist(map(f, [lib.Model()]))", OLD_METHOD),
    ("def f(m):\n m.old() #\nf(lib.Model())", OLD_METHOD),
    ("def build(): return lib.Model()\nfor m in [build()]:\n 'é'; m.old() #", OLD_METHOD),
    (
        "class J:\n def __init__(self):\n  self.m = lib.Model()\n def f(self):\n  self.m.old() #\nJ().f()",
        OLD_METHOD,
    ),
    (
        "def f(): return lib.Trainer()\nf().train(trial=1) #",
        "passes trial, which Trainer.train no longer takes",
    ),
    ("def k(): return {'warmup': 3} #\nlib.Arguments(**k())", WARMUP),
    ("class C:\n o = {'warmup': 3} #\nlib.Arguments(**{'rate': 1} | C.o)", WARMUP),
    ("getattr(lib, 'gone')() #", GONE),
    ("import importlib\nimportlib.import_module('lib').gone() #", GONE),
    (
        "import importlib\nimportlib.import_module('lib.extra') #",
        "imports lib.extra, which the stack no longer has",
    ),
    # Replacements.
    ("from lib import Moved #", "imports Moved, which lib no longer has (now lib.experimental.Moved)"),
    ("lib.load(auth=1) #", "passes auth, which lib.load no longer takes (now token)"),
    (
        "lib.ancient() #",
        "uses ancient, which lib no longer has "
        "(This function is deprecated, since nobody needs it any more. Remove the call.)",
    ),
    (
        "class M(lib.Model):\n def f(self): self.tokenizer #\nM().f()",
        "uses tokenizer, which Model no longer has (now Model.processor)",
    ),
    (
        "lib.get_scheduler(1, num_warmup=1) #",
        "passes num_warmup, which lib.get_scheduler no longer takes (now probably num_warmup_steps)",
    ),
    # Guards that are about something else, or that hold in both releases.
    ("import os\nhas_data = os.path.exists('.')\nif has_data:\n lib.gone() #", GONE),
    ("def main(m):\n if not hasattr(m, 'upper'): return\n lib.gone() #\nmain('a')", GONE),
    ("def requires_login(f): return f\n@requires_login\ndef main(): lib.gone() #\nmain()", GONE),
    ("if lib.__version__ >= '0.5':\n lib.gone() #", GONE),
    ("if hasattr(lib, 'Trainer'):\n lib.gone() #", GONE),
    ("import sys\nif sys.version_info >= (3, 8):\n lib.gone() #", GONE),
    ("lib.Arguments.rate = 1\nif lib.Arguments.rate:\n lib.gone() #", GONE),
    ("try:\n from lib import gone #\nexcept ModuleNotFoundError:\n pass", IMPORTS_GONE),
    ("import json\ntry:\n json.loads(1)\nexcept TypeError:\n lib.gone() #", GONE),
    ("try:\n lib.gone() #\nexcept ImportError:\n pass", GONE),
    ("try:\n import absent\nexcept ImportError:\n lib.gone() #", GONE),
    ("try:\n from lib import gone #\nexcept ImportError:\n gone = None\ngone()", IMPORTS_GONE),
    ("try:\n from lib import gone #\nexcept ImportError:\n pass\ngone()", IMPORTS_GONE),
    (
        "try:\n from lib import gone\nexcept ImportError:\n from lib import never #",
        "imports never, which lib no longer has",
    ),
    (
        "try:\n from lib import gone\nexcept ImportError:\n gone = None\nif not gone:\n lib.Model().old() #",
        OLD_METHOD,
    ),
]
STILL_WORKING = [
    "if False:\n lib.gone()",
    "def make(legacy):\n if legacy:\n  lib.gone()\nmake(lib.__version__ < '2')",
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
    "import sys\nif sys.platform == 'win32':\n lib.gone()",
    "import platform\nif platform.system() == 'Windows':\n lib.gone()",
    "import typing\nif not typing.TYPE_CHECKING:\n pass\nelse:\n from lib import gone",
    "ERRORS = (ImportError, AttributeError)\ntry:\n from lib import gone\nexcept ERRORS:\n gone = None",
    "try:\n from lib import fresh as f\nexcept ImportError:\n from lib import gone as f\nf()",
    "try:\n f = lib.fresh\nexcept AttributeError:\n f = lib.gone",
    "try:\n from lib import gone\n HAS = True\nexcept ImportError:\n HAS = False\nif HAS:\n gone()\n lib.ancient()",
    "lib.fresh() if hasattr(lib, 'fresh') else lib.gone()",
    "import inspect\nif 'warmup' in inspect.signature(lib.Arguments).parameters:\n lib.Arguments(warmup=1)",
    "import sys\nif len(sys.argv) > 0 and tuple(map(int, lib.__version__.split('.'))) < (2,):\n lib.gone()",
    "def at_least(v): return lib.__version__ >= v\nif not at_least('2'):\n lib.gone()",
    "class M(lib.Model):\n def loss(self, *args, **kwargs): ...\n def log(self, logs): ...\nM().fit()",
    "def f(m: lib.Model):\n if hasattr(m, 'old'):\n  m.old()",
    "getattr(lib, 'gone', None)",
    "lib.auto(1)",
    "m = lib.Model()\nm.extra = 1\nm.extra",
    "def f():\n x: lib.gone = 1\nf()",
]
# These go on in both releases, but perhaps not as they did.
DOUBTFUL = [
    ("try:\n lib.gone() #\nexcept Exception:\n pass", GONE),
    ("def f(m: lib.Model):\n if 'old' in dir(m):\n  m.old() #", OLD_METHOD),
    ("def f(): lib.gone() #\ntry:\n f()\nexcept AttributeError:\n pass", GONE),
    ("m = lib.Model()\nm.sampler = 1 #", "sets sampler, which Model no longer has, so it has no effect"),
    ("import os\nif lib.__version__ < os.environ.get('LIB', '2'):\n lib.gone() #", GONE),
    ("lib.saver().save(final=1) #", "passes final, which Sharded.save no longer takes"),
    ("lib.shift(1, 2) #", "gives lib.shift its steps by position, where it now takes seed"),
    (
        "class M(lib.Model):\n def sampler(self): ... #",
        "overrides sampler, which Model no longer has, so the library never calls it",
    ),
    (
        "class C(lib.Callback):\n def on_step(self, state): ... #",
        "overrides Callback.on_step, and cannot take what the library gives it: "
        "too many positional arguments",
    ),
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


compare = partial(usage.compare, stacks=FILES)


def test_it_finds_what_breaks_and_nothing_else(tmp_path):
    scripts = [script for script, _ in BROKEN + DOUBTFUL] + STILL_WORKING
    files = {f"case{number:03}.py": f"import lib\n{script}\n" for number, script in enumerate(scripts)}
    ending, findings = compare(tmp_path, files | {"helpers.py": HELPERS, "legacy.py": "from lib import gone"})

    def really_failing(library):
        variables = {"PYTHONPATH": str(tmp_path / library)}
        command = [sys.executable, "-W", "ignore", "-c", RUN_EACH]
        return subprocess.check_output(command, cwd=tmp_path / "project", env=variables, text=True).split()

    assert (really_failing("old"), really_failing("new")) == ([], list(files)[: len(BROKEN)])
    expected = [
        f"{'certain' if number < len(BROKEN) else 'maybe'}: "
        f"{name}:{files[name].partition('#')[0].count(chr(10)) + 1} {words}"
        for number, (name, (_, words)) in enumerate(zip(files, BROKEN + DOUBTFUL, strict=False))
    ]
    assert said(findings) == expected
    assert ending.of("failed")[0]["reason"] == f"{findings[0]}; and {len(BROKEN) - 1} more"


def test_what_fails_in_both_releases_counts_against_neither(tmp_path):
    ending, findings = compare(tmp_path, {"a.py": "import lib, absent\nlib.never\nlib.make(rate=1)"})
    assert ending.code == 0
    assert said(findings) == [
        "neither: a.py:2 uses never, which lib does not have",
        "neither: a.py:3 passes rate, which lib.make does not take",
    ]


def test_a_package_that_needs_a_gpu_and_a_file_that_does_not_parse_are_named(tmp_path):
    files = {"a.py": "import lib, kernels\nkernels.fuse()", "b.py": "from lib import gone\nprint 1"}
    ending, (finding,) = compare(tmp_path, files)
    assert ending.code == 0
    assert [note["text"] for note in ending.of("note")] == ["not looked into, as they need a GPU: kernels"]
    assert (finding.kind, finding.place) == ("unread", "b.py:2")


def test_the_projects_modules_are_told_from_the_stacks(tmp_path):
    gone = "from lib import gone"
    files = {
        "examples/lib/__init__.py": "",
        "pkg/lib.py": gone,
        "src/kernels/__init__.py": "from . import lib\nlib.gone",  # it comes before the installed one
        "src/kernels/lib.py": "def gone(): ...",
        "scripts/run.py": "import tools, kernels\ntools.Mine(callback=1)",
        "scripts/tools.py": "import lib\nclass Mine(lib.Trainer): ...",
        "bin/train": f"#!/usr/bin/env python\n{gone}",
        "odd [name] *.py": "def f(): return __import__\nimport lib\nfor m in [lib.Model()]: m.old()",
        "large.py": f"{gone}\nX = '{'a' * 2_100_000}'",
    }
    ending, findings = compare(tmp_path, files)
    assert [each.place for each in findings] == [
        *("bin/train:2", "large.py:1", "odd [name] *.py:3", "pkg/lib.py:1", "scripts/run.py:2"),
    ]
    assert ending.of("note") == []


def test_a_name_that_the_project_patches_in_is_not_looked_up(tmp_path):
    files = {
        "shim.py": "import lib\nlib.gone = print",
        "a.py": "import shim\nfrom lib import gone\ngone(x=1)",
    }
    assert compare(tmp_path, files)[1] == []


def test_a_patch_that_wraps_a_name_needs_it_and_one_of_a_class_may_have_no_effect(tmp_path):
    files = {
        "a.py": "import lib\nold = lib.gone\ndef patch():\n lib.gone = lambda: old()",
        "b.py": "from lib import Trainer\nTrainer.push = staticmethod(\n Trainer.push)",
        "c.py": "import lib\nlib.Model.sampler = print",
        "d.py": "import lib\ndef f(): lib.ancient()\ntry: lib.ancient\nexcept AttributeError: lib.ancient = print",
        "e.py": "import lib\nlib.gone()",
        "f.py": "import lib\nlib.extra = lib.extra if hasattr(lib, 'extra') else print\nlib.extra()",
    }
    found = [(each.file, each.line, each.kind) for each in compare(tmp_path, files)[1]]
    assert found == [
        ("a.py", 2, "certain"),
        ("b.py", 3, "certain"),
        ("c.py", 2, "maybe"),
        ("e.py", 2, "certain"),
    ]


def test_tests_that_skip_themselves_are_guarded(tmp_path):
    files = {
        "test_a.py": "try:\n from lib import gone\nexcept ImportError:\n raise SkipTest('old')\ngone()",
        "test_b.py": "import lib, pytest\n@pytest.mark.skipif(lib.__version__ > '2', reason='')\n"
        "def test(): lib.gone()",
    }
    assert compare(tmp_path, files)[1] == []


def test_neither_a_lazy_import_nor_a_package_that_is_left_out_is_a_guard(tmp_path):
    files = {
        "pkg/__init__.py": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n from .lazy import gone",
        "pkg/lazy.py": "from lib import gone",
        "a.py": "import lib\ntry:\n import flash\nexcept ImportError:\n flash = None\nif flash:\n lib.gone()",
    }
    assert said(compare(tmp_path, files)[1]) == [
        f"certain: a.py:7 {GONE}",
        f"certain: pkg/lazy.py:1 {IMPORTS_GONE}",
    ]


def test_notebooks_are_read_cell_by_cell(tmp_path):
    sources = [
        *("%pip install \\\n lib\nimport lib", "%%bash\nimport other", "oops(", "!ls\nlib.gone"),
        *(
            "%time lib.gone()",
            "lib.make?\nlib.gone()",
            "%%writefile t.py\nfrom lib import gone",
            "gcloud init",
        ),
    ]
    cells = [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in sources]
    notebook = json.dumps({"cells": [{"cell_type": "markdown", "source": "import prose"}, *cells]})
    assert said(compare(tmp_path, {"n.ipynb": notebook, "bad.ipynb": "[]"})[1]) == [
        "unread: bad.ipynb is no valid notebook",
        "unread: n.ipynb (cell 4) is no valid code",
        f"certain: n.ipynb (cell 5, line 2) {GONE}",
        f"certain: n.ipynb (cell 6, line 1) {GONE}",
        f"certain: n.ipynb (cell 7, line 2) {GONE}",
        f"certain: n.ipynb (cell 8, line 2) {IMPORTS_GONE}",
        "left-out: n.ipynb (cell 9) holds a shell command",
    ]

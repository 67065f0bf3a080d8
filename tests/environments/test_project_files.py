"""A user's check is traced in a real process. Its result stands until something that it used changes."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from compat.digest import tree_digest
from compat.environments import project_files
from compat.environments.programs import install_programs


class Checkout:
    def __init__(self, base):
        self.base, self.folder = base, base / "here" / "project"
        self.programs = install_programs(base / "cache")
        self.write("compat-out/table.json")

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *words, meanwhile=lambda: None):
        trace = self.base / "cache" / os.urandom(4).hex()
        trace.mkdir()
        variables = {
            "PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}",
            "PYTHONPATH": str(self.programs),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TMPDIR": str(self.base / "tmp"),
            "COMPAT_TRACE": str(trace),
            "COMPAT_TRACE_PROJECT": str(self.folder),
        }
        since = time.time()
        subprocess.run([sys.executable, *words], cwd=self.folder, env=variables, check=True)
        meanwhile()
        lines = {line for file in trace.iterdir() for line in file.read_text().splitlines()}
        return project_files.used(lines, self.folder, ignored=self.ignored(self.folder), since=since)

    def ignored(self, folder):
        return [folder / "compat-out", self.base / "cache"]

    def state(self, entries, folder=None):
        assert entries is not None
        folder = folder or self.folder
        return project_files.state(entries, folder, ignored=self.ignored(folder))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for name in ("cache", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("COMPAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    return Checkout(tmp_path)


# A check, and the file whose change, or arrival, must void its result.
USES = {
    "import": ("import helper", "helper.py"),
    "linked-folder": ("import src.lib.c", "../lib/c.py"),
    "by-path": ("import runpy; runpy.run_path('../lib/c.py')", "../lib/c.py"),
    "loader": (
        "import importlib.machinery as m; m.SourceFileLoader('x', 'hel' + str('per.py')).get_code('x')",
        "helper.py",
    ),
    "optional-import": ("import importlib.util as u; u.find_spec('extra')", "extra/__init__.py"),
    "shadowed-library": ("import colorsys", "colorsys.py"),
    "path-to-come": ("import sys, importlib.util as u; sys.path.append('new'); u.find_spec('x')", "new/x.py"),
    "data": ("open('data/%s.json' % chr(97)).read()", "data/a.json"),
    "absent": ("import os; os.path.exists('local.toml')", "local.toml"),
    "listing": ("import glob; glob.glob('data/*.json')", "data/b.json"),
    "child": ("import subprocess, sys; subprocess.run([sys.executable, '-m', 'helper'])", "helper.py"),
    "program": ("import subprocess; subprocess.run('./g' + chr(111))", "go"),
    "descriptor": ("import os; os.open(chr(97) + '.json', 0, dir_fd=os.open('data', 0))", "data/a.json"),
    "named-for-native-code": ("import os; name = os.path.join('data', 'a.json')", "data/a.json"),
    "native-format": ("name = f'data/{chr(97)}.parquet'", "data/a.parquet"),
    "large": ("open('large.txt').read(1)", "large.txt"),
}


@pytest.mark.parametrize(("code", "changed"), USES.values(), ids=USES)
def test_a_result_lasts_until_what_the_check_used_changes(checkout, code, changed):
    for name in ("helper.py", "../lib/c.py", "data/a.json", "data/a.parquet", "README.md", "src/b.py"):
        checkout.write(name)
    checkout.write("go", "#!/usr/bin/env python\n").chmod(0o755)
    checkout.write("large.txt", "x" * 2_000_000)
    (checkout.folder / "src/lib").symlink_to("../../lib")
    checkout.run("-c", code)  # so that the next one imports from bytecode
    entries = checkout.run("-c", code)
    before = checkout.state(entries)
    assert str(checkout.base) not in "".join(entries)
    checkout.write("README.md", "edited")
    checkout.write("notes.py")
    assert checkout.state(entries) == before
    clone = shutil.copytree(checkout.base / "here", checkout.base / "deep/er/there", symlinks=True)
    assert checkout.state(entries, clone / "project") == before
    checkout.write(changed, "x" * 1_999_999 + "y")
    assert checkout.state(entries) != before


def test_pytest_is_run_again_for_a_new_test_or_a_changed_helper_and_not_for_outputs(checkout):
    checkout.write("helper.py")
    checkout.write("README.md")
    checkout.write("tests/test_a.py", "import helper\ndef test(tmp_path): open('result.txt', 'w')")
    checkout.run("-m", "pytest", "-q")
    entries = checkout.run("-m", "pytest", "-q", meanwhile=lambda: checkout.write("other-check/output.json"))
    states = [checkout.state(entries)]
    for name in ("README.md", "result.txt", "compat-out/test.py", "run.log", "outputs/model.pt"):
        checkout.write(name, "changed")
    assert checkout.state(entries) == states[0]
    for name in ("tests/test_b.py", "more/deep/test_c.py", "helper.py", "tests/test_a.py", "pytest.ini"):
        checkout.write(name, "# changed")
        states.append(checkout.state(entries))
    assert len(set(states)) == len(states)


TRAIN = """
import ctypes, json, os, shutil, tempfile, time
os.listdir()
os.makedirs("outputs", exist_ok=True)
print(time.time(), file=open("train.log", "a"))
with open("metrics.tmp", "w") as file:
    json.dump(time.time(), file)
os.replace("metrics.tmp", "metrics.json")
json.load(open("metrics.json"))
with tempfile.TemporaryDirectory() as folder:
    shutil.copy("metrics.json", folder)
os.close(ctypes.CDLL(None).creat(b"model.pt", 0o644))  # as torch.save does, with no sign to Python
time.sleep(0.01)
open("model.pt").read()
"""


def test_a_checks_own_outputs_are_not_its_inputs(checkout):
    checkout.write("train.py", TRAIN)
    entries = checkout.run("train.py")
    before = checkout.state(entries)
    again = checkout.run("train.py")
    assert checkout.state(entries) == before
    assert [entry for entry in again if entry.startswith("read:")] == ["read:train.py"]


@pytest.mark.parametrize(
    "code",
    [
        "import os; os.system('cat data.txt | cat')",
        "import subprocess; subprocess.run(['cat', 'data.txt'])",
        "import ctypes; ctypes.CDLL(None).fopen(b'data.txt', b'r')",
        "import os, subprocess, sys; del os.environ['COMPAT_TRACE_PROJECT']; subprocess.run([sys.executable, '-V'])",
        "text = open('data.txt').read(); open('data.txt', 'w').write(text + 'x')",
        "import os; os.rename('data.txt', 'taken.txt'); open('taken.txt').read()",
    ],
)
def test_what_cannot_be_followed_or_repeated_gives_no_entries(checkout, code):
    checkout.write("data.txt", "x")
    time.sleep(0.02)
    assert checkout.run("-c", code) is None


@pytest.mark.parametrize("name", ["helper.py", "local.toml", "data/b.json"])
def test_a_change_while_the_check_ran_gives_no_entries(checkout, name):
    checkout.write("helper.py")
    checkout.write("data/a.json")
    code = "import helper, os; os.path.exists('local.toml'); os.listdir('data')"
    assert checkout.run("-c", code, meanwhile=lambda: checkout.write(name, "#")) is None


def test_declared_inputs_follow_links_to_folders_and_survive_a_loop(tmp_path):
    for name in ("src", "lib"):
        (tmp_path / name).mkdir()
    for link, target in (("src/lib", "../lib"), ("lib/back", "../src"), ("src/self", "self")):
        (tmp_path / link).symlink_to(target)
    before = tree_digest(tmp_path / "src")
    (tmp_path / "lib/c.py").touch()
    assert tree_digest(tmp_path / "src") != before

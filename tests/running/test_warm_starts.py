"""A toy numpy is the foundation, and the parts of `imports` are the checks. Each prints what it saw."""

import asyncio
import json
import os
import platform
import re
import shutil
import signal
from itertools import product

import pytest

from compat.planning.expansion import as_written, expand
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection
from compat.records.store import Store
from compat.running.backends import Options
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run
from compat.running.settled import Policy
from tests.harness import ways
from tests.support import toys
from tests.support.project import wait_until

RUNNING = platform.python_version().rpartition(".")[0]
WARM = "[compat] warm start"
# True in a check that was forked from a starter.
IS_FORKED = "(numpy.PID != os.getpid())"


def apps(project, *codes, numpy="", head="", files=()):
    """A stack for each code, run one after another: the first is fresh, and the second makes the starter."""
    foundation = f"import os\nPID = os.getpid()\n{numpy}"
    project.wheel("numpy", "1.0.0", files={"numpy/__init__.py": foundation, **dict(files)})
    for number, code in enumerate(codes, 1):
        source = f"import numpy, os, sys, time\n{code}"
        project.wheel("app", f"{number}.0.0", files={"app/__init__.py": source}, requires=["numpy"])
    versions = [f"{number}.0.0" for number in range(1, len(codes) + 1)]
    project.matrix(f'checks = ["imports"]\n{head}\n[axes]\napp = {json.dumps(versions)}\n')


@pytest.fixture
def in_order(project, monkeypatch):
    """Runs these parts on the stacks in the matrix's order, and gives each record with its log."""
    for name in os.environ.keys() - project.variables.keys():
        monkeypatch.delenv(name)
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)

    async def run(parts, fresh):
        matrix = read_matrix(project.folder / "compat.toml")
        out = project.folder / f"out-{fresh}"
        found = []
        options = Options(out, "cpu", policy=Policy(fresh=fresh))
        async with open_run(Packages(matrix), options, Store(out), Progress()) as opened:
            engine = opened.engine
            locked = [await engine.lock(stack) for stack in expand(matrix, as_written, Selection())]
            if not all(subject for _, subject in locked):
                pytest.skip(locked[0][0].reason)
            for part in parts:
                for record, subject in locked:
                    (task,) = (task for task in subject.tasks if task.parts == (part,))
                    await engine.check(subject, [task])
                    made = engine.results(record, task.slots[0])[-1]
                    found.append((made, (out / made.log).read_text()))
        wait_until(lambda: not project.processes())
        return found

    return lambda parts=("app",), fresh=False: asyncio.run(run(parts, fresh))


def saw(runs):
    return [re.findall("^saw (.*)", log, re.MULTILINE) for _, log in runs]


def outcomes(runs):
    return [(record.outcome, WARM in log) for record, log in runs]


def test_a_forked_check_has_its_own_venv_folder_and_state(project, in_order):
    code = """
import shutil, subprocess
from importlib.metadata import version
numpy.touched = getattr(numpy, "touched", 0) + 1
child = subprocess.check_output(["python", "-c", "import sys; print(sys.prefix)"], text=True).strip()
places = {sys.prefix, child, os.environ["VIRTUAL_ENV"], __file__.partition("/lib/")[0], sys.executable[:-11]}
is_own = os.path.dirname(os.getcwd()) == os.path.dirname(os.environ["HF_HOME"]) and sys.path[0] == os.getcwd()
print("saw", version("app"), numpy.touched, len(places), is_own, os.listdir(), sys.argv[1:], sys.stdin.read())
open("left", "w")
"""
    counted = f"open({str(project.folder / 'imports')!r}, 'a').write('x'); print('saw a warning')"
    apps(project, *[code] * 4, numpy=counted)
    runs = in_order()
    assert outcomes(runs) == [("pass", False), *[("pass", True)] * 3]
    assert (project.folder / "imports").read_text() == "xx"
    assert saw(runs) == [["a warning", f"{number}.0.0 1 1 True [] ['app'] "] for number in (1, 2, 3, 4)]
    afresh = in_order(fresh=True)
    assert (saw(afresh), outcomes(afresh)) == (saw(runs), [("pass", False)] * 4)
    traces = [
        {line for path in project.folder.glob(f"out-{fresh}/traces/*") for line in path.read_text().split()}
        for fresh in (False, True)
    ]
    assert traces[0] >= traces[1] >= {"top:numpy", "top:app"}


@pytest.mark.parametrize("use", ["numpy.extra", "sys.modules['numpy.extra']", "__import__('xml').dom"])
def test_a_module_that_the_check_never_imports_is_not_there(project, in_order, use):
    good = "import numpy.extra"
    apps(project, good, good, use, files={"numpy/extra.py": "import xml.dom"})
    assert outcomes(in_order()) == [("pass", False), ("pass", True), ("fail", False)]


@pytest.mark.parametrize(("code", "outcome"), [("numpy.OPERATIONS['add']", "fail"), ("", "pass")])
def test_what_a_module_did_on_import_helps_no_check_that_never_imports_it(project, in_order, code, outcome):
    registers = {"numpy/extra.py": "import numpy\nnumpy.OPERATIONS['add'] = 1"}
    apps(project, "import numpy.extra", code, numpy="OPERATIONS = {}", files=registers)
    assert outcomes(in_order()) == [("pass", False), (outcome, False)]


def test_after_a_failure_only_releases_that_have_passed_get_a_warm_start(project, in_order):
    starts = project.folder / "starts"
    counts = f"import other\nopen({str(starts)!r}, 'a').write('w' if {IS_FORKED} else 'f')"
    apps(project, f"{counts}\nimport numpy.gone", counts, counts)
    for number in (1, 2, 3):
        project.wheel("other", f"{number}.0.0")
    order = [(2, 1), (1, 1), (1, 2), (3, 2), (3, 1), (2, 2), (2, 3)]
    stacks = (f'[[include]]\napp = "{app}.0.0"\nother = "{other}.0.0"\n' for app, other in order)
    project.matrix('checks = ["imports"]\n' + "".join(stacks))
    assert [record.outcome for record, _ in in_order()] == ["pass", "fail", "fail", *["pass"] * 4]
    assert starts.read_text() == "".join(["f", "wf", "f", "f", "w", "w", "f"])


def test_a_failure_counts_only_in_a_fresh_process_and_does_not_go_unsaid(project, in_order):
    apps(project, "", f"assert not {IS_FORKED}", "")
    runs = in_order()
    assert outcomes(runs) == [("pass", False)] * 3
    assert runs[1][0].trace is None
    assert [any("warm start" in note for note in record.notes) for record, _ in runs] == [False, True, False]


def test_a_forked_check_that_hangs_is_ended_with_its_workers(project, in_order):
    hangs = f"if {IS_FORKED}:\n    os.fork() or os.setsid()\n    time.sleep(600)"
    apps(project, "", hangs, head="[limits]\nno-progress = 3")
    runs = in_order()
    assert outcomes(runs) == [("pass", False)] * 2
    assert "warm start" in runs[1][0].notes[0]


@pytest.mark.parametrize(
    "in_starter",
    [
        "raise RuntimeError",
        "os.kill(PID, 9)",
        "os.system('sleep 600 &')",
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import builtins, functools; builtins.__import__ = functools.partial(builtins.__import__)",
        "os.register_at_fork(before=lambda: os.kill(PID, 9))",
    ],
)
def test_a_starter_that_cannot_serve_costs_no_result(project, in_order, in_starter):
    apps(project, "", "", "", numpy=f"if 'COMPAT_STACKS' not in os.environ:\n    {in_starter}")
    runs = in_order()
    assert outcomes(runs) == [("pass", False)] * 3
    assert all(record.trace and not record.notes for record, _ in runs)


def test_a_supervisor_that_cannot_write_is_the_machines_fault(project, in_order):
    fills = "os.symlink('/dev/full', '../node-0/observation.tmp')"
    apps(project, "", f"assert {IS_FORKED}; {fills}")
    record, _ = in_order()[1]
    assert (record.outcome, record.cause) == ("error", "disk-full")


@pytest.mark.parametrize(
    ("number", "place"),
    [(signal.SIGINT, "fork"), *product([signal.SIGINT, signal.SIGKILL], ["starter", "check"])],
)
def test_a_signal_leaves_no_starter_and_no_check(project, number, place):
    waits = f"open({str(project.folder / 'started')!r}, 'w'); __import__('time').sleep(600)"
    if place == "starter":
        apps(project, "", "", numpy=f"if 'COMPAT_STACKS' not in os.environ: {waits}")
    elif place == "fork":
        apps(project, "", "", numpy=f"def waits(): {waits}\nos.register_at_fork(after_in_child=waits)")
    else:
        apps(project, *[f"if {IS_FORKED}: {waits}"] * 2)
    with project.start("run", "--jobs", 1, start_new_session=True) as process:
        wait_until((project.folder / "started").exists)
        os.killpg(process.pid, number)
        assert "Traceback" not in process.communicate()[1]
    wait_until(lambda: not project.processes())
    assert sorted(row["status"] for row in project.json("table")["rows"]) == ["good", "untested"]


def test_a_users_own_check_always_has_a_fresh_process(project):
    project.wheel("numpy", "1.0.0")
    check = toys.check(project, "own", "import numpy, app")
    toys.matrix(project, check, numpy=["1.0.0"], app=["1.0.0", "2.0.0", "3.0.0"])
    assert project.json("run", "--jobs", 1)["ran"] == 3
    assert WARM not in project.published_text()


@pytest.mark.skipif(not shutil.which("cc"), reason="the packages hold shared libraries")
@pytest.mark.parametrize(
    ("python", "subjects"),
    [
        (RUNNING, ["1.0.0", "none", "2.0.0"]),
        *(pytest.param(p, ["none", "1.0.0", "2.0.0"], marks=pytest.mark.e2e) for p in ("3.9", "3.13")),
    ],
)
def test_what_a_foundation_remembers_of_the_starters_venv_never_decides(project, in_order, python, subjects):
    """`looks` is the foundation here, so the paths and listings that it keeps are those of the starter's venv."""
    kept = {
        "kept-packages": "PACKAGES.get(NAME)",
        "kept-path": "len(list(metadata().distributions(name=NAME, path=[SITE])))",
    }
    later = {name: f"numpy.look({way!r}, 'subject')" for name, way in (ways.EXACT | ways.WIDE | kept).items()}
    early = {
        name: f"EARLY = __import__('numpy').look({ways.EXACT[name]!r}, 'subject')"
        for name in ("import", "version", "child")
    }
    later |= {f"early-{name}": f"__import__('numpy.{name}_', fromlist=['EARLY']).EARLY" for name in early}
    listing = "PACKAGES = getattr(metadata(), 'packages_distributions', dict)()"
    files = {f"numpy/{name}_.py": code for name, code in early.items()}
    project.wheel("numpy", "1.0.0", files={"numpy/__init__.py": ways.LOOKS + listing, **files})
    for number in (1, 2):
        ways.subject(project, "subject", number)
    ways.fixed(project, ["subject"])
    for name, look in later.items():
        module = f"by_{name.replace('-', '_')}.py"
        project.wheel(f"by-{name}", "1.0.0", files={module: f"import numpy\nprint('saw', {look})"})
    parts = [f"by-{name}" for name in later]
    common = "".join(f'{name} = "1.0.0"\n' for name in (*parts, "numpy", "fixed"))
    stacks = (f'[[include]]\npython = "{python}"\n{common}subject = "{subject}"\n' for subject in subjects)
    project.matrix('checks = ["imports"]\n' + "".join(stacks))
    runs = in_order(parts)
    if f"no Python {python}" in runs[0][1]:
        pytest.skip(f"no Python {python}")
    assert saw(runs) == saw(in_order(parts, fresh=True))
    assert {record.outcome for record, _ in runs} == {"pass"}
    in_another_venv = {part for part, (_, log) in zip(parts, runs[2::3], strict=True) if WARM in log}
    assert {"by-import", "by-version", "by-which", "by-fork"} <= in_another_venv
    assert in_another_venv.isdisjoint({"by-open", "by-ctypes", "by-kept-path"})

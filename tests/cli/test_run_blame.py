"""Whose fault a failure is, and for how long a verdict lasts."""

import os
import random
import shutil
import socket
import subprocess

import pytest

from tests.support import toys

TWO = {"toy": ["1.0.0", "2.0.0"]}
# The state of the machine is in a variable, which no trace sees.
FAULTS = """
import errno, toy
fault = os.environ.get("FAULT")
if fault == "read-only": raise OSError(errno.EROFS, os.strerror(errno.EROFS), "checkpoint")
if fault == "files": raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
if fault == "threads": raise RuntimeError("can't start new thread")
if fault == "memory": os.abort()
"""
ILLEGAL = "raise RuntimeError('CUDA error: an illegal memory access was encountered')"


def test_a_refused_connection_is_an_error_until_the_server_is_up(project):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        code = f"import socket; socket.create_connection({server.getsockname()})"
        toys.matrix(project, toys.check(project, "data", code))
        assert project.json("run", expect=3)["rows"][0]["status"] == "untested"
        server.listen()
        assert project.json("run")["rows"][0]["status"] == "good"


@pytest.mark.skipif(not shutil.which("cc"), reason="it builds a library")
def test_a_missing_system_library_is_an_error_until_it_is_installed(project):
    library = project.folder / "libGL.so.1"
    project.wheel("toy", "1.0.0", files={"toy/__init__.py": f"import ctypes; ctypes.CDLL({str(library)!r})"})
    project.matrix('checks = ["imports"]\n[axes]\ntoy = ["1.0.0"]')
    assert project.json("run", expect=3)["rows"][0]["status"] == "untested"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    assert project.json("run")["rows"][0]["status"] == "good"


def test_a_failure_that_the_control_shares_is_the_machines(project):
    toys.matrix(project, toys.check(project, "trains", FAULTS), **TWO)
    project.compat("run", "--only", "toy==1.0.0")
    summary = project.json("run", expect=3, env={"FAULT": "memory"})
    assert project.statuses("toy") == {"1.0.0": "good", "2.0.0": "untested"}
    assert summary["controls"] == 1 and "now fails too" in toys.result_by(project, "toy")["2.0.0"]["reason"]
    project.compat("run")
    assert set(project.statuses("toy").values()) == {"good"}


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"inputs": None}, ()),
        ({}, ("--retest",)),
        ({"command": ["sh", "-c", "python trains.py; exit $?"], "inputs": None}, ()),
    ],
)
def test_a_machine_that_stays_faulty_does_not_use_up_the_controls(project, keys, options):
    toys.matrix(project, toys.check(project, "trains", FAULTS, **keys), **TWO)
    project.compat("run")
    for arguments in (options, ()):
        project.compat("run", *arguments, expect=3, env={"FAULT": "memory"})
        assert set(project.statuses("toy").values()) == {"untested"}
    project.compat("run")
    assert set(project.statuses("toy").values()) == {"good"}


def test_a_stack_with_no_neighbour_is_its_own_control(project):
    toys.matrix(project, toys.check(project, "trains", FAULTS))
    project.compat("run")
    assert project.json("run", "--no-reuse", expect=3, env={"FAULT": "memory"})["rows"][0]["status"] == "good"


def test_an_edit_under_a_shell_is_not_taken_for_the_machine(project):
    toys.matrix(
        project,
        toys.check(project, "trains", "import helper", command=["sh", "-c", "python trains.py; exit $?"]),
    )
    project.write("helper.py", "")
    project.compat("run")
    project.write("helper.py", "raise SystemExit(1)")
    assert project.json("run", expect=1)["rows"][0]["status"] == "broken"


@pytest.mark.parametrize("between", ["another stack", "an error"])
def test_a_withdrawn_pass_still_makes_the_next_failure_a_regression(project, between):
    code = FAULTS + "assert f'{toy.__version__}.txt' not in os.listdir('cases')"
    toys.matrix(project, toys.check(project, "trains", code, inputs=None), **TWO)
    project.write("cases/0.txt", "")
    project.compat("run")
    project.write("cases/2.0.0.txt", "")
    if between == "an error":
        project.compat("run", expect=3, env={"FAULT": "read-only"})
    else:
        project.compat("run", "--only", "toy==1.0.0")
    assert project.statuses("toy")["2.0.0"] == "untested"
    assert len(project.json("run", expect=1)["regressions"]) == 1


def test_a_retest_erases_no_failure_of_a_check_that_it_did_not_run(project):
    passes = toys.check(project, "passes")
    toys.matrix(project, passes)
    (project.folder / "compat.toml").rename(project.folder / "quick.toml")
    toys.matrix(project, passes, toys.check(project, "fails", "from toy import gone"))
    project.compat("run")
    assert project.json("run", "quick.toml", "--retest")["rows"][0]["status"] == "broken"


def test_a_check_that_now_needs_what_the_stack_lacks_no_longer_fails_it(project):
    for keys, status in (({}, "broken"), ({"needs": ["beta"]}, "good")):
        toys.matrix(
            project, toys.check(project, "passes"), toys.check(project, "uses", "import beta", **keys)
        )
        assert project.json("run")["rows"][0]["status"] == status


@pytest.mark.parametrize("bad", ["1.0.0", "2.0.0"])
def test_a_gpu_fault_is_the_stacks_once_a_control_passes_and_it_repeats(project, bad):
    toys.matrix(
        project, toys.check(project, "trains", f"import toy\nif toy.__version__ == {bad!r}: {ILLEGAL}"), **TWO
    )
    project.compat("run", "--jobs", 1)
    result = toys.result_by(project, "toy")[bad]
    assert (result["outcome"], result["cause"], result["runs"]) == ("fail", "gpu-fault", 2)


def test_a_gpu_fault_with_no_control_stays_an_error(project):
    toys.matrix(project, toys.check(project, "trains", ILLEGAL), **TWO)
    project.compat("run", expect=3)
    assert set(project.statuses("toy").values()) == {"untested"}


def test_a_pass_of_code_that_was_since_edited_is_no_control(project):
    toys.matrix(project, toys.check(project, "trains", "import toy, helper"), **TWO)
    project.write("helper.py", "")
    project.compat("run")
    project.write("helper.py", "assert False")
    assert project.json("run", expect=1)["controls"] == 0
    assert set(project.statuses("toy").values()) == {"broken"}


def test_retest_supersedes_the_chosen_stacks_results_and_keeps_them_as_history(project):
    toys.matrix(project, toys.check(project, "trains", "import toy; assert 'FAULT' not in os.environ"), **TWO)
    project.compat("run", env={"FAULT": "1"})
    (row,) = project.json("run", "--retest", "--only", "toy==1.0.0")["rows"]
    assert project.statuses("toy") == {"1.0.0": "good", "2.0.0": "broken"}
    assert [past["status"] for past in row["history"]] == ["broken"]
    before = toys.files_of(project.out)
    assert project.json("run")["ran"] == 0
    assert toys.files_of(project.out) == before


def test_a_longer_limit_voids_no_pass_and_gives_a_timeout_another_try(project):
    def run(timeout, **options):
        check = toys.check(
            project, "trains", "import toy\nif toy.__version__ == '2.0.0': time.sleep(4)", timeout=timeout
        )
        toys.matrix(project, check, **TWO)
        return project.json("run", "--only", options.get("only", "toy>0"))["ran"]

    assert run(2, only="toy==2.0.0") == 1 and project.statuses("toy") == {"2.0.0": "broken"}
    assert run(100) == 2 and set(project.statuses("toy").values()) == {"good"}
    assert run(200) == 0


def test_env_is_set_and_only_passed_variables_decide(project):
    code = "import toy, helper; assert os.environ['Attn'] == 'sdpa' and os.environ.get('OUR_MODE') != 'bad'"
    code += " and os.environ['UV_OURS']"
    project.write("lib/helper.py", "")
    check = toys.check(project, "trains", code, pass_env=["OUR_*", "UV_OURS"])
    project.variables["UV_OURS"] = "1"
    toys.matrix(project, check + 'env = { Attn = "sdpa", PYTHONPATH = "lib" }\n')
    assert project.json("run")["rows"][0]["status"] == "good"
    assert project.json("run", env={"THEIR_MODE": "bad"})["ran"] == 0
    assert project.json("run", env={"OUR_MODE": "bad"}, expect=1)["rows"][0]["status"] == "broken"
    assert project.json("run")["rows"][0]["status"] == "good"


def test_a_secret_in_env_is_published_nowhere(project):
    check = toys.check(project, "trains", "raise ValueError('refused ' + os.environ['SERVICE_KEY'])")
    toys.matrix(project, check + 'env = { SERVICE_KEY = "LEAKabcdefgh123" }\n')
    said = project.compat("run", "--verbose")
    assert "LEAK" not in project.published_text() + said.stdout + said.stderr


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('env = ["A=1"]', "must be a table"),
        ('env = { "A B" = "1" }', "not the name of a variable"),
        ('env = { RANK = "1" }', "is set by compat"),
        ('pass-env = ["A=1"]', "To set one, use env"),
        ('inputs = ["src/**.py"]', "src/**/*.py"),
    ],
)
def test_a_wrong_key_of_a_check_is_refused_with_its_line(project, line, problem):
    project.matrix(f'[[check]]\nname = "a"\ncommand = ["python"]\n{line}')
    said = project.compat("plan", expect=2).stderr
    assert "line 4" in said and problem in said


def test_a_users_check_can_ask_for_the_workload(project):
    reads = "assert json.load(open(os.environ['COMPAT_MODEL'] + '/config.json'))['model_type'] == 'llama'"
    checks = toys.check(project, "with-model", reads, workload=True), toys.check(project, "plain")
    toys.matrix(project, *checks)
    assert project.json("run")["rows"][0]["status"] == "good"
    toys.matrix(project, *checks, head="[workload]\nsteps = 5")
    assert project.json("run")["ran"] == 1


@pytest.mark.parametrize("change", ["command", "script", "module"])
def test_stacks_that_were_not_rerun_stop_answering_for_a_changed_check(project, change):
    def run(*arguments, word="a", code="import toy, helper"):
        toys.matrix(
            project, toys.check(project, "trains", code, command=["python", "trains.py", word]), **TWO
        )
        project.compat("run", *arguments)
        return project.statuses("toy")

    project.write("helper.py", "")
    run()
    project.write("helper.py", "x = 1" * (change == "module"))
    changed = {"command": {"word": "b"}, "script": {"code": "import toy"}, "module": {}}[change]
    assert run("--only", "toy==1.0.0", **changed) == {"1.0.0": "good", "2.0.0": "untested"}
    project.write("helper.py", "")
    assert run("--only", "toy==2.0.0") == {"1.0.0": "untested", "2.0.0": "good"}


def test_a_truncated_lock_is_restored(project):
    toys.matrix(project, toys.check(project, "trains"))
    project.compat("run")
    (lock,) = (project.out / "locks").iterdir()
    whole = lock.read_text()
    lock.write_text(whole.partition("toy==")[0])
    project.compat("run")
    assert lock.read_text() == whole


@pytest.mark.parametrize("seed", range(int(os.environ.get("COMPAT_TEST_SEEDS", 2))))
def test_faults_mends_damage_and_edits_never_break_a_good_stack_or_leave_a_stale_verdict(project, seed):
    """The user's code fails on one release of toy, or on none. Every other stack is good."""
    chance = random.Random(seed)
    versions = ["1.0.0", "2.0.0", "3.0.0"]
    for version in versions:
        source = f"from . import core\n__version__ = {version!r}"
        project.wheel("toy", version, files={"toy/__init__.py": source, "toy/core.py": "SOUND = True"})
    code = FAULTS + "import helper\nassert toy.core.SOUND and toy.__version__ != helper.FAILS_ON"
    toys.matrix(project, toys.check(project, "trains", code), toy=versions, bystander=["1.0.0", "2.0.0"])
    fault, bad = "", None
    project.write("helper.py", "FAILS_ON = None")
    project.compat("run", "--only", "toy<3")
    has_controls = True  # a crash can be put down to the machine only by a stack that has passed this code
    for _ in range(7):
        match chance.choice(["fault", "fault", "mend", "damage", "edit"]):
            case "fault":
                fault = chance.choice(["read-only", "files", "threads", *["memory"] * 2 * has_controls])
            case "mend":
                fault = ""
            case "damage":
                file = chance.choice(sorted(project.cache.rglob("core.py")) or [project.write("none", "")])
                file.unlink() if chance.random() < 0.5 else file.write_text("SOUND = False")
            case "edit":
                bad, has_controls = chance.choice([None, *versions]), False
                fault = "" if fault == "memory" else fault
                project.write("helper.py", f"FAILS_ON = {bad!r}")
        options = chance.choice([(), ("--no-reuse",), ("--only", f"toy=={chance.choice(versions)}")])
        project.compat("run", *options, expect=None, env={"FAULT": fault})
        has_controls |= not fault and "--only" not in options
        blamed = {
            toy
            for (toy, _), status in project.statuses("toy", "bystander").items()
            if status in ("broken", "flaky")
        }
        assert blamed <= {bad}

    def table(out):
        return {(row["id"], row["lock"], row["status"], row["reason"]) for row in project.rows(out)}

    project.compat("run", expect=None)
    project.compat("run", "--out", "fresh", env={"COMPAT_CACHE": str(project.folder.parent / "empty")})
    assert table(project.out) == table(project.folder / "fresh")

import os
import pty
import random
import signal
import time
from contextlib import suppress

import pytest

from tests.support import toys
from tests.support.project import Project, wait_until

WAITS_WITH_A_WORKER = """
if not os.path.exists("go"):
    worker = "import signal, time; signal.signal(15, signal.SIG_IGN); open('started', 'w'); time.sleep(600)"
    subprocess.Popen([sys.executable, "-c", worker], start_new_session=True).wait()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_loses_no_finished_record_and_leaves_no_worker(project, number):
    toys.matrix(project, toys.check(project, "quick"), toys.check(project, "waits", WAITS_WITH_A_WORKER))
    with project.start("run", "--jobs", 2, start_new_session=True) as process:
        wait_until(lambda: (project.folder / "started").exists() and any(project.out.glob("records/check-*")))
        os.killpg(process.pid, number)  # as a terminal does
        errors = process.communicate()[1]
    if number == signal.SIGKILL:
        wait_until(lambda: not project.processes())
    else:
        assert (process.returncode, project.processes()) == (130, []) and "Traceback" not in errors
        assert project.rows()[0]["status"] == "untested"
        assert {name: result["outcome"] for name, result in toys.results(project).items()} == {
            "quick": "pass"
        }
    project.write("go", "")
    summary = project.json("run")
    assert (summary["ran"], summary["rows"][0]["status"]) == (1, "good")
    assert not any(project.cache.glob("*work/*"))


def varied(project):
    """Good, broken twice over, unresolvable and drifting stacks, with results to reuse."""
    project.wheel("toy", "4.0.0", requires=["other>=9"])
    trains = """
    import toy
    time.sleep(0.1)
    emit("step", loss=5 if toy.__version__ == "1.0.0" else 6)
    assert toy.__version__ != "3.0.0"
    """
    checks = toys.check(project, "trains", trains), toys.check(project, "other", "import other")
    toys.matrix(project, *checks, toy=["1.0.0", "2.0.0", "3.0.0", "4.0.0"], other=["1.0.0", "none"])


def verdicts(project):
    return [
        (
            *(row[key] for key in ("id", "versions", "status", "lock", "reason")),
            [(result["check"], result["outcome"], result["cause"]) for result in row["results"]],
            row.get("history"),
            [note["kind"] for note in row.get("notes", [])],
        )
        for row in project.rows()
    ]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Its verdicts, and how long it went on after the first sign of work."""
    project = Project(tmp_path_factory.mktemp("unbroken") / "project")
    varied(project)
    with project.start("run") as process:
        process.stderr.readline()
        started = time.monotonic()
        process.communicate()
    assert {row["status"] for row in project.rows()} == {"good", "broken", "unresolvable"}
    assert any(row.get("notes") for row in project.rows())
    return verdicts(project), time.monotonic() - started


def test_twenty_kills_at_random_moments_end_in_the_table_of_an_unbroken_run(project, unbroken):
    expected, seconds = unbroken
    varied(project)
    moments, kills, rounds = random.Random(0), 0, 0
    while kills < 20:
        rounds += 1
        project.out = project.folder / f"out-{rounds}"
        project.variables["COMPAT_CACHE"] = str(project.folder.parent / f"cache-{rounds}")
        while True:
            with project.start("run", "--out", project.out) as process:
                process.stderr.readline()
                deadline = time.monotonic() + moments.uniform(0, seconds / 5)
                while process.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.005)
                if kills < 20:
                    process.kill()
                _, complaints = process.communicate()
            if process.returncode != -signal.SIGKILL:
                break
            kills += 1
        assert process.returncode == 0, complaints
        assert verdicts(project) == expected
    wait_until(lambda: not project.processes())


def test_two_runs_share_a_cache_and_an_output_folder(project, unbroken):
    varied(project)
    with project.start("run") as one, project.start("run") as other:
        errors = one.communicate()[1] + other.communicate()[1]
    assert (one.returncode, other.returncode) == (0, 0), errors
    # Each run may reuse another run, and a note goes only to the stacks that share the run that changed.
    assert [row[:-1] for row in verdicts(project)] == [row[:-1] for row in unbroken[0]]


def test_a_terminal_shows_what_is_running(project):
    toys.matrix(
        project, toys.check(project, "waits", "while not os.path.exists('go'): time.sleep(0.05)", timeout=60)
    )
    screen, terminal = pty.openpty()
    shown = b""
    with project.start("run", stderr=terminal, env={"TERM": "xterm", "COLUMNS": "120"}) as process:
        os.close(terminal)
        with suppress(OSError):  # how a terminal reports its end
            while chunk := os.read(screen, 1 << 16):
                shown += chunk
                if b" s  waits on 1 rank" in shown:
                    project.write("go", "")
        os.close(screen)
        assert "good" in process.communicate()[0]
    assert b"0 of 1 stacks done" in shown and b"\x1b[" in shown
    assert "\x1b" not in project.compat("run").stderr

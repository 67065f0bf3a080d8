"""Through the command: a user's check is reused until the code that it ran changes."""

import os
import signal
import time

from tests.support import toys
from tests.support.project import wait_until


def _outcomes(project):
    return {name: result["outcome"] for name, result in toys.results(project).items()}


def test_code_that_inputs_leave_out_is_run_again_when_it_changes(project):
    def code(text):
        for name in ("lib/c.py", "train.py"):
            project.write(name, text)
        project.write("go", "#!/usr/bin/env python\n" + text).chmod(0o755)

    project.write("src/b.py", "")
    (project.folder / "src/lib").symlink_to("../lib")
    commands = {
        "linked-subfolder": ["python", "-c", "import src.lib.c"],
        "dash-m": ["python", "-m", "train"],
        "no-suffix": ["./go"],
        "bash-c": ["bash", "-c", "python train.py"],
    }
    toys.matrix(project, *(toys.check(project, n, command=c, inputs=["src"]) for n, c in commands.items()))
    code("pass")
    project.compat("run")
    assert _outcomes(project) == dict.fromkeys(commands, "pass")
    code("raise SystemExit(1)")
    project.compat("run", expect=None)
    assert _outcomes(project) == dict.fromkeys(commands, "fail")


def test_a_check_that_writes_outputs_is_reused_until_its_helper_changes(project):
    code = """
        import helper
        attempt("train")
        os.makedirs("outputs", exist_ok=True)
        json.dump(time.time(), open("outputs/metrics.json", "w"))
    """
    toys.matrix(project, toys.check(project, "train", code, inputs=[]))
    project.write(".gitignore", "outputs/\n*.count\n*.log\n")
    counts = []
    for name in ("helper.py", "notes.log", "helper.py"):
        project.write(name, f"# {len(counts)}")
        project.compat("run")
        counts.append(len((project.folder / "train.count").read_text()))
    assert counts == [1, 1, 2]


def test_a_run_that_is_suspended_past_its_limit_still_passes(project):
    code = """
        open("pids", "w").write(f"{os.getppid()} {os.getpid()}")
        while not os.path.exists("go"):
            time.sleep(0.02)
    """
    toys.matrix(project, toys.check(project, "wait", code, timeout=4))
    file = project.folder / "pids"
    with project.start("run") as run:
        wait_until(lambda: file.exists() and file.read_text())
        pids = [run.pid, *map(int, file.read_text().split())]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(5)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.2)
        project.write("go", "")
        run.communicate()
    assert project.statuses("toy") == {"1.0.0": "good"}

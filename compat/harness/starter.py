"""Imports libraries once, then forks a supervisor and a check for each job that it is sent.

Its argument is a file that names the modules. Standard input is a socket: it says `ready` there, takes jobs, and
ends when the socket does. With each job comes a descriptor. The job's supervisor writes a byte to it, holds it while
it lives, and adds its error if it fails.

A job may be for another venv. The tracer marks whatever the check then still takes from this one.
"""

from __future__ import annotations

import gc
import os
import posix
import runpy
import site
import sys

from . import stacks
from .preloading import Preloader
from .tracing import tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LONGEST_MESSAGE = 1 << 17


def main() -> None:
    gc.disable()
    preloader = Preloader()
    # Its own imports go through the preloader too, since a fresh check has none of them.
    preloader.load([f"{__package__}.supervisor", "socket", "threading"])
    from .tree import end_with_parent

    end_with_parent()
    with open(sys.argv[1]) as file:
        names = file.read().split()
    packages = ", ".join(sorted({name.partition(".")[0] for name in names}))
    print(f"[compat] warm start: forked from a process that had imported {packages}", flush=True)
    preloader.load(names)
    if sys.modules["threading"].active_count() > 1:
        sys.exit("a library started a thread, which would not survive a fork")
    tracer.CURRENT.end()
    gc.freeze()

    job, supervisor_lives = _next_job()
    _leave_a_supervisor_behind(job["folder"], supervisor_lives)
    _move(job)
    preloader.hide()
    gc.enable()
    sys.argv[:] = job["arguments"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _next_job() -> tuple[dict[str, Any], int]:
    """Returns in a new process for each job."""
    import json
    import signal
    import socket

    on_child = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that supervisors leave no zombies
    with socket.socket(fileno=os.dup(0)) as host, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
        host.send(b"ready")
        while True:
            message, descriptors, *_ = socket.recv_fds(host, _LONGEST_MESSAGE, 1)
            if not message:
                posix._exit(0)
            if not os.fork():
                signal.signal(signal.SIGCHLD, on_child)
                return json.loads(message), descriptors[0]
            os.close(descriptors[0])


def _leave_a_supervisor_behind(folder: str, supervisor_lives: int) -> None:
    """Returns in the supervisor's child, set up as a command that the supervisor had started would be."""
    from .supervisor import Supervisor, prepare_child

    os.setsid()
    os.write(supervisor_lives, b"!")
    try:
        supervisor = Supervisor(folder)
        output, into_output = os.pipe()
        if pid := os.fork():
            os.close(into_output)
            supervisor.run((pid, output))
            posix._exit(0)  # the libraries' exit handlers are the check's to run
    except Exception as error:
        os.write(supervisor_lives, str(error).encode(errors="replace"))
        posix._exit(1)
    os.setsid()
    prepare_child()
    said_while_importing = os.pread(1, 1 << 15, 0)
    for standard in (1, 2):
        os.dup2(into_output, standard)
    for descriptor in (output, into_output, supervisor_lives):
        os.close(descriptor)
    os.write(1, said_while_importing)


def _move(job: dict[str, Any]) -> None:
    """Into the job's folder, variables and venv."""
    former, prefix = sys.prefix, os.path.dirname(os.path.dirname(job["python"]))

    def moved(path: str) -> str:
        return prefix + path[len(former) :] if f"{path}/".startswith(f"{former}/") else path

    os.chdir(job["cwd"])
    os.environ.update(job["variables"])
    sys.path[:] = [job["cwd"] if path == job["former_cwd"] else moved(path) for path in sys.path]
    site.PREFIXES[:] = map(moved, site.PREFIXES)
    sys.prefix = sys.exec_prefix = prefix
    sys.executable = job["python"]
    if spawn := sys.modules.get("multiprocessing.spawn"):
        spawn.set_executable(sys.executable)
    tracer.CURRENT.notes.begin(os.environ["COMPAT_TRACE"])
    stacks.keep(os.environ["COMPAT_STACKS"])


if __name__ == "__main__":
    main()

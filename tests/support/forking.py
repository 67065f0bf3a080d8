"""Runs `compat` in a fork of a process that has already imported it, since importing is a third of a toy run.

Each command still has a process, a folder and variables of its own. Run as a program, this file is the server.
"""

import atexit
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from pathlib import Path

# The interpreter or the C library reads these as it starts, so a fork cannot take other values.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ")
_SERVERS = 2  # they take turns, so that a run and its rerun order their sets differently, as real ones do
_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
_PYTHON = sys.executable
_idle = deque()


def can_fork(variables):
    names = {name for name in [*variables, *_VARIABLES] if name.startswith(_READ_AT_START)}
    return sys.executable == _PYTHON and all(variables.get(name) == _VARIABLES.get(name) for name in names)


def run(arguments, folder, variables, timeout):
    """Returns the exit code, the output and the errors."""
    server = _idle.popleft() if len(_idle) >= _SERVERS else _start_server()
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"{scratch}/stdout", f"{scratch}/stderr"]
        request = [arguments, str(folder), {name: str(value) for name, value in variables.items()}]
        print(json.dumps([*request, outputs, timeout]), file=server.stdin, flush=True)
        code = int(server.stdout.readline())
        _idle.append(server)
        stdout, stderr = (Path(path).read_text() for path in outputs)
    assert code != -signal.SIGALRM, f"not done after {timeout} s\n{stdout}\n{stderr}"
    return code, stdout, stderr


def _start_server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-P", __file__], env=_VARIABLES, **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    from compat.cli.commands import COMMANDS

    for name in [*(f"compat.cli.{command}" for command in [*COMMANDS, "main"]), "platformdirs", "pynvml"]:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            _run_command(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _run_command(arguments, folder, variables, outputs, timeout):
    from compat.cli.main import main

    for number, path in enumerate([os.devnull, *outputs]):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.argv[:] = ["compat", *arguments]
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        code = main(arguments)
    except SystemExit as end:  # from argparse
        code = end.code or 0
    # What the interpreter does as it ends, without the slow freeing of every object.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _serve()

"""The host's end of `harness.starter`: a process of one venv that has imported libraries, and forks checks."""

import json
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from compat import processes
from compat.environments.base import Interpreter, Launch, supervisor_error
from compat.harness.supervisor import variables_for

_PATIENCE = 120  # seconds, to import and to fork


class Starter:
    def __init__(self, venv: Interpreter, launch: Launch, modules: Sequence[str], trace: Path) -> None:
        """Imports with the variables of this launch, and traces that into a new folder. Raises OSError."""
        self._variables = variables_for(launch.order(), venv.all_variables())
        self._variables["COMPAT_TRACE"] = str(trace)
        del self._variables["COMPAT_STACKS"]
        self._cwd = os.path.realpath(launch.folder)
        trace.mkdir()
        (launch.folder / "modules").write_text("\n".join(modules))
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [venv.python, "-m", "compat_harness.starter", "modules"]
        processes.echo(command)
        with ExitStack() as ending:
            ending.enter_context(self._socket)
            with theirs, tempfile.TemporaryFile(dir=launch.folder) as output:
                process = subprocess.Popen(
                    command,
                    cwd=self._cwd,
                    env=self._variables,
                    stdin=theirs.fileno(),
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            ending.enter_context(process)
            ending.enter_context(processes.ended_on_interrupt(process))
            self._group = process.pid  # it is ours until the process is waited for
            ending.callback(self._kill)
            self._socket.settimeout(_PATIENCE)
            if not self._socket.recv(16):
                raise ConnectionError("the starter ended while importing")
            self._ending = ending.pop_all()

    def supervise(self, venv: Interpreter, launch: Launch) -> bool:
        """Runs a `python -m` command of this venv or another to its end. False if nothing was started."""
        order = launch.order()
        variables = variables_for(order, venv.all_variables())
        job = {
            "folder": str(launch.folder),
            "python": venv.python,
            "arguments": order["command"][2:],
            "cwd": os.path.realpath(order["cwd"]),
            "former_cwd": self._cwd,
            # The others stay as the libraries left them.
            "variables": {name: v for name, v in variables.items() if self._variables.get(name) != v},
        }
        processes.echo(order["command"], "forked from a starter")
        ours, supervisors = socket.socketpair()
        with ours:
            try:
                with supervisors:
                    socket.send_fds(self._socket, [json.dumps(job).encode()], [supervisors.fileno()])
                ours.settimeout(_PATIENCE)
                has_begun = bool(ours.recv(1))
            except OSError:
                has_begun = False
            if not has_begun:
                self._kill()
                return False
            ours.settimeout(None)
            if complaint := ours.recv(4096):  # or nothing, when the supervisor ends
                raise supervisor_error("failed", complaint)
        return True

    def _kill(self) -> None:
        """With whatever its libraries started. Supervisors have sessions of their own."""
        with suppress(ProcessLookupError):
            os.killpg(self._group, signal.SIGKILL)

    def close(self) -> None:
        self._ending.close()

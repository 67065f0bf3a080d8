"""The one place where the host starts tools (uv, pip-tools, interpreters) and waits for them."""

import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from compat.errors import MachineError
from compat.redact import without_credentials

_running: set["subprocess.Popen[Any]"] = set()
_guard = threading.Lock()
_verbose = threading.Event()


def show_commands(wanted: bool) -> None:
    (_verbose.set if wanted else _verbose.clear)()


def echo(command: Sequence[str | Path], where: str = "") -> None:
    """Show a command under `--verbose`. Whatever starts one without `run` calls this first."""
    if _verbose.is_set():
        text = without_credentials(shlex.join(map(str, command)))
        sys.stderr.write(f"$ {text}{where and f'  # {where}'}\n")  # one write, since threads share it


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    text: str = "",
    keep: Sequence[int] = (),
) -> "subprocess.CompletedProcess[str]":
    """Run a tool with `text` as its input. `keep` are file locks that must last as long as the tool does."""
    echo(command)
    try:
        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            pass_fds=keep,
        )
    except OSError as error:
        raise MachineError(f"cannot start {Path(command[0]).name}: {error.strerror}.") from None
    with ended_on_interrupt(process), process:
        output, errors = process.communicate(text)
    if process.returncode < 0:
        raise MachineError(f"{Path(command[0]).name} was ended by signal {-process.returncode}.")
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


@contextmanager
def ended_on_interrupt(process: "subprocess.Popen[Any]") -> Iterator[None]:
    with _guard:
        _running.add(process)
    try:
        yield
    finally:
        with _guard:
            _running.discard(process)


def end_all() -> None:
    """End the running tools on an interrupt, so that no thread goes on waiting for a download."""
    with _guard:
        for process in _running:
            with suppress(ProcessLookupError):
                leads_a_group = os.getpgid(process.pid) == process.pid
                (os.killpg if leads_a_group else os.kill)(process.pid, signal.SIGTERM)

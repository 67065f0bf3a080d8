"""What the engine asks of a venv, an image or an interpreter that exists."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from compat import processes
from compat.errors import MachineError
from compat.locking.lockfile import Lock
from compat.planning.stack import Stack

# The caller's Python, installer and launcher settings would change a check, or carry credentials into it.
_WITHHELD = re.compile(
    r"PYTHON\w*|PIP_\w+|UV_\w+|VIRTUAL_ENV\w*|COMPAT_(TRACE|STACKS|EVENTS|SHARES_FILES)|TORCHELASTIC_\w+"
    r"|(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
)


@dataclass(frozen=True)
class Launch:
    """One start of the supervisor. Every path must be the same inside the environment as outside."""

    programs: Path  # the working folder from which `python -m compat_harness.supervisor FOLDER` runs
    folder: Path  # holds order.json; gets log and observation.json
    writable: tuple[Path, ...]
    readable: tuple[Path, ...]
    gpus: tuple[str, ...]  # UUIDs
    network: bool

    def order(self) -> Any:
        return json.loads((self.folder / "order.json").read_bytes())


class Environment(Protocol):
    """Frozen and picklable, so that a job can be sent to another node."""

    @property
    def python(self) -> str:
        """Return the interpreter's path, as a check sees it."""

    @property
    def image(self) -> str | None: ...

    def supervise(self, launch: Launch) -> None:
        """Run the supervisor to its end. Raise MachineError if it could not."""


class Runner(Protocol):
    """Makes environments. Its methods block, and are called from several threads."""

    @property
    def name(self) -> str: ...

    def base(self, python: str) -> str | None:
        """Return the digest of the base image, if there is one."""

    def interpreter(self, python: str) -> str | None:
        """Return what tells this Python from others of its series, or None where results must never be reused."""

    def environment(self, lock: Lock, stack: Stack) -> AbstractContextManager[Environment]:
        """Build it unless it exists, store its packages' manifests, and keep it from eviction while open."""

    def verify(self, lock: Lock, stack: Stack, environment: Environment) -> str | None:
        """Say what is damaged in an open environment. After damage, `environment()` gives a sound one."""

    def close(self) -> None:
        """Tidy up at the end of a run."""


def inherited_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _WITHHELD.fullmatch(name)}


@dataclass(frozen=True)
class Interpreter:
    """An environment on this machine's own file system."""

    python: str
    variables: Mapping[str, str] = field(default_factory=dict)
    image: None = None

    def supervise(self, launch: Launch) -> None:
        command: list[str | Path] = [sys.executable, "-S", "-m", "compat_harness.supervisor", launch.folder]
        processes.echo(command)
        processes.echo(launch.order()["command"], "under that supervisor")
        # In a session of its own, so that Ctrl-C and a kill of our group leave it to end the check.
        result = subprocess.run(
            command,
            cwd=launch.programs,
            env={**inherited_variables(), **self.variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
        if result.returncode:
            end_orphans(launch)
            raise supervisor_error(result.returncode, result.stderr.decode(errors="replace"))


def end_orphans(launch: Launch) -> None:
    """End the job of a killed supervisor. Its processes are known by a variable that names the job's folder."""
    mark = os.fsencode(f"COMPAT_STACKS={launch.order()['variables']['COMPAT_STACKS']}")
    ended: set[int] = set()
    while True:  # again, for those that forked meanwhile
        before = len(ended)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                if pid not in ended and mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    os.kill(pid, signal.SIGKILL)
                    ended.add(pid)
        if len(ended) == before:
            return


def supervisor_error(status: int, output: str) -> MachineError:
    said = output.strip().rpartition("\n")[2]
    cause = "disk-full" if "No space left" in output else None
    return MachineError(f"the check's supervisor ended with status {status}. {said}", cause)

"""Reads the hardware on a node, with a small job, before anything is locked or built.

It does not go through submitit, whose jobs fail without a word where they cannot see their folder.
This one answers by its exit status, which reaches us through the controller.
"""

import asyncio
import json
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from compat.digest import digest
from compat.errors import MachineError
from compat.files import write_atomic
from compat.flocks import locked
from compat.machine.gpus import Gpu
from compat.machine.hardware import Machine, discover
from compat.planning.matrix import Matrix
from compat.records.model import Hardware
from compat.running.slurm import commands, limits, partition
from compat.running.slurm.layout import listing
from compat.running.slurm.request import SbatchRequest, sbatch_options

_KEPT_SECONDS = 24 * 3600  # each job confirms the answer, and one that disagrees discards it
_MINUTES = 5
_TICK = 0.1
_QUEUE_SECONDS = 2
_LAG_SECONDS = 30
_FIRST_STATUS = 71


@dataclass(frozen=True)
class _SharedPath:
    path: Path
    what: str
    remedy: str


class Probe:
    def __init__(
        self, folder: Path, cache: Path, matrix: Matrix, nodes: partition.Partition, *, wants_gpu: bool
    ) -> None:
        self._options = matrix.slurm
        minutes = int(min(self._options.minutes or _MINUTES, _MINUTES, nodes.most_minutes))
        self._request = SbatchRequest(nodes=1, cpus=1, gpus=int(wants_gpu), minutes=minutes)
        self._asked = sbatch_options(self._request, self._options)
        has_files = matrix.check or matrix.workload.model or matrix.workload.tasks
        own = matrix.folder / matrix.path.name if matrix.path.is_file() else matrix.folder
        self._name = f"compat-probe-{digest([folder, self._asked, sys.executable, has_files and own], 12)}"
        self._folder = folder / self._name
        self._sights = [
            _SharedPath(self._folder / "lock", f"the cache, {cache}", "Set COMPAT_CACHE to a folder"),
            _SharedPath(Path(sys.executable), f"compat's interpreter, {sys.executable}", "Install compat"),
            _SharedPath(Path(__file__), f"compat's code, {Path(__file__).parents[2]}", "Install compat"),
        ]
        if has_files:
            self._sights.append(_SharedPath(own, f"the matrix's folder, {matrix.folder}", "Put it"))

    def forget(self) -> None:
        (self._folder / "answer").unlink(missing_ok=True)

    def machine(self, say: Callable[[str], None]) -> Machine:
        """Blocks the event loop, so it listens for an interrupt itself."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with _interrupts() as pause, ExitStack() as held:
            while not (machine := self._answer()):
                with suppress(BlockingIOError):  # another run is asking
                    held.enter_context(locked(self._folder / "lock", wait=False))
                    say("reading a node's hardware with a Slurm job")
                    return self._ask(pause, say)
                pause(_TICK)
            return machine

    def _answer(self) -> Machine | None:
        path = self._folder / "answer"
        with suppress(OSError, ValueError, TypeError, KeyError):
            if path.name in listing(self._folder) and time.time() - path.stat().st_mtime < _KEPT_SECONDS:
                fields = json.loads(path.read_bytes())
                gpus = tuple(Gpu(**gpu) for gpu in fields["gpus"])
                return Machine(**fields | {"hardware": Hardware(**fields["hardware"]), "gpus": gpus})
        return None

    def _ask(self, pause: Callable[[float], None], say: Callable[[str], None]) -> Machine:
        try:
            for _ in range(self._options.attempts):
                entry = self._entry()
                if not entry or entry.has_ended:  # else it is a killed run's, and will do
                    self._submit()
                entry = self._wait(pause, say)
                if machine := self._answer():
                    return machine
                if entry and entry.state == "FAILED":
                    raise self._failure(entry)
            raise MachineError(
                f"the job that reads a node's hardware ended as {entry.state if entry else 'lost'}."
            )
        except BaseException:
            with suppress(MachineError):
                commands.cancel(commands.queue([self._name]).values())
            pause(0)  # Ctrl-C also ends the Slurm command that was running, which is then no failure
            raise

    def _entry(self) -> commands.Entry | None:
        return commands.queue([self._name]).get((self._name, 0))

    def _submit(self) -> None:
        script = ["#!/bin/sh"]
        for status, sight in enumerate(self._sights, _FIRST_STATUS):
            script.append(f"[ -e {shlex.quote(str(sight.path))} ] || exit {status}")
        script.append(f"cd {shlex.quote(str(self._folder))}")
        device = "auto" if self._request.gpus else "cpu"
        script.append(f"exec {shlex.quote(sys.executable)} -m {__name__} {device} >log 2>&1\n")
        asked = self._asked | {"job-name": self._name, "output": os.devnull, "chdir": "/"}
        flags = (f"--{name}" if value is True else f"--{name}={value}" for name, value in asked.items())
        (self._folder / "log").unlink(missing_ok=True)
        try:
            commands.ask("sbatch", *flags, text="\n".join(script))
        except MachineError as error:
            raise MachineError(f"{error} Check the keys under [slurm].") from None

    def _wait(self, pause: Callable[[float], None], say: Callable[[str], None]) -> commands.Entry | None:
        """Until there is an answer, or will be none."""
        started = asked = time.monotonic()
        entry = completed = told = None
        while not self._answer():
            pause(_TICK)
            if time.monotonic() - asked < max(_QUEUE_SECONDS, min(30, (asked - started) / 10)):
                continue
            entry, asked = self._entry(), time.monotonic()
            if entry and entry.state == "COMPLETED":  # its file may not show here yet
                completed = completed or asked
                if asked - completed > _LAG_SECONDS:
                    break
            elif not entry or entry.has_ended:
                break
            elif entry.can_never_start:
                raise MachineError(
                    f"Slurm will not start a job ({entry.reason}). Check the keys under [slurm]."
                )
            elif entry.state == "PENDING" and entry.reason not in (told, "None"):
                told = entry.reason
                if limit := limits.never_starts(entry):
                    raise MachineError(f"Slurm will not start a job ({limit}). Check the keys under [slurm].")
                say(f"waiting in Slurm's queue ({entry.reason})")
                if not any(
                    node.is_up for node in partition.look(self._options).fitting(1, self._request.gpus)
                ):
                    raise MachineError("none of the partition's nodes is up. Run again when one is.")
        return entry

    def _failure(self, entry: commands.Entry) -> MachineError:
        shown = dict(re.findall(r"(\w+)=([^\s:]+)", commands.ask("scontrol", "show", "job", entry.id)))
        node, status = shown.get("BatchHost", "?"), int(shown.get("ExitCode", 0))
        if sight := dict(enumerate(self._sights, _FIRST_STATUS)).get(status):
            return MachineError(
                f"node {node} cannot see {sight.what}. {sight.remedy} on a file system that the nodes share."
            )
        said = f"status {status}"
        with suppress(OSError, IndexError):
            said = (self._folder / "log").read_text(errors="replace").splitlines()[-1]
        return MachineError(f"compat does not start on node {node}: {said}")


@contextmanager
def _interrupts() -> Iterator[Callable[[float], None]]:
    """Gives a `sleep` that raises CancelledError once the user has interrupted."""
    received: list[int] = []

    def pause(seconds: float) -> None:
        time.sleep(seconds)
        if received:
            raise asyncio.CancelledError

    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield pause
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


if __name__ == "__main__":
    write_atomic(Path("answer"), json.dumps(asdict(discover("cpu" if sys.argv[1] == "cpu" else "auto"))))

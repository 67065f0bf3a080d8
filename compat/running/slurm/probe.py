"""Reads the hardware on a node, with a small job, before anything is locked or built.

It does not go through submitit, whose jobs fail without a word where they cannot see their folder.
This one says what it cannot see by its exit status, which reaches us through the controller.
"""

import asyncio
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from compat.digest import digest
from compat.errors import MachineError
from compat.files import write_atomic
from compat.machine.hardware import Machine, discover
from compat.planning.matrix import Matrix
from compat.running.slurm import commands
from compat.running.slurm.layout import JobFolder, NodeResult
from compat.running.slurm.request import SbatchRequest, sbatch_options
from compat.running.slurm.watcher import Watcher

_KEPT_SECONDS = 24 * 3600  # each job confirms the answer, and one that disagrees discards it
_MINUTES = 5
_FIRST_STATUS = 71


class Probe:
    def __init__(self, folder: Path, cache: Path, matrix: Matrix, most_minutes: float, gpus: int) -> None:
        self._options = matrix.slurm
        minutes = int(min(self._options.minutes or _MINUTES, _MINUTES, most_minutes))
        self._request = SbatchRequest(nodes=1, cpus=1, gpus=gpus, minutes=minutes)
        self._asked = sbatch_options(self._request, self._options)
        # What a node must see, each with what to say if it does not.
        self._shared = {
            folder: f"the cache, {cache}. Set COMPAT_CACHE to a folder",
            Path(sys.executable): f"compat's interpreter, {sys.executable}. Install compat",
            Path(__file__): f"compat's code, {Path(__file__).parents[2]}. Install compat",
        }
        if matrix.check or matrix.workload.model or matrix.workload.tasks:
            own = matrix.folder / matrix.path.name if matrix.path.is_file() else matrix.folder
            self._shared[own] = f"the matrix's folder, {matrix.folder}. Put it"
        self._kept = folder / f"{digest([self._asked, *self._shared], 12)}.json"

    def forget(self) -> None:
        self._kept.unlink(missing_ok=True)

    async def machine(self, watcher: Watcher, say: Callable[[str], None]) -> Machine:
        with suppress(OSError, ValueError):
            if time.time() - self._kept.stat().st_mtime < _KEPT_SECONDS:
                return msgspec.json.decode(self._kept.read_bytes(), type=Machine)
        say("reading a node's hardware with a Slurm job")
        for _ in range(self._options.attempts):
            folder = self._kept.with_name(f"compat-probe-{os.urandom(6).hex()}")
            folder.mkdir(parents=True)
            try:
                result = await self._run_job(folder, watcher)
                if result.kind == "done":
                    write_atomic(self._kept, answer := (folder / "answer").read_bytes())
                    return msgspec.json.decode(answer, type=Machine)
            finally:
                watcher.abandoned.add((folder.name, 0))
                shutil.rmtree(folder, ignore_errors=True)
            if result.kind == "refused":
                break
        raise MachineError(f"could not read a node's hardware: {result.reason.rstrip('.')}.")

    async def _run_job(self, folder: Path, watcher: Watcher) -> NodeResult:
        script = ["#!/bin/sh"]
        for status, path in enumerate(self._shared, _FIRST_STATUS):
            script.append(f"[ -e {shlex.quote(str(path))} ] || exit {status}")
        device = "auto" if self._request.gpus else "cpu"
        script.append(f"cd {shlex.quote(str(folder))} || exit {_FIRST_STATUS}")
        script.append(f"exec {shlex.quote(sys.executable)} -m {__name__} {device} >log 2>&1\n")
        asked = self._asked | {"job-name": folder.name, "output": os.devnull, "chdir": "/"}
        flags = (f"--{name}" if value is True else f"--{name}={value}" for name, value in asked.items())
        try:
            await asyncio.to_thread(commands.ask, "sbatch", *flags, text="\n".join(script))
        except MachineError as error:
            raise MachineError(f"{error} Check the keys under [slurm].") from None
        place, ended = JobFolder(folder, 0, 0, 1), asyncio.Future[NodeResult]()
        watcher.follow(place, self._request, ended)
        result = await ended
        if result.kind == "lost":
            entry = commands.queue([folder.name]).get(place.address)
            if entry and entry.state == "FAILED":
                raise self._failure(folder, commands.show("job", entry.id))
        return result

    def _failure(self, folder: Path, job: dict[str, str]) -> MachineError:
        node, status = job.get("BatchHost", "?"), int(job.get("ExitCode", "0").partition(":")[0])
        if unseen := dict(enumerate(self._shared.values(), _FIRST_STATUS)).get(status):
            return MachineError(f"node {node} cannot see {unseen} on a file system that the nodes share.")
        said = f"status {status}"
        with suppress(OSError, IndexError):
            said = (folder / "log").read_text(errors="replace").splitlines()[-1]
        return MachineError(f"compat does not start on node {node}: {said}")


if __name__ == "__main__":
    found = discover("cpu" if sys.argv[1] == "cpu" else "auto")
    write_atomic(Path("answer"), msgspec.json.encode(found))
    JobFolder(Path(), 0, 0, 1).end(0, NodeResult("done"))

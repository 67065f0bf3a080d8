"""Gathers the checks that wait, and submits them as arrays of batches through submitit."""

import asyncio
import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from compat.errors import MachineError
from compat.machine.hardware import Machine
from compat.planning.matrix import SlurmOptions
from compat.running.job import Job
from compat.running.slurm import commands, node
from compat.running.slurm.batching import Durations, pack
from compat.running.slurm.layout import JobFolder, NodeResult
from compat.running.slurm.request import SbatchRequest, sbatch_options
from compat.running.slurm.watcher import Watcher

_TICK = 0.1
_QUIET_SECONDS = 0.5  # with no new check, before those that wait are submitted
_GATHER_SECONDS = 3  # at most, while they keep coming
_SECONDS_PER_RECENT = 0.4  # for each submission of the last minute, so that a trickle is batched too
_QUEUED_GATHER_SECONDS = 20  # while Slurm keeps earlier jobs waiting, so that there is no hurry
_PAUSE_SECONDS = 2  # after a refusal
_SUBMIT_LIMIT = re.compile(r"(Max|Grp)Submit")


@dataclass(eq=False)
class WaitingCheck:
    job: Job
    request: SbatchRequest
    may_share: bool
    on_placed: Callable[[JobFolder], None]  # called before Slurm hears of it
    since: float = field(default_factory=time.monotonic)
    result: "asyncio.Future[NodeResult]" = field(default_factory=asyncio.Future)


@dataclass
class Submitter:
    folder: Path
    options: SlurmOptions
    machine: Machine
    durations: Durations
    watcher: Watcher
    most_jobs: int
    max_array: int
    _waiting: list[WaitingCheck] = field(default_factory=list)
    _recent: list[float] = field(default_factory=list)
    _worker: asyncio.Task[None] | None = None

    async def run(self, check: WaitingCheck) -> NodeResult:
        self._waiting.append(check)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await check.result

    async def close(self) -> None:
        """Let an sbatch that is under way finish, so that its jobs can be found and cancelled."""
        if self._worker:
            await self._worker

    async def _work(self) -> None:
        while waiting := [each for each in self._waiting if not each.result.done()]:
            self._waiting = waiting
            room = min(self.most_jobs - self.watcher.count_jobs(), self.max_array)
            if room <= 0 or self._is_gathering():
                await asyncio.sleep(_TICK)
                continue
            alike = [each for each in waiting if each.request == waiting[0].request]
            expected = self.durations.expected([each.job for each in alike])
            batches = pack([expected[n] if each.may_share else math.inf for n, each in enumerate(alike)])
            await self._submit([[alike[position] for position in batch] for batch in batches[:room]])

    def _is_gathering(self) -> bool:
        oldest, newest = (time.monotonic() - each.since for each in (self._waiting[0], self._waiting[-1]))
        if self.watcher.is_any_queued:
            return oldest < _QUEUED_GATHER_SECONDS
        self._recent = [at for at in self._recent if time.monotonic() - at < 60]
        is_too_soon = oldest < _SECONDS_PER_RECENT * len(self._recent)
        return is_too_soon or (newest < _QUIET_SECONDS and oldest < _GATHER_SECONDS)

    async def _submit(self, batches: list[list[WaitingCheck]]) -> None:
        request, folder = batches[0][0].request, self.folder / f"compat-{os.urandom(6).hex()}"
        self._recent.append(time.monotonic())
        members = [(index, each) for index, batch in enumerate(batches) for each in batch]
        places = {each: JobFolder(folder, index, n, request.nodes) for n, (index, each) in enumerate(members)}
        orders = [
            node.Batch(tuple((each.job, places[each]) for each in batch), self.machine, request.start_seconds)
            for batch in batches
        ]
        try:
            for each, place in places.items():
                each.on_placed(place)
                place.work.mkdir(parents=True)
            await asyncio.to_thread(self._sbatch, folder, request, orders)
        except Exception as error:  # whatever it is, those that wait must hear of it
            jobs = self.watcher.count_jobs()
            if _SUBMIT_LIMIT.search(str(error)) and jobs + len(batches) > 1:
                self.most_jobs = max(1, jobs + len(batches) // 2)  # the site allows fewer
                return
            await asyncio.sleep(_PAUSE_SECONDS)
            for each in places:
                if not each.result.done():
                    each.result.set_exception(error)
            return
        for each, place in places.items():
            self._waiting.remove(each)
            self.watcher.follow(place, request, each.result)

    def _sbatch(self, folder: Path, request: SbatchRequest, orders: list[node.Batch]) -> None:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        # submitit asks for SIGUSR2 before the time limit, which would end a check as if it had crashed.
        own = {"chdir": str(folder), "signal": "B:URG@0"}
        executor = SlurmExecutor(folder)
        executor.update_parameters(
            job_name=folder.name,
            wckey=None,
            array_parallelism=len(orders),
            stderr_to_stdout=True,
            # MPI's variables would tell libraries that each node is one rank.
            srun_args=[f"--cpus-per-task={request.cpus}", "--kill-on-bad-exit=1", "--mpi=none"],
            additional_parameters=sbatch_options(request, self.options) | own,
        )
        try:
            executor.map_array(node.run, orders)
        except (FailedJobError, FailedSubmissionError) as error:
            raise MachineError(f"sbatch refused the job: {commands.complaint(str(error))}.") from None

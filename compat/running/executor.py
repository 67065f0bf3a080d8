"""Where jobs run. This module has the interface, and the executor for this machine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Protocol

from compat.flocks import locked
from compat.machine.hardware import Machine
from compat.machine.pool import Demand, Pool
from compat.running import scratch
from compat.running.job import Job, Placement, launch
from compat.running.progress import Progress


class Executor(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def machine(self) -> Machine:
        """The machine that runs the jobs."""

    @property
    def width(self) -> int:
        """How many jobs it is worth handing over at once. Each holds an environment."""

    async def start(self) -> None: ...

    def cannot_run(self, ranks: int, nodes: int) -> str | None: ...

    def run(self, job: Job, *, label: str, alone: bool = False) -> AbstractAsyncContextManager[Path]:
        """Run a job, give its work folder, and remove that afterwards. Cancelling ends the job.

        Raises MachineError if the job could not run. `alone` asks for a quiet machine, to measure speed.
        """

    async def close(self) -> None: ...


class LocalExecutor:
    name = "local"

    def __init__(self, machine: Machine, area: Path, jobs: int | None, progress: Progress) -> None:
        self.machine = machine
        self.width = 8 * max(len(machine.gpus), jobs or machine.cores)
        self._area = area
        self._pool = Pool(machine, jobs, progress.say)
        self._progress = progress

    async def start(self) -> None:
        scratch.sweep(self._area)

    def cannot_run(self, ranks: int, nodes: int) -> str | None:
        return f"{nodes} nodes need --executor slurm" if nodes > 1 else self.machine.cannot_run(ranks)

    @asynccontextmanager
    async def run(self, job: Job, *, label: str, alone: bool = False) -> AsyncIterator[Path]:
        demand = Demand(_cores_or_cards(job), job.need.memory)
        with scratch.folder(self._area) as work:
            async with self._pool.hold(demand, alone=alone) as grant:
                with self._progress.doing(label):
                    gpus = tuple(gpu for gpu in self.machine.gpus if gpu.uuid in grant.gpus)
                    await self._launch(job, work, Placement(gpus, grant.port))
            yield work

    async def _launch(self, job: Job, work: Path, placement: Placement) -> None:
        lifeline, running = work / "lifeline", None
        try:
            with locked(lifeline):
                running = asyncio.ensure_future(asyncio.to_thread(launch, job, work, placement, lifeline))
                await asyncio.shield(running)
        except asyncio.CancelledError:
            if running:  # the lifeline is cut; the cards are free only when the supervisor has ended the job
                await asyncio.gather(running, return_exceptions=True)
            raise

    async def close(self) -> None:
        pass


def _cores_or_cards(job: Job) -> int:
    """Count what a job keeps busy. Much of a tiny one on CPU is torchrun starting and ending, on one core."""
    is_tiny = not (job.task.check.is_own or (job.task.check.uses_workload and job.workload.is_real))
    return max(1, job.task.ranks - 1) if is_tiny and job.device == "cpu" else job.task.ranks

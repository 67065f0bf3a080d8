"""Packs jobs onto GPUs, or onto cores, within the host's memory: largest first, then whatever still fits."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from compat.errors import MachineError
from compat.machine.claims import Claim, claim, claim_port
from compat.machine.hardware import Machine

# Another run cannot wake this one, so cards that it holds are tried again this often.
_RETRY_SECONDS = 0.2


@dataclass(frozen=True, order=True)
class Demand:
    ranks: int
    memory: int = 0  # bytes of host memory, all ranks together


@dataclass(frozen=True)
class Grant:
    gpus: tuple[str, ...]  # UUIDs; empty on CPU
    port: int


@dataclass(eq=False)
class _Reservation:
    size: Demand
    alone: bool
    granted: asyncio.Future[Grant] = field(default_factory=asyncio.Future)
    gpus: tuple[str, ...] = ()
    claims: list[Claim] = field(default_factory=list)  # none until it starts


class Pool:
    def __init__(
        self, machine: Machine, jobs: int | None = None, say: Callable[[str], None] | None = None
    ) -> None:
        """`say` is told, once, when a job has to wait for another run's cards."""
        self._machine = machine
        self._most_jobs = jobs
        self._say = say
        self._whole = Demand(len(machine.gpus) or jobs or machine.cores, machine.memory)
        self._jobs: list[_Reservation] = []  # waiting or running, in the order of their arrival
        self._next_dispatch: asyncio.Handle | None = None

    @asynccontextmanager
    async def hold(self, demand: Demand, *, alone: bool = False) -> AsyncIterator[Grant]:
        """Wait for room. With `alone`, no other job runs meanwhile, and none starts while this one waits."""
        if reason := self._machine.cannot_run(demand.ranks):
            raise MachineError(reason)
        # A job larger than the machine takes all of it. Whether it is worth starting is preflight's call.
        size = Demand(min(demand.ranks, self._whole.ranks), min(demand.memory, self._whole.memory))
        self._jobs.append(job := _Reservation(size, alone))
        self._dispatch_after(0)
        try:
            yield await job.granted
        finally:
            self._jobs.remove(job)
            for held in job.claims:
                held.release()
            self._dispatch_after(0)

    def _dispatch_after(self, seconds: float) -> None:
        # Never at once: jobs that arrive together must be seen together, or the first would beat the largest.
        if self._next_dispatch:
            self._next_dispatch.cancel()
        self._next_dispatch = asyncio.get_running_loop().call_later(seconds, self._dispatch)

    def _dispatch(self) -> None:
        while job := self._next_job():
            # Cards are claimed all at once and the spare ones given back, so two runs cannot deadlock.
            cards: dict[str, Claim] = {}
            try:
                ours = {uuid for each in self._jobs for uuid in each.gpus}
                for gpu in self._machine.gpus:
                    if gpu.uuid not in ours and (held := claim(gpu.uuid)):
                        cards[gpu.uuid] = held
                if self._machine.gpus and len(cards) < job.size.ranks:
                    self._wait_for_other_runs()
                    if not (smaller := self._next_job(most_ranks=len(cards))):
                        return
                    job = smaller
                port, held = claim_port()
                job.gpus = tuple(cards)[: job.size.ranks]
                job.claims = [held, *(cards.pop(uuid) for uuid in job.gpus)]
                job.granted.set_result(Grant(job.gpus, port))
            except (MachineError, OSError) as error:
                job.granted.set_exception(error)
            finally:
                for spare in cards.values():
                    spare.release()

    def _next_job(self, most_ranks: int | None = None) -> _Reservation | None:
        """Choose the largest waiting job that fits, and of equals the first. Ranks count before memory."""
        running = [job for job in self._jobs if job.claims]
        if len(running) == self._most_jobs or (running and any(job.alone for job in self._jobs)):
            return None
        waiting = [job for job in self._jobs if not job.granted.done()]
        waiting = [job for job in waiting if job.alone] or waiting
        if most_ranks is None:
            most_ranks = self._whole.ranks - sum(job.size.ranks for job in running)
        memory = self._whole.memory - sum(job.size.memory for job in running)
        fitting = [job for job in waiting if job.size.ranks <= most_ranks and job.size.memory <= memory]
        return max(fitting, key=lambda job: job.size, default=None)

    def _wait_for_other_runs(self) -> None:
        if self._say:
            say, self._say = self._say, None
            say("waiting for GPUs that another compat run holds")
        # Jittered, or two runs could keep catching each other in the act of claiming.
        self._dispatch_after(_RETRY_SECONDS * random.uniform(0.5, 1.5))

"""Packs jobs onto GPUs, or onto cores, within the host's memory: largest first, then whatever still fits."""

import asyncio
import random
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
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


def largest_that_fits(waiting: Sequence[Demand], free: Demand) -> Demand | None:
    """The packing decision. `waiting` is sorted; more ranks come before more memory."""
    ranks = free.ranks
    while position := bisect_right(waiting, Demand(ranks, free.memory)):
        candidate = waiting[position - 1]
        if candidate.memory <= free.memory:
            return candidate
        ranks = candidate.ranks
    return None


@dataclass(eq=False)
class _Reservation:
    size: Demand
    alone: bool
    granted: asyncio.Future[Grant]
    gpus: tuple[str, ...] = ()
    claims: list[Claim] = field(default_factory=list)


class _Queue:
    """Waiting jobs, first come first served within a size."""

    def __init__(self) -> None:
        self.sizes: list[Demand] = []
        self._jobs: dict[Demand, OrderedDict[_Reservation, None]] = {}

    def add(self, job: _Reservation) -> None:
        if job.size not in self._jobs:
            insort(self.sizes, job.size)
        self._jobs.setdefault(job.size, OrderedDict())[job] = None

    def first(self, size: Demand) -> _Reservation:
        return next(iter(self._jobs[size]))

    def discard(self, job: _Reservation) -> None:
        if job in (jobs := self._jobs.get(job.size, OrderedDict())):
            del jobs[job]
            if not jobs:
                del self._jobs[job.size]
                del self.sizes[bisect_left(self.sizes, job.size)]


class Pool:
    def __init__(
        self, machine: Machine, jobs: int | None = None, say: Callable[[str], None] | None = None
    ) -> None:
        """`say` is told, once, when a job has to wait for another run's cards."""
        self._machine = machine
        self._most_jobs = jobs
        self._say = say
        self._whole = Demand(len(machine.gpus) or jobs or machine.cores, machine.memory)
        self._sharing, self._alone = _Queue(), _Queue()
        self._running: set[_Reservation] = set()
        self._next_dispatch: asyncio.Handle | None = None

    def hold(self, demand: Demand) -> AbstractAsyncContextManager[Grant]:
        return self._hold(demand, alone=False)

    def alone(self, demand: Demand) -> AbstractAsyncContextManager[Grant]:
        """As `hold`, with no other job of this pool running. Nothing new starts while it waits."""
        return self._hold(demand, alone=True)

    @asynccontextmanager
    async def _hold(self, demand: Demand, *, alone: bool) -> AsyncIterator[Grant]:
        if reason := self._machine.cannot_run(demand.ranks):
            raise MachineError(reason)
        # A job larger than the machine takes all of it. Whether it is worth starting is preflight's call.
        size = Demand(min(demand.ranks, self._whole.ranks), min(demand.memory, self._whole.memory))
        job = _Reservation(size, alone, asyncio.get_running_loop().create_future())
        queue = self._alone if alone else self._sharing
        queue.add(job)
        self._dispatch_soon()
        try:
            yield await job.granted
        finally:
            queue.discard(job)
            self._running.discard(job)
            for held in job.claims:
                held.release()
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        # Not at once: jobs that arrive together must be seen together, or the first would beat the largest.
        if isinstance(self._next_dispatch, asyncio.TimerHandle):
            self._next_dispatch.cancel()
        elif self._next_dispatch:
            return
        self._next_dispatch = asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._next_dispatch = None
        while job := self._next_job(self._whole.ranks - sum(job.size.ranks for job in self._running)):
            # Cards are claimed all at once and the spare ones given back, so two runs cannot deadlock.
            cards: dict[str, Claim] = {}
            try:
                if self._machine.gpus:
                    self._claim_free_cards(cards)
                    if len(cards) < job.size.ranks:
                        self._wait_for_other_runs()
                        if not (smaller := self._next_job(len(cards))):
                            return
                        job = smaller
                self._start(job, cards)
            except (MachineError, OSError) as error:
                self._queue().discard(job)
                job.granted.set_exception(error)
            finally:
                for spare in cards.values():
                    spare.release()

    def _queue(self) -> _Queue:
        return self._alone if self._alone.sizes else self._sharing

    def _next_job(self, free_ranks: int) -> _Reservation | None:
        if len(self._running) == self._most_jobs or any(job.alone for job in self._running):
            return None
        if self._alone.sizes and self._running:
            return None
        free = Demand(free_ranks, self._whole.memory - sum(job.size.memory for job in self._running))
        queue = self._queue()
        while size := largest_that_fits(queue.sizes, free):
            job = queue.first(size)
            if not job.granted.cancelled():
                return job
            queue.discard(job)  # its task has yet to wake, and will dispatch again when it does
        return None

    def _claim_free_cards(self, cards: dict[str, Claim]) -> None:
        ours = {uuid for job in self._running for uuid in job.gpus}
        for gpu in self._machine.gpus:
            if gpu.uuid not in ours and (held := claim(gpu.uuid)):
                cards[gpu.uuid] = held

    def _start(self, job: _Reservation, cards: dict[str, Claim]) -> None:
        port, held = claim_port()
        job.gpus = tuple(cards)[: job.size.ranks]
        job.claims = [held, *(cards.pop(uuid) for uuid in job.gpus)]
        self._queue().discard(job)
        self._running.add(job)
        job.granted.set_result(Grant(job.gpus, port))

    def _wait_for_other_runs(self) -> None:
        if self._say:
            say, self._say = self._say, None
            say("waiting for GPUs that another compat run holds")
        if not self._next_dispatch:
            # Jittered, or two runs could keep catching each other in the act of claiming.
            delay = _RETRY_SECONDS * random.uniform(0.5, 1.5)
            self._next_dispatch = asyncio.get_running_loop().call_later(delay, self._dispatch)

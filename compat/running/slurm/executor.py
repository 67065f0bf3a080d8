"""The executor for a Slurm cluster: it takes each check from ticket to finished work, over its attempts."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import astuple, replace
from pathlib import Path

from compat.digest import digest
from compat.environments.cache import Cache
from compat.errors import InputError, MachineError
from compat.machine.hardware import DeviceChoice, Machine
from compat.planning.matrix import Matrix
from compat.running.job import Job
from compat.running.progress import Progress
from compat.running.slurm import commands, partition
from compat.running.slurm.batching import Durations
from compat.running.slurm.commands import Address
from compat.running.slurm.layout import JobFolder, NodeResult, listing
from compat.running.slurm.probe import Probe
from compat.running.slurm.request import SbatchRequest, request_for, site_options
from compat.running.slurm.submitter import Submitter, WaitingCheck
from compat.running.slurm.tickets import Ticket, Tickets
from compat.running.slurm.watcher import Watcher

_CHECKS_PER_JOB = 16  # handed over at once, so that there are enough to batch
_MOST_CHECKS = 1000
_ORPHAN_SECONDS = 7 * 24 * 3600  # that a killed run's checks wait for its matrix to be run again
_CLOSING_SECONDS = 10

_Finished = tuple[JobFolder, NodeResult]


class SlurmExecutor:
    name = "slurm"
    machine: Machine  # known after `start`

    def __init__(
        self, matrix: Matrix, cache: Cache, device: DeviceChoice, jobs: int | None, progress: Progress
    ) -> None:
        commands.require()
        options = matrix.slurm
        if re.search(r"[%\\'\"\n]", str(cache.root)):
            raise InputError(
                f"{cache.root}: Slurm misreads %, \\ and quotes in a path. Set COMPAT_CACHE to another folder."
            )
        commands.drop_misleading_variables(site_options(options))
        cluster, self._max_array = commands.site()
        if not options.partition and os.environ.get("SBATCH_PARTITION"):
            options = replace(options, partition=os.environ["SBATCH_PARTITION"])
        self._options, matrix = options, replace(matrix, slurm=options)
        try:
            self._partition = partition.look(options)
        except InputError as error:
            raise InputError(f"{matrix.path}: {error}") from None
        self._device = device
        self._wants_gpu = device != "cpu" and bool(self._partition.fitting(1, 1))
        self._progress = progress
        self._most_jobs = min(jobs or options.max_jobs, options.max_jobs)
        self.width = min(_CHECKS_PER_JOB * self._most_jobs, _MOST_CHECKS)

        # Clusters and users may share a cache, and none sees another's jobs.
        area = cache.area("slurm") / f"{digest(cluster, 8)}-{os.getuid()}"
        most_minutes = self._partition.most_minutes
        self._probe = Probe(area / "probes", cache.root, matrix, most_minutes, gpus=int(self._wants_gpu))
        self._matrix = digest(matrix.path.resolve())
        self._submissions = area / "jobs"
        self._withdrawn_from: set[Address] = set()  # the jobs that held a check which is now withdrawn
        self._durations = Durations(area / "durations.json")
        self._watcher = Watcher(options, self._needed, progress.say)
        self._tickets = Tickets(area / "tickets", self._submissions, self._withdrawn)
        self._ending = AsyncExitStack()

    async def start(self) -> None:
        self.machine = await self._find_machine()
        self._submitter = Submitter(
            self._submissions,
            self._options,
            self.machine,
            self._durations,
            self._watcher,
            self._most_jobs,
            max_array=min(self._options.max_array or self._max_array, self._max_array),
        )
        self._tickets.sweep(lambda ticket: not ticket.can_be_picked_up or ticket.age > _ORPHAN_SECONDS)
        self._ending.callback(self._tickets.sweep, lambda ticket: ticket.matrix == self._matrix)
        self._ending.push_async_callback(self._submitter.close)

    async def _find_machine(self) -> Machine:
        machine = None
        if self._wants_gpu or self._device != "cuda":
            machine = await self._probe.machine(self._watcher, self._progress.say)
        if machine is None or (self._device == "cuda" and not machine.gpus):
            self._probe.forget()
            raise MachineError(
                f"--device cuda needs a GPU: {machine.why_no_gpus if machine else 'the partition has none'}. "
                "Set partition under [slurm], or pass --device cpu for CPU rows."
            )
        if self._wants_gpu and not machine.gpus:
            self._progress.say(
                f"the rows will be for CPU, as the node's GPU is unusable: {machine.why_no_gpus}"
            )
        # The most that a job could get. What is free is read by each job, on its own node.
        memory = max(node.memory for node in self._partition.nodes)
        return replace(machine, memory=max(memory, machine.memory), shm=max(memory, machine.shm))

    def cannot_run(self, ranks: int, nodes: int) -> str | None:
        cards = self.machine.gpus
        if ranks > 1 and cards and cards[0].is_slice:
            return f"needs {ranks} whole GPUs; the partition has MIG slices, and a job gets only one"
        return self._partition.cannot_give(nodes, ranks * self._options.cpus_per_rank, ranks if cards else 0)

    @asynccontextmanager
    async def run(self, job: Job, *, label: str, alone: bool = False) -> AsyncIterator[Path]:
        request = request_for(job, self._options, self._partition.most_minutes, alone=alone)
        async with self._tickets.owning(job.name):
            with self._progress.doing(label):
                picked_up = await self._pick_up(job, request, label)
                place, result = picked_up or await self._attempt(job, request, label)
            self._durations.add(job, result.seconds)
            yield place.work

    async def _pick_up(self, job: Job, request: SbatchRequest, label: str) -> _Finished | None:
        """Follow another run's job for the same check. What went wrong there costs this run no attempt."""
        ticket = self._tickets.read(job.name)
        if not ticket or ticket.terms != self._terms(job, request) or not ticket.place.work.exists():
            return None
        self._progress.say(f"picking up another run's job: {label}")
        self._watcher.follow(ticket.place, request, ended := asyncio.Future[NodeResult]())
        result = await ended
        return (ticket.place, result) if result.kind == "done" else None

    async def _attempt(self, job: Job, request: SbatchRequest, label: str) -> _Finished:
        places = []

        def write_ticket(place: JobFolder) -> None:
            places.append(place)
            can_be_picked_up = job.task.check.inputs is not None  # or its name differs in every run
            ticket = Ticket(place, self._terms(job, request), self._matrix, can_be_picked_up, time.time())
            self._tickets.withdraw(job.name)
            self._tickets.write(job.name, ticket)

        lost = 0
        while True:
            self._tickets.withdraw(job.name)
            # After a loss it goes alone, in case it was one of its batch that killed the job.
            may_share = request.start_seconds > 0 and not lost
            try:
                result = await self._submitter.run(WaitingCheck(job, request, may_share, write_ticket))
            except MachineError as error:
                result = NodeResult("lost", str(error).rstrip("."))
            if result.kind == "done":
                return places[-1], result
            if result.kind == "other-hardware":
                self._probe.forget()  # it may be that every node has changed
            if result.kind in ("refused", "other-hardware"):
                raise MachineError(result.reason, result.cause)
            if result.kind == "lost":
                lost += 1
                count = f"attempt {lost} of {self._options.attempts}"
                if lost >= self._options.attempts:
                    raise MachineError(f"{result.reason}, at {count}.", result.cause)
                self._progress.say(f"{result.reason}, at {count}: {label}")

    def _terms(self, job: Job, request: SbatchRequest) -> str:
        return digest([astuple(request), site_options(self._options), job.programs])

    def _needed(self) -> set[Address]:
        return {ticket.place.address for ticket in self._tickets if not ticket.place.has_ended()}

    def _withdrawn(self, place: JobFolder) -> None:
        self._withdrawn_from.add(place.address)
        if not place.has_ended():
            self._watcher.abandoned.add(place.address)
        shutil.rmtree(place.work, ignore_errors=True)

    async def close(self) -> None:
        await self._ending.aclose()
        try:
            await self._clear_up()
        except MachineError as error:
            self._progress.say(f"{error} Jobs named compat-* may be left; they end as soon as they start.")
        self._durations.save()

    async def _clear_up(self) -> None:
        """See our jobs out of the queue, and remove the folders of those that have left it."""
        names = listing(self._submissions)  # first: a submission's tickets are written before its folder
        names -= {ticket.place.submission.name for ticket in self._tickets}
        ours = (self._withdrawn_from | self._watcher.abandoned) - self._needed()
        deadline = time.monotonic() + _CLOSING_SECONDS
        while True:
            jobs = await asyncio.to_thread(self._watcher.cancel_abandoned, names | {n for n, _ in ours})
            live = {address for address, entry in jobs.items() if not entry.has_ended}
            if not live & ours or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.5)
        await asyncio.to_thread(commands.cancel, [jobs[address] for address in live & ours])
        for name in names - {name for name, _ in live}:
            shutil.rmtree(self._submissions / name, ignore_errors=True)

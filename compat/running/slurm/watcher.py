"""Follows submitted checks to their end, and cancels the jobs that no check needs any more."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from compat.errors import CompatError
from compat.planning.matrix import SlurmOptions
from compat.running.slurm import commands, limits, partition
from compat.running.slurm.commands import Address, Entry
from compat.running.slurm.layout import JobFolder, NodeResult, listing
from compat.running.slurm.request import SbatchRequest

_TICK = 0.25
_QUEUE_SECONDS = 3  # between questions to the controller, for all jobs together
_SILENT_SECONDS = 40  # Slurm itself waits five minutes, by default, before it gives up a node
_FIRST_PULSE_SECONDS = 300  # a prolog, and Python from a cold file system
_UNANSWERED_SECONDS = 600
_DOWN_SECONDS = 15
# For a result that was written on a node and has not shown here yet.
_LAG_SECONDS = {"COMPLETED": 30, "COMPLETING": 15, "GONE": 30}
_FATES = {
    "CANCELLED": ("was cancelled", "terminated"),
    "PREEMPTED": ("was pre-empted", "terminated"),
    "NODE_FAIL": ("lost a node", None),
    "BOOT_FAIL": ("lost a node", None),
    "TIMEOUT": ("reached Slurm's time limit (raise minutes under [slurm])", "terminated"),
    "OUT_OF_MEMORY": ("ran out of memory (raise memory-gb under [slurm])", "host-oom"),
}


@dataclass(frozen=True)
class _QueueSnapshot:
    time: float  # at which the question was asked
    jobs: dict[Address, Entry]


class _Stopwatch:
    """For how long something has been as it is."""

    def __init__(self) -> None:
        self._value: object = self
        self._since = 0.0

    def __call__(self, value: object) -> float:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since


class Watcher:
    def __init__(
        self, options: SlurmOptions, needed: Callable[[], Collection[Address]], say: Callable[[str], None]
    ) -> None:
        """`needed` gives the jobs that hold an unfinished check of any run."""
        self._options = options
        self._needed = needed
        self._say = say
        self._watched: Counter[str] = Counter()
        self._abandoned: set[Address] = set()
        self._listings: dict[Path, tuple[float, set[str]]] = {}
        self._sight = _QueueSnapshot(-math.inf, {})
        self._asked = -math.inf
        self._is_unanswered = False
        self._nodes: tuple[float, partition.Partition] | None = None
        self._limits: dict[tuple[SbatchRequest, str], str | None] = {}
        self._asking = asyncio.Lock()

    def abandon(self, place: JobFolder) -> None:
        self._abandoned.add(place.address)

    def is_any_queued(self) -> bool:
        """Whether Slurm has looked at a watched job and found that it must wait."""
        watched = (entry for (name, _), entry in self._sight.jobs.items() if name in self._watched)
        return any(entry.state == "PENDING" and entry.reason != "None" for entry in watched)

    async def ending(self, place: JobFolder, request: SbatchRequest, label: str) -> NodeResult:
        self._watched[place.submission.name] += 1
        try:
            return await self._follow(place, request, label)
        finally:
            self._watched -= Counter([place.submission.name])

    async def cancel_abandoned(self, also: Collection[str] = ()) -> dict[Address, Entry]:
        """Returns the queue as it was before, for the watched jobs and those named in `also`."""
        abandoned = set(self._abandoned)
        names = {*self._watched, *(name for name, _ in abandoned), *also}
        jobs = await asyncio.to_thread(commands.queue, names)
        live = {address for address in abandoned if address in jobs and not jobs[address].has_ended}
        self._abandoned -= abandoned - live
        if live:
            await asyncio.to_thread(
                commands.cancel, [jobs[address] for address in live - set(self._needed())]
            )
        return jobs

    async def _follow(self, place: JobFolder, request: SbatchRequest, label: str) -> NodeResult:
        seen = time.monotonic()
        in_state, in_want = _Stopwatch(), _Stopwatch()
        silences = [_Stopwatch() for _ in range(place.nodes)]
        was_queued = has_told = False
        loss = None
        while not (ending := _together(place.endings(None if loss else self._listing(place)), place.nodes)):
            if loss:
                return loss
            await asyncio.sleep(_TICK)
            sight = await self._look()
            if sight.time <= seen:
                if self._is_unanswered and time.monotonic() - seen > _UNANSWERED_SECONDS:
                    loss = NodeResult("refused", "Slurm's controller does not answer.")
                continue
            seen, was_queued = sight.time, was_queued or place.address in sight.jobs
            entry = sight.jobs.get(place.address, Entry("", "GONE", ""))
            seconds = in_state((entry.state, entry.can_never_start))
            if entry.has_ended or entry.state in _LAG_SECONDS:
                if not was_queued or seconds >= _LAG_SECONDS.get(entry.state, 0):
                    loss = self._fate(place, entry)
            elif entry.state == "RUNNING":
                loss = _silence(place, silences, seconds)
            elif entry.can_never_start and seconds >= _QUEUE_SECONDS:
                loss = NodeResult("refused", f"Slurm will not start the job ({entry.reason}). Check [slurm].")
            elif entry.state == "PENDING" and (limit := await self._exceeded_limit(request, entry)):
                loss = NodeResult("refused", f"Slurm will not start the job ({limit}). Check [slurm].")
            elif entry.state == "PENDING":
                is_short = await self._nodes_up(request) < request.nodes
                if in_want(is_short) >= _DOWN_SECONDS and is_short:
                    loss = NodeResult(
                        "refused", "too few of the partition's nodes are up. Run again when they are."
                    )
                elif seconds > 60 and not has_told:
                    has_told = True
                    self._say(f"waiting in Slurm's queue ({entry.reason}): {label}")
        return ending

    def _listing(self, place: JobFolder) -> set[str]:
        now = time.monotonic()
        self._listings = {folder: each for folder, each in self._listings.items() if now - each[0] < _TICK}
        if place.submission not in self._listings:
            self._listings[place.submission] = (now, listing(place.submission))
        return self._listings[place.submission][1]

    async def _look(self) -> _QueueSnapshot:
        """The last answer. A controller that gives none has lost no job."""
        if time.monotonic() - self._asked >= _QUEUE_SECONDS and not self._asking.locked():
            async with self._asking:
                asked = time.monotonic()
                try:
                    self._sight, self._is_unanswered = (
                        _QueueSnapshot(asked, await self.cancel_abandoned()),
                        False,
                    )
                except CompatError as error:
                    if not self._is_unanswered:
                        self._say(f"{error} Waiting for it to answer.")
                    self._is_unanswered = True
                self._asked = time.monotonic()
        return self._sight

    async def _exceeded_limit(self, request: SbatchRequest, entry: Entry) -> str | None:
        """Asked once for all the jobs that have one request and wait for one reason."""
        async with self._asking:
            if (request, entry.reason) not in self._limits:
                self._limits[request, entry.reason] = await asyncio.to_thread(limits.never_starts, entry)
        return self._limits[request, entry.reason]

    async def _nodes_up(self, request: SbatchRequest) -> float:
        async with self._asking:
            if self._nodes is None or time.monotonic() - self._nodes[0] > _DOWN_SECONDS / 3:
                try:
                    self._nodes = (time.monotonic(), await asyncio.to_thread(partition.look, self._options))
                except CompatError:
                    return math.inf
        return sum(node.is_up for node in self._nodes[1].fitting(request.cpus, request.gpus))

    def _fate(self, place: JobFolder, entry: Entry) -> NodeResult:
        what, cause = _FATES.get(entry.state, ("ended without a result", None))
        if entry.state == "FAILED":  # on the terminal only: Slurm's words name hosts
            for log in sorted(place.submission.glob(f"{entry.id}_*_log.out")):
                with suppress(OSError):
                    for line in log.read_text(errors="replace").splitlines()[-4:]:
                        self._say(f"job {entry.id}: {line}")
        return NodeResult("lost", f"the Slurm job {what}", cause)


def _together(endings: list[NodeResult], nodes: int) -> NodeResult | None:
    if unrun := [ending for ending in endings if ending.kind != "done"]:
        return unrun[0]
    return max(endings, key=lambda ending: ending.seconds) if len(endings) == nodes else None


def _silence(place: JobFolder, silences: list[_Stopwatch], running_seconds: float) -> NodeResult | None:
    """Compares each pulse with its last reading, since the nodes' clocks are not ours."""
    for node, silence in enumerate(silences):
        pulse = None
        with suppress(OSError):
            pulse = place.pulse(node).read_bytes()
        if min(silence(pulse), running_seconds) > (_SILENT_SECONDS if pulse else _FIRST_PULSE_SECONDS):
            return NodeResult("lost", "a node of the Slurm job fell silent")
    return None

"""Follows submitted jobs to their end, and cancels those that no check needs any more."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache

from compat.errors import CompatError
from compat.planning.matrix import SlurmOptions
from compat.running.slurm import commands, limits, partition
from compat.running.slurm.commands import Address, Entry
from compat.running.slurm.layout import JobFolder, NodeResult, listing
from compat.running.slurm.partition import Partition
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


class _Watch:
    def __init__(
        self, place: JobFolder, request: SbatchRequest, result: "asyncio.Future[NodeResult]"
    ) -> None:
        self.place = place
        self.request = request
        self.result = result
        self.was_queued = False
        self._readings: dict[str, tuple[object, float]] = {}

    def unchanged_for(self, what: str, value: object) -> float:
        """Note a reading, and return for how many seconds it has been the same."""
        if what not in self._readings or self._readings[what][0] != value:
            self._readings[what] = (value, time.monotonic())
        return time.monotonic() - self._readings[what][1]


class Watcher:
    def __init__(
        self, options: SlurmOptions, needed: Callable[[], Collection[Address]], say: Callable[[str], None]
    ) -> None:
        """`needed` gives the jobs that hold an unfinished check of any run."""
        self._options = options
        self._needed = needed
        self._say = say
        self._watches: list[_Watch] = []
        self._poller: asyncio.Task[None] | None = None
        self._unanswered_since: float | None = None
        # For each of Slurm's reasons for keeping a request waiting: the limit that it can never meet, if any.
        self._reasons: dict[tuple[SbatchRequest, str], str | None] = {}
        self.abandoned: set[Address] = set()
        self.is_any_queued = False  # whether Slurm has found that a watched job must wait

    def follow(self, place: JobFolder, request: SbatchRequest, result: "asyncio.Future[NodeResult]") -> None:
        """Set `result` when the check has ended or its job is lost."""
        self._watches.append(_Watch(place, request, result))
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())

    def count_jobs(self) -> int:
        return len({watch.place.address for watch in self._watches if not watch.result.done()})

    def cancel_abandoned(self, also: Collection[str]) -> dict[Address, Entry]:
        """Cancel the abandoned jobs that no run needs. Return their entries, and those of the jobs in `also`."""
        abandoned = self.abandoned.copy()
        jobs = commands.queue({*(name for name, _ in abandoned), *also})
        live = {address for address in abandoned if address in jobs and not jobs[address].has_ended}
        self.abandoned -= abandoned - live
        if live:
            commands.cancel(jobs[address] for address in live - set(self._needed()))
        return jobs

    async def _poll(self) -> None:
        asked = -math.inf
        try:
            while self._watches:
                await asyncio.sleep(_TICK)
                losses = {}
                if time.monotonic() - asked >= _QUEUE_SECONDS:
                    losses = await asyncio.to_thread(self._ask_controller, self._watches.copy())
                    asked = time.monotonic()
                list_once = cache(listing)
                for watch in self._watches:
                    result = watch.place.result(list_once(watch.place.submission)) or losses.get(watch)
                    if result and not watch.result.done():
                        watch.result.set_result(result)
                self._watches = [watch for watch in self._watches if not watch.result.done()]
        except Exception as error:  # whatever it is, those that wait must hear of it
            for watch in self._watches:
                if not watch.result.done():
                    watch.result.set_exception(error)
        self.is_any_queued, self._unanswered_since = False, None

    def _ask_controller(self, watches: Sequence[_Watch]) -> dict[_Watch, NodeResult | None]:
        """Find the checks that will get no result. A controller that does not answer has lost no job."""
        try:
            jobs = self.cancel_abandoned(also={watch.place.submission.name for watch in watches})
        except CompatError as error:
            if self._unanswered_since is None:
                self._unanswered_since = time.monotonic()
                self._say(f"{error} Waiting for it to answer.")
            if time.monotonic() - self._unanswered_since < _UNANSWERED_SECONDS:
                return {}
            return dict.fromkeys(watches, NodeResult("refused", "Slurm's controller does not answer."))
        self._unanswered_since = None
        self.is_any_queued = any(entry.must_wait for entry in jobs.values())
        nodes = None
        if self.is_any_queued:
            with suppress(CompatError):  # without sinfo's answer, the jobs go on waiting
                nodes = partition.look(self._options)
        return {watch: self._loss(watch, jobs.get(watch.place.address), nodes) for watch in watches}

    def _loss(self, watch: _Watch, entry: Entry | None, nodes: Partition | None) -> NodeResult | None:
        watch.was_queued |= entry is not None
        entry, request = entry or Entry("", "GONE", ""), watch.request
        seconds = watch.unchanged_for("state", (entry.state, entry.can_never_start))
        if entry.has_ended or entry.state in _LAG_SECONDS:
            if not watch.was_queued or seconds >= _LAG_SECONDS.get(entry.state, 0):
                return self._fate(watch.place, entry)
        elif entry.state == "RUNNING":
            if _is_silent(watch, seconds):
                return NodeResult("lost", "a node of the Slurm job fell silent")
        elif entry.must_wait:
            if (request, entry.reason) not in self._reasons:
                if entry.reason not in {reason for _, reason in self._reasons}:
                    self._say(f"waiting in Slurm's queue ({entry.reason})")
                self._reasons[request, entry.reason] = limits.never_starts(entry)
            limit = self._reasons[request, entry.reason]
            if limit or (entry.can_never_start and seconds >= _QUEUE_SECONDS):
                why = limit or entry.reason
                return NodeResult("refused", f"Slurm will not start the job ({why}). Check [slurm].")
            is_short = (
                nodes and sum(n.is_up for n in nodes.fitting(request.cpus, request.gpus)) < request.nodes
            )
            if watch.unchanged_for("nodes", is_short) >= _DOWN_SECONDS and is_short:
                return NodeResult(
                    "refused", "too few of the partition's nodes are up. Run again when they are."
                )
        return None

    def _fate(self, place: JobFolder, entry: Entry) -> NodeResult:
        what, cause = _FATES.get(entry.state, ("ended without a result", None))
        if entry.state == "FAILED":  # on the terminal only: Slurm's words name hosts
            for log in sorted(place.submission.glob(f"{entry.id}_*_log.out")):
                with suppress(OSError):
                    for line in log.read_text(errors="replace").splitlines()[-4:]:
                        self._say(f"job {entry.id}: {line}")
        return NodeResult("lost", f"the Slurm job {what}", cause)


def _is_silent(watch: _Watch, running_seconds: float) -> bool:
    """Compare each pulse with its last reading, since the nodes' clocks are not ours."""
    for node in range(watch.place.nodes):
        pulse = None
        with suppress(OSError):
            pulse = watch.place.pulse(node).read_bytes()
        silence = min(watch.unchanged_for(f"pulse {node}", pulse), running_seconds)
        if silence > (_SILENT_SECONDS if pulse else _FIRST_PULSE_SECONDS):
            return True
    return False

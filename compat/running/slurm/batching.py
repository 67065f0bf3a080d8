"""Puts short checks into one job, so that they queue once."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from compat.digest import digest
from compat.files import write_atomic
from compat.rows.facts import IMPORTS
from compat.running.job import Job

_BATCH_SECONDS = 30
_IMPORT_SECONDS = 10
_TRIAL_JOBS = 16  # for the waiting checks of a kind never seen
_LONG_LIMIT = 900  # seconds; a check that may take longer is not taken for short
_SHORTEST = 1  # caps a batch's length, and so what one lost job takes with it


def pack(seconds: Sequence[float]) -> list[list[int]]:
    """Return the positions of each batch's checks. It packs by first fit, so the batches keep the order of arrival."""
    batches: list[list[int]] = []
    room: list[float] = []
    for position, needed in enumerate(seconds):
        at = next((at for at, left in enumerate(room) if needed <= left), len(room))
        if at == len(room):
            batches.append([])
            room.append(_BATCH_SECONDS)
        batches[at].append(position)
        room[at] -= max(needed, _SHORTEST)
    return batches


class Durations:
    """How long each kind of check has taken."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seconds: dict[str, float] = {}
        with suppress(OSError, ValueError):
            self._seconds = json.loads(path.read_bytes())

    def expected(self, jobs: Sequence[Job]) -> list[float]:
        """Guess each job's seconds. Many of a new kind are taken for short; if they are not, batches hand them back."""
        kinds = [_kind(job) for job in jobs]
        counts = Counter(kinds)

        def guess(job: Job, count: int) -> float:
            if job.task.check.limits.timeout > _LONG_LIMIT:
                return math.inf
            alone = _IMPORT_SECONDS if job.task.check.name == IMPORTS else _BATCH_SECONDS
            return min(alone, _BATCH_SECONDS // math.ceil(count / _TRIAL_JOBS))

        return [
            self._seconds.get(kind, guess(job, counts[kind])) for job, kind in zip(jobs, kinds, strict=True)
        ]

    def add(self, job: Job, seconds: float) -> None:
        """Let the estimate fall slowly, since a stack that fails at once says little of the next one."""
        self._seconds[_kind(job)] = max(seconds, 0.8 * self._seconds.get(_kind(job), 0))

    def save(self) -> None:
        write_atomic(self._path, json.dumps(self._seconds))


def _kind(job: Job) -> str:
    task = job.task
    workload = job.workload.digest if task.check.uses_workload else None
    return digest([task.command, task.check.folder, task.ranks, task.nodes, job.device, workload])

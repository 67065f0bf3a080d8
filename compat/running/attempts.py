"""Runs a task once, in a sound environment, and drafts a record for each part that it reached."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from compat.checks.common.sides import LEFT, Side
from compat.digest import digest
from compat.environments.base import Environment
from compat.environments.manifests import Contents
from compat.errors import MachineError
from compat.machine import preflight
from compat.records.evidence import Evidence
from compat.records.model import CheckRecord
from compat.rows.facts import IMPORTS
from compat.rows.wording import size_text
from compat.running import junit
from compat.running.check import Check, Task
from compat.running.comparison import Comparison
from compat.running.environments import Environments, LockedStack
from compat.running.executor import Executor
from compat.running.job import Job, passed_settings, scratch_folder
from compat.running.job_output import read_job_output
from compat.running.judge import FinishedJob, Judgement, judge
from compat.running.progress import Progress
from compat.running.project import Project
from compat.running.recorder import Recorder
from compat.running.workload import Workload


@dataclass(frozen=True)
class Materials:
    programs: Path
    workload: Workload
    scratch: Path  # on the disk where checks write
    hub_cache: Path
    comparison: Comparison


@dataclass(frozen=True)
class Attempt:
    drafts: list[CheckRecord]  # not yet stored
    unclear: list[CheckRecord]  # the failures among them whose logs cannot say whose fault they are
    imported: set[str]  # the packages that it loaded as `imports` would
    has_begun_parts: bool  # so whatever failed later was not the loading of its package
    left: Path  # where a check that compares has left files for the other stack


def label(locked: LockedStack, task: Task, progress: Progress) -> str:
    """It starts with the check's name, by which progress adds up the time."""
    is_whole = task.check.name != IMPORTS and any(task.slots == whole.slots for whole in locked.tasks)
    parts = "" if is_whole or not task.parts else f" ({', '.join(task.parts)})"
    kind = " (rehearsal)" if task.slots[0].is_rehearsal else ""
    name = progress.name(locked.stack, locked.lock.name)
    return f"{task.check.name}{parts} on {size_text(task.ranks, task.nodes)}{kind} in {name}"


def _in_copy(job: Job, copy: Path) -> Job:
    """Move a user's check into a copy of the project, and have pytest report each test."""
    check = job.task.check
    assert check.code and check.folder
    variables = dict(check.env)
    options = variables.get("PYTEST_ADDOPTS", os.environ.get("PYTEST_ADDOPTS", ""))
    variables["PYTEST_ADDOPTS"] = f"{options} {junit.PYTEST_OPTION}".strip()
    moved = replace(check, folder=copy / check.folder.relative_to(check.code.top), env=(*variables.items(),))
    return replace(job, task=replace(job.task, check=moved), linked=(*check.code.originals(check.folder),))


@dataclass
class Attempts:
    _environments: Environments
    _executor: Executor
    _materials: Materials
    _recorder: Recorder
    _evidence: Evidence
    _project: Project
    _progress: Progress

    def __post_init__(self) -> None:
        self._run_id = os.urandom(8).hex()

    def obstacle(self, locked: LockedStack, task: Task) -> Judgement | None:
        """What makes it pointless to start the task on this machine."""
        versions = locked.record.versions
        if "cuda" not in versions and locked.lock.build != "cpu":
            versions = {}  # a conda or vendor build does not show its CUDA; the check will find out
        machine, scratch = self._executor.machine, self._materials.scratch
        is_contained = locked.record.setting.base is not None
        found = preflight.obstacle(
            machine, self._need(task), versions=versions, scratch=scratch, is_contained=is_contained
        )
        return Judgement(found.outcome, found.cause, found.reason) if found else None

    @asynccontextmanager
    async def run(
        self,
        locked: LockedStack,
        task: Task,
        contents: Contents | None,
        side: Side | None = None,
        *,
        alone: bool = False,
    ) -> AsyncIterator[Attempt]:
        """Store the drafts inside the block: until it ends, a killed run can pick a Slurm job's work up again.

        Without `contents` nothing is traced. `alone` asks for a quiet machine. Raises MachineError.
        """
        try:
            for is_rebuilt in (False, True):
                async with self._copy(task.check) as copy, self._environments.open(locked) as environment:
                    job = self._job(locked, task, environment, side, traced=contents is not None)
                    job = _in_copy(job, copy) if copy else job
                    async with self._execute(locked, job, alone=alone) as finished:
                        is_suspect = task.check.is_own or not finished.is_clean
                        damage = await self._environments.verify(locked, environment) if is_suspect else None
                        if damage and not is_rebuilt:
                            name = self._progress.name(locked.stack, locked.lock.name)
                            self._progress.say(f"building {name} again, since {damage}")
                            continue
                        # A new environment that is damaged again was changed by the check, which no trace shows.
                        yield await self._drafted(locked, job, finished, None if damage else contents, copy)
                        return
        except OSError as error:
            raise MachineError.of(error) from None

    @asynccontextmanager
    async def _copy(self, check: Check) -> AsyncIterator[Path | None]:
        """Give the top of a new copy of the project, if the check runs in one."""
        if not (check.code and check.folder):
            yield None
            return
        with ExitStack() as held:
            copying = check.code.copied(check.folder, self._materials.scratch)
            yield await asyncio.to_thread(held.enter_context, copying)

    @asynccontextmanager
    async def _execute(self, locked: LockedStack, job: Job, *, alone: bool) -> AsyncIterator[FinishedJob]:
        async with self._executor.run(
            job, label=label(locked, job.task, self._progress), alone=alone
        ) as work:
            task = job.task
            output = read_job_output(
                work, task.nodes, task.ranks, task.reported_parts, is_own=task.check.is_own
            )
            judgements = judge(output, job.task, locked.lock, self._recorder.secrets(job))
            yield FinishedJob(output, judgements, self._recorder.redactor(job, work, output), work)

    async def _drafted(
        self,
        locked: LockedStack,
        job: Job,
        finished: FinishedJob,
        contents: Contents | None,
        copy: Path | None,
    ) -> Attempt:
        check, output = job.task.check, finished.output
        drafts = self._recorder.drafts(locked.record, job, finished, contents)
        if check.is_own:
            tests = None
            seen = contents.packages(output.opened) if copy and contents else ()
            if copy:
                named = partial(self._recorder.line, redact=finished.redact)
                folders = [finished.work / "events", copy]
                tests = await asyncio.to_thread(junit.read_tests, folders, output.started, output.log, named)
            state = await asyncio.to_thread(self._project.after_job, check)
            drafts = [replace(draft, project=state, tests=tests, seen=seen) for draft in drafts]
        unclear = [
            draft
            for draft in drafts
            if finished.judgements[draft.key.slot].is_unclear
            # A faulty link between cards can lose data without an error.
            or (draft.key.is_on_several_cards and (draft.outcome, draft.cause) == ("fail", "wrong-result"))
        ]
        left = scratch_folder(finished.work) / LEFT
        return Attempt(drafts, unclear, output.report.imported, bool(output.report.parts), left)

    def _job(
        self, locked: LockedStack, task: Task, environment: Environment, side: Side | None, *, traced: bool
    ) -> Job:
        keys, check = list(map(locked.record.key, task.slots)), task.check
        name: list[object] = [[(astuple(key), [run.id for run in self._evidence.runs(key)]) for key in keys]]
        if check.is_own:
            name += [
                astuple(self._project.state(check)),
                (check.inputs is None or check.code) and self._run_id,
            ]
        if side:
            name.append(side.to_json())
        model = self._materials.comparison.model
        return Job(
            name=digest([*name, check.limits]),
            task=task,
            environment=environment,
            programs=self._materials.programs,
            workload=self._materials.workload,
            device=locked.record.hardware.device,
            need=self._need(task),
            versions=locked.record.versions,
            settings=passed_settings(),
            traced=traced,
            hub_cache=self._materials.hub_cache,
            side=side,
            uses=self._materials.comparison.uses.to_json() if check.compares == "project" else None,
            model=model.folder if model and check.compares == "model" else None,
        )

    def _need(self, task: Task) -> preflight.Need:
        parameters = self._materials.workload.parameters if task.check.uses_workload else None
        device = self._executor.machine.hardware.device
        return preflight.estimate(parameters, task.ranks, task.check.memory_per_rank, device=device)

"""Runs a task once, in a sound environment, and drafts a record for each part that it reached."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from compat.checks.common.sides import LEFT, Side
from compat.digest import digest
from compat.environments.base import Environment
from compat.environments.cache import Cache
from compat.environments.manifests import Contents
from compat.errors import MachineError
from compat.machine import preflight
from compat.records.model import CheckRecord, Slot
from compat.running import junit
from compat.running.check import Task
from compat.running.context import Context
from compat.running.environments import LockedStack
from compat.running.job import Job, passed_settings, scratch_folder
from compat.running.job_output import read_job_output
from compat.running.judge import FinishedJob, Judgement, judge
from compat.running.report import Report


@dataclass(frozen=True)
class Attempt:
    drafts: list[CheckRecord]  # not yet stored
    unclear: set[Slot]  # where the log cannot say whose fault a failure is
    report: Report
    left: Path  # where a check that compares has left files for the other stack


class Attempts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._scratch = Cache().area("work")  # on the disk where checks write
        self._run_id = os.urandom(8).hex()

    def obstacle(self, locked: LockedStack, task: Task) -> Judgement | None:
        """Return what makes it pointless to start the task on this machine, if anything does."""
        versions = locked.record.versions
        if "cuda" not in versions and locked.lock.build != "cpu":
            versions = {}  # a conda or vendor build does not show its CUDA; the check will find out
        machine, is_contained = self._context.executor.machine, locked.record.setting.base is not None
        found = preflight.obstacle(
            machine, self._need(task), versions=versions, scratch=self._scratch, is_contained=is_contained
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
        """Run the task. Store the drafts inside the block: until it ends, a killed run can pick a Slurm job up again.

        Without `contents` nothing is traced. `alone` asks for a quiet machine. Raises MachineError.
        """
        context, check = self._context, task.check
        name = context.progress.name(locked.stack, locked.lock.name)
        try:
            for is_rebuilt in (False, True):
                async with AsyncExitStack() as held:
                    copy = None
                    if check.code and check.folder:
                        copying = check.code.copied(check.folder, self._scratch)
                        copy = await asyncio.to_thread(held.enter_context, copying)
                    environment = await held.enter_async_context(context.environments.open(locked))
                    job = self._job(locked, task, environment, side, traced=contents is not None)
                    job = _in_copy(job, copy) if copy else job
                    running = context.executor.run(job, label=context.label(locked, task), alone=alone)
                    finished = self._judged(locked, job, await held.enter_async_context(running))
                    damage = None
                    if check.is_own or not finished.is_clean:
                        damage = await context.environments.verify(locked, environment)
                    if damage and not is_rebuilt:
                        context.progress.say(f"building {name} again, since {damage}")
                        continue
                    # A new environment that is damaged again was changed by the check, which no trace shows.
                    yield await self._drafted(locked, job, finished, None if damage else contents, copy)
                    return
        except OSError as error:
            raise MachineError.of(error) from None

    def _judged(self, locked: LockedStack, job: Job, work: Path) -> FinishedJob:
        task, recorder = job.task, self._context.recorder
        output = read_job_output(work, task.nodes, task.ranks, task.reported_parts, is_own=task.check.is_own)
        redact = recorder.redactor(job, work, output)
        return FinishedJob(output, judge(output, task, locked.lock, redact.secrets), redact, work)

    async def _drafted(
        self,
        locked: LockedStack,
        job: Job,
        finished: FinishedJob,
        contents: Contents | None,
        copy: Path | None,
    ) -> Attempt:
        check, output, recorder = job.task.check, finished.output, self._context.recorder
        drafts = recorder.drafts(locked.record, job, finished, contents)
        if check.is_own:
            state = await asyncio.to_thread(self._context.project.after_job, check)
            drafts = [replace(draft, project=state) for draft in drafts]
        if copy:
            named, folders = partial(recorder.line, redact=finished.redact), [finished.work / "events", copy]
            tests = await asyncio.to_thread(junit.read_tests, folders, output.started, output.log, named)
            seen = contents.packages(output.opened) if contents else ()
            drafts = [replace(draft, tests=tests, seen=seen) for draft in drafts]
        unclear = {
            slot
            for slot, judgement in finished.judgements.items()
            if judgement.is_unclear
            # A faulty link between cards can lose data without an error.
            or (locked.record.key(slot).is_on_several_cards and judgement.cause == "wrong-result")
        }
        return Attempt(drafts, unclear, output.report, scratch_folder(finished.work) / LEFT)

    def _job(
        self, locked: LockedStack, task: Task, environment: Environment, side: Side | None, *, traced: bool
    ) -> Job:
        context, check, comparison = self._context, task.check, self._context.comparison
        keys, evidence = map(locked.record.key, task.slots), context.store.evidence
        name: list[object] = [[(astuple(key), [run.id for run in evidence.runs(key)]) for key in keys]]
        if check.is_own:
            is_for_this_run = check.inputs is None or check.code
            name += [astuple(context.project.state(check)), is_for_this_run and self._run_id]
        if side:
            name.append(side.to_json())
        return Job(
            name=digest([*name, check.limits]),
            task=task,
            environment=environment,
            programs=context.programs,
            workload=context.workload,
            device=locked.record.hardware.device,
            need=self._need(task),
            versions=locked.record.versions,
            settings=passed_settings(),
            traced=traced,
            hub_cache=Cache().area("datasets"),
            side=side,
            uses=comparison.uses.to_json() if check.compares == "project" else None,
            model=comparison.model.folder if comparison.model and check.compares == "model" else None,
        )

    def _need(self, task: Task) -> preflight.Need:
        parameters = self._context.workload.parameters if task.check.uses_workload else None
        device = self._context.hardware.device
        return preflight.estimate(parameters, task.ranks, task.check.memory_per_rank, device=device)


def _in_copy(job: Job, copy: Path) -> Job:
    """Move a user's check into a copy of the project, and have pytest report each test."""
    check = job.task.check
    assert check.code and check.folder
    variables = dict(check.env)
    options = variables.get("PYTEST_ADDOPTS", os.environ.get("PYTEST_ADDOPTS", ""))
    variables["PYTEST_ADDOPTS"] = f"{options} {junit.PYTEST_OPTION}".strip()
    moved = replace(check, folder=copy / check.folder.relative_to(check.code.top), env=(*variables.items(),))
    return replace(job, task=replace(job.task, check=moved), linked=(*check.code.originals(check.folder),))

"""Runs the checks that take two stacks: the base leaves files, the candidate reads them, and may leave some in turn."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import astuple, replace

from compat.checks.common.sides import Side
from compat.digest import digest
from compat.environments.base_files import BaseFiles
from compat.environments.cache import Cache
from compat.environments.manifests import Contents
from compat.errors import MachineError
from compat.records.model import CheckRecord
from compat.running.asynchrony import Turns
from compat.running.attempts import Attempt, Attempts
from compat.running.check import Task
from compat.running.context import Context
from compat.running.environments import LockedStack
from compat.running.judge import Judgement

_NO_WAY_BACK = "checkpoints do not go back, so there is no rolling back with what this stack saves"
_NO_BASE = (
    "the project's code does not fit this stack, and there is no base to show whether it ever fitted one"
)


class Exchange:
    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context = context
        self._attempts = attempts
        self._files = BaseFiles(Cache().area("bases"))
        self._turns = Turns()
        self._base: LockedStack | None = None

    async def base_for(self, locked: LockedStack, task: Task) -> LockedStack | None:
        """Return the base, if the task compares this stack with it."""
        base = self._context.comparison.base
        if not (base and task.check.compares) or base.lock.name == locked.lock.name:
            return None
        self._base = self._base or await asyncio.to_thread(self._context.locked, *base)
        return self._base

    @asynccontextmanager
    async def run(
        self, locked: LockedStack, task: Task, contents: Contents | None, *, alone: bool = False
    ) -> AsyncIterator[Attempt]:
        """Run any task as `Attempts.run` does, on the side of the comparison where its stack stands."""
        if not task.check.compares:
            async with self._attempts.run(locked, task, contents, alone=alone) as attempt:
                yield attempt
        elif base := await self.base_for(locked, task):
            async with (
                self._left_by(base, task) as side,
                self._attempts.run(locked, task, contents, side, alone=alone) as attempt,
            ):
                drafts = [await self._back_in_base(base, task, attempt, draft) for draft in attempt.drafts]
                yield replace(attempt, drafts=drafts)
        elif self._context.comparison.base:
            async with self._attempts.run(locked, task, contents, Side("base"), alone=alone) as attempt:
                await self._keep_files(locked, task, attempt)
                yield replace(attempt, drafts=[_excusing_way_back(task, draft) for draft in attempt.drafts])
        else:
            async with self._attempts.run(locked, task, contents, Side("alone"), alone=alone) as attempt:
                yield replace(attempt, drafts=[_as_warning(draft, _NO_BASE) for draft in attempt.drafts])

    @asynccontextmanager
    async def _left_by(self, base: LockedStack, task: Task) -> AsyncIterator[Side]:
        """Hold the files that the base left. It has passed by now, and runs again if they have left the cache."""
        name = _files_name(base, task)
        with self._files.held(name) as folder:
            async with self._turns.take(name):
                if not self._files.is_sound(name):
                    async with self._attempts.run(base, task, None, Side("base")) as attempt:
                        await self._keep_files(base, task, attempt)
                    if not self._files.is_sound(name):
                        reason = next(filter(None, (draft.reason for draft in attempt.drafts)), "")
                        raise MachineError(f"the base had passed, and could not be run again: {reason}")
            yield Side("candidate", folder)

    async def _keep_files(self, base: LockedStack, task: Task, attempt: Attempt) -> None:
        if all(draft.outcome == "pass" for draft in attempt.drafts):
            await asyncio.to_thread(self._files.keep, _files_name(base, task), attempt.left)

    async def _back_in_base(
        self, base: LockedStack, task: Task, attempt: Attempt, draft: CheckRecord
    ) -> CheckRecord:
        """Finish a part that ends in the base. The draft gets the base's verdict, and keeps its key and trace."""
        slot = draft.key.slot
        if draft.outcome != "pass" or not task.check.ends_in_base(slot):
            return _excusing_way_back(task, draft)
        try:
            async with self._attempts.run(
                base, task.only([slot]), None, Side("return", attempt.left)
            ) as back:
                (ending,) = back.drafts
        except MachineError as error:
            return self._context.recorder.unrun(draft.key, Judgement("error", error.cause, str(error)))
        draft = replace(draft, outcome=ending.outcome, cause=ending.cause, reason=ending.reason)
        seconds = round(draft.seconds + ending.seconds, 2)
        return _as_warning(replace(draft, notes=ending.notes, log=ending.log, seconds=seconds), _NO_WAY_BACK)


def _files_name(base: LockedStack, task: Task) -> str:
    """Name the files that the base leaves, which are the same whichever parts it runs."""
    return digest(astuple(base.record.key(replace(task.slots[0], part=None))))


def _excusing_way_back(task: Task, draft: CheckRecord) -> CheckRecord:
    """Skip a part that ends in the base if it failed before it got there, since it must change no status."""
    if draft.outcome != "fail" or not task.check.ends_in_base(draft.key.slot):
        return draft
    return replace(draft, outcome="skipped", reason=f"the way back could not be tried: {draft.reason}")


def _as_warning(draft: CheckRecord, meaning: str) -> CheckRecord:
    if draft.outcome != "fail":
        return draft
    return replace(draft, outcome="skipped", reason=f"{meaning}: {draft.reason}", is_warning=True)

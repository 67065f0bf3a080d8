"""Runs the checks that take two stacks: the base leaves files, the candidate reads them, and may leave some in turn."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass, replace

from compat.checks.common.sides import Side
from compat.digest import digest
from compat.environments.base_files import BaseFiles
from compat.environments.manifests import Contents
from compat.errors import MachineError
from compat.records.model import CheckRecord
from compat.running.asynchrony import Turns
from compat.running.attempts import Attempt, Attempts
from compat.running.check import Task
from compat.running.comparison import Comparison
from compat.running.environments import LockedStack
from compat.running.judge import Judgement
from compat.running.recorder import Recorder
from compat.running.stack_records import StackRecords

_NO_WAY_BACK = "checkpoints do not go back, so there is no rolling back with what this stack saves"
_NO_BASE = (
    "the project's code does not fit this stack, and there is no base to show whether it ever fitted one"
)


@dataclass
class Exchange:
    _comparison: Comparison
    _attempts: Attempts
    _records: StackRecords
    _recorder: Recorder
    _files: BaseFiles

    def __post_init__(self) -> None:
        self._turns = Turns()
        self._base: LockedStack | None = None

    async def base_for(self, locked: LockedStack, task: Task) -> LockedStack | None:
        """None unless the task compares this stack with another."""
        base = self._comparison.base
        if not (base and task.check.compares) or base.lock.name == locked.lock.name:
            return None
        self._base = self._base or await asyncio.to_thread(self._records.locked, *base)
        return self._base

    @asynccontextmanager
    async def run(
        self,
        locked: LockedStack,
        task: Task,
        contents: Contents | None,
        *,
        alone: bool = False,
    ) -> AsyncIterator[Attempt]:
        """As `Attempts.run`, for any task."""
        if base := await self.base_for(locked, task):
            async with (
                self._left_by(base, task) as side,
                self._attempts.run(locked, task, contents, side, alone=alone) as attempt,
            ):
                yield _with_drafts(
                    attempt, [await self._returned(base, task, attempt, d) for d in attempt.drafts]
                )
        elif not task.check.compares:
            async with self._attempts.run(locked, task, contents, alone=alone) as attempt:
                yield attempt
        elif self._comparison.base:
            async with self._attempts.run(locked, task, contents, Side("base"), alone=alone) as attempt:
                await self._keep(locked, task, attempt)
                yield _with_drafts(attempt, [_spared(task, draft) for draft in attempt.drafts])
        else:
            async with self._attempts.run(locked, task, contents, Side("alone"), alone=alone) as attempt:
                yield _with_drafts(attempt, [_as_warning(draft, _NO_BASE) for draft in attempt.drafts])

    @asynccontextmanager
    async def _left_by(self, base: LockedStack, task: Task) -> AsyncIterator[Side]:
        """The base has passed by now, but its files may have left the cache since."""
        name = _name(base, task)
        with self._files.held(name) as folder:
            async with self._turns.take(name):
                if not self._files.is_sound(name):
                    async with self._attempts.run(base, task, None, Side("base")) as attempt:
                        await self._keep(base, task, attempt)
                    if not self._files.is_sound(name):
                        reason = next(filter(None, (draft.reason for draft in attempt.drafts)), "")
                        raise MachineError(f"the base had passed, and could not be run again: {reason}")
            yield Side("candidate", folder)

    async def _keep(self, base: LockedStack, task: Task, attempt: Attempt) -> None:
        if all(draft.outcome == "pass" for draft in attempt.drafts):
            try:
                await asyncio.to_thread(self._files.keep, _name(base, task), attempt.left)
            except OSError as error:
                raise MachineError.of(error) from None

    async def _returned(
        self, base: LockedStack, task: Task, attempt: Attempt, draft: CheckRecord
    ) -> CheckRecord:
        """For a part that ends in the base: the base's verdict, with the candidate's key and trace."""
        slot = draft.key.slot
        if draft.outcome != "pass" or not task.check.ends_in_base(slot):
            return _spared(task, draft)
        try:
            async with self._attempts.run(
                base, task.only([slot]), None, Side("return", attempt.left)
            ) as back:
                (ending,) = back.drafts
        except MachineError as error:
            return self._recorder.unrun(draft.key, Judgement("error", error.cause, str(error)))
        ending = replace(
            draft,
            outcome=ending.outcome,
            cause=ending.cause,
            reason=ending.reason,
            notes=ending.notes,
            log=ending.log,
            seconds=round(draft.seconds + ending.seconds, 2),
        )
        return _as_warning(ending, _NO_WAY_BACK)


def _name(base: LockedStack, task: Task) -> str:
    """The base leaves the same files, whichever parts it runs."""
    return digest(astuple(base.record.key(replace(task.slots[0], part=None))))


def _with_drafts(attempt: Attempt, drafts: list[CheckRecord]) -> Attempt:
    return replace(attempt, drafts=drafts, unclear=[draft for draft in attempt.unclear if draft in drafts])


def _spared(task: Task, draft: CheckRecord) -> CheckRecord:
    """The way back changes no status, even if it fails before the base has been asked."""
    if draft.outcome != "fail" or not task.check.ends_in_base(draft.key.slot):
        return draft
    return replace(draft, outcome="skipped", reason=f"the way back could not be tried: {draft.reason}")


def _as_warning(draft: CheckRecord, meaning: str) -> CheckRecord:
    if draft.outcome != "fail":
        return draft
    return replace(draft, outcome="skipped", reason=f"{meaning}: {draft.reason}", is_warning=True)

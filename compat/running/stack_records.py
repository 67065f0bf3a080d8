"""Describes a stack in a record: as planned, as locked, or why it has no lock."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

from compat import clock
from compat.locking.companions import companion_names
from compat.locking.lockfile import Lock, install_command
from compat.planning.matrix import Matrix
from compat.planning.stack import MAIN_PACKAGES, Stack, in_order
from compat.records.model import Hardware, Setting, Slot, StackRecord
from compat.running.checklist import Checklist, check_requirements
from compat.running.environments import LockedStack
from compat.running.recorder import Recorder
from compat.versions import derived

_LONGEST_CONFLICT = 1500


@dataclass(frozen=True)
class StackRecords:
    _matrix: Matrix
    _checklist: Checklist
    _hardware: Hardware
    _setting: Setting
    _base_image: Callable[[str], str | None]  # for a Python; may block
    _recorder: Recorder

    def planned(self, stack: Stack) -> StackRecord:
        return StackRecord(
            id="",
            time=clock.now(),
            stack=stack.id,
            axes=stack.axes,
            extra=stack.extra,
            as_of=stack.as_of,
            suite=self._checklist.suite,
            hardware=self._hardware,
            setting=self._setting,
            versions=stack.versions,
            required=stack.required,
            matrix=self._matrix.path.name,
            base=stack.base,
        )

    @property
    def workload_digest(self) -> str:
        return self._checklist.suite.workload_digest

    def is_comparable(self, record: StackRecord) -> bool:
        return record.conditions == (self.workload_digest, self._hardware)

    def is_started_alike(self, record: StackRecord) -> bool:
        return replace(record.setting, base=None) == self._setting

    def slots(self, stack: Stack, lock: Lock) -> tuple[Slot, ...]:
        return tuple(slot for task in self._checklist.of(stack, lock.pins)[0] for slot in task.slots)

    def without_lock(self, stack: Stack, state: Literal["unresolvable", "error"], reason: str) -> StackRecord:
        return replace(
            self.planned(stack), state=state, reason=self._recorder.line(reason, _LONGEST_CONFLICT)
        )

    def locked(self, stack: Stack, lock: Lock) -> LockedStack:
        tasks, skips = self._checklist.of(stack, lock.pins)
        shown = {*stack.named, *companion_names(stack, check_requirements(self._matrix, stack))}
        shown |= set(self._matrix.named).intersection(MAIN_PACKAGES)
        versions = stack.versions | {name: lock.release(name) for name in shown if name in lock.pins}
        versions |= derived({name: pin.version for name, pin in lock.pins.items()})
        record = replace(
            self.planned(stack),
            setting=replace(self._setting, base=self._base_image(stack.python)),
            versions={name: versions[name] for name in in_order(versions)},
            state="locked",
            lock=lock.name,
            install=install_command(lock.path, lock.build_folder, lock.direct.values()),
            slots=tuple(slot for task in tasks for slot in task.slots),
            skips=tuple(skips),
        )
        return LockedStack(stack, lock, record, tuple(tasks))


def with_only(locked: LockedStack, checks: Collection[str]) -> LockedStack:
    """The record no longer asks for the other checks, so its row says nothing of them."""
    record = locked.record
    record = replace(
        record,
        suite=replace(record.suite, checks=tuple(name for name in record.suite.checks if name in checks)),
        slots=tuple(slot for slot in record.slots if slot.check in checks),
        skips=tuple(skip for skip in record.skips if skip.check in checks),
    )
    return replace(locked, record=record, tasks=tuple(t for t in locked.tasks if t.check.name in checks))

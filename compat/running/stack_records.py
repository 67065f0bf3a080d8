"""Describes a stack in a record: as planned, or as locked."""

from dataclasses import replace

from compat import clock
from compat.digest import digest
from compat.locking.companions import companion_names
from compat.locking.lockfile import Lock, install_command
from compat.planning.stack import MAIN_PACKAGES, Stack, in_order
from compat.records.model import Setting, StackRecord
from compat.running.checklist import check_requirements
from compat.running.context import Context
from compat.running.environments import LockedStack
from compat.running.job import passed_settings
from compat.versions import derived


def setting(context: Context) -> Setting:
    """Say how this run starts its checks, but for the base image, which depends on a stack's Python."""
    variables = tuple((name, digest(value, 8)) for name, value in passed_settings().items())
    return Setting(context.environments.runner.name, None, context.executor.name, variables)


def planned(context: Context, stack: Stack) -> StackRecord:
    return StackRecord(
        id="",
        time=clock.now(),
        stack=stack.id,
        axes=stack.axes,
        extra=stack.extra,
        as_of=stack.as_of,
        suite=context.checklist.suite,
        hardware=context.executor.machine.hardware,
        setting=setting(context),
        versions=stack.versions,
        required=stack.required,
        matrix=context.matrix.path.name,
        base=stack.base,
    )


def locked(context: Context, stack: Stack, lock: Lock) -> LockedStack:
    """Give a stack its tasks and its record. This may block, to pull a base image."""
    tasks, skips = context.checklist.of(stack, lock.pins)
    shown = {*stack.named, *companion_names(stack, check_requirements(context.matrix, stack))}
    shown |= set(context.matrix.named).intersection(MAIN_PACKAGES)
    versions = stack.versions | {name: lock.release(name) for name in shown if name in lock.pins}
    versions |= derived({name: pin.version for name, pin in lock.pins.items()})
    record = planned(context, stack)
    record = replace(
        record,
        setting=replace(record.setting, base=context.environments.runner.base(stack.python)),
        versions={name: versions[name] for name in in_order(versions)},
        state="locked",
        lock=lock.name,
        install=install_command(lock.path, lock.build_folder, lock.direct.values()),
        slots=tuple(slot for task in tasks for slot in task.slots),
        skips=tuple(skips),
    )
    return LockedStack(stack, lock, record, tuple(tasks))

"""Tells the machine's fault from the stack's where a log cannot, by running a stack that has passed.

For example, a segmentation fault may come from a wheel or from bad memory. If the nearest stack that passed this
check here now fails too, the machine has changed. If it still passes, the fault goes with the versions.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from compat.environments.existing import ExistingRunner
from compat.errors import MachineError
from compat.locking.lockfile import Lock
from compat.planning.stack import Stack
from compat.records.model import CheckRecord, Hardware, Key, Setting, Slot
from compat.running.asynchrony import Turns
from compat.running.check import Task
from compat.running.context import Context
from compat.running.environments import LockedStack, stored_lock
from compat.running.exchange import Exchange
from compat.running.judge import TIME_CAUSES
from compat.running.reuse import experiment
from compat.running.settled import Settled

_MOST_COMPARED = 100  # of the latest passes
_MOST_TRIED = 3  # an old lock may no longer install
# A failing card looks the same as a bad kernel, and is the likelier. So these count only after a control.
_NEED_A_CONTROL = {"gpu-fault"}
# Transfers between cards can stall or lose data because of a BIOS, a VM or a container, whatever the stack.
# So on several cards these count only once something has passed on as many.
_NEED_WORKING_LINKS = {*TIME_CAUSES, "network-transport", "rendezvous", "crash", "wrong-result", "unknown"}


class Controls:
    """Runs controls. Their runs are not recorded, since they tell about the machine and belong to no row."""

    def __init__(self, context: Context, settled: Settled, exchange: Exchange) -> None:
        # An environment that exists is the same whatever the lock, and so gives no control.
        self._can_build = not isinstance(context.environments.runner, ExistingRunner)
        self._context, self._store = context, context.store
        self._settled = settled
        self._exchange = exchange
        self._passes: dict[Key, list[CheckRecord]] = defaultdict(list)
        self._sizes_passed: dict[tuple[Hardware, Setting], set[tuple[int, int]]] = defaultdict(set)
        self._without_control: dict[Key, CheckRecord] = {}
        self._turns = Turns()
        # A faulty machine's errors must not use up the controls.
        last_known = context.store.evidence.as_last_known()
        for record in filter(last_known.counts, context.store.recent_checks()):
            self.add(record)

    def add(self, record: CheckRecord) -> None:
        key = record.key
        if record.outcome == "pass" and not key.slot.is_own:  # a user's check need not use its other ranks
            self._sizes_passed[key.hardware, key.setting].add((key.slot.ranks, key.slot.nodes))
        if record.outcome == "pass" and not record.reused_from:
            self._passes[experiment(record.key)].append(record)

    def can_now_decide(self, key: Key) -> bool:
        """Tell, once, that a failure can be judged which was put down to the machine because no stack had passed."""
        if key in self._without_control and (
            self._candidates(key) or not self._doubt(self._without_control[key])
        ):
            del self._without_control[key]
            return True
        return False

    async def review(
        self, locked: LockedStack, task: Task, failures: Sequence[CheckRecord]
    ) -> list[CheckRecord]:
        """Return the same drafts, with those that are the machine's fault made errors."""
        by_controls: dict[tuple[str, ...], dict[Slot, CheckRecord]] = defaultdict(dict)
        for failure in failures:
            nearest = await asyncio.to_thread(self._nearest, locked.lock, self._candidates(failure.key))
            by_controls[nearest][failure.key.slot] = failure
        reviewed = []
        for locks, undecided in by_controls.items():
            for name in locks:
                control = self._control(locked, name)
                for ending in await self._run(control, task.only(undecided)):
                    reviewed.append(_after_control(undecided.pop(ending.key.slot), ending, control))
                if not undecided:
                    break
            for failure in undecided.values():
                why = self._doubt(failure)
                if why and not locks:
                    self._without_control[failure.key] = failure
                reviewed.append(_as_error(failure, why) if why else failure)
        return reviewed

    def _doubt(self, failure: CheckRecord) -> str | None:
        """Say why a failure for which there is no control must not count against its stack."""
        key, slot = failure.key, failure.key.slot
        if failure.cause in _NEED_A_CONTROL:
            return "no stack that has passed here could be run to rule out the GPU"
        passed = self._sizes_passed[key.hardware, key.setting]
        is_proven = any(ranks >= slot.ranks and nodes >= slot.nodes for ranks, nodes in passed)
        if key.is_on_several_cards and failure.cause in _NEED_WORKING_LINKS and not is_proven:
            return (
                f"no stack has passed on {slot.ranks * slot.nodes} cards here, so look at the links between them "
                "(try NCCL_P2P_DISABLE=1)"
            )
        return None

    async def _run(self, control: LockedStack, task: Task) -> list[CheckRecord]:
        """Run a control, and return the drafts of the parts that it reached and did not skip."""
        self._context.progress.say(f"control: {self._context.label(control, task)}, which has passed here")
        try:
            async with (
                self._turns.take(control.lock.name),
                self._exchange.run(control, task, None) as attempt,
            ):
                self._context.counts["controls"] += 1
                return [draft for draft in attempt.drafts if draft.outcome != "skipped"]
        except MachineError:
            return []

    def _candidates(self, key: Key) -> list[str]:
        """Return the locks that passed and have not failed since, the latest first.

        If there is no other, a stack that passed in an earlier run is its own control.
        """
        if not self._can_build:
            return []
        evidence, found = self._store.evidence.as_last_known(), dict[str, None]()
        earlier = (each for like in self._store.keys_like(key) for each in evidence.records(like))
        passes = filter(None, (evidence.origin(each) for each in earlier if each.outcome == "pass"))
        for record in chain(reversed(self._passes[experiment(key)]), islice(passes, _MOST_COMPARED)):
            is_sound = evidence.counts(record) and all(r.outcome == "pass" for r in evidence.runs(record.key))
            if is_sound and record not in self._settled.made(key) and self._settled.is_comparable(record):
                found[record.key.lock] = None
            if len(found) == _MOST_COMPARED:
                break
        return [name for name in found if name != key.lock] or list(found)

    def _nearest(self, ours: Lock, names: Sequence[str]) -> tuple[str, ...]:
        """Choose the locks most like ours. The same torch comes first, since another is gigabytes to download."""

        def distance(lock: Lock) -> tuple[bool, int]:
            differing = {pin.name for pin in set(ours.pins.values()) ^ set(lock.pins.values())}
            return "torch" in differing or lock.python != ours.python, len(differing)

        locks = filter(None, (stored_lock(self._store, name) for name in names))
        return tuple(lock.name for lock in sorted(locks, key=distance)[:_MOST_TRIED])

    def _control(self, like: LockedStack, name: str) -> LockedStack:
        lock = stored_lock(self._store, name)
        assert lock
        records = (record for records in self._store.stacks.values() for record in records)
        if known := next((record for record in records if record.lock == name), None):
            stack, versions = known.as_stack(), known.versions
        else:  # a lock that a search tried
            stack, versions = Stack.of({"python": lock.python or like.stack.python}, as_of=name), {}
        return LockedStack(stack, lock, replace(like.record, lock=name, versions=versions), ())


def _after_control(failure: CheckRecord, ending: CheckRecord, control: LockedStack) -> CheckRecord:
    if ending.outcome == "pass":
        return failure
    advice = "so look at the machine"
    if failure.key.slot.is_own:
        advice += ", and at files outside the check's inputs"
    if control.lock.name == failure.key.lock:
        return _as_error(failure, f"it had passed here with the same lock and code, {advice}")
    how = "too" if ending.cause == failure.cause else f"with {ending.cause or 'another error'}"
    return _as_error(failure, f"a stack that had passed here now fails {how} ({control.stack.id}), {advice}")


def _as_error(failure: CheckRecord, why: str) -> CheckRecord:
    return replace(
        failure, outcome="error", reason=f"{why}: {failure.reason}", packages=(), trace=None, answers=None
    )

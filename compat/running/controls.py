"""Tells the machine's fault from the stack's where a log cannot, by running a stack that has passed.

For example, a segmentation fault may come from a wheel or from bad memory. If the nearest stack that passed this
check here now fails too, the machine has changed. If it still passes, the fault goes with the versions.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from compat.errors import MachineError
from compat.locking.lockfile import Lock
from compat.planning.stack import Stack
from compat.records.model import CheckRecord, Hardware, Key, Setting, Slot
from compat.records.store import Store
from compat.running.attempts import label
from compat.running.check import Task
from compat.running.environments import LockedStack, stored_lock
from compat.running.exchange import Exchange
from compat.running.judge import TIME_CAUSES
from compat.running.progress import Progress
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
    """A control's run is not recorded: it speaks of the machine, and of no row."""

    def __init__(
        self,
        store: Store,
        settled: Settled,
        exchange: Exchange,
        progress: Progress,
        *,
        can_build: bool = True,
    ) -> None:
        """Without `can_build` there is one environment, whatever the lock, and so no control."""
        self._can_build = can_build
        self._store = store
        self._settled = settled
        self._exchange = exchange
        self._progress = progress
        self._passes: dict[Key, list[CheckRecord]] = defaultdict(list)
        self._sizes_passed: dict[tuple[Hardware, Setting], set[tuple[int, int]]] = defaultdict(set)
        self._lacking: dict[Key, CheckRecord] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.count = 0
        last_known = store.evidence.as_last_known()  # a faulty machine's errors must not use up the controls
        for record in filter(last_known.counts, store.recent_checks()):
            self.add(record)

    def add(self, record: CheckRecord) -> None:
        key = record.key
        if record.outcome == "pass" and not key.slot.is_own:  # a user's check need not use its other ranks
            self._sizes_passed[key.hardware, key.setting].add((key.slot.ranks, key.slot.nodes))
        if self._can_build and record.outcome == "pass" and not record.reused_from:
            self._passes[experiment(record.key)].append(record)

    def can_now_decide(self, key: Key) -> bool:
        """True once, for a failure that was put down to the machine only because no stack had passed yet."""
        if key in self._lacking and (self._candidates(key) or not self._doubt(self._lacking[key])):
            del self._lacking[key]
            return True
        return False

    async def review(
        self, locked: LockedStack, task: Task, failures: Sequence[CheckRecord]
    ) -> list[CheckRecord]:
        """The same drafts, with those that are the machine's fault made errors."""
        by_control: dict[tuple[str, ...], list[CheckRecord]] = defaultdict(list)
        for failure in failures:
            nearest = await asyncio.to_thread(self._nearest, locked.lock, self._candidates(failure.key))
            by_control[nearest].append(failure)
        reviewed = []
        for locks, group in by_control.items():
            reviewed += await self._review(locked, task, locks, group)
        return reviewed

    async def _review(
        self, locked: LockedStack, task: Task, locks: Sequence[str], failures: list[CheckRecord]
    ) -> list[CheckRecord]:
        reviewed = []
        for name in locks:
            control, part = self._control(locked, name), task.only([failure.key.slot for failure in failures])
            endings = await self._run(control, part)
            reviewed += [
                _after_control(each, endings[each.key.slot], control)
                for each in failures
                if each.key.slot in endings
            ]
            if not (failures := [failure for failure in failures if failure.key.slot not in endings]):
                break
        for failure in failures:
            why = self._doubt(failure)
            if why and not locks:
                self._lacking[failure.key] = failure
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

    async def _run(self, control: LockedStack, task: Task) -> dict[Slot, CheckRecord]:
        """Without the parts that told nothing: those that it skipped or did not reach."""
        self._progress.say(f"control: {label(control, task, self._progress)}, which has passed here")
        try:
            async with self._turns[control.lock.name], self._exchange.run(control, task, None) as attempt:
                self.count += 1
                return {draft.key.slot: draft for draft in attempt.drafts if draft.outcome != "skipped"}
        except MachineError:
            return {}

    def _candidates(self, key: Key) -> list[str]:
        """Locks that passed and have not failed since, the latest first.

        If there is no other, a stack that passed in an earlier run is its own control.
        """
        evidence, found = self._store.evidence.as_last_known(), dict[str, None]()
        asked = (each for like in self._store.keys_like(key) for each in evidence.records(like))
        passes = filter(None, (evidence.origin(each) for each in asked if each.outcome == "pass"))
        older = islice(passes, _MOST_COMPARED if self._can_build else 0)
        for record in chain(reversed(self._passes[experiment(key)]), older):
            is_sound = evidence.counts(record) and all(
                run.outcome == "pass" for run in evidence.runs(record.key)
            )
            if is_sound and record not in self._settled.made(key) and self._settled.is_comparable(record):
                found[record.key.lock] = None
            if len(found) == _MOST_COMPARED:
                break
        return [name for name in found if name != key.lock] or list(found)

    def _nearest(self, ours: Lock, names: Sequence[str]) -> tuple[str, ...]:
        """The same torch first, since another would be gigabytes to download."""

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

"""Finds a result that carries over from another lock.

Two runs of one check are *equivalent* if their environments held the same wheels wherever the check looked.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache

from compat.environments.manifests import Contents
from compat.harness import probes
from compat.records.evidence import is_mixed
from compat.records.model import CheckRecord, Key
from compat.records.store import Store
from compat.running.asynchrony import Turns
from compat.running.judge import VERSION_CAUSES


def experiment(key: Key) -> Key:
    """Return all of a key but its lock."""
    return replace(key, lock="")


class Reuse:
    def __init__(self, store: Store, holds: Callable[[CheckRecord], bool]) -> None:
        """`holds` says whether a record is still true."""
        self._evidence = store.evidence
        self._trace = cache(store.trace)
        self._holds = holds
        self._turns = Turns()
        self._unfollowed: set[Key] = set()  # experiments whose last run left nothing to reuse
        # experiment -> trace -> answers -> the runs that met them
        self._runs: dict[Key, dict[str, dict[str, list[CheckRecord]]]] = defaultdict(dict)
        self._usual_trace: dict[Key, str] = {}
        # This run's crashes and hangs. They leave no trace, and yet put an equivalent pass in doubt.
        self._untraced: dict[Key, list[tuple[CheckRecord, Contents]]] = defaultdict(list)
        for record in filter(store.evidence.counts, store.recent_checks()):
            self.add(record)

    def add(self, record: CheckRecord, contents: Contents | None = None) -> None:
        kind = experiment(record.key)
        if contents and record.outcome == "fail" and not record.trace:
            self._untraced[kind].append((record, contents))
        if record.trace and record.answers and record.outcome != "error" and not record.reused_from:
            self._runs[kind].setdefault(record.trace, {}).setdefault(record.answers, []).append(record)
            if record.outcome == "pass" or kind not in self._usual_trace:
                self._usual_trace[kind] = record.trace

    def find(self, key: Key, contents: Contents) -> CheckRecord | None:
        """Return the oldest equivalent run. If such runs disagree, something untraced decides, and none counts."""
        found = self._equivalents(key, contents)
        if len({record.outcome for record in found}) != 1:
            return None
        repeats = map(self._evidence.behind, {record.key: record for record in found}.values())
        if not all(self._evidence.carry_over(runs) and _is_repeatable(runs) for runs in repeats):
            return None
        return min(found, key=lambda record: (record.time, record.id))

    def contradicted_by(self, draft: CheckRecord, contents: Contents) -> tuple[str, ...]:
        """Return the ids of the runs on other locks that should have ended as this one did, and did not."""
        runs = self._equivalents(draft.key, contents)
        if draft.outcome == "pass" and draft.trace and (trace := self._trace(draft.trace)):
            failures = self._untraced[experiment(draft.key)]
            runs += [record for record, theirs in failures if theirs.answers(trace) == draft.answers]
        return tuple(sorted({run.id for run in runs if run.key != draft.key and is_mixed([run, draft])}))

    @asynccontextmanager
    async def after_equivalents(
        self, key: Key, contents: Contents, package: str | None
    ) -> AsyncIterator[None]:
        """Wait while a job runs that will probably be equivalent, and make later such jobs wait for the block.

        Until the experiment has a trace, torch and the `package` that the check is about stand for one.
        """
        kind, guess = experiment(key), [probes.dist(name) for name in ("torch", package) if name]
        turn: Hashable = object()
        while kind not in self._unfollowed and not self.find(key, contents):
            likely = kind, contents.answers(self._trace(self._usual_trace.get(kind, "")) or guess)
            if not self._turns.is_taken(likely):
                turn = likely
                break
            await self._turns.wait(likely)
        async with self._turns.take(turn):
            yield
            if self.find(key, contents):
                self._unfollowed.discard(kind)
            else:
                self._unfollowed.add(kind)

    def _equivalents(self, key: Key, contents: Contents) -> list[CheckRecord]:
        found: list[CheckRecord] = []
        for name, by_answers in self._runs[experiment(key)].items():
            if trace := self._trace(name):
                found += by_answers.get(contents.answers(trace), ())
        return list(filter(self._holds, found))


def _is_repeatable(runs: Sequence[CheckRecord]) -> bool:
    if len({run.cause for run in runs}) != 1:
        return False
    return runs[0].outcome != "fail" or runs[0].cause in VERSION_CAUSES or len(runs) > 1

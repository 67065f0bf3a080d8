"""Finds the run whose result carries over to another lock: one that met the same things wherever it looked."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from compat.environments.manifests import Contents
from compat.harness import probes
from compat.records.evidence import is_mixed
from compat.records.model import CheckRecord, Key
from compat.records.store import Store
from compat.running.asynchrony import Turns
from compat.running.judge import VERSION_CAUSES


def _is_repeatable(runs: Sequence[CheckRecord]) -> bool:
    if len({run.cause for run in runs}) != 1:
        return False
    return runs[0].outcome != "fail" or runs[0].cause in VERSION_CAUSES or len(runs) > 1


def experiment(key: Key) -> Key:
    """All of a key but its lock."""
    return replace(key, lock="")


class Donors:
    def __init__(self, store: Store, holds: Callable[[CheckRecord], bool]) -> None:
        """`holds` says whether a record is still true."""
        self._store = store
        self._holds = holds
        self._turns = Turns()
        self._unfollowed: set[Key] = set()  # experiments whose last run left nothing to reuse
        # experiment -> trace -> answers -> the runs that met them
        self._runs: dict[Key, dict[str, dict[str, list[CheckRecord]]]] = defaultdict(dict)
        self._traces: dict[str, tuple[str, ...] | None] = {}
        self._usual: dict[Key, str] = {}
        # This run's crashes and hangs. They leave no trace, and yet put a twin's pass in doubt.
        self._untraced: dict[Key, list[tuple[CheckRecord, Contents]]] = defaultdict(list)
        for record in filter(store.evidence.counts, store.recent_checks()):
            self.add(record)

    def add(self, record: CheckRecord, contents: Contents | None = None) -> None:
        if contents and record.outcome == "fail" and not record.trace:
            self._untraced[experiment(record.key)].append((record, contents))
        if record.trace and record.answers and record.outcome != "error" and not record.reused_from:
            kind = experiment(record.key)
            self._runs[kind].setdefault(record.trace, {}).setdefault(record.answers, []).append(record)
            if record.outcome == "pass" or kind not in self._usual:
                self._usual[kind] = record.trace

    def find(self, key: Key, contents: Contents) -> CheckRecord | None:
        found = self._twins(key, contents)
        evidence = self._store.evidence
        groups = [evidence.behind(record) for record in {record.key: record for record in found}.values()]
        # Twins that disagree show that something untraced decides.
        if len({record.outcome for record in found}) != 1 or not all(
            evidence.carry_over(g) and _is_repeatable(g) for g in groups
        ):
            return None
        return min(found, key=lambda record: (record.time, record.id))

    def compared(self, draft: CheckRecord, contents: Contents) -> CheckRecord:
        """The draft, naming the runs on other locks that should have ended as it did, and did not."""
        twins = self._twins(draft.key, contents)
        if draft.outcome == "pass" and (trace := self._trace(draft.trace or "")):
            failures = self._untraced[experiment(draft.key)]
            twins += [record for record, theirs in failures if theirs.answers(trace) == draft.answers]
        others = {run.id for run in twins if run.key != draft.key and is_mixed([run, draft])}
        return replace(draft, contradicts=tuple(sorted(others)))

    def _twins(self, key: Key, contents: Contents) -> list[CheckRecord]:
        found: list[CheckRecord] = []
        for name, by_answers in self._runs[experiment(key)].items():
            if trace := self._trace(name):
                found += by_answers.get(contents.answers(trace), ())
        return list(filter(self._holds, found))

    @asynccontextmanager
    async def after_twins(self, key: Key, contents: Contents, package: str | None) -> AsyncIterator[None]:
        """Waits while a job runs that will probably turn out a twin, and makes later twins wait for the block.

        Until the experiment has a trace, torch and the `package` that the check is about stand for one.
        """
        kind, guess = experiment(key), [probes.dist(name) for name in ("torch", package) if name]
        twins: Hashable = object()
        while kind not in self._unfollowed and not self.find(key, contents):
            likely = kind, contents.answers(self._trace(self._usual.get(kind, "")) or guess)
            if not self._turns.is_taken(likely):
                twins = likely
                break
            await self._turns.wait(likely)
        async with self._turns.take(twins):
            yield
            (self._unfollowed.discard if self.find(key, contents) else self._unfollowed.add)(kind)

    def _trace(self, name: str) -> tuple[str, ...] | None:
        if name not in self._traces:
            self._traces[name] = self._store.trace(name)
        return self._traces[name]

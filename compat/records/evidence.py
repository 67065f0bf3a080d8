"""Check records, grouped into what they say together."""

import copy
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from compat.records.archive import Archive
from compat.records.encoding import parse
from compat.records.model import CheckRecord, Key
from compat.records.pack import Tie, ties_of

_MOST_OPEN = 10_000  # records, when a whole history is read


def is_mixed(records: Sequence[CheckRecord]) -> bool:
    return {"pass", "fail"} <= {record.outcome for record in records}


@dataclass
class _OnLock:
    by_id: dict[str, CheckRecord] = field(default_factory=dict)
    by_key: dict[Key, list[CheckRecord]] = field(default_factory=dict)  # oldest first

    def add(self, record: CheckRecord) -> None:
        if self.by_id.setdefault(record.id, record) is record:
            repeats = self.by_key.setdefault(record.key, [])
            repeats.append(record)
            repeats.sort(key=lambda record: (record.time, record.id))


class Evidence:
    """A record that another supersedes stays in the folder, and counts for nothing here.

    Packed records count like any other. Those of a lock are read when something is first asked about it.
    """

    def __init__(self, archive: Archive | None = None) -> None:
        self._archive = archive or Archive()
        self._added: dict[str, dict[str, CheckRecord]] = defaultdict(dict)  # by lock and id
        self._added_locks: dict[str, str] = {}  # by id, like the next
        self._packed_locks: dict[str, str] = {}
        self._open: dict[str, _OnLock] = {}
        self._opening = threading.Lock()
        self._consulted: set[str] | None = None
        self._ties: set[Tie] = set()
        self._contradicted_by: dict[str, set[str]] = defaultdict(set)
        self._superseded: set[str] = set()
        self._replaced: set[str] = set()  # superseded by a result, and not just by an error
        self._void = self._superseded  # what does not count in this view

    def as_last_known(self) -> "Evidence":
        """A view in which a verdict that only an error has superseded still counts: what was last found out."""
        view = copy.copy(self)
        view._void = self._replaced
        return view

    def add(self, record: CheckRecord) -> None:
        lock = record.key.lock
        with self._opening:
            self._added[lock].setdefault(record.id, record)
            self._added_locks[record.id] = lock
            if lock in self._open:
                self._open[lock].add(record)
        if record.contradicts or record.supersedes:
            self._tie(ties_of(record))

    def add_pack(self, locks: Iterable[str], ties: Iterable[Tie]) -> None:
        """For a pack that the archive has just opened."""
        with self._opening:
            for lock in locks:
                self._open.pop(lock, None)
        self._tie(ties)

    def _tie(self, ties: Iterable[Tie]) -> None:
        for tie in ties:
            self._ties.add(tie)
            self._added_locks[tie.source] = tie.source_lock
            if tie.target_lock:
                self._added_locks[tie.target] = tie.target_lock
            if tie.kind == "contradicts":
                self._contradicted_by[tie.target].add(tie.source)
            else:
                self._supersede([tie.target], by_error=tie.kind == "withdraws")

    def _supersede(self, targets: Sequence[str], *, by_error: bool) -> None:
        self._superseded.update(targets)
        self._replaced.update(() if by_error else targets)

    def _on(self, lock: str) -> _OnLock:
        if self._consulted is not None:
            self._consulted.add(lock)
        with self._opening:
            if lock not in self._open:
                self._open[lock] = self._read(lock)
            return self._open[lock]

    def _read(self, lock: str) -> _OnLock:
        found = _OnLock()
        for added in self._added.get(lock, {}).values():
            found.add(added)
        for pack in self._archive.by_lock.get(lock, ()):
            self._packed_locks.update(pack.referred(lock))
            for name, line in pack.lines(lock).items():
                if name in found.by_id or name.startswith("stack-"):
                    continue
                if isinstance(record := parse(line, str(pack.path)), CheckRecord):
                    found.add(record)
                    self._packed_locks[name] = lock
                    self._supersede(record.supersedes, by_error=record.outcome == "error")
        return found

    def lock_of(self, record_id: str) -> str | None:
        """None if the folder has no such record."""
        if lock := self._added_locks.get(record_id) or self._packed_locks.get(record_id):
            return lock
        if lock := self._archive.lock_of(record_id):
            self._packed_locks[record_id] = lock
        return lock

    def _find(self, record_id: str) -> CheckRecord | None:
        return self._on(self.lock_of(record_id) or "").by_id.get(record_id)

    @contextmanager
    def watched(self) -> Iterator[set[str]]:
        """Collects the locks whose records the block consults, and "" if it asks for a record that is missing."""
        with self._opening:
            if len(self._packed_locks) > _MOST_OPEN or len(self._open) > _MOST_OPEN // 10:
                self._open.clear()
                self._packed_locks.clear()
        self._consulted = set()
        try:
            yield self._consulted
        finally:
            self._consulted = None

    def ties_by_lock(self) -> dict[str, set[str]]:
        """What other records have said of each lock's records."""
        found = defaultdict(set)
        for tie in list(self._ties):
            if tie.kind != "contradicts":  # nearly always on its own lock, so this saves a search
                self._on(tie.source_lock)
            found[self.lock_of(tie.target) or ""].add(f"{tie.source} {tie.kind} {tie.target}")
        return found

    def __iter__(self) -> Iterator[CheckRecord]:
        """Every record that counts. It reads all packs."""
        for lock in dict.fromkeys([*self._archive.by_lock, *self._added]):
            yield from filter(self.counts, self._on(lock).by_id.values())

    def loose(self) -> list[CheckRecord]:
        """Those that came from files of their own, or from this run, oldest first. Some may be superseded."""
        records = (record for each in self._added.values() for record in each.values())
        return sorted(records, key=lambda record: (record.time, record.id))

    def packed_traces(self, key: Key) -> list[str]:
        """That packed runs of the same experiment have left, on any lock. Those of the latest come first."""
        return self._archive.traces(key)

    def packed_twins(self, key: Key, trace: str, answers: str) -> list[CheckRecord]:
        """The runs of the same experiment, on packed locks, that left this trace and met these answers."""
        runs = self._real_runs(key, self._archive.locks_that_met(key, trace, answers))
        return [run for run in runs if (run.trace, run.answers) == (trace, answers)]

    def packed_runs(self, key: Key) -> Iterator[CheckRecord]:
        """The runs of the same experiment on any packed lock, the latest packs first."""
        return self._real_runs(key, self._archive.locks_that_ran(key))

    def _real_runs(self, key: Key, locks: Iterable[str]) -> Iterator[CheckRecord]:
        for lock in dict.fromkeys(locks):
            records = self.records(replace(key, lock=lock))
            yield from (r for r in records if not r.reused_from and r.outcome != "error")

    def counts(self, record: CheckRecord) -> bool:
        self._on(record.key.lock)  # where the record that supersedes it would be
        return record.id not in self._void

    def _is_superseded(self, record_id: str) -> bool:
        self._find(record_id)
        return record_id in self._void

    def records(self, key: Key) -> list[CheckRecord]:
        """Oldest first."""
        return [r for r in self._on(key.lock).by_key.get(key, ()) if r.id not in self._void]

    def runs(self, key: Key) -> list[CheckRecord]:
        """The passes and failures that really ran under a key, oldest first."""
        return [r for r in self.records(key) if r.outcome in ("pass", "fail") and not r.reused_from]

    def behind(self, record: CheckRecord) -> list[CheckRecord]:
        """The real runs that a record stands on: its own key's, or for a reused one its donor's."""
        origin = self._find(record.reused_from) if record.reused_from else record
        if origin and origin.outcome == "skipped":
            return [origin]
        return self.runs(origin.key) if origin else []

    def carry_over(self, runs: Sequence[CheckRecord]) -> bool:
        """Whether a key's runs may speak for other locks: they agree, with each other and with their twins."""
        rivals = {
            other for run in runs for other in (*run.contradicts, *self._contradicted_by.get(run.id, ()))
        }
        return bool(runs) and not is_mixed(runs) and all(map(self._is_superseded, sorted(rivals)))

    def has_lapsed(self, key: Key) -> bool:
        reused = [record for record in self.records(key) if record.reused_from]
        return bool(reused) and not self.runs(key) and not any(map(self._still_holds, reused))

    def standing(self, key: Key) -> list[CheckRecord]:
        """The records that speak for a key: real runs, else a reused result, else the last skip or error.

        So an error never replaces a pass or a fail. A reused result lapses once its donor is in doubt.
        """
        if runs := self.runs(key):
            return runs
        records = self.records(key)
        reused = [record for record in records if record.reused_from and self._still_holds(record)]
        return reused[-1:] or [record for record in records if not record.reused_from][-1:]

    def _still_holds(self, reused: CheckRecord) -> bool:
        """Its donor may have been run again since, and must then have ended the same way."""
        runs = self.behind(reused)
        return self.carry_over(runs) and runs[-1].outcome == reused.outcome

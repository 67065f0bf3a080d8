"""Says which check records count, and what those of one key show together."""

import copy
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from compat.records.archive import Archive
from compat.records.model import CheckRecord, Key
from compat.records.pack import Pack

_MOST_OPEN = 400  # locks whose records stay in memory while a whole history is read


def is_mixed(records: Sequence[CheckRecord]) -> bool:
    return {"pass", "fail"} <= {record.outcome for record in records}


class _LockRecords:
    """The check records on one lock. A record supersedes only others of its own lock."""

    def __init__(self, records: Iterable[CheckRecord]) -> None:
        self.by_id = {record.id: record for record in records}
        self.by_key: dict[Key, list[CheckRecord]] = {}  # oldest first
        self.superseded: set[str] = set()
        self.replaced: set[str] = set()  # superseded by a result, and not just by an error
        for record in sorted(self.by_id.values(), key=lambda record: (record.time, record.id)):
            self.by_key.setdefault(record.key, []).append(record)
            self.superseded.update(record.supersedes)
            if record.outcome != "error":
                self.replaced.update(record.supersedes)


class Evidence:
    """The check records of a folder. One that another supersedes stays in the folder, and counts for nothing here.

    Packed records count like any other. Those of a lock are read when something is first asked about it.
    """

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._loose: dict[str, list[CheckRecord]] = defaultdict(list)  # by lock
        self._open: dict[str, _LockRecords] = {}
        self._opening = threading.Lock()
        self._lock_by_id: dict[str, str] = {}  # of the real runs that were seen, which others may name
        self._contradicting: dict[str, set[str]] = defaultdict(set)  # ids by id, in both directions
        self._consulted: set[str] | None = None
        self._errors_supersede = True

    def as_last_known(self) -> "Evidence":
        """Return a view in which a verdict that only an error has superseded still counts."""
        view = copy.copy(self)
        view._errors_supersede = False
        return view

    def add(self, record: CheckRecord) -> None:
        lock = self._lock_by_id[record.id] = record.key.lock
        with self._opening:
            self._loose[lock].append(record)
            if lock in self._open:
                self._open[lock] = _LockRecords([*self._open[lock].by_id.values(), record])
        self._note_contradictions((record.id, other) for other in record.contradicts)

    def add_pack(self, pack: Pack) -> None:
        with self._opening:
            self._archive.add(pack)
            for lock in pack.locks:
                self._open.pop(lock, None)
        self._note_contradictions(pack.contradictions)

    def _note_contradictions(self, pairs: Iterable[tuple[str, str]]) -> None:
        for one, other in pairs:
            self._contradicting[one].add(other)
            self._contradicting[other].add(one)

    def _on(self, lock: str) -> _LockRecords:
        if self._consulted is not None:
            self._consulted.add(lock)
        with self._opening:
            if lock not in self._open:
                packed = [each for pack in self._archive.by_lock.get(lock, ()) for each in pack.checks(lock)]
                self._lock_by_id.update((each.id, lock) for each in packed if not each.reused_from)
                self._open[lock] = _LockRecords([*packed, *self._loose.get(lock, ())])
            return self._open[lock]

    def _lock_of(self, record_id: str) -> str:
        """Return the lock of a record, or "" if the folder lacks that record."""
        if record_id not in self._lock_by_id and (pack := self._archive.find(f"records/{record_id}.json")):
            self._lock_by_id[record_id] = pack.lock_of(record_id) or ""
        return self._lock_by_id.get(record_id, "")

    def _void(self, lock: str) -> set[str]:
        """Return the ids of the lock's records that do not count."""
        return self._on(lock).superseded if self._errors_supersede else self._on(lock).replaced

    @contextmanager
    def watched(self) -> Iterator[set[str]]:
        """Collect the locks whose records the block consults, and "" if it asks for a record that is missing."""
        with self._opening:
            if len(self._open) > _MOST_OPEN:
                self._open.clear()
        self._consulted = set()
        try:
            yield self._consulted
        finally:
            self._consulted = None

    def contradictions_by_lock(self) -> dict[str, list[str]]:
        """Return, for each lock, the ids of the runs that contradict one of its own."""
        found: dict[str, list[str]] = defaultdict(list)
        for record_id, others in self._contradicting.items():
            found[self._lock_of(record_id)] += others
        return found

    def __iter__(self) -> Iterator[CheckRecord]:
        """Yield every record that counts. This reads all packs."""
        for lock in dict.fromkeys([*self._archive.by_lock, *self._loose]):
            yield from filter(self.counts, self.on_lock(lock))

    def on_lock(self, lock: str) -> list[CheckRecord]:
        """Return all records on a lock, even those that are superseded."""
        return list(self._on(lock).by_id.values())

    def counts(self, record: CheckRecord) -> bool:
        return record.id not in self._void(record.key.lock)

    def records(self, key: Key) -> list[CheckRecord]:
        """Return the records of a key that count, oldest first."""
        void = self._void(key.lock)
        return [record for record in self._on(key.lock).by_key.get(key, ()) if record.id not in void]

    def runs(self, key: Key) -> list[CheckRecord]:
        """Return the passes and failures that really ran under a key, oldest first."""
        return [r for r in self.records(key) if r.outcome in ("pass", "fail") and not r.reused_from]

    def origin(self, record: CheckRecord) -> CheckRecord | None:
        """Return the run whose result a record reuses, if the folder has it, or the record itself if it really ran."""
        if not record.reused_from:
            return record
        return self._on(self._lock_of(record.reused_from)).by_id.get(record.reused_from)

    def behind(self, record: CheckRecord) -> list[CheckRecord]:
        """Return the real runs that a record rests on: those under the key of its origin."""
        origin = self.origin(record)
        if origin and (origin.outcome == "skipped" or (origin.outcome == "error" and record.reused_from)):
            return [origin]
        return self.runs(origin.key) if origin else []

    def carry_over(self, runs: Sequence[CheckRecord]) -> bool:
        """Say whether a key's runs may be reused: they agree, and no run that counts contradicts them."""
        others = sorted(other for run in runs for other in self._contradicting.get(run.id, ()))
        return bool(runs) and not is_mixed(runs) and all(o in self._void(self._lock_of(o)) for o in others)

    def has_lapsed(self, key: Key) -> bool:
        """Say whether a key has only reused results, and none of them holds any longer."""
        reused = [record for record in self.records(key) if record.reused_from]
        return bool(reused) and not self.runs(key) and not any(map(self._still_holds, reused))

    def standing(self, key: Key) -> list[CheckRecord]:
        """Return the records that decide a key: real runs, else a reused result, else the last skip or error.

        So an error never replaces a pass or a fail. A reused result lapses once the run behind it is in doubt.
        """
        if runs := self.runs(key):
            return runs
        records = self.records(key)
        reused = [record for record in records if record.reused_from and self._still_holds(record)]
        return reused[-1:] or [record for record in records if not record.reused_from][-1:]

    def _still_holds(self, reused: CheckRecord) -> bool:
        """Say whether the run behind a reused result is not in doubt, and ended the same way if it was repeated."""
        runs = self.behind(reused)
        return self.carry_over(runs) and runs[-1].outcome == reused.outcome

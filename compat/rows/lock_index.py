"""What each older lock of a row came to, kept in `index/` so that publishing need not read its records again.

An entry carries a fingerprint of all that it was made from: this code, the row's stack records on the lock, and the
packs of every lock whose check records were consulted. It is used only while the folder gives the same fingerprint.
So the files may be stale, overwritten by another folder's, damaged or deleted: that costs only time.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from compat.checks.catalog import specs
from compat.digest import digest, file_sha256
from compat.files import write_atomic
from compat.records.model import StackRecord
from compat.records.store import Store
from compat.rows.facts import Cell, checks_digest
from compat.rows.schema import Status


class LockSummary(NamedTuple):
    date: str
    status: Status
    reason: str | None
    is_tested: bool  # False too if an error has withdrawn the verdict in `status`
    judged: frozenset[Cell]  # that have a verdict


class _Entry(NamedTuple):
    fingerprint: str
    consulted: str  # the names of locks, with spaces between them
    summary: LockSummary


@cache
def _rules() -> str:
    """A digest of the code that makes a row from records, and of the checks' names and parts."""
    here = Path(__file__).parent
    names = ("build", "facts", "lock_index", "results", "standing", "wording")
    records = ("encoding", "evidence", "model")
    files = [here / f"{name}.py" for name in names] + [here.parent / f"records/{name}.py" for name in records]
    parts = [(name, list(map(vars, spec.parts))) for name, spec in specs().items()]
    return digest([list(map(file_sha256, files)), parts])


class LockIndex:
    """A file for each month, so that a night changes one small file."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: dict[
            str, dict[str, _Entry]
        ] = {}  # by month, and the id of the lock's last stack record
        self._used: dict[str, dict[str, _Entry]] = defaultdict(dict)
        self._cells: dict[frozenset[Cell], frozenset[Cell]] = {}

    @cached_property
    def _seals(self) -> dict[str, str]:
        return self._store.seals()

    def summary(
        self, records: Sequence[StackRecord], context: object, read: Callable[[], LockSummary]
    ) -> LockSummary:
        """`read` makes it from these records of one row and lock, from check records, and from `context` alone."""
        last = records[-1]
        if last.lock not in self._seals:
            return read()
        month = last.time[:7] if last.time[:7].replace("-", "").isdecimal() else "undated"
        if month not in self._stored:
            self._stored[month] = _load(self._path(month))
        # Among several runs on one lock, that of today's version of a check is preferred.
        versions = checks_digest() if len(records) > 1 else ""
        inputs = f"{_rules()} {versions} {[record.id for record in records]} {context}"
        entry = self._stored[month].get(last.id)
        if not entry or entry.fingerprint != self._fingerprint(inputs, entry.consulted):
            with self._store.evidence.watched() as locks:
                summary = read()
            summary = summary._replace(judged=self._cells.setdefault(summary.judged, summary.judged))
            consulted = " ".join(sorted({last.lock or "", *locks}))
            if not (fingerprint := self._fingerprint(inputs, consulted)):
                return summary
            entry = _Entry(fingerprint, consulted, summary)
        self._used[month][last.id] = entry
        return entry.summary

    def _fingerprint(self, inputs: str, consulted: str) -> str | None:
        """None if one of the locks has records outside the packs."""
        try:
            seals = [self._seals[lock] for lock in consulted.split(" ")]
        except KeyError:
            return None
        return hashlib.sha256("\n".join([inputs, *seals]).encode(errors="replace")).hexdigest()[:16]

    def save(self) -> None:
        for month, entries in self._used.items():
            if entries != self._stored[month]:
                write_atomic(self._path(month), _dump(entries))

    def _path(self, month: str) -> Path:
        return self._store.folder / "index" / f"{month}.txt"


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(_rules().encode() + body).hexdigest().encode()


def _dump(entries: dict[str, _Entry]) -> bytes:
    sets: dict[frozenset[Cell], int] = {}
    locks = [
        [name, fingerprint, consulted, *summary[:-1], sets.setdefault(summary.judged, len(sets))]
        for name, (fingerprint, consulted, summary) in entries.items()
    ]
    document = {"locks": locks, "judged": [sorted(cells, key=str) for cells in sets]}
    body = json.dumps(document, separators=(",", ":")).encode()
    return _checksum(body) + b"\n" + body


def _load(path: Path) -> dict[str, _Entry]:
    with suppress(OSError):
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum == _checksum(body):
            document = json.loads(body)
            sets = [frozenset(Cell(*cell) for cell in cells) for cells in document["judged"]]
            return {
                name: _Entry(fingerprint, consulted, LockSummary(date, status, reason, tested, sets[judged]))
                for name, fingerprint, consulted, date, status, reason, tested, judged in document["locks"]
            }
    return {}

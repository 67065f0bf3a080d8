"""Remembers the outcome of each older lock in `index/`, so that publishing need not read a year's records again.

An entry has a fingerprint of all that it was made from: compat's code, the stack records, and the packs of every lock
whose check records were consulted. It is used only while the folder gives the same fingerprint. So the file may be
stale, overwritten by another folder's, damaged or deleted: that costs only time.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from compat import records
from compat.digest import tree_digest
from compat.files import write_atomic
from compat.records.encoding import lock_of
from compat.records.store import Store
from compat.rows.facts import Cell, checks_digest
from compat.rows.schema import Status


class LockOutcome(NamedTuple):
    date: str
    status: Status
    reason: str | None
    is_tested: bool  # False too if an error has withdrawn the verdict in `status`
    judged: frozenset[Cell]  # the cells that have a verdict


class HistoryCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._path = store.folder / "index" / "history.txt"
        # The fingerprint, the names of the consulted locks and the outcome, by the id of a stack record.
        self._stored: dict[str, tuple[str, str, LockOutcome]] = {}
        self._used: dict[str, tuple[str, str, LockOutcome]] = {}
        self._load()
        unpacked = {"", *map(lock_of, store.unpacked.values())}
        contradictions = store.evidence.contradictions_by_lock()
        # For each lock whose records are all packed, a text that changes whenever what is known of it does.
        self._states = {
            lock: " ".join(sorted([*(pack.path.name for pack in packs), *contradictions.get(lock, ())]))
            for lock, packs in store.archive.by_lock.items()
            if lock not in unpacked
        }

    def outcome(self, name: str, inputs: str, compute: Callable[[], LockOutcome]) -> LockOutcome:
        """Return what `compute` gives. Its result may depend only on check records and on `inputs`."""
        entry = self._stored.get(name)
        if not entry or entry[0] != self._fingerprint(inputs, entry[1]):
            with self._store.evidence.watched() as locks:
                outcome = compute()
            consulted = " ".join(sorted(locks))
            if not (fingerprint := self._fingerprint(inputs, consulted)):
                return outcome
            entry = fingerprint, consulted, outcome._replace(judged=_shared(outcome.judged))
        self._used[name] = entry
        return entry[2]

    def _fingerprint(self, inputs: str, consulted: str) -> str | None:
        """Return None if one of the locks has records outside the packs."""
        with suppress(KeyError):
            states = [self._states[lock] for lock in consulted.split(" ")]
            return sha256("\n".join([inputs, *states]).encode(errors="replace")).hexdigest()[:16]
        return None

    def _load(self) -> None:
        with suppress(OSError):
            checksum, _, body = self._path.read_bytes().partition(b"\n")
            if checksum == _checksum(body):
                sets, *entries = json.loads(body)
                sets = [_shared(frozenset(Cell(*cell) for cell in cells)) for cells in sets]
                for name, fingerprint, consulted, date, status, reason, is_tested, judged in entries:
                    outcome = LockOutcome(date, status, reason, is_tested, sets[judged])
                    self._stored[name] = fingerprint, consulted, outcome

    def save(self) -> None:
        """Write the entries that were used, one on each line, so that git stores a night as a few new lines."""
        if self._used and self._used != self._stored:
            sets: dict[frozenset[Cell], int] = {}
            entries = [
                [name, fingerprint, consulted, *outcome[:-1], sets.setdefault(outcome.judged, len(sets))]
                for name, (fingerprint, consulted, outcome) in self._used.items()
            ]
            lines = map(json.dumps, [[sorted(cells, key=str) for cells in sets], *entries])
            body = ("[" + ",\n".join(lines) + "]").encode()
            write_atomic(self._path, _checksum(body) + b"\n" + body)


@cache
def _shared(cells: frozenset[Cell]) -> frozenset[Cell]:
    """Return one object for equal sets, as thousands of locks have the same few."""
    return cells


def _checksum(body: bytes) -> bytes:
    """Cover the code that makes rows too, so that an upgrade of compat starts the cache afresh."""
    code = tree_digest(Path(__file__).parent) + tree_digest(Path(records.__file__).parent) + checks_digest()
    return sha256(code.encode() + body).hexdigest().encode()

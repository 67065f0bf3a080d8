"""Builds a row from its newest lock, and its history from the older ones."""

from collections.abc import Mapping, Sequence
from typing import cast, get_args

from compat.locking.lockfile import lock_path
from compat.records.model import StackRecord
from compat.records.store import Store
from compat.rows.build import Built, row_of
from compat.rows.facts import VERDICTS, Cell, with_outcome
from compat.rows.history_cache import HistoryCache, LockOutcome
from compat.rows.schema import Past, Row, Status
from compat.rows.standing import Outdated, outdated_checks

_LATEST_KEPT = 5  # entries of a history that are shown even if they change nothing
OnLock = Sequence[StackRecord]  # the records of one row on one lock, oldest first


class RowRecords:
    """The stack records of one row, by lock."""

    def __init__(self, records: Sequence[StackRecord], store: Store) -> None:
        self._store = store
        resolved = [each for each in records if each.state in ("locked", "unresolvable")] or records[-1:]
        by_lock: dict[str | None, list[StackRecord]] = {}
        for record in resolved:  # popped, so that the newest lock comes last
            by_lock[record.lock] = [*by_lock.pop(record.lock, []), record]
        self.newest, *self.older = reversed(by_lock.values())
        # To tell whether a check was dropped, the last run of each set of checks is enough. Packed records share
        # their slots, so a year of nights leaves a few.
        self._last_runs = {(each.matrix, each.suite.checks, id(each.slots)): each for each in resolved}

    def _outdated(self, records: OnLock) -> Outdated:
        return outdated_checks(records, [*self._last_runs.values(), *records], self._store.own_commands)

    def _older_row(self, records: OnLock) -> tuple[Row, bool]:
        """Return what was last found out about an older lock, and whether that still counts."""
        evidence, outdated = self._store.evidence, self._outdated(records)
        row = row_of(records, evidence, outdated).row
        if row["status"] != "untested":
            return row, True
        return row_of(records, evidence.as_last_known(), outdated).row, False

    def outcome(self, records: OnLock, cache: HistoryCache) -> LockOutcome:
        def compute() -> LockOutcome:
            row, is_tested = self._older_row(records)
            return LockOutcome(row["date"], row["status"], row["reason"], is_tested, _judged(row))

        inputs = f"{[record.id for record in records]} {self._outdated(records)}"
        return cache.outcome(records[-1].id, inputs, compute)

    def built(self) -> Built:
        return row_of(self.newest, self._store.evidence, self._outdated(self.newest))

    def history(self, row: Row, outcomes: Mapping[str, LockOutcome]) -> list[Past]:
        """Return the row's history, newest first. `outcomes` has each older lock's, by the id of its last record."""
        history = [*self._earlier_on_newest_lock(row["status"]), *_retested(self.newest)]
        judged = _with_wholes(_judged(row))
        may_stand = row["status"] in ("good", "untested")
        for records in self.older:
            said, lock = outcomes[records[-1].id], records[-1].lock
            path = lock and lock_path(lock)
            past: Past = {"date": said.date, "status": said.status, "lock": path, "reason": said.reason}
            if not said.judged <= judged:  # it has the last verdict on some check
                past |= _with_results(self._older_row(records)[0])
                if may_stand and said.is_tested:
                    past["stands"] = True
                judged |= _with_wholes(said.judged)
            history += [past, *_retested(records)]
            # A newer lock's failure is what the stack resolves to, and no older pass may soften it.
            may_stand = may_stand and said.status in ("good", "untested")
        return _thinned(history)

    def _earlier_on_newest_lock(self, status: Status) -> list[Past]:
        """Return what the lock's row said before a check was added, changed or dropped, so that nothing hides."""
        retests = [number for number, record in enumerate(self.newest) if record.retest_of]
        records, evidence = self.newest[max(retests, default=0) :], self._store.evidence
        if status == "untested":
            rows = (row_of(records[:end], evidence.as_last_known()).row for end in range(len(records), 0, -1))
            return next(([_with_results(row)] for row in rows if row["status"] != "untested"), [])
        if status == "good":
            dropped = {name for name, _ in outdated_checks(records, records, {})}
            rows = (row_of([record], evidence).row for record in reversed(records) if record.id in dropped)
            return next(([_past(row)] for row in rows if row["status"] in ("broken", "flaky")), [])
        return []


def _thinned(history: Sequence[Past]) -> list[Past]:
    """Keep the latest entries, those with results, and the first and last of each stretch with one status."""
    kept: list[Past] = []
    for number, past in enumerate(history):
        is_inside = _LATEST_KEPT <= number < len(history) - 1 and (
            history[number - 1]["status"] == past["status"] == history[number + 1]["status"]
        )
        if is_inside and "results" not in past:
            kept[-1]["omitted"] = kept[-1].get("omitted", 0) + 1
        else:
            kept.append(past)
    return kept


def _judged(row: Row) -> frozenset[Cell]:
    return frozenset(map(Cell.of, with_outcome(row, *VERDICTS)))


def _with_wholes(cells: frozenset[Cell]) -> frozenset[Cell]:
    return cells.union(cell.whole for cell in cells)


def _past(row: Row) -> Past:
    return {"date": row["date"], "status": row["status"], "lock": row["lock"], "reason": row["reason"]}


def _with_results(row: Row) -> Past:
    for result in row["results"]:
        result.pop("measurements", None)
        result.pop("loaded", None)
    return {
        **_past(row),
        "results": row["results"],
        "versions": row["versions"],
        "suite": row["suite"],
        "install": row["install"],
        "image": row["image"],
    }


def _retested(records: OnLock) -> list[Past]:
    return [
        {
            "date": said.date,
            "status": cast(Status, said.status) if said.status in get_args(Status) else "untested",
            "lock": record.lock and lock_path(record.lock),
            "reason": said.reason,
            "retested": True,
        }
        for record in reversed(records)
        if (said := record.retest_of)
    ]

"""What changed between two tables, and which pins moved to change it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from compat.table.schema import Row, Table

Pins = Callable[[Row], Mapping[str, str]]
_Place = tuple[object, ...]
_BAD = ("broken", "flaky", "unresolvable")


@dataclass(frozen=True)
class Move:
    package: str
    before: str | None  # None: not in that lock
    after: str | None


@dataclass(frozen=True)
class Change:
    row: Row
    was: str | None  # its earlier status; None for a new row
    baseline: Row | None  # what `moved` starts from: the row as it was, or else the nearest good one
    moved: tuple[Move, ...]
    repair: Row | None = None  # a good row that mends this one
    culprits: tuple[Move, ...] = ()  # the moves that the repair's pins undo


@dataclass(frozen=True)
class Changes:
    newly_good: tuple[Change, ...]
    newly_broken: tuple[Change, ...]  # broken, flaky or unresolvable: new rows, and the regressions too
    regressions: tuple[Change, ...]  # the same row was good
    lost: tuple[Change, ...]  # the same row was good, and is now untested


def changes(before: Table, after: Table, pins: Pins) -> Changes:
    """`pins` gives the versions in a row's `lock`, or nothing if that file is gone."""
    earlier = {(row["id"], _place(row)): row for row in before["rows"]}
    neighbours = _Neighbours(row for row in before["rows"] if row["status"] == "good")
    repairs = {
        (row["repair"]["of"], _place(row)): row
        for row in sorted(after["rows"], key=lambda row: row.get("date", ""))
        if "repair" in row and row["status"] == "good"
    }
    good, broken, lost = [], [], []
    for row in after["rows"]:
        key = row["id"], _place(row)
        old = earlier.get(key)
        if row["status"] == "untested":
            if old and old["status"] == "good":
                lost.append(Change(row, "good", old, _moves(old, row, pins) if row["lock"] else ()))
            continue
        old = last_verdict(old) if old else None
        was = old["status"] if old else None
        if row["status"] == "good" and was != "good":
            good.append(_change(row, old, neighbours, None, pins))
        elif row["status"] in _BAD and was not in _BAD:
            broken.append(_change(row, old, neighbours, repairs.get(key), pins))
    regressions = tuple(change for change in broken if change.was == "good")
    return Changes(tuple(good), tuple(broken), regressions, tuple(lost))


def _place(row: Row) -> _Place:
    """The suite and the hardware. Looser than `rows.identity`: renaming a workload must hide no regression."""
    suite = (frozenset(row["suite"]["checks"]), row["suite"]["workload_digest"]) if "suite" in row else None
    return suite, row["device"], row.get("gpu"), row.get("driver"), row.get("arch", "x86_64")


def last_verdict(row: Row) -> Row:
    """The row as it was last tested, so that a night with a lost shard hides no regression."""
    if row["status"] == "untested":
        for past in row.get("history", []):
            if past["status"] != "untested":
                # Its versions are the untested lock's; only `pins` can tell the older ones.
                return {**row, "status": past["status"], "lock": past["lock"], "versions": {}}
    return row


def _change(row: Row, old: Row | None, neighbours: "_Neighbours", repair: Row | None, pins: Pins) -> Change:
    baseline = old if old and old["status"] != "untested" else neighbours.nearest(row)
    moved = _moves(baseline, row, pins) if baseline else ()
    held = {_package(pin) for pin in repair["repair"]["pins"]} if repair else set()
    culprits = tuple(move for move in moved if move.package in held)
    return Change(row, old["status"] if old else None, baseline, moved, repair, culprits)


def _package(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def _moves(old: Row, new: Row, pins: Pins) -> tuple[Move, ...]:
    """Packages that the table shows come first. Without both locks, only those can be compared."""
    before, after = (dict(pins(row)) if row["lock"] else {} for row in (old, new))
    names: Iterable[str]
    if before and after:
        if "python" in old["versions"] and "python" in new["versions"]:
            before["python"], after["python"] = old["versions"]["python"], new["versions"]["python"]
        names = before.keys() | after.keys()
    else:
        before, after = old["versions"], new["versions"]
        names = before.keys() & after.keys()
    moved = [
        Move(name, before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)
    ]
    return tuple(sorted(moved, key=lambda move: (move.package not in new["versions"], move.package)))


class _Neighbours:
    """Finds the good row, of the same suite and hardware, that differs in the fewest versions."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._bits: dict[tuple[str, str], int] = {}
        self._rows: dict[_Place, list[tuple[int, Row]]] = defaultdict(list)
        for row in sorted(rows, key=lambda row: (row.get("date", ""), row["id"]), reverse=True):
            self._rows[_place(row)].append((self._mask(row), row))

    def nearest(self, row: Row) -> Row | None:
        """Among equals, the one tested last."""
        candidates: Sequence[tuple[int, Row]] = self._rows[_place(row)]
        mask = self._mask(row)
        distances = [(mask ^ other).bit_count() for other, _ in candidates]
        return candidates[distances.index(min(distances))][1] if candidates else None

    def _mask(self, row: Row) -> int:
        """A bit for each version, since thousands of new rows may each meet thousands of good ones."""
        return sum(1 << self._bits.setdefault(pair, len(self._bits)) for pair in row["versions"].items())

"""What changed between two tables, which of it is a regression, and which pins moved to change it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from compat.rows import wording
from compat.rows.facts import (
    FAILED,
    IMPORTS,
    VERDICTS,
    Cell,
    PinReader,
    identity,
    requirement_name,
    with_outcome,
)
from compat.rows.recommended import name_of, recommended
from compat.rows.schema import Result, Row, Table

_BAD = ("broken", "flaky", "unresolvable")


@dataclass(frozen=True)
class Regression:
    row: Row  # as it is now
    checks: tuple[str, ...]  # "finetune/resume"; none if the stack has stopped resolving
    was_good: bool

    def __str__(self) -> str:
        return self.text()

    def text(self, name: str | None = None) -> str:
        stack, names = name or self.row["id"], ", ".join(self.checks)
        if self.was_good:
            return f"{stack} was good and is {self.row['status']} now{f': {names} failed' if names else ''}."
        return f"{stack} passed {names} before, and fails {'them' if self.checks[1:] else 'it'} now."


@dataclass(frozen=True)
class Move:
    package: str
    before: str | None  # None: not in that lock
    after: str | None


@dataclass(frozen=True)
class RowChange:
    row: Row
    was: str | None  # its earlier status; None for a new row
    baseline: Row | None  # what `moved` starts from: the row as it was, or else the nearest good one
    moved: tuple[Move, ...]
    repair: Row | None = None  # a good row that mends this one
    culprits: tuple[Move, ...] = ()  # the moves that the repair's pins undo
    regression: Regression | None = None


@dataclass(frozen=True)
class Changes:
    newly_good: tuple[RowChange, ...]
    newly_broken: tuple[RowChange, ...]  # broken, flaky or unresolvable: new rows, and those that were good
    regressions: tuple[RowChange, ...]
    lost: tuple[RowChange, ...]  # the same row was good, and is now untested
    recommended: tuple[RowChange, ...] = ()  # now recommended, in place of their baselines


def regressions(before: Iterable[Row], after: Iterable[Row]) -> list[Regression]:
    """A check or part that passed and now fails, or a good row that went bad, also by a check that is new."""
    earlier = _by_identity(before)
    found = []
    for row in after:
        if row["status"] not in _BAD or not (olds := earlier.get(identity(row))):
            continue
        was_good = {last_verdict(old)["status"] for old in olds} - {"untested"} == {"good"}
        last = _last_results(olds)
        failing = [
            result
            for result in with_outcome(row, *FAILED)
            if (had_passed := _had_passed(result, last)) or (had_passed is None and was_good)
        ]
        if failing or (was_good and not with_outcome(row, *FAILED)):
            names = dict.fromkeys(Cell.of(result).name for result in failing)
            found.append(Regression(row, tuple(names), was_good))
    return found


def _by_identity(rows: Iterable[Row]) -> dict[tuple[str, ...], list[Row]]:
    """Format 1 had a row for each suite. They come with the worst last."""
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["status"] in _BAD, row["status"] == "good")):
        found[identity(row)].append(row)
    return found


def _last_results(rows: Sequence[Row]) -> dict[Cell, Result]:
    """The last verdict on each check and part, through the history."""
    pasts = [past.get("results", []) for row in rows for past in reversed(row.get("history", []))]
    ordered = (result for results in (*pasts, *(row["results"] for row in rows)) for result in results)
    return {Cell.of(result): result for result in ordered if result["outcome"] in VERDICTS}


def _had_passed(result: Result, last: Mapping[Cell, Result]) -> bool | None:
    """None if it never had a verdict. One from before the check had parts counts for each."""
    cell = Cell.of(result)
    before = last.get(cell) or last.get(cell.whole)
    if before is None:
        return None
    if cell.check == IMPORTS and before["outcome"] != "pass":  # another package may have been what failed
        old, new = ({failure["part"] for failure in wording.failures(each)} for each in (before, result))
        untried = {each["part"] for each in before.get("unloaded", ())}
        return None not in old | new and bool(new - old - untried)
    return before["outcome"] == "pass"


def changes(before: Table, after: Table, pins: PinReader) -> Changes:
    earlier = {key: rows[-1] for key, rows in _by_identity(before["rows"]).items()}
    regressed = {id(each.row): each for each in regressions(before["rows"], after["rows"])}
    neighbours = _Neighbours(row for row in before["rows"] if row["status"] == "good")
    repairs = {
        identity(row, row["repair"]["of"]): row
        for row in sorted(after["rows"], key=lambda row: row.get("date", ""))
        if "repair" in row and row["status"] == "good"
    }
    good, broken, worse, lost = [], [], [], []
    for row in after["rows"]:
        old = earlier.get(identity(row))
        if row["status"] == "untested":
            if old and old["status"] == "good":
                lost.append(RowChange(row, "good", old, _moves(old, row, pins) if row["lock"] else ()))
            continue
        old = last_verdict(old) if old else None
        was = old["status"] if old else None
        if row["status"] == "good":
            good += [_change(row, old, neighbours, None, pins)] if was != "good" else []
        elif was not in _BAD or id(row) in regressed:
            change = _change(row, old, neighbours, repairs.get(identity(row)), pins)
            change = replace(change, regression=regressed.get(id(row)))
            broken += [change] if was not in _BAD else []
            worse += [change] if change.regression else []
    return Changes(
        tuple(good), tuple(broken), tuple(worse), tuple(lost), _newly_recommended(before, after, pins)
    )


def _newly_recommended(before: Table, after: Table, pins: PinReader) -> tuple[RowChange, ...]:
    """List the recommended stacks of which a main package has moved, or whose series is new."""
    earlier, found = recommended(before["rows"]), []
    for row in recommended(after["rows"]):
        alike = [old for old in earlier if wording.hardware(old) == wording.hardware(row)]
        old = next((old for old in alike if name_of(old) == name_of(row)), alike[0] if alike else None)
        if not old or old["versions"] != row["versions"]:
            moved = (
                [move for move in _moves(old, row, pins) if move.package in row["versions"]] if old else []
            )
            found.append(RowChange(row, "good" if old else None, old, tuple(moved)))
    return tuple(found)


def _place(row: Row) -> tuple[str, ...]:
    """The workload and the hardware."""
    return identity(row)[1:]


def last_verdict(row: Row) -> Row:
    """The row as it was last tested, so that a night with a lost shard hides no regression."""
    if row["status"] == "untested":
        for past in row.get("history", []):
            if past["status"] != "untested":
                # Its versions are the untested lock's; only `pins` can tell the older ones.
                return {**row, "status": past["status"], "lock": past["lock"], "versions": {}}
    return row


def _change(
    row: Row, old: Row | None, neighbours: "_Neighbours", repair: Row | None, pins: PinReader
) -> RowChange:
    baseline = old if old and old["status"] != "untested" else neighbours.nearest(row)
    moved = _moves(baseline, row, pins) if baseline else ()
    held = {requirement_name(pin) for pin in repair["repair"]["pins"]} if repair else set()
    culprits = tuple(move for move in moved if move.package in held)
    return RowChange(row, old["status"] if old else None, baseline, moved, repair, culprits)


def _moves(old: Row, new: Row, pins: PinReader) -> tuple[Move, ...]:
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
    """Finds the good row, of the same workload and hardware, that differs in the fewest versions."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._bits: dict[tuple[str, str], int] = {}
        self._rows: dict[tuple[str, ...], list[tuple[int, Row]]] = defaultdict(list)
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

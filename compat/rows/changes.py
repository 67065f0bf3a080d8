"""What changed between two tables, which of it is a regression, and which pins moved to change it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from compat.rows import facts, wording
from compat.rows.facts import FAILED, IMPORTS, VERDICTS, Cell, PinReader, conditions, identity, with_outcome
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
    """Find each check or part that passed and now fails, and each good row that went bad, also by a new check."""
    earlier = _by_identity(before)
    return [found for row in after if (found := _regression(earlier.get(identity(row), []), row))]


def _regression(olds: Sequence[Row], row: Row) -> Regression | None:
    if row["status"] not in _BAD:
        return None
    was_good = {_last_tested(old)["status"] for old in olds} - {"untested"} == {"good"}
    pasts = [past.get("results", []) for old in olds for past in reversed(old.get("history", []))]
    oldest_first = chain(*pasts, *(old["results"] for old in olds))
    last = {Cell.of(result): result for result in oldest_first if result["outcome"] in VERDICTS}
    failures = with_outcome(row, *FAILED)
    names = tuple(dict.fromkeys(Cell.of(each).name for each in failures if _is_new(each, last, was_good)))
    return Regression(row, names, was_good) if names or (was_good and not failures) else None


def _by_identity(rows: Iterable[Row]) -> dict[tuple[str, ...], list[Row]]:
    """Group the rows. Where a table has several of one identity, the worst comes last."""
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["status"] in _BAD, row["status"] == "good")):
        found[identity(row)].append(row)
    return found


def _is_new(failure: Result, last: Mapping[Cell, Result], was_good: bool) -> bool:
    """Say whether the last verdict was a pass, on this part or its whole check. Without one, the row's counts."""
    cell = Cell.of(failure)
    before = last.get(cell) or last.get(cell.whole)
    if before is None:
        return was_good
    if cell.check == IMPORTS and before["outcome"] != "pass":  # another package may have been what failed
        old, new = ({each["part"] for each in wording.failures(result)} for result in (before, failure))
        untried = {each["part"] for each in before.get("unloaded", ())}
        return None not in old | new and bool(new - old - untried)
    return before["outcome"] == "pass"


def changes(before: Table, after: Table, pins: PinReader) -> Changes:
    earlier = _by_identity(before["rows"])
    neighbours = _Neighbours(row for row in before["rows"] if row["status"] == "good")
    repairs = {
        identity(row, row["repair"]["of"]): row
        for row in sorted(after["rows"], key=lambda row: row.get("date", ""))
        if "repair" in row and row["status"] == "good"
    }
    good, broken, worse, lost = [], [], [], []
    for row in after["rows"]:
        olds = earlier.get(identity(row), [])
        if row["status"] == "untested":
            if olds and olds[-1]["status"] == "good":
                moved = _moves(olds[-1], row, pins) if row["lock"] else ()
                lost.append(RowChange(row, "good", olds[-1], moved))
            continue
        old = _last_tested(olds[-1]) if olds else None
        was = old["status"] if old else None
        has_flipped = was != "good" if row["status"] == "good" else was not in _BAD
        regression = _regression(olds, row)
        if not (has_flipped or regression):
            continue
        baseline = old if old and was != "untested" else neighbours.nearest(row)
        moved = _moves(baseline, row, pins) if baseline else ()
        if row["status"] == "good":
            good.append(RowChange(row, was, baseline, moved))
            continue
        repair = repairs.get(identity(row))
        held = {facts.requirement_name(pin) for pin in repair["repair"]["pins"]} if repair else set()
        culprits = tuple(move for move in moved if move.package in held)
        change = RowChange(row, was, baseline, moved, repair, culprits, regression)
        if has_flipped:
            broken.append(change)
        if regression:
            worse.append(change)
    newly_recommended = tuple(_newly_recommended(before, after, pins))
    return Changes(tuple(good), tuple(broken), tuple(worse), tuple(lost), newly_recommended)


def _newly_recommended(before: Table, after: Table, pins: PinReader) -> Iterator[RowChange]:
    """Yield the recommended stacks of which a main package has moved, or whose series is new."""
    earlier = recommended(before["rows"])
    for row in recommended(after["rows"]):
        alike = [old for old in earlier if wording.hardware(old) == wording.hardware(row)]
        old = min(alike, key=lambda each: name_of(each) != name_of(row), default=None)
        if not old:
            yield RowChange(row, None, None, ())
        elif old["versions"] != row["versions"]:
            moved = tuple(move for move in _moves(old, row, pins) if move.package in row["versions"])
            yield RowChange(row, "good", old, moved)


def _last_tested(row: Row) -> Row:
    """Return the row as it was last tested, so that a night with a lost shard hides no regression."""
    if row["status"] == "untested":
        for past in row.get("history", []):
            if past["status"] != "untested":
                # Its versions are the untested lock's; only `pins` can tell the older ones.
                return {**row, "status": past["status"], "lock": past["lock"], "versions": {}}
    return row


def _moves(old: Row, new: Row, pins: PinReader) -> tuple[Move, ...]:
    """List the pins that differ, first those that the table shows. Without both locks, only those are compared."""
    before, after = (dict(pins(row)) if row["lock"] else {} for row in (old, new))
    if before and after:
        if "python" in old["versions"] and "python" in new["versions"]:
            before["python"], after["python"] = old["versions"]["python"], new["versions"]["python"]
        names = before.keys() | after.keys()
    else:
        before, after = old["versions"], new["versions"]
        names = before.keys() & after.keys()
    ordered = sorted(names, key=lambda name: (name not in new["versions"], name))
    moves = (Move(name, before.get(name), after.get(name)) for name in ordered)
    return tuple(move for move in moves if move.before != move.after)


class _Neighbours:
    """Finds the good row, of the same workload and hardware, that differs in the fewest versions."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._bits: dict[tuple[str, str], int] = {}
        self._rows: dict[tuple[str, ...], list[tuple[int, Row]]] = defaultdict(list)
        for row in sorted(rows, key=lambda row: (row.get("date", ""), row["id"]), reverse=True):
            self._rows[conditions(row)].append((self._mask(row), row))

    def nearest(self, row: Row) -> Row | None:
        """Among equals, return the one that was tested last."""
        mask, candidates = self._mask(row), self._rows[conditions(row)]
        return min(candidates, key=lambda each: (mask ^ each[0]).bit_count())[1] if candidates else None

    def _mask(self, row: Row) -> int:
        """Give each version a bit, since thousands of new rows may each meet thousands of good ones."""
        return sum(1 << self._bits.setdefault(pair, len(self._bits)) for pair in row["versions"].items())

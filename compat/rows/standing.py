"""Chooses the check records that count for one lock of a row. Runs add up, part by part and size by size."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from compat.checks.catalog import specs
from compat.checks.versions import version_of
from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, Skip, Slot, StackRecord
from compat.rows.facts import IMPORTS, Cell, parts_of

# The user's checks that no longer count as a stack record asked for them, by that record's id and the slot.
Outdated = dict[tuple[str, Slot], Literal["dropped", "changed"]]


class Asked(NamedTuple):
    """A check or part that a run asked for, with the records that decide it."""

    slot: Slot
    records: list[CheckRecord]  # from `Evidence.standing`; empty if it has not run
    asked_by: StackRecord

    @property
    def cell(self) -> Cell:
        return cell_of(self.slot)

    @property
    def has_verdict(self) -> bool:
        return bool(self.records) and self.records[-1].outcome in ("pass", "fail")

    @property
    def is_settled(self) -> bool:
        return bool(self.records) and self.records[-1].outcome != "error"


def cell_of(place: Slot | Skip) -> Cell:
    return Cell(place.check, place.part, place.ranks, place.nodes)


def is_earlier_version(slot: Slot) -> bool:
    return not slot.is_own and slot.check in specs() and slot.code != version_of(slot.check, slot.part)


def outdated_checks(
    records: Sequence[StackRecord],
    whole_row: Sequence[StackRecord],
    commands: Mapping[tuple[str | None, str], tuple[str, str]],
) -> Outdated:
    """Find the user's checks in one lock's stack records that a later run has dropped, or given another command.

    `whole_row` has the records of the row's other locks too, and `commands` is `Store.own_commands`.
    """
    found: Outdated = {}
    for record in reversed(records):
        for slot in record.slots:
            if not slot.is_own or (slot.against and slot not in records[-1].slots):
                continue
            later = (each for each in whole_row if (each.time, each.id) > (record.time, record.id))
            _, newest_code = commands.get((record.matrix, slot.check), ("", slot.code))
            if any(_drops(each, slot, record) for each in later):
                found[record.id, slot] = "dropped"
            elif record.matrix and newest_code != slot.code:  # without a matrix, a namesake proves nothing
                found[record.id, slot] = "changed"
    return found


def _drops(later: StackRecord, slot: Slot, record: StackRecord) -> bool:
    """Say whether a later run of the same matrix left out a user's check, or ran another command as it."""
    is_same_matrix = later.matrix == record.matrix or None in (later.matrix, record.matrix)
    if not is_same_matrix or later.suite.checks == (IMPORTS,):
        return False
    if namesakes := [other for other in later.slots if other.check == slot.check]:
        codes = {other.code for other in namesakes if other.is_own}
        return not codes or (later.lock == record.lock and slot.code not in codes)
    # A check that is skipped whole on the same lock now `needs` a package that the stack lacks.
    is_skipped = later.lock == record.lock and Cell(slot.check) in map(cell_of, later.skips)
    return is_skipped or slot.check not in later.suite.checks


def asked_on_lock(
    records: Sequence[StackRecord], evidence: Evidence, outdated: Outdated
) -> tuple[list[Asked], list[Skip]]:
    """Return what counts for each cell, and what was skipped. `records` are those of one lock, oldest first."""
    newest = records[-1]
    candidates: dict[object, list[Asked]] = {}
    retested: set[Cell] = set()  # a retest replaces the earlier results of what it ran, and of nothing else
    for record in reversed(records):
        for slot in record.slots:
            is_of_another_base = slot.against and slot not in newest.slots
            is_outdated = slot.is_own and (record.id, slot) in outdated
            if cell_of(slot) in retested or is_of_another_base or is_outdated:
                continue
            # Two matrices may each have a check of one name.
            place = cell_of(slot), slot.is_rehearsal, slot.is_own and slot.code
            candidates.setdefault(place, []).append(Asked(slot, evidence.standing(record.key(slot)), record))
        if record.retest_of:
            retested.update(map(cell_of, record.slots))
    cells, unfinished = [], []
    for newest_first in candidates.values():
        best = _best(newest_first)
        if best.is_settled or newest_first[0].asked_by is newest:
            cells.append(best)
        else:
            unfinished.append(best.slot)
    skips = _skips(records, cells, unfinished)
    return _without_overlap(cells, skips), skips


def _best(newest_first: Sequence[Asked]) -> Asked:
    """Prefer a verdict to an error, as under another runner, and today's version of a check to an earlier one."""
    newest = newest_first[0]
    settled = [each for each in newest_first if each.has_verdict or (each is newest and each.is_settled)]
    if len(settled) > 1:
        settled.sort(key=lambda each: is_earlier_version(each.slot))
    return settled[0] if settled else newest


def _skips(records: Sequence[StackRecord], cells: Sequence[Asked], unfinished: Sequence[Slot]) -> list[Skip]:
    """Return what the newest run skipped, and for a check with results from an earlier run, what that one left out."""
    carried = {(each.asked_by.id, each.slot.check) for each in cells}
    skips = [
        skip
        for record in reversed(records)
        for skip in record.skips
        if record is records[-1] or (record.id, skip.check) in carried
    ]
    begun = {each.cell.whole for each in cells if each.slot.part}
    skips += [
        Skip(slot.check, slot.ranks, slot.nodes, "an earlier run did not finish it", slot.part)
        for slot in unfinished
        if slot.part and cell_of(slot).whole in begun
    ]
    taken = begun.union(each.cell for each in cells)
    first: dict[Cell, Skip] = {}
    for skip in skips:
        if cell_of(skip) not in taken:
            first.setdefault(cell_of(skip), skip)
    return list(first.values())


def _without_overlap(cells: Sequence[Asked], skips: Sequence[Skip]) -> list[Asked]:
    """Let a result from before a check had parts stand for them all, until they have their own.

    A pass gives way to the first verdict on a part. A failure waits for every part, since it may lie in any.
    """
    real = [each for each in cells if not each.slot.is_own and not each.slot.is_rehearsal]
    dropped: list[Asked] = []
    for whole in (each for each in real if each.slot.part is None):
        parts = [each for each in real if each.slot.part and each.cell.whole == whole.cell]
        if not parts:
            continue
        waiting = [each for each in parts if not each.is_settled]
        done = {each.slot.part for each in parts} | {s.part for s in skips if cell_of(s).whole == whole.cell}
        if any(record.outcome == "fail" for record in whole.records):
            is_replaced = not waiting and parts_of(whole.cell) <= done
        else:
            is_replaced = not whole.has_verdict or not waiting or any(each.has_verdict for each in parts)
        dropped += [whole] if is_replaced else waiting
    return [each for each in cells if not any(each is other for other in dropped)]

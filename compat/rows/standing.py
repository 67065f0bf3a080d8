"""Which check records speak for one lock of a row. Runs add up, part by part and size by size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from compat.checks.catalog import specs
from compat.checks.versions import version_of
from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, Skip, Slot, StackRecord
from compat.rows.facts import IMPORTS, Cell, parts_of

# The newest `Slot.code` of each user's check, by the name of its matrix and its own.
OwnCommands = Mapping[tuple[str, str], str]


class Answered(NamedTuple):
    slot: Slot
    records: list[CheckRecord]  # from `Evidence.standing`; empty if it has not run
    asked_by: StackRecord

    @property
    def outcome(self) -> str | None:
        return self.records[-1].outcome if self.records else None

    @property
    def has_verdict(self) -> bool:
        return self.outcome in ("pass", "fail")

    @property
    def is_settled(self) -> bool:
        return self.has_verdict or self.outcome == "skipped"


@dataclass
class LockEvidence:
    cells: list[Answered] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # users' checks that have another command by now
    withdrawn: list[StackRecord] = field(default_factory=list)  # that listed a user's check which is gone


def cell_of(place: Slot | Skip) -> Cell:
    return Cell(place.check, place.part, place.ranks, place.nodes)


def is_earlier_version(slot: Slot) -> bool:
    return not slot.is_own and slot.check in specs() and slot.code != version_of(slot.check, slot.part)


def own_commands(records: Iterable[StackRecord]) -> OwnCommands:
    """`records` come oldest first. Format 1 named no matrix, and its codes could be random."""
    return {(r.matrix, s.check): s.code for r in records if r.matrix for s in r.slots if s.is_own}


def own_states(
    records: Sequence[StackRecord], whole_row: Sequence[StackRecord], commands: OwnCommands
) -> list[tuple[bool, bool]]:
    """All that other locks' stack records tell `evidence_for_lock`: which checks are withdrawn or changed."""
    return [
        (_is_withdrawn(slot, record, whole_row), _is_changed(slot, record, commands))
        for record in records
        for slot in record.slots
        if slot.is_own
    ]


def evidence_for_lock(
    records: Sequence[StackRecord],
    whole_row: Sequence[StackRecord],
    evidence: Evidence,
    commands: OwnCommands,
) -> LockEvidence:
    """`records` are those of one lock, and `whole_row` those of every lock. Both come oldest first."""
    newest, found = records[-1], LockEvidence()
    candidates: dict[object, list[Answered]] = {}
    retested: set[Cell] = set()  # a retest replaces the earlier results of what it ran, and of nothing else
    for record in reversed(records):
        slots = [slot for slot in record.slots if cell_of(slot) not in retested]
        if record.retest_of:
            retested.update(map(cell_of, record.slots))
        for slot in slots:
            if slot.against and slot not in newest.slots:  # it speaks of another base, or of other code
                continue
            if slot.is_own and _is_withdrawn(slot, record, whole_row):
                found.withdrawn.append(record)
                continue
            if slot.is_own and _is_changed(slot, record, commands):
                found.changed.append(slot.check)
                continue
            # Two matrices may each have a check of one name.
            place = cell_of(slot), slot.is_rehearsal, slot.is_own and slot.code
            candidates.setdefault(place, []).append(
                Answered(slot, evidence.standing(record.key(slot)), record)
            )
    chosen = [(_best(each), each[0].asked_by is newest) for each in candidates.values()]
    found.cells = [answered for answered, is_asked in chosen if is_asked or answered.is_settled]
    unfinished = [answered.slot for answered, is_asked in chosen if not (is_asked or answered.is_settled)]
    found.skips = _skips(records, found.cells, unfinished)
    found.cells = _without_overlap(found.cells, found.skips)
    return found


def _is_changed(slot: Slot, record: StackRecord, commands: OwnCommands) -> bool:
    return commands.get((record.matrix or "", slot.check), slot.code) != slot.code


def _is_withdrawn(slot: Slot, record: StackRecord, whole_row: Sequence[StackRecord]) -> bool:
    """Whether a later run of the same matrix dropped a user's check, or ran another command as it."""
    for later in reversed(whole_row):
        if later is record:
            break
        is_same_matrix = later.matrix == record.matrix or None in (later.matrix, record.matrix)
        if not is_same_matrix or later.suite.checks == (IMPORTS,):
            continue
        if namesakes := [other for other in later.slots if other.check == slot.check]:
            codes = {other.code for other in namesakes if other.is_own}
            if not codes or (later.lock == record.lock and slot.code not in codes):
                return True
        elif slot.check not in later.suite.checks:
            return True
        elif later.lock == record.lock and Cell(slot.check, None, 1, 1) in map(cell_of, later.skips):
            return True  # it now `needs` a package that the stack lacks
    return False


def _best(candidates: Sequence[Answered]) -> Answered:
    """They come newest first. An error, as under another runner, hides no verdict."""
    newest = candidates[0]
    settled = [each for each in candidates if each.has_verdict or (each is newest and each.is_settled)]
    if len(settled) > 1:
        settled.sort(key=lambda each: is_earlier_version(each.slot))
    return settled[0] if settled else newest


def _skips(
    records: Sequence[StackRecord], cells: Sequence[Answered], unfinished: Sequence[Slot]
) -> list[Skip]:
    """The newest run's, and for a check whose results come from an earlier run, what that left out."""
    carried = {(each.asked_by.id, each.slot.check) for each in cells}
    skips = [
        skip
        for record in reversed(records)
        for skip in record.skips
        if record is records[-1] or (record.id, skip.check) in carried
    ]
    taken = {cell_of(each.slot) for each in cells}
    begun = {cell.whole for cell in taken if cell.part}
    skips += [
        Skip(slot.check, slot.ranks, slot.nodes, "an earlier run did not finish it", slot.part)
        for slot in unfinished
        if slot.part and cell_of(slot).whole in begun
    ]
    first: dict[Cell, Skip] = {}
    for skip in skips:
        if cell_of(skip) not in taken | begun:
            first.setdefault(cell_of(skip), skip)
    return list(first.values())


def _without_overlap(cells: Sequence[Answered], skips: Sequence[Skip]) -> list[Answered]:
    """A result from before a check had parts stands for them all, until they have their own.

    A pass gives way to the first verdict on a part. A failure waits for every part, since it may lie in any.
    """
    real = [each for each in cells if not each.slot.is_own and not each.slot.is_rehearsal]
    dropped: list[Answered] = []
    for whole in (each for each in real if each.slot.part is None):
        cell = cell_of(whole.slot)
        parts = [each for each in real if each.slot.part and cell_of(each.slot).whole == cell]
        if not parts:
            continue
        waiting = [each for each in parts if not each.is_settled]
        done = {each.slot.part for each in parts} | {s.part for s in skips if cell_of(s).whole == cell}
        if any(record.outcome == "fail" for record in whole.records):
            is_replaced = not waiting and parts_of(cell) <= done
        else:
            is_replaced = not whole.has_verdict or not waiting or any(each.has_verdict for each in parts)
        dropped += [whole] if is_replaced else waiting
    return [each for each in cells if not any(each is other for other in dropped)]

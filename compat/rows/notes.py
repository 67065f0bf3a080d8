"""Adds the notes `slower` and `drift` to good rows, each against its nearest good neighbour."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import ne, sub
from typing import Literal

from compat.locking.lockfile import lock_path
from compat.ordering import ABSENT, version_key
from compat.records.model import CheckRecord, Rate
from compat.rows import differences
from compat.rows.differences import MeasuredDifference
from compat.rows.facts import Cell
from compat.rows.schema import Note, Row

ResultKey = tuple[int, Cell]  # with the index in rows
Kind = Literal["slower", "drift"]

_NEWEST_RUNS = 10
# A run that waited this long for a core could seem slower by half of the smallest gap that is noted.
_CROWDED = 0.1

# A stack as the place of each of its versions among those seen, one column a package.
VersionPositions = tuple[int, ...]

# Up to 45 stacks are all compared with each other. More are sorted once for each package, with that package
# last, which puts stacks that differ in it alone side by side; each then looks only a short way back.
_COMPARISONS = 2000


@dataclass
class _Measured:
    """Some runs, and every result that rests on them. Results that share runs share their notes."""

    records: list[CheckRecord]
    results: list[ResultKey] = field(default_factory=list)  # the oldest stack first

    @property
    def rates(self) -> list[Rate]:
        return [rate for record in self.records if (rate := record.measurements.throughput)]


def notes(
    rows: Sequence[Row], runs: Mapping[ResultKey, Sequence[CheckRecord]]
) -> tuple[dict[int, list[Note]], set[ResultKey]]:
    """Return the confirmed notes by row, and the results that need one more run to settle a suspicion.

    `runs` holds the passing records that really ran behind each result, oldest first.
    """
    points = version_positions([row["versions"] for row in rows])
    # A stack with extra requirements counts as the newer: it is the one that changed.
    ages = [(point, len(row.get("extra", ())), row["id"]) for point, row in zip(points, rows, strict=True)]
    good = sorted((key for key in runs if rows[key[0]]["status"] == "good"), key=lambda k: (ages[k[0]], k))
    nearest = cache(nearest_before)  # most checks ran on the same stacks
    found: dict[int, list[Note]] = {}
    reruns: set[ResultKey] = set()
    for kind, group in _comparable(good, runs):
        for position, other in enumerate(nearest(tuple(points[each.results[0][0]] for each in group))):
            ours, theirs = group[position], group[other]
            # Drift has no direction, so it is noted on the newer stack alone.
            if (kind == "drift" and other > position) or not (difference := _compare(kind, ours, theirs)):
                continue
            if difference.rerun_ours:
                reruns.add(_source(ours, rows))
            if difference.rerun_theirs:
                reruns.add(_source(theirs, rows))
            if difference.confirmed:
                against, text = rows[_source(theirs, rows)[0]]["id"], difference.text
                for index, cell in ours.results:
                    note = Note(
                        kind=kind,
                        check=cell.check,
                        part=cell.part,
                        ranks=cell.ranks,
                        against=against,
                        text=text,
                    )
                    found.setdefault(index, []).append(note)
    for listed in found.values():
        listed.sort(key=lambda note: (note["check"], note["ranks"], note["kind"], note["text"]))
    return found, reruns


def _comparable(
    results: Sequence[ResultKey], runs: Mapping[ResultKey, Sequence[CheckRecord]]
) -> Iterator[tuple[Kind, list[_Measured]]]:
    """Group the measurements that differ in nothing but their lock, in the order of `results`."""
    groups: dict[tuple[Kind, Hashable], dict[tuple[str, ...], _Measured]] = {}
    for result in results:
        by_conditions: dict[tuple[Kind, Hashable], list[CheckRecord]] = {}
        for record in runs[result]:
            key, measured = record.key, record.measurements
            conditions = (key.slot, key.workload, key.hardware, key.setting)
            if measured.losses or measured.scores:
                by_conditions.setdefault(("drift", conditions), []).append(record)
            if (rate := measured.throughput) and rate.mean > 0 and (measured.cpu_wait or 0) <= _CROWDED:
                timing = (conditions, measured.processor, rate.unit)
                by_conditions.setdefault(("slower", timing), []).append(record)
        for name, records in by_conditions.items():
            by_runs = groups.setdefault(name, {})
            identity = tuple(record.id for record in records)
            by_runs.setdefault(identity, _Measured(records[-_NEWEST_RUNS:])).results.append(result)
    return ((kind, list(group.values())) for (kind, _), group in groups.items() if len(group) > 1)


def _compare(kind: Kind, ours: _Measured, theirs: _Measured) -> MeasuredDifference | None:
    if kind == "slower":
        return differences.slower(ours.rates, theirs.rates)
    our_runs, their_runs = ([record.measurements for record in each.records] for each in (ours, theirs))
    return differences.drift(our_runs, their_runs, ours.records[0].key.hardware.device)


def _source(measured: _Measured, rows: Sequence[Row]) -> ResultKey:
    """Return the result on whose own lock the runs were made, if its row is still there."""
    lock = measured.records[-1].key.lock
    own = (key for key in measured.results if rows[key[0]]["lock"] == lock_path(lock))
    return next(own, measured.results[0])


def version_positions(stacks: Sequence[Mapping[str, str]]) -> list[VersionPositions]:
    """Number each stack's versions, so that one sorts before another if it is no newer in any package."""
    columns = []
    for name in sorted({name for stack in stacks for name in stack}):
        column = [stack.get(name, ABSENT) for stack in stacks]
        place = {version: n for n, version in enumerate(sorted(set(column), key=version_key))}
        if len(place) > 1:
            columns.append([place[version] for version in column])
    return list(zip(*columns, strict=True)) if columns else [()] * len(stacks)


def nearest_before(stacks: Sequence[VersionPositions]) -> list[int]:
    """Return, for each of two or more sorted stacks, the position of the nearest one before it.

    The first has none before it, and gets the nearest one after it.
    """

    def distance(one: int, other: int) -> tuple[int, int, int]:
        a, b = stacks[one], stacks[other]
        return sum(map(ne, a, b)), sum(map(abs, map(sub, a, b))), abs(one - other)

    count = len(stacks)
    reach = max(1, _COMPARISONS // count)
    candidates = [set(range(max(0, position - reach), position)) for position in range(count)]
    candidates[0] = set(range(1, count))
    if reach < count - 1:
        for column in range(len(stacks[0])):
            others = [point[:column] + point[column + 1 :] for point in stacks]
            order = sorted(range(count), key=others.__getitem__)
            for place, position in enumerate(order):
                candidates[position].update(n for n in order[max(0, place - reach) : place] if n < position)
    return [min((distance(one, other), other) for other in near)[1] for one, near in enumerate(candidates)]

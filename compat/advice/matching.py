"""Which rows are about the stack that was asked about, and how their locks differ from it."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compat.advice.question import Question
from compat.advice.tables import BUILD, Tables
from compat.ordering import ABSENT, admits, same, version_key
from compat.planning.stack import in_order
from compat.rows import facts
from compat.rows.schema import Row
from compat.table.faults import concerns, held
from compat.versions import PSEUDO, cuda_of_build


class VersionDifference(NamedTuple):
    yours: str  # a version, a range or `ABSENT`
    tested: str


@dataclass(frozen=True)
class Match:
    """A row whose named packages agree with the question."""

    row: Row
    differences: Mapping[str, VersionDifference]  # in the other packages
    uncompared: Sequence[str] = ()  # for want of the lock


def matches(question: Question, tables: Tables) -> list[Match]:
    """On any hardware."""
    strict = [name for name in (*question.pins, *question.ranges) if _is_strict(name, question, tables)]
    return [
        _compare(row, question, tables)
        for row in tables.rows
        if _agrees_by_name(row, question) and _agrees(row, question, tables, strict)
    ]


def unpinned(question: Question, tables: Tables) -> list[str]:
    """The packages that matter and are given only as a range. `requires-python` only narrows the search."""
    return [
        name
        for name in question.ranges
        if name in question.explicit or (name in tables.named and name != "python")
    ]


def satisfied(question: Question, package: str, tested: str) -> bool:
    if package in question.pins:
        return same(question.pins[package], tested)
    return package not in question.ranges or admits(question.ranges[package], tested)


def tested(row: Row, package: str, tables: Tables) -> str:
    return held(row, package) or tables.pins(row).get(package, ABSENT)


def has_build(row: Row, build: str | None, tables: Tables) -> bool:
    """CUDA builds are told apart by `cuda`."""
    if not build or cuda_of_build(build):
        return True
    if build == "cpu":
        return "cuda" not in row["versions"] and tables.pins(row).get(BUILD, "cpu") == "cpu"
    return tables.pins(row).get(BUILD) == build


def _is_strict(package: str, question: Question, tables: Tables) -> bool:
    return package in question.explicit or package in tables.named


def _agrees_by_name(row: Row, question: Question) -> bool:
    pins, ranges = question.pins, question.ranges
    for name, version in row["versions"].items():
        if (name in pins or name in ranges) and not satisfied(question, name, version):
            return False
    return True


def _agrees(row: Row, question: Question, tables: Tables, strict: Sequence[str]) -> bool:
    chosen = facts.named(row)
    shared = (name for name in chosen if name not in PSEUDO and question.has(name) and held(row, name))
    if not (any(shared) or any(map(question.has, question.explicit))):
        return False
    if row["status"] == "unresolvable":
        return _is_the_conflict(row, question)
    for name in strict:
        if name in row["versions"]:
            continue
        version = tested(row, name, tables)
        if name in question.explicit or name in chosen:
            agrees = satisfied(question, name, version)
        elif name in PSEUDO:
            agrees = satisfied(question, name, version) or (name == "python" and version == ABSENT)
        else:  # other rows name it; this one must at least have it
            agrees = version != ABSENT
        if not agrees:
            return False
    return has_build(row, question.build, tables)


def _is_the_conflict(row: Row, question: Question) -> bool:
    """A refusal is about the stack asked about only if all that was refused is in the question."""
    asked = {name: version for name in facts.named(row) if (version := held(row, name))}
    if not all(satisfied(question, name, version) for name, version in asked.items()):
        return False
    return is_asked_about(row, question)


def is_asked_about(row: Row, question: Question) -> bool:
    """Not if each failure involves something that the row's matrix chose and the question leaves out."""
    return any(names <= question.pins.keys() for names in concerns(row))


def _compare(row: Row, question: Question, tables: Tables) -> Match:
    if row["status"] == "unresolvable":
        return Match(row, {})
    versions = row["versions"]
    differences = {name: VersionDifference(ABSENT, v) for name, v in versions.items() if question.lacks(name)}
    given = {**question.ranges, **question.pins}
    others = [name for name in given if name not in versions and name not in PSEUDO]
    pins = tables.pins(row) if others else {}
    if not pins:
        return Match(row, differences, [name for name in others if given[name] != ABSENT])
    for name in others:
        version = pins.get(name, ABSENT)
        if version != given[name] and not satisfied(question, name, version):
            differences[name] = VersionDifference(given[name] or "any version", version)
    return Match(row, differences)


def nearest(question: Question, tables: Tables, rows: Iterable[Row], count: int) -> list[Row]:
    return heapq.nsmallest(count, rows, key=distances(question, tables))


def distances(question: Question, tables: Tables) -> Callable[[Row], tuple[int, int, bool]]:
    """For a row: how many named packages differ from the question's, then how far apart their versions are."""
    given = [name for name in (*question.pins, *question.ranges) if name in tables.named]
    gaps: dict[tuple[str, str], tuple[int, int]] = {}

    def gap(name: str, version: str) -> tuple[int, int]:
        if satisfied(question, name, version):
            return 0, 0
        releases = [
            (*version_key(v)[0].release, 0, 0)[:3] for v in (question.pins.get(name, version), version)
        ]
        steps = sum(abs(a - b) * scale for a, b, scale in zip(*releases, (1000, 20, 1), strict=True))
        return 3 if name in tables.chosen and name not in PSEUDO else 1, min(steps, 2000)

    def distance(row: Row) -> tuple[int, int, bool]:
        weight = steps = 0
        for name in given:
            key = name, row["versions"].get(name, ABSENT)
            more, further = gaps.get(key) or gaps.setdefault(key, gap(*key))
            weight, steps = weight + more, steps + further
        return weight, steps, row["status"] != "good"

    return distance


def named_differences(row: Row, question: Question, tables: Tables) -> dict[str, str]:
    """What a row has in place of the question's named packages."""
    names = [name for name in (*question.pins, *question.ranges) if _is_strict(name, question, tables)]
    found = {name: tested(row, name, tables) for name in in_order(names)}
    found = {name: version for name, version in found.items() if not satisfied(question, name, version)}
    if not has_build(row, question.build, tables):
        found.setdefault("cuda", row["versions"].get("cuda", ABSENT))
    return found

"""Rows indexed by version and by what they passed. A set of rows is an integer with one bit for each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import and_

from compat.ordering import ABSENT, between, version_key
from compat.rows import facts
from compat.rows.facts import IMPORTS, Cell, PinReader
from compat.rows.schema import Row
from compat.table.faults import RESOLVING, held
from compat.versions import PSEUDO


def members(rows: int) -> Iterator[int]:
    return (index for index, bit in enumerate(reversed(f"{rows:b}")) if bit == "1")


def union(sets: Iterable[int]) -> int:
    total = 0
    for rows in sets:
        total |= rows
    return total


class RowIndex:
    def __init__(self, rows: Sequence[Row], pins: PinReader) -> None:
        self.rows = rows
        self.pins = pins
        self.everything = (1 << len(rows)) - 1
        self.named = {name for row in rows for name in row["versions"]}
        self.chosen = {name for row in rows for name in facts.named(row)}
        self._columns: dict[str, dict[str, int]] = {}
        self._locks: dict[int, Mapping[str, str]] = {}
        self._spans: dict[tuple[str, str, str], int] = {}
        self._needs: dict[str, list[str]] = {}
        self.good = self.locked = 0
        self.ran: dict[str, int] = defaultdict(int)  # by `Cell.name`
        self._passed: dict[Cell, int] = defaultdict(int)
        self._failed: dict[Cell, int] = defaultdict(int)
        for index, row in enumerate(rows):
            self._index(row, 1 << index)

    def _index(self, row: Row, bit: int) -> None:
        self.good |= bit if row["status"] == "good" else 0
        self.locked |= bit if row["lock"] else 0
        for result in facts.with_outcome(row, "pass", "fail"):
            cell = Cell.of(result)
            self.ran[cell.name] |= bit
            if result["outcome"] == "pass":
                self._passed[cell] |= bit
                continue
            for part in [cell.part or failure["part"] for failure in result.get("failures", ())] or [
                cell.part
            ]:
                self._failed[cell._replace(part=part)] |= bit

    def value(self, index: int, package: str) -> str | None:
        """`ABSENT` if the row lacks the package; None if its lock would tell and cannot be read."""
        row = self.rows[index]
        if version := held(row, package):
            return version
        if package in PSEUDO or row.get("axes", {}).get(package) == ABSENT:
            return ABSENT
        if index not in self._locks:
            self._locks[index] = self.pins(row) if row["lock"] else {}
        pins = self._locks[index]
        return pins.get(package, ABSENT) if pins or package in self.named else None

    def column(self, package: str) -> dict[str, int]:
        """The rows for each version, oldest first."""
        if package not in self._columns:
            column: dict[str, int] = defaultdict(int)
            spelling: dict[object, str] = {}
            for index in range(len(self.rows)):
                if (version := self.value(index, package)) is not None:
                    column[spelling.setdefault(version_key(version), version)] |= 1 << index
            self._columns[package] = {version: column[version] for version in sorted(column, key=version_key)}
        return self._columns[package]

    def releases(self, package: str) -> dict[str, int]:
        return {version: rows for version, rows in self.column(package).items() if version != ABSENT}

    def within(self, package: str, lowest: str, highest: str) -> int:
        key = package, lowest, highest
        if key not in self._spans:
            column = self.column(package).items()
            self._spans[key] = union(rows for version, rows in column if between(version, lowest, highest))
        return self._spans[key]

    def lacking(self, package: str) -> int:
        return self.column(package).get(ABSENT, 0)

    def passed(self, check: str) -> int:
        """The rows that passed a check or part at every size at which they ran it."""
        failed = union(rows for site, rows in self._failed.items() if site.name == check)
        return self.ran[check] & ~failed

    def cleared(self, site: Cell) -> int:
        """The rows that got through this place. A pass from before a check had parts clears none of them."""
        if site.check == RESOLVING:
            return self.locked
        rows = self._passed.get(site, 0) | (self.good & self.ran.get(site.name, 0))
        failed = union(rows for other, rows in self._failed.items() if other.whole == site.whole)
        if site.part is None:
            parts = [self._passed.get(site._replace(part=part), 0) for part in facts.parts_of(site)]
            rows |= reduce(and_, parts) & ~failed if parts else 0
        elif site.check == IMPORTS:  # packages are imported apart, so one with no failure passed
            rows |= self._passed.get(site.whole, 0)
            rows |= failed & ~self._failed.get(site, 0) & ~self._failed.get(site.whole, 0)
        return rows

    def needs(self, check: str) -> list[str]:
        """The packages that some stacks lack and that every stack which ran this check has."""
        if check not in self._needs:
            ran = self.ran.get(check, 0)
            self._needs[check] = [name for name in self.optional if ran and not self.lacking(name) & ran]
        return self._needs[check]

    @cached_property
    def optional(self) -> list[str]:
        return [name for name in sorted(self.chosen.difference(PSEUDO)) if self.lacking(name) & self.locked]

    def follows(self, package: str, leader: str) -> bool:
        """Whether each version of the leader comes with one of the package, as torch does with CUDA."""
        versions = self.column(package).values()
        return all(
            sum(bool(rows & led & self.locked) for rows in versions) <= 1
            for led in self.column(leader).values()
        )

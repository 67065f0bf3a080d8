"""The tables that a question is put to. Locks are read only when a row's pins are asked for."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import cast

from compat.advice.fetch import TableSource, WebSource, place_of, table_in
from compat.advice.purpose import Purpose
from compat.checks.catalog import specs
from compat.cuda_facts import SHIPPED
from compat.errors import CompatError, InputError
from compat.locking.lockfile import Lock, install_command
from compat.records import migrate
from compat.rows import compact, facts, wording
from compat.rows.schema import FORMAT, Declared, Evidence, Incompatibility, Range, Result, Row, Table
from compat.versions import derived

_INSIDE = re.compile(r"(?![/-])(?!(.*/)?\.\.(/|$))[^\\:\x00-\x1f]+")
BUILD = "torch build"  # among a row's pins; no package can have this name


class Tables:
    def __init__(self, sources: Sequence[tuple[TableSource, Table]], purpose: Purpose | None = None) -> None:
        self.purpose = purpose or Purpose()
        self.published = [row for _, table in sources for row in table["rows"]]
        if self.purpose.names:
            self.purpose.confirm({result["check"] for row in self.published for result in row["results"]})
        self.rows: list[Row] = []  # with the earlier locks that still answer
        self._sources: dict[int, tuple[TableSource, Table]] = {}
        self._tables = list(sources)
        for source in sources:
            rows = list(map(self.purpose.narrowed, facts.with_earlier_locks(source[1]["rows"])))
            self.rows += rows
            self._sources |= dict.fromkeys(map(id, (*rows, *source[1]["rows"])), source)
        self._pins: dict[tuple[int, str], Mapping[str, str]] = {}

    @classmethod
    def load(cls, locations: Sequence[str] = (), purpose: Purpose | None = None) -> "Tables":
        """Read these tables, or with no location, that of ./compat-out and the one that ships."""
        places = [place_of(location) for location in locations]
        if not places:
            places = list(filter(None, map(table_in, (Path("compat-out"), *SHIPPED))))
        return cls([(place, _read(place)) for place in places], purpose)

    @cached_property
    def fitted(self) -> tuple[list[Incompatibility], list[Evidence]]:
        """Return the known breaks and the evidence of every table. One that an earlier release wrote is fitted here."""
        breaks, evidence = [], []
        for place, table in self._tables:
            if "evidence" not in table:
                from compat.model.fit import fit  # here, since a table of today needs none of it

                # Over a network, reading every lock would take too long.
                pins: facts.PinReader = (lambda row: {}) if isinstance(place, WebSource) else self.pins
                table["incompatibilities"], table["evidence"] = fit(
                    table["rows"], pins, migrate.scopes_of(table)
                )
            breaks += table["incompatibilities"]
            evidence += table["evidence"]
        return breaks, evidence

    @cached_property
    def declared(self) -> Declared:
        found: Declared = {}
        for _, table in reversed(self._tables):
            for name, releases in table.get("declared", {}).items():
                found[name] = found.get(name, {}) | releases
        return found

    @cached_property
    def named(self) -> set[str]:
        """Return the packages that any row names: those chosen, and their companions."""
        return self.chosen.union(*(row["versions"] for row in self.rows))

    @cached_property
    def chosen(self) -> set[str]:
        return {name for each in self.fitted[1] for name in each["chosen"]}

    @cached_property
    def main(self) -> set[str]:
        """Return the named packages that no stack gets unasked."""
        return self.named & facts.checked_packages() - {"torch", "transformers"}

    @cached_property
    def by_lock(self) -> dict[str | None, list[Row]]:
        return facts.by_lock(self.rows)

    def is_offered(self, row: Row) -> bool:
        return facts.is_offered(row, self.by_lock)

    def caveats(self, row: Row) -> list[str]:
        """Return a row's caveats. A table from another release is first told which checks have changed since."""
        written_with = self._sources[id(row)][1].get("checks_digest")
        if written_with and written_with != facts.checks_digest():
            row = {**row, "results": list(map(_with_todays_mark, row["results"]))}
        return wording.caveats(row)

    def pins(self, row: Row) -> Mapping[str, str]:
        """Return the row's whole lock in public versions, or nothing if it has none that can be read.

        A lock that is there but damaged is refused: it would answer for packages that were never tested.
        """
        place, lock = self._sources[id(row)][0], row["lock"]
        if not lock or not _INSIDE.fullmatch(lock):
            return {}
        key = id(place), lock
        if key not in self._pins:
            try:
                found = Lock(place.read_lock(lock))
            except CompatError:
                return self._pins.setdefault(key, {})
            if not found.belongs_at(lock):
                raise InputError(
                    f"{place.name(lock)}: this lock has changed since it was tested, and no longer matches its "
                    "name. Restore the file, or have `compat run` write it again."
                )
            self._pins[key] = _pins_of(found)
        return self._pins[key]

    def lock_text(self, row: Row) -> str:
        if not self.pins(row):  # which also refuses a damaged one
            raise InputError(f"The lock of {row['id']} cannot be read. Restore it, or run that stack again.")
        return self._sources[id(row)][0].read_lock(row["lock"] or "")

    def locate(self, row: Row, path: str | None) -> str | None:
        """Return the real path or address of a row's lock or log."""
        return self._sources[id(row)][0].locate(path) if path and _INSIDE.fullmatch(path) else None

    def install(self, row: Row) -> str | None:
        lock, location = row["lock"], self.locate(row, row["lock"])
        if not lock or not location:
            return None
        pins = self.pins(row)  # so that no damaged lock is offered
        command = row.get("install") or install_command(lock, pins.get(BUILD))
        return command.replace(lock, shlex.quote(location))


def _with_todays_mark(result: Result) -> Result:
    """Mark a result as from an earlier version of its check, if that check has changed since."""
    from compat.checks.versions import version_of  # here, since it parses the checks

    codes = result.get("versions", {})
    if "version" in result:
        codes = {result.get("part") or "": result["version"]}
    if result["check"] not in specs() or not codes or result.get("earlier_version"):
        return result
    is_earlier = any(code != version_of(result["check"], part or None) for part, code in codes.items())
    return {**result, "earlier_version": is_earlier}


def _pins_of(lock: Lock) -> dict[str, str]:
    if not (versions := lock.versions):
        return {}
    pins = {name: version.partition("+")[0] for name, version in versions.items()}
    if build := versions.get("torch", "").partition("+")[2]:
        pins[BUILD] = build
    if lock.python:
        pins["python"] = lock.python
    return pins | derived({name: v for name, v in versions.items() if name.startswith(("nvidia-", "torch"))})


def _read(place: TableSource) -> Table:
    text, name = place.read_table(), place.name(place.table)
    try:
        table = json.loads(text)
        if table["format"] > FORMAT:
            raise InputError(f"{name}: format {table['format']} is newer than this compat. Upgrade compat.")
        compact.fill_in(table)
        if place.table == compact.TABLE:  # it has gzip's checksum, and must open quickly
            migrate.table(table)
        else:
            migrate.omitted_keys(table)
            migrate.table(table)
            _validate(table)
        return cast(Table, table)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}: {error.msg}"
    except KeyError as error:
        problem = f"{error} is missing"
    except (TypeError, ValueError, IndexError, AttributeError, RecursionError) as error:
        problem = str(error)
    raise InputError(f"{name}: damaged, or not a table ({problem}). Publish it again with `compat table`.")


def _validate(table: Table) -> None:
    """Check the table against its schema, and for what the schema cannot say."""
    import msgspec  # here, since the table that ships needs none of it

    msgspec.convert(table, Table)
    breaks = table["incompatibilities"] if "evidence" in table else []
    ranges: list[Range] = [each for known in breaks for each in (known, *known["also"])]
    for each in table.get("evidence", ()):
        ranges += each["skips"]
        sets = (stacks for by in (each["passed"], *each["releases"].values()) for stacks in by.values())
        has_each_part = each["loads"].keys() == each["ignores"].keys() == each["passed"].keys()
        if not has_each_part or any(int(stacks, 16) < 0 for stacks in sets):
            raise ValueError("a wrong value under 'evidence'")
    if any({len(ends) for ends in each["when"].values()} != {2} for each in ranges):
        raise ValueError("a wrong value under 'when'")
    facts.with_earlier_locks(table["rows"])  # raises KeyError if a history lacks the keys of an earlier lock

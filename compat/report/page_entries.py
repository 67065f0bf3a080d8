"""A summary of each row, for the page's list and for telling whether it is a run of the reader's own releases."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from compat.model.errors import failures
from compat.model.observations import packages_behind
from compat.model.predict import Model
from compat.ordering import between
from compat.planning.stack import in_order
from compat.report.document import compact
from compat.report.text import plain
from compat.rows import facts, wording
from compat.rows.schema import Result, Row


class Entries:
    def __init__(
        self, rows: Sequence[Row], pins: facts.PinReader, model: Model, named: Collection[str]
    ) -> None:
        # Locks share most of their pins, so each is written once: a package, its version, and whether it was loaded.
        self.pins: dict[tuple[str, str, bool], int] = {}
        self._read_pins, self._named = pins, named
        self._model = model
        self._ranges = [
            each for known in model.breaks if not known["is_guess"] for each in (known, *known["also"])
        ]
        self._lines = {(facts.identity(row), row["lock"]): line for line, row in enumerate(rows)}
        newest = sorted(rows, key=lambda row: row.get("date", ""), reverse=True)
        self._ranks = {id(row): rank for rank, row in enumerate(sorted(newest, key=facts.weakness))}
        self._good, self._repairs = defaultdict(list), defaultdict(list)
        for row in facts.offered(rows):
            self._good[row["lock"]].append(row)
            if "repair" in row and not row.get("is_earlier_lock"):
                self._repairs[_key(row, row["repair"]["of"])].append(_key(row))

    def line(self, row: Row) -> int:
        return self._lines[facts.identity(row), row["lock"]]

    def of(self, row: Row, columns: Sequence[str]) -> dict[str, object]:
        shown = [wording.version(row, name) for name in columns]
        return _summary(row) | {
            "line": self.line(row),
            "rank": self._ranks[id(row)],
            "cells": [*shown, wording.model(row), row.get("date", ""), wording.ranks(row)],
            "others": wording.stack(row, in_order(facts.named(row) & row["versions"].keys() - {*columns})),
            "unrun": self._unrun(row) if row["status"] == "good" else None,
            "locked": sorted(self.pins.setdefault(pin, len(self.pins)) for pin in self._locked(row)),
            "repairs": self._repairs.get(_key(row), []),
            "is_offered": any(good is row for good in self._good.get(row["lock"], ())),
            "is_outdated": any(facts.is_outdated_by(row, good) for good in self._good.get(row["lock"], ())),
        }

    def _unrun(self, row: Row) -> str | None:
        """Say what fails with a good row's releases, in the checks that it left out."""
        versions = row["versions"]
        failing = {
            part
            for each in self._ranges
            if all(name in versions and between(versions[name], *ends) for name, ends in each["when"].items())
            for part in each["checks"]
        }
        failing -= {facts.Cell.of(result).name for result in row["results"]}
        return (
            f"Not run here, and known to fail: {wording.joined(wording.activities(failing))}"
            if failing
            else None
        )

    def _locked(self, row: Row) -> Iterator[tuple[str, str, bool]]:
        """A row without a lock has only the releases that it asked for."""
        asked = {
            name: version for name in sorted(facts.named(row)) if (version := facts.named_version(row, name))
        }
        is_untraced = "used" in row and row["used"] is None
        loaded = {*facts.loaded(row), *self._model.deciding, *(() if "used" in row else self._named)}
        for name, version in ({**self._read_pins(row), **row["versions"]} if row["lock"] else asked).items():
            yield name, version, is_untraced or name in loaded


def _key(row: Row, stack_id: str | None = None) -> str:
    """Links to a row must outlive other rows coming and going, so its position cannot name it."""
    place = hashlib.sha256(compact(facts.identity(row)[1:]).encode()).hexdigest()[:6]
    return f"{stack_id or row['id']}.{place}"


def _places(results: Sequence[Result]) -> dict[str, bool]:
    """Return each part at its size, and whether an earlier version of the check gave that result."""
    return {wording.place(result): result.get("earlier_version", False) for result in results}


def _summary(row: Row) -> dict[str, object]:
    passes, problems = facts.with_outcome(row, "pass"), wording.problems(row)
    is_forced = row.get("axes", {}).get("nccl", "default") != "default"  # a CPU can only load another NCCL
    return {
        "id": row["id"],
        "key": _key(row),
        "status": row["status"],
        "kind": wording.kind(row),
        "label": "loads on CPU"
        if is_forced and wording.kind(row).startswith("cpu")
        else wording.KINDS[wording.kind(row)],
        "headline": wording.headline(row),
        "is_earlier_lock": row.get("is_earlier_lock", False),
        "lock": bool(row["lock"]),
        "pins": row["repair"]["pins"] if "repair" in row else [],
        "repair_of": _key(row, row["repair"]["of"]) if "repair" in row else None,
        "device": row["device"],
        "hardware": wording.hardware(row),
        "workload": facts.workload(row),
        "date": row.get("date", ""),
        "versions": row["versions"],
        "forces_nccl": is_forced,
        "passed": list(dict.fromkeys(facts.Cell.of(result).name for result in passes)),
        "passed_at": _places(passes),
        "failed_at": _places(facts.with_outcome(row, *facts.FAILED)),
        "failures": [
            {"part": each.part, "cause": each.cause, "needs": sorted(packages_behind(each, row))}
            for each in failures(row)
        ],
        "problems": [
            {"where": each.where, "reason": plain(each.reason), "log": each.log} for each in problems
        ],
        "works": wording.places(passes),
        "warnings": wording.warnings(row),
        "caveats": wording.caveats(row),
    }

"""The independent failures of a row, and the packages that each one concerns."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from compat.ordering import ABSENT
from compat.rows import facts, wording
from compat.rows.facts import Cell
from compat.rows.schema import Incompatibility, Result, Row
from compat.versions import NCCL_PACKAGE, PSEUDO

RESOLVING = "resolving"  # stands in for the check, where a stack never got a lock
CONFLICT = "resolution-conflict"
MISSING = "missing-dependency"
HARDWARE_CAUSES = frozenset({"driver-too-old", "gpu-arch-unsupported", "gpu-fault", "gpu-oom"})
_INCIDENTAL = re.compile(r" \(<env>.*|[\d.]+")  # a path, which may be cut short, and versions


class Fault(NamedTuple):
    site: Cell
    cause: str | None
    reason: str
    blamed: tuple[str, ...]  # who asked, then who lacked it; empty without a diagnosis

    @property
    def kind(self) -> tuple[object, ...]:
        """Equal for the same error from other releases."""
        if self.cause == CONFLICT:  # the resolver tells each in other words
            return self.cause, self.blamed
        return self.cause, self.blamed, _INCIDENTAL.sub("", self.reason)

    @property
    def error(self) -> str:
        """Equal for the same error, whichever packages it is put down to."""
        return error_of(self.reason)

    def of_the_asker(self) -> "Fault":
        """Without the package that seemed to lack something, once runs have cleared it."""
        claim = "{} needs what {} lacks: ".format(*self.blamed)
        return self._replace(blamed=self.blamed[:1], reason=self.reason.removeprefix(claim))


def error_of(reason: str) -> str:
    return _INCIDENTAL.sub("", re.sub(r"^(\S+ needs what \S+ lacks|\w+Error): ", "", reason))


def faults(row: Row) -> list[Fault]:
    """Failures at imports come first, since they explain those that follow."""
    if row["status"] == "unresolvable":
        reason = row.get("reason") or "it does not resolve"
        blamed = [name for name in mentioned(reason, sorted(facts.named(row))) if held(row, name)]
        return [Fault(Cell(RESOLVING), CONFLICT, reason, tuple(blamed))]
    found = [fault for result in facts.with_outcome(row, "fail") for fault in faults_of(result)]
    return sorted(found, key=lambda f: (f.site.check != "imports", f.site.nodes, f.site.ranks))


def faults_of(result: Result) -> list[Fault]:
    """One, unless several packages failed at `imports`."""
    return [
        Fault(
            Cell.of(result)._replace(part=result.get("part") or failure["part"]),
            failure["cause"],
            failure["reason"] or failure["cause"] or "no reason was recorded",
            tuple(dict.fromkeys("nccl" if NCCL_PACKAGE.fullmatch(p) else p for p in failure["packages"])),
        )
        for failure in wording.failures(result)
    ]


def concerned(fault: Fault, row: Row) -> set[str]:
    """The packages that a failure is known to involve. A check or part may be named for its package."""
    return {*fault.blamed, *(name for name in fault.site[:2] if name in row["versions"])}


def concerns(row: Row) -> list[set[str]]:
    """For each failure, the packages that a question must pin for that failure to answer it."""
    if row["status"] == "unresolvable":
        return _refused(row)
    chosen = facts.named(row) - {"python"}
    if "axes" in row:
        chosen -= {name for name, version in row["axes"].items() if version in ("default", ABSENT)}
    else:
        chosen -= set(PSEUDO)
    # A forced NCCL or an added requirement is the first suspect of a failure with no diagnosis.
    unusual = {name for name in chosen if name == "nccl" or name not in row.get("axes", chosen)}
    found = [chosen & concerned(fault, row) | (set() if fault.blamed else unusual) for fault in faults(row)]
    return found or [set()]


def _refused(row: Row) -> list[set[str]]:
    """Nothing, if one of the stack's extra requirements is a range: no question is known to be that stack."""
    asked = {name for name in facts.named(row) if held(row, name)}
    (fault,) = faults(row)
    refused = set(fault.blamed) if len(fault.blamed) > 1 else asked - {"python"}
    if "axes" not in row:  # then these two may be torch's own
        refused -= {"cuda", "nccl"}
    return [] if facts.named(row) - {*row.get("axes", ()), *asked} else [refused]


def is_sure(statement: Incompatibility, rows: Iterable[Row]) -> bool:
    """One failure without a diagnosis fits many statements. A boundary, which has a `fix`, was walked."""
    if "fix" in statement or len(statement["stacks"]) != 1:
        return True
    behind = (row for row in rows if row["id"] in statement["stacks"])
    return any(set(fault.blamed) == statement["when"].keys() for row in behind for fault in faults(row))


def held(row: Row, package: str) -> str | None:
    """The version that a row names, without reading its lock. An unresolvable row has only what it asked."""
    version = row["versions"].get(package)
    if version is None and row["lock"] is None:
        version = row.get("axes", {}).get(package)
        for requirement in row.get("extra", ()) if version is None else ():
            name, _, pinned = requirement.partition("==")
            version = pinned.strip() if name.strip().lower().replace("_", "-") == package else version
    return None if version in ("", "default", ABSENT) else version


def mentioned(text: str, packages: Iterable[str]) -> list[str]:
    words = set(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", text.lower().replace("_", "-")))
    return [name for name in packages if name in words]

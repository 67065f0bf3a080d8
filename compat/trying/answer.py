"""What `compat try` found out, and the one rule that makes a verdict of it."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from compat.records.model import Finding
from compat.rows.facts import IMPORTS
from compat.search.bisect.culprits import Culprit

Changes = dict[str, tuple[str | None, str | None]]  # each package's versions before and after


@dataclass(frozen=True)
class PartFailure:
    check: str
    part: str | None
    cause: str | None
    reason: str
    ranks: int = 1
    log: str | None = None  # relative to the output folder
    tests: dict[str, str] = field(default_factory=dict)  # of a user's check: those that fail anew, and how

    @property
    def title(self) -> str:
        name = "/".join(filter(None, (self.check, self.part)))
        name = f"import {self.part}" if self.check == IMPORTS else name
        return f"{name} on {self.ranks} ranks" if self.ranks > 1 else name


@dataclass(frozen=True)
class Score:
    task: str
    metric: str
    before: float | None  # None: that side gave no such score
    after: float | None


@dataclass(frozen=True)
class Repair:
    """A lock near the candidate on which every check has run, with no regression."""

    pins: dict[str, str]
    command: str | None
    is_base: bool  # no release beyond the user's own works

    def document(self) -> dict[str, object]:
        return {"pins": self.pins, "command": self.command}


@dataclass
class TryAnswer:
    moved: list[str] = field(default_factory=list)  # the packages that the question is about
    changes: Changes = field(default_factory=dict)
    refusal: str | None = None  # why the move cannot be installed
    regressions: list[PartFailure] = field(default_factory=list)
    ruled_out: list[str] = field(default_factory=list)  # what is known to break, though it was not run here
    doubts: list[str] = field(default_factory=list)  # what keeps `good` from being earned
    to_change: list[Finding] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    task_changes: dict[str, list[str]] = field(default_factory=dict)  # in lm-eval's definition of each task
    passed: list[str] = field(default_factory=list)  # checks
    already_failing: list[PartFailure] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    repair: Repair | None = None
    mended_later: Repair | None = None  # with the culprit's newest release, if that works again
    command: str | None = None  # that makes a safe move
    overstepped: list[str] = field(default_factory=list)  # what pyproject.toml must stop requiring for it
    by_hand: str | None = None  # a file that the commands leave as it is, though it holds the old pin
    untested: dict[str, str] = field(default_factory=dict)  # packages, each with why
    not_run: dict[str, str] = field(default_factory=dict)  # checks and their parts, likewise
    facts: list[str] = field(default_factory=list)  # what the wheels say of the user's hardware
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    hardware: str | None = None  # "CPU", or the GPU's name
    runs: int = 0
    locks: dict[str, str] = field(default_factory=dict)  # paths of "base", "candidate" and "repair"

    @property
    def breaks(self) -> list[str]:
        failures = [f"{each.title}: {each.reason}" for each in self.regressions]
        return [*filter(None, [self.refusal]), *failures, *self.ruled_out]

    @property
    def verdict(self) -> Literal["good", "broken", "unknown"]:
        if self.breaks:
            return "broken"
        return "unknown" if self.doubts else "good"

    @property
    def reasons(self) -> list[str]:
        if self.changes:
            all_is_well = "Every check that passed before the move passes after it."
        else:
            all_is_well = "No package that is installed here moves, so nothing was run."
        return self.breaks or self.doubts or [all_is_well]

    def document(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "changes": [{"package": name, "from": a, "to": b} for name, (a, b) in self.changes.items()],
            "regressions": list(map(asdict, self.regressions)),
            "to_change": list(map(asdict, self.to_change)),
            "scores": list(map(asdict, self.scores)),
            "tasks": [{"task": name, "changes": found} for name, found in self.task_changes.items()],
            "already_failing": list(map(asdict, self.already_failing)),
            "culprits": [
                {"package": each.package, "last_good": each.last_good, "first_bad": each.first_bad}
                for each in self.culprits
            ],
            "repair": self.repair and self.repair.document(),
            "untested": sorted(self.untested),
            "warnings": self.warnings,
            "reasons": self.reasons,
            "doubts": self.doubts,
            "command": self.command,
            "overstepped": self.overstepped,
            "mended_later": self.mended_later and self.mended_later.document(),
            "passed": self.passed,
            "not_run": [{"check": check, "reason": reason} for check, reason in self.not_run.items()],
            "notes": [*self.facts, *self.notes],
            "hardware": self.hardware,
            "runs": self.runs,
            "locks": self.locks,
        }

"""What `compat try` found out."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from compat.rows.facts import IMPORTS
from compat.search.bisect.culprits import Culprit

Changes = dict[str, tuple[str | None, str | None]]  # each package's versions before and after


@dataclass(frozen=True)
class Failure:
    check: str
    part: str | None
    cause: str | None
    reason: str
    ranks: int = 1
    log: str | None = None  # relative to the output folder

    @property
    def title(self) -> str:
        name = (
            f"import {self.part}"
            if self.check == IMPORTS
            else "/".join(filter(None, (self.check, self.part)))
        )
        return name + f" on {self.ranks} ranks" * (self.ranks > 1)


@dataclass(frozen=True)
class Repair:
    """A lock near the candidate on which every check has run, with no regression."""

    pins: dict[str, str]
    command: str
    is_base: bool  # no release beyond the user's own works

    def document(self) -> dict[str, object]:
        return {"pins": self.pins, "command": self.command}


@dataclass
class Answer:
    verdict: Literal["good", "broken", "unknown"] = "unknown"
    moved: list[str] = field(default_factory=list)  # the packages that the question is about
    changes: Changes = field(default_factory=dict)
    passed: list[str] = field(default_factory=list)  # checks
    regressions: list[Failure] = field(default_factory=list)
    already_failing: list[Failure] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    repair: Repair | None = None
    mended_later: Repair | None = None  # with the culprit's newest release, if that works again
    command: str | None = None  # that makes a safe move
    overstepped: list[str] = field(
        default_factory=list
    )  # requirements of pyproject.toml that must change for it
    by_hand: str | None = None  # a file that the commands leave as it is, though it holds the old pin
    untested: dict[str, str] = field(default_factory=dict)  # packages, each with why
    not_run: dict[str, str] = field(default_factory=dict)  # checks, likewise
    warnings: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # for the verdict
    notes: list[str] = field(default_factory=list)
    hardware: str | None = None  # "CPU", or the GPU's name
    runs: int = 0
    locks: dict[str, str] = field(
        default_factory=dict
    )  # of "base", "candidate" and "repair", in the output folder

    def document(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "changes": [
                {"package": name, "from": old, "to": new} for name, (old, new) in self.changes.items()
            ],
            "regressions": list(map(asdict, self.regressions)),
            "already_failing": list(map(asdict, self.already_failing)),
            "culprits": [
                {"package": each.package, "last_good": each.last_good, "first_bad": each.first_bad}
                for each in self.culprits
            ],
            "repair": self.repair and self.repair.document(),
            "untested": sorted(self.untested),
            "warnings": self.warnings,
            "reasons": self.reasons,
            "command": self.command,
            "overstepped": self.overstepped,
            "mended_later": self.mended_later and self.mended_later.document(),
            "passed": self.passed,
            "not_run": [{"check": check, "reason": reason} for check, reason in self.not_run.items()],
            "notes": self.notes,
            "hardware": self.hardware,
            "runs": self.runs,
            "locks": self.locks,
        }

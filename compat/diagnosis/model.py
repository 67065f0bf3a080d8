"""What goes into a diagnosis, and what comes out."""

from dataclasses import dataclass
from typing import Literal

# Whose fault a failure is. "stack": the log is evidence against the versions. "unclear": only another run can tell.
Blame = Literal["machine", "stack", "unclear"]


@dataclass(frozen=True)
class Observed:
    """The supervisor's evidence about one of our own failed runs. It outranks the log's text."""

    exit_code: int | None = None  # negative: the signal that ended it
    disk_full: bool = False
    shm_full: bool = False
    oom_killed: bool = False
    stopped_for: Literal["time-limit", "no-progress"] | None = None  # compat itself sent the signal
    stuck_ranks: tuple[int, ...] = ()  # outside a collective while the others waited in one
    reported: tuple[str, str] | None = None  # the cause and reason that the check itself gave
    built_in: bool = False  # the check is one of compat's own, so there is no user's code to blame


@dataclass(frozen=True)
class QuotedLine:
    file: str
    line: int
    rank: int | None
    text: str


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    confidence: Literal["high", "low"]
    summary: str  # one line, for the table
    advice: str
    alternatives: tuple[str, ...] = ()
    evidence: tuple[QuotedLine, ...] = ()
    consequences: tuple[QuotedLine, ...] = ()
    packages: tuple[str, ...] = ()  # of a version fault: who asked, then who lacked it
    blame: Blame = "unclear"

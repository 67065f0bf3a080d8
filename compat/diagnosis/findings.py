"""What is kept of a log: the places where a rule or a traceback points at a cause."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from compat.diagnosis.blame import BlamedPair
from compat.diagnosis.lines import Line
from compat.diagnosis.model import Blame, QuotedLine
from compat.diagnosis.rules import LogRule, Weight, blame_of
from compat.diagnosis.tracebacks import Frame, Raised

STEPS_TO_SURVIVE = 3  # Other ranks, and buffered output, can print a step or two after a death.

_DEATHS = (Weight.WAIT, Weight.KILLED, Weight.STOPPED, Weight.FATAL, Weight.MACHINE)


@dataclass
class Finding:
    rule: LogRule
    evidence: QuotedLine
    place: int  # counts the lines read, across files
    raised: Raised | None = None
    crash: Sequence[Frame] = ()  # where its process crashed next, if faulthandler printed that
    pair: BlamedPair = field(default_factory=BlamedPair)
    warning: bool = False
    handled: bool = False  # only warned of, or retried, or raised while shutting down
    retried: bool = False  # a line beside it says so; believed only if the run then went on
    explained: bool = False  # by a later line of its own message
    while_saving: bool = False
    steps_after: int = 0
    finished_after: bool = False
    restarted_after: bool = False
    weight: Weight = Weight.HANDLED  # once ranked: the rule's own, changed by what stands round the line

    @property
    def cause(self) -> str:
        return self.rule.cause

    @property
    def blame(self) -> Blame:
        return self.rule.blame or blame_of(self.rule.cause)

    @property
    def exception(self) -> Raised | None:
        """Return the exception that says this, if it has a traceback, but not one that the line merely follows."""
        raised = self.raised
        if raised is None or not raised.traced:
            return None
        return raised if raised.line.number == self.evidence.line or raised.continues else None

    @property
    def text(self) -> str:
        return f"{self.raised.kind}: {self.raised.full_message}" if self.raised else self.evidence.text

    @property
    def quoted(self) -> bool:
        """Tell whether the line names an exception that has no traceback."""
        return self.raised is not None and not self.raised.traced

    @property
    def deadly(self) -> bool:
        """Tell whether a process died of it, whatever else the log goes on to print."""
        if self.handled or (self.warning and not self.rule.stops):
            return False
        return self.rule.stops or self.rule.weight in _DEATHS or bool(self.raised and self.raised.uncaught)

    @property
    def survived(self) -> bool:
        if self.deadly and not self.restarted_after:
            return False
        if self.steps_after >= STEPS_TO_SURVIVE:
            return True
        # Job scripts print "finished" whatever became of the command before.
        slight = self.handled or self.restarted_after or self.rule.weight < Weight.GUESS
        return self.finished_after and not self.rule.silent and (slight or self.steps_after > 0)

    @property
    def shows_failure(self) -> bool:
        if self.handled or self.rule.explains:
            return False
        return not (self.survived and (self.finished_after or self.rule.silent))


@dataclass
class Notes:
    """Everything read from one run's logs. Its size does not depend on their length."""

    findings: list[Finding] = field(default_factory=list)
    finished: QuotedLine | None = None  # a line that only a completed run prints, with no work after it
    closing: QuotedLine | None = None  # a weaker sign of an ending
    last: Line | None = None  # that has words and is not a warning
    lines: int = 0
    launchers: set[str] = field(default_factory=set)
    built_in: bool = False  # a traceback starts in one of compat's own checks

"""Orders findings so that causes come before their consequences."""

from collections.abc import Callable
from dataclasses import dataclass

from compat.diagnosis.findings import Finding
from compat.diagnosis.phrases import mentions
from compat.diagnosis.rules import OUT_OF_SPACE, VERSION_FAULTS, LogRule, Weight

# Libraries warn of these all the time, about optional parts. A warning of one explains no failure.
_COMMON_WARNINGS = (*VERSION_FAULTS, "user-code", "unknown")


@dataclass(frozen=True)
class Ranked:
    finding: Finding
    weight: Weight  # the rule's own, changed by what stands round the line

    @property
    def cause(self) -> str:
        return self.finding.rule.cause


def rank(findings: list[Finding]) -> list[Ranked]:
    """The root cause first."""
    story = _Story([finding for finding in findings if finding.shows_failure])
    ranked = [Ranked(finding, weight) for finding in findings if (weight := story.weigh(finding))]
    return sorted(ranked, key=lambda r: (-r.weight, r.finding.survived, r.finding.quoted, r.finding.place))


class _Story:
    """What happened first in each file. Between files there is no order to go by."""

    def __init__(self, failures: list[Finding]) -> None:
        self._lasting = [failure for failure in failures if not failure.survived]
        self._first_stop = self._first(lambda f: f.rule.stops)
        self._first_fault = self._first(lambda f: f.rule.cause != "terminated")
        self._first_stall = self._first(
            lambda f: (
                not f.rule.stops and (f.rule.weight in (Weight.WAIT, Weight.GUESS) or f.rule.cause == "hang")
            )
        )
        unexplained = (f.text for f in failures if Weight.FAILED < f.rule.weight < Weight.CERTAIN)
        self._unexplained = "\n".join(dict.fromkeys(unexplained))
        self._explains: dict[LogRule, bool] = {}
        self._machine_faults = {
            id(f.exception.outermost)
            for f in self._lasting
            if f.exception and f.blame == "machine" and f.rule.weight >= Weight.LIKELY
        }
        self._version_faults = [
            f
            for f in self._lasting
            if f.exception and f.rule.cause in VERSION_FAULTS and f.blame == "stack"
            if f.rule.weight >= Weight.LIKELY and not f.exception.outermost.interrupted
            if not self._wraps_machine_fault(f)
        ]

    def _wraps_machine_fault(self, finding: Finding) -> bool:
        """As when a library answers a refused connection with "ImportError: please install"."""
        raised = finding.exception
        return (
            raised is not None and finding.blame != "machine" and id(raised.outermost) in self._machine_faults
        )

    def _excuses_nothing(self, finding: Finding) -> bool:
        """A fault of the machine that the run got past, or that followed another rank's death, beside a real
        version fault."""
        if finding.blame != "machine" or (finding.rule.weight >= Weight.MACHINE and not finding.handled):
            return False
        for fault in self._version_faults:
            if fault.place > finding.place:
                # "Please install" can be how a library reports the compiler's error above it.
                if fault.rule.weight >= Weight.TRACED or finding.handled or finding.exception:
                    return True
            elif (fault.raised and fault.raised.outermost.uncaught) and (
                finding.exception is None or finding.evidence.rank != fault.evidence.rank
            ):
                return True
        return False

    def _was_only_printed(self, finding: Finding) -> bool:
        """A library printed an error as it loaded and went on, and another version fault then ended the run."""
        if (
            finding.exception
            or finding.rule.cause not in VERSION_FAULTS
            or finding.rule.weight > Weight.TRACED
        ):
            return False
        return any(
            fault.place > finding.place
            and fault.rule.weight >= Weight.TRACED
            and fault.rule.cause != finding.rule.cause
            for fault in self._version_faults
        )

    def _first(self, test: Callable[[Finding], bool]) -> dict[str, int]:
        latest_first = sorted(filter(test, self._lasting), key=lambda finding: -finding.place)
        return {finding.evidence.file: finding.place for finding in latest_first}

    def weigh(self, finding: Finding) -> Weight | None:
        """None sets the finding aside."""
        rule, weight = finding.rule, finding.rule.weight
        if self._wraps_machine_fault(finding):
            return min(weight, Weight.ECHO)
        if self._excuses_nothing(finding) and not rule.explains:
            return None if finding.handled else min(weight, Weight.HANDLED)
        if self._was_only_printed(finding) and not rule.explains:
            weight = min(weight, Weight.HANDLED)
        raised = finding.exception
        if raised and raised.outermost.interrupted and rule.cause in VERSION_FAULTS and self._machine_faults:
            # An optional import failed, and the machine stopped the fallback.
            weight = weight if finding.blame == "machine" else min(weight, Weight.HANDLED)
        if rule.explains:
            if rule not in self._explains:
                self._explains[rule] = mentions(self._unexplained, rule.explains)
            return weight if self._explains[rule] else None
        if finding.handled:
            if rule.cause in OUT_OF_SPACE and weight >= Weight.MACHINE:
                return Weight.GUESS if finding.survived else weight
            worthless = finding.survived or weight < Weight.GUESS or rule.cause in _COMMON_WARNINGS
            return None if worthless else Weight.HANDLED
        if finding.survived and not (rule.cause in OUT_OF_SPACE and weight >= Weight.MACHINE):
            # It can still be why others later gave up waiting, unless the job started afresh.
            grave = weight >= Weight.FATAL and not finding.restarted_after
            return None if rule.silent else min(weight, Weight.VAGUE if grave else Weight.HANDLED)
        if finding.quoted and rule.cause == "unknown" and not rule.advice:
            return min(weight, Weight.ECHO)

        def follows(first: dict[str, int]) -> bool:
            return first.get(finding.evidence.file, finding.place) < finding.place

        if not rule.stops and weight < Weight.CERTAIN and follows(self._first_stop):
            return min(weight, Weight.ECHO)
        if rule.stops and follows(self._first_stall):
            return Weight.SIGNAL  # A job that has already failed often sits there until someone ends it.
        if rule.cause == "terminated" and weight <= Weight.SIGNAL and follows(self._first_fault):
            return Weight.FAILED  # The launcher cleaning up.
        return weight

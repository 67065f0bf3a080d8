"""Orders findings so that causes come before their consequences."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from compat.diagnosis.findings import Finding
from compat.diagnosis.phrases import mentions
from compat.diagnosis.rules import OUT_OF_SPACE, VERSION_FAULTS, Weight

# Libraries warn of these all the time, about optional parts. A warning of one explains no failure.
_COMMON_WARNINGS = (*VERSION_FAULTS, "user-code", "unknown")


def rank(findings: list[Finding]) -> list[Finding]:
    """Return the findings that count, each with its weight, and the root cause first."""
    timeline = _Timeline([finding for finding in findings if finding.shows_failure])
    ranked = [replace(finding, weight=weight) for finding in findings if (weight := timeline.weigh(finding))]
    return sorted(ranked, key=lambda each: (-each.weight, each.survived, each.quoted, each.place))


def _is_a_stall(finding: Finding) -> bool:
    return finding.rule.weight in (Weight.WAIT, Weight.GUESS) or finding.cause == "hang"


class _Timeline:
    """What happened first in each file. Between files there is no order to go by."""

    def __init__(self, failures: list[Finding]) -> None:
        self._lasting = [failure for failure in failures if not failure.survived]
        self._first_stop = self._first(lambda f: f.rule.stops)
        self._first_fault = self._first(lambda f: f.cause != "terminated")
        self._first_stall = self._first(lambda f: not f.rule.stops and _is_a_stall(f))
        unexplained = (f.text for f in failures if Weight.FAILED < f.rule.weight < Weight.CERTAIN)
        self._is_unexplained = cache(partial(mentions, "\n".join(dict.fromkeys(unexplained))))
        self._machine_faults = {
            id(f.exception.outermost)
            for f in self._lasting
            if f.exception and f.blame == "machine" and f.rule.weight >= Weight.LIKELY
        }
        self._version_faults = [
            f
            for f in self._lasting
            if f.exception and f.cause in VERSION_FAULTS and f.blame == "stack"
            if f.rule.weight >= Weight.LIKELY and not f.exception.outermost.interrupted
            if not self._wraps_machine_fault(f)
        ]

    def _wraps_machine_fault(self, finding: Finding) -> bool:
        """Recognise a library that answers a refused connection with "ImportError: please install"."""
        raised = finding.exception
        return bool(raised and finding.blame != "machine" and id(raised.outermost) in self._machine_faults)

    def _is_beside_the_point(self, finding: Finding) -> bool:
        """Recognise a fault of the machine that the run got past, or that followed a version fault's death."""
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
        """Recognise an error that a library printed as it loaded, before another version fault ended the run."""
        if finding.exception or finding.cause not in VERSION_FAULTS or finding.rule.weight > Weight.TRACED:
            return False
        return any(
            fault.place > finding.place
            and fault.rule.weight >= Weight.TRACED
            and fault.cause != finding.cause
            for fault in self._version_faults
        )

    def _first(self, test: Callable[[Finding], bool]) -> dict[str, int]:
        latest_first = sorted(filter(test, self._lasting), key=lambda finding: -finding.place)
        return {finding.evidence.file: finding.place for finding in latest_first}

    def weigh(self, finding: Finding) -> Weight | None:
        """Return the finding's weight, or None to set it aside."""
        rule, weight = finding.rule, finding.rule.weight
        if self._wraps_machine_fault(finding):
            return min(weight, Weight.ECHO)
        if self._is_beside_the_point(finding) and not rule.explains:
            return None if finding.handled else min(weight, Weight.HANDLED)
        if self._was_only_printed(finding) and not rule.explains:
            weight = min(weight, Weight.HANDLED)
        raised = finding.exception
        if raised and raised.outermost.interrupted and rule.cause in VERSION_FAULTS and self._machine_faults:
            # An optional import failed, and the machine stopped the fallback.
            weight = weight if finding.blame == "machine" else min(weight, Weight.HANDLED)
        if rule.explains:
            return weight if self._is_unexplained(rule.explains) else None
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

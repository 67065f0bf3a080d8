"""Names the root cause of a failed run, from its logs and, for our own runs, from what the supervisor saw."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from compat.diagnosis.blame import REFUSED_INPUT, packages_passed
from compat.diagnosis.findings import Finding, Notes
from compat.diagnosis.lines import printable
from compat.diagnosis.model import Blame, Diagnosis, Observed, QuotedLine
from compat.diagnosis.ranking import rank
from compat.diagnosis.reading import LogReader
from compat.diagnosis.rules import (
    OUT_OF_SPACE,
    VERSION_FAULTS,
    LogRule,
    Weight,
    blame_of,
    fit_advice,
    rulebook,
)
from compat.diagnosis.skimming import Skimmer
from compat.diagnosis.sources import list_logs, read_blocks, split_blocks
from compat.redact import Secrets

_SUMMARY = 200
_MOST_QUOTED = 4
_TAIL_LINES = 3000
_TERSE = ("AttributeError", "TypeError", "KeyError", "IndexError", "NameError", "AssertionError")
_WAITING = ("collective-timeout", "hang")
_SIGNALS = {
    **dict.fromkeys((1, 2, 3, 15), ("terminated", "killed-by-timeout")),
    **dict.fromkeys((4, 6, 8, 11), ("crash",)),
    7: ("shm-too-small", "disk-full", "crash"),
    9: ("host-oom", "terminated", "killed-by-timeout"),
    24: ("killed-by-timeout",),
    25: ("disk-full",),
}


def diagnose_files(paths: Sequence[Path], observed: Observed | None = None) -> Diagnosis:
    """Diagnose one run. `paths` are files, packed or not, folders of them, or `-` for standard input."""
    return _diagnose([(str(path), read_blocks(path)) for path in list_logs(paths)], observed, Secrets())


def diagnose_text(text: str, observed: Observed | None = None, secrets: Secrets | None = None) -> Diagnosis:
    """Diagnose one log. `secrets`, by default our environment's, are masked before any line is cut short."""
    blocks = split_blocks(io.BufferedReader(io.BytesIO(text.encode(errors="replace"))))
    return _diagnose([("-", blocks)], observed, secrets or Secrets())


def _diagnose(
    logs: Sequence[tuple[str, Iterable[bytes]]], observed: Observed | None, secrets: Secrets
) -> Diagnosis:
    notes = Notes()
    skimmer = Skimmer(tail=max(60, min(_TAIL_LINES, 16 * _TAIL_LINES // max(1, len(logs)))))
    for name, blocks in logs:
        LogReader(notes, name).read((number, secrets.mask(line)) for number, line in skimmer.skim(blocks))
    if observed is not None and observed.reported:
        observed = replace(observed, reported=(observed.reported[0], secrets.mask(observed.reported[1])))
    diagnosis = _conclude(notes, observed)
    return replace(diagnosis, advice=fit_advice(diagnosis.advice, notes.launchers))


def _conclude(notes: Notes, observed: Observed | None) -> Diagnosis:
    if observed is None and not any(finding.shows_failure for finding in notes.findings):
        return _without_failure(notes)
    built_in = notes.built_in or (observed is not None and observed.built_in)
    for finding in notes.findings:
        # We may have written a refused input ourselves: `tune run` and `lm_eval` have no frame of ours.
        if (built_in and finding.cause == "user-code") or (observed and finding.rule is REFUSED_INPUT):
            finding.rule = LogRule("unknown", min(finding.rule.weight, Weight.FATAL))
    ranked = rank(notes.findings)
    if observed is not None and (seen := _from_supervisor(observed, ranked)):
        return seen
    if not ranked or ranked[0].cause == "unknown":
        return _unknown(notes, ranked)
    return _from_text(ranked)


def _without_failure(notes: Notes) -> Diagnosis:
    causes = rulebook().causes
    if ending := notes.finished or notes.closing:
        raised = any(f.raised and f.raised.traced and not f.handled for f in notes.findings)
        title, advice = causes["healthy"].title, causes["healthy"].advice
        return Diagnosis(
            "healthy", "high" if notes.finished and not raised else "low", title, advice, (), (ending,)
        )
    ranked = [f for f in rank(notes.findings) if f.cause != "unknown"]
    warned = [f for f in notes.findings if f.rule.explains and not f.retried]
    if last_words := [f for f in ranked + warned if not f.steps_after]:
        return _from_text(last_words)
    if notes.last is None:
        return Diagnosis("unknown", "low", "the log is empty", causes["unknown"].advice)
    return replace(
        _unknown(notes, []),
        alternatives=("healthy", "hang", "terminated", "host-oom"),
        advice="The log shows neither a failure nor an ending. If the job is still running, `py-spy dump "
        "--pid PID` shows whether it moves. If not, ask the scheduler (`sacct -j JOB`, `kubectl describe "
        "pod`) and the kernel (`dmesg -T`) what ended it, and check that standard error was captured.",
    )


def _from_supervisor(observed: Observed, ranked: list[Finding]) -> Diagnosis | None:
    """Return the diagnosis where what was observed decides it, or None to leave it to the text."""
    top = ranked[0] if ranked else None
    said = top.cause if top else "unknown"
    weight = top.weight if top else Weight.FAILED
    full = [f for f in ranked if f.cause in OUT_OF_SPACE and f.rule.weight >= Weight.MACHINE]

    if observed.shm_full and not (observed.disk_full and said == "disk-full"):
        return _observed("shm-too-small", "shared memory filled up during the run", ranked)
    if observed.disk_full:
        return _observed("disk-full", "the disk filled up during the run", ranked)
    if full:
        return _from_text([replace(full[0], weight=Weight.MACHINE), *(f for f in ranked if f is not full[0])])
    if observed.oom_killed:
        return _observed("host-oom", "the kernel killed a process for want of memory", ranked)
    if observed.reported and not (said == "host-oom" and weight >= Weight.CERTAIN):
        return _observed(*observed.reported, ranked)

    # A rank that died of its own error leaves the others waiting, or hangs on its way out, until we stop it.
    raised = top.raised if top else None
    died = weight >= Weight.FATAL or bool(weight >= Weight.GUESS and raised and raised.outermost.uncaught)
    own_error = died and said not in (*_WAITING, "terminated", "killed-by-timeout")
    stuck = ", ".join(map(str, observed.stuck_ranks))
    if stuck and not own_error and (observed.stopped_for or said in _WAITING):
        return _observed(
            "hang", f"rank {stuck} never reached the collective that the others waited in", ranked
        )
    if observed.stopped_for and not own_error:
        if observed.stopped_for == "time-limit":
            return _observed("killed-by-timeout", "stopped at the check's time limit", ranked)
        return _observed("hang", "stopped after it made no progress", ranked)

    number = -(observed.exit_code or 0)
    if number in _SIGNALS and (weight < Weight.WAIT or (weight < Weight.KILLED and number != 6)):
        cause, *others = _SIGNALS[number]
        diagnosis = _observed(cause, f"ended by signal {number}", ranked)
        advice = _advice(diagnosis.advice, cause, others)
        blame = "unclear" if "crash" in others else diagnosis.blame
        sure = "low" if others else diagnosis.confidence
        return replace(diagnosis, confidence=sure, alternatives=(*others,), advice=advice, blame=blame)
    return None


def _observed(cause: str, summary: str, ranked: list[Finding]) -> Diagnosis:
    causes = rulebook().causes
    agreeing = [f for f in ranked if f.cause == cause]
    return Diagnosis(
        cause,
        "high",
        _one_line(summary),
        (agreeing[0].rule.advice if agreeing else "") or causes.get(cause, causes["unknown"]).advice,
        evidence=_quotes(agreeing),
        consequences=_quotes(f for f in ranked if f.cause != cause),
        packages=agreeing[0].pair.names if agreeing and cause in VERSION_FAULTS else (),
        blame=blame_of(cause),
    )


def _unknown(notes: Notes, ranked: list[Finding]) -> Diagnosis:
    findings = [f for f in ranked if f.weight == ranked[0].weight]
    advice = rulebook().causes["unknown"].advice
    if findings:
        rule, evidence = findings[0].rule, _quotes(reversed(findings))
        return Diagnosis(
            "unknown", "low", _summary(findings[-1]), rule.advice or advice, rule.alternatives, evidence
        )
    if notes.last:
        last = notes.last.quote()
        return Diagnosis("unknown", "low", _one_line(last.text), advice, evidence=(last,))
    return Diagnosis("unknown", "low", "it failed and printed nothing", advice)


def _from_text(ranked: list[Finding]) -> Diagnosis:
    top = ranked[0]
    rule, weight, cause = top.rule, top.weight, rulebook().causes[top.cause]
    agreeing = [f for f in ranked if f.cause == rule.cause]
    others = [f for f in ranked if f.cause != rule.cause and not f.survived]
    contenders = [other for other in others if _contends(other, top)]
    rivals = [f.cause for f in contenders]
    passed = packages_passed(top.raised) if top.raised else []
    inside = next((cause.advice_inside[name] for name in passed if name in cause.advice_inside), "")
    saving = top.while_saving and cause.advice_while_saving
    alternatives = list(dict.fromkeys([*(["disk-full"] if saving else []), *rule.alternatives, *rivals]))
    sure = weight >= Weight.STOPPED and not alternatives
    later = (f for f in others if f.shows_failure and _line_of(f) != _line_of(top))
    return Diagnosis(
        rule.cause,
        "high" if sure else "low",
        _summary(top),
        _advice(saving or rule.advice or inside or cause.advice, rule.cause, alternatives),
        alternatives=tuple(alternatives),
        evidence=_quotes(agreeing) + _culprit_line(top),
        consequences=_quotes(f for f in later if f.weight < Weight.FATAL or f.cause not in rivals),
        packages=top.pair.names if rule.cause in VERSION_FAULTS and top.blame != "machine" else (),
        blame=_blame(top, contenders, others),
    )


def _blame(top: Finding, rivals: list[Finding], others: list[Finding]) -> Blame:
    """Return "unclear" if all that we have is a warning, or if the log speaks as well for the other side."""
    raised = top.exception
    if top.blame == "machine" and top.weight < Weight.MACHINE and raised is not None:
        later = (f for f in others if f.weight >= Weight.GUESS and f.place > top.place)
        if not raised.outermost.uncaught and any(f.exception for f in later):
            return "unclear"  # It was caught, and the run died of something else.
    sides = {f.blame for f in (top, *rivals)}
    return "unclear" if top.weight <= Weight.HANDLED or sides >= {"machine", "stack"} else top.blame


def _culprit_line(finding: Finding) -> tuple[QuotedLine, ...]:
    """Quote the source line that failed, where the message is Python's own and says little without it."""
    raised = finding.raised
    if raised is None or raised.kind not in _TERSE or not raised.frames or raised.frames[-1].line is None:
        return ()
    return (raised.frames[-1].line.quote(),)


def _contends(other: Finding, top: Finding) -> bool:
    """Tell whether another finding could as well be the cause. One from the same chain of exceptions cannot."""
    if other.raised and top.raised:
        is_same = (other.raised.context or other.raised) is (top.raised.context or top.raised)
    else:
        is_same = other.place == top.place
    is_as_strong = other.weight == top.weight or (other.weight >= Weight.LIKELY and other.place < top.place)
    return is_as_strong and not is_same and other.cause != "unknown" and top.weight < Weight.MACHINE


def _advice(advice: str, cause: str, alternatives: Sequence[str]) -> str:
    causes = rulebook().causes
    tests = [f"For {name}: {causes[name].test}" for name in (cause, *alternatives) if causes[name].test]
    return " ".join([advice, "The log alone cannot decide.", *tests]) if alternatives else advice


def _summary(finding: Finding) -> str:
    text, pair = finding.evidence.text, finding.pair
    if finding.raised is not None and text.endswith(":"):
        text = finding.text
    if finding.cause in VERSION_FAULTS and len(pair.names) == 2 and finding.blame != "machine":
        if finding.cause == "api-mismatch" and finding.blame == "unclear":
            return _one_line(f"{pair.lacker} failed when {pair.asker} called it: {text}")
        if finding.raised is not None and finding.raised.line.number == finding.evidence.line:
            text = text.partition(f"{finding.raised.kind}: ")[2] or text
        text = re.sub(r" \([^()\s]+\.(?:py|so)\)$", "", text)  # the lacker's file says no more than its name
        if finding.cause == "missing-dependency":
            return _one_line(f"{pair.asker} needs {pair.lacker}, which is not installed: {text}")
        if finding.cause == "cuda-library-mismatch" and pair.lacker == "torch":
            return _one_line(f"{pair.asker} is built for another major version of CUDA than torch: {text}")
        return _one_line(f"{pair.asker} needs what {pair.lacker} lacks: {text}")
    return _one_line(text)


def _one_line(text: str) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= _SUMMARY else text[: _SUMMARY - 3] + "..."


def _line_of(finding: Finding) -> tuple[str, int]:
    return finding.evidence.file, finding.evidence.line


def _quotes(findings: Iterable[Finding]) -> tuple[QuotedLine, ...]:
    """Quote the first few findings that differ in both their line and their text."""
    distinct: dict[str, Finding] = {}
    for finding in findings:
        if len(distinct) < _MOST_QUOTED and _line_of(finding) not in map(_line_of, distinct.values()):
            distinct.setdefault(finding.evidence.text, finding)
    return tuple(finding.evidence for finding in distinct.values())

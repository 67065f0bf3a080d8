"""The root cause of a failed run, from its logs and, for our own runs, from what the supervisor saw."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from compat.diagnosis.blame import REFUSED_INPUT, packages_passed
from compat.diagnosis.findings import Account, Finding
from compat.diagnosis.launchers import fit_advice
from compat.diagnosis.lines import printable
from compat.diagnosis.model import Blame, Diagnosis, Observed, QuotedLine
from compat.diagnosis.ranking import Ranked, rank
from compat.diagnosis.reading import LogReader
from compat.diagnosis.rules import OUT_OF_SPACE, VERSION_FAULTS, LogRule, Weight, blame_of, rulebook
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
    """`paths` are files, packed or not, folders of them, or `-` for standard input."""
    return _diagnose([(str(path), read_blocks(path)) for path in list_logs(paths)], observed, Secrets())


def diagnose_text(text: str, observed: Observed | None = None, secrets: Secrets | None = None) -> Diagnosis:
    """`secrets` are masked before any line is cut short. By default they are those of our own environment."""
    blocks = split_blocks(io.BytesIO(text.encode(errors="replace")))
    return _diagnose([("-", blocks)], observed, secrets or Secrets())


def _diagnose(
    logs: Sequence[tuple[str, Iterable[bytes]]], observed: Observed | None, secrets: Secrets
) -> Diagnosis:
    account = Account()
    skimmer = Skimmer(tail=max(60, min(_TAIL_LINES, 16 * _TAIL_LINES // max(1, len(logs)))))
    for name, blocks in logs:
        LogReader(account, name).read((number, secrets.mask(line)) for number, line in skimmer.skim(blocks))
    if observed is not None and observed.reported:
        observed = replace(observed, reported=(observed.reported[0], secrets.mask(observed.reported[1])))
    diagnosis = _conclude(account, observed)
    return replace(diagnosis, advice=fit_advice(diagnosis.advice, account.launchers))


def _conclude(account: Account, observed: Observed | None) -> Diagnosis:
    if observed is None and not any(finding.shows_failure for finding in account.findings):
        return _without_failure(account)
    built_in = account.built_in or (observed is not None and observed.built_in)
    for finding in account.findings:
        # We may have written a refused input ourselves: `tune run` and `lm_eval` have no frame of ours.
        if (built_in and finding.rule.cause == "user-code") or (observed and finding.rule is REFUSED_INPUT):
            finding.rule = LogRule("unknown", min(finding.rule.weight, Weight.FATAL))
    ranked = rank(account.findings)
    if observed is not None and (seen := _from_supervisor(observed, ranked)):
        return seen
    if not ranked or ranked[0].cause == "unknown":
        return _unknown(account, ranked)
    return _from_text(ranked)


def _without_failure(account: Account) -> Diagnosis:
    causes = rulebook().causes
    if ending := account.finished or account.closing:
        sure = account.finished and not any(
            f.raised and f.raised.traced and not f.handled for f in account.findings
        )
        healthy = causes["healthy"]
        return Diagnosis(
            "healthy", "high" if sure else "low", healthy.title, healthy.advice, evidence=(ending,)
        )
    ranked = [r for r in rank(account.findings) if r.cause != "unknown"]
    warned = [Ranked(f, Weight.HANDLED) for f in account.findings if f.rule.explains and not f.retried]
    if last_words := [r for r in ranked + warned if not r.finding.steps_after]:
        return _from_text(last_words)
    if account.last is None:
        return Diagnosis("unknown", "low", "the log is empty", causes["unknown"].advice)
    return replace(
        _unknown(account, []),
        alternatives=("healthy", "hang", "terminated", "host-oom"),
        advice="The log shows neither a failure nor an ending. If the job is still running, `py-spy dump "
        "--pid PID` shows whether it moves. If not, ask the scheduler (`sacct -j JOB`, `kubectl describe "
        "pod`) and the kernel (`dmesg -T`) what ended it, and check that standard error was captured.",
    )


def _from_supervisor(observed: Observed, ranked: list[Ranked]) -> Diagnosis | None:
    """The diagnosis, where what was observed decides. None leaves it to the text."""
    top = ranked[0] if ranked else None
    said = top.cause if top else "unknown"
    weight = top.weight if top else Weight.FAILED
    full = [r for r in ranked if r.cause in OUT_OF_SPACE and r.finding.rule.weight >= Weight.MACHINE]

    if observed.shm_full and not (observed.disk_full and said == "disk-full"):
        return _seen("shm-too-small", "shared memory filled up during the run", ranked)
    if observed.disk_full:
        return _seen("disk-full", "the disk filled up during the run", ranked)
    if full:
        return _from_text([Ranked(full[0].finding, Weight.MACHINE), *(r for r in ranked if r is not full[0])])
    if observed.oom_killed:
        return _seen("host-oom", "the kernel killed a process for want of memory", ranked)
    if observed.reported and not (said == "host-oom" and weight >= Weight.CERTAIN):
        return _seen(*observed.reported, ranked)

    # A rank that died of its own error leaves the others waiting, or hangs on its way out, until we stop it.
    raised = top.finding.raised if top else None
    died = weight >= Weight.FATAL or bool(weight >= Weight.GUESS and raised and raised.outermost.uncaught)
    own_error = died and said not in (*_WAITING, "terminated", "killed-by-timeout")
    stuck = ", ".join(map(str, observed.stuck_ranks))
    if stuck and not own_error and (observed.stopped_for or said in _WAITING):
        return _seen("hang", f"rank {stuck} never reached the collective that the others waited in", ranked)
    if observed.stopped_for and not own_error:
        if observed.stopped_for == "time-limit":
            return _seen("killed-by-timeout", "stopped at the check's time limit", ranked)
        return _seen("hang", "stopped after it made no progress", ranked)

    number = -(observed.exit_code or 0)
    if number in _SIGNALS and (weight < Weight.WAIT or (weight < Weight.KILLED and number != 6)):
        cause, *others = _SIGNALS[number]
        diagnosis = _seen(cause, f"ended by signal {number}", ranked)
        advice = _advice(diagnosis.advice, cause, others)
        return replace(
            diagnosis,
            confidence="low" if others else "high",
            alternatives=(*others,),
            advice=advice,
            blame="unclear" if "crash" in others else diagnosis.blame,
        )
    return None


def _seen(cause: str, summary: str, ranked: list[Ranked]) -> Diagnosis:
    causes = rulebook().causes
    agreeing = [r.finding for r in ranked if r.cause == cause]
    return Diagnosis(
        cause,
        "high",
        _one_line(summary),
        (agreeing[0].rule.advice if agreeing else "") or causes.get(cause, causes["unknown"]).advice,
        evidence=_quotes(agreeing),
        consequences=_quotes(r.finding for r in ranked if r.cause != cause),
        packages=agreeing[0].pair.names if agreeing and cause in VERSION_FAULTS else (),
        blame=blame_of(cause),
    )


def _unknown(account: Account, ranked: list[Ranked]) -> Diagnosis:
    findings = [r.finding for r in ranked if r.weight == ranked[0].weight]
    evidence = _quotes(reversed(findings)) or ((account.last.quote(),) if account.last else ())
    return Diagnosis(
        "unknown",
        "low",
        _summary(findings[-1])
        if findings
        else _one_line(evidence[0].text)
        if evidence
        else "it failed and printed nothing",
        (findings[0].rule.advice if findings else "") or rulebook().causes["unknown"].advice,
        alternatives=findings[0].rule.alternatives if findings else (),
        evidence=evidence,
    )


def _from_text(ranked: list[Ranked]) -> Diagnosis:
    top, weight = ranked[0].finding, ranked[0].weight
    rule, cause = top.rule, rulebook().causes[top.rule.cause]
    agreeing = [r.finding for r in ranked if r.cause == rule.cause]
    others = [r for r in ranked if r.cause != rule.cause and not r.finding.survived]
    contenders = [
        r
        for r in others
        if r.cause != "unknown"
        and not _same_exception(r.finding, top)
        and (r.weight == weight or (r.weight >= Weight.LIKELY and r.finding.place < top.place))
        and weight < Weight.MACHINE
    ]
    rivals = [r.cause for r in contenders]
    passed = packages_passed(top.raised) if top.raised else []
    inside = next((cause.advice_inside[name] for name in passed if name in cause.advice_inside), "")
    saving = top.while_saving and cause.advice_while_saving
    alternatives = list(dict.fromkeys([*(["disk-full"] if saving else []), *rule.alternatives, *rivals]))
    sure = weight >= Weight.STOPPED and not alternatives
    return Diagnosis(
        rule.cause,
        "high" if sure else "low",
        _summary(top),
        _advice(saving or rule.advice or inside or cause.advice, rule.cause, alternatives),
        alternatives=tuple(alternatives),
        evidence=_quotes(agreeing) + _culprit_line(top),
        consequences=_quotes(
            r.finding
            for r in others
            if r.finding.shows_failure and (r.weight < Weight.FATAL or r.cause not in rivals)
            if r.finding.evidence.line != top.evidence.line or r.finding.evidence.file != top.evidence.file
        ),
        packages=top.pair.names if rule.cause in VERSION_FAULTS and top.blame != "machine" else (),
        blame=_blame(ranked[0], contenders, others),
    )


def _blame(top: Ranked, rivals: list[Ranked], others: list[Ranked]) -> Blame:
    """Unclear if all that we have is a warning, or if the log speaks as well for the other side."""
    raised = top.finding.exception
    if top.finding.blame == "machine" and top.weight < Weight.MACHINE and raised is not None:
        later = (r for r in others if r.weight >= Weight.GUESS and r.finding.place > top.finding.place)
        if not raised.outermost.uncaught and any(r.finding.exception for r in later):
            return "unclear"  # It was caught, and the run died of something else.
    sides = {r.finding.blame for r in (top, *rivals)}
    return "unclear" if top.weight <= Weight.HANDLED or sides >= {"machine", "stack"} else top.finding.blame


def _culprit_line(finding: Finding) -> tuple[QuotedLine, ...]:
    """The source line that failed, where the message is Python's own and says little without it."""
    raised = finding.raised
    if raised is None or raised.kind not in _TERSE or not raised.frames or raised.frames[-1].line is None:
        return ()
    return (raised.frames[-1].line.quote(),)


def _same_exception(one: Finding, other: Finding) -> bool:
    """Whether both come from one line, or from one chain of exceptions."""
    if one.raised is None or other.raised is None:
        return one.place == other.place
    return (one.raised.context or one.raised) is (other.raised.context or other.raised)


def _advice(advice: str, cause: str, alternatives: Sequence[str]) -> str:
    causes = rulebook().causes
    tests = [f"For {name}: {causes[name].test}" for name in (cause, *alternatives) if causes[name].test]
    return " ".join([advice, "The log alone cannot decide.", *tests]) if alternatives else advice


def _summary(finding: Finding) -> str:
    text, pair = finding.evidence.text, finding.pair
    if finding.raised is not None and text.endswith(":"):
        text = finding.text
    if finding.rule.cause in VERSION_FAULTS and len(pair.names) == 2 and finding.blame != "machine":
        if finding.rule.cause == "api-mismatch" and finding.blame == "unclear":
            return _one_line(f"{pair.lacker} failed when {pair.asker} called it: {text}")
        if finding.raised is not None and finding.raised.line.number == finding.evidence.line:
            text = text.partition(f"{finding.raised.kind}: ")[2] or text
        text = re.sub(r" \([^()\s]+\.(?:py|so)\)$", "", text)  # the lacker's file says no more than its name
        if finding.rule.cause == "missing-dependency":
            return _one_line(f"{pair.asker} needs {pair.lacker}, which is not installed: {text}")
        if finding.rule.cause == "cuda-library-mismatch" and pair.lacker == "torch":
            return _one_line(f"{pair.asker} is built for another major version of CUDA than torch: {text}")
        return _one_line(f"{pair.asker} needs what {pair.lacker} lacks: {text}")
    return _one_line(text)


def _one_line(text: str) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= _SUMMARY else text[: _SUMMARY - 3] + "..."


def _quotes(findings: Iterable[Finding]) -> tuple[QuotedLine, ...]:
    distinct: dict[str, QuotedLine] = {}
    for finding in findings:
        if all((e.file, e.line) != (finding.evidence.file, finding.evidence.line) for e in distinct.values()):
            distinct.setdefault(finding.evidence.text, finding.evidence)
        if len(distinct) == _MOST_QUOTED:
            break
    return tuple(distinct.values())

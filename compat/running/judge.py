"""Decides from what a job left behind whether it passed, and if not, whether the stack or the machine is at fault."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from compat.checks.common.events import PART_MARK
from compat.diagnosis.diagnose import diagnose_text
from compat.diagnosis.model import Observed
from compat.diagnosis.rules import rulebook
from compat.locking.lockfile import Lock
from compat.records.model import Outcome, Slot
from compat.redact import Redactor, Secrets
from compat.running.check import Task
from compat.running.job_output import JobOutput
from compat.running.report import Report
from compat.versions import derived

# The same versions fail the same way every time.
VERSION_CAUSES = {
    *("api-mismatch", "missing-dependency", "binary-abi-mismatch", "cuda-library-mismatch"),
    *("resolution-conflict", "driver-too-old", "gpu-arch-unsupported"),
}
# Longer limits might have let these pass.
TIME_CAUSES = {"killed-by-timeout", "hang", "collective-timeout"}
_SENDERS = {
    "time-limit": "compat: time limit",
    "no-progress": "compat: no progress",
    "exit": "compat: hung on exit",
}
_STILL = 30  # seconds without output or event
_SUSPENDED = 1  # seconds; clocks of the libraries and of peers run on meanwhile
_KILLED = re.compile(r"SIGKILL|exit ?code\W{0,4}(-9|137)\b|return code = -9|\bKilled\b|terminated abruptly")


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    cause: str | None = None
    reason: str | None = None
    packages: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    signalled_by: str | None = None
    is_unclear: bool = False  # a failure whose log cannot say whether the stack or the machine is at fault
    further: tuple["Judgement", ...] = ()  # the part's other failures


@dataclass(frozen=True)
class FinishedJob:
    output: JobOutput
    judgements: Mapping[Slot, Judgement]  # without the parts that the process did not live to begin
    redact: Redactor  # knows the job's folders and hosts
    work: Path

    @property
    def is_clean(self) -> bool:
        return all(each.outcome in ("pass", "skipped") for each in self.judgements.values())


def judge(output: JobOutput, task: Task, lock: Lock, secrets: Secrets) -> dict[Slot, Judgement]:
    """Judge each part that ran to its end alone, and put the process's ending down to the part that it was in."""
    whole = output.report
    if output.not_started:
        # It may be a script that the stack lacks or a tool that the machine lacks; nothing tells which.
        reason = f"{output.not_started}. Check the command of {task.check.name}."
        return dict.fromkeys(task.slots, Judgement("error", None, reason))
    mismatch = _mismatch(whole.loaded, lock)
    if not whole.parts or mismatch:
        failure = whole.failure or mismatch
        if task.reported_parts and not (failure or whole.skip or output.exit_code):
            failure = "wrong-result", "the check ran none of its parts"
        return dict.fromkeys(task.slots, _of_process(output, task, replace(whole, failure=failure), secrets))

    preamble, *logs = output.own_log.split(PART_MARK)
    at_its_end = replace(output, own_log=preamble + "".join(logs[-1:]))
    parts = {slot: whole.parts.get(slot.part or "", Report()) for slot in task.slots}
    unfinished = [slot for slot, part in parts.items() if len(part.done) < task.world]
    judged = {}
    for slot in (slot for slot in parts if slot not in unfinished):
        # A program that the part started, such as Triton's compiler, says what went wrong only in the log.
        has_child = "CalledProcessError" in (parts[slot].traceback or "")
        printed = "".join(log for log in logs if has_child and log.startswith(f"{slot.part}\n"))
        judged[slot] = _of_part(replace(output, own_log=preamble + printed), task, parts[slot], secrets)
    if unfinished and judged and output.stopped_for == "time-limit":
        pass  # earlier parts used up its time, so the unfinished ones get a process and a limit of their own
    elif unfinished:
        # One rank may fail in a part while a slower one is still in the part before.
        slot = next(
            (slot for slot in unfinished if parts[slot].failure or parts[slot].traceback), unfinished[0]
        )
        if task.world > 1:  # each rank marks its parts, so the last mark says nothing
            at_its_end = output
        failed = replace(parts[slot], failure=parts[slot].failure or whole.failure)
        judged[slot] = _of_process(at_its_end, task, failed, secrets)
    elif passed := [slot for slot, each in judged.items() if each.outcome == "pass"]:
        # A crash on the way out counts against the last part that had passed.
        ending = _of_process(at_its_end, task, replace(whole, notes=[]), secrets)
        judged[passed[-1]] = replace(ending, notes=(*judged[passed[-1]].notes, *ending.notes))
    rehearsed = {slot: each for slot, each in judged.items() if slot.is_rehearsal}
    if rehearsed and (output.exit_code or output.stopped_for):
        judged = rehearsed  # only a job without its shims can show that the other parts end cleanly
    first = next(iter(judged))
    return judged | {first: replace(judged[first], notes=(*whole.notes, *judged[first].notes))}


def _of_part(preamble: JobOutput, task: Task, part: Report, secrets: Secrets) -> Judgement:
    """Judge a part that ran to its end. If the machine caused one of its failures, none of them counts."""

    def alone(report: Report) -> Judgement:
        log, exit_code = preamble.own_log + (report.traceback or ""), int(bool(report.traceback))
        output = replace(preamble, own_log=log, exit_code=exit_code, stopped_for=None, stuck_ranks=())
        return _of_process(output, task, report, secrets)

    ending, failures = alone(part), []
    for activity, fault in part.faults:
        found = alone(fault)
        failures.append(
            replace(found, reason=f"{activity}{' fails' if fault.traceback else ''}: {found.reason}")
        )
    if not failures:
        return ending
    if ending.outcome in ("fail", "error"):
        failures.append(ending)
    if errors := [each for each in failures if each.outcome == "error"]:
        return errors[0]
    is_unclear = all(each.is_unclear for each in failures)
    return replace(failures[0], further=tuple(failures[1:]), notes=ending.notes, is_unclear=is_unclear)


def _of_process(output: JobOutput, task: Task, report: Report, secrets: Secrets) -> Judgement:
    if output.stopped_for == "outside":
        sender: str | None = output.signalled_by or "a process outside"
        return Judgement("error", "terminated", f"stopped from outside ({sender})", signalled_by=sender)
    reported = report.failure
    if reported and reported[0] in ("unsupported", "machine"):
        return Judgement("error", None, reported[1])
    if reported and reported[0] not in rulebook().causes.keys() - {"healthy"}:
        reported = ("wrong-result", reported[1])
    hung_on_exit = output.stopped_for == "exit"
    if not reported and (hung_on_exit or (output.exit_code == 0 and not output.stopped_for)):
        if report.skip:
            return Judgement("skipped", None, report.skip)
        shortfall = report.shortfall(task.world, must_finish=not task.check.is_own)
        if not shortfall:
            note = ["all its work was reported, then it hung on exit and was ended"] if hung_on_exit else []
            sender = _SENDERS.get(output.stopped_for or "")
            return Judgement("pass", notes=(*report.notes, *note), signalled_by=sender)
        reported = ("wrong-result", shortfall)
    return replace(_failure(output, task, reported, secrets), notes=tuple(report.notes))


def _failure(output: JobOutput, task: Task, reported: tuple[str, str] | None, secrets: Secrets) -> Judgement:
    # The kernel's count also rises for other processes of the machine, so one of ours must have been killed.
    exit_code = None if output.stopped_for else output.exit_code  # or it is our own signal's
    was_killed = exit_code in (-9, 137) or bool(_KILLED.search(output.own_log))
    # In a job that is merely slow, some rank is always outside the collective that another has reached.
    still = min(_STILL, task.check.limits.timeout / 4)
    was_moving = output.stopped_for == "time-limit" and output.silent_seconds < still
    observed = Observed(
        exit_code=exit_code,
        disk_full=output.disk_full,
        shm_full=output.shm_full,
        oom_killed=output.oom_kills > 0 and was_killed,
        stuck_ranks=() if was_moving else output.stuck_ranks,
        reported=reported,
        built_in=not task.check.is_own,
    )
    if output.stopped_for == "time-limit":
        observed = replace(observed, stopped_for="time-limit")
    elif output.stopped_for == "no-progress":
        observed = replace(observed, stopped_for="no-progress")
    found = diagnose_text(output.own_log, observed, secrets)
    sender = "the kernel: out of memory" if observed.oom_killed else _SENDERS.get(output.stopped_for or "")
    if not sender and (exit_code in (-1, -2, -9, -15) or found.cause == "terminated"):
        sender = "not compat"
    if found.blame == "unclear" and output.suspended_seconds >= _SUSPENDED:
        reason = f"it was suspended for {output.suspended_seconds:.0f} s, and then failed: {found.summary}"
        return Judgement("error", found.cause, reason, signalled_by=sender)
    outcome: Outcome = "error" if found.blame == "machine" else "fail"
    is_unclear = found.blame == "unclear"
    return Judgement(outcome, found.cause, found.summary, found.packages, (), sender, is_unclear)


def _mismatch(loaded: Mapping[str, str], lock: Lock) -> tuple[str, str] | None:
    locked = {name: pin.version for name, pin in lock.pins.items()}
    locked |= derived(locked)
    for name, version in loaded.items():
        if name in locked and not _same_release(version, locked[name]):
            cause = "cuda-library-mismatch" if name in ("cuda", "nccl") else "wrong-result"
            return cause, f"{name} {version} was loaded, but the lock has {locked[name]}"
    return None


def _same_release(loaded: str, locked: str) -> bool:
    """Compare without build labels and post-release numbers, which `__version__` often leaves out."""
    try:
        return Version(Version(loaded).base_version) == Version(Version(locked).base_version)
    except InvalidVersion:
        return True

"""Builds one result of a row from the records that decide it."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import cast

from compat.records.evidence import Evidence, is_mixed
from compat.records.model import CheckRecord, FurtherFailure, Skip, Slot
from compat.rows.facts import IMPORTS
from compat.rows.schema import Failure, Measured, Result, ResultOutcome
from compat.rows.standing import is_earlier_version

_WORST_FIRST: tuple[ResultOutcome, ...] = ("fail", "flaky", "error", "pass", "skipped")
_REHEARSALS: dict[ResultOutcome | None, str] = {
    "pass": "passed",
    "fail": "failed",
    "flaky": "both passed and failed",
    "error": "could not be run",
    "skipped": "was skipped too",
    None: "has not run",
}


def _outcome(records: Sequence[CheckRecord]) -> ResultOutcome:
    return "flaky" if is_mixed(records) else records[-1].outcome


def _shown(records: Sequence[CheckRecord]) -> CheckRecord:
    """Return the newest failure, or else the newest record."""
    return next((record for record in reversed(records) if record.outcome == "fail"), records[-1])


def result_of(
    parts: Sequence[Sequence[CheckRecord]],
    evidence: Evidence,
    unloaded: Sequence[Skip] = (),
    named: Collection[str] = (),
) -> Result:
    """Build a result. Each of `parts` is from `Evidence.standing`, and only `imports` has several: its packages."""
    worst = min(
        parts, key=lambda part: (_WORST_FIRST.index(_outcome(part)), part[-1].reused_from is not None)
    )
    shown = _shown(worst)
    slot = shown.key.slot
    # A reused record holds no measurements of its own: they are those of the run behind it.
    origins = [_shown(evidence.behind(part[-1]) or part) for part in parts]
    origin = _shown(evidence.behind(shown) or worst)
    result: Result = {
        "check": slot.check,
        "part": None if slot.check == IMPORTS else slot.part,
        "ranks": slot.ranks,
        "nodes": slot.nodes,
        "outcome": _outcome(worst),
        "evidence": "reused" if shown.reused_from else "ran",
        "cause": shown.cause,
        "log": shown.log,
        "reason": shown.reason,
        "date": min(record.time for record in origins)[:10],
        "seconds": round(sum(record.seconds for record in origins), 1),
        "runs": len(worst),
        "passes": sum(record.outcome == "pass" for record in worst),
    }
    if failed := [record for record in map(_shown, parts) if record.outcome == "fail"]:
        result["failures"] = [failure for record in failed for failure in _failures(record)]
    slots = [part[-1].key.slot for part in parts]
    if slot.check == IMPORTS:
        result["versions"] = {each.part or "": each.code for each in slots}
        reasons = {p[-1].key.slot.part: p[-1].reason for p in parts if p[-1].outcome == "skipped"}
        if reasons := reasons | {skip.part: skip.reason for skip in unloaded}:
            result["unloaded"] = [{"part": name or "", "reason": why or ""} for name, why in reasons.items()]
    elif not slot.is_own:
        result["version"] = slot.code
    if any(map(is_earlier_version, slots)):
        result["earlier_version"] = True
    if notes := list(dict.fromkeys(note for record in origins for note in record.notes)):
        result["notes"] = notes
    if loaded := {name: version for record in origins for name, version in record.loaded.items()}:
        result["loaded"] = loaded
    if named and all(record.used is not None for record in origins):
        result["used"] = [name for name in named if any(name in (each.used or ()) for each in origins)]
    if measured := {name: value for name, value in vars(origin.measurements).items() if value}:
        if "throughput" in measured:
            measured["throughput"] = asdict(measured["throughput"])
        if "losses" in measured:
            measured["losses"] = {phase: list(curve) for phase, curve in measured["losses"].items()}
        result["measurements"] = cast(Measured, measured)
    if shown.is_warning:
        result["warning"] = True
    if shown.reused_from:
        result["reused_from"] = f"records/{shown.reused_from}.json"
    if origin.signalled_by:
        result["signalled_by"] = origin.signalled_by
    if origin.transport:
        result["transport"] = origin.transport
    return result


def _failures(record: CheckRecord) -> list[Failure]:
    first, part = FurtherFailure(record.cause, record.reason, record.packages), record.key.slot.part
    return [
        {
            "part": part,
            "cause": each.cause,
            "reason": each.reason,
            "packages": list(each.packages),
            "log": record.log,
        }
        for each in (first, *record.further)
    ]


def rehearsed(slot: Slot, records: Sequence[CheckRecord], evidence: Evidence) -> Result:
    """Build the result of a rehearsal. Its outcome is "skipped", since on GPUs the check has not run."""
    found = result_of([records], evidence) if records else None
    outcome = found["outcome"] if found else None
    reason = f"needs GPUs; its rehearsal on CPU ranks {_REHEARSALS[outcome]}"
    result = skipped(Skip(slot.check, slot.ranks, slot.nodes, reason, slot.part))
    result["rehearsal"] = {"outcome": outcome, "cause": None, "reason": None}
    if found:
        result["rehearsal"].update({"cause": found["cause"], "reason": found["reason"]})
        for key in ("log", "evidence", "notes", "version", "earlier_version", "reused_from"):
            if key in found:
                result[key] = found[key]
    return result


def skipped(skip: Skip) -> Result:
    return {
        "check": skip.check,
        "part": skip.part,
        "ranks": skip.ranks,
        "nodes": skip.nodes,
        "outcome": "skipped",
        "evidence": "ran",
        "cause": None,
        "log": None,
        "reason": skip.reason,
    }

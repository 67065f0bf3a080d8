"""One result of a row, from the records that speak for it."""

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


def outcome_of(records: Sequence[CheckRecord]) -> ResultOutcome:
    return "flaky" if is_mixed(records) else records[-1].outcome


def _shown(records: Sequence[CheckRecord]) -> CheckRecord:
    """The newest; of a flaky part, the newest failure."""
    return next((record for record in reversed(records) if record.outcome == "fail"), records[-1])


def result_of(
    parts: Sequence[Sequence[CheckRecord]],
    evidence: Evidence,
    unloaded: Sequence[Skip] = (),
    named: Collection[str] = (),
) -> Result:
    """Each of `parts` is what `Evidence.standing` gave. Only `imports` has several: one for each package."""
    worst = min(
        parts, key=lambda part: (_WORST_FIRST.index(outcome_of(part)), part[-1].reused_from is not None)
    )
    shown = _shown(worst)
    slot = shown.key.slot
    # A reused record holds no measurements of its own: they are its donor's, and marked so by `evidence`.
    origins = [_shown(evidence.behind(part[-1]) or part) for part in parts]
    origin = _shown(evidence.behind(shown) or worst)
    result: Result = {
        "check": slot.check,
        "part": None if slot.check == IMPORTS else slot.part,
        "ranks": slot.ranks,
        "nodes": slot.nodes,
        "outcome": outcome_of(worst),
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
    if measured := {name: value for name, value in asdict(origin.measurements).items() if value}:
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
    """To a reader who knows nothing of rehearsals, the check was skipped: on GPUs it has not run."""
    found = result_of([records], evidence) if records else None
    outcome = found["outcome"] if found else None
    reason = f"needs GPUs; its rehearsal on CPU ranks {_REHEARSALS[outcome]}"
    result = skipped(Skip(slot.check, slot.ranks, slot.nodes, reason, slot.part))
    result["rehearsal"] = {"outcome": outcome, "cause": None, "reason": None}
    if found:
        result["rehearsal"] = {"outcome": outcome, "cause": found["cause"], "reason": found["reason"]}
        result["log"], result["evidence"] = found["log"], found["evidence"]
        for key in ("notes", "version", "earlier_version", "reused_from"):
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

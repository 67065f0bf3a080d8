"""Builds the row, with its results, that the records of one stack give on one lock."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import cast

from compat.checks.catalog import specs
from compat.locking.lockfile import lock_path
from compat.records.evidence import Evidence, is_mixed
from compat.records.model import CheckRecord, FurtherFailure, Skip, Slot, StackRecord
from compat.rows import wording
from compat.rows.facts import IMPORTS, Cell, check_of, position
from compat.rows.schema import Failure, Measured, Result, ResultOutcome, Row, Status, SuiteInfo, TorchBuild
from compat.rows.standing import Asked, Outdated, asked_on_lock, is_earlier_version, outdated_checks

_WORST_FIRST: tuple[ResultOutcome, ...] = ("fail", "flaky", "error", "pass", "skipped")
_REHEARSALS: dict[ResultOutcome | None, str] = {
    "pass": "passed",
    "fail": "failed",
    "flaky": "both passed and failed",
    "error": "could not be run",
    "skipped": "was skipped too",
    None: "has not run",
}


@dataclass(frozen=True)
class Built:
    row: Row
    passes: dict[Cell, list[CheckRecord]]  # the runs behind each pass, but for imports and rehearsals


def row_of(records: Sequence[StackRecord], evidence: Evidence, outdated: Outdated | None = None) -> Built:
    """Build a row without history from the records of one stack, workload, hardware and lock, oldest first."""
    record = records[-1]
    if outdated is None:
        outdated = outdated_checks(records, records, {})
    cells, skips = asked_on_lock(records, evidence, outdated)
    changed = [slot.check for (_, slot), how in outdated.items() if how == "changed"]
    real = [each for each in cells if not each.slot.is_rehearsal]
    judged = [each for each in real if each.has_verdict]
    behind = [evidence.behind(each.records[-1]) for each in judged]
    results = _results(cells, skips, evidence, record.versions)
    status, reason = _status(record, results, real, changed)
    # If every verdict comes from earlier runs, the row must not claim the runner that gave none.
    settings = [each.records[-1].key.setting for each in judged]
    setting = record.setting if record.setting in settings or not settings else settings[0]
    row: Row = {
        "id": record.stack,
        "versions": record.versions,
        "status": status,
        "device": record.hardware.device,
        "gpu": record.hardware.gpu,
        "capability": record.hardware.capability,
        "driver": record.hardware.driver,
        "arch": record.hardware.arch,
        "lock": record.lock and lock_path(record.lock),
        "reason": reason,
        "date": max((result["date"] for result in results if "date" in result), default=record.time[:10]),
        "axes": record.axes,
        "extra": list(record.extra),
        "as_of": record.as_of,
        "suite": _suite(record, real, changed),
        "runner": setting.runner,
        "executor": setting.executor,
        "install": record.install,
        "image": next((past.pushed for past in reversed(records) if past.pushed), None),
        "required": record.required,
        "results": results,
        "used": _used([runs[-1] for runs in behind if runs]),
    }
    if build := next((run.build for runs in behind for run in runs if run.build), None):
        row["build"] = cast(TorchBuild, asdict(build) | {"gpu_code": list(build.gpu_code)})
    loaded = (each for result in results for each in result.get("loaded", {}).items())
    if linked := {name.removesuffix("-cuda"): major for name, major in loaded if name.endswith("-cuda")}:
        row["linked_cuda"] = linked
    if record.repairs:
        row["repair"] = {"of": record.repairs, "pins": list(record.repair_pins)}
    if warnings := wording.warnings(row):
        row["warnings"] = warnings
    passes = {
        each.cell: [run for run in runs if run.outcome == "pass"]
        for each, runs in zip(judged, behind, strict=True)
        if each.records[-1].outcome == "pass" and each.slot.check != IMPORTS
    }
    return Built(row, passes)


def _used(runs: Sequence[CheckRecord]) -> list[str] | None:
    """Return the lock's packages that these runs used, or None unless all of them were traced."""
    if not runs or any(run.used is None for run in runs):
        return None
    return sorted({name for run in runs for name in run.used or ()})


def _suite(record: StackRecord, cells: Sequence[Asked], changed: Sequence[str]) -> SuiteInfo:
    applied = {*(each.slot.check for each in cells), *changed}
    runs = [record, *(each.asked_by for each in cells if each.has_verdict)]
    asked = {check_of(name) for run in runs for name in run.suite.checks}
    return {
        "checks": sorted(applied, key=position),
        "workload": record.suite.workload,
        "workload_digest": record.suite.workload_digest,
        "on_workload": sorted({each.slot.check for each in cells if each.slot.uses_workload}, key=position),
        "asked": sorted({*applied, *(asked & specs().keys()), *record.suite.checks}, key=position),
    }


def _results(
    cells: Sequence[Asked], skips: Sequence[Skip], evidence: Evidence, named: Collection[str]
) -> list[Result]:
    """Give each cell a result, but for the packages of `imports`, which share one."""
    results = []
    imports: list[Asked] = []
    for each in cells:
        if each.slot.is_rehearsal:
            results.append(_rehearsed(each.slot, each.records, evidence))
        elif each.slot.check == IMPORTS:
            imports.append(each)
        elif each.records:
            results.append(_result([each.records], evidence, named=named))
    if ran := [each.records for each in imports if each.records]:
        unloaded = [skip for skip in skips if skip.check == IMPORTS and skip.part]
        skips = [skip for skip in skips if skip not in unloaded]
        result = _result(ran, evidence, unloaded, named)
        # While some package is still to be imported, the check has not passed.
        if len(ran) == len(imports) or result["outcome"] != "pass":
            results.append(result)

    def order(result: Result) -> tuple[object, ...]:
        *check, part = position(result["check"], result["part"])
        return check, result["nodes"], result["ranks"], part

    return sorted([*results, *map(_skipped, skips)], key=order)


def _status(
    record: StackRecord, results: Sequence[Result], cells: Sequence[Asked], changed: Sequence[str]
) -> tuple[Status, str | None]:
    if record.state == "unresolvable":
        return "unresolvable", record.reason
    if record.state != "locked":
        return "untested", record.reason or "planned, and not run"
    first = {result["outcome"]: result for result in reversed(results)}
    if failed := first.get("fail"):
        return "broken", f"{Cell.of(failed).name}: {failed['reason']}"
    if flaky := first.get("flaky"):
        return "flaky", f"{Cell.of(flaky).name} {wording.flakiness(flaky)}: {flaky['reason']}"
    if erred := first.get("error"):
        return "untested", f"{Cell.of(erred).name}: {erred['reason']}"
    if changed:
        return "untested", f"the command of {changed[0]} has changed, and this stack has not run it since"
    if cell := next((each.cell for each in cells if not each.records), None):
        return "untested", f"{cell.name} on {wording.size_text(cell.ranks, cell.nodes)} has not run"
    return ("good", None) if "pass" in first else ("untested", "no check was run")


def _outcome(records: Sequence[CheckRecord]) -> ResultOutcome:
    return "flaky" if is_mixed(records) else records[-1].outcome


def _shown(records: Sequence[CheckRecord]) -> CheckRecord:
    """Return the newest failure, or else the newest record."""
    return next((record for record in reversed(records) if record.outcome == "fail"), records[-1])


def _result(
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


def _rehearsed(slot: Slot, records: Sequence[CheckRecord], evidence: Evidence) -> Result:
    """Build the result of a rehearsal. Its outcome is "skipped", since on GPUs the check has not run."""
    found = _result([records], evidence) if records else None
    outcome = found["outcome"] if found else None
    reason = f"needs GPUs; its rehearsal on CPU ranks {_REHEARSALS[outcome]}"
    result = _skipped(Skip(slot.check, slot.ranks, slot.nodes, reason, slot.part))
    result["rehearsal"] = {"outcome": outcome, "cause": None, "reason": None}
    if found:
        result["rehearsal"].update({"cause": found["cause"], "reason": found["reason"]})
        for key in ("log", "evidence", "notes", "version", "earlier_version", "reused_from"):
            if key in found:
                result[key] = found[key]
    return result


def _skipped(skip: Skip) -> Result:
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

"""Builds the row that the records of one stack give on one lock."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from compat.checks.catalog import specs
from compat.locking.lockfile import lock_path
from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, Skip, StackRecord
from compat.rows import wording
from compat.rows.facts import IMPORTS, Cell, position
from compat.rows.results import rehearsed, result_of, skipped
from compat.rows.schema import Result, Row, Status, SuiteInfo
from compat.rows.standing import Asked, Outdated, asked_on_lock, outdated_checks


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
        row["build"] = {
            "torch": build.torch,
            "cuda": build.cuda,
            "gpu_code": [*build.gpu_code],
            "nccl": build.nccl,
        }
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
    asked = {name.partition("/")[0] for run in runs for name in run.suite.checks}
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
            results.append(rehearsed(each.slot, each.records, evidence))
        elif each.slot.check == IMPORTS:
            imports.append(each)
        elif each.records:
            results.append(result_of([each.records], evidence, named=named))
    if ran := [each.records for each in imports if each.records]:
        unloaded = [skip for skip in skips if skip.check == IMPORTS and skip.part]
        skips = [skip for skip in skips if skip not in unloaded]
        result = result_of(ran, evidence, unloaded, named)
        # While some package is still to be imported, the check has not passed.
        if len(ran) == len(imports) or result["outcome"] != "pass":
            results.append(result)

    def order(result: Result) -> tuple[object, ...]:
        *check, part = position(result["check"], result["part"])
        return check, result["nodes"], result["ranks"], part

    return sorted([*results, *map(skipped, skips)], key=order)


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

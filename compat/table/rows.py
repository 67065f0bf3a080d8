"""Rows from records: one for each stack, suite and hardware."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, Key, Skip, Slot, StackRecord
from compat.table.results import result_of, skipped
from compat.table.schema import Past, Result, Row, Status

Cell = tuple[str, int, int]  # check, ranks, nodes


@dataclass(frozen=True)
class Built:
    row: Row
    records: dict[Cell, list[list[CheckRecord]]]  # behind each result, part by part


def key_of(record: StackRecord, slot: Slot) -> Key:
    assert record.lock
    workload = record.suite.workload_digest if slot.uses_workload else ""
    return Key(record.lock, slot, workload, record.hardware, record.setting)


def identity(row: Row) -> tuple[str, ...]:
    """What makes two rows the same row at different times."""
    return tuple(
        str(row.get(key)) for key in ("id", "suite", "device", "gpu", "capability", "driver", "arch")
    )


def size_text(ranks: int, nodes: int) -> str:
    return f"{nodes} nodes × {ranks} ranks" if nodes > 1 else f"{ranks} rank{'s' * (ranks > 1)}"


def build_rows(stacks: Iterable[Sequence[StackRecord]], evidence: Evidence) -> list[Built]:
    """Each of `stacks` holds the records of one stack id, oldest first."""
    rows = []
    for records in stacks:
        groups = defaultdict(list)
        tried = {record.suite for record in records if record.state != "planned"}
        # A plan is made before the hardware is known, so it gives way to a run on any.
        plans = {record.suite: record for record in records if record.suite not in tried}
        for record in (*plans.values(), *(record for record in records if record.state != "planned")):
            groups[record.suite, record.hardware].append(record)
        rows += [_with_history(group, evidence) for group in groups.values()]
    return rows


def _with_history(records: Sequence[StackRecord], evidence: Evidence) -> Built:
    verdicts = [record for record in records if record.state in ("locked", "unresolvable")] or records[-1:]
    by_lock: dict[str | None, list[StackRecord]] = {}
    for record in verdicts:
        by_lock[record.lock] = [
            *by_lock.pop(record.lock, []),
            record,
        ]  # popped, so that the newest comes last
    built, *older = (row_of(group, evidence) for group in reversed(by_lock.values()))
    if older:
        built.row["history"] = [_past(past.row) for past in older]
    return built


def _past(row: Row) -> Past:
    return {"date": row["date"], "status": row["status"], "lock": row["lock"], "reason": row["reason"]}


def _standing(records: Sequence[StackRecord], evidence: Evidence) -> dict[Cell, list[list[CheckRecord]]]:
    """Runs on one lock add up: other rank counts join, and an error under another runner hides no verdict."""
    newest = records[-1]
    current = {(slot.check, slot.part): slot.code for slot in newest.slots}
    found: dict[Slot, list[CheckRecord]] = {}
    for record in reversed(records):
        for slot in record.slots:
            if current.get((slot.check, slot.part)) != slot.code:
                continue
            standing = evidence.standing(key_of(record, slot))
            has_verdict = bool(standing) and standing[-1].outcome in ("pass", "fail")
            is_open = not found.get(slot) or found[slot][-1].outcome == "error"
            if record is newest or (has_verdict and is_open):
                found[slot] = standing
    cells = defaultdict(list)
    for slot, standing in found.items():
        cells[slot.check, slot.ranks, slot.nodes].append(standing)
    return cells


def row_of(records: Sequence[StackRecord], evidence: Evidence) -> Built:
    """From the records of one stack, suite, hardware and lock, oldest first."""
    record = records[-1]
    cells = _standing(records, evidence)
    waiting = [cell for cell, parts in cells.items() if not all(parts)]
    cells = {cell: list(filter(None, parts)) for cell, parts in cells.items() if any(parts)}
    results = [result_of(parts, evidence) for parts in cells.values()]
    # A check of which some parts are still to run has not passed.
    results = [
        r for r, cell in zip(results, cells, strict=True) if cell not in waiting or r["outcome"] != "pass"
    ]
    results += [skipped(skip) for skip in record.skips if _cell(skip) not in cells]
    order = {check: position for position, check in enumerate(record.suite.checks)}
    results.sort(key=lambda result: (order.get(result["check"], 0), result["nodes"], result["ranks"]))
    status, reason = _status(record, results, waiting)
    # If every verdict comes from earlier runs, the row must not claim the runner that gave none.
    settings = [
        part[-1].key.setting
        for parts in cells.values()
        for part in parts
        if part[-1].outcome in ("pass", "fail")
    ]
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
        "lock": record.lock and f"locks/{record.lock}.txt",
        "reason": reason,
        "date": max((result["date"] for result in results if "date" in result), default=record.time[:10]),
        "axes": record.axes,
        "extra": list(record.extra),
        "as_of": record.as_of,
        "suite": {
            "checks": list(record.suite.checks),
            "workload": record.suite.workload,
            "workload_digest": record.suite.workload_digest,
        },
        "runner": setting.runner,
        "executor": setting.executor,
        "install": record.install,
        "image": next((past.pushed for past in reversed(records) if past.pushed), None),
        "required": record.required,
        "results": results,
    }
    if record.repairs:
        row["repair"] = {"of": record.repairs, "pins": list(record.repair_pins)}
    return Built(row, cells)


def _cell(skip: Skip) -> Cell:
    return skip.check, skip.ranks, skip.nodes


def _status(
    record: StackRecord, results: Sequence[Result], waiting: Sequence[Cell]
) -> tuple[Status, str | None]:
    if record.state == "unresolvable":
        return "unresolvable", record.reason
    if record.state != "locked":
        return "untested", record.reason or "planned, and not run"
    first = {result["outcome"]: result for result in reversed(results)}
    if failed := first.get("fail"):
        return "broken", f"{failed['check']}: {failed['reason']}"
    if flaky := first.get("flaky"):
        return (
            "flaky",
            f"{flaky['check']} passed {flaky['passes']} of {flaky['runs']} runs: {flaky['reason']}",
        )
    if erred := first.get("error"):
        return "untested", f"{erred['check']}: {erred['reason']}"
    if waiting:
        return "untested", f"{waiting[0][0]} on {size_text(*waiting[0][1:])} has not run"
    return ("good", None) if "pass" in first else ("untested", "no check was run")

"""Rows from records: one for each stack, workload and kind of hardware."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from compat.checks.catalog import specs
from compat.locking.lockfile import lock_path
from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, StackRecord
from compat.rows import wording
from compat.rows.facts import IMPORTS, VERDICTS, Cell, position, stack_key, with_outcome
from compat.rows.lock_index import LockIndex, LockSummary
from compat.rows.results import rehearsed, result_of, skipped
from compat.rows.schema import Past, Result, Row, Status, SuiteInfo
from compat.rows.standing import (
    Answered,
    LockEvidence,
    OwnCommands,
    cell_of,
    evidence_for_lock,
    own_commands,
    own_states,
)
from compat.rows.wording import size_text

_LATEST_KEPT = 5  # entries of a history that are shown even if they change nothing
_STATUSES: dict[str, Status] = {
    "good": "good",
    "broken": "broken",
    "flaky": "flaky",
    "unresolvable": "unresolvable",
}


@dataclass(frozen=True)
class Built:
    row: Row
    records: dict[Cell, list[CheckRecord]]  # behind each result, but for imports and rehearsals


def build_rows(
    stacks: Iterable[Sequence[StackRecord]],
    evidence: Evidence,
    index: LockIndex | None = None,
    *,
    history: bool = True,
) -> list[Built]:
    """`stacks` holds every stack record of a folder, in lists such as `Store.stacks` has.

    With an `index` the rows are the same, and the records of most older locks are not read.
    """
    records = sorted((record for each in stacks for record in each), key=lambda r: (r.time, r.id))
    groups: dict[tuple[str, object], list[StackRecord]] = defaultdict(list)
    plans = {}
    for record in records:
        if record.state == "planned":
            plans[stack_key(record.stack)] = record
        else:
            groups[stack_key(record.stack), record.conditions].append(record)
    # A plan is made before the hardware is known, so it gives way to any run of its stack.
    tried = {stack for stack, _ in groups}
    untried = [[plan] for stack, plan in plans.items() if stack not in tried]
    commands = own_commands(records)
    rows = [_RowRecords(group, evidence, commands) for group in (*groups.values(), *untried)]
    if not history:
        return [row.built() for row in rows]
    older = [(group, row) for row in rows for group in row.older]
    older.sort(key=lambda each: each[0][-1].time)  # as they lie in the packs
    summaries = {group[-1].id: row.summary(group, index) for group, row in older}
    return [_with_history(row, summaries, evidence) for row in rows]


def row_of(records: Sequence[StackRecord], evidence: Evidence) -> Built:
    """From the records of one stack, workload, hardware and lock, oldest first."""
    return _on_one_lock(records, records, evidence, {})


class _RowRecords:
    """The stack records of one row, by lock."""

    def __init__(self, records: Sequence[StackRecord], evidence: Evidence, commands: OwnCommands) -> None:
        self._id, self._evidence, self._commands = records[-1].stack, evidence, commands
        verdicts = [each for each in records if each.state in ("locked", "unresolvable")] or records[-1:]
        by_lock: dict[str | None, list[StackRecord]] = {}
        for record in verdicts:  # popped, so that the newest lock comes last
            by_lock[record.lock] = [*by_lock.pop(record.lock, []), record]
        self.newest, *self.older = reversed(by_lock.values())
        # Only the last run that asked for the same checks can withdraw one from another lock.
        # Packed records share their slots, so a year of nights leaves a few.
        self._last_runs = {(each.matrix, each.suite.checks, id(each.slots)): each for each in verdicts}

    def _whole_row(self, group: Sequence[StackRecord]) -> Sequence[StackRecord]:
        if not any(slot.is_own for record in group for slot in record.slots):
            return ()
        distinct = {record.id: record for record in (*self._last_runs.values(), *group)}
        return sorted(distinct.values(), key=lambda record: (record.time, record.id))

    def built(self) -> Built:
        built = _on_one_lock(self.newest, self._whole_row(self.newest), self._evidence, self._commands)
        built.row["id"] = self._id
        return built

    def on_older_lock(self, group: Sequence[StackRecord]) -> tuple[Row, bool]:
        """What was last found out about it, and whether that still counts."""
        whole_row = self._whole_row(group)
        row = _on_one_lock(group, whole_row, self._evidence, self._commands).row
        if row["status"] != "untested":
            return row, True
        return _on_one_lock(group, whole_row, self._evidence.as_last_known(), self._commands).row, False

    def summary(self, group: Sequence[StackRecord], index: LockIndex | None) -> LockSummary:
        def read() -> LockSummary:
            row, is_tested = self.on_older_lock(group)
            cells = frozenset(map(Cell.of, with_outcome(row, *VERDICTS)))
            return LockSummary(row["date"], row["status"], row["reason"], is_tested, cells)

        if not index:
            return read()
        whole_row = self._whole_row(group)
        return index.summary(group, own_states(group, whole_row, self._commands) if whole_row else [], read)


def _with_history(records: _RowRecords, summaries: Mapping[str, LockSummary], evidence: Evidence) -> Built:
    built, newest = records.built(), records.newest
    history: list[Past] = []
    judged = _judged(built.row)
    if built.row["status"] == "untested" and (last := _last_tested(newest, evidence.as_last_known())):
        history.append(_past(last) | _evidence_of(last))
    elif built.row["status"] == "good" and newest[1:]:
        history += _failed_with_withdrawn_checks(newest, evidence)
    history += _retested(newest)
    is_open = built.row["status"] in ("good", "untested")
    for group in records.older:
        said, lock = summaries[group[-1].id], group[-1].lock
        past: Past = {
            "date": said.date,
            "status": said.status,
            "lock": lock and lock_path(lock),
            "reason": said.reason,
        }
        if not said.judged <= judged:
            past |= _evidence_of(records.on_older_lock(group)[0])
            if is_open and said.is_tested:
                past["stands"] = True
            judged |= said.judged | {cell.whole for cell in said.judged}
        history += [past, *_retested(group)]
        # A newer lock's failure is what the stack resolves to, and no older pass may soften it.
        is_open = is_open and said.status in ("good", "untested")
    if history:
        built.row["history"] = _thinned(history)
    return built


def _thinned(history: Sequence[Past]) -> list[Past]:
    """The latest entries, those with results, and the first and last of each stretch with one status."""
    kept: list[Past] = []
    for number, past in enumerate(history):
        is_inside = _LATEST_KEPT <= number < len(history) - 1 and (
            history[number - 1]["status"] == past["status"] == history[number + 1]["status"]
        )
        if is_inside and "results" not in past:
            kept[-1]["omitted"] = kept[-1].get("omitted", 0) + 1
        else:
            kept.append(past)
    return kept


def _judged(row: Row) -> set[Cell]:
    cells = {Cell.of(result) for result in with_outcome(row, *VERDICTS)}
    return cells | {cell.whole for cell in cells}


def _last_tested(records: Sequence[StackRecord], evidence: Evidence) -> Row | None:
    """What a lock's row said before a check was added or changed, so that no regression hides behind that."""
    counted = _since_retest(records)
    rows = (row_of(counted[:end], evidence).row for end in range(len(counted), 0, -1))
    return next((row for row in rows if row["status"] != "untested"), None)


def _failed_with_withdrawn_checks(records: Sequence[StackRecord], evidence: Evidence) -> list[Past]:
    """A failure stays on record when the user drops or changes the check that found it."""
    withdrawn = evidence_for_lock(_since_retest(records), records, evidence, {}).withdrawn
    rows = (row_of([record], evidence).row for record in {each.id: each for each in withdrawn}.values())
    return next(([_past(row)] for row in rows if row["status"] in ("broken", "flaky")), [])


def _past(row: Row) -> Past:
    return {"date": row["date"], "status": row["status"], "lock": row["lock"], "reason": row["reason"]}


def _evidence_of(row: Row) -> Past:
    results = [result.copy() for result in row["results"]]
    for result in results:
        result.pop("measurements", None)
        result.pop("loaded", None)
    return {
        **_past(row),
        "results": results,
        "versions": row["versions"],
        "suite": row["suite"],
        "install": row["install"],
        "image": row["image"],
    }


def _retested(records: Sequence[StackRecord]) -> list[Past]:
    return [
        {
            "date": said.date,
            "status": _STATUSES.get(said.status, "untested"),
            "lock": record.lock and lock_path(record.lock),
            "reason": said.reason,
            "retested": True,
        }
        for record in reversed(records)
        if (said := record.retest_of)
    ]


def _since_retest(records: Sequence[StackRecord]) -> Sequence[StackRecord]:
    return records[max((n for n, record in enumerate(records) if record.retest_of), default=0) :]


def _on_one_lock(
    records: Sequence[StackRecord],
    whole_row: Sequence[StackRecord],
    evidence: Evidence,
    commands: OwnCommands,
) -> Built:
    record = records[-1]
    found = evidence_for_lock(records, whole_row, evidence, commands)
    suite = _suite(record, found)
    results = _results(found, evidence, record.versions)
    status, reason = _status(record, results, found)
    real = [each for each in found.cells if not each.slot.is_rehearsal]
    # If every verdict comes from earlier runs, the row must not claim the runner that gave none.
    settings = [each.records[-1].key.setting for each in real if each.has_verdict]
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
        "suite": suite,
        "runner": setting.runner,
        "executor": setting.executor,
        "install": record.install,
        "image": next((past.pushed for past in reversed(records) if past.pushed), None),
        "required": record.required,
        "results": results,
        "used": _used(real, evidence),
    }
    runs = (run for each in real if each.has_verdict for run in evidence.behind(each.records[-1]))
    if build := next((run.build for run in runs if run.build), None):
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
    return Built(row, {cell_of(e.slot): e.records for e in real if e.records and e.slot.check != IMPORTS})


def _used(cells: Sequence[Answered], evidence: Evidence) -> list[str] | None:
    runs = [run for each in cells if each.has_verdict for run in evidence.behind(each.records[-1])[-1:]]
    if not runs or any(run.used is None for run in runs):
        return None
    return sorted({name for run in runs for name in run.used or ()})


def _suite(record: StackRecord, found: LockEvidence) -> SuiteInfo:
    slots = [each.slot for each in found.cells if not each.slot.is_rehearsal]
    applied = sorted({*(slot.check for slot in slots), *found.changed}, key=position)
    runs = [record, *(each.asked_by for each in found.cells if each.has_verdict)]
    asked = {name.partition("/")[0] for run in runs for name in run.suite.checks}
    return {
        "checks": applied,
        "workload": record.suite.workload,
        "workload_digest": record.suite.workload_digest,
        "on_workload": sorted({slot.check for slot in slots if slot.uses_workload}, key=position),
        "asked": sorted({*applied, *(asked & specs().keys()), *record.suite.checks}, key=position),
    }


def _results(found: LockEvidence, evidence: Evidence, named: Collection[str]) -> list[Result]:
    results = []
    imports: list[Answered] = []
    for each in found.cells:
        if each.slot.is_rehearsal:
            results.append(rehearsed(each.slot, each.records, evidence))
        elif each.slot.check == IMPORTS:
            imports.append(each)
        elif each.records:
            results.append(result_of([each.records], evidence, named=named))
    unloaded = [skip for skip in found.skips if skip.check == IMPORTS and skip.part]
    if ran := [each.records for each in imports if each.records]:
        result = result_of(ran, evidence, unloaded, named)
        # While some package is still to be imported, the check has not passed.
        results += [result] if len(ran) == len(imports) or result["outcome"] != "pass" else []
    results += [skipped(skip) for skip in found.skips if not (ran and skip in unloaded)]

    def order(result: Result) -> tuple[object, ...]:
        *check, part = position(result["check"], result["part"])
        return check, result["nodes"], result["ranks"], part

    return sorted(results, key=order)


def _status(record: StackRecord, results: Sequence[Result], found: LockEvidence) -> tuple[Status, str | None]:
    if record.state == "unresolvable":
        return "unresolvable", record.reason
    if record.state != "locked":
        return "untested", record.reason or "planned, and not run"
    first = {result["outcome"]: result for result in reversed(results)}
    if failed := first.get("fail"):
        return "broken", f"{Cell.of(failed).name}: {failed['reason']}"
    if flaky := first.get("flaky"):
        share = f"passed {flaky['passes']} of {flaky['runs']} runs"
        return "flaky", f"{Cell.of(flaky).name} {share}: {flaky['reason']}"
    if erred := first.get("error"):
        return "untested", f"{Cell.of(erred).name}: {erred['reason']}"
    if found.changed:
        return (
            "untested",
            f"the command of {found.changed[0]} has changed, and this stack has not run it since",
        )
    for each in found.cells:
        if not each.records and not each.slot.is_rehearsal:
            cell = cell_of(each.slot)
            return "untested", f"{cell.name} on {size_text(cell.ranks, cell.nodes)} has not run"
    return ("good", None) if "pass" in first else ("untested", "no check was run")

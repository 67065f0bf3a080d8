"""Compares a candidate's results with the base's. Only what passed before counts against it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from compat.records.model import CheckRecord
from compat.rows.facts import Cell
from compat.rows.standing import cell_of
from compat.running.environments import LockedStack
from compat.search.trials import FLAKY, Trials, cheapest_first
from compat.search.trying.answer import Failure


@dataclass(frozen=True)
class CellResult:
    outcome: str  # a record's, or "flaky"
    failure: Failure  # what there is to say of it


def results_of(trials: Trials, locked: LockedStack) -> dict[Cell, CellResult]:
    found = {}
    for slot in cheapest_first(locked):
        records: list[CheckRecord] = trials.recorded(locked, slot)
        failure = Failure(slot.check, slot.part, None, "it did not run", slot.ranks * slot.nodes)
        outcome = "error"
        if records:
            is_flaky = trials.fault_in(records) == FLAKY
            last = next(record for record in reversed(records) if not is_flaky or record.outcome == "fail")
            failure = Failure(slot.check, slot.part, last.cause, last.reason or "", failure.ranks, last.log)
            outcome = "flaky" if is_flaky else last.outcome
        found[cell_of(slot)] = CellResult(outcome, failure)
    return found


@dataclass
class Difference:
    regressions: dict[Cell, Failure] = field(default_factory=dict)
    already_failing: list[Failure] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # what keeps the answer from being known
    warnings: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return not self.regressions and not self.doubts


def compare(before: Mapping[Cell, CellResult], after: Mapping[Cell, CellResult]) -> Difference:
    found = Difference()
    for cell, now in after.items():
        was, failure = before[cell].outcome if cell in before else None, now.failure
        if now.outcome == "fail" and was == "pass":
            found.regressions[cell] = failure
        elif now.outcome in ("fail", "flaky") and was == "fail":
            found.already_failing.append(failure)
            if failure.cause != before[cell].failure.cause:
                found.warnings.append(
                    f"{failure.title} failed before too, but in another way: {before[cell].failure.reason}"
                )
        elif now.outcome == "fail":
            why = before[cell].failure.reason if cell in before else "that lock has no such check"
            found.doubts.append(
                f"{failure.title} fails ({failure.reason}), and has no result from before the move: {why}"
            )
        elif now.outcome == "flaky":
            found.doubts.append(f"{failure.title} both passes and fails: {failure.reason}")
        elif now.outcome == "error" and was != "fail":
            found.doubts.append(f"{failure.title} could not be run: {failure.reason}")
    return found

"""Compares a candidate's results with the base's: part by part, test by test, and score by score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from compat.checks.common.findings import some
from compat.model.errors import lasting_words
from compat.records.evidence import Evidence, is_mixed
from compat.records.model import CheckRecord, Finding, Slot, Tests
from compat.rows.facts import Cell
from compat.running.junit import is_pytest
from compat.trying.answer import PartFailure, Score

CHANGED_SCORE = "changed-score"  # the cause of such a regression
_OUR_TASKS = "compat_"  # the `eval` check's own, whose scores say nothing of the user's


@dataclass(frozen=True)
class PartResult:
    """All that the records say of one part of a check on one lock."""

    outcome: str  # a record's, or "flaky"
    failure: PartFailure  # what there is to say of it
    is_own: bool
    tests: Tests | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    used: tuple[str, ...] = ()  # the packages that it is known to have loaded
    faults: Mapping[str, str] = field(default_factory=dict)  # the reason of each, by its `lasting_words`
    may_fail_otherwise: bool = False  # its exit code may have a cause besides the tests that fail

    @classmethod
    def of(
        cls, slot: Slot, records: Sequence[CheckRecord], evidence: Evidence, command: Sequence[str]
    ) -> "PartResult":
        failure = PartFailure(slot.check, slot.part, None, "it did not run", slot.ranks * slot.nodes)
        if not records:
            return cls("error", failure, slot.is_own)
        is_flaky = is_mixed(records)
        last = next(record for record in reversed(records) if not is_flaky or record.outcome == "fail")
        runs = evidence.behind(last) if last.reused_from else records
        reasons = [last.reason or "", *(each.reason or "" for each in runs[-1].further)]
        scores = runs[-1].measurements.scores
        tests = _repeatable([run.tests for run in runs if run.tests])
        outcome, reason = "flaky" if is_flaky else last.outcome, last.reason or ""
        if outcome == "pass" and tests and tests.failed:  # as with `pytest | tee log`
            outcome, reason = "fail", f"it exits with 0, but these tests fail: {some(list(tests.failed))}"
        return cls(
            outcome,
            replace(failure, cause=last.cause, reason=reason, log=last.log),
            slot.is_own,
            tests,
            {name: value for name, value in scores.items() if not name.startswith(_OUR_TASKS)},
            runs[-1].findings,
            runs[-1].seen if slot.is_own else runs[-1].used or (),
            {lasting_words(each): each for each in reasons if last.outcome == "fail"},
            last.outcome == "fail" and not is_pytest(command),
        )


def _repeatable(runs: Sequence[Tests]) -> Tests | None:
    """Keep the failures that came in every run. A test that failed only in some makes the report incomplete."""
    if not runs:
        return None
    failed = {name: text for name, text in runs[-1].failed.items() if all(name in run.failed for run in runs)}
    is_whole = all(run.is_whole and run.failed.keys() == failed.keys() for run in runs)
    return replace(runs[-1], failed=failed, is_whole=is_whole)


def findings(results: Mapping[Cell, PartResult], *kinds: str) -> list[Finding]:
    """Return what `usage` found in the project's code and configs."""
    return [finding for each in results.values() for finding in each.findings if finding.kind in kinds]


@dataclass
class Difference:
    """How the results of a lock differ from the base's."""

    results: Mapping[Cell, PartResult]
    regressions: dict[Cell, PartFailure] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    already_failing: list[PartFailure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    scores: dict[str, Score] = field(default_factory=dict)
    worked: list[Cell] = field(default_factory=list)  # the only results that are evidence for the move

    @property
    def is_clean(self) -> bool:
        return not self.regressions and not self.doubts


@dataclass
class Baseline:
    """The base's results, against which the candidate and each lock of the search are judged."""

    results: Mapping[Cell, PartResult]
    tolerance: float
    has_other_code: bool = False  # it ran an earlier commit, whose tests may have been removed since

    def compare(self, after: Mapping[Cell, PartResult]) -> Difference:
        found = Difference(after)
        for cell, now in after.items():
            absent = PartResult(
                "skipped", replace(now.failure, reason="that lock has no such check"), now.is_own
            )
            was = self.results.get(cell, absent)
            self._compare_outcomes(cell, was, now, found)
            if was.outcome == now.outcome and (now.outcome == "pass" or cell in found.worked):
                self._compare_scores(cell, was, now, found)
        return found

    def _compare_outcomes(self, cell: Cell, was: PartResult, now: PartResult, found: Difference) -> None:
        failure, title = now.failure, now.failure.title
        has_further_faults = was.outcome == "fail" and was.faults.keys() < now.faults.keys()
        if now.outcome == "fail" and (tests := _failing_anew(was, now)):
            reason = f"tests that fail only after the move: {some(list(tests))}"
            found.regressions[cell] = replace(failure, reason=reason, tests=tests)
        elif now.outcome == "fail" and (was.outcome == "pass" or has_further_faults):
            new = "; ".join(reason for key, reason in now.faults.items() if key not in was.faults)
            found.regressions[cell] = replace(failure, reason=new or failure.reason)
        elif now.outcome == "pass":
            if lost := self._no_longer_run(was, now):
                found.doubts.append(f"{title} passes, but no longer runs {some(lost)}.")
            if now.tests is None or now.tests.passed:
                found.worked.append(cell)
        elif now.outcome in ("fail", "flaky") and was.outcome == "fail":
            found.already_failing.append(failure)
            if not now.is_own:
                if not now.faults.keys() <= was.faults.keys():
                    found.warnings.append(f"{title} failed before too, in another way: {was.failure.reason}")
            elif why := self._why_not_alike(was, now):
                found.doubts.append(
                    f"{title} fails without the move too, and {why} It ends: {failure.reason}"
                )
            else:
                found.worked.append(cell)
        elif now.outcome == "fail":
            found.doubts.append(
                f"{title} fails ({failure.reason}), and has no pass from before the move: {was.failure.reason}"
            )
        elif now.outcome == "flaky":
            found.doubts.append(f"{title} both passes and fails: {failure.reason}")
        elif now.outcome == "error" and (now.is_own or was.outcome != "fail"):
            found.doubts.append(f"{title} could not be run: {failure.reason}")

    def _no_longer_run(self, was: PartResult, now: PartResult) -> list[str]:
        """List the tests that passed and are now left out, as `importorskip` does when an import breaks."""
        if not (was.tests and now.tests):
            return []
        has_new_skips = not set(now.tests.skipped) <= set(was.tests.skipped)
        # A test whose name holds a version is not lost, and a change to the code may remove tests on purpose.
        has_fewer = len(now.tests.passed) < len(was.tests.passed) and not self.has_other_code
        return sorted({*was.tests.passed} - {*now.tests.passed}) if has_new_skips or has_fewer else []

    def _why_not_alike(self, was: PartResult, now: PartResult) -> str | None:
        """Say why a user's check that fails on both sides may hide a new failure. None if it cannot."""
        if not (was.tests and now.tests and now.tests.failed):
            return "no JUnit XML shows which tests fail. Mend it, or run it with pytest."
        if not (was.tests.is_whole and now.tests.is_whole):
            return "its report lacks tests: it stops early, runs more than one pytest, or has a flaky test."
        if now.may_fail_otherwise:
            return "more than its tests may fail. Give pytest a [[check]] of its own."
        if not now.tests.passed:
            return "none of its tests passes."
        if lost := self._no_longer_run(was, now):
            return f"it no longer runs {some(lost)}."
        before = {name: lasting_words(text) for name, text in was.tests.failed.items()}
        other = [
            name for name, text in now.tests.failed.items() if lasting_words(text) != before.get(name, "")
        ]
        return f"these tests fail in another way than before: {some(other)}." if other else None

    def _compare_scores(self, cell: Cell, was: PartResult, now: PartResult, found: Difference) -> None:
        changed = []
        for name in sorted({*was.scores, *now.scores}):
            task, _, metric = name.partition("/")
            old, new = was.scores.get(name), now.scores.get(name)
            found.scores.setdefault(name, Score(task, metric or "score", old, new))
            if old is None:
                continue
            if new is None:
                found.doubts.append(f"{now.failure.title} no longer gives the score {name}.")
            # The tolerance is a share of a score above 1, such as a perplexity.
            elif round(abs(new - old), 9) > self.tolerance * max(1, abs(old)):
                changed.append(f"{name} goes from {old:.4g} to {new:.4g}")
                found.scores[name] = Score(task, metric or "score", old, new)
        if changed:
            found.regressions[cell] = replace(now.failure, cause=CHANGED_SCORE, reason="; ".join(changed))


def _failing_anew(was: PartResult, now: PartResult) -> dict[str, str]:
    """Return the tests that fail, and that passed or were not there before."""
    if not (was.tests and now.tests and was.outcome in ("pass", "fail")):
        return {}
    passed, skipped = set(was.tests.passed), set(was.tests.skipped)
    return {
        name: message
        for name, message in now.tests.failed.items()
        if name in passed or (was.tests.is_whole and name not in was.tests.failed and name not in skipped)
    }

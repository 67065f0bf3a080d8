"""Whether the records already answer for a check, or it has to run."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, Key
from compat.running.check import Check
from compat.running.comparison import NO_COMPARISON, Comparison
from compat.running.judge import TIME_CAUSES, VERSION_CAUSES
from compat.running.project import Project


@dataclass(frozen=True)
class Policy:
    repeat: int = 1  # how many real runs each key should have
    fresh: bool = False  # run everything, whatever is recorded
    retest: bool = False  # the same, and the new results supersede the earlier ones

    @property
    def reuses(self) -> bool:
        return self.repeat == 1 and not self.fresh and not self.retest


def may_be_chance(runs: Sequence[CheckRecord]) -> bool:
    """One failure, of a kind that need not come again. An overrun time limit costs too much to repeat."""
    if len(runs) != 1 or runs[0].outcome != "fail":
        return False
    is_warning_only = runs[0].key.slot.is_rehearsal and runs[0].cause == "wrong-result"
    return not is_warning_only and runs[0].cause not in (*VERSION_CAUSES, "killed-by-timeout")


class Settled:
    def __init__(
        self,
        evidence: Evidence,
        checks: Mapping[str, Check],
        project: Project,
        policy: Policy,
        comparison: Comparison = NO_COMPARISON,
    ) -> None:
        self._comparison = comparison
        self._evidence = evidence
        self._checks = checks
        self._project = project
        self._policy = policy
        self._made: dict[Key, list[CheckRecord]] = defaultdict(list)
        self._made_ids: set[str] = set()

    def note(self, record: CheckRecord) -> None:
        """Of each record that this run makes."""
        self._made[record.key].append(record)
        self._made_ids.add(record.id)

    def made(self, key: Key) -> list[CheckRecord]:
        return self._made.get(key, [])

    def __contains__(self, key: Key) -> bool:
        made = self.made(key)
        if made and made[-1].outcome in ("error", "skipped") and not made[-1].reused_from:
            return True
        if runs := self.runs(key):
            return len(runs) >= self._policy.repeat and not may_be_chance(runs)
        # A skip with no log was not the check's own: a smaller size had failed.
        return self._policy.reuses and any(
            (record.reused_from or (record.outcome == "skipped" and record.log)) and self.holds(record)
            for record in self._evidence.standing(key)
        )

    def runs(self, key: Key) -> list[CheckRecord]:
        """The real runs that count towards what this run wants."""
        counts = self._is_new if self._policy.fresh or self._policy.retest else self.holds
        return list(filter(counts, self._evidence.runs(key)))

    def holds(self, record: CheckRecord) -> bool:
        """Whether it is surely still true, under today's limits and with the project as it is."""
        if self._is_new(record) or record.outcome == "error":
            return True
        if self._is_forgotten(record):
            return False
        check = self._checks[record.key.slot.check]
        is_known = not check.is_own or (
            check.inputs is not None and bool(record.project and record.project.is_complete)
        )
        return is_known and self._evidence.counts(record) and self.is_comparable(record)

    def _is_forgotten(self, record: CheckRecord) -> bool:
        """Tell whether `compat try` runs an earlier failure again, since the user may have mended its cause.

        A failure of the base would excuse the same one in the candidate, and so is never taken on trust.
        """
        base = self._comparison.base
        if not (self._comparison.is_trial and base and record.outcome == "fail"):
            return False
        is_sure = record.cause in VERSION_CAUSES and not record.key.slot.is_own
        return record.key.lock == base.lock.name or not is_sure

    def is_comparable(self, record: CheckRecord) -> bool:
        """Whether a run today would be the same experiment, as far as anything shows."""
        check = self._checks[record.key.slot.check]
        if self._is_new(record):
            return True
        if self._limits_would_decide(record, check):
            return False
        if not check.is_own:
            return True
        then, now = record.project, self._project.state(check)
        return then is not None and (then.inputs, then.variables) == (now.inputs, now.variables)

    def superseded_by(self, draft: CheckRecord) -> tuple[str, ...]:
        """The earlier records of its key that stop counting once this one is stored."""
        evidence = self._evidence if draft.outcome == "error" else self._evidence.as_last_known()
        earlier = [record for record in evidence.records(draft.key) if not self._is_new(record)]
        if not self._policy.retest:
            earlier = [record for record in earlier if not self.holds(record)]
            if draft.outcome == "error":
                earlier = list(filter(self._is_void, earlier))
        return tuple(record.id for record in earlier)

    def _is_void(self, record: CheckRecord) -> bool:
        """An error replaces no verdict, unless that is on other code than the user has now, or may be."""
        check, then = self._checks[record.key.slot.check], record.project
        if not check.is_own:
            return False
        if check.inputs is None or not (then and then.is_complete):
            return True
        return then.inputs != self._project.state(check).inputs

    def _is_new(self, record: CheckRecord) -> bool:
        return record.id in self._made_ids

    def _limits_would_decide(self, record: CheckRecord, check: Check) -> bool:
        """A failure may pass under a longer limit, and a pass may fail under one shorter than it took."""
        pairs = [
            (then or math.inf, now or math.inf)
            for then, now in zip(record.limits, check.limits, strict=False)
        ]
        if record.outcome == "fail":
            return record.cause in TIME_CAUSES and any(now > then for then, now in pairs)
        shorter = [now for then, now in pairs if now < then]
        return bool(shorter) and any(run.seconds > min(shorter) for run in self._evidence.behind(record))

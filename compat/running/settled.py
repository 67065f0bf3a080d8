"""Decides which recorded results still hold, and so whether a check has to run."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from compat import clock
from compat.records.model import CheckRecord, Key
from compat.running.check import Check
from compat.running.context import Context
from compat.running.judge import TIME_CAUSES, VERSION_CAUSES

_EDITED = "the check's files have changed since it ran on this stack"
_COMPARED_WITH_ANOTHER = "the base or the project has changed since this stack was compared with it"


class Settled:
    """The keys that need no further run: `key in settled`."""

    def __init__(self, context: Context) -> None:
        self._options = context.options
        self._context = context
        self._evidence = context.store.evidence
        self._checks = context.checklist.checks
        self._started = clock.now()
        self._made: dict[Key, list[CheckRecord]] = defaultdict(list)
        self._made_ids: set[str] = set()

    def add(self, record: CheckRecord) -> None:
        """Take note of a record that this run has made."""
        self._made[record.key].append(record)
        self._made_ids.add(record.id)

    def made(self, key: Key) -> list[CheckRecord]:
        return self._made.get(key, [])

    def __contains__(self, key: Key) -> bool:
        made = self.made(key)
        if made and made[-1].outcome in ("error", "skipped") and not made[-1].reused_from:
            return True
        if runs := self.runs(key):
            return len(runs) >= self._options.repeat and not _may_be_chance(runs)
        # A skip with no log was not the check's own: a smaller size had failed.
        return self._options.reuses and any(
            (record.reused_from or (record.outcome == "skipped" and record.log)) and self.holds(record)
            for record in self._evidence.standing(key)
        )

    def has_lapsed(self, key: Key) -> bool:
        """Tell whether a key's result was reused from a run that has come into doubt since."""
        return self._evidence.has_lapsed(key) and key not in self

    def runs(self, key: Key) -> list[CheckRecord]:
        """Return the real runs that count towards what this run wants."""
        counts = self._is_new if self._options.no_reuse or self._options.retest else self.holds
        return list(filter(counts, self._evidence.runs(key)))

    def holds(self, record: CheckRecord) -> bool:
        """Tell whether a record is surely still true, under today's limits and with the project as it is."""
        if self._is_new(record) or record.outcome == "error":
            return True
        if self._is_retried_in_trial(record) or self._may_be_of_other_files(record):
            return False
        return self._evidence.counts(record) and self.is_comparable(record)

    def is_comparable(self, record: CheckRecord) -> bool:
        """Tell whether a run today would be the same experiment, as far as anything shows."""
        check = self._checks[record.key.slot.check]
        if self._is_new(record):
            return True
        if self._limits_would_decide(record, check):
            return False
        if not check.is_own:
            return True
        then, now = record.project, self._context.project.state(check)
        return then is not None and (then.inputs, then.variables) == (now.inputs, now.variables)

    def superseded_by(self, draft: CheckRecord) -> tuple[str, ...]:
        """Return the ids of the earlier records of its key that stop counting once this one is stored."""
        evidence = self._evidence if draft.outcome == "error" else self._evidence.as_last_known()
        earlier = [record for record in evidence.records(draft.key) if not self._is_new(record)]
        if not self._options.retest:
            earlier = [record for record in earlier if not self.holds(record)]
            if draft.outcome == "error":  # it replaces no verdict on the code that the user has now
                earlier = list(filter(self._may_be_of_other_files, earlier))
        return tuple(record.id for record in earlier)

    def withdraw_stale(self, spared: Collection[str]) -> None:
        """Withdraw the results that rest on edited files, on every stack whose id is not `spared`.

        The table is made from records alone and cannot look at the project. Without this, `run --only` after an
        edit would leave every other stack `good` for code that it never ran. Earlier locks keep their history.
        """
        store, matrix = self._context.store, self._context.matrix.path.name
        watched = {name for name, check in self._checks.items() if check.is_own or check.against}
        if not watched:
            return
        for records in [records for name, records in store.stacks.items() if name not in spared]:
            newest = {record.conditions: record for record in records if record.lock}
            ours = [stack for stack in newest.values() if stack.matrix == matrix]
            for key in (stack.key(slot) for stack in ours for slot in stack.slots if slot.check in watched):
                if (standing := self._evidence.standing(key)) and all(map(self._is_stale, standing)):
                    earlier = tuple(record.id for record in self._evidence.records(key))
                    reason = _COMPARED_WITH_ANOTHER if key.slot.against else _EDITED
                    store.add(CheckRecord("", clock.now(), key, "error", None, reason, supersedes=earlier))

    def _is_stale(self, record: CheckRecord) -> bool:
        if record.outcome == "error" or record.time > self._started:  # a later run knows the files better
            return False
        if against := record.key.slot.against:
            return against != self._checks[record.key.slot.check].against
        return record.project is not None and not self._is_of_todays_files(record)

    def _may_be_of_other_files(self, record: CheckRecord) -> bool:
        check = self._checks[record.key.slot.check]
        return check.is_own and (check.inputs is None or not self._is_of_todays_files(record))

    def _is_of_todays_files(self, record: CheckRecord) -> bool:
        then, now = record.project, self._context.project.state(self._checks[record.key.slot.check])
        return then is not None and then.is_complete and then.inputs == now.inputs

    def _is_retried_in_trial(self, record: CheckRecord) -> bool:
        """Tell whether `compat try` runs an earlier failure again, since the user may have mended its cause.

        A failure of the base would excuse the same one in the candidate, and so is never taken on trust.
        """
        comparison = self._context.comparison
        if not (comparison.is_trial and comparison.base and record.outcome == "fail"):
            return False
        is_sure = record.cause in VERSION_CAUSES and not record.key.slot.is_own
        return record.key.lock == comparison.base.lock.name or not is_sure

    def _is_new(self, record: CheckRecord) -> bool:
        return record.id in self._made_ids

    def _limits_would_decide(self, record: CheckRecord, check: Check) -> bool:
        """Tell whether a failure had a shorter limit than today's, or a pass took longer than today's."""
        limits = zip(record.limits, check.limits, strict=False)
        pairs = [(then or math.inf, now or math.inf) for then, now in limits]
        if record.outcome == "fail":
            return record.cause in TIME_CAUSES and any(now > then for then, now in pairs)
        shorter = [now for then, now in pairs if now < then]
        return bool(shorter) and any(run.seconds > min(shorter) for run in self._evidence.behind(record))


def _may_be_chance(runs: Sequence[CheckRecord]) -> bool:
    """Tell whether there is one failure, of a kind that need not come again. A timeout costs too much to repeat."""
    if len(runs) != 1 or runs[0].outcome != "fail":
        return False
    is_warning_only = runs[0].key.slot.is_rehearsal and runs[0].cause == "wrong-result"
    return not is_warning_only and runs[0].cause not in (*VERSION_CAUSES, "killed-by-timeout")

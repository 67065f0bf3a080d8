"""Withdraws results that rest on files of the user's that were edited, on the stacks that a run did not reach.

The table is made from records alone and cannot look at the project. Without this, `run --only` after an edit
would leave every other stack `good` for code that it never ran.
"""

from collections.abc import Collection, Mapping

from compat import clock
from compat.planning.matrix import Matrix
from compat.records.model import CheckRecord
from compat.records.store import Store
from compat.running.check import Check
from compat.running.project import Project

_REASON = "the check's files have changed since it ran on this stack"
_REASON_IF_COMPARED = "the base or the project has changed since this stack was compared with it"


def withdraw_stale(
    store: Store,
    matrix: Matrix,
    checks: Mapping[str, Check],
    project: Project,
    spared: Collection[str],
) -> None:
    """Each row's newest lock only: its history says what was true at the time. `spared` are stack ids."""

    def is_stale(record: CheckRecord) -> bool:
        slot = record.key.slot
        if slot.against:
            is_other = slot.against != checks[slot.check].against
            return is_other and record.outcome != "error" and record.time <= project.first_seen
        if record.outcome == "error" or not record.project or record.time > project.first_seen:
            return False
        return (
            not record.project.is_complete
            or record.project.inputs != project.state(checks[slot.check]).inputs
        )

    watched = {name for name, check in checks.items() if check.is_own or check.against}
    unreached = [records for name, records in store.stacks.items() if watched and name not in spared]
    for records in unreached:
        newest = {record.conditions: record for record in records if record.lock}
        ours = [stack for stack in newest.values() if stack.matrix == matrix.path.name]
        for key in (stack.key(slot) for stack in ours for slot in stack.slots if slot.check in watched):
            if (standing := store.evidence.standing(key)) and all(map(is_stale, standing)):
                earlier = tuple(record.id for record in store.evidence.records(key))
                reason = _REASON_IF_COMPARED if key.slot.against else _REASON
                store.add(CheckRecord("", clock.now(), key, "error", None, reason, supersedes=earlier))

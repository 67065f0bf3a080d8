"""The lines of `compat check` that say how to mend a broken stack."""

from collections.abc import Iterator, Mapping

from compat.advice import evidence
from compat.advice.answer import Answer
from compat.advice.matching import named_differences
from compat.ordering import ABSENT, same
from compat.rows import facts, wording
from compat.table.faults import MISSING, faults


def fix_lines(found: Answer) -> Iterator[str]:
    if found.repairs:
        row = found.repairs[0]
        yield f"Fix: {' '.join(row['repair']['pins'])}, which passed on {wording.hardware(row)}."
        return
    ways = [f"{' '.join(evidence.specs_of(moves))} ({_trust(found, moves)})" for moves in found.fixes[:2]]
    ways = [f"install {name} (not tested)" for name in _missing(found)] + ways
    if ways:
        yield f"Fix: {' or '.join(ways)}."
    elif found.prediction.breaks and (fix := found.prediction.breaks[0].get("fix")):
        yield f"It works with {fix}, but more of your packages must move for that."
    else:
        yield from nearest_line(found)


def nearest_line(found: Answer) -> Iterator[str]:
    question, tables = found.knowledge.question, found.knowledge.tables
    for row in [row for row in found.nearest if row["status"] == "good"][:1]:
        unlike = evidence.stack(named_differences(row, question, tables)) or evidence.title(row)
        yield f"The nearest stack that was {evidence.standing(row)} has {unlike}."


def _trust(found: Answer, moves: Mapping[str, str]) -> str:
    """A fix has passed if a good stack has the user's releases after it, and ran what failed."""
    tables, question = found.knowledge.tables, found.knowledge.question
    pins = {name: v for name, v in {**found.prediction.pins, **moves}.items() if name in tables.named}
    if unrun := sorted(moves.keys() - tables.named):
        return f"from the metadata of {evidence.joined(unrun)}, not run"
    failed = {part for each in found.prediction.breaks for part in each["checks"]}
    for row in filter(question.runs_on, tables.rows):
        if all(same(row["versions"].get(name, ABSENT), version) for name, version in pins.items()):
            passed = {facts.Cell.of(result).name for result in facts.with_outcome(row, "pass")}
            if tables.is_offered(row) and failed <= passed:
                return f"passed on {wording.hardware(row)}"
    return "predicted" if found.are_fixes_mapped else "not tested, but nothing is known against it"


def _missing(found: Answer) -> list[str]:
    """The package that is not installed, if no failure has another cause."""
    if found.verdict.answer == "broken":
        failures = faults(found.verdict.evidence[0].row)
        needs = [fault.blamed[1:] if fault.cause == MISSING else () for fault in failures]
    else:
        needs = [
            tuple(
                name for name, span in each["when"].items() if each["cause"] == MISSING and span[1] == ABSENT
            )
            for each in found.prediction.breaks
        ]
    return list(needs[0]) if len(set(map(tuple, needs))) == 1 else []

"""The answer of `compat check`: a verdict or a prediction, what fails and works, and how to mend it."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse, islice

from compat.advice import evidence
from compat.advice.constraints import constraints_on
from compat.advice.explanation import explain
from compat.advice.knowledge import Knowledge
from compat.advice.matching import distances, named_differences, nearest
from compat.advice.moves import Pins
from compat.advice.prediction import Prediction, fixes, predict, working_spans
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.advice.verdict import Verdict, is_of_use, judge
from compat.checks.catalog import specs
from compat.ordering import ABSENT, version_key
from compat.planning.stack import in_order
from compat.rows import facts
from compat.rows.schema import Incompatibility, Row
from compat.versions import PSEUDO

_MOST_WARNING_ROWS = 10


@dataclass(frozen=True)
class Answer:
    knowledge: Knowledge
    verdict: Verdict
    summary: str  # of the verdict alone
    details: Sequence[str]  # the runs behind it
    prediction: Prediction
    predicted: str | None  # only beside `unknown`
    fixes: Sequence[Pins]  # each leaves all of the prediction's breaks behind
    are_fixes_mapped: bool  # otherwise it is only that nothing is known against them
    works: Mapping[str, list[list[str]]]  # for each range, the parts of it that work
    limits: Mapping[
        str, str
    ]  # for packages that the question leaves out and whose newest release fails: "<0.18.0"
    nearest: Sequence[Row]
    repairs: Sequence[Row]
    warnings: Sequence[str]  # about GPUs

    @property
    def device(self) -> str | None:
        """Of the runs behind a good or broken verdict."""
        return None if self.verdict.answer == "unknown" else self.verdict.evidence[0].row["device"]

    @property
    def predicted_from(self) -> list[str]:
        question, tables = self.knowledge.question, self.knowledge.tables
        if self.predicted == "good":
            good = (row for row in tables.rows if row["status"] == "good" and question.runs_on(row))
            return list(dict.fromkeys(row["id"] for row in nearest(question, tables, good, 5)))
        breaks = self.prediction.breaks if self.predicted else ()
        return list(dict.fromkeys(stack for statement in breaks for stack in statement["stacks"]))

    def fix_for(self, statement: Incompatibility) -> str | None:
        """ "torch==2.6.0 or transformers==4.51.3"."""
        ways = (" ".join(evidence.specs_of(moves)) for moves in self.fixes[:2])
        return " or ".join(ways) or statement.get("fix")


def answer(question: Question, tables: Tables, today: datetime.date) -> Answer:
    knowledge = Knowledge(question, tables)
    verdict, prediction = judge(question, tables, knowledge), predict(knowledge)
    summary, *details = explain(verdict, question, tables, today)
    rows = [match.row for match in verdict.evidence[:_MOST_WARNING_ROWS]] if question.on != "cpu" else []
    warned = {text: row for row in reversed(rows) for text in evidence.gpu_warnings(row, tables)}
    details = [line for line in details if line not in warned]
    warnings = [_whose(row, question, verdict) + text for text, row in reversed(warned.items())]
    details += [
        f"Known incompatibility: {evidence.cite(each)}" for each in (*prediction.breaks, *prediction.doubts)
    ]

    repairs = _repairs(verdict, question, tables)
    details += [f"Repair: {evidence.standing(row)} ({row['id']})" for row in repairs]
    neighbours = [] if repairs else _neighbours(verdict, knowledge)
    for row in neighbours:
        unlike = evidence.stack(named_differences(row, question, tables)) or evidence.title(row)
        details.append(f"Nearest tested: {unlike}: {evidence.standing(row)} ({row['id']})")
    found, are_mapped = fixes(knowledge, prediction)
    ranged = in_order(question.ranges.keys() & knowledge.maps.packages)
    limits = _limits(knowledge)
    return Answer(
        knowledge=knowledge,
        verdict=verdict,
        summary=summary,
        details=details,
        prediction=prediction,
        predicted=_predicted(verdict, prediction, knowledge, limits),
        fixes=found,
        are_fixes_mapped=are_mapped,
        works={name: working_spans(knowledge, name) for name in ranged},
        limits=limits,
        nearest=neighbours,
        repairs=repairs,
        warnings=warnings,
    )


def _whose(row: Row, question: Question, verdict: Verdict) -> str:
    """Without a verdict, a warning comes from a stack whose other packages the user may not have."""
    theirs = {n: v for n, v in row["versions"].items() if n in facts.named(row) - {*question.pins, *PSEUDO}}
    return f"with {evidence.stack(theirs)}, " if theirs and verdict.answer == "unknown" else ""


def _predicted(
    verdict: Verdict, prediction: Prediction, knowledge: Knowledge, limits: Mapping[str, str]
) -> str | None:
    """The maps know only pairs of named packages. A run that speaks of this very stack overrules their `good`."""
    if verdict.answer != "unknown" or verdict.doubt == "flaky":
        return None
    if prediction.outcome != "good":
        return prediction.outcome
    if needed_limits(limits, knowledge):
        return None
    if verdict.doubt == "deciding" and not knowledge.maps.packages.issuperset(verdict.packages):
        return None
    if verdict.doubt == "deciding" and any(map(knowledge.question.lacks, verdict.packages)):
        return None
    for row in (match.row for match in verdict.evidence if match.row["status"] in ("broken", "flaky")):
        named = {name: version for name, version in row["versions"].items() if name not in PSEUDO}
        is_usual = row.get("axes", {}).get("nccl", "default") in ("default", prediction.pins.get("nccl"))
        if is_usual and all(
            version_key(prediction.pins.get(n, ABSENT)) == version_key(v) for n, v in named.items()
        ):
            return None
    return "good"


def needed_limits(limits: Mapping[str, str], knowledge: Knowledge) -> dict[str, str]:
    """Those on packages that the user cannot do without, as torchtune cannot without torchao."""
    needed = {name for asker, name in knowledge.tables.companions if knowledge.question.has(asker)}
    return {name: limit for name, limit in limits.items() if name in needed}


def _limits(knowledge: Knowledge) -> dict[str, str]:
    question = knowledge.question
    applying = (spec for spec in specs().values() if spec.needs and all(map(question.has, spec.needs)))
    brought = {name for spec in applying if not spec.only_when_listed for name in spec.companions}
    brought |= {needed for asker, needed in knowledge.tables.companions if question.has(asker)}
    limits = {}
    for name in in_order(name for name in brought if not question.has(name) and not question.lacks(name)):
        specifiers = (each.specifier or "" for each in constraints_on(knowledge, name))
        if ends := [specifier[1:] for specifier in specifiers if specifier.startswith("<")]:
            limits[name] = f"<{min(ends, key=version_key)}"
    return limits


def _repairs(verdict: Verdict, question: Question, tables: Tables) -> list[Row]:
    broken = {
        facts.stack_key(match.row["id"]) for match in verdict.evidence if match.row["status"] == "broken"
    }
    mended = [
        r
        for r in tables.rows
        if "repair" in r and facts.stack_key(r["repair"]["of"]) in broken and tables.is_offered(r)
    ]
    mended.sort(key=lambda row: (not question.runs_on(row), facts.imports_only(row)))
    return [row for row in mended if tables.install(row)][:2]


def _neighbours(verdict: Verdict, knowledge: Knowledge) -> list[Row]:
    question, tables = knowledge.question, knowledge.tables
    if verdict.answer == "good" or verdict.doubt in ("mixed", "deciding"):
        return []
    if not any(map(question.has, tables.named.difference(PSEUDO))):
        return []

    def misleads(row: Row) -> bool:
        """A good row that did not run what the user needs, or what is known to fail with its releases."""
        return row["status"] == "good" and (
            not is_of_use(row, knowledge) or any(map(knowledge.is_sure, knowledge.breaks(row["versions"])))
        )

    shown = {id(match.row) for match in verdict.evidence}
    rows = [row for row in tables.rows if row["status"] != "untested" and id(row) not in shown]
    rows = [row for row in rows if question.runs_on(row)] or ([] if verdict.evidence else rows)
    rows.sort(key=distances(question, tables))
    good = list(islice(filterfalse(misleads, filter(tables.is_offered, rows)), 1))
    if verdict.answer == "broken":
        return good
    close = list(islice(filterfalse(misleads, rows), 3))
    return close if any(row["status"] == "good" for row in close) else close + good

"""Good, broken or unknown: which of the matching rows count, and what they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compat.advice.knowledge import Knowledge
from compat.advice.matching import Match, is_asked_about, matches, tested, unpinned
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.ordering import ABSENT, between, same
from compat.planning.stack import in_order
from compat.rows import facts, wording
from compat.rows.schema import Row
from compat.table.faults import Fault, concerned, faults, held

# Why a verdict is unknown.
Doubt = Literal[
    "unpinned",
    "mixed",
    "flaky",
    "deciding",  # a good row, but for packages that decide outcomes elsewhere
    "differing",  # a good row, but for packages that its checks loaded
    "unrun-part",  # a good row, which did not run a check that is known to fail with these releases
    "elsewhere",
    "other-fault",
    "untested",
    "never-run",
]


@dataclass(frozen=True)
class Verdict:
    answer: Literal["good", "broken", "unknown"]
    evidence: Sequence[Match] = ()  # the best first
    doubt: Doubt | None = None
    packages: Sequence[str] = ()  # that the doubt is about


def judge(question: Question, tables: Tables, knowledge: Knowledge) -> Verdict:
    found = matches(question, tables)
    here = [m for m in found if question.runs_on(m.row) or m.row["status"] == "unresolvable"]
    if open_ended := unpinned(question, tables):
        return Verdict("unknown", _best_first(here), "unpinned", open_ended)
    if not any(match.row["status"] != "untested" for match in here):
        here += _failing_anywhere(found)

    passing = {m.row["lock"]: m.row for m in here if m.row["status"] == "good"}
    here = [m for m in here if not facts.is_outdated_by(m.row, passing.get(m.row["lock"], m.row))]

    # The same pins may have been refused as of one date and resolved as of another.
    resolved = {held(match.row, "python") for match in here if match.row["status"] == "good"}
    failing = [
        match
        for match in here
        if match.row["status"] == "broken"
        or (match.row["status"] == "unresolvable" and held(match.row, "python") not in resolved)
    ]
    bad = [match for match in failing if _could_happen(match, question)]
    flaky = [match for match in here if match.row["status"] == "flaky"]
    good = [match for match in here if match.row["status"] == "good"]
    if len(useful := [match for match in good if is_of_use(match.row, knowledge)]) < len(good):
        found = [match for match in found if match not in good]
    good = _not_overruled(useful, bad, flaky)
    counted = _best_first(_closest([*good, *bad, *flaky]))
    statuses = {match.row["status"] for match in counted}

    if statuses == {"good"}:
        doubts = [_deciding(match, failing, question, tables, knowledge) for match in counted[:20]]
        if [] not in doubts:
            return Verdict("unknown", counted, "deciding", doubts[0])
        counted = counted[doubts.index([]) :]
        if differing := _differing(counted[0], good, tables):
            return Verdict("unknown", counted, "differing", differing)
        if any(map(knowledge.is_sure, knowledge.breaks(question.pins))):
            return Verdict("unknown", counted, "unrun-part")
        return Verdict("good", counted)
    if "good" in statuses:
        return Verdict("unknown", counted, "mixed")
    if "flaky" in statuses:
        return Verdict("unknown", [match for match in counted if match.row["status"] == "flaky"], "flaky")
    if own := [match for match in counted if is_asked_about(match.row, question)]:
        return Verdict("broken", own)
    if failing:
        return Verdict("unknown", _best_first(failing), "other-fault")
    ran = (match for match in found if match.row["status"] != "untested")
    if elsewhere := [m for m in ran if m.row["status"] != "broken" or is_asked_about(m.row, question)]:
        return Verdict("unknown", _best_first(elsewhere), "elsewhere")
    untested = [match for match in here if match.row["status"] == "untested"]
    return Verdict("unknown", untested, "untested" if untested else "never-run")


def deciders(good: Row, bad: Row, tables: Tables) -> list[str]:
    """What tells two rows apart, as narrowly as the table shows it."""

    def differ(names: set[str]) -> list[str]:
        return [
            name
            for name in in_order(names)
            if (bad["status"] != "unresolvable" or held(bad, name))
            and not same(tested(good, name, tables), tested(bad, name, tables))
        ]

    repaired = "repair" in good and facts.stack_key(good["repair"]["of"]) == facts.stack_key(bad["id"])
    found = (
        differ(facts.named(good) - facts.named(bad) if repaired else set())
        or differ({name for fault in faults(bad) for name in concerned(fault, bad)})
        or differ({*good["versions"], *bad["versions"]})
        or differ(tables.pins(good).keys() & tables.pins(bad).keys())
        or differ(
            {*tables.pins(good), *tables.pins(bad)} if tables.pins(good) and tables.pins(bad) else set()
        )
    )
    return [name for name in found if "torch" not in found or name not in ("cuda", "nccl")]


def is_of_use(row: Row, knowledge: Knowledge) -> bool:
    """Not a stack that ran only trl, for someone who has no trl and whose packages call for another check."""
    passed = {facts.Cell.of(result).name for result in facts.with_outcome(row, "pass")} - {facts.IMPORTS}
    return not passed or not knowledge.called_for or any(map(knowledge.applies, passed))


def _failing_anywhere(found: Sequence[Match]) -> list[Match]:
    """What cannot be imported on a CPU cannot be run on a GPU. Nothing else carries over."""
    on_cpu = [m for m in found if m.row["device"] == "cpu" and m.row["status"] in ("good", "broken", "flaky")]
    at_imports = all(any(fault.site.check == "imports" for fault in faults(m.row)) for m in on_cpu)
    return on_cpu if at_imports else []


def _could_happen(match: Match, question: Question) -> bool:
    """Not if each failure involves a package that the user lacks or has at another version."""
    row = match.row
    lacked = {name for name, difference in match.differences.items() if difference.yours == ABSENT}

    def could(fault: Fault) -> bool:
        if lacked & facts.named(row) and not fault.blamed:
            return False  # with no diagnosis, it may be the doing of what the user lacks
        involved = concerned(fault, row)
        gone = any(question.lacks(name) and name in row["versions"] for name in involved)
        return not gone and involved.isdisjoint(match.differences)

    row_faults = faults(row)
    return any(map(could, row_faults)) if row_faults else not lacked


def _answers(good: Row, bad: Row) -> bool:
    """Whether the good row passed all that the other failed, with no older a version of the check."""
    workloads = facts.workload(good), facts.workload(bad)
    if workloads[0] != workloads[1] and None not in workloads:
        return False
    for failed in facts.with_outcome(bad, *facts.FAILED):
        passes = facts.passes_for(good, failed)
        is_older = any(each.get("earlier_version") for each in passes) and not failed.get("earlier_version")
        if not passes or is_older:
            return False
    return True


def _not_overruled(good: Sequence[Match], bad: Sequence[Match], flaky: Sequence[Match]) -> list[Match]:
    """Leaves out a narrower pass on a lock that fails, and a pass owed to another pin."""
    failing: dict[tuple[str | None, str], list[Row]] = {}
    for match in (*bad, *flaky):
        failing.setdefault((match.row["lock"], wording.hardware(match.row)), []).append(match.row)
    culprits = {name for match in bad for fault in faults(match.row) for name in fault.blamed}
    return [
        match
        for match in good
        if culprits.isdisjoint(name for name, found in match.differences.items() if found.yours != ABSENT)
        and all(
            _answers(match.row, row)
            for row in failing.get((match.row["lock"], wording.hardware(match.row)), ())
        )
    ]


def _closest(found: Sequence[Match]) -> list[Match]:
    """Leaves out a row if another differs from the question only in some of the same packages."""
    leaders: dict[frozenset[str], Match] = {}
    for match in _best_first(found):
        gap = frozenset({*match.differences, *match.uncompared})
        if len(leaders) < 50 and match.row["lock"] and not any(other <= gap for other in leaders):
            leaders[gap] = match

    def is_beaten(match: Match) -> bool:
        gap = {*match.differences, *match.uncompared}
        failed = facts.with_outcome(match.row, *facts.FAILED)
        return any(
            other < gap
            and not match.uncompared  # a lock that cannot be read may be the closest of all
            and (not failed or leader.row["status"] != "good" or _answers(leader.row, match.row))
            for other, leader in leaders.items()
        )

    return [match for match in found if not is_beaten(match)]


def _best_first(found: Sequence[Match]) -> list[Match]:
    newest = sorted(found, key=lambda match: match.row.get("date", ""), reverse=True)
    return sorted(
        newest,
        key=lambda match: (
            len(match.differences) + len(match.uncompared),
            facts.imports_only(match.row),
            match.row["device"] == "cpu",
            match.row.get("axes", {}).get("nccl", "default") != "default",
            -len(match.row["results"]),
        ),
    )


def _differing(match: Match, good: Sequence[Match], tables: Tables) -> list[str]:
    """What its checks loaded at another version than the user's, unless a like stack passed with the user's too."""
    row = match.row
    is_untraced = "used" in row and row["used"] is None
    loaded = facts.loaded(row) | (set() if "used" in row else tables.named)
    return [
        name
        for name, difference in match.differences.items()
        if ABSENT not in difference and (is_untraced or name in loaded)
        if not any(
            name not in other.differences and not other.uncompared and _covers(other.row, row)
            for other in good
        )
    ]


def _covers(one: Row, other: Row) -> bool:
    return all(facts.passes_for(one, result) for result in facts.with_outcome(other, "pass"))


def _deciding(
    match: Match, failing: Sequence[Match], question: Question, tables: Tables, knowledge: Knowledge
) -> list[str]:
    """The packages in which the user differs from a good row, and which the table shows to matter."""
    row, differences = match.row, match.differences
    if not differences:
        return []
    absent = {name for name, difference in differences.items() if difference.yours == ABSENT}
    found = absent & {"torch"}  # transformers installs without it, and then trains nothing
    if absent:
        found |= {needed for asker, needed in tables.dependencies if needed in absent and question.has(asker)}
    changed = differences.keys() - absent
    if changed:
        for other in failing[:20]:
            if not absent & {name for fault in faults(other.row) for name in concerned(fault, other.row)}:
                found |= changed.intersection(deciders(row, other.row, tables))
        for statement in knowledge.statements:
            for name in changed & statement["when"].keys():
                rest = {other: span for other, span in statement["when"].items() if other != name}
                if all(between(_yours(n, row, question, tables), *span) for n, span in rest.items()):
                    found.add(name)
    return sorted(found)


def _yours(package: str, row: Row, question: Question, tables: Tables) -> str:
    if question.lacks(package):
        return ABSENT
    return question.pins.get(package) or tested(row, package, tables)

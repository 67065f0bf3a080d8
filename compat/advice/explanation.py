"""A verdict in one line, and then the runs behind it."""

import datetime
from collections.abc import Iterator, Sequence

from compat.advice import evidence
from compat.advice.evidence import listed
from compat.advice.matching import Match, tested
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.advice.verdict import Verdict, deciders
from compat.ordering import ABSENT, same, version_key
from compat.planning.stack import in_order
from compat.rows import facts, wording
from compat.rows.schema import Row
from compat.table.faults import HARDWARE_CAUSES, faults
from compat.versions import PSEUDO


def explain(verdict: Verdict, question: Question, tables: Tables, today: datetime.date) -> Iterator[str]:
    """The first line completes the headline."""
    if not verdict.evidence:
        yield from _without_evidence(verdict, question, tables)
        return
    best = verdict.evidence[0]
    row = best.row
    if verdict.doubt == "mixed":
        yield from _mixed(verdict.evidence, tables)
        return
    if verdict.doubt == "unpinned":
        yield from _ranges(verdict, question, tables)
        return
    yield _headline(verdict, question)
    yield from evidence.describe(row, tables)
    yield from tables.caveats(row)
    for other in tables.failing.against(row)[:2] if row["status"] == "good" else ():
        yield f"The same lock is {evidence.standing(other)} as {other['id']}: {other.get('reason')}"
    if any(fault.cause in HARDWARE_CAUSES for fault in faults(row)):
        yield "That failure is of this build on that hardware alone."
    if old := evidence.age(row, today):
        yield old
    yield from _differences(best, question, verdict.packages)
    if others := [f"{match.row['id']} ({evidence.standing(match.row)})" for match in verdict.evidence[1:]]:
        yield f"Also matching: {listed(others, 3)}"


def _headline(verdict: Verdict, question: Question) -> str:
    row = verdict.evidence[0].row
    hardware = wording.hardware(row)
    problem = next((problem.line for problem in wording.problems(row)), "no reason was recorded")
    if verdict.answer == "good":
        where = "CPU (no GPU run)" if row["device"] == "cpu" else hardware
        untested = f"; {listed(names)} not tested" if (names := wording.unloaded(row)) else ""
        if facts.imports_only(row):
            return f"imports only, on {where}; nothing was trained or evaluated{untested}"
        needed = f", with {', '.join(row['repair']['pins'])}" if "repair" in row else ""
        return f"passed {listed(wording.passed_checks(row))} on {where}{needed}{untested}"
    if verdict.answer == "broken":
        if row["status"] == "unresolvable":
            return f"does not resolve: {problem}"
        return f"{evidence.fails([facts.Cell.of(r).name for r in facts.with_outcome(row, 'fail')])} on {hardware}"
    asked = {"cpu": "CPU", "cuda": "a GPU"}.get(question.on or "", (question.on or "").upper())
    return {
        "flaky": f"flaky on {hardware}: {problem}",
        "deciding": f"good with other pins, but {listed(verdict.packages)} can decide the outcome",
        "differing": f"good with another {listed(verdict.packages, 3)}, which its checks load",
        "unrun-part": "the stack that matches passed, but was not given every check",
        "elsewhere": f"never run on {asked}; it is {evidence.standing(row)}",
        "other-fault": "the stacks that match failed in packages that you lack, left out or have otherwise",
    }.get(verdict.doubt or "", f"planned but not tested: {problem}")


def _without_evidence(verdict: Verdict, question: Question, tables: Tables) -> Iterator[str]:
    if not tables.rows:
        yield "there is no table to ask; give --table, or make one with `compat run`"
    elif verdict.packages:
        yield f"{listed(verdict.packages)} not pinned, and no tested stack lies in the range given"
    elif not question.explicit and not any(map(question.has, tables.chosen.difference(PSEUDO))):
        yield f"this environment has none of {listed(in_order(tables.chosen - {*PSEUDO}))}"
    else:
        yield "this stack was never run"
        for name in in_order(tables.named & question.versions.keys()):
            seen = {row["versions"].get(name, ABSENT) for row in tables.rows} - {ABSENT}
            if seen and not any(same(version, question.pins[name]) for version in seen):
                yield f"No row has {name} {question.pins[name]}; tested: {_versions(seen)}"
        for name in sorted(question.explicit - tables.named):
            yield f"No row names {name}, and no lock that could be read has it as asked with the other pins."


def _ranges(verdict: Verdict, question: Question, tables: Tables) -> Iterator[str]:
    given = (name + (question.ranges[name] or " (no version)") for name in verdict.packages)
    yield f"a range is not a pin: {listed(given)}"
    for name in verdict.packages:
        seen: dict[str, set[str]] = {}
        for match in verdict.evidence:
            seen.setdefault(evidence.standing(match.row), set()).add(tested(match.row, name, tables))
        for standing, versions in sorted(seen.items(), key=lambda item: not item[0].startswith("good"))[:4]:
            yield f"With the other pins, stacks were {standing} at {name} {_versions(versions)}"


def _versions(versions: set[str]) -> str:
    return listed(sorted(versions, key=version_key, reverse=True))


def _mixed(found: Sequence[Match], tables: Tables) -> Iterator[str]:
    good = [match.row for match in found if match.row["status"] == "good"]
    bad = [match.row for match in found if match.row["status"] != "good"]

    def partner(row: Row) -> Row:
        return min(good[:200], key=lambda other: len(other["versions"].items() ^ row["versions"].items()))

    lines: dict[str, str] = {}
    for row in bad[:20]:
        other = partner(row)
        problem = next((problem.line for problem in wording.problems(row)), row["status"])
        if names := deciders(other, row, tables):
            subject = listed(names, 4)
            sides = [_pinned(side, names, tables) for side in (other, row)]
            text = f"good with {sides[0]} on {wording.hardware(other)}; {row['status']} with {sides[1]}"
        elif wording.hardware(other) != wording.hardware(row):
            subject = "the hardware"
            text = f"{evidence.standing(other)}; {evidence.standing(row)} (choose with --on)"
        else:
            subject = "something other than the pins"
            text = f"{other['id']} was {evidence.standing(other)}; {row['id']} was {row['status']}"
        shallow = " (the good one ran imports only)" if facts.imports_only(other) else ""
        verb = "decide" if names[1:] else "decides"
        lines.setdefault(subject, f"{subject} {verb}: {text}{shallow}: {problem}")
    first, *rest = lines.values()
    yield first
    yield from rest[:3]
    yield f"Matching: {wording.tally([match.row for match in found])}"
    yield from evidence.describe(partner(bad[0]), tables)
    yield from tables.caveats(partner(bad[0]))


def _pinned(row: Row, names: Sequence[str], tables: Tables) -> str:
    versions = {name: tested(row, name, tables) for name in names}
    return listed((f"no {name}" if v == ABSENT else f"{name}=={v}" for name, v in versions.items()), 4)


def _differences(match: Match, question: Question, first: Sequence[str]) -> Iterator[str]:
    found = sorted(match.differences.items(), key=lambda item: item[0] not in first)
    if other := [f"{n} {d.yours} (tested: {d.tested})" for n, d in found if ABSENT not in d]:
        yield f"Yours differ from that lock: {listed(other, 12)}"
    if extra := [name for name, difference in found if difference.tested == ABSENT]:
        yield f"Not in that lock, so not tested: {listed(extra)}"
    if lacked := [f"{name} {d.tested}" for name, d in found if d.yours == ABSENT]:
        yield f"In that stack but not in yours: {listed(lacked)}"
    if match.uncompared:
        yield f"The lock could not be read, so these were not compared: {listed(match.uncompared)}"
    versions = match.row["versions"]
    if unsaid := {n: v for n, v in versions.items() if not question.has(n) and not question.lacks(n)}:
        yield f"You did not give these; it ran with {evidence.stack(unsaid)}"

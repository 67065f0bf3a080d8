"""The few lines in which `compat check` answers: first the answer, then what to do, then how far it can be trusted."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from compat.advice import evidence
from compat.advice.answer import Answer, needed_limits
from compat.advice.evidence import joined, listed
from compat.advice.knowledge import Knowledge
from compat.advice.prediction import in_range
from compat.advice.remedy import fix_lines, nearest_line
from compat.ordering import between, series_of, version_key
from compat.rows import facts, wording
from compat.rows.schema import Incompatibility
from compat.rows.wording import activities
from compat.table.faults import faults
from compat.versions import PSEUDO

_MOST_BREAKS = 3


def brief(found: Answer, today: datetime.date) -> list[str]:
    """The most needed first, since the terminal drops lines from the end."""
    untested = list(untested_line(found.prediction.untested, found.prediction.pins, found.knowledge))
    if found.verdict.answer == "good":
        lines = [
            f"good: {found.summary}",
            *untested,
            *_unrun(found),
            *_open_ends(found),
            *_of_the_run(found, today),
        ]
    elif found.verdict.answer == "broken":
        lines = [
            f"broken: {found.summary}",
            *_failed(found),
            *fix_lines(found),
            *untested,
            *_of_the_run(found, today),
        ]
    elif found.predicted == "broken":
        headline, *why = _breaks(found)
        lines = [
            f"likely broken: {headline}",
            *why[:1],
            *untested,
            *why[1:],
            *_fine(found),
            *fix_lines(found),
        ]
        lines += [*_open_ends(found), *basis(found.knowledge, found.prediction.pins)]
    elif found.predicted == "good":
        lines = [f"likely good: {_expected(found)}", *untested, *_unrun(found), *_open_ends(found)]
        lines += basis(found.knowledge, found.prediction.pins)
    elif ranged := [name for name in found.works if name in found.knowledge.question.explicit]:
        lines = [f"unknown: {_of_ranges(found, ranged)}", *untested, *_open_ends(found)]
        lines += basis(found.knowledge, found.prediction.pins)
    else:
        lines = [
            f"unknown: {_why_unknown(found)}",
            *untested,
            *_fine(found),
            *_open_ends(found),
            *nearest_line(found),
        ]
    return [*lines, *(f"Warning: {text}" for text in found.warnings)]


def untested_line(names: Sequence[str], pins: Mapping[str, str], knowledge: Knowledge) -> Iterator[str]:
    """A package that was tested at other releases is named with the user's."""
    is_known = knowledge.tables.named.__contains__
    if names:
        shown = listed((f"{n} {pins[n]}" if is_known(n) and n in pins else n for n in names), 6)
        typed = (
            n for n in names if n in knowledge.question.explicit - knowledge.maps.packages and not is_known(n)
        )
        meant = [each for name in typed for each in get_close_matches(name, knowledge.maps.packages, 1, 0.9)]
        yield f"Not tested: {shown}." + (f" Did you mean {joined(meant)}?" if meant else "")


def basis(knowledge: Knowledge, pins: Mapping[str, str]) -> Iterator[str]:
    given = {*pins, *knowledge.question.ranges}
    maps = [each for each in knowledge.maps.all if not given.isdisjoint(each["releases"])]
    if not maps:
        return
    first, python = maps[0], pins.get("python")
    where = "CPU (none on a GPU)" if first["device"] == "cpu" else first["gpu"] or "GPUs"
    yours = f"; yours is {python}" if python and python != first["python"] else ""
    runs = wording.count(first["stacks"], "other stack")
    yield f"Predicted, not run: from {runs} on {where}, with Python {first['python']}{yours}."
    listed_there = (
        name
        for name in pins
        if name in knowledge.maps.packages and knowledge.maps.has_passed(name, pins[name])
    )
    if others := [
        n for n in listed_there if version_key(pins[n]) not in map(version_key, knowledge.maps.releases(n))
    ]:
        yield f"Judged by other patch releases: {evidence.stack({name: pins[name] for name in others})}."


def _of_ranges(found: Answer, names: Sequence[str]) -> str:
    knowledge, ranges = found.knowledge, found.knowledge.question.ranges
    for name in names:
        if not in_range(knowledge, name):
            return f"no run covers {name}{ranges[name]}; {_covered(knowledge, name)}"
    if any(found.works[name] for name in names):
        return f"it depends on the release of {joined(names)}"
    return f"no run shows that any release of {joined(name + ranges[name] for name in names)} works with the rest"


def _covered(knowledge: Knowledge, package: str) -> str:
    releases = knowledge.maps.releases(package)
    return f"the table has {wording.span_text(releases[0], releases[-1])}"


def _expected(found: Answer) -> str:
    text = f"{joined(activities(found.prediction.works))} should work"
    return f"{text}, with {_limits(found.limits)}" if found.limits else text


def _breaks(found: Answer) -> Iterator[str]:
    pins = found.prediction.pins
    if not found.prediction.breaks:
        yield from _ranges_that_fail(found)
    for number, statement in enumerate(_distinct(found.prediction.breaks)[:_MOST_BREAKS]):
        what, reason = evidence.failure(statement, pins), wording.reason_of(statement)
        if number:
            yield f"Also, {what}" + (f": {reason}" if statement["stacks"] else "")
        else:
            yield from [what, *([f"Why: {reason}"] if statement["stacks"] else [])]


def _ranges_that_fail(found: Answer) -> Iterator[str]:
    knowledge, asked = found.knowledge, found.knowledge.question
    names = sorted(asked.explicit & asked.ranges.keys())
    ranges = joined(name + asked.ranges[name] for name in names)
    yield f"no known release of {ranges} works {'with the rest' if asked.versions else 'together'}"
    newest = {name: version for name in names for version in in_range(knowledge, name)[-1:]}
    pins = {**found.prediction.pins, **newest}
    for statement in knowledge.breaks(pins)[:1]:
        reason = f": {wording.reason_of(statement)}" if statement["stacks"] else ""
        yield f"At the newest, {evidence.failure(statement, pins)}{reason}"


def _distinct(breaks: Sequence[Incompatibility]) -> list[Incompatibility]:
    """Without those that only add a further reason for which the same packages fail the same checks.

    Those with the same packages and the same error become one.
    """
    by_error: dict[object, Incompatibility] = {}
    for each in breaks:
        first = by_error.setdefault(key := (*sorted(each["when"]), wording.reason_of(each)), each)
        by_error[key] = {**first, "checks": list(dict.fromkeys(first["checks"] + each["checks"]))}
    kept: list[Incompatibility] = []
    for each in by_error.values():
        alike = [other for other in kept if other["when"].keys() == each["when"].keys()]
        if not any(not other["checks"] or set(each["checks"]) <= set(other["checks"]) for other in alike):
            kept.append(each)
    return kept


def _fine(found: Answer) -> Iterator[str]:
    if works := [part for part in found.prediction.works if part != facts.IMPORTS]:
        on_cpu = "" if any(map(found.knowledge.question.runs_on, found.knowledge.maps.all)) else " on CPU"
        yield f"Likely to work{on_cpu}: {listed(activities(works))}."


def _failed(found: Answer) -> Iterator[str]:
    row = found.verdict.evidence[0].row
    # The run may have had packages that the user did not name, and that failed for reasons of their own.
    unasked = {name for name in facts.named(row) - {*PSEUDO} if not found.knowledge.question.has(name)}
    foreign = {fault.reason for fault in faults(row) if unasked.intersection(fault.blamed)}
    problems = wording.problems(row) if row["lock"] else []
    own = [problem for problem in problems if problem.reason not in foreign]
    for number, problem in enumerate((own or problems)[:_MOST_BREAKS]):
        yield f"Also, {problem.line}" if number else f"Why: {problem.reason}"
    if passed := [facts.Cell.of(result).name for result in facts.with_outcome(row, "pass")]:
        failed = {facts.Cell.of(result).name for result in facts.with_outcome(row, *facts.FAILED)}
        if words := activities(set(passed) - failed - {facts.IMPORTS}):
            yield f"Passed: {listed(words)}."


def _unrun(found: Answer) -> Iterator[str]:
    """Checks that the user's packages call for, and that have nothing to say."""
    if skipped := found.prediction.skipped:
        yield f"Could not be run with these releases on this hardware: {listed(activities(skipped))}."
    if found.verdict.answer == "good":
        ran = {result["check"] for match in found.verdict.evidence[:1] for result in match.row["results"]}
        if others := [p for p in found.prediction.works if p.partition("/")[0] not in {*ran, facts.IMPORTS}]:
            yield f"Not run on this stack, and likely to work: {listed(activities(others))}."


def _open_ends(found: Answer) -> Iterator[str]:
    question, assumed = found.knowledge.question, found.prediction.assumed
    if assumed:
        yield f"Not pinned, so taken at the newest that fits: {evidence.stack(assumed)}."
    if any(found.works.values()):
        pinned = {n: v for n, v in question.versions.items() if n in found.knowledge.maps.packages}
        parts = (
            f"{name} {', '.join(wording.span_text(*span) for span in spans[-2:])}"
            if spans
            else f"no known {name}"
            for name, spans in found.works.items()
            if spans or not _is_beside_the_point(found, name)
        )
        others = evidence.stack(pinned) if len(pinned) < 3 else "your pins"
        yield f"Works{' with ' * bool(pinned)}{others}: {'; '.join(parts)}."
    if found.limits and found.predicted != "good" and not _deciding(found):
        yield f"You did not give these, and their newest releases fail. Keep {_limits(found.limits)}."


def _is_beside_the_point(found: Answer, package: str) -> bool:
    """No release of it works, but only because other packages break."""
    return any(package not in each["when"] for each in found.prediction.breaks)


def _limits(limits: Mapping[str, str]) -> str:
    return joined(name + limit for name, limit in limits.items())


def _deciding(found: Answer) -> dict[str, str]:
    """The limits that alone keep the answer from being likely good."""
    is_open = found.verdict.answer == "unknown" and not found.predicted and found.prediction.outcome == "good"
    return needed_limits(found.limits, found.knowledge) if is_open else {}


def _why_unknown(found: Answer) -> str:
    prediction, knowledge = found.prediction, found.knowledge
    if deciding := _deciding(found):
        return f"{joined(deciding)} decides: the newest fails, and {_limits(found.limits)} should work"
    if found.verdict.doubt not in ("never-run", "unpinned", "differing", "other-fault"):
        return found.summary
    pins = prediction.pins
    for name in prediction.untested:
        if any(name in names for names in prediction.gaps) and (releases := knowledge.maps.releases(name)):
            if between(pins[name], releases[0], releases[-1]):
                run = (row["versions"].get(name) for row in knowledge.tables.rows)
                has_run = series_of(pins[name]) in map(series_of, filter(None, run))
                return f"no stack with {name} {pins[name]} has {'passed' if has_run else 'been run'}"
            return f"no run covers {name} {pins[name]}; {_covered(knowledge, name)}"
    for statement in prediction.doubts:
        return f"one run suggests that {evidence.failure(statement, pins)}"
    for names in prediction.gaps:
        return f"no run shows whether {' works with '.join(f'{name} {pins[name]}' for name in names)}"
    return found.summary


def _of_the_run(found: Answer, today: datetime.date) -> Iterator[str]:
    row, question = found.verdict.evidence[0].row, found.knowledge.question
    unsaid = {n: v for n, v in row["versions"].items() if not question.has(n) and n not in ("cuda", "nccl")}
    if row["lock"]:
        when = f" on {row['date']}" if "date" in row else ""
        ranks = f" on {ranks} rank{'s' * (ranks != '1')}" if (ranks := wording.ranks(row)) else ""
        yield f"It ran{when}{ranks}" + (f", with {evidence.stack(unsaid)}." if unsaid else ".")
    if old := evidence.age(row, today):
        yield old
    if found.verdict.answer == "good":
        notes = [text for text in found.knowledge.tables.caveats(row) if text not in found.warnings]
        yield from (f"Note: {text}" for text in notes[:1])
        if notes[1:]:
            yield f"Add --verbose for {wording.count(len(notes) - 1, 'further note')}."

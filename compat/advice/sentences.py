"""Puts breaks and runs into the sentences and JSON that `check` and `upgrade` share, and that `--verbose` adds."""

import datetime
from collections.abc import Iterator, Mapping

from compat.advice.answer import Answer
from compat.advice.assessment import Break
from compat.advice.matching import Match, named_differences
from compat.advice.tables import Tables
from compat.ordering import ABSENT
from compat.planning.stack import in_order
from compat.rows import facts, wording
from compat.rows.facts import Cell
from compat.rows.schema import Row
from compat.rows.wording import joined, listed
from compat.versions import PSEUDO

_OLD = 30  # days
_MOST_PROBLEMS = 4
_MOST_WARNING_ROWS = 10


def specs_of(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={pins[name]}" for name in in_order(pins)]


def versions_text(versions: Mapping[str, str]) -> str:
    return listed(f"no {name}" if v == ABSENT else f"{name} {v}" for name, v in versions.items())


def _named_versions(row: Row) -> str:
    names = in_order(facts.named(row))
    return versions_text({name: version for name in names if (version := wording.version(row, name))})


def what_fails(found: Break, pins: Mapping[str, str]) -> str:
    """Say "DPO fails with trl 0.24.0 and transformers 5.8.0, unless mergekit is installed"."""
    if not found.known:
        return found.reason
    releases = joined(f"{name} {pins[name]}" for name in found.when if name not in found.missing)
    if not found.checks:
        return f"{releases} do not install together"
    text = wording.fails(found.checks, found.cause) + (f" with {releases}" if releases else "")
    return text + (f", unless {joined(found.missing)} is installed" if found.missing else "")


def what_fails_and_why(found: Break, pins: Mapping[str, str]) -> str:
    return what_fails(found, pins) + (f": {found.reason}" if found.checks else "")


def age_warning(row: Row, today: datetime.date) -> list[str]:
    """Return a sentence if the row's evidence is old, and otherwise none."""
    try:
        days = (today - datetime.date.fromisoformat(row.get("date", "")[:10])).days
    except ValueError:
        return []
    return [f"The evidence is {days} days old."] if days > _OLD else []


def gpu_warnings(row: Row, tables: Tables) -> list[str]:
    """Report the rehearsals that failed on this row's lock, unless the row shows the real thing passing on GPUs."""
    passes = map(Cell.of, facts.with_outcome(row, "pass"))
    proven = {cell.name for cell in passes if row["device"] == "cuda" and cell.ranks * cell.nodes > 1}
    sharing = tables.by_lock.get(row["lock"], [row])
    failed = {Cell.of(result): result for other in sharing for result in facts.failed_rehearsals(other)}
    return wording.rehearsal_warnings(failed[cell] for cell in failed if cell.name not in proven)


def warnings_for(found: Answer) -> list[str]:
    """Report the failed rehearsals of the matching stacks. Without a verdict, each names that stack's packages."""
    question = found.question
    if question.on == "cpu" or question.ranges:
        return []
    warned: dict[str, str] = {}
    for match in found.verdict.matches[:_MOST_WARNING_ROWS]:
        unasked = facts.named(match.row) - {*question.pins, *PSEUDO}
        others = {name: version for name, version in match.row["versions"].items() if name in unasked}
        whose = f"with {versions_text(others)}, " if others and found.verdict.answer == "unknown" else ""
        for text in gpu_warnings(match.row, found.tables):
            warned.setdefault(text, whose + text)
    return list(warned.values())


def details(found: Answer, today: datetime.date) -> Iterator[str]:
    """Yield what `check --verbose` adds: every break, and the runs behind the answer."""
    tables = found.tables
    for each in found.breaks:
        source = "from its metadata"
        if known := each.known:
            stacks = wording.count(len(known["stacks"]), "stack")
            source = f"{stacks} on {wording.device(known)}: {listed(known['stacks'], 2)}"
        yield f"Known break {each.id}: {each.text} ({source})"
        if each.range and "reproduce" in each.range:
            yield f"To reproduce it: {each.range['reproduce']}"
    if found.verdict.matches:
        best, *others = found.verdict.matches
        yield from describe_run(best.row, tables)
        yield from tables.caveats(best.row)
        if not found.row:
            yield from age_warning(best.row, today)
        yield from _differences(best, tables)
        yield from files_of(best.row, tables)
        if others:
            named = (f"{match.row['id']} ({wording.outcome(match.row)})" for match in others)
            yield f"Also matching: {listed(named, 3)}"
    for row in found.repairs:
        yield f"Repair: {wording.outcome(row)} ({row['id']})"
        yield from files_of(row, tables)
    for row in found.nearest:
        unlike = versions_text(named_differences(row, found.question, tables)) or _named_versions(row)
        yield f"Nearest tested: {unlike}: {wording.outcome(row)} ({row['id']})"


def _differences(match: Match, tables: Tables) -> Iterator[str]:
    found = match.differences.items()
    if found and not tables.pins(match.row):
        yield f"The lock could not be read, so these were not compared: {listed(match.differences)}"
        return
    if other := [f"{n} {d.yours or 'any version'} (tested: {d.tested})" for n, d in found if ABSENT not in d]:
        yield f"Yours differ from that lock: {listed(other, 12)}"
    if extra := [name for name, difference in found if difference.tested == ABSENT]:
        yield f"Not in that lock, so not tested: {listed(extra)}"
    if lacked := [f"{name} {d.tested}" for name, d in found if d.yours == ABSENT]:
        yield f"In that stack but not in yours: {listed(lacked)}"


def _problems(row: Row) -> list[wording.Problem]:
    return [] if row["status"] == "good" else wording.problems(row)[:_MOST_PROBLEMS]


def describe_run(row: Row, tables: Tables) -> Iterator[str]:
    yield f"Tested: {_named_versions(row)} ({row['id']})"
    suite = f"suite: {wording.suite(row)}" if row["results"] else ""
    ranks = f"ranks: {wording.ranks(row)}" if wording.ranks(row) else ""
    yield f"Result: {'; '.join(filter(None, [wording.outcome(row), suite, ranks, row.get('date')]))}"
    yield from (problem.line for problem in _problems(row))
    if working := wording.still_works(row):
        yield f"Passed: {working}"
    for reason, checks in wording.skips(row).items():
        yield f"Skipped {checks}: {reason}"
    tables.pins(row)  # refuses a damaged lock


def files_of(row: Row, tables: Tables) -> Iterator[str]:
    """Say where the row's logs and lock are, as far as they are at hand."""
    for problem in _problems(row):
        if log := tables.locate(row, problem.log):
            yield f"Log of {problem.where}: {log}"
    if tables.is_offered(row) and (install := tables.install(row)):
        yield f"Install: {install}"
    elif lock := tables.locate(row, row["lock"]):
        yield f"Lock: {lock}"


def row_document(row: Row, tables: Tables) -> dict[str, object]:
    """Return a row as `--json` shows it."""

    def names(*outcomes: str) -> list[str]:
        return list(dict.fromkeys(Cell.of(result).name for result in facts.with_outcome(row, *outcomes)))

    return {
        **{key: row.get(key) for key in ("id", "versions", "status", "device", "gpu")},
        "suite": wording.suite(row),
        "date": row.get("date"),
        "lock": row["lock"],
        "lock_location": tables.locate(row, row["lock"]),
        "install": tables.install(row) if tables.is_offered(row) else None,
        "passed": names("pass"),
        "failed": names(*facts.FAILED),
        "repair": row.get("repair"),
    }


def unrun_document(versions: Mapping[str, str]) -> dict[str, object]:
    """Return the keys of `row_document` for a stack that was never run."""
    unknown = ("id", "device", "gpu", "suite", "date", "lock", "lock_location", "install", "repair")
    return dict.fromkeys(unknown) | {"versions": versions, "status": "untested", "passed": [], "failed": []}

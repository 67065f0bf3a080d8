"""What a row shows, in the sentences that `check` and `upgrade` share."""

import datetime
from collections.abc import Collection, Iterator, Mapping, Sequence

from compat.advice.assessment import Break
from compat.advice.matching import Match, tested
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.advice.verdict import Verdict
from compat.ordering import ABSENT
from compat.planning.stack import in_order
from compat.rows import facts, wording
from compat.rows.schema import Row
from compat.rows.wording import joined, listed
from compat.versions import PSEUDO

OLD = 30  # days
_MOST_WARNING_ROWS = 10


def specs_of(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={pins[name]}" for name in in_order(pins)]


def cite(found: Break) -> str:
    if not found.known:
        return f"{found.text} (from its metadata)"
    stacks = found.known["stacks"]
    device = "GPU" if found.known["device"] == "cuda" else "CPU"
    return f"{found.text} ({wording.count(len(stacks), 'stack')} on {device}: {listed(stacks, 2)})"


def failure(found: Break, pins: Mapping[str, str]) -> str:
    """ "DPO fails with trl 0.24.0 and transformers 5.8.0, unless mergekit is installed"."""
    if not found.known:
        return found.reason
    missing = [name for name, (first, _) in found.when.items() if first == ABSENT]
    releases = joined(f"{name} {pins[name]}" for name in found.when if name not in missing)
    if not found.checks:
        return f"{releases} do not install together"
    text = wording.fails(found.checks, found.cause) + (f" with {releases}" if releases else "")
    return text + (f", unless {joined(missing)} is installed" if missing else "")


def told(found: Break, pins: Mapping[str, str]) -> str:
    """Return what fails with which releases, and the error."""
    return failure(found, pins) + (f": {found.reason}" if found.checks else "")


def hardware_asked(question: Question) -> str:
    return {"cpu": "CPU", "cuda": "a GPU"}.get(question.on or "", (question.on or "").upper())


def mixed(rows: Sequence[Row], deciding: Collection[str], tables: Tables) -> str:
    """Return how runs of the same releases disagree."""
    bad = next(row for row in rows if row["status"] != "good")
    problem = next((problem.line for problem in wording.problems(bad)), "no reason was recorded")
    good = next((row for row in rows if row["status"] == "good"), None)
    if not good:
        return f"{standing(bad)}: {problem}"
    if wording.hardware(good) != wording.hardware(bad):
        return f"the hardware decides: {standing(good)}, and {standing(bad)} (choose with --on): {problem}"
    names = [name for name in in_order(deciding) if tested(good, name, tables) != tested(bad, name, tables)]
    if names:
        one, other = (stack({name: tested(row, name, tables) for name in names}) for row in (good, bad))
        return f"it depends on {joined(names)}: good with {one}, and {standing(bad)} with {other}: {problem}"
    return f"{good['id']} was {standing(good)}, and {bad['id']} was {bad['status']}: {problem}"


def differences(match: Match, tables: Tables) -> Iterator[str]:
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


def warnings_for(question: Question, verdict: Verdict, tables: Tables) -> list[str]:
    """Return the failed rehearsals of the matching stacks. Without a verdict, each names that stack's packages."""
    warned: dict[str, str] = {}
    for row in [
        match.row
        for match in verdict.evidence[:_MOST_WARNING_ROWS]
        if question.on != "cpu" and not question.ranges
    ]:
        theirs = {
            n: v for n, v in row["versions"].items() if n in facts.named(row) - {*question.pins, *PSEUDO}
        }
        whose = f"with {stack(theirs)}, " if theirs and verdict.answer == "unknown" else ""
        for text in gpu_warnings(row, tables):
            warned.setdefault(text, whose + text)
    return list(warned.values())


def stack(versions: Mapping[str, str]) -> str:
    return listed(f"no {name}" if v == ABSENT else f"{name} {v}" for name, v in versions.items())


def title(row: Row) -> str:
    names = in_order(facts.named(row))
    return stack({name: version for name in names if (version := wording.version(row, name))})


def standing(row: Row) -> str:
    """ "good with torchao==0.15.0 on CPU"."""
    if row["status"] == "unresolvable":
        return "unresolvable"
    return f"{wording.verdict(row)} on {wording.hardware(row)}"


def age(row: Row, today: datetime.date) -> str | None:
    """Said only of old evidence."""
    try:
        days = (today - datetime.date.fromisoformat(row.get("date", "")[:10])).days
    except ValueError:
        return None
    return f"The evidence is {days} days old." if days > OLD else None


def describe(row: Row, tables: Tables) -> Iterator[str]:
    yield f"Tested: {title(row)} ({row['id']})"
    run = [standing(row)]
    if row["results"]:
        run.append(f"suite: {wording.suite(row)}")
    if ranks := wording.ranks(row):
        run.append(f"ranks: {ranks}")
    if "date" in row:
        run.append(row["date"])
    yield f"Result: {'; '.join(run)}"
    for problem in wording.problems(row)[:4] if row["status"] != "good" else ():
        yield problem.line
    if working := wording.still_works(row):
        yield f"Passed: {working}"
    for reason, checks in wording.skips(row).items():
        yield f"Skipped {checks}: {reason}"
    tables.pins(row)  # refuses a damaged lock


def files(row: Row, tables: Tables) -> Iterator[str]:
    """Only those that are at hand."""
    for problem in wording.problems(row)[:4] if row["status"] != "good" else ():
        if log := tables.locate(row, problem.log):
            yield f"Log of {problem.where}: {log}"
    if install := tables.install(row) if tables.is_offered(row) else None:
        yield f"Install: {install}"
    elif lock := tables.locate(row, row["lock"]):
        yield f"Lock: {lock}"


def gpu_warnings(row: Row, tables: Tables) -> list[str]:
    """The rehearsals that failed on this row's lock, unless the row shows the real thing passing on GPUs."""
    proven = {
        facts.Cell.of(r).name for r in facts.with_outcome(row, "pass") if r["ranks"] * r.get("nodes", 1) > 1
    }
    sharing = tables.by_lock[row["lock"]] if row["lock"] else [row]
    failed = (result for other in sharing for result in facts.failed_rehearsals(other))
    unproven = {
        facts.Cell.of(r): r for r in failed if row["device"] == "cpu" or facts.Cell.of(r).name not in proven
    }
    return wording.rehearsal_warnings(unproven.values())


def summary(row: Row, tables: Tables) -> dict[str, object]:
    """For JSON."""
    return {
        "id": row["id"],
        "versions": row["versions"],
        "status": row["status"],
        "device": row["device"],
        "gpu": row.get("gpu"),
        "suite": wording.suite(row),
        "date": row.get("date"),
        "lock": row["lock"],
        "lock_location": tables.locate(row, row["lock"]),
        "install": tables.install(row) if tables.is_offered(row) else None,
        "passed": _names(row, "pass"),
        "failed": _names(row, *facts.FAILED),
        "repair": row.get("repair"),
    }


def predicted_summary(versions: Mapping[str, str]) -> dict[str, object]:
    """With the keys of `summary`, for a stack that was never run."""
    unknown = dict.fromkeys(
        ("id", "device", "gpu", "suite", "date", "lock", "lock_location", "install", "repair")
    )
    return {**unknown, "versions": dict(versions), "status": "untested", "passed": [], "failed": []}


def _names(row: Row, *outcomes: str) -> list[str]:
    return list(dict.fromkeys(facts.Cell.of(result).name for result in facts.with_outcome(row, *outcomes)))

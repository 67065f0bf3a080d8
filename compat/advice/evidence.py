"""What a row shows, in the sentences that `check` and `upgrade` share."""

import datetime
from collections.abc import Collection, Iterable, Iterator, Mapping

from compat.advice.tables import Tables
from compat.ordering import ABSENT
from compat.planning.stack import in_order
from compat.rows import facts, wording
from compat.rows.schema import Incompatibility, Row
from compat.table.faults import CONFLICT

OLD = 30  # days


def listed(items: Iterable[str], most: int = 8) -> str:
    every = list(items)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if every[most:] else "")


def joined(items: Iterable[str], most: int = 6) -> str:
    """ "SFT, DPO and GRPO"."""
    every = list(items)
    return (
        listed(every, most)
        if every[most:]
        else " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))
    )


def specs_of(pins: Mapping[str, str]) -> list[str]:
    return [f"{name}=={pins[name]}" for name in in_order(pins)]


def cite(statement: Incompatibility) -> str:
    stacks = statement["stacks"]
    examples = ", ".join(stacks[:2]) + (", …" if stacks[2:] else "")
    device = "GPU" if statement["device"] == "cuda" else "CPU"
    runs = f"{wording.count(len(stacks), 'stack')} on {device}: {examples}" if stacks else "from its metadata"
    return f"{statement['text']} ({runs})"


def failure(statement: Incompatibility, pins: Mapping[str, str]) -> str:
    """ "resuming a checkpoint fails with transformers 4.52.4 and torch 2.5.1"."""
    if not statement["stacks"]:
        return statement["text"]
    theirs = (name for name in statement["when"] if name in pins or statement["when"][name][0] == ABSENT)
    releases = joined(stack({name: pins.get(name, ABSENT)}) for name in theirs)
    if not statement.get("checks"):
        return (
            f"{releases} do not install together"
            if statement["cause"] == CONFLICT
            else f"it fails with {releases}"
        )
    return f"{fails(statement['checks'])} with {releases}"


def fails(parts: Collection[str]) -> str:
    words = wording.activities(parts)
    return f"{joined(words, 3)} fail{'' if words[1:] else 's'}"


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
    sharing = [
        other for other in tables.rows if other is row or (row["lock"] and other["lock"] == row["lock"])
    ]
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

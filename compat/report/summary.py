"""What changed, as a CI job summary and as JSON. Both are read away from the folder: no links."""

from collections.abc import Iterator, Sequence

from compat.planning.stack import in_order
from compat.report.text import escaped, shorten
from compat.rows import facts, wording
from compat.rows.changes import Changes, Move, RowChange

# GitHub drops a step's summary that is over 1 MiB. Six sections stay well under that.
_SECTION_BYTES = 96_000
_MOST_MOVES = 25
_MOST_PROBLEMS = 5
_LONGEST_LINE = 1000


def as_markdown(changes: Changes) -> str:
    sections = {
        "Went from good to bad": [change for change in changes.regressions if change.was == "good"],
        "Fail more than before": [change for change in changes.regressions if change.was != "good"],
        "Newly broken": [change for change in changes.newly_broken if not change.regression],
        "Newly recommended": changes.recommended,
        "Newly good": changes.newly_good,
        "Good before, untested now": changes.lost,
    }
    blocks = [_section(title, listed) for title, listed in sections.items() if listed]
    return "\n\n".join(["## What changed", *(blocks or ["No verdict changed."])]) + "\n"


def as_document(changes: Changes) -> dict[str, list[dict[str, object]]]:
    """Return the changes for `--json`, with nothing cut short."""
    kinds = ("newly_good", "newly_broken", "regressions", "recommended", "lost")
    return {kind: [_entry(change) for change in getattr(changes, kind)] for kind in kinds}


def _section(title: str, changes: Sequence[RowChange]) -> str:
    items: list[str] = []
    room = _SECTION_BYTES
    for change in changes:
        first, *rest = (escaped(shorten(line, _LONGEST_LINE)) for line in _lines(change))
        item = "\n  - ".join([f"- **{first.strip()}**", *rest])
        room -= len(item.encode())
        if room < 0:
            items.append(f"- and {len(changes) - len(items):,} more: see table.md")
            break
        items.append(item)
    return f"### {title} ({len(changes):,})\n\n" + "\n".join(items)


def _lines(change: RowChange) -> Iterator[str]:
    row = change.row
    yield f"{row['id']}: {wording.verdict(row)} on {wording.hardware(row)}"
    stack = wording.stack(row, in_order(facts.named(row)))
    yield f"{'Was ' + change.was if change.was else 'New'}. Stack: {stack}. Suite: {wording.suite(row)}."
    yield from (f"Why: {problem.line}" for problem in wording.problems(row)[:_MOST_PROBLEMS])
    if change.regression and change.regression.checks:
        yield f"Newly failing: {', '.join(change.regression.checks)}"
    if working := wording.still_works(row):
        yield f"Passed: {working}"
    if change.culprits:
        yield f"Culprit: {_moves(change.culprits)}"
    if change.repair:
        yield f"Repair: {wording.verdict(change.repair)}"
    yield from (f"Note: {caveat}" for caveat in wording.caveats(row)[:_MOST_PROBLEMS])
    if (baseline := change.baseline) is None:
        return
    if change.moved:
        is_its_own = facts.identity(baseline) == facts.identity(row)
        since = "" if is_its_own else f" from the nearest good stack, {baseline['id']}"
        yield f"Pins that moved{since}: {_moves(change.moved)}"
    elif row["lock"] and baseline["lock"] == row["lock"]:
        yield "No pin moved: the lock is the same."


def _moves(moves: Sequence[Move]) -> str:
    listed = [f"{move.package} {move.before or 'absent'} → {move.after or 'absent'}" for move in moves]
    more = f", and {len(listed) - _MOST_MOVES} more" if len(listed) > _MOST_MOVES else ""
    return ", ".join(listed[:_MOST_MOVES]) + more


def _entry(change: RowChange) -> dict[str, object]:
    row, repair = change.row, change.repair
    return {
        "id": row["id"],
        "versions": row["versions"],
        "status": row["status"],
        "was": change.was,
        "device": row["device"],
        "hardware": wording.hardware(row),
        "suite": wording.suite(row),
        "reasons": [problem.line for problem in wording.problems(row)],
        "checks": list(change.regression.checks) if change.regression else [],
        "compared_with": change.baseline["id"] if change.baseline else None,
        "moved": [_move(move) for move in change.moved],
        "culprits": [_move(move) for move in change.culprits],
        "repair": repair and {"id": repair["id"], "pins": repair["repair"]["pins"]},
    }


def _move(move: Move) -> dict[str, str | None]:
    return {"package": move.package, "from": move.before, "to": move.after}

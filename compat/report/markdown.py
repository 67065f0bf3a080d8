"""table.md: the answer first, then what is good, what is broken and what was not tested."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from compat.planning.stack import in_order
from compat.report.known_breaks import break_blocks, coverage_blocks
from compat.report.recommended import markdown_blocks
from compat.report.text import escaped, fenced, link, shorten
from compat.rows import facts, layout, wording
from compat.rows.schema import Result, Row, Table
from compat.rows.wording import count

LOCK_ARCHIVE = "locks.tar.xz"  # has every lock of a compact folder, for those without compat
_MOST_COLUMNS = 9
_MOST_ROWS = 200  # of a survey. GitHub does not show a much longer file
_LONGEST_REASON = 500
_SECTIONS = {
    "Good": ("good",),
    "Broken": ("broken", "flaky", "unresolvable"),
    "Untested": ("untested",),
}
_LEGEND = (
    "A result holds for its lock, on the hardware and at the ranks shown: a pass on CPU says nothing about "
    "GPUs. ×2 is two ranks, and 2×8 is two nodes of eight. ↺ marks a result that was reused from another stack: "
    "the check loaded no package that differs between the two."
)
_LINKS = " Checks link to their logs. [index.html](index.html) has search and charts."


def as_markdown(table: Table, *, has_files: bool = True) -> str:
    """Without `has_files`, the locks are not beside it to be linked to."""
    return "\n\n".join(_blocks(table, has_files)) + "\n"


def _blocks(table: Table, has_files: bool) -> Iterator[str]:
    rows = table["rows"]
    yield "# Compatibility table"
    if not rows:
        yield "No stacks yet. `compat run` adds them."
        return
    yield escaped(wording.scope(rows))
    yield f"{count(len(rows), 'row')}: {wording.tally(rows)}."
    results = [result for row in rows for result in row["results"]]
    if earlier := sum(bool(result.get("earlier_version")) for result in results):
        yield (
            f"{earlier:,} of the {count(len(results), 'result')} are from an earlier version of their check. "
            "They count for the parts that they ran."
        )
    yield from markdown_blocks(rows)
    yield from _headlines(rows, has_files)
    surveys = [each for each in table.get("maps", ()) if each["surveyed"]]
    yield from break_blocks(table.get("incompatibilities", []))
    yield from coverage_blocks(surveys)
    if surveys and len(rows) > _MOST_ROWS:
        yield "The stacks are too many to list here. `compat check` and index.html answer for any of them."
        return
    families = layout.arranged(rows)
    yield _LEGEND + (_LINKS if has_files else "")
    for title, statuses in _SECTIONS.items():
        groups: dict[tuple[bool, bool, str, str], list[Row]] = defaultdict(list)
        for family in families:
            if (row := family[0])["status"] in statuses:
                suite = wording.suite(row)
                groups[suite == "imports only", row["device"] == "cpu", wording.hardware(row), suite] += (
                    family
                )
        if groups:
            yield f"## {title}"
        for (*_, hardware, suite), members in sorted(groups.items()):
            yield f"### {escaped(hardware)}: {escaped(suite)}"
            yield from _group(members, has_files)


def _headlines(rows: Sequence[Row], has_files: bool) -> Iterator[str]:
    yield "## Newest known-good"
    best = layout.headlines(rows)
    for row in best:
        yield f"### {escaped(wording.hardware(row))}: {escaped(wording.verdict(row))}"
        yield f"**{escaped(wording.stack(row, in_order(row['versions'])))}**"
        points = [
            f"Passed{' on ' + row['date'] if 'date' in row else ''}: {wording.passed(row)}",
            *(f"Skipped {places}: {reason}" for reason, places in wording.skips(row).items()),
            *(f"Note: {caveat}" for caveat in wording.caveats(row)),
        ]
        yield "\n".join(f"- {escaped(point)}" for point in points)
        if install := row.get("install"):
            python = f", with Python {row['versions']['python']}" if "python" in row["versions"] else ""
            unpack = shlex.join(["tar", "-xf", LOCK_ARCHIVE, row["lock"] or ""])
            yield f"Install it from this folder{escaped(python)}:"
            yield fenced(install if has_files else f"{unpack} && {install}")
        if image := row.get("image"):
            yield fenced(shlex.join(["docker", "pull", image]))
    if not best:
        yield "No stack is known to be good."
    elif all(row["device"] == "cpu" for row in best):
        yield "No stack here is known to be good on a GPU."


def _group(rows: list[Row], has_files: bool) -> Iterator[str]:
    shared, packages, others = layout.split_columns(rows, _MOST_COLUMNS)
    if len(shared) + len(packages) <= _MOST_COLUMNS and len(rows) < 10:
        shared, packages = [], in_order([*shared, *packages])
    if shared:
        yield f"Each has {escaped(wording.stack(rows[0], shared))}."
    footnotes: dict[str, int] = {}
    cells = [
        [
            escaped(f"{'↳ ' if 'repair' in row else ''}{wording.verdict(row)}"),
            *(escaped(wording.version(row, name)) for name in packages),
            escaped(wording.short_hardware(row)),
            wording.ranks(row),
            escaped(row.get("date", "")),
            *([link("lock", row["lock"]) if row["lock"] else ""] if has_files else []),
            "<br>".join(_details(row, others, footnotes, has_files)),
        ]
        for row in rows
    ]
    yield _pipe_table(
        ["Status", *map(escaped, packages), "Hardware", "Ranks", "Date", *["Lock"] * has_files, "Details"],
        cells,
    )
    if footnotes:
        yield "\n".join(f"- Skip {number}: {escaped(reason)}" for reason, number in footnotes.items())


def _details(row: Row, others: list[str], footnotes: dict[str, int], has_files: bool) -> Iterator[str]:
    """The lines of the last cell. Reasons for skips repeat on most rows, so they become footnotes."""
    for problem in wording.problems(row):
        where = f"**{escaped(problem.where)}**: " if problem.where else ""
        log = f" ({link('log', problem.log)})" if problem.log else ""
        yield f"{where}{escaped(shorten(problem.reason, _LONGEST_REASON))}{log}"
    reused = [result for result in facts.with_outcome(row, *facts.FAILED) if result["evidence"] == "reused"]
    for label, results in (("Passed", facts.with_outcome(row, "pass")), ("Failure reused", reused)):
        if listed := [_results(members) for _, members in wording.grouped(results)]:
            yield f"{label}: {', '.join(listed)}"
    if skipped := wording.skips(row):
        yield "Skipped: " + ", ".join(
            f"{escaped(places)} (skip {footnotes.setdefault(reason, len(footnotes) + 1)})"
            for reason, places in skipped.items()
        )
    yield from map(escaped, wording.caveats(row))
    for older in facts.earlier_locks(row):
        said = wording.passed(older) if older["status"] == "good" else older.get("reason") or ""
        lock = link("lock", older["lock"] if has_files else None)
        yield f"An earlier {lock} is {older['status']}: {escaped(shorten(said, _LONGEST_REASON))}"
    if also := wording.stack(row, others):
        yield f"Also: {escaped(also)}"
    if image := row.get("image"):
        yield f"Image: {escaped(image)}"
    as_of = f", as of {escaped(row['as_of'])}" if "as_of" in row else ""
    yield f"<sub>{escaped(row['id'])}{as_of}</sub>"


def _results(parts: Sequence[Result]) -> str:
    """Parts share a process, and so a log."""
    text = link(escaped(wording.places(parts)), parts[0]["log"])
    return text + " ↺" * any(result["evidence"] == "reused" for result in parts)


def _pipe_table(headers: list[str], cells: list[list[str]]) -> str:
    """The last column is left ragged: padding it would rewrite every line whenever one reason changes."""
    # Without disable_numparse, torch 2.10 becomes 2.1.
    aligned = tabulate([row[:-1] for row in cells], headers[:-1], tablefmt="github", disable_numparse=True)
    last = [headers[-1], "---", *(row[-1] for row in cells)]
    return "\n".join(f"{line} {cell} |" for line, cell in zip(aligned.split("\n"), last, strict=True))

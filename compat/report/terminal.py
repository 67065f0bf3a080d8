"""The table that ends a run, as plain text."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from compat.planning.stack import in_order
from compat.report.text import plain, shorten
from compat.rows import facts, layout, wording
from compat.rows.schema import Row
from compat.rows.wording import count

WIDTH = 100
_MOST_ROWS, _MOST_REASONS = 60, 5
_MOST_COLUMNS = 8
_LONGEST_CELL = 20
_LONGEST_REASON = 400


def as_text(rows: Sequence[Row], folder: Path | None = None, *, verbose: bool = False) -> str:
    """Return the text. Given the output `folder` as the user named it, its commands run from where the user is."""
    if not rows:
        return "No stacks."
    ordered = [row for family in layout.arranged(rows) for row in family]
    blocks = [
        _wrapped(f"{count(len(rows), 'row')}: {wording.tally(rows)}."),
        *(_headline(row, folder) for row in layout.headlines(rows)),
    ]
    if verbose or len(rows) <= _MOST_ROWS:
        blocks += [_overview(ordered), _explanations(ordered, verbose)]
    else:
        blocks += [_commonest(rows)]
    return "\n\n".join(block for block in blocks if block)


def _commonest(rows: Sequence[Row]) -> str:
    reasons = Counter(problem.reason for row in rows for problem in wording.problems(row))
    lines = [
        shorten(plain(f"{count(number, 'row')}: {reason}"), WIDTH)
        for reason, number in reasons.most_common(_MOST_REASONS)
    ]
    return "\n".join([*lines, "Add --verbose to list every row."])


def _overview(rows: list[Row]) -> str:
    """Tabulate the rows, with as many of the packages that tell them apart as fit the width."""
    for limit in range(_MOST_COLUMNS, -1, -1):
        shared, packages, others = layout.split_columns(rows, limit)
        columns = _columns(rows, packages)
        if sum(max(len(column[0]) + 2, *map(len, column)) + 2 for column in columns) - 2 <= WIDTH:
            break
    headers, *cells = zip(*columns, strict=True)
    lines = [tabulate(cells, headers, disable_numparse=True)]
    if shared:
        lines.append(_wrapped(f"With {wording.stack(rows[0], shared)}."))
    if others:
        lines.append(_wrapped(f"They also differ in {', '.join(others)}: see table.md."))
    return "\n".join(lines)


def _columns(rows: list[Row], packages: list[str]) -> list[list[str]]:
    """Return each column as its heading and then its cells."""
    columns = [
        ["#", *map(str, range(1, len(rows) + 1))],
        ["status", *("good (imports only)" if facts.imports_only(row) else row["status"] for row in rows)],
        ["on", *map(wording.short_hardware, rows)],
        *([name, *(wording.version(row, name) for row in rows)] for name in packages),
        ["ranks", *map(wording.ranks, rows)],
    ]
    dates = [row.get("as_of", "") for row in rows]
    if len(set(dates)) > 1:  # it may be all that tells two rows apart
        columns.append(["as of", *dates])
    return [[shorten(plain(cell), _LONGEST_CELL) or "-" for cell in column] for column in columns]


def _explanations(rows: list[Row], verbose: bool) -> str:
    """List each remark once with the numbers of its rows, so that one fault in twenty stacks is read once."""
    numbers: dict[str, list[str]] = {}
    extras = {tuple(row.get("extra", ())) for row in rows if "repair" not in row}
    remarks = [_remarks(row, differ_in_extra=len(extras) > 1) for row in rows]
    for said in (remarks, map(_notes, rows) if verbose else ()):
        for number, lines_of_row in enumerate(said, 1):
            for line in lines_of_row:
                numbers.setdefault(line, []).append(f"#{number}")
    lines = [
        f"{'all' if len(where) == len(rows) > 1 else ' '.join(where)}  {shorten(plain(line), _LONGEST_REASON)}"
        for line, where in numbers.items()
    ]
    if hidden := {line for row in rows for line in _notes(row)} - numbers.keys():
        lines.append(
            f"Add --verbose for {count(len(hidden), 'note')} on how these stacks behave and what was skipped."
        )
    return "\n".join(lines)


def _remarks(row: Row, *, differ_in_extra: bool) -> Iterator[str]:
    if facts.lacks_parts(row) and row["status"] == "good":
        yield f"only some parts were asked for: passed {wording.passed(row)}"
    if "repair" in row:
        yield f"repair: {wording.verdict(row)}"
    elif differ_in_extra and row.get("extra"):
        yield f"with {', '.join(row['extra'])}"
    yield from (problem.line for problem in wording.problems(row))
    if working := wording.still_works(row):
        yield f"passed {working}"
    yield from (line for line in wording.caveats(row) if line not in wording.behaviour(row))


def _notes(row: Row) -> Iterator[str]:
    yield from wording.behaviour(row)
    yield from (f"skipped {places}: {reason}" for reason, places in wording.skips(row).items())


def _headline(row: Row, folder: Path | None) -> str:
    stack = wording.stack(row, in_order(facts.named(row)))
    lines = [_wrapped(f"Newest {wording.outcome(row)}: {stack}")]
    if row.get("is_earlier_lock"):  # it has no line in the table above
        lines += [f"  {shorten(plain(caveat), _LONGEST_REASON)}" for caveat in wording.caveats(row)]
    install, lock = row.get("install"), row["lock"]
    if install and lock and folder:
        lines.append(f"  {plain(install.replace(lock, shlex.quote(str(folder / lock))))}")
    elif install:
        lines.append(f"  {plain(install)}   # in the output folder")
    return "\n".join(lines)


def _wrapped(text: str) -> str:
    return textwrap.fill(plain(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)

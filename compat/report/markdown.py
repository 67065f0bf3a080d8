"""table.md: the answer first, then what is good, what is broken and what was not tested."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from compat.model.errors import SILENT
from compat.model.maps import letters_of
from compat.ordering import ABSENT, version_key
from compat.planning.stack import in_order
from compat.report.recommended import markdown_blocks
from compat.report.text import escaped, fenced, link, shorten
from compat.rows import facts, layout, wording
from compat.rows.schema import Incompatibility, Map, MappedPair, Result, Row, Table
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

_LONGEST_ERROR = 200  # of a known break


def as_markdown(table: Table, *, has_files: bool = True) -> str:
    """Return the file. Without `has_files`, the locks and logs are not beside it to be linked to."""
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
    yield from _known_breaks(table.get("incompatibilities", []))
    yield from _surveys(surveys)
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
                order = suite == "imports only", row["device"] == "cpu", wording.hardware(row), suite
                groups[order] += family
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
    last = ["Lock", "Details"] if has_files else ["Details"]
    yield _pipe_table(["Status", *map(escaped, packages), "Hardware", "Ranks", "Date", *last], cells)
    if footnotes:
        yield "\n".join(f"- Skip {number}: {escaped(reason)}" for reason, number in footnotes.items())


def _details(row: Row, others: list[str], footnotes: dict[str, int], has_files: bool) -> Iterator[str]:
    """Yield the lines of the last cell. Reasons for skips repeat on most rows, so they become footnotes."""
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
    """Name the parts of one check, with a link to the log that they share."""
    text = link(escaped(wording.places(parts)), parts[0]["log"])
    return f"{text} ↺" if any(result["evidence"] == "reused" for result in parts) else text


def _pipe_table(headers: list[str], cells: list[list[str]]) -> str:
    """Align all columns but the last: padding that would rewrite every line whenever one reason changes."""
    # Without disable_numparse, torch 2.10 becomes 2.1.
    aligned = tabulate([row[:-1] for row in cells], headers[:-1], tablefmt="github", disable_numparse=True)
    last = [headers[-1], "---", *(row[-1] for row in cells)]
    return "\n".join(f"{line} {cell} |" for line, cell in zip(aligned.split("\n"), last, strict=True))


def _known_breaks(breaks: Sequence[Incompatibility]) -> Iterator[str]:
    if not breaks:
        return
    yield "## Known breaks"
    yield (
        "Each is one error. Its ranges hold every run that gave that error, and no run that passed. Between those runs "
        'it is a prediction, and so is "Works with". What a package declares that it requires is left out.'
    )
    groups = defaultdict(list)
    for known in sorted(
        breaks, key=lambda each: [version_key(ends[1]) for ends in each["when"].values()], reverse=True
    ):
        present = tuple(in_order(name for name, (first, _) in known["when"].items() if first != ABSENT))
        groups[() if known["cause"] == SILENT else present or ("any stack",)].append(known)
    order = in_order({name for names in groups for name in names})
    for names in sorted(groups, key=lambda names: list(map(order.index, names))):
        yield f"### {escaped(' and '.join(names)) if names else 'Wrong results, with no error'}"
        yield "\n".join(line for known in groups[names] for line in _known_break(known))


def _known_break(known: Incompatibility) -> Iterator[str]:
    runs = f"{count(len(known['stacks']), 'stack')} on {wording.card(known)}"
    doubt = ", so the packages are a guess" if known["is_guess"] else ""
    name, reason = escaped(known["id"]), escaped(shorten(known["reason"], _LONGEST_ERROR))
    yield f'- <a id="{name}"></a>**{reason}** ({name}; {escaped(runs)}{doubt})'
    for each in (known, *known["also"]):
        text = f"{wording.releases_text(each['when'])}: {wording.fails(each['checks'], known['cause'])}."
        if works := wording.works_with(each):
            text += f" Works with {works}."
        yield f"  - {escaped(text)}"
    if "reproduce" in known and "`" not in known["reproduce"] and known["reproduce"].isprintable():
        yield f"  - `{known['reproduce']}`"


def _surveys(surveys: Sequence[Map]) -> Iterator[str]:
    for found in surveys:
        yield f"## How much is mapped on {escaped(wording.card(found))}"
        yield f"From {count(found['stacks'], 'stack')}. The figures count pairs of releases."
        lines = [_coverage(found, pair) for pair in found["pairs"] if pair["layers"]]
        yield tabulate(
            lines, ["Releases", "With", "Run", "Work", "Fail", "Unknown"], "github", disable_numparse=True
        )


def _coverage(found: Map, pair: MappedPair) -> list[str]:
    counts = Counter("".join(letters_of(pair["layers"])))
    pairs = zip(*("".join(layer["grid"]) for layer in pair["layers"]), strict=True)
    counts["run"] = sum("G" in letters or "B" in letters for letters in pairs)
    releases = [found["releases"][name] for name in pair["packages"]]
    spans = (
        f"{name} {wording.span_text(each[0], each[-1])}"
        for name, each in zip(pair["packages"], releases, strict=True)
    )
    return [*map(escaped, spans), *(f"{counts[key]:,}" for key in ("run", "g", "b", "."))]

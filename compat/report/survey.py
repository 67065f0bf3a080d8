"""The part of table.md that tells where a frontier's pairs stop working together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from compat.ordering import ABSENT, version_key
from compat.planning.stack import in_order
from compat.report.text import escaped, shorten
from compat.rows import wording
from compat.rows.schema import Incompatibility, Map, MappedPair, Row
from compat.table.faults import error_of

_LONGEST_REASON = 200


def is_on_map(row: Row, found: Map) -> bool:
    is_usual = row.get("axes", {}).get("nccl", "default") == "default"
    python = row["versions"].get("python") or row.get("axes", {}).get("python")
    return is_usual and (python, row["device"], row.get("gpu")) == (
        found["python"],
        found["device"],
        found["gpu"],
    )


def survey_blocks(surveys: Sequence[Map], boundaries: Sequence[Incompatibility]) -> Iterator[str]:
    if not surveys:
        return
    yield "## Where releases stop working together"
    yield (
        "Each line was found by running stacks on both sides of a boundary. It is taken to hold for the releases that "
        "are further apart too, so most of each range is a prediction. There a run may stop earlier, with "
        "another error. What a package declares that it requires is left out."
    )
    groups = defaultdict(list)
    for statement in boundaries:
        present = [name for name, span in statement["when"].items() if span[0] != ABSENT]
        mapped = [name for name in present if any(name in each["releases"] for each in surveys)]
        groups[tuple(in_order(mapped))].append(statement)
    for names in sorted(
        groups,
        key=lambda names: (
            len(names) != 2,
            [in_order(surveys[0]["releases"].keys() | {*names}).index(n) for n in names],
        ),
    ):
        yield f"### {escaped(' and '.join(names))}"
        yield _boundaries(names, groups[names])
    for found in surveys:
        where = "CPU" if found["device"] == "cpu" else found["gpu"] or "GPU"
        yield f"## How much is mapped, on {escaped(where)} with Python {escaped(found['python'])}"
        yield f"From {wording.count(found['stacks'], 'stack')}. The figures count pairs of releases."
        lines = [_coverage(found, pair) for pair in found["pairs"]]
        yield tabulate(
            lines, ["Releases", "With", "Run", "Work", "Fail", "Unknown"], "github", disable_numparse=True
        )


def _boundaries(names: Sequence[str], statements: Sequence[Incompatibility]) -> str:
    lines = [
        f"| {' | '.join(map(escaped, names))} | Fails | Error | Works with |",
        "|---" * (len(names) + 3) + "|",
    ]
    alike = defaultdict(list)  # one error often takes several ranges, and they share a line
    for each in sorted(
        statements, key=lambda each: [version_key(v) for n in names for v in each["when"][n]], reverse=True
    ):
        others = {name: span for name, span in each["when"].items() if name not in names}
        condition = f" (only {wording.releases_text(others).removeprefix('any stack ')})" if others else ""
        fails = (", ".join(wording.activities(each.get("checks", ()))) or "installing") + condition
        alike[fails, error_of(each.get("reason", ""))].append(each)
    for (fails, _), group in alike.items():
        cells = [
            *([wording.span_text(*each["when"][name]) for each in group] for name in names),
            [fails],
            [shorten(group[0].get("reason", ""), _LONGEST_REASON)],
            list(dict.fromkeys(each["fix"] or "none was found" for each in group)),
        ]
        lines.append(f"| {' | '.join('<br>'.join(map(escaped, cell)) for cell in cells)} |")
    return "\n".join(lines)


def _coverage(found: Map, pair: MappedPair) -> list[str]:
    counts: Counter[str] = Counter()
    for lines in zip(*(layer["grid"] for layer in pair["layers"]), strict=True):
        for letters in map("".join, zip(*lines, strict=True)):
            counts["run"] += "G" in letters or "B" in letters
            counts[next((letter for letter in "b.g" if letter in letters.lower()), ".")] += 1
    releases = [found["releases"][name] for name in pair["packages"]]
    spans = (
        f"{name} {wording.span_text(each[0], each[-1])}"
        for name, each in zip(pair["packages"], releases, strict=True)
    )
    return [*map(escaped, spans), *(f"{counts[key]:,}" for key in ("run", "g", "b", "."))]

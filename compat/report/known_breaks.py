"""The part of table.md that lists the known breaks, and says how much of a survey is mapped."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from compat.model.errors import SILENT
from compat.model.maps import letters_of
from compat.ordering import ABSENT, version_key
from compat.planning.stack import in_order
from compat.report.text import escaped, shorten
from compat.rows import wording
from compat.rows.schema import Incompatibility, Map, MappedPair

_LONGEST_REASON = 200


def break_blocks(breaks: Sequence[Incompatibility]) -> Iterator[str]:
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
        yield "\n".join(line for known in groups[names] for line in _item(known))


def _item(known: Incompatibility) -> Iterator[str]:
    where = "CPU" if known["device"] == "cpu" else known["gpu"] or "a GPU"
    runs = f"{wording.count(len(known['stacks']), 'stack')} on {where}"
    doubt = ", so the packages are a guess" if known["is_guess"] else ""
    name, reason = escaped(known["id"]), escaped(shorten(known["reason"], _LONGEST_REASON))
    yield f'- <a id="{name}"></a>**{reason}** ({name}; {escaped(runs)}{doubt})'
    for each in (known, *known["also"]):
        text = f"{wording.releases_text(each['when'])}: {wording.fails(each['checks'], known['cause'])}."
        if works := wording.works_with(each):
            text += f" Works with {works}."
        yield f"  - {escaped(text)}"
    if "reproduce" in known and "`" not in known["reproduce"] and known["reproduce"].isprintable():
        yield f"  - `{known['reproduce']}`"


def coverage_blocks(surveys: Sequence[Map]) -> Iterator[str]:
    for found in surveys:
        where = "CPU" if found["device"] == "cpu" else found["gpu"] or "GPU"
        yield f"## How much is mapped on {escaped(where)}"
        yield f"From {wording.count(found['stacks'], 'stack')}. The figures count pairs of releases."
        lines = [_coverage(found, pair) for pair in found["pairs"] if pair["layers"]]
        yield tabulate(
            lines, ["Releases", "With", "Run", "Work", "Fail", "Unknown"], "github", disable_numparse=True
        )


def _coverage(found: Map, pair: MappedPair) -> list[str]:
    counts = Counter("".join(letters_of(pair["layers"])))
    spots = zip(*("".join(layer["grid"]) for layer in pair["layers"]), strict=True)
    counts["run"] = sum("G" in letters or "B" in letters for letters in spots)
    releases = [found["releases"][name] for name in pair["packages"]]
    spans = (
        f"{name} {wording.span_text(each[0], each[-1])}"
        for name, each in zip(pair["packages"], releases, strict=True)
    )
    return [*map(escaped, spans), *(f"{counts[key]:,}" for key in ("run", "g", "b", "."))]

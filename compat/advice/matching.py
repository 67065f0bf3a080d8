"""Which rows are runs of the stack that was asked about, and which are near it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from compat.advice.question import Question
from compat.advice.tables import BUILD, Tables
from compat.ordering import ABSENT, admits, same, version_key
from compat.planning.stack import in_order
from compat.rows import facts
from compat.rows.schema import Row
from compat.versions import PSEUDO, cuda_of_build


class VersionDifference(NamedTuple):
    yours: str  # a version, a range or `ABSENT`
    tested: str


@dataclass(frozen=True)
class Match:
    """A row that has the user's releases of every package that stacks name."""

    row: Row
    differences: Mapping[str, VersionDifference]  # in the other packages
    differing: Collection[str]  # those that its checks loaded, which make it a run of another stack


def matches(question: Question, tables: Tables, deciding: Collection[str]) -> Iterator[Match]:
    """Return the rows of any hardware. The `deciding` packages are known to matter, whether or not a row says so."""
    given = {**question.ranges, **question.pins}
    strict = [name for name in given if name in question.explicit or name in tables.named]
    for row in tables.rows:
        versions = row["versions"]
        if any(name in versions and not satisfied(question, name, versions[name]) for name in strict):
            continue
        if row["lock"] is None:
            named = facts.named_versions(row)
            is_about = any(map(question.has, named.keys() - {*PSEUDO}))
            if is_about and all(satisfied(question, *release) for release in named.items()):
                yield Match(row, {}, ())
            continue
        is_about = any(map(question.has, {*question.explicit, *versions} - {*PSEUDO}))
        # Stacks name the main packages, so a row that does not name one of those need not have its lock read.
        if not is_about or any(
            name in tables.main and question.has(name) and name not in versions for name in strict
        ):
            continue
        found = {name: tested(row, name, tables) for name in given if name != "python" or name in versions}
        differences = {
            n: VersionDifference(given[n], v) for n, v in found.items() if not satisfied(question, n, v)
        }
        if differences.keys() & {*question.explicit, *PSEUDO} or not has_build(row, question.build, tables):
            continue
        is_untraced = "used" in row and row["used"] is None
        loaded = {*facts.used_packages(row), *deciding, *(() if "used" in row else tables.named)}
        differing = [
            name
            for name, (_, version) in differences.items()
            if (name in tables.named if version == ABSENT else is_untraced or name in loaded)
        ]
        lacked = {name: VersionDifference(ABSENT, v) for name, v in versions.items() if question.lacks(name)}
        yield Match(row, differences | lacked, differing)


def satisfied(question: Question, package: str, tested: str) -> bool:
    if package in question.pins:
        return same(question.pins[package], tested)
    return package not in question.ranges or admits(question.ranges[package], tested)


def tested(row: Row, package: str, tables: Tables) -> str:
    """Return the row's version of a package, or `ABSENT`."""
    return facts.named_version(row, package) or tables.pins(row).get(package, ABSENT)


def has_build(row: Row, build: str | None, tables: Tables) -> bool:
    """Say whether the row has this build of torch. Any has a CUDA build, since `cuda` tells those apart."""
    if not build or cuda_of_build(build):
        return True
    if build == "cpu":
        return "cuda" not in row["versions"] and tables.pins(row).get(BUILD, "cpu") == "cpu"
    return tables.pins(row).get(BUILD) == build


def distances(question: Question, tables: Tables) -> Callable[[Row], tuple[int, int, bool]]:
    """Return a key for rows: how many named packages differ from the question's, then by how much."""
    given = [name for name in (*question.pins, *question.ranges) if name in tables.named]

    @cache
    def gap(name: str, version: str) -> tuple[int, int]:
        if satisfied(question, name, version):
            return 0, 0
        both = question.pins.get(name, version), version
        releases = [(*version_key(each)[0].release, 0, 0)[:3] for each in both]
        steps = sum(abs(a - b) * scale for a, b, scale in zip(*releases, (1000, 20, 1), strict=True))
        return 3 if name in tables.chosen and name not in PSEUDO else 1, min(steps, 2000)

    def distance(row: Row) -> tuple[int, int, bool]:
        gaps = [gap(name, row["versions"].get(name, ABSENT)) for name in given]
        return sum(weight for weight, _ in gaps), sum(steps for _, steps in gaps), row["status"] != "good"

    return distance


def named_differences(row: Row, question: Question, tables: Tables) -> dict[str, str]:
    """Return what a row has in place of the question's named packages."""
    names = {*question.pins, *question.ranges} & (tables.named | question.explicit)
    found = {name: tested(row, name, tables) for name in in_order(names)}
    found = {name: version for name, version in found.items() if not satisfied(question, name, version)}
    if not has_build(row, question.build, tables):
        found.setdefault("cuda", row["versions"].get("cuda", ABSENT))
    return found

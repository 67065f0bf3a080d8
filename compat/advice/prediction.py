"""What to expect of a stack that was never run: what will likely fail, what will work, and what nobody knows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Literal

from compat.advice.knowledge import Knowledge
from compat.advice.maps import LACKING, WORKS
from compat.advice.moves import MoveSearch, Pins
from compat.ordering import ABSENT, admits, same, series_of
from compat.planning.stack import in_order
from compat.rows import facts
from compat.rows.schema import Incompatibility
from compat.versions import INSTALLERS, PSEUDO

_MOST_FIXING_MOVES = 3


@dataclass(frozen=True)
class Prediction:
    outcome: Literal["good", "broken"] | None
    pins: Mapping[str, str]  # that it is about
    assumed: Mapping[str, str]  # those of them that the user gave as a range
    breaks: Sequence[Incompatibility]
    doubts: Sequence[Incompatibility]  # that apply too, and rest on too little to predict from
    works: Sequence[str]  # checks and parts
    skipped: Sequence[str]  # those that these releases lack, or cannot run on this hardware
    gaps: Mapping[tuple[str, ...], Sequence[str]]  # for packages that lie off the maps, the parts left open
    untested: Sequence[str]  # packages that no evidence covers


def predict(knowledge: Knowledge) -> Prediction:
    question, maps = knowledge.question, knowledge.maps
    assumed = as_installed(knowledge)
    pins = {**question.pins, **assumed}
    pins |= _newest_if_all_work(knowledge, pins)
    known = knowledge.breaks(pins)
    breaks = list(filter(knowledge.is_sure, known))
    failing = {part for statement in known for part in statement["checks"]}

    mapped = {name: pins[name] for name in in_order(maps.packages) if pins.get(name, ABSENT) != ABSENT}
    letters, paired = defaultdict(set), set()
    gaps: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for one, other in combinations(mapped.items(), 2):
        for part, letter in knowledge.place(one, other).items():
            letters[part].add(letter)
            paired |= {one[0], other[0]}
            if letter not in (*WORKS, LACKING) and part not in failing:
                gaps[one[0], other[0]].append(part)
    untested = list(_untested(knowledge, pins))
    for name in (mapped.keys() - paired).intersection(untested):
        gaps[name,] = []
    works = [part for part, seen in letters.items() if seen <= set(WORKS) and part not in failing]
    works = works if paired else _passed_alone(knowledge, mapped)
    endangered = {check for statement in known for check in knowledge.endangered(statement)}
    works = [part for part in works if part.partition("/")[0] not in endangered]
    if any(not statement["checks"] for statement in known):  # it cannot be installed
        works = []

    undecided = question.explicit & question.ranges.keys() - pins.keys()
    is_open = gaps or known or undecided or _has_other_build(knowledge, untested)
    is_enough = set(works) - {facts.IMPORTS} and knowledge.tables.purpose.is_met_by(works)
    is_good = is_enough and not is_open and any(map(question.runs_on, maps.all))
    return Prediction(
        outcome="broken" if breaks or _no_release_works(knowledge, pins) else "good" if is_good else None,
        pins=pins,
        assumed=assumed,
        breaks=breaks,
        doubts=[statement for statement in known if statement not in breaks],
        works=sorted(works, key=lambda part: facts.position(*part.split("/", 1))),
        skipped=[part for part, seen in letters.items() if LACKING in seen and part not in failing],
        gaps=dict(gaps),
        untested=untested,
    )


def as_installed(knowledge: Knowledge) -> Pins:
    """For a file's ranges, the newest releases that the packages' requirements allow, as an installer takes them."""
    question, chosen = knowledge.question, Pins()
    for name in in_order(question.ranges.keys() - question.explicit - {*PSEUDO}):
        pins = {**question.pins, **chosen}
        for version in reversed(in_range(knowledge, name)):
            if not any(name in each["when"] for each in knowledge.refusals(pins | {name: version})):
                chosen[name] = version
                break
    return chosen


def _newest_if_all_work(knowledge: Knowledge, pins: Mapping[str, str]) -> Pins:
    """Where every release in the ranges that were asked about works with all the rest, the newest speak for them.

    Only a survey knows every release in a range.
    """
    question, maps = knowledge.question, knowledge.maps
    ranged = {
        name: in_range(knowledge, name) for name in in_order(question.explicit & question.ranges.keys())
    }
    releases = [(name, version) for name, versions in ranged.items() for version in versions]
    others = [*(pin for pin in pins.items() if pin[1] != ABSENT), *releases]
    is_known = ranged.keys() <= maps.surveyed and all(ranged.values())
    all_work = is_known and all(
        maps.has_passed(*one)
        and knowledge.fits(one)
        and all(knowledge.fits(one, other) for other in others if other[0] != one[0])
        for one in releases
    )
    newest = {name: versions[-1] for name, versions in ranged.items()} if all_work else {}
    return {} if newest and knowledge.has_break({**pins, **newest}) else newest


def working_spans(knowledge: Knowledge, package: str) -> list[list[str]]:
    """The parts of a range that work with the user's pins, and with some release in each of their other ranges.

    Each is given as its first and last release.
    """
    question = knowledge.question
    pins = [
        pin
        for pin in question.versions.items()
        if pin[0] in knowledge.maps.packages or pin[0] in knowledge.declared
    ]

    others = {name: in_range(knowledge, name) for name in question.ranges.keys() & knowledge.maps.packages}
    choices = [
        [(name, v) for v in reversed(each)] for name, each in others.items() if each and name != package
    ]
    choices += [[pin] for pin in pins]

    def works(version: str) -> bool:
        release = package, version
        is_known = knowledge.maps.has_passed(*release) and knowledge.fits(release)
        return is_known and all(any(knowledge.fits(release, other) for other in each) for each in choices)

    allowed = (v for v in knowledge.maps.releases(package) if admits(question.ranges.get(package, ""), v))
    stretches = [list(alike) for is_working, alike in groupby(allowed, works) if is_working]
    return [[stretch[0], stretch[-1]] for stretch in stretches]


def fixes(knowledge: Knowledge, prediction: Prediction) -> tuple[list[Pins], bool]:
    """The ways to leave all of its breaks behind, and whether the maps vouch for them.

    Choosing within the user's ranges costs them least, so that is tried first.
    """
    clashes = [statement["when"].keys() for statement in prediction.breaks]
    if clashes and (ranges := {name: knowledge.question.ranges[name] for name in prediction.assumed}):
        search = MoveSearch(knowledge, prediction.pins, ranges, clashes, only=ranges)
        if found := search.best(_MOST_FIXING_MOVES):
            return found, all(_is_mapped(knowledge, each) for each in prediction.breaks)
    for surely in (True, False) if clashes else ():
        if found := MoveSearch(knowledge, prediction.pins, {}, clashes, surely).best(_MOST_FIXING_MOVES):
            return found, surely and all(_is_mapped(knowledge, each) for each in prediction.breaks)
    return [], False


def _is_mapped(knowledge: Knowledge, statement: Incompatibility) -> bool:
    """Whether it is known where a break ends. With no map of its packages, the next release may fail alike."""
    pairs = list(combinations(sorted(knowledge.maps.packages.intersection(statement["when"])), 2))
    return not statement["stacks"] or not pairs or any(knowledge.maps.layers(*pair) for pair in pairs)


def _no_release_works(knowledge: Knowledge, pins: Mapping[str, str]) -> bool:
    """Of some range that the user asks about, or of two such ranges together."""
    question = knowledge.question
    left = {}
    for name in question.explicit & question.ranges.keys() - pins.keys():
        if allowed := in_range(knowledge, name):
            left[name] = [version for version in allowed if not knowledge.has_break({**pins, name: version})]
    return not all(left.values()) or any(
        all(knowledge.has_break({one: x, other: y}) for x in left[one] for y in left[other])
        for one, other in combinations(left, 2)
    )


def in_range(knowledge: Knowledge, package: str) -> list[str]:
    wanted = knowledge.question.ranges[package]
    return [version for version in knowledge.releases(package) if admits(wanted, version)]


def _passed_alone(knowledge: Knowledge, mapped: Mapping[str, str]) -> list[str]:
    """Where no two of the user's packages meet: what passed with each of them, or else with its series."""
    passed = []
    for name, version in mapped.items():
        good = [row for row in knowledge.tables.rows if row["status"] == "good" and name in row["versions"]]
        rows = [row for row in good if same(row["versions"][name], knowledge.maps.stand_in(name, version))]
        rows = rows or [row for row in good if series_of(row["versions"][name]) == series_of(version)]
        results = (result for row in rows for result in facts.with_outcome(row, "pass"))
        passed.append({part for result in results if knowledge.applies(part := facts.Cell.of(result).name)})
    return list(set().union(*passed)) if all(passed) else []


def _untested(knowledge: Knowledge, pins: Mapping[str, str]) -> Iterator[str]:
    """Those whose failure is likeliest come first: the main packages, then those that pin them."""
    question, maps = knowledge.question, knowledge.maps
    used = {name for each in maps.all for name in each["used"]}
    names = [
        name for name in in_order({*pins, *question.ranges}) if question.has(name) and name not in PSEUDO
    ]
    for name in sorted(names, key=lambda name: (name not in maps.packages, not _is_notable(knowledge, name))):
        if name in maps.packages:
            if name in pins and not maps.has_passed(name, pins[name]):
                yield name
        elif name not in used and not is_brought_along(name):
            yield name
    rows = [row["versions"] for row in knowledge.tables.rows if row["status"] == "good"]
    torch = maps.stand_in("torch", pins.get("torch", ABSENT))
    for name in ("cuda", "nccl"):
        tested = {each.get(name) for each in rows if same(each.get("torch", ABSENT), torch)}
        if name in pins and tested and pins[name] not in tested:
            yield name


def is_brought_along(package: str) -> bool:
    """With torch or the installer, so that no user thinks of it as theirs."""
    return package.startswith(("nvidia-", "cuda-")) or package in INSTALLERS


def _is_notable(knowledge: Knowledge, package: str) -> bool:
    return (
        package in knowledge.declared or package in knowledge.question.explicit or facts.has_loader(package)
    )


def _has_other_build(knowledge: Knowledge, untested: Sequence[str]) -> bool:
    """Asked about by name, a CUDA or NCCL needs evidence of its own. In a listing it is a caveat."""
    return not knowledge.question.explicit.isdisjoint({"cuda", "nccl"}.intersection(untested))

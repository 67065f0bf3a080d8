"""A constraints file for pip and uv: the releases that are known not to work with the user's pins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from compat.advice.knowledge import Knowledge
from compat.advice.maps import WORKS, Release
from compat.ordering import ABSENT, between, version_key
from compat.planning.stack import in_order
from compat.rows.schema import Incompatibility
from compat.table.faults import CONFLICT
from compat.versions import PSEUDO


@dataclass(frozen=True)
class Constraint:
    package: str
    specifier: str | None  # None if every release is ruled out, so that no line could help
    because: Incompatibility


def constraints(knowledge: Knowledge) -> list[Constraint]:
    names = {name for statement in knowledge.statements for name in statement["when"]} - {*PSEUDO}
    return [found for name in in_order(names) for found in constraints_on(knowledge, name)]


def constraints_on(knowledge: Knowledge, package: str) -> Iterator[Constraint]:
    """What the packages declare is left out, since installers know that already."""
    question = knowledge.question
    pins = {name: version for name, version in question.pins.items() if name != package}
    if not question.has(package):  # the checks that it needs apply once it is there
        knowledge = Knowledge(
            replace(question, pins=pins, ranges={**question.ranges, package: ""}), knowledge.tables
        )
    statements = [
        each
        for each in knowledge.ruling_out(package, pins)
        if each["cause"] != CONFLICT and each["when"][package][1] != ABSENT and knowledge.is_sure(each)
    ]
    ends = (version for each in statements for version in each["when"][package] if version != ABSENT)
    releases = sorted({*knowledge.releases(package), *ends}, key=version_key)
    ruled_out = [({v for v in releases if between(v, *each["when"][package])}, each) for each in statements]
    said: set[str] = set()
    left = [v for v in releases if not any(v in versions for versions, _ in ruled_out)]
    for versions, statement in sorted(ruled_out, key=lambda each: -len(each[0])):
        if not versions <= said:
            said |= versions
            bad = [version for version in releases if version in versions]
            partners = [(name, pins[name]) for name in statement["when"] if name in pins]
            is_mended = any(
                knowledge.maps.has_passed(package, later)
                and all(_mends(knowledge, statement, (package, later), partner) for partner in partners)
                for later in releases[releases.index(bad[-1]) + 1 :]
            )
            yield Constraint(package, _excluding(bad, releases, left, is_mended=is_mended), statement)


def _mends(knowledge: Knowledge, statement: Incompatibility, later: Release, partner: Release) -> bool:
    """A check may still fail with the later release, through a fault of the partner's own."""
    letters = knowledge.place(later, partner)
    works = any(letters.get(part) in WORKS for part in statement["checks"])
    return knowledge.fits(later, partner, surely=not works)


def _excluding(
    bad: Sequence[str], releases: Sequence[str], left: Sequence[str], *, is_mended: bool
) -> str | None:
    """A break is taken to go on until a later release is known to work, or the resolver would take the next one.

    `left` are the releases that no statement rules out.
    """
    if not left:
        return None if releases[1:] else f"!={bad[0]}"
    if version_key(bad[-1]) < version_key(left[0]):
        return f">{bad[-1]}"
    return ",".join(f"!={version}" for version in bad) if is_mended else f"<{bad[0]}"

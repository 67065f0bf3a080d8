"""The bad ground of a frontier's maps, as statements: "peft 0.18.0 to 0.20.0 with transformers 4.37.0 to 4.51.3".

A failure at a boundary also speaks for the releases that are further apart, so each gives a rectangle on its map.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from compat.ordering import ABSENT, version_key
from compat.planning.stack import in_order
from compat.rows import facts
from compat.rows.facts import Cell, PinReader
from compat.rows.schema import Incompatibility, Row
from compat.table.boxes import EITHER, Box, area, grown, holds_any, is_within, meets, outwards, trimmed
from compat.table.faults import HARDWARE_CAUSES, MISSING, RESOLVING, Fault, held
from compat.table.ground import Ground
from compat.table.incompatibilities import statement_text
from compat.table.maps import Terrain
from compat.table.pair_map import MapPoint, MapSide, span
from compat.table.suspects import Names

_Seen = tuple[Row, Fault]
_Failures = Mapping[MapPoint, Sequence[_Seen]]


@dataclass
class _Boundary:
    box: Box
    parts: set[Cell]
    seen: list[_Seen] = field(default_factory=list)  # the first lies at its edge
    joined: set[Cell] = field(default_factory=set)  # further parts that fail alike, and were not run along it

    def holds(self, other: "_Boundary") -> bool:
        is_covered = other.parts <= self.parts or other.seen[0][1].site.check == RESOLVING
        return is_covered and is_within(other.box, self.box)


def boundaries(terrain: Terrain, pins: PinReader) -> list[Incompatibility]:
    ground, walked = terrain.ground, terrain.scope.pairs if terrain.scope else {}
    failures = sorted(
        _failures(ground), key=lambda each: each[0].check not in walked.get(" ".join(each[1]), ())
    )
    kinds: dict[object, dict[object, _Boundary]] = defaultdict(dict)

    def add(part: Cell, boxes: Iterable[tuple[Box, _Seen]]) -> None:
        for box, each in boxes:
            found = kinds[each[1].kind].setdefault(tuple(box.items()), _Boundary(box, set()))
            found.parts.add(part)
            found.seen.append(each)

    for part in ground.runs:
        add(part, (each for each in ground.triples(part) if each[1][1].cause not in HARDWARE_CAUSES))
    for part, names, points in failures:
        is_walked = part.check in walked.get(" ".join(names), ())
        if " ".join(names) not in walked:
            points = _unexplained(points, part, terrain, pins)
        points = points if is_walked else _not_yet_placed(points, part, names, kinds)
        add(part, _boxes(ground, part, names, points, whole=is_walked))
    own = (_own(list(alike.values()), kinds) for alike in kinds.values())
    widest = [each for alike in own for each in _of_the_asker_alone(alike, ground, pins) or _widest(alike)]
    found = _independent(widest, ground, pins)
    _leave_to_nearer_errors(found, ground, pins)
    alike = defaultdict(list)
    for each in found:
        alike[each.seen[0][1].kind].append(each)
    found = [each for group in alike.values() for each in _widest(group)]
    return [_statement(ground, each, found, pins) for each in found]


def _of_the_asker_alone(alike: Sequence[_Boundary], ground: Ground, pins: PinReader) -> list[_Boundary]:
    """One boundary for all, if the error is a missing package without which these releases have never passed.

    trl 0.9 imports rich. No partner requires that: one only sets the day of resolving, and so what else came along.
    """
    seen = [each for boundary in alike for each in boundary.seen]
    if not seen or seen[0][1].cause != MISSING or len(seen[0][1].blamed) != 2:
        return []
    asker, missed = seen[0][1].blamed
    numbers = [stack[asker] for stack in _stacks(seen, ground, pins) if asker in stack]
    partners = {name for each in alike for name in each.box} - {asker}
    if not numbers or missed in ground.releases or any(ground.may_require(each, missed) for each in partners):
        return []
    box, parts = {asker: (min(numbers), max(numbers))}, {part for each in alike for part in each.parts}
    passes = (run for part in parts for run in ground.runs[part] if run.result["outcome"] == "pass")
    if any(holds_any(box, [run.releases]) and missed not in pins(run.row) for run in passes):
        return []
    return [_Boundary(box, parts, seen)]


def _leave_to_nearer_errors(found: Sequence[_Boundary], ground: Ground, pins: PinReader) -> None:
    """Far from a boundary, runs mostly stop at an earlier error. Where one was seen, that ground is said to be its."""
    pairs = sorted((each for each in found if len(each.box) == 2), key=lambda each: -area(each.box.values()))
    for place, each in enumerate(pairs):
        smaller = [
            other.box
            for other in pairs[place + 1 :]
            if other.box.keys() == each.box.keys() and each.parts <= other.parts
            if ground.releases.keys() >= set(other.seen[0][1].blamed)  # or else it holds only for some users
        ]
        each.box = trimmed(each.box, _stacks(each.seen, ground, pins), smaller)


def _stacks(seen: Iterable[_Seen], ground: Ground, pins: PinReader) -> list[dict[str, int]]:
    return [ground.numbered({**pins(row), **row["versions"]}) for row, _ in seen]


def _independent(found: Sequence[_Boundary], ground: Ground, pins: PinReader) -> list[_Boundary]:
    """Leaves out the boundaries of an error if other packages have that error in more runs, and in all of these.

    torch 2.2 cannot use numpy 2. Where DeepSpeed meets that error, it is no fault of DeepSpeed's.
    """
    groups = defaultdict(list)
    for each in found:
        groups[frozenset(each.box), each.seen[0][1].error].append(each)
    kept: dict[str, list[_Boundary]] = defaultdict(list)
    for (_, error), alike in sorted(groups.items(), key=lambda group: -_runs(group[1])):
        seen = [(boundary, *each) for boundary in alike for each in boundary.seen]
        stacks = _stacks((each[1:] for each in seen), ground, pins)
        homes = [[other for other in kept[error] if holds_any(other.box, [stack])] for stack in stacks]
        if not all(homes):
            kept[error] += alike
            continue
        for (boundary, row, fault), (home, *_) in zip(seen, homes, strict=True):
            home.joined |= boundary.parts
            home.seen.append((row, fault))
    return [each for alike in kept.values() for each in alike]


def _runs(alike: Sequence[_Boundary]) -> int:
    return len({row["id"] for each in alike for row, _ in each.seen})


def _own(alike: Sequence[_Boundary], kinds: Mapping[object, Mapping[object, _Boundary]]) -> list[_Boundary]:
    """Of one kind of failure. A release that fails with everything is not blamed for the error of a pair.

    transformers 5.4.0 halves accumulated gradients. With an old peft the run stops earlier, at an import.
    """
    if all(len(each.box) == 1 for each in alike):
        return list(alike)
    faults = [
        each
        for others in kinds.values()
        if all(len(each.box) == 1 for each in others.values())
        for each in others.values()
    ]
    return [
        each
        for each in alike
        if len(each.box) > 1
        or not any(each.parts & fault.parts and is_within(each.box, fault.box) for fault in faults)
    ]


def _failures(ground: Ground) -> Iterator[tuple[Cell, Names, _Failures]]:
    for part in sorted(ground.runs, key=lambda part: (facts.position(*part[:2]), part.nodes, part.ranks)):
        by_pair: dict[Names, dict[MapPoint, Sequence[_Seen]]] = defaultdict(dict)
        for (names, point), seen in sorted(ground.owned(part).items()):
            if seen := [each for each in seen if each[1].cause not in HARDWARE_CAUSES]:
                by_pair[names][point] = seen
        yield from ((part, names, points) for names, points in by_pair.items())


def _unexplained(failures: _Failures, part: Cell, terrain: Terrain, pins: PinReader) -> _Failures:
    """For a pair that the survey does not map: its failures, but for the stacks that a mapped pair makes fail anyway.

    torch 2.2 cannot resume with transformers 4.51. The error names numpy and transformers, which do work together.
    """
    ground = terrain.ground
    walked = [key.split() for key in (terrain.scope.pairs if terrain.scope else ())]

    def is_explained(each: _Seen) -> bool:
        (stack,) = _stacks([each], ground, pins)
        pairs = ((one, other) for one, other in walked if one in stack and other in stack)
        return any(ground.map(part, (one, other)).bad[stack[one]] >> stack[other] & 1 for one, other in pairs)

    left = {point: [each for each in seen if not is_explained(each)] for point, seen in failures.items()}
    return {point: seen for point, seen in left.items() if seen}


def _not_yet_placed(
    failures: _Failures, part: Cell, names: Names, kinds: Mapping[object, Mapping[object, _Boundary]]
) -> _Failures:
    """For a check that this pair was not walked with, and whose map is therefore rough.

    An error that lies within the boundary which another check found for it joins that boundary. The rest are returned.
    """
    left = defaultdict(list)
    for point, seen in failures.items():
        here = [dict(zip(names, point, strict=True))]
        for each in seen:
            around = [other for other in kinds.get(each[1].kind, {}).values() if holds_any(other.box, here)]
            for boundary in around:
                boundary.parts.add(part)
                boundary.seen.append(each)
            if not around:
                left[point].append(each)
    return left


def _boxes(
    ground: Ground, part: Cell, names: Names, failures: _Failures, *, whole: bool
) -> Iterator[tuple[Box, _Seen]]:
    """With `whole`, bad ground that lies beside no failure is covered too, with the error of the nearest."""
    found, bad = ground.map(part, names), ground.failing(part, names)
    first, second = found.first, found.second
    left = [
        0 if first.dead >> x & 1 else bad[x] & ~first.forbidden[x] & ~second.dead for x in range(first.size)
    ]
    seeds: dict[MapPoint, _Seen] = {}

    def cover(point: MapPoint, ways: tuple[Sequence[int], Sequence[int]]) -> Box:
        xs, ys = grown(bad, point, ways, second.size)
        for x in range(xs[0], xs[1] + 1):
            left[x] &= ~span(*ys)
        return {names[0]: xs, names[1]: ys}

    for (x, y), seen in failures.items():
        for each in seen if bad[x] >> y & 1 else ():
            dead = [
                (n, side, own)
                for n, side, own in zip(names, (first, second), (x, y), strict=True)
                if side.dead >> own & 1
            ]
            # A release that has never passed may be at fault alone, whichever partner it had.
            is_pair = first.passed[x] and second.passed[y]
            is_pair = is_pair or set(each[1].blamed) == set(names) or each[1].site.check == RESOLVING
            for name, side, own in dead:
                yield {name: _dead_series(side, own)}, each
            if is_pair and not dead:
                seeds.setdefault((x, y), each)
                yield cover((x, y), outwards(first, x, y)), each
            elif not dead:
                left[x] &= ~(1 << y)
    for x in range(first.size):
        while left[x] and seeds and whole:
            y = left[x].bit_length() - 1
            nearest = min(seeds, key=lambda seed: abs(seed[0] - x) + abs(seed[1] - y))
            yield cover((x, y), (EITHER, EITHER)), seeds[nearest]


def _dead_series(side: MapSide, own: int) -> tuple[int, int]:
    ends = [own, own]
    for step in EITHER:
        while (
            0 <= (n := ends[step > 0] + step) < side.size
            and side.dead >> n & 1
            and side.series[n] == side.series[own]
        ):
            ends[step > 0] = n
    return ends[0], ends[1]


def _widest(alike: list[_Boundary]) -> list[_Boundary]:
    """Of one kind of failure. Joins those that touch and make a rectangle, and drops those inside another."""
    kept: list[_Boundary] = []
    for each in sorted(alike, key=lambda each: list(each.box.items())):
        for other in kept:
            differing = [name for name in each.box if each.box[name] != other.box.get(name)]
            if (each.box.keys(), each.parts, len(differing)) == (other.box.keys(), other.parts, 1):
                ours, theirs = each.box[differing[0]], other.box[differing[0]]
                if ours[0] <= theirs[1] + 1 and theirs[0] <= ours[1] + 1:
                    other.box[differing[0]] = min(ours[0], theirs[0]), max(ours[1], theirs[1])
                    other.seen += each.seen
                    break
        else:
            kept.append(each)
    widest: list[_Boundary] = []
    for each in sorted(kept, key=lambda each: (len(each.box), -area(each.box.values()), -len(each.parts))):
        if wider := next((other for other in widest if other.holds(each)), None):
            wider.seen += each.seen
        else:
            widest.append(each)
    return widest


def _statement(
    ground: Ground, boundary: _Boundary, every: Sequence[_Boundary], pins: PinReader
) -> Incompatibility:
    row, fault = boundary.seen[0]
    spans = {name: [ground.releases[name][end] for end in ends] for name, ends in boundary.box.items()}
    for name in set(fault.blamed) - spans.keys():  # the user may have another release of it, which works
        seen = {held(each, name) or pins(each).get(name, ABSENT) for each, _ in boundary.seen}
        if len(boundary.box) == 2 or name not in ground.releases:
            spans[name] = [min(seen, key=version_key), max(seen, key=version_key)]
    when = {name: spans[name] for name in dict.fromkeys([*fault.blamed, *in_order(spans)]) if name in spans}
    # A part may have joined by a failure that only reads alike.
    failing = {p for p in boundary.parts | boundary.joined if not holds_any(boundary.box, ground.passing(p))}
    parts = sorted(failing or boundary.parts, key=lambda part: (facts.position(*part[:2]), part.name))
    sites = [] if fault.site.check == RESOLVING else parts
    return {
        "text": statement_text(when, fault, sites, fault.reason),
        "checks": list(dict.fromkeys(site.name for site in sites)),
        "when": when,
        "cause": fault.cause,
        "reason": fault.reason,
        "fix": " or ".join(_fixes(ground, boundary, every)) or None,
        "device": row["device"],
        "stacks": list(dict.fromkeys(each["id"] for each, _ in boundary.seen)),
    }


def _fixes(ground: Ground, boundary: _Boundary, every: Sequence[_Boundary]) -> Iterator[str]:
    """The nearest release past each edge that passed there, the newer ones first.

    None that has the same error with some of the same partners.
    """
    # What passes another check can be imported, whether or not `imports` was run there.
    parts = {part for part in boundary.parts if part.check != facts.IMPORTS} or boundary.parts
    error = boundary.seen[0][1].error
    alike = [
        each.box
        for each in every
        if each.seen[0][1].error == error and each.box.keys() == boundary.box.keys()
    ]
    for step in (1, -1):
        for name, ends in boundary.box.items():
            others = {other: span(*each) for other, each in boundary.box.items() if other != name}
            passing = [
                {
                    releases[name]
                    for releases in ground.passing(part)
                    if name in releases
                    and all(mask >> releases.get(n, 1 << 20) & 1 for n, mask in others.items())
                }
                for part in parts
            ]
            beyond = [number for number in set.intersection(*passing) if (number - ends[step > 0]) * step > 0]
            beyond = [
                n for n in beyond if not any(meets(boundary.box | {name: (n, n)}, box) for box in alike)
            ]
            if beyond:
                yield f"{name} {ground.releases[name][min(beyond, key=lambda number: number * step)]}"

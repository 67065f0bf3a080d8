"""From a good and a bad environment to the releases that make the difference. Pure over a `MixTrials`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from compat.errors import MachineError
from compat.search.faults import Symptom
from compat.search.narrowing import Seen, boundary, fewest

Point = Mapping[str, str]  # an environment: the version of each package
Moves = Mapping[str, str | None]  # None takes a package away


class MixTrials(Protocol):
    @property
    def named(self) -> Collection[str]:
        """The packages that the user asked for, as opposed to those that they bring."""

    async def mix(self, base: Point, moves: Moves) -> Point | None:
        """`base` with these moves, and the least else that the resolver needs. None if there is no such."""

    async def between(self, name: str, start: str, end: str) -> Sequence[str]:
        """The releases strictly between two, from the start's side."""

    async def fault(self, point: Point, check: str, like: Symptom | None) -> Symptom | None:
        """None for a pass. `like` is the failure being followed; without it, a failure is made sure of."""

    def touches(self, fault: Symptom, name: str) -> bool: ...


@dataclass(frozen=True)
class Culprit:
    package: str
    last_good: str | None  # None: absent
    first_bad: str | None
    check: str
    fault: Symptom
    together_with: tuple[str, ...] = ()  # the other culprits of this failure
    moved_with: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    not_judged: tuple[str, ...] = ()  # releases between the two


@dataclass
class Findings:
    culprits: list[Culprit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_complete: bool = True

    def add(self, culprits: Sequence[Culprit]) -> None:
        """A package that is found again was not yet good at the release that had seemed to be its last."""
        again = {culprit.package for culprit in culprits}
        for old in (old for old in self.culprits if old.package in again):
            self.notes.append(
                f"{old.package} {old.first_bad} brings a further failure, in {old.check}: {old.fault.reason}"
            )
        self.culprits = [*(old for old in self.culprits if old.package not in again), *culprits]


def difference(start: Point, end: Point) -> dict[str, str | None]:
    return {name: end.get(name) for name in sorted({*start, *end}) if start.get(name) != end.get(name)}


async def find_culprits(ground: MixTrials, good: Point, bad: Point, checks: Sequence[str]) -> Findings:
    """`checks` fail on `bad`. Each fault that is found is held back, to see what else the bad side hides."""
    found = Findings()
    held: dict[str, str | None] = {}
    rest, like = bad, None
    for check in checks:
        while fault := await ground.fault(rest, check, like):
            if excuse := await ground.fault(good, check, None):
                found.notes.append(f"{check} does not pass on the good side either: {excuse.reason}")
                break
            if await _comes_of_holding_back(ground, good, held, check, fault):
                found.notes.append(f"With the culprits held back, {check} fails anew: {fault.reason}")
                break
            culprits = await _Hunt(ground, good, check, fault, found).culprits(difference(good, rest))
            found.add(culprits)
            holds = held | {culprit.package: culprit.last_good for culprit in culprits}
            mended = await ground.mix(bad, holds) if holds != held else None
            if mended is None:
                if culprits:
                    found.notes.append(
                        "The culprits cannot be held back on the bad side, so they may hide others."
                    )
                return found
            held, rest, like = holds, mended, fault
    return found


async def _comes_of_holding_back(
    ground: MixTrials, good: Point, held: Moves, check: str, fault: Symptom
) -> bool:
    """A package of the bad side asks for what a held one lacks, so the bad side never had this failure."""
    if len(fault.packages) < 2 or fault.packages[-1] not in held:
        return False
    alone = await ground.mix(good, held)
    return alone is None or await ground.fault(alone, check, fault) != fault


@dataclass(frozen=True)
class _Edge:
    """Two environments that were run, on either side of one package's boundary."""

    before: Point
    after: Point
    has_passed: bool  # or else `before` only fails in another way
    not_judged: tuple[str, ...]
    fault: Symptom  # of `after`


class _Hunt:
    """Follows one failure of one check."""

    def __init__(
        self, ground: MixTrials, good: Point, check: str, fault: Symptom, findings: Findings
    ) -> None:
        self._ground = ground
        self._good = good
        self._check = check
        self._fault = fault
        self._findings = findings

    async def culprits(self, candidates: Moves) -> list[Culprit]:
        moves, inseparable = await self._fewest_moves(candidates)
        edges = {}
        for name in list(moves):
            if edge := await self._edge(name, moves):
                edges[name], moves[name] = edge, edge.after.get(name)
        last = next(reversed(edges.values()), None)
        if last is None or await self._ground.fault(last.after, self._check, None) != last.fault:
            self._findings.is_complete = False
            self._findings.notes.append(
                f"{self._check} does not fail the same way each time: {self._fault.reason}"
            )
            return []
        # A package with no passing release beside the others only lets the check get as far as this failure.
        edges = {name: edge for name, edge in edges.items() if edge.has_passed} or edges
        found = {c.package: c for name, edge in edges.items() for c in self._at(name, edge, inseparable)}
        return [replace(c, together_with=tuple(n for n in found if n != name)) for name, c in found.items()]

    def _at(self, name: str, edge: _Edge, inseparable: Collection[str]) -> list[Culprit]:
        """No run can part packages that pin each other, so only a diagnosis can clear one of them."""
        moved = {
            other: (edge.before.get(other), v) for other, v in difference(edge.before, edge.after).items()
        }
        blamed = self._fault.packages
        fellows = [n for n in inseparable if n in moved and (n in blamed or name not in blamed)]
        along = {other: change for other, change in moved.items() if other not in (name, *fellows)}
        return [
            Culprit(name, *moved[name], self._check, edge.fault, (), along, edge.not_judged),
            *(Culprit(other, *moved[other], self._check, edge.fault) for other in fellows),
        ]

    async def _fewest_moves(self, candidates: Moves) -> tuple[dict[str, str | None], list[str]]:
        """Also the packages that the failure touches and that cannot move without these."""
        ground, good = self._ground, self._good

        async def suffices(names: list[str]) -> bool:
            point = await ground.mix(good, {name: candidates[name] for name in names})
            return point is not None and await ground.fault(point, self._check, self._fault) == self._fault

        moves = {name: candidates[name] for name in await fewest(self._tiers(candidates), suffices)}
        point = await ground.mix(good, moves) or good
        dragged = {
            name: version
            for name, version in difference(good, point).items()
            if name not in moves and ground.touches(self._fault, name)
        }
        unmoved = {name: good.get(name) for name in moves}
        free = {name: v for name, v in dragged.items() if await ground.mix(good, unmoved | {name: v})}
        alone = await ground.mix(good, unmoved | free) if free else None
        if alone and await ground.fault(alone, self._check, self._fault) == self._fault:
            return await self._fewest_moves(free)
        return moves, [name for name in dragged if name not in free]

    def _tiers(self, candidates: Moves) -> list[list[str]]:
        # Named packages first: they drag along what they pin, and are then found before it.
        names = sorted(
            candidates, key=lambda name: (name not in self._ground.named, candidates[name] is None)
        )
        blamed = [name for name in reversed(self._fault.packages) if name in candidates]
        touched = [name for name in names if name not in blamed and self._ground.touches(self._fault, name)]
        return [blamed, touched, [name for name in names if name not in (*blamed, *touched)]]

    async def _edge(self, name: str, moves: Moves) -> _Edge | None:
        ground = self._ground
        others = {other: version for other, version in moves.items() if other != name}
        before, after = (
            await ground.mix(self._good, others) or self._good,
            await ground.mix(self._good, moves),
        )
        start, end = before.get(name), moves[name]
        if after is None or start == end:
            return None
        line = await ground.between(name, start, end) if start and end else []
        points = {-1: before, len(line): after}
        baseline = await ground.fault(before, self._check, self._fault)
        faults = {-1: baseline}

        async def see(place: int) -> Seen:
            try:
                if not (point := await ground.mix(self._good, others | {name: line[place]})):
                    return Seen.REFUSED
                points[place], faults[place] = point, await ground.fault(point, self._check, self._fault)
            except MachineError as error:
                if error.cause:
                    raise
                errors[place] = (
                    error  # it may be this release alone, which does not build or is not supported
                )
                return Seen.OTHER
            if faults[place] == self._fault:
                return Seen.SAME
            return Seen.PASS if faults[place] in (None, baseline) else Seen.OTHER

        errors: dict[int, MachineError] = {}
        low, high = await boundary(-1, len(line), see)
        for place in (place for place in sorted(errors) if low < place < high):
            self._findings.is_complete = False
            self._findings.notes.append(f"{name} {line[place]} could not be tested: {errors[place]}")
        fault = self._fault
        if low + 1 < high and (other := faults.get(low + 1)):
            # A package that sheds an API over several releases breaks its user anew in each.
            if (
                not others
                and name in fault.packages
                and all(map(fault.is_akin_to, _within(faults, low, high)))
            ):
                self._findings.notes.append(
                    f"{name} {[*line, end][high]} fails in other words: {fault.reason}"
                )
                high, fault = low + 1, other
            else:
                note = f"{name} {line[low + 1]} already fails, in another way: {other.reason}"
                self._findings.notes.append(note)
        return _Edge(points[low], points[high], faults[low] is None, tuple(line[low + 1 : high]), fault)


def _within(faults: Mapping[int, Symptom | None], low: int, high: int) -> list[Symptom]:
    return [fault for place, fault in faults.items() if fault and low < place < high]

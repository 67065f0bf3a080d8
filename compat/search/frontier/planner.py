"""Which stacks to run next, given the rows so far. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from compat.ordering import ABSENT
from compat.planning.space import breaks
from compat.rows.facts import IMPORTS, Cell, PinReader
from compat.rows.schema import Row
from compat.search.frontier.survey import Meeting, Survey
from compat.search.frontier.walk import Timeline, Walk, cautious, hunt
from compat.table.boxes import holds_any
from compat.table.ground import Ground, Shares
from compat.table.pair_map import MapPoint, PairMap, mask_of, members
from compat.table.suspects import Names
from compat.versions import PSEUDO

StackPins = dict[str, str]  # the packages of a stack
Stage = tuple[Meeting, bool]  # and whether it goes down to patch releases

BATCH = (
    16  # stacks between two looks at the results. It is fixed, so that every machine chooses the same ones
)
_SCOUTS = 4  # every so many months are run first
_HUNTERS = 4  # at once
_MOST_FAILURES = 3  # of stacks with the same two releases. Twice as many, to find who owns a failure
_MOST_BLOCKED = 200  # points of one map for which no stack can be made


class Planner:
    """Remembers only which pairs had nothing left, and looks at those again before it ends."""

    def __init__(self, survey: Survey, pins: PinReader = lambda row: {}) -> None:
        self._survey = survey
        self._read_pins = pins
        self._finished: set[Stage] = set()

    def round(self, rows: Sequence[Row]) -> "Round":
        return Round(self._survey, rows, self._read_pins)

    def next_stacks(self, rows: Sequence[Row], most: int | None = BATCH) -> list[StackPins]:
        """Never a stack that has a row, and none at all in the end."""
        for _ in range(2 if self._finished else 1):
            if stacks := list(islice(self.round(rows).stacks(self._finished), most)):
                return stacks
            self._finished.clear()
        return []


class Round:
    def __init__(self, survey: Survey, rows: Sequence[Row], pins: PinReader) -> None:
        self._survey = survey
        rows = sorted(rows, key=lambda row: row["id"])
        self._ground = Ground(rows, survey.months, pins, survey.declared)
        self._rows = {_key(row["axes"]): row for row in rows}
        self._lines = {name: self._line(name) for name in survey.months}
        self._cautious: dict[tuple[Cell, Names], PairMap] = {}

    def stacks(self, finished: set[Stage]) -> Iterator[StackPins]:
        """The most wanted first. Adds to `finished`, and passes over what is in it."""
        given = set(self._rows)
        for pins in self._wanted(finished):
            if _key(pins) not in given:
                given.add(_key(pins))
                yield pins

    def shares(self, meeting: Meeting) -> Shares:
        among = {name: self._survey.months[name].keys() for name in meeting.pair}
        return self._ground.shares(among, self._parts(meeting))

    def _wanted(self, finished: set[Stage]) -> Iterator[StackPins]:
        """Some months of every pair; then each pair down to its series; and last, down to its patch releases."""
        waiting = []
        for meeting in self._survey.meetings:
            scouts = self._still_open(meeting, self._months(meeting)[::_SCOUTS])
            waiting += [meeting] if scouts else []
            yield from scouts
        for patches in (False, True):
            for meeting in self._survey.meetings:
                if meeting in waiting or (meeting, patches) in finished:
                    continue
                if stacks := self._other_months(meeting) or self._walk(meeting, patches):
                    waiting.append(meeting)
                    yield from stacks
                else:
                    finished.add((meeting, patches))

    def _months(self, meeting: Meeting) -> list[StackPins]:
        stacks = (self._survey.stack_of(month, meeting) for month in self._survey.calendar)
        return list({_key(pins): pins for pins in stacks if self._is_allowed(pins)}.values())

    def _other_months(self, meeting: Meeting) -> list[StackPins]:
        """Not those among months that fail throughout."""
        months = self._months(meeting)
        rows = [self._rows.get(_key(pins)) for pins in months]
        hopeful = [bool(row and any(r["outcome"] != "fail" for r in row["results"])) for row in rows]
        reach = _SCOUTS // 2
        beside = [pins for n, pins in enumerate(months) if any(hopeful[max(0, n - reach) : n + reach + 1])]
        return self._still_open(meeting, beside)

    def _still_open(self, meeting: Meeting, stacks: Iterable[StackPins]) -> list[StackPins]:
        parts = self._parts(meeting)[:1]
        return [
            pins
            for pins in filter(self._is_new, stacks)
            if self._ground.place({name: pins[name] for name in meeting.pair}, parts) == "open"
        ]

    def _walk(self, meeting: Meeting, patches: bool) -> list[StackPins]:
        """One part at a time: the others mostly stop at the same releases, and its runs serve them too."""
        parts = {self._ground.marks(part, meeting.pair): part for part in reversed(self._parts(meeting))}
        passing = [part for part in self._parts(meeting) if self._ground.marks(part, meeting.pair).passes]
        for part in (part for part in passing if part in parts.values()):
            if stacks := self._owners(meeting, part) or self._steps(meeting, part, patches):
                return stacks
        return [] if passing else self._hunt(meeting)

    def _hunt(self, meeting: Meeting) -> list[StackPins]:
        """For two packages that do not work as they came out. Stacks that gave no verdict are no reason for it."""
        months = self._months(meeting)
        rows = [self._rows[_key(pins)] for pins in months if _key(pins) in self._rows]
        if rows and not any(row["status"] in ("broken", "unresolvable") for row in rows):
            return []
        middle = self._survey.calendar[len(self._survey.calendar) // 2]
        stacks = (
            self._survey.stack_of(middle, meeting) | self._pins(dict(zip(meeting.pair, point, strict=True)))
            for point in hunt(*(self._lines[name] for name in meeting.pair))
        )
        return list(islice(filter(self._is_new, stacks), _HUNTERS))

    def _owners(self, meeting: Meeting, part: Cell) -> list[StackPins]:
        """Where a failure may be this pair's: the same two releases, among others that are known to suit both."""
        marks = self._ground.marks(part, meeting.pair)
        failures = self._failures(meeting, part)
        unclear = marks.unclear - marks.passes - marks.failures
        points = sorted(point for point in unclear if failures[point] < 2 * _MOST_FAILURES)
        return list(filter(None, (self._stack(meeting, part, point, careful=True) for point in points)))

    def _steps(self, meeting: Meeting, part: Cell, patches: bool) -> list[StackPins]:
        marks, blocked = self._ground.marks(part, meeting.pair), set[MapPoint]()
        first, second = (self._lines[name] for name in meeting.pair)
        uses = [names in self._survey.uses for names in (meeting.pair, meeting.pair[::-1])]
        failures = self._failures(meeting, part)
        while len(blocked) < _MOST_BLOCKED:
            found = self._ground.map_of(meeting.pair, cautious(marks, blocked))
            points = Walk(found, first, second, uses).next_points(patches=patches)
            stacks = [
                self._stack(meeting, part, point, careful=False)
                or self._stack(meeting, part, point, careful=True)
                for point in points
                if failures[point] < _MOST_FAILURES
            ]
            if any(stacks) or not points:
                return list(filter(None, stacks))
            blocked.update(points)
        return []

    def _failures(self, meeting: Meeting, part: Cell) -> Counter[tuple[int | None, ...]]:
        """Whoever owns them. One that another pair owns leaves this map open, and the walk would keep coming back."""
        failed = (run.releases for run in self._ground.runs[part] if run.result["outcome"] == "fail")
        return Counter(tuple(map(releases.get, meeting.pair)) for releases in failed)

    def _stack(self, meeting: Meeting, part: Cell, point: MapPoint, *, careful: bool) -> StackPins | None:
        """A stack that passed, with one package moved, so that a pass serves every pair of that package.

        Other packages move only if they are known not to suit it; with `careful`, unless they are known to.
        """
        pair = dict(zip(meeting.pair, point, strict=True))
        others = [name for name in meeting.packages if name not in pair]
        passed = [each for each in self._ground.passing(part) if each.keys() >= set(meeting.packages)]

        def distance(stack: dict[str, int]) -> list[float]:
            months = ((self._lines[name].months, stack[name], number) for name, number in pair.items())
            return sorted(abs(each[there] - each[here]) for each, there, here in months)

        for start in sorted(passed, key=distance)[:3] if others else [pair]:
            chosen = dict(pair)
            for name in others:
                if (number := self._release(part, name, start[name], chosen, careful)) is None:
                    break
                chosen[name] = number
            else:
                if self._is_new(pins := self._pins(chosen)):
                    return pins
        return None

    def _release(
        self, part: Cell, name: str, start: int, chosen: dict[str, int], careful: bool
    ) -> int | None:
        possible = suiting = self._lines[name].allowed
        for other, number in chosen.items():
            found = self._cautious_map(part, (other, name))
            possible &= found.second.proven & ~found.bad[number]
            suiting &= found.first.inside[number]
        versions, pins = self._ground.releases[name], self._pins(chosen)
        numbers = [n for n in members(possible) if self._is_allowed(pins | {name: versions[n]})]
        for box in {tuple(box.items()): box for box, _ in self._ground.triples(part)}.values():
            numbers = [number for number in numbers if not holds_any(box, [chosen | {name: number}])]
        for bad in self._failing_elsewhere(name, chosen):
            numbers = [number for number in numbers if (suiting | ~bad) >> number & 1] or numbers
        known = [number for number in numbers if suiting >> number & 1]
        homes = [
            number for number in numbers if name == "torch" and versions[number] in self._survey.home_builds
        ]
        known = [number for number in known if number in homes] or known
        if start in (homes or numbers) and not careful:
            return start
        if known:
            return min(known, key=lambda number: abs(number - start))
        return numbers[len(numbers) // 2] if numbers and not careful else None

    def _failing_elsewhere(self, name: str, chosen: dict[str, int]) -> Iterator[int]:
        """The releases of `name` that fail with a chosen one, part by part. What stops Trainer stops DeepSpeed too."""
        for other, number in chosen.items():
            for part in self._ground.runs:
                yield self._ground.map(part, (other, name)).bad[number]

    def _cautious_map(self, part: Cell, names: Names) -> PairMap:
        if (part, names) not in self._cautious:
            self._cautious[part, names] = self._ground.map_of(
                names, cautious(self._ground.marks(part, names))
            )
        return self._cautious[part, names]

    def _parts(self, meeting: Meeting) -> list[Cell]:
        """`imports` last, since whatever fails there fails in the others too."""
        parts = self._ground.parts(meeting.pair, meeting.checks)
        return sorted(parts, key=lambda part: (part.check == IMPORTS, part.nodes, part.ranks))

    def _line(self, name: str) -> Timeline:
        """A release that only a row has takes the month of the one before it."""
        listed, months = self._survey.months[name], []
        month = min(listed.values())
        for version in self._ground.releases[name]:
            months.append(month := listed.get(version, month))
        return Timeline(mask_of(self._ground.numbers[name][version] for version in listed), months)

    def _pins(self, numbers: dict[str, int]) -> StackPins:
        return {name: self._ground.releases[name][number] for name, number in numbers.items()}

    def _is_allowed(self, pins: StackPins) -> bool:
        return self._ground.is_allowed(pins) and not any(breaks(pins, rule) for rule in self._survey.rules)

    def _is_new(self, pins: StackPins) -> bool:
        return _key(pins) not in self._rows and self._is_allowed(pins)


def by_torch(stacks: Sequence[StackPins], earlier: Sequence[StackPins] = ()) -> list[StackPins]:
    """The stacks of one torch build together. The builds that were used last come first: the cache still has them."""
    builds = list(dict.fromkeys(pins.get("torch") for pins in (*reversed(earlier), *stacks)))
    return sorted(stacks, key=lambda pins: builds.index(pins.get("torch")))


def _key(axes: StackPins) -> frozenset[tuple[str, str]]:
    return frozenset((name, v) for name, v in axes.items() if name not in PSEUDO and v != ABSENT)

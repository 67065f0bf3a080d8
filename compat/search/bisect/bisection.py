"""Gives the search for culprits real locks to mix and real checks to run."""

import asyncio
from collections.abc import Collection, Sequence

from packaging.requirements import Requirement

from compat.checks.catalog import specs
from compat.errors import CompatError, InputError, MachineError
from compat.planning.matrix import Matrix
from compat.planning.stack import Stack
from compat.records.model import Device
from compat.records.store import Store
from compat.rows.facts import IMPORTS, Cell
from compat.rows.standing import cell_of
from compat.rows.wording import size_text
from compat.running.backends import Options
from compat.running.comparison import Base, Comparison
from compat.running.engine import Engine
from compat.running.environments import LockedStack
from compat.running.judge import VERSION_CAUSES
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.run import open_run
from compat.search.bisect.culprits import Findings, Moves, Point, difference, find_culprits
from compat.search.bisect.mixing import Mixer
from compat.search.bisect.sides import read_sides
from compat.search.faults import Symptom
from compat.search.trials import FLAKY, NOT_RUN, Trials, cheapest_first
from compat.versions import PSEUDO

_MOST_SHOWN = 4


async def bisect(
    packages: Packages, options: Options, progress: Progress, good: str, bad: str
) -> tuple[Findings, int, Device]:
    """With the number of real runs that it made, and where."""
    store = Store(options.out)
    sides = await asyncio.to_thread(read_sides, packages, store, progress, good, bad)
    matrix, first = packages.matrix, sides[0].lock
    base = Base(Stack.of({"python": first.python or ""}), first) if matrix.base else None
    comparison = Comparison(base, matrix.project_folder)
    async with open_run(packages, options, store, progress, comparison=comparison) as run:
        named = _named(packages.matrix).union(*(side.named for side in sides))
        user_locks = [side.user_lock for side in sides if side.user_lock]
        mixer = await asyncio.to_thread(Mixer, packages, sides[0].lock, sides[1].lock, named, user_locks)
        if not (differing := difference(mixer.good, mixer.bad)):
            raise InputError("--good and --bad hold the same versions, so there is nothing to narrow.")
        progress.say(f"Packages that differ: {len(differing)}.")
        trials = MixRuns(run.engine, Trials(run.engine, store, run.manifests), mixer, named, progress)
        findings = await find_culprits(trials, mixer.good, mixer.bad, await trials.failing_checks())
        if findings.is_complete and not findings.culprits:
            raise InputError(f"--good {good} is not good. {' '.join(findings.notes)} Give one that passes.")
        findings.notes += trials.doubts
        findings.is_complete &= not trials.doubts
        return findings, run.engine.counts["ran"], run.hardware.device


def _named(matrix: Matrix) -> set[str]:
    names = {*matrix.axes, *matrix.named, *(Requirement(text).name for text in matrix.extra)}
    for include in matrix.include:
        names |= {*include.axes, *(Requirement(text).name for text in include.extra)}
    names.update(*(spec.needs for spec in specs().values()), *(check.needs for check in matrix.check))
    return names - {*PSEUDO}


def _title(cell: Cell) -> str:
    check, part, ranks, nodes = cell
    name = check if part is None else f"{check} {part}" if check == IMPORTS else f"{check}/{part}"
    return f"{name} on {size_text(ranks, nodes)}" if ranks * nodes > 1 else name


class MixRuns:
    """The `MixTrials` of real locks and checks."""

    def __init__(
        self, engine: Engine, trials: Trials, mixer: Mixer, named: Collection[str], progress: Progress
    ) -> None:
        self.named = named
        self.doubts: list[str] = []  # about checks that gave no verdict on the bad side
        self._engine = engine
        self._mixer = mixer
        self._trials = trials
        self._progress = progress
        self._locked_stacks: dict[str, LockedStack] = {}
        self._cells: dict[str, Cell] = {}

    async def failing_checks(self) -> list[str]:
        locked = await self._locked(self._mixer.bad)
        if not locked.tasks:
            raise InputError(
                "no check of the matrix applies to --bad. Add a [[check]], or name its packages on axes."
            )
        await self._trials.check_all(locked)
        for slot in cheapest_first(locked):
            records, title = self._trials.recorded(locked, slot), _title(cell_of(slot))
            if not records or records[-1].outcome == "error":
                self.doubts.append(
                    f"{title} could not be run on --bad: {records[-1].reason if records else ''}"
                )
            elif (fault := self._trials.fault_in(records)) == FLAKY:
                self.doubts.append(f"{title} both passes and fails on --bad, so it cannot be followed.")
            elif fault not in (None, NOT_RUN):
                self.follow(cell_of(slot))
        if not self._cells and self.doubts:
            raise CompatError(" ".join(self.doubts))
        if not self._cells:
            raise InputError(
                "--bad is not bad: no check fails on it. Add the [[check]] that does to the matrix."
            )
        return list(self._cells)

    def follow(self, cell: Cell) -> str:
        """Returns the name by which `fault` then knows it."""
        self._cells[_title(cell)] = cell
        return _title(cell)

    async def mix(self, base: Point, moves: Moves) -> Point | None:
        return await asyncio.to_thread(self._mixer.mix, base, moves)

    async def between(self, name: str, start: str, end: str) -> Sequence[str]:
        return await asyncio.to_thread(self._mixer.between, name, start, end)

    async def fault(self, point: Point, check: str, like: Symptom | None) -> Symptom | None:
        # The engine repeats a failure that may be chance. Here that is left to the one that the answer rests on.
        once = like is not None and like.cause not in VERSION_CAUSES
        return await self._trials.fault(await self._locked(point), self._cells[check], once=once)

    def touches(self, fault: Symptom, name: str) -> bool:
        return self._trials.touches(fault, name, map(self._mixer.lock, (self._mixer.good, self._mixer.bad)))

    async def _locked(self, point: Point) -> LockedStack:
        lock = self._mixer.lock(point)
        if lock.name not in self._locked_stacks:
            self._progress.say(f"trying {self._described(point)}")
            record, locked = await self._engine.lock(self._mixer.stack(point), lock)
            if locked is None:
                raise MachineError(record.reason or "the environment could not be prepared")
            self._locked_stacks[lock.name] = locked
        return self._locked_stacks[lock.name]

    def _described(self, point: Point) -> str:
        sides = {"good": self._mixer.good, "bad": self._mixer.bad}
        side = min(sides, key=lambda side: len(difference(sides[side], point)))
        names = sorted(difference(sides[side], point), key=lambda name: name not in self.named)
        moves = [f"{name} {point.get(name, 'absent')}" for name in names]
        more = f" and {len(moves) - _MOST_SHOWN} more" if len(moves) > _MOST_SHOWN else ""
        return f"the {side} side" + (f" with {', '.join(moves[:_MOST_SHOWN])}{more}" if moves else "")

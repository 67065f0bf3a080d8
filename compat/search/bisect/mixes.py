"""Locks and runs environments between a good and a bad one. The resolver decides what has to move together."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from compat import clock
from compat.checks.common.findings import some
from compat.locking.builds import nccl_packages
from compat.locking.companions import companion_names
from compat.locking.holding import named_in, nearest_to_pins, span
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.locking.target import Target
from compat.locking.user_lock import UserLock
from compat.planning.forms import DEFAULT, NONE
from compat.planning.stack import Stack
from compat.rows.facts import Cell
from compat.running.checklist import check_requirements
from compat.running.environments import LockedStack
from compat.running.judge import VERSION_CAUSES
from compat.search.trials import Fault, Trials
from compat.versions import NCCL_PACKAGE, PSEUDO, cuda_axis, derived

# The version of each package, with `python`, `cuda` and, if either side overrides torch's own, `nccl`.
Versions = Mapping[str, str]
Moves = Mapping[str, str | None]  # None takes a package away
_EXACT, _BETWEEN, _FREE = range(3)  # how tightly a package that is not moved is held to its version


def difference(start: Versions, end: Versions) -> dict[str, str | None]:
    return {name: end.get(name) for name in sorted({*start, *end}) if start.get(name) != end.get(name)}


class Mixes:
    """Mixes two locks. Its constructor blocks. `named` are the packages that the user asked for."""

    def __init__(
        self, trials: Trials, sides: tuple[Lock, Lock], named: Collection[str], user_locks: Sequence[UserLock]
    ) -> None:
        self.named, self.trials, self._packages, self._sides = named, trials, trials.run.packages, sides
        self._given = self._packages.user_locker.given(sides, user_locks)
        # A package from git, a path or a URL has no releases between its two sides, so its label stands for one.
        labels = changes(*sides)
        self._labels = {
            pin: labels[name][side] or "" if name in labels else pin.release
            for side, lock in enumerate(sides)
            for name, pin in lock.direct.items()
        }
        self._built = {pin.name for pin in self._labels}
        self._locks: dict[frozenset[tuple[str, str]], Lock] = {}
        self._mixes: dict[object, Versions | None] = {}
        self._prepared: dict[Lock, LockedStack] = {}
        self._has_nccl = False  # while each side is resolved without its override, to see if it has one
        self._has_nccl = any(map(self._overrides_nccl, sides))
        self.good, self.bad = map(self._versions, sides)
        self._locks = {frozenset(self.good.items()): sides[0], frozenset(self.bad.items()): sides[1]}
        # What must be asked for on each side: all that the named packages do not bring.
        self._roots = [
            side.keys() - (self._from_named(side).pins.keys() - named) for side in (self.good, self.bad)
        ]

    def lock(self, versions: Versions) -> Lock:
        return self._locks[frozenset(versions.items())]

    async def mix(self, base: Versions, moves: Moves) -> Versions | None:
        """Return a side with these moves, and the least else that the resolver needs. None if it refuses."""
        asked = (base == self.good, frozenset(moves.items()))
        if asked not in self._mixes:
            self._mixes[asked] = await asyncio.to_thread(self._mix, base, moves) if moves else base
        return self._mixes[asked]

    def between(self, name: str, start: str, end: str) -> list[str]:
        """Return the releases strictly between two, from the start's side. It blocks."""
        if name in ("python", "cuda", *self._built):
            return []
        index, target = self._packages.index, Target(self.good["python"])
        names = nccl_packages(index, None) if name == "nccl" else [name]
        found = (v for each in names for v in index.available(each, target) if not v.is_prerelease)
        low, high = sorted(map(Version, (start, end)))
        releases = {Version(v.base_version if name == "nccl" else v.public) for v in found}
        return [str(v) for v in sorted(releases, reverse=high == Version(start)) if low < v < high]

    async def fault(self, versions: Versions, cell: Cell, like: Fault | None) -> Fault | None:
        """Return None for a pass. `like` is the failure being followed; without it, a failure is confirmed."""
        once = like is not None and like.cause not in VERSION_CAUSES
        return await self.trials.fault(await self.prepared(versions), cell, once=once)

    def touches(self, fault: Fault, name: str) -> bool:
        return self.trials.touches(fault, name, self._sides)

    async def prepared(self, versions: Versions) -> LockedStack:
        lock = self.lock(versions)
        if lock not in self._prepared:
            moved = {"good": difference(self.good, versions), "bad": difference(self.bad, versions)}
            side = min(moved, key=lambda side: len(moved[side]))
            names = sorted(moved[side], key=lambda name: name not in self.named)
            moves = some([f"{name} {versions.get(name, 'absent')}" for name in names], most=4)
            self.trials.run.progress.say(f"trying the {side} side{moves and ' with '}{moves}")
            stack = Stack.of({name: versions[name] for name in (*self.named, *PSEUDO) if name in versions})
            absent = {name: NONE for name in self._companions(stack) if name not in versions}
            self._prepared[lock] = await self.trials.prepared(Stack.of(stack.axes | absent), lock)
        return self._prepared[lock]

    def _mix(self, base: Versions, moves: Moves) -> Versions | None:
        far, roots = (self.bad, self._roots[0]) if base == self.good else (self.good, self._roots[1])
        wanted = {name: version for name, version in {**base, **moves}.items() if version}
        roots = (roots | moves.keys()) & wanted.keys()
        holds = dict.fromkeys(sorted({*base, *far} - moves.keys()), _EXACT)

        def resolve(limits: Mapping[str, str]) -> Versions:
            specifiers = {name: f"=={version}" if version else "<0" for name, version in moves.items()}
            for name, hold in holds.items():
                if name in self._built:  # it can only be the one side's or the other's
                    specifiers[name] = f"=={({**far, **base} if hold == _EXACT else {**base, **far})[name]}"
                else:
                    specifiers[name] = _specifier(hold, base.get(name), far.get(name))
            loosened = {name for name in holds if holds[name] != _EXACT}
            axes = {name: (far if name in loosened else wanted).get(name, DEFAULT) for name in PSEUDO}
            absent = {*base, *far} - wanted.keys() - loosened
            return self._versions(self._resolve(axes, roots, specifiers | dict(limits), absent))

        while True:
            try:
                found = resolve({})
                break
            except Unresolvable as refusal:
                # Of those that it names, the tightest give way. What both sides share gives way last.
                names = [name for name in holds.keys() & named_in(str(refusal)) if holds[name] != _FREE]
                if not names:
                    return None
                order = {name: (base.get(name) == far.get(name), holds[name]) for name in names}
                holds |= {name: holds[name] + 1 for name in names if order[name] == min(order.values())}

        # A release far beyond what is needed could bring another fault of the far side along.
        names = [name for name in holds if name in base and name not in (*PSEUDO, *self._built)]
        return nearest_to_pins(found, base, names, resolve, lambda versions: versions, self.between)

    def _resolve(
        self,
        axes: Versions,
        roots: Collection[str],
        specifiers: Mapping[str, str],
        absent: Collection[str] = (),
    ) -> Lock:
        named = [name for name in roots if name in self.named]
        unwanted = [n for n in self._companions(Stack.of(axes, named)) if n in absent or n not in specifiers]
        stack = Stack.of({**axes, **dict.fromkeys(unwanted, NONE)}, named, clock.now()[:10])
        required = {*check_requirements(self._packages.matrix, stack), *roots} - {*PSEUDO}
        chosen = {
            pin: file
            for pin, file in zip(self._given.direct, self._given.wheels, strict=True)
            if specifiers.get(pin.name) == f"=={self._labels[pin]}"
        }
        apart = {*PSEUDO, *(pin.name for pin in chosen)}
        constraints = [name + text for name, text in sorted(specifiers.items()) if text and name not in apart]
        given = replace(self._given, direct=tuple(chosen), wheels=tuple(chosen.values()))
        return self._packages.locker.lock(stack, sorted(required), constraints, given)

    def _companions(self, stack: Stack) -> list[str]:
        return companion_names(stack, check_requirements(self._packages.matrix, stack))

    def _versions(self, lock: Lock) -> Versions:
        found = {name: self._labels.get(pin, pin.public) for name, pin in lock.pins.items()}
        if "torch" in found:  # NCCL follows torch, or is an axis of its own
            found = {name: version for name, version in found.items() if not NCCL_PACKAGE.fullmatch(name)}
            if self._has_nccl and (nccl := derived(lock.versions).get("nccl")):
                found["nccl"] = nccl
        found |= {"python": lock.python or "", "cuda": cuda_axis(lock.build)}
        self._locks.setdefault(frozenset(found.items()), lock)
        return found

    def _from_named(self, versions: Versions) -> Lock:
        axes = {name: versions[name] for name in PSEUDO if name in versions}
        return self._resolve(axes, versions.keys() & self.named, {n: f"=={v}" for n, v in versions.items()})

    def _overrides_nccl(self, lock: Lock) -> bool:
        nccl = derived(lock.versions).get("nccl") if "torch" in lock.pins else None
        return bool(nccl) and nccl != derived(self._from_named(self._versions(lock)).versions).get("nccl")


def _specifier(hold: int, near: str | None, far: str | None) -> str:
    """Return the releases that a hold allows. A package that only one side has comes at that side's version."""
    if hold == _EXACT:
        return f"=={near or far}"
    if hold == _FREE or DEFAULT in (near, far) or "cpu" in (near, far):
        return ""
    return span(near, far) if near and far else f"=={near or far}"

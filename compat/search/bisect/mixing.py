"""Locks for environments between a good and a bad one. The resolver decides what has to move together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from compat import clock
from compat.locking.builds import nccl_packages
from compat.locking.companions import companion_names
from compat.locking.holding import drawn_back, named_in, span
from compat.locking.lockfile import Lock, changes
from compat.locking.resolvers import Unresolvable
from compat.locking.target import Target
from compat.locking.user_lock import UserLock
from compat.planning.forms import DEFAULT, NONE
from compat.planning.stack import Stack
from compat.running.checklist import check_requirements
from compat.running.packages import Packages
from compat.search.bisect.culprits import Moves, Point, difference
from compat.versions import NCCL_PACKAGE, PSEUDO, cuda_axis, derived

_EXACT, _BETWEEN, _FREE = range(3)  # how tightly a package that is not moved is held to its version


class Mixer:
    """A point has `python`, `cuda` and, if either side overrides torch's own, `nccl`, beside its packages."""

    def __init__(
        self,
        packages: Packages,
        good: Lock,
        bad: Lock,
        named: Collection[str],
        user_locks: Sequence[UserLock] = (),
    ) -> None:
        self._given = packages.user_locker.given([good, bad], user_locks)
        # A package from git, a path or a URL has no releases between its two sides.
        labels = changes(good, bad)
        self._labels = {
            pin: labels[name][side] or "" if name in labels else pin.release
            for side, lock in enumerate((good, bad))
            for name, pin in lock.direct.items()
        }
        self._built = {pin.name for pin in self._labels}
        self._packages = packages
        self._named = named
        self._today = clock.now()[:10]
        self._locks: dict[frozenset[tuple[str, str]], Lock] = {}
        self._mixes: dict[object, Point | None] = {}
        self._has_nccl = False
        self._has_nccl = any(map(self._overrides_nccl, (good, bad)))
        self.good, self.bad = self._point(good), self._point(bad)
        self._locks = {frozenset(self.good.items()): good, frozenset(self.bad.items()): bad}
        self._roots = [self._roots_of(self.good), self._roots_of(self.bad)]

    def lock(self, point: Point) -> Lock:
        return self._locks[frozenset(point.items())]

    def stack(self, point: Point) -> Stack:
        """Its named packages decide which checks apply."""
        stack = Stack.of({name: point[name] for name in (*self._named, *PSEUDO) if name in point})
        return Stack.of(stack.axes | {name: NONE for name in self._companions(stack) if name not in point})

    def between(self, name: str, start: str, end: str) -> list[str]:
        if name in ("python", "cuda", *self._built):
            return []
        index, target = self._packages.index, Target(self.good["python"])
        names = nccl_packages(index, None) if name == "nccl" else [name]
        found = (v for each in names for v in index.available(each, target) if not v.is_prerelease)
        low, high = sorted(map(Version, (start, end)))
        releases = {Version(v.base_version if name == "nccl" else v.public) for v in found}
        return [str(v) for v in sorted(releases, reverse=high == Version(start)) if low < v < high]

    def mix(self, base: Point, moves: Moves) -> Point | None:
        asked = (base == self.good, frozenset(moves.items()))
        if asked not in self._mixes:
            self._mixes[asked] = self._mix(base, moves) if moves else base
        return self._mixes[asked]

    def _mix(self, base: Point, moves: Moves) -> Point | None:
        far, roots = (self.bad, self._roots[0]) if base == self.good else (self.good, self._roots[1])
        wanted = {name: version for name, version in {**base, **moves}.items() if version}
        roots = (roots | moves.keys()) & wanted.keys()
        holds = dict.fromkeys(sorted({*base, *far} - moves.keys()), _EXACT)

        def resolve(limits: Mapping[str, str]) -> Point:
            specifiers = {name: f"=={version}" if version else "<0" for name, version in moves.items()}
            specifiers |= {
                name: _specifier(hold, base.get(name), far.get(name)) for name, hold in holds.items()
            }
            specifiers |= {
                name: f"=={(far if holds[name] else base).get(name) or base.get(name) or far[name]}"
                for name in self._built & holds.keys()
            }
            axes = {name: (far if holds.get(name) else wanted).get(name, DEFAULT) for name in PSEUDO}
            absent = {name for name in {*base, *far} - wanted.keys() if not holds.get(name)}
            return self._point(self._resolve(axes, roots, specifiers | dict(limits), absent))

        while True:
            try:
                point = resolve({})
                break
            except Unresolvable as refusal:
                if not (names := _to_loosen(str(refusal), holds, difference(base, far))):
                    return None
                holds.update({name: holds[name] + 1 for name in names})

        # A release far beyond what is needed could bring another fault of the far side along.
        names = [name for name in holds if name in base and name not in (*PSEUDO, *self._built)]
        return drawn_back(point, base, names, resolve, lambda point: point, self.between)

    def _resolve(
        self, axes: Point, roots: Collection[str], specifiers: Mapping[str, str], absent: Collection[str] = ()
    ) -> Lock:
        named = [name for name in roots if name in self._named]
        stack = Stack.of(axes, named)
        unwanted = [n for n in self._companions(stack) if n in absent or n not in specifiers]
        stack = Stack.of({**axes, **dict.fromkeys(unwanted, NONE)}, named, self._today)
        required = {*check_requirements(self._packages.matrix, stack), *roots} - {*PSEUDO}
        chosen = {
            pin: file
            for pin, file in zip(self._given.direct, self._given.wheels, strict=True)
            if specifiers.get(pin.name) == f"=={self._labels[pin]}"
        }
        apart = {*PSEUDO, *(pin.name for pin in chosen)}
        constraints = [
            f"{name}{text}" for name, text in sorted(specifiers.items()) if text and name not in apart
        ]
        given = replace(self._given, direct=tuple(chosen), wheels=tuple(chosen.values()))
        return self._packages.locker.lock(stack, sorted(required), constraints, given)

    def _companions(self, stack: Stack) -> list[str]:
        return companion_names(stack, check_requirements(self._packages.matrix, stack))

    def _point(self, lock: Lock) -> Point:
        point = {name: self._labels.get(pin, pin.public) for name, pin in lock.pins.items()}
        if "torch" in point:  # NCCL follows torch, or is an axis of its own
            nccl = derived({name: pin.version for name, pin in lock.pins.items()}).get("nccl")
            point = {name: version for name, version in point.items() if not NCCL_PACKAGE.fullmatch(name)}
            point |= {"nccl": nccl} if nccl and self._has_nccl else {}
        point |= {"python": lock.python or "", "cuda": cuda_axis(lock.build)}
        self._locks.setdefault(frozenset(point.items()), lock)
        return point

    def _from_named(self, point: Point) -> Lock:
        axes = {name: point[name] for name in PSEUDO if name in point}
        return self._resolve(axes, point.keys() & self._named, {name: f"=={v}" for name, v in point.items()})

    def _roots_of(self, point: Point) -> set[str]:
        """What must be asked for: all that the named packages do not bring."""
        brought = self._from_named(point).pins.keys() - self._named
        return point.keys() - brought

    def _overrides_nccl(self, lock: Lock) -> bool:
        def nccl(of: Lock) -> Sequence[str]:
            return [pin.version for name, pin in of.pins.items() if NCCL_PACKAGE.fullmatch(name)]

        return (
            "torch" in lock.pins
            and bool(nccl(lock))
            and nccl(lock) != nccl(self._from_named(self._point(lock)))
        )


def _specifier(hold: int, near: str | None, far: str | None) -> str:
    """A package that only the far side has comes at that version, if something brings it."""
    if hold == _EXACT:
        return f"=={near or far}"
    if hold == _FREE or DEFAULT in (near, far) or "cpu" in (near, far):
        return ""
    return span(near, far) if near and far else f"=={near or far}"


def _to_loosen(refusal: str, holds: Mapping[str, int], differing: Collection[str]) -> list[str]:
    """Of the packages that the resolver names, those held the tightest. What both sides share comes last."""
    words = named_in(refusal)
    names = [name for name in holds if name in words and holds[name] < _FREE]

    def order(name: str) -> tuple[bool, int]:
        return name not in differing, holds[name]

    return [name for name in names if order(name) == min(map(order, names))]

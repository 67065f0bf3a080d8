"""Locks what an index alone cannot: stacks on a user's base, with their project, or with git, path and URL packages."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from compat import clock
from compat.errors import InputError
from compat.locking import metadata
from compat.locking.builds import FAMILY, NoSuchBuild
from compat.locking.client import local_path
from compat.locking.holding import hold
from compat.locking.index import BUILD, LONG_AGO
from compat.locking.locker import DAYS_AFTER_RELEASE, Locker
from compat.locking.lockfile import Lock
from compat.locking.request import Given
from compat.locking.resolvers import Unresolvable
from compat.locking.source_builds import BuildFailed
from compat.locking.target import Target
from compat.locking.user_lock import Origin, OwnProject, UserLock
from compat.locking.wheelhouse import Wheel, Wheelhouse
from compat.once import Once
from compat.planning.addresses import is_git
from compat.planning.forms import COMPATIBLE, NONE
from compat.planning.stack import Stack
from compat.versions import NCCL_PACKAGE, PSEUDO, cuda_axis

# A freeze does not say what it was asked for. These go when the torch that brought them goes.
BROUGHT_BY_TORCH = re.compile(r"nvidia-.*|cuda-.*|(pytorch-)?triton")


@dataclass
class _Wanted:
    """What a stack must hold, apart from the releases on its axes."""

    requirements: list[str] = field(default_factory=list)
    wheels: dict[str, Wheel] = field(default_factory=dict)


class _LockedBase(NamedTuple):
    lock: Lock
    unrequired: list[str]  # the pins that nothing in the base requires
    date: str | None  # of its newest release


class UserLocker:
    """Safe to call from several threads."""

    def __init__(
        self, locker: Locker, wheelhouse: Wheelhouse, project: OwnProject | None, as_of: str
    ) -> None:
        """`as_of` dates what a base leaves open, so that all stacks on it agree."""
        self._as_of = as_of
        self._locker = locker
        self._index = locker.index
        self._wheelhouse = wheelhouse
        self._project = project
        self._installable: Once[UserLock] = Once(retries=True)
        self._bases: Once[_LockedBase] = Once(retries=True)

    def lock(self, stack: Stack, for_checks: Iterable[str] = (), constraints: Iterable[str] = ()) -> Lock:
        """Lock a stack that has no base. The project's requirements bind it."""
        wanted = self._wanted(stack, None)
        arguments = (wanted.requirements, tuple(constraints), _given(wanted.wheels.values()))

        def resolve(stack: Stack) -> Lock:
            return self._locker.lock(_by_names(stack), *arguments, for_checks=for_checks)

        if open_axes := [axis for axis, value in stack.choices if value == COMPATIBLE]:
            # A release that suits the rest may be younger than all of it.
            newest = resolve(replace(stack, as_of="latest") if stack.as_of == "release" else stack)
            stack = _with_axes(stack, {axis: newest.pins[axis].public for axis in open_axes})
        return resolve(stack)

    def on_base(self, stack: Stack, base: UserLock, constraints: Iterable[str] = ()) -> Lock:
        """Lock the base with the stack's moves. Checks add nothing, since the user's own environment is tested."""
        base, constraints = self._installable(id(base), partial(self._on_indexes, base)), tuple(constraints)
        # What the stack sets to "none" is left out from the start if it would have to be built.
        built = {self._project and self._project.name, *(origin.name for origin, _ in base.origins)}
        absent = {axis: value for axis, value in stack.choices if value == NONE and axis in built}
        unmoved = Stack.of({"python": stack.python, **absent}, as_of=self._as_of)
        before, unrequired, date = self._bases((unmoved, id(base)), partial(self._lock_base, unmoved, base))
        has_moves = any(axis != "python" and value != NONE for axis, value in stack.choices)
        if not (has_moves or stack.extra or constraints or before.pins.keys() & stack.axes.keys()):
            return before

        wanted = self._wanted(stack, base)
        wanted.requirements += [name for name in unrequired if stack.axes.get(name) != NONE]
        pins = _to_hold(before.pins.keys() - wanted.wheels.keys() - stack.axes.keys(), before.versions)
        for requirement in stack.extra_requirements:
            if not requirement.specifier.contains(pins.get(requirement.name, "0"), prereleases=True):
                pins.pop(requirement.name, None)
        if "nccl" in stack.axes:
            pins = {name: version for name, version in pins.items() if not NCCL_PACKAGE.fullmatch(name)}
        dates = [self._index.released(name, version) for name, version in stack.packages.items()]
        as_of = _as_of(stack.as_of, max(filter(None, [date, *dates]), default=None))
        if stack.as_of == "release":
            if as_of != "latest" and COMPATIBLE not in stack.axes.values():
                with suppress(Unresolvable):
                    return self._moved(replace(stack, as_of=as_of), base, wanted, pins, constraints)
            as_of = "latest"  # what must move with a release may have come out long after it
        return self._moved(replace(stack, as_of=as_of), base, wanted, pins, constraints)

    def after(self, stack: Stack, edited: UserLock, before: UserLock, near: Lock) -> Lock:
        """Lock an edited version of a user's file. What both leave open stays as in `near`, the earlier lock."""
        if not edited.is_solved:  # pip would refuse a conflict that the edit brought
            edited.accepted = before.accepted or before.pins
        lock = self.on_base(stack, edited)
        reworded = {Requirement(text).name for text in set(edited.requirements) - set(before.requirements)}
        still_open = (lock.pins.keys() & near.pins.keys()).difference(edited.pins, lock.direct, near.direct)
        if all(lock.pins[name] == near.pins[name] for name in still_open - reworded):
            return lock
        fixed = _to_hold(lock.pins.keys() & {*edited.pins, *reworded} - lock.direct.keys(), lock.versions)
        wanted = self._wanted(stack, edited)
        wanted.requirements += fixed
        exact = [f"{name}=={version}" for name, version in fixed.items()]
        return self._moved(stack, edited, wanted, _to_hold(still_open - reworded, near.versions), exact)

    def given(self, locks: Sequence[Lock], bases: Iterable[UserLock]) -> Given:
        """Return what is needed to lock these again, or a mix of them. It has the direct pins of all."""
        wheels = []
        for lock in locks:
            wheels += self._wheelhouse.wheels(lock, lambda *_: None, lock.direct.values())
        return _given(wheels, *bases)

    def between(self, python: str, name: str, start: str, end: str) -> list[str]:
        """List the final releases strictly between two, from `start` on."""
        low, high = sorted(map(Version, (start, end)))
        available = self._index.available(name, Target(python))
        found = {Version(version.public) for version in available if not version.is_prerelease}
        return [str(v) for v in sorted(found, reverse=high == Version(start)) if low < v < high]

    def _on_indexes(self, base: UserLock) -> UserLock:
        """Leave out the packages of conda and the system that no index has."""
        names = [name for name in base.pins if name not in FAMILY and base.has_system_packages]
        with ThreadPoolExecutor(8) as threads:
            found = threads.map(lambda name: self._index.releases(name, LONG_AGO), names)
            absent = {name for name, releases in zip(names, found, strict=True) if not releases}
        pins = {name: version for name, version in base.pins.items() if name not in absent}
        requirements = [text for text in base.requirements if Requirement(text).name not in absent]
        return replace(base, pins=pins, requirements=requirements)

    def _lock_base(self, stack: Stack, base: UserLock) -> _LockedBase:
        with ThreadPoolExecutor(8) as threads:
            date = max(filter(None, threads.map(partial(self._released, base), base.pins)), default=None)
        dated = replace(stack, as_of=_as_of(stack.as_of, date))
        latest, wanted = replace(stack, as_of="latest"), self._wanted(dated, base)
        pins = _to_hold(base.pins.keys() - wanted.wheels.keys() - stack.axes.keys(), base.pins)
        exact = {name: f"=={version}" for name, version in pins.items()}

        def with_every_pin(stack: Stack) -> _LockedBase:
            lock = self._resolve(stack, base, wanted, (), exact)
            if unrequired := sorted(pins.keys() - lock.pins.keys()):
                more = replace(wanted, requirements=[*wanted.requirements, *unrequired])
                lock = self._resolve(stack, base, more, (), exact)
            return _LockedBase(lock, unrequired, date)

        with suppress(Unresolvable):
            return with_every_pin(dated)
        try:  # what the file leaves open may be newer than its pins
            return with_every_pin(latest)
        except Unresolvable:
            if not base.may_move:
                raise
        return _LockedBase(self._moved(latest, base, wanted, pins, ()), [], date)

    def _released(self, base: UserLock, name: str) -> str | None:
        """Return the date of a pin. Refuse a release that is not the user's, such as a namesake on a public index."""
        version = _to_hold([name], base.pins)[name]
        files, hashes = self._index.files(name, version), base.hashes.get(name)
        is_known = files and all(file.sha256 or local_path(file.url) for file in files)
        offered = map(self._index.archives.sha256, files)
        if hashes and is_known and name not in FAMILY and hashes.isdisjoint(offered):
            raise InputError(
                f"the index's {name} {version} has none of the hashes that your lock gives. "
                "Name the index that it was locked from under [sources], or lock it again."
            )
        return self._index.released(name, version)

    def _moved(
        self, stack: Stack, base: UserLock, wanted: _Wanted, pins: Mapping[str, str], limits: Sequence[str]
    ) -> Lock:
        """Lock the stack, with each of `pins` held unless it must move."""
        raised = set(stack.named)
        for name in base.pins.keys() & stack.packages.keys():
            if Version(stack.packages[name]) < Version(base.pins[name]):
                raised.remove(name)
        resolve = partial(self._resolve, stack, base, wanted, limits)
        return hold(pins, raised, resolve, partial(self.between, stack.python))

    def _resolve(
        self, stack: Stack, base: UserLock, wanted: _Wanted, limits: Sequence[str], held: Mapping[str, str]
    ) -> Lock:
        """Resolve once, on the base's build of torch if possible. `held` has a specifier for each pin."""
        constraints = [text for text in base.constraints if Requirement(text).name not in stack.named]
        constraints += [*limits, *(name + specifier for name, specifier in sorted(held.items()))]
        arguments = (wanted.requirements, constraints, _given(wanted.wheels.values(), base))
        has_torch = "torch" in base.names and "torch" not in wanted.wheels and stack.axes.get("torch") != NONE
        if base.build and has_torch and "cuda" not in stack.axes:
            torch = {"torch": held["torch"][2:]} if held.get("torch", "").startswith("==") else {}
            on_build = _with_axes(stack, {"cuda": cuda_axis(base.build), **torch})
            try:
                return self._locker.lock(_by_names(on_build), *arguments)
            except NoSuchBuild:  # a later torch comes in later builds
                if torch:
                    raise
        return self._locker.lock(_by_names(stack), *arguments)

    def _wanted(self, stack: Stack, base: UserLock | None) -> _Wanted:
        """Gather what the stack, the base and the project ask for. Where they differ, they win in that order."""
        wanted, project, target = _Wanted(), self._project, Target(stack.python)
        pinned = base.pins if base else {}
        chosen = {axis for axis, value in stack.choices if axis not in PSEUDO and not is_git(value)}
        chosen |= {each.name for each in stack.extra_requirements if each.specifier}
        needs: list[Requirement] = []  # of the wheels and the project. They may name further addresses

        def add(origin: Origin, extras: Collection[str] = ()) -> list[Requirement]:
            """Add a package that comes from no index, and return what it requires."""
            if origin.name in (*chosen, *wanted.wheels):
                return []
            try:
                wheel = self._wheelhouse.pinned(origin, stack.python, partial(self._torch_alone, stack, base))
            except BuildFailed as failure:
                raise failure if failure.lacks_toolchain else Unresolvable(str(failure)) from None
            if (name := wheel.pin.name) in (*chosen, *wanted.wheels):
                return []
            wanted.wheels[name] = wheel
            if origin.name is None:
                has_extras = extras and origin.source != "."
                wanted.requirements.append(f"{name}[{','.join(extras)}]" if has_extras else name)
            declared = list(metadata.declared(self._index.archives.metadata(wheel.file)))
            return metadata.needed(name, declared, extras, target)

        for axis, value in stack.choices:
            if is_git(value):
                needs += add(Origin(value, axis))
        for each in stack.extra_requirements:
            if each.url:
                needs += add(Origin.at(each.url, each.name), each.extras)
        if base:
            needs += [need for origin in base.origins for need in add(*origin)]
            wanted.requirements += base.requirements
        if project and project.goes_with(base):
            extras = {*(project.extras or ()), *((base and base.own_extras) or ())}
            own = metadata.needed(project.name, project.requirements, extras, target)
            if project.is_package and project.name not in chosen:
                own = add(Origin("."), extras)
            if not (base and base.is_solved):
                groups = [each for name in project.extras or () for each in project.groups.get(name, ())]
                own += metadata.needed(project.name, groups, (), target)
                sources = {origin.name: origin for origin in project.origins}
                for each in own:
                    if each.name in sources and each.name not in pinned:
                        needs += add(sources[each.name], each.extras)
                    gives_way = each.url or each.name in pinned
                    wanted.requirements.append(str(metadata.without_versions(each) if gives_way else each))
                needs += own
        for each in needs:  # the list grows meanwhile
            if each.url and each.name not in pinned:
                needs += add(Origin.at(each.url, each.name), each.extras)
        wanted.requirements = [
            str(metadata.without_versions(each) if base and each.name in chosen else each)
            for each in map(Requirement, dict.fromkeys(wanted.requirements))
            if stack.axes.get(each.name) != NONE
        ]
        return wanted

    def _torch_alone(self, stack: Stack, base: UserLock | None) -> Lock:
        """Lock only the stack's torch, for a source package to be built against."""
        axes = {}
        if base:
            axes = {"cuda": cuda_axis(base.build), **_to_hold(base.pins.keys() & {"torch"}, base.pins)}
        axes |= {a: v for a, v in _by_names(stack).choices if a in ("python", "torch", "cuda") and v != NONE}
        return self._locker.lock(Stack.of(axes, ["torch"], "release" if "torch" in axes else stack.as_of))


def _given(wheels: Iterable[Wheel], *bases: UserLock) -> Given:
    wheels = sorted(wheels, key=lambda wheel: wheel.pin.name)
    direct = [(wheel.pin.name, wheel.pin.version) for wheel in wheels]
    return Given(
        direct=tuple(wheel.pin for wheel in wheels),
        wheels=tuple(wheel.file for wheel in wheels),
        accepted=tuple(tuple(sorted([*direct, *(base.accepted or base.pins).items()])) for base in bases),
        overridden=tuple(sorted({name for base in bases for name in base.overridden})),
        members=tuple(sorted({name for base in bases for name in base.members})),
        rewrites=tuple(dict.fromkeys(each for base in bases for each in base.rewrites)),
    )


def _to_hold(names: Iterable[str], versions: Mapping[str, str]) -> dict[str, str]:
    """Return their versions without labels such as +cu126, which the cuda axis decides."""
    return {name: re.sub(rf"\+({BUILD.pattern})$", "", versions[name]) for name in names}


def _as_of(written: str, newest: str | None) -> str:
    """Choose a date that hides none of the user's pins, of which the latest came out at `newest`."""
    if written == "release":
        return clock.end_of_day(newest, DAYS_AFTER_RELEASE)[:10] if newest else "latest"
    return written if written == "latest" else max(written, (newest or "")[:10])


def _with_axes(stack: Stack, axes: Mapping[str, str]) -> Stack:
    return Stack.of(stack.axes | dict(axes), stack.extra, stack.as_of)


def _by_names(stack: Stack) -> Stack:
    """Put bare names in place of addresses and of "compatible", which a resolver does not take."""
    loose = [axis for axis, value in stack.choices if value == COMPATIBLE or is_git(value)]
    extra = [str(metadata.without_versions(each) if each.url else each) for each in stack.extra_requirements]
    return Stack.of({a: v for a, v in stack.choices if a not in loose}, [*loose, *extra], stack.as_of)

"""Locks what an index alone cannot: stacks on a user's base, with their project, or with git, path and URL packages."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.requirements import Requirement
from packaging.version import Version

from compat import clock
from compat.errors import InputError
from compat.locking import metadata
from compat.locking.builds import FAMILY, NoSuchBuild
from compat.locking.client import local_path
from compat.locking.holding import hold
from compat.locking.index import BUILD
from compat.locking.locker import DAYS_AFTER_RELEASE, Locker
from compat.locking.lockfile import Lock
from compat.locking.request import Given
from compat.locking.resolvers import Unresolvable
from compat.locking.source_builds import BuildFailed
from compat.locking.target import Target
from compat.locking.user_lock import Origin, OwnProject, UserLock
from compat.locking.wheelhouse import Wheel, Wheelhouse
from compat.once import Once
from compat.planning.addresses import is_git, shareable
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
    own: str | None = None

    def given(self) -> Given:
        wheels = [self.wheels[name] for name in sorted(self.wheels)]
        return Given(tuple(wheel.pin for wheel in wheels), tuple(wheel.file for wheel in wheels), self.own)


class UserLocker:
    """Safe to call from several threads."""

    def __init__(
        self, locker: Locker, wheelhouse: Wheelhouse, project: OwnProject | None, as_of: str
    ) -> None:
        """`as_of` is for what a base leaves open, so that all stacks on it agree."""
        self._as_of = as_of
        self._locker = locker
        self._index = locker.index
        self._wheelhouse = wheelhouse
        self._project = project
        self._installable: Once[UserLock] = Once(retries=True)
        self._bases: Once[tuple[Lock, list[str], str | None]] = Once(retries=True)

    def lock(self, stack: Stack, for_checks: Iterable[str] = (), constraints: Iterable[str] = ()) -> Lock:
        """Of a stack with no base. The project's requirements bind it."""
        wanted = self._wanted(stack, None)

        def resolve(stack: Stack) -> Lock:
            return self._locker.lock(
                _plain(stack), wanted.requirements, constraints, wanted.given(), for_checks=for_checks
            )

        if open_axes := [axis for axis, value in stack.choices if value == COMPATIBLE]:
            # A release that suits the rest may be younger than all of it.
            newest = resolve(replace(stack, as_of="latest") if stack.as_of == "release" else stack)
            stack = _with(stack, {axis: newest.pins[axis].public for axis in open_axes})
        return resolve(stack)

    def on_base(self, stack: Stack, base: UserLock, constraints: Iterable[str] = ()) -> Lock:
        """The base with the stack's moves. Checks add nothing to it: it is the user's environment that is tested."""
        base, constraints = self._installable(id(base), partial(self._on_indexes, base)), tuple(constraints)
        floor, orphans, date = self._floor(stack, base)
        is_still = all(axis == "python" or value == NONE for axis, value in stack.choices)
        if is_still and not (stack.extra or constraints or floor.pins.keys() & stack.axes.keys()):
            return floor
        wanted = self._wanted(stack, base)
        wanted.requirements += [name for name in orphans if stack.axes.get(name) != NONE]
        pins = _held(floor.pins.keys() - wanted.wheels.keys() - stack.axes.keys(), floor.versions)
        for requirement in stack.extra_requirements:
            if not requirement.specifier.contains(pins.get(requirement.name, "0"), prereleases=True):
                pins.pop(requirement.name, None)
        if "nccl" in stack.axes:
            pins = {name: version for name, version in pins.items() if not NCCL_PACKAGE.fullmatch(name)}
        dates = [self._index.released(name, version) for name, version in stack.packages.items()]
        as_of = _as_of(stack.as_of, max(filter(None, [date, *dates]), default=None))
        if stack.as_of == "release" and as_of != "latest" and COMPATIBLE not in stack.axes.values():
            with suppress(Unresolvable):  # what must move with a release may have come out long after it
                return self._moved(replace(stack, as_of=as_of), base, wanted, pins, constraints)
        as_of = "latest" if stack.as_of == "release" else as_of
        return self._moved(replace(stack, as_of=as_of), base, wanted, pins, constraints)

    def after(self, stack: Stack, edited: UserLock, before: UserLock, near: Lock) -> Lock:
        """Of a later version of a user's file. `near` is the earlier one's lock, and holds what both leave open."""
        if not edited.is_solved:  # pip would refuse a conflict that the edit brought
            edited.accepted = before.accepted or before.pins
        lock = self.on_base(stack, edited)
        reworded = {Requirement(text).name for text in set(edited.requirements) - set(before.requirements)}
        still_open = (
            (lock.pins.keys() & near.pins.keys())
            - edited.pins.keys()
            - lock.direct.keys()
            - near.direct.keys()
        )
        if all(lock.pins[name] == near.pins[name] for name in still_open - reworded):
            return lock
        fixed = _held(lock.pins.keys() & {*edited.pins, *reworded} - lock.direct.keys(), lock.versions)
        wanted = self._wanted(stack, edited)
        wanted.requirements += fixed
        exact = [f"{name}=={version}" for name, version in fixed.items()]
        return self._moved(stack, edited, wanted, _held(still_open - reworded, near.versions), exact)

    def _floor(self, stack: Stack, base: UserLock) -> tuple[Lock, list[str], str | None]:
        """The base before any move. It lacks what the stack sets to "none" and would have to be built first."""
        built = {self._project and self._project.name, *(origin.name for origin, _ in base.origins)}
        absent = {axis: value for axis, value in stack.choices if value == NONE and axis in built}
        still = Stack.of({"python": stack.python, **absent}, as_of=self._as_of)
        return self._bases((still, id(base)), partial(self._base, still, base))

    def given(self, locks: Sequence[Lock], bases: Iterable[UserLock]) -> Given:
        """What is needed to lock these again, or a mix of them. It has the direct pins of all."""
        wheels = [
            wheel
            for lock in locks
            for wheel in self._wheelhouse.wheels(
                lock, lambda *_: None, (p for p in lock.pins.values() if p.source)
            )
        ]
        own = next((wheel.pin.name for wheel in wheels if wheel.pin.source == "."), None)
        given = Given(tuple(wheel.pin for wheel in wheels), tuple(wheel.file for wheel in wheels), own)
        return _accepting(given, *bases)

    def between(self, python: str, name: str, start: str, end: str) -> list[str]:
        low, high = sorted(map(Version, (start, end)))
        found = {
            Version(v.public) for v in self._index.available(name, Target(python)) if not v.is_prerelease
        }
        return [str(v) for v in sorted(found, reverse=high == Version(start)) if low < v < high]

    def _on_indexes(self, base: UserLock) -> UserLock:
        """conda and the system list packages that no index has."""
        names = [name for name in base.pins if name not in FAMILY and base.has_system_packages]
        with ThreadPoolExecutor(8) as threads:
            found = threads.map(lambda name: self._index.releases(name, "0"), names)
            absent = {name for name, releases in zip(names, found, strict=True) if not releases}
        return replace(
            base,
            pins={name: version for name, version in base.pins.items() if name not in absent},
            requirements=[text for text in base.requirements if Requirement(text).name not in absent],
        )

    def _base(
        self,
        stack: Stack,
        base: UserLock,
    ) -> tuple[Lock, list[str], str | None]:
        """Its lock; the pins that nothing in it requires; and when its newest release came out."""
        with ThreadPoolExecutor(8) as threads:
            date = max(filter(None, threads.map(partial(self._released, base), base.pins)), default=None)
        stack = replace(stack, as_of=_as_of(stack.as_of, date))
        wanted = self._wanted(stack, base)
        pins = _held(base.pins.keys() - wanted.wheels.keys() - stack.axes.keys(), base.pins)
        exact = {name: f"=={version}" for name, version in pins.items()}

        def whole(stack: Stack) -> tuple[Lock, list[str], str | None]:
            lock = self._resolve(stack, base, wanted, (), exact)
            if orphans := sorted(pins.keys() - lock.pins.keys()):
                more = replace(wanted, requirements=[*wanted.requirements, *orphans])
                lock = self._resolve(stack, base, more, (), exact)
            return lock, orphans, date

        with suppress(Unresolvable):
            return whole(stack)
        try:  # what the file leaves open may be newer than its pins
            return whole(stack := replace(stack, as_of="latest"))
        except Unresolvable:
            if not base.may_move:
                raise
        return self._moved(stack, base, wanted, pins, ()), [], date

    def _released(self, base: UserLock, name: str) -> str | None:
        """It also refuses a release that is not the one that the user locked, such as a namesake on a public index."""
        version = _held([name], base.pins)[name]
        files, hashes = self._index.files(name, version), base.hashes.get(name)
        is_known = files and all(file.sha256 or local_path(file.url) for file in files)
        if hashes and is_known and name not in FAMILY and hashes.isdisjoint(map(self._index.sha256, files)):
            raise InputError(
                f"the index's {name} {version} has none of the hashes that your lock gives. "
                "Name the index that it was locked from under [sources], or lock it again."
            )
        return min((file.uploaded for file in files if file.uploaded), default=None)

    def _moved(
        self,
        stack: Stack,
        base: UserLock,
        wanted: _Wanted,
        pins: Mapping[str, str],
        constraints: Iterable[str],
    ) -> Lock:
        lowered = {
            name
            for name, version in stack.packages.items()
            if name in base.pins and Version(version) < Version(base.pins[name])
        }
        resolve = partial(self._resolve, stack, base, wanted, tuple(constraints))
        return hold(pins, set(stack.named) - lowered, resolve, partial(self.between, stack.python))

    def _resolve(
        self,
        stack: Stack,
        base: UserLock,
        wanted: _Wanted,
        constraints: Sequence[str],
        specifiers: Mapping[str, str],
    ) -> Lock:
        named = set(stack.named)
        limits = [text for text in base.constraints if Requirement(text).name not in named]
        limits += [*constraints, *(name + specifier for name, specifier in sorted(specifiers.items()))]
        given = _accepting(wanted.given(), base)
        has_torch = "torch" in base.names and "torch" not in wanted.wheels and stack.axes.get("torch") != NONE
        if base.build and has_torch and "cuda" not in stack.axes:
            is_held = specifiers.get("torch", "").startswith("==")
            build = {"cuda": cuda_axis(base.build)} | ({"torch": specifiers["torch"][2:]} if is_held else {})
            try:
                return self._locker.lock(_plain(_with(stack, build)), wanted.requirements, limits, given)
            except NoSuchBuild:  # a later torch comes in later builds
                if is_held:
                    raise
        return self._locker.lock(_plain(stack), wanted.requirements, limits, given)

    def _wanted(self, stack: Stack, base: UserLock | None) -> _Wanted:
        """The stack's word on a package wins over the base's, and the base's over the project's."""
        wanted, project, target = _Wanted(), self._project, Target(stack.python)
        settled = {axis for axis, value in stack.choices if axis not in PSEUDO and not is_git(value)}
        settled |= {each.name for each in stack.extra_requirements if each.specifier}
        origins: list[tuple[Origin, tuple[str, ...]]] = [
            (Origin(value, axis), ()) for axis, value in stack.choices if is_git(value)
        ]
        origins += [(_origin(each), tuple(each.extras)) for each in stack.extra_requirements if each.url]

        def add(origin: Origin, extras: Collection[str] = ()) -> list[Requirement]:
            """Returns what its wheel requires."""
            if origin.name in (*settled, *wanted.wheels):
                return []
            try:
                wheel = self._wheelhouse.pinned(origin, stack.python, partial(self._torch_alone, stack, base))
            except BuildFailed as failure:
                raise failure if failure.lacks_toolchain else Unresolvable(str(failure)) from None
            if (name := wheel.pin.name) in (*settled, *wanted.wheels):
                return []
            wanted.wheels[name] = wheel
            wanted.own = name if origin.source == "." else wanted.own
            if origin.name is None:
                wanted.requirements.append(
                    f"{name}[{','.join(extras)}]" if extras and name != wanted.own else name
                )
            declared = list(metadata.declared(self._index.archives.metadata(wheel.file)))
            return metadata.needed(name, declared, extras, target)

        addressed = [each for origin in (*origins, *(base.origins if base else ())) for each in add(*origin)]
        wanted.requirements += base.requirements if base else ()
        if project and project.goes_with(base):
            extras = {*(project.extras or ()), *((base and base.own_extras) or ())}
            own = metadata.needed(project.name, project.requirements, extras, target)
            if project.is_package and project.name not in settled:
                own = add(Origin("."), extras)
            if not (base and base.is_solved):
                groups = [each for name in project.extras or () for each in project.groups.get(name, ())]
                own += metadata.needed(project.name, groups, (), target)
                sources = {origin.name: origin for origin in project.origins}
                for each in own:
                    if each.name in sources and not (base and each.name in base.pins):
                        addressed += add(sources[each.name], each.extras)
                    is_loosened = each.url or (base and (each.name in base.pins or each.name in settled))
                    wanted.requirements.append(str(metadata.without_versions(each) if is_loosened else each))
                addressed += own
        for each in addressed:  # it grows
            if each.url and not (base and each.name in base.pins):
                addressed += add(_origin(each), each.extras)
        requirements = map(Requirement, dict.fromkeys(wanted.requirements))
        wanted.requirements = [
            str(metadata.without_versions(each) if base and each.name in settled else each)
            for each in requirements
            if stack.axes.get(each.name) != NONE
        ]
        return wanted

    def _torch_alone(self, stack: Stack, base: UserLock | None) -> Lock:
        axes = (
            {"cuda": cuda_axis(base.build)} | _held(base.pins.keys() & {"torch"}, base.pins) if base else {}
        )
        axes |= {a: v for a, v in _plain(stack).choices if a in ("python", "torch", "cuda") and v != NONE}
        return self._locker.lock(Stack.of(axes, ["torch"], "release" if "torch" in axes else stack.as_of))


def _origin(requirement: Requirement) -> Origin:
    url = requirement.url or ""
    hashes = tuple(re.findall(r"[#&]sha256=(\w+)", url))
    if is_git(url):
        return Origin(url, requirement.name)
    return Origin(shareable(url).partition("#")[0], requirement.name, hashes, url if "://" in url else None)


def _accepting(given: Given, *bases: UserLock) -> Given:
    direct = [(pin.name, pin.version) for pin in given.direct]
    return replace(
        given,
        accepted=tuple(tuple(sorted([*direct, *(base.accepted or base.pins).items()])) for base in bases),
        overridden=tuple(sorted({name for base in bases for name in base.overridden})),
        rewrites=tuple(dict.fromkeys(each for base in bases for each in base.rewrites)),
        members=tuple(sorted({name for base in bases for name in base.members})),
    )


def _held(names: Iterable[str], versions: Mapping[str, str]) -> dict[str, str]:
    """Without labels such as +cu126, which the cuda axis decides."""
    parts = {name: versions[name].partition("+") for name in names}
    return {
        name: public if BUILD.fullmatch(label) else versions[name]
        for name, (public, _, label) in parts.items()
    }


def _as_of(written: str, newest: str | None) -> str:
    """No date hides a release that the user has pinned."""
    if written == "release":
        return clock.end_of_day(newest, DAYS_AFTER_RELEASE)[:10] if newest else "latest"
    return written if written == "latest" else max(written, (newest or "")[:10])


def _with(stack: Stack, axes: Mapping[str, str]) -> Stack:
    return Stack.of(stack.axes | dict(axes), stack.extra, stack.as_of)


def _plain(stack: Stack) -> Stack:
    """With bare names in place of addresses and of "compatible"."""
    loose = [axis for axis, value in stack.choices if value == COMPATIBLE or is_git(value)]
    extra = [str(metadata.without_versions(each) if each.url else each) for each in stack.extra_requirements]
    return Stack.of({a: v for a, v in stack.choices if a not in loose}, [*loose, *extra], stack.as_of)

"""The command that makes a move with the user's own tool."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from compat.files import read_text
from compat.locking import metadata
from compat.locking.lockfile import Pin
from compat.locking.target import Target
from compat.locking.user_lock import OwnProject, UserLock
from compat.planning.base_python import LOCK_LIMIT
from compat.redact import without_credentials

Pins = Mapping[str, Pin | None]  # None takes a package away
Section = tuple[str, ...]  # the options that name a workspace's member, an extra or a group
_IN_EXTRA = re.compile(r'(?:^| and )extra == "([\w.-]+)"$')


def _declared(projects: Sequence[OwnProject]) -> Iterator[tuple[Requirement, Section]]:
    """Each as pyproject.toml has it. The first project is the one in which the command runs."""
    for project in projects:
        member = () if project is projects[0] else ("--package", project.name or "")
        for each in project.requirements:
            if extra := _IN_EXTRA.search(marker := str(each.marker)):
                written = Requirement(str(each))
                written.marker = Marker(rest) if (rest := marker[: extra.start()]) else None
                yield written, (*member, "--optional", extra[1])
            else:
                yield each, member
        for name, group in project.groups.items():
            yield from ((each, (*member, "--group", name)) for each in group)


def _forbids(requirement: Requirement, pin: Pin | None) -> bool:
    return bool(pin and not pin.source and not requirement.specifier.contains(pin.version, prereleases=True))


def overstepped(pins: Pins, lock: UserLock, projects: Sequence[OwnProject]) -> list[str]:
    """What pyproject.toml says, in requirements or in uv's constraints and overrides, and these pins do not meet."""
    limits = [each for each, _ in _declared(projects)]
    limits += map(Requirement, lock.constraints if lock.tool == "uv" else ())
    unmet = (f"{each.name}{each.specifier}" for each in limits if _forbids(each, pins.get(each.name)))
    return list(dict.fromkeys(unmet))


def not_locked(lock: UserLock, projects: Sequence[OwnProject], target: Target) -> list[str]:
    """What pyproject.toml requires here and its lock does not meet, because it was edited after the locking."""
    if lock.tool not in ("uv", "poetry", "pdm"):
        return []
    present = {*lock.names, *lock.unselected, *(project.name for project in projects)}
    unmet = (
        f"{each.name}{each.specifier}"
        for project in projects
        for each in metadata.needed(project.name, project.requirements, (), target)
        if each.name not in lock.overridden
        and (
            not each.specifier.contains(lock.pins[each.name], prereleases=True)
            if each.name in lock.pins
            else each.name not in present
        )
    )
    return list(dict.fromkeys(unmet))


def command_for(
    pins: Pins, new: Collection[str], lock: UserLock, file: Path, projects: Sequence[OwnProject]
) -> str:
    """`new` are the packages that the user must ask for, since nothing else would bring them."""
    kept = [pin for pin in pins.values() if pin]
    gone = [name for name, pin in pins.items() if not pin]
    upgrades = [word for pin in kept if not pin.source for word in ("-P", _requirement(pin))]
    folder = projects[0].folder
    where = [] if os.path.samefile(folder, ".") else ["--project", os.path.relpath(folder)]
    places = {pin: [place for place in _declared(projects) if place[0].name == pin.name] for pin in kept}
    if lock.tool == "uv":  # it can move a pin without a word in pyproject.toml, if that allows the release
        for pin in (pin for pin in kept if not pin.source and pin.name not in new):
            places[pin] = [place for place in places[pin] if _forbids(place[0], pin)]
            if not places[pin]:
                del places[pin]
        steps = [["uv", "add", *where, "--frozen", *words] for words in _by_section(places)]
        steps += [["uv", "remove", *where, "--frozen", *gone]] * bool(gone)
        steps.append(["uv", "lock", *where, *upgrades])
    elif lock.tool == "poetry":
        steps = [["poetry", "add", *where, "--lock", *words] for words in _by_section(places)]
        steps += [["poetry", "remove", *where, "--lock", *gone]] * bool(gone)
    elif lock.tool in ("pip-compile", "uv pip compile") and not (gone or new or any(p.source for p in kept)):
        steps = [[*_compiler(lock.tool, file), *upgrades]]
    else:
        add, remove = ("pdm add", "pdm remove") if lock.tool == "pdm" else ("pip install", "pip uninstall")
        steps = [[*add.split(), *map(_requirement, kept)]] * bool(kept)
        steps += [[*remove.split(), *gone]] * bool(gone)
    return " && ".join(map(shlex.join, steps))


def by_hand(pins: Pins, command: str, file: Path) -> str | None:
    """The file that the user must edit: pip changes none, and a compiler keeps to its input."""
    if command.startswith("pip "):
        return file.name if file.is_file() else None
    source = file.with_suffix(".in")
    if "compile" in command and source.is_file():
        for line in read_text(source, limit=LOCK_LIMIT).splitlines():
            with suppress(InvalidRequirement):
                wanted = Requirement(line.partition("#")[0].strip())
                if _forbids(wanted, pins.get(canonicalize_name(wanted.name))):
                    return source.name
    return None


def _by_section(places: Mapping[Pin, Sequence[tuple[Requirement, Section]]]) -> list[list[str]]:
    """Arguments that put each pin where pyproject.toml declares it, with the extras and marker that it has there."""
    sections = defaultdict(list)
    for pin, declared in places.items():
        for each, section in declared or [(Requirement(pin.name), ())]:
            marker = f" ; {each.marker}" if each.marker else ""
            sections[section].append(_requirement(pin, each.extras) + marker)
    return [[*section, *dict.fromkeys(texts)] for section, texts in sections.items()]


def _requirement(pin: Pin, extras: Collection[str] = ()) -> str:
    name = f"{pin.name}[{','.join(sorted(extras))}]" if extras else pin.name
    if pin.source:
        return f"{name} @ {pin.source}" if "://" in pin.source else pin.source
    return f"{name}=={pin.public}"


def _compiler(tool: str, file: Path) -> list[str]:
    """The command that the file's header gives."""
    found = re.search(rf"(?m)^# {{2,}}({tool}\b.*)", read_text(file, limit=LOCK_LIMIT))
    with suppress(ValueError):
        if found:
            return shlex.split(without_credentials(found[1]))
    return [*tool.split(), os.path.relpath(file.with_suffix(".in")), "-o", os.path.relpath(file)]

"""Words the command that makes a move with the user's own tool. `proving.py` tries it before it is shown."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from compat.locking import metadata
from compat.locking.lockfile import Pin
from compat.locking.target import Target
from compat.locking.user_lock import OwnProject, UserLock
from compat.redact import without_credentials

Pins = Mapping[str, Pin | None]  # None takes a package away
Section = tuple[str, ...]  # the options that name a workspace's member, an extra or a group
Step = list[str]  # one program and its arguments
_IN_EXTRA = re.compile(r'(?:^| and )extra == "([\w.-]+)"$')
_HEADER = re.compile(r"(?m)^# {2,}((?:uv pip compile|uv export|pip-compile)\b.*)")
_OUTPUT = re.compile(r"-o.*|--output-file(=.*)?")


def _declared(projects: Sequence[OwnProject]) -> Iterator[tuple[Requirement, Section]]:
    """Yield each requirement as pyproject.toml has it. The command runs in the first project."""
    for project in projects:
        member = () if project is projects[0] else ("--package", project.name or "")
        for each in project.requirements:
            if extra := _IN_EXTRA.search(marker := str(each.marker)):
                written = Requirement(str(each))
                written.marker = Marker(rest) if (rest := marker[: extra.start()]) else None
                yield written, (*member, "--optional", extra[1])
            else:
                yield each, member
        groups = {name: Counter(group) for name, group in project.groups.items()}
        for name, entries in project.document.get("dependency-groups", {}).items():
            included = [
                canonicalize_name(each["include-group"]) for each in entries if isinstance(each, dict)
            ]
            for other in included:  # a requirement is changed in the group that spells it out
                groups.get(canonicalize_name(name), Counter()).subtract(project.groups.get(other, ()))
        for name, group in groups.items():
            yield from ((each, (*member, "--group", name)) for each in +group)


def forbids(requirement: Requirement, pin: Pin | None) -> bool:
    return bool(pin and not pin.source and not requirement.specifier.contains(pin.version, prereleases=True))


def overstepped(pins: Pins, lock: UserLock, projects: Sequence[OwnProject]) -> list[str]:
    """Return the requirements of pyproject.toml, and uv's constraints and overrides, that these pins break."""
    limits = [each for each, _ in _declared(projects)]
    limits += map(Requirement, lock.constraints if lock.tool == "uv" else ())
    unmet = (f"{each.name}{each.specifier}" for each in limits if forbids(each, pins.get(each.name)))
    return list(dict.fromkeys(unmet))


def not_locked(lock: UserLock, projects: Sequence[OwnProject], target: Target) -> list[str]:
    """Return what pyproject.toml requires here and its lock does not meet, as after an edit."""
    if lock.tool not in ("uv", "poetry", "pdm"):
        return []
    present = {*lock.names, *lock.unselected, *(project.name for project in projects)}
    unmet = []
    for project in projects:
        for each in metadata.needed(project.name, project.requirements, (), target):
            pin = lock.pins.get(each.name)
            is_met = each.specifier.contains(pin, prereleases=True) if pin else each.name in present
            if not is_met and each.name not in lock.overridden:
                unmet.append(f"{each.name}{each.specifier}")
    return list(dict.fromkeys(unmet))


@dataclass(frozen=True)
class LockChange:
    """What a command must do to the user's lock."""

    pins: Pins  # the packages that it names
    wanted: Collection[str]  # those of them that the user asked about, or that were found at fault
    new: Collection[str]  # those that the user must ask for, since nothing else would bring them
    lock: UserLock
    projects: Sequence[OwnProject]
    target: Target
    # Markers that leave other Pythons or platforms free to get another release, by package.
    markers: Mapping[str, str] = field(default_factory=dict)

    @property
    def kept(self) -> list[Pin]:
        return [pin for pin in self.pins.values() if pin]

    @property
    def gone(self) -> list[str]:
        return [name for name, pin in self.pins.items() if not pin]

    def declarations(self, pin: Pin) -> list[tuple[Requirement, Section]]:
        """Return where pyproject.toml asks for a package on this platform."""
        found = ((each, at) for each, at in _declared(self.projects) if each.name == pin.name)
        return [
            (each, at) for each, at in found if self.target.meets(str(each.marker or ""), self.lock.choices)
        ]


def uv_steps(move: LockChange) -> list[Step]:
    """Word the move for uv, which needs no change to pyproject.toml if that allows the release."""
    sections = defaultdict(list)
    upgrades = []
    removals: list[Step] = []
    addressed = {origin.name for origin, _ in move.lock.origins}
    for pin in move.kept:
        declared = move.declarations(pin)
        if pin.source or pin.name in move.new:
            declared = declared or [(Requirement(pin.name), ())]
        elif pin.name in addressed:  # only removing a package takes its line out of [tool.uv.sources]
            removals += ([*section, pin.name] for section in dict.fromkeys(at for _, at in declared))
        else:
            declared = [(each, section) for each, section in declared if forbids(each, pin)]
        for each, section in declared:
            sections[section].append(_in_place_of(each, pin))
        if not pin.source:
            marker = f" ; {move.markers[pin.name]}" if pin.name in move.markers else ""
            upgrades += ["-P", f"{pin.name}=={pin.public}{marker}"]
    if move.gone:
        removals.append(move.gone)
    additions = ([*section, *dict.fromkeys(texts)] for section, texts in sections.items())
    return [
        *(["uv", "remove", "--frozen", *words] for words in removals),
        *(["uv", "add", "--frozen", *words] for words in additions),
        ["uv", "lock", *upgrades],
    ]


def adding_steps(move: LockChange) -> list[Step]:
    """Word the move for Poetry or PDM. They replace a whole entry, so its extras and source are given again."""
    project, tool = move.projects[0], move.lock.tool
    only_lock = "--lock" if tool == "poetry" else "--no-sync"
    names = {each.get("url"): each["name"] for each in project.settings("poetry").get("source", ())}
    sections = defaultdict(list)
    for pin in move.kept:
        source = None if pin.source else project.sources.get(pin.name)
        from_source = ("--source", names[source.index]) if source and source.index in names else ()
        for each, section in move.declarations(pin) or [(Requirement(pin.name), ())]:
            if tool == "pdm" and section:
                section = ("-dG" if section[0] == "--group" else "-G", section[1])
            sections[(*section, *from_source)].append(_in_place_of(each, pin))
    steps = [[tool, "add", only_lock, *section, *dict.fromkeys(texts)] for section, texts in sections.items()]
    return [*steps, [tool, "remove", only_lock, *move.gone]] if move.gone else steps


def pip_steps(move: LockChange, options: Sequence[str]) -> list[Step]:
    steps = [["pip", "install", *(requirement(pin) for pin in move.kept), *options]] if move.kept else []
    return [*steps, ["pip", "uninstall", *move.gone]] if move.gone else steps


def header_command(text: str) -> Step:
    """Return the command that a generated file gives in its header, without its output. It is empty for others."""
    found = _HEADER.search(text, 0, 10_000)
    try:
        words = shlex.split(without_credentials(found[1])) if found else []
    except ValueError:
        return []
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not _OUTPUT.fullmatch(word) and before not in ("-o", "--output-file")
    ]


def written(steps: Sequence[Step], folder: Path) -> str:
    """Join steps into one line for a shell, which runs them in `folder` and stays where it is."""
    line = " && ".join(map(shlex.join, steps))
    return line if os.path.samefile(folder, ".") else f"(cd {shlex.quote(os.path.relpath(folder))} && {line})"


def requirement(pin: Pin, extras: Collection[str] = (), *, labelled: bool = True) -> str:
    name = f"{pin.name}[{','.join(sorted(extras))}]" if extras else pin.name
    if pin.source:
        return f"{name} @ {pin.source}" if "://" in pin.source else pin.source
    return f"{name}=={pin.version if labelled else pin.public}"


def _in_place_of(declared: Requirement, pin: Pin) -> str:
    """Keep the extras and the marker, and a label such as +cu126 only if pyproject.toml had one."""
    text = requirement(pin, declared.extras, labelled="+" in str(declared.specifier))
    return f"{text} ; {declared.marker}" if declared.marker else text

"""A requirements file, as pip would install it here."""

import os
import re
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from compat.errors import InputError
from compat.files import read_text
from compat.locking.listing import name_and_version
from compat.locking.target import Target
from compat.locking.user_lock import UserLock
from compat.planning.addresses import logins_in
from compat.planning.base_python import LOCK_LIMIT
from compat.planning.matrix import split_extras
from compat.running.user_locks.places import Places

_MOST_FILES = 100
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[ =]*(.*)", re.IGNORECASE)
_LOCATION = re.compile(r"(?i)[\w+]+://.*|file:.*|[.~/].*|[\w.-]+/\S*|\S+\.(whl|tar\.gz|zip)(\[.*\])?")
_NAMED = re.compile(r"([\w.-]+(?:\[[\w, .-]*\])?) *@ *(.+)")


class RequirementsReader:
    def __init__(self, target: Target, places: Places) -> None:
        self.lock = UserLock("requirements")
        self.unread: list[str] = []  # lines that are no requirement
        self._target = target
        self._places = places
        self._seen: set[Path] = set()

    def read(self, path: Path, text: str, *, as_constraints: bool = False) -> None:
        text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1], found[0]), text)
        self.lock.logins += logins_in(text)
        if not self._seen and (maker := re.search(r"(?m)^#.*\b(uv pip compile|pip-compile)\b", text)):
            self.lock.tool = "pip-compile" if maker[1] == "pip-compile" else "uv pip compile"
        self._seen.add(path)
        for number, whole in enumerate(re.sub(r"(?m)^(?:.*\\[ \t]*\n)+.*", _joined, text).split("\n"), 1):
            line = re.split(r"(?:^|\s)#", whole)[0].strip()
            try:
                if (option := _OPTION.fullmatch(line)) and option[1].lower() not in ("-e", "--editable"):
                    self._option(path, option[1].lower(), option[2].strip("\"'"))
                elif line:
                    self._requirement(option[2] if option else line, as_constraints)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}.") from None

    def _option(self, path: Path, name: str, value: str) -> None:
        if name in ("-r", "--requirement", "-c", "--constraint"):
            if "://" in value or len(self._seen) >= _MOST_FILES:
                raise ValueError(
                    f"only up to {_MOST_FILES} files on this machine can be included. Give a lock instead"
                )
            if (included := Path(os.path.normpath(path.parent / value))) not in self._seen:
                text = read_text(self._places.as_committed(included), limit=LOCK_LIMIT)
                self.read(included, text, as_constraints=name in ("-c", "--constraint"))
        elif name in ("-i", "--index-url"):
            self.lock.indexes.append(self._places.index(value))
        elif name == "--extra-index-url":
            self.lock.indexes.insert(0, self._places.index(value))
        elif name in ("-f", "--find-links"):
            self.lock.find_links.append(value if re.match("https?://", value) else self._places.index(value))

    def _requirement(self, line: str, is_constraint: bool) -> None:
        hashes = re.findall(r"(?i)--hash[= ]sha256:(\w+)", line)
        line, _, marker = re.split(r"\s--[a-zA-Z]", line)[0].partition(";")
        if not self._target.meets(marker.strip()):
            return
        named = _NAMED.fullmatch(line := line.strip())
        if _LOCATION.fullmatch(named[2] if named else line):
            self._location(named[2] if named else line, named[1] if named else None, hashes)
            return
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            self.unread.append(line)
            return
        name = requirement.name = canonicalize_name(requirement.name)
        exact = [each.version for each in requirement.specifier if each.operator in ("==", "===")]
        if is_constraint:
            self.lock.constraints.append(name + str(requirement.specifier))
        elif exact and _is_the_systems(exact[0]):
            self.lock.has_system_packages = True
            self.lock.notes.append(
                f"{name} {exact[0]} is not a release that an index has, so it is left out."
            )
        elif exact and "*" not in exact[0]:
            if (earlier := self.lock.pins.setdefault(name, exact[0].lower())) not in requirement.specifier:
                raise ValueError(f"{name} is pinned to {earlier} already. Keep one of the two")
            self.lock.hashes.setdefault(name, set()).update(map(str.lower, hashes))
            self.lock.requirements.append(f"{name}[{','.join(sorted(requirement.extras))}]")
        else:
            self.lock.requirements.append(str(requirement))

    def _location(self, written: str, name: str | None, hashes: list[str]) -> None:
        egg = re.search(r"[#&]egg=([\w.-]+(?:\[[\w, .-]*\])?)", written)
        written, extras = split_extras(written)
        name, more = split_extras(name or (egg[1] if egg else ""))
        archive = name_and_version(written.partition("#")[0].partition("?")[0].rpartition("/")[2])
        origin = self._places.origin(written, name or None, hashes)
        if archive and not name and written.endswith(".whl"):
            origin = replace(origin, name=canonicalize_name(archive[0]))
        self.lock.origins.append((origin, (*extras, *more)))
        if origin.name:
            self.lock.requirements.append(f"{origin.name}[{','.join((*extras, *more))}]")


def _is_the_systems(version: str) -> bool:
    """As pip freeze shows Debian's and Ubuntu's builds: 2.4.0+ubuntu1, or 1.1build1, which is no version to pip."""
    try:
        return bool(re.search(r"ubuntu|deb\d|dfsg|nmu", Version(version.removesuffix(".*")).local or ""))
    except InvalidVersion:
        return True


def _joined(lines: re.Match[str]) -> str:
    """On the first of its lines, so that later ones keep their numbers."""
    return re.sub(r"\\[ \t]*\n", " ", lines[0]) + "\n" * lines[0].count("\n")

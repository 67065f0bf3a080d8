"""Reads requirements as pip does: files written by hand, pip freeze, compiled files, and our own locks."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from compat.envfiles.folders import Folder, NotAtHand
from compat.envfiles.listing import normalise
from compat.errors import InputError
from compat.locking.target import Target
from compat.locking.user_lock import Contents, Package
from compat.planning.addresses import logins_in

_MOST_TEXT = 1_000_000  # characters of requirements, without their hashes
_LONGEST_LINE = 20_000  # likewise
_NAME = r"[a-z0-9][\w.-]*+"
_EXTRAS = r"\[([\w, .-]*)\]"
_PLAIN_PIN = re.compile(rf"(?ai)({_NAME})(?<![_.-])(==\d+(?:\.\d+)+(?:\+[a-z0-9]+)?)")
_LIKE_A_REQUIREMENT = re.compile(rf"(?i){_NAME}\s*(?:[\[(<>=!~@;]|$)")
_OPTION = re.compile(r"(?i)(-[a-z]|--[a-z-]+)[ =]*(.*)")
_LOCATION = re.compile(r"(?i)[\w+]++://.*|file:.*|[.~/].*|[\w.-]++/\S*|\S+\.(whl|tar\.gz|zip)(\[.*\])?")
_NAMED = re.compile(rf"(?i)({_NAME}) *(?:{_EXTRAS})? *@ *(.+)")
_EGG = re.compile(rf"(?i)[#&]egg=({_NAME})(?:{_EXTRAS})?")
_WHEEL = re.compile(r"(?:^|/)(\w[\w.]*)-\d[^/]*\.whl(?:$|[#?])")
_MAKER = re.compile(r"(?m)^#.*\b(uv pip compile|uv export|pip-compile)\b")


def read_requirements(text: str, target: Target, folder: Folder) -> Contents:
    contents = Contents("requirements")
    if maker := _MAKER.search(text, 0, _LONGEST_LINE):
        contents.tool = maker[1]  # type: ignore[assignment]
    size = 0
    for line in _read(contents, text, target, folder, as_constraints=False):
        if (size := size + len(line.partition(" --")[0])) > _MOST_TEXT:
            raise InputError(f"it has more than {_MOST_TEXT / 1e6:.0f} MB of requirements. Give fewer.")
    return contents


def _read(
    contents: Contents, text: str, target: Target, folder: Folder, *, as_constraints: bool
) -> Iterator[str]:
    """Add each line to the contents, and yield those that take time to read."""
    text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1], found[0]), text)
    for number, line in logical_lines(text):
        contents.logins += logins_in(line[:_LONGEST_LINE])
        option = _OPTION.fullmatch(line)
        name, value = (option[1].lower(), option[2].strip("\"'")) if option else ("-e", line)
        if name in ("-r", "--requirement", "-c", "--constraint"):
            try:
                included, beside = folder.open(value)
            except NotAtHand as why:
                contents.unread.append(str(why))
                continue
            yield from _read(contents, included, target, beside, as_constraints=name.strip("-")[0] == "c")
        elif name in ("-i", "--index-url", "--extra-index-url", "-f", "--find-links"):
            urls = contents.find_links if name in ("-f", "--find-links") else contents.indexes
            urls.insert(0 if name == "--extra-index-url" else len(urls), value)
            contents.index_options += [name, value]
        elif name not in ("-e", "--editable"):
            continue
        elif not (parsed := parse_requirement(value)):
            contents.stray.append(line[:200])
        elif as_constraints:
            if parsed[0].name and target.meets(parsed[1]):
                contents.constraints.append(parsed[0].name + parsed[0].specifier)
        elif not target.meets(parsed[1]):
            contents.elsewhere.append(parsed[0])
        else:
            where = ", ".join([*map(str, folder.files[-1:]), f"line {number}"])
            contents.packages.append(replace(parsed[0], where=where))
        start = line[:200].partition(";")[0].strip()
        if option or _LIKE_A_REQUIREMENT.match(line) or _LOCATION.fullmatch(start):
            yield line[:_LONGEST_LINE]


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, without comments, and joined to the lines that continue it."""
    parts: list[str] = []
    for number, line in enumerate(f"{text}\n".split("\n"), 1):
        line = (re.split(r"(?:^|\s)#", line, maxsplit=1)[0] if "#" in line else line).strip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := " ".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


def parse_requirement(line: str) -> tuple[Package, str] | None:
    """Return the package and its marker, or None if the line is no requirement, address or path."""
    line, _, options = line.replace("\t", " ").partition(" --")
    hashes = tuple(re.findall(r"hash[= ]sha256:(\w+)", options.lower()))
    if len(line) > _LONGEST_LINE:
        return None
    line, _, marker = (part.strip() for part in line.partition(";"))
    if plain := _PLAIN_PIN.fullmatch(line):  # most lines, and ten times as quick
        return Package(normalise(plain[1]), plain[2], hashes=hashes), marker
    named = _NAMED.fullmatch(line)
    if _LOCATION.fullmatch(place := named[3] if named else line):
        trailing = re.search(rf"{_EXTRAS}$", place)
        place = place[: trailing.start()].strip() if trailing else place
        known = named or _EGG.search(line)
        wheel = _WHEEL.search(place)
        name = known[1] if known else wheel[1] if wheel else ""
        written = f"{(known and known[2]) or ''} {trailing[1] if trailing else ''}"
        extras = tuple(sorted(set(map(normalise, re.findall(r"[\w.-]+", written)))))
        return Package(normalise(name), "", extras, place, hashes=hashes), marker
    try:
        requirement = Requirement(line) if _LIKE_A_REQUIREMENT.match(line) else None
    except InvalidRequirement:
        return None
    return (replace(package_of(requirement), hashes=hashes), marker) if requirement else None


def package_of(requirement: Requirement) -> Package:
    extras = tuple(sorted(map(normalise, requirement.extras)))
    return Package(normalise(requirement.name), str(requirement.specifier), extras, requirement.url or "")

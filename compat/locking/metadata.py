"""What a release requires: read from its metadata, and adjusted for a resolver where the user's lock knows better."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from compat.locking.listing import File
from compat.locking.request import Given
from compat.locking.target import Target
from compat.locking.user_lock import Rewrite

_REQUIRES = re.compile(rb"(?im)^Requires-Dist:(.*)\n?")


def declared(metadata: bytes) -> Iterator[Requirement]:
    """Yield the requirements in a release's metadata, with normalised names."""
    for text in _REQUIRES.findall(metadata):
        with suppress(InvalidRequirement):
            requirement = Requirement(text.decode(errors="replace").strip())
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


def needed(
    name: str | None, requirements: Collection[Requirement], extras: Collection[str], target: Target
) -> list[Requirement]:
    """Return the requirements of `name` that apply, without markers. One of its extras may ask for another."""
    applying = [each for each in requirements if target.meets(str(each.marker or ""), extras)]
    more = {canonicalize_name(extra) for each in applying if each.name == name for extra in each.extras}
    if not more <= set(extras):
        return needed(name, requirements, {*extras, *more}, target)
    found = [Requirement(str(each)) for each in applying if each.name != name]
    for each in found:
        each.marker = None
    return found


def without_versions(requirement: Requirement) -> Requirement:
    plain = Requirement(str(requirement))
    plain.specifier, plain.url = SpecifierSet(), None
    return plain


def adjusted(metadata: bytes, file: File, given: Given) -> bytes:
    """Drop the limits that the user's environment oversteps, and the addresses that `given` has settled."""
    if any(pin.name == file.name and pin.source == "." for pin in given.direct):
        # It is the user's project. The request lists what that needs, in place of its metadata.
        return _REQUIRES.sub(b"", metadata)
    metadata = _rewritten(metadata, file, given.rewrites)
    release = Version(file.version).public
    together = [
        pins for pins in map(dict, given.accepted) if pins.get(file.name, "").partition("+")[0] == release
    ]
    direct = {pin.name for pin in given.direct}

    def is_waived(requirement: Requirement) -> bool:
        installed = [pins[requirement.name] for pins in together if requirement.name in pins]
        return (
            requirement.name in given.overridden
            or (file.name in given.members and not requirement.url)
            or bool(requirement.url and requirement.name in direct)
            or not all(requirement.specifier.contains(version, prereleases=True) for version in installed)
        )

    def line(found: re.Match[bytes]) -> bytes:
        waived = next(filter(is_waived, declared(found[0])), None)
        return f"Requires-Dist: {without_versions(waived)}\n".encode() if waived else found[0]

    return _REQUIRES.sub(line, metadata)


def _rewritten(metadata: bytes, file: File, rewrites: Collection[Rewrite]) -> bytes:
    """Apply the settings by which the user's uv replaces or drops what this release requires."""
    applying = [
        each
        for each in rewrites
        if each.package in ("", file.name) and Version(each.version or file.version) == Version(file.version)
    ]

    def lines(requirements: Collection[str], marker: str = "") -> bytes:
        return "".join(f"Requires-Dist: {each}{marker}\n" for each in requirements).encode()

    def line(found: re.Match[bytes]) -> bytes:
        for old in declared(found[0]):
            for rewrite in (each for each in applying if each.name == old.name):
                return lines(rewrite.requirements, f" ; {old.marker}" if old.marker else "")
        return found[0]

    if stated := [each for each in applying if not each.name]:
        first, _, rest = _REQUIRES.sub(b"", metadata).partition(b"\n")
        metadata = first + b"\n" + lines(max(stated, key=lambda each: each.version).requirements) + rest
    return _REQUIRES.sub(line, metadata) if applying else metadata


def of_source(file: File, pkg_info: str, requires_txt: str) -> bytes:
    """Make the metadata of a source archive without running it. setuptools long kept requirements out of PKG-INFO."""
    headers = re.split(r"\r?\n\r?\n", pkg_info, maxsplit=1)[0]
    lines = re.findall(r"(?im)^(?:Requires-Dist|Requires-Python|Provides-Extra):.*", headers)
    if "requires-dist:" not in headers.lower():
        marker = ""
        for line in filter(None, map(str.strip, requires_txt.split("\n"))):
            if line.startswith("["):  # such as [gpu:sys_platform == "linux"]
                extra, _, condition = line.strip("[]").partition(":")
                marker = " and ".join(
                    filter(None, [extra and f'extra == "{extra}"', condition and f"({condition})"])
                )
            else:
                lines.append(f"Requires-Dist: {line} ; {marker}" if marker else f"Requires-Dist: {line}")
    head = ["Metadata-Version: 2.1", f"Name: {file.name}", f"Version: {file.version}"]
    return "\n".join([*head, *lines, ""]).encode()

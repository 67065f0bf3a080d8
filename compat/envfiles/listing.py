"""What a file says about an environment, and how the claims of its lines and blocks add up."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from compat.errors import InputError
from compat.versions import PSEUDO, derived

_PARTS = {"python": 2, "cuda": 2, "nccl": 3}


@dataclass(frozen=True)
class Listing:
    versions: Mapping[str, str]  # exact, without local parts; python, cuda and nccl where determined
    ranges: Mapping[str, str] = field(default_factory=dict)  # listed but not pinned; "" is any version
    complete: bool = False  # everything installed is shown, so what is not listed is absent
    build: str | None = None  # of torch: "cu126", "cpu"
    notes: tuple[str, ...] = ()  # what could not be read or decided


class Trust(IntEnum):
    """Where parts of one file disagree, the most trusted part wins."""

    LOOSE = 0  # lines among prose
    LABELLED = 1  # lines such as "PyTorch: 2.7.0", which anyone may have typed
    WANTED = 2  # requirements
    INSTALLED = 3  # listings and locks
    LOADED = 4  # reports that imported the package


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def refuse_endless_numbers(text: str) -> str:
    """Python's int() raises on thousands of digits, wherever a parser of versions, TOML or JSON meets them."""
    if found := re.search(r"(?<!\d)\d{1000}", text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"line {line} holds a number of 1,000 digits or more. Correct that version.")
    return text


@dataclass
class Claims:
    """What one block of text says, gathered line by line."""

    trust: Trust
    pins: dict[str, set[str]] = field(default_factory=dict)  # with their local parts
    ranges: dict[str, str] = field(default_factory=dict)
    complete: bool = False
    build: str | None = None  # where something other than torch's local part gives it
    notes: list[str] = field(default_factory=list)
    loads_conda_nccl: bool = False  # torch is a conda build that does not carry an NCCL of its own

    def __bool__(self) -> bool:
        return bool(self.pins or self.ranges)

    def pin(self, name: str, version: str) -> None:
        name = normalise(name)
        version = re.sub(r"^v(?=\d)", "", version.lower())
        if name in _PARTS:
            version = ".".join(re.findall(r"\d+", version)[: _PARTS[name]])
        self.pins.setdefault(name, set()).add(version)

    def allow(self, name: str, specifier: str = "") -> None:
        name = normalise(name)
        self.ranges[name] = ",".join(filter(None, [self.ranges.get(name), specifier]))

    def require(self, name: str, specifier: SpecifierSet) -> None:
        for clause in specifier:
            release = clause.version.removesuffix(".*")
            if normalise(name) in ("python", "cuda"):  # only major.minor is asked of these
                exact = clause.operator in ("==", "===") and "." in release
                exact = exact or (clause.operator == "~=" and release.count(".") == 2)
            else:
                exact = clause.operator in ("==", "===") and release == clause.version
            if exact:
                self.pin(name, release)
                return
        self.allow(name, str(specifier))


def combine(blocks: Iterable[Claims]) -> Listing:
    ordered = sorted(blocks, key=lambda block: block.trust, reverse=True)
    candidates: dict[str, set[str]] = {}
    ranges: dict[str, str] = {}
    trusted: dict[str, Trust] = {}
    closed: Trust | None = None  # a snippet adds nothing to a listing of everything installed
    for block in ordered:
        weaker = closed is not None and block.trust < closed
        for name, versions in block.pins.items():
            if (not weaker or name in PSEUDO) and trusted.setdefault(name, block.trust) == block.trust:
                candidates.setdefault(name, set()).update(versions)
        if not weaker:
            ranges = block.ranges | ranges
            closed = block.trust if block.complete else closed

    notes = [note for block in ordered for note in block.notes]
    pins = {}
    for name, versions in candidates.items():
        public = sorted({version.partition("+")[0] for version in versions}, key=_in_order)
        if _in_order(public[0]) == _in_order(public[-1]):
            tagged = {version for version in versions if "+" in version}
            pins[name] = tagged.pop() if len(tagged) == 1 else max(public, key=len)
        else:
            notes.append(f"{name} is listed as {' and '.join(public)}, so it is not pinned.")
            ranges[name] = f">={public[0]},<={public[-1]}"

    build = pins.get("torch", "").partition("+")[2] or next((b.build for b in ordered if b.build), None)
    found = derived({**pins, "torch": f"0+{build}"} if build else pins)
    if build and "cuda" not in found and re.match(r"cpu|rocm|xpu", build):
        found = {}  # NVIDIA libraries that another package brought
    found |= {name: version.partition("+")[0] for name, version in pins.items()}
    return Listing(
        versions=dict(sorted(found.items())),
        ranges={name: ranges[name] for name in sorted(ranges) if name not in found},
        complete=closed is not None,
        build=build,
        notes=tuple(dict.fromkeys(notes)),
    )


def _in_order(version: str) -> tuple[Version, str]:
    try:
        return Version(version), ""
    except ValueError:  # conda's versions need not follow PEP 440
        return Version("0"), version

"""What a file says about an environment, and how the claims of its lines and blocks add up."""

import re
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from packaging.specifiers import SpecifierSet

from compat.errors import InputError
from compat.ordering import version_key
from compat.versions import NCCL_PACKAGE, PSEUDO, derived

_PARTS = {"python": 2, "cuda": 2, "nccl": 3}
_MOST_LINES = 100_000
_LONGEST_PROGRAM = 500_000  # characters
# The packages of this field. Only these count as packages where a line could as well be prose.
STACK = {"torch", "torchvision", "torchaudio", "torchtune", "torchao", "triton", "numpy", "transformers"}
STACK |= {"tokenizers", "accelerate", "datasets", "peft", "trl", "bitsandbytes", "deepspeed", "vllm"}
STACK |= {"unsloth", "xformers", "flash-attn", "liger-kernel", "lm-eval", "sglang", "safetensors"}
STACK |= {"huggingface-hub", "axolotl", "llamafactory"}
# Nobody asks for these by hand, so a list that has several of them is a list of everything.
_INCIDENTAL = frozenset(
    {"certifi", "charset-normalizer", "filelock", "idna", "markupsafe", "mpmath", "typing-extensions"}
)


@dataclass(frozen=True)
class Listing:
    versions: Mapping[str, str]  # exact, without local parts; python, cuda and nccl where determined
    ranges: Mapping[str, str] = field(default_factory=dict)  # listed but not pinned; "" is any version
    complete: bool = False  # everything installed is shown, so what is not listed is absent
    build: str | None = None  # of torch: "cu126", "cpu"
    notes: tuple[str, ...] = ()  # what could not be read or decided
    unread: tuple[str, ...] = ()  # those of the notes which say that requirements are missing
    # Packages that are a "commit", a "folder" or an "archive", and no release. `ranges` has them with "".
    unreleased: Mapping[str, str] = field(default_factory=dict)
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # {"trl": ("vllm",)} for trl[vllm]
    overridden: frozenset[str] = frozenset()  # packages on which other packages' requirements do not bind
    labels: Mapping[str, str] = field(default_factory=dict)  # the local parts of versions: {"vllm": "cu129"}
    gpu: str | None = None  # the card that a pasted report names
    driver: str | None = None


class Trust(IntEnum):
    """Where parts of one file disagree, the most trusted part wins."""

    LOOSE = 0  # lines among prose
    LABELLED = 1  # lines such as "PyTorch: 2.7.0", which anyone may have typed
    WANTED = 2  # requirements
    INSTALLED = 3  # listings and locks
    LOADED = 4  # reports that imported the package


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_everything(names: Iterable[str]) -> bool:
    return len(_INCIDENTAL.intersection(names)) >= 3


def is_unfiltered(names: Collection[str]) -> bool:
    """Tell the whole of `pip list` or `conda list` from the few rows that a filter leaves."""
    return "pip" in names or len(names) >= 10 or is_everything(names)


def without_title(text: str, start: str) -> str:
    """Blank what stands above the first line that matches `start`: a title or a prompt. Lines keep their numbers."""
    offset = found.start() if (found := re.search(start, text, re.MULTILINE)) else 0
    rest = text[offset:]
    return "\n" * text.count("\n", 0, offset) + (textwrap.dedent(rest) if rest[:1].isspace() else rest)


def refuse_endless_numbers(text: str) -> str:
    """Refuse thousands of digits, on which Python's int() raises in any parser of versions, TOML or JSON."""
    if found := re.search(r"\d(?<!\d\d)\d{999}", text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"line {line} holds a number of 1,000 digits or more. Correct that version.")
    return text


def within_limits(text: str) -> str:
    """Refuse at once what no environment needs, and what would take long to read."""
    if text.count("\n") > _MOST_LINES:
        raise InputError(f"it has more than {_MOST_LINES:,} lines. Give only the part that lists packages.")
    return refuse_endless_numbers(text)


def refuse_long_program(text: str, kind: str) -> None:
    if len(text) > _LONGEST_PROGRAM:
        raise InputError(f"{kind} of more than {_LONGEST_PROGRAM / 1e6} MB is not read. Give a pip freeze.")


@dataclass
class Claims:
    """What one block of text says, gathered line by line."""

    trust: Trust = Trust.WANTED
    pins: dict[str, set[str]] = field(default_factory=dict)  # with their local parts
    ranges: dict[str, str] = field(default_factory=dict)
    complete: bool = False
    build: str | None = None  # where something other than torch's local part gives it
    notes: list[str] = field(default_factory=list)
    loads_conda_nccl: bool = False  # torch is a conda build that does not carry an NCCL of its own
    unread: list[str] = field(default_factory=list)  # notes which say that requirements are missing
    unreleased: dict[str, str] = field(default_factory=dict)
    extras: dict[str, set[str]] = field(default_factory=dict)
    overridden: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.pins or self.ranges)

    @property
    def names(self) -> set[str]:
        return {*self.pins, *self.ranges}

    @property
    def python(self) -> str | None:
        return min(self.pins.get("python", ()), default=None)

    @property
    def shows_everything(self) -> bool:
        return is_everything(self.names)

    def pin(self, name: str, version: str) -> None:
        name = normalise(name)
        version = re.sub(r"^v(?=\d)", "", version.lower())
        if name in _PARTS:
            version = ".".join(re.findall(r"\d+", version)[: _PARTS[name]])
        self.pins.setdefault(name, set()).add(version)

    def allow(self, name: str, specifier: str = "") -> None:
        name = normalise(name)
        before = self.ranges.get(name, "")
        if f",{specifier}," not in f",{before},":
            self.ranges[name] = ",".join(filter(None, [before, specifier]))
        self.ranges.setdefault(name, "")

    def require(self, name: str, specifier: SpecifierSet) -> None:
        for clause in specifier:
            release = clause.version.removesuffix(".*")
            is_exact = clause.operator in ("==", "===") and release == clause.version
            if normalise(name) in ("python", "cuda"):  # only major.minor is asked of these
                is_exact = release.count(".") >= {"==": 1, "===": 1, "~=": 2}.get(clause.operator, 9)
            if is_exact:
                return self.pin(name, release)
        return self.allow(name, str(specifier))

    def remove(self, name: str) -> None:
        for table in (self.pins, self.ranges, self.unreleased, self.extras):
            table.pop(name, None)

    def absorb(self, other: "Claims", only: Collection[str] | None = None) -> None:
        """Add the other's claims, or those about `only` these packages, and its notes."""
        for name in other.pins | other.ranges if only is None else only:
            if name in other.pins:
                self.pins.setdefault(name, set()).update(other.pins[name])
            if name in other.ranges:
                self.allow(name, other.ranges[name])
            if name in other.unreleased:
                self.unreleased[name] = other.unreleased[name]
            if name in other.extras:
                self.extras.setdefault(name, set()).update(other.extras[name])
        if only is None:
            self.complete |= other.complete
            self.build = self.build or other.build
        self.overridden |= other.overridden
        self.notes += other.notes
        self.unread += other.unread

    def constrain(self, constraints: "Claims") -> None:
        """Narrow what is required. Constraints add no package."""
        self.absorb(constraints, self.ranges.keys() - self.pins.keys())

    def add_optional(self, extras: Sequence["Claims"]) -> None:
        """Add a project's extras. Nobody need install one, so it cannot overrule the project, or another extra."""
        taken = self.names
        wishes: dict[str, set[tuple[frozenset[str], str]]] = {}
        for extra in extras:
            for name in extra.names - taken:
                wish = frozenset(extra.pins.get(name, ())), extra.ranges.get(name, "")
                wishes.setdefault(name, set()).update([wish] if any(wish) else [])
        for name in sorted(name for name in wishes if len(wishes[name]) > 1):
            self.allow(name)
            self.notes.append(f"The extras ask for different versions of {name}, so it is not pinned.")
        required = len(self.unread)
        for extra in extras:
            self.absorb(extra, [name for name in wishes if len(wishes[name]) <= 1])
        self.notes += self.unread[required:]  # an extra that was not read leaves the rest certain
        del self.unread[required:]


def combine(blocks: Iterable[Claims]) -> Listing:
    """Add up the blocks of one file. Of each package, only the most trusted blocks that name it count."""
    ordered = sorted(blocks, key=lambda block: block.trust, reverse=True)
    candidates: dict[str, set[str]] = {}
    ranges: dict[str, str] = {}
    trusted: dict[str, Trust] = {}
    unreleased: dict[str, str] = {}
    closed: Trust | None = None  # a snippet adds nothing to a listing of everything installed
    for block in ordered:
        weaker = closed is not None and block.trust < closed
        for name, kind in block.unreleased.items():
            # A report gives the number that a checkout bears, and cannot tell that it is one.
            if not weaker and trusted.setdefault(name, block.trust) in (block.trust, Trust.LOADED):
                unreleased[name] = kind
        for name, versions in block.pins.items():
            if (not weaker or name in PSEUDO) and trusted.setdefault(name, block.trust) == block.trust:
                candidates.setdefault(name, set()).update(versions)
        if not weaker:
            ranges = block.ranges | ranges
            closed = block.trust if block.complete else closed

    whole = Claims()
    for block in ordered:
        whole.absorb(block)
    notes = [*whole.notes, *whole.unread]
    pins = {}
    ranges |= dict.fromkeys(unreleased, "")
    for name in sorted(candidates.keys() - unreleased.keys()):
        versions = candidates[name]
        public = sorted({version.partition("+")[0] for version in versions}, key=version_key)
        if version_key(public[0]) == version_key(public[-1]):
            tagged = {version for version in versions if "+" in version}
            pins[name] = tagged.pop() if len(tagged) == 1 else max(public, key=len)
        else:
            notes.append(f"{name} is listed as {' and '.join(public)}, so it is not pinned.")
            ranges[name] = f">={public[0]},<={public[-1]}"

    build = pins.get("torch", "").partition("+")[2] or whole.build
    found = derived({**pins, "torch": f"0+{build}"} if build else pins)
    if build and "cuda" not in found and re.match(r"cpu|rocm|xpu", build):
        found = {}  # NVIDIA libraries that another package brought
    found |= {name: version.partition("+")[0] for name, version in pins.items()}
    for name in filter(NCCL_PACKAGE.fullmatch, list(ranges)):
        ranges.setdefault("nccl", ranges[name])
    with_extras = sorted(whole.extras.keys() & {*found, *ranges})
    return Listing(
        versions=dict(sorted(found.items())),
        ranges={name: ranges[name] for name in sorted(ranges) if name not in found},
        complete=closed is not None,
        build=build,
        notes=tuple(dict.fromkeys(notes)),
        unread=tuple(dict.fromkeys(whole.unread)),
        unreleased=unreleased,
        extras={name: tuple(sorted(whole.extras[name])) for name in with_extras},
        overridden=frozenset(whole.overridden),
        labels={name: version.partition("+")[2] for name, version in pins.items() if "+" in version},
    )

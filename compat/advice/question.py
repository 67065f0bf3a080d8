"""What the user asks about: specs from the command line, over what a file or an interpreter lists."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement

from compat.cuda_facts import capability_of
from compat.envfiles.listing import Claims, Listing, Trust, combine, normalise, refuse_endless_numbers
from compat.errors import InputError
from compat.gpu_text import Gpu, given_gpu
from compat.ordering import ABSENT, admits, version_key
from compat.rows.schema import Evidence, Incompatibility, Row
from compat.versions import INSTALLERS, cuda_of_build

_ALIASES = {"pytorch": "torch", "lm-evaluation-harness": "lm-eval"}
_WORD = re.compile(r"([\w.-]+?)===?(none|cpu|cu\d+)")
_NEXT_SPEC = re.compile(r"(?<=[\w*\]]),?\s+(?=[a-z])|,(?=[a-z][\w.-]*[=<>~!])")


@dataclass(frozen=True)
class Question:
    pins: Mapping[str, str]  # `ABSENT` for a package that is said not to be there
    ranges: Mapping[str, str] = field(default_factory=dict)
    explicit: frozenset[str] = frozenset()  # given as specs, so a row must have exactly that
    complete: bool = False
    build: str | None = None
    on: str | None = None  # "cpu", "cuda" or part of a GPU's name
    gpu: Gpu = field(default_factory=Gpu)  # from --on and --driver, or from a pasted report
    # These are as in `Listing`.
    labels: Mapping[str, str] = field(default_factory=dict)
    unreleased: Mapping[str, str] = field(default_factory=dict)
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    overridden: frozenset[str] = frozenset()
    unread: tuple[str, ...] = ()

    @property
    def versions(self) -> dict[str, str]:
        return {name: version for name, version in self.pins.items() if version != ABSENT}

    def with_extras(self, package: str) -> str:
        """Return the name as an installer must get it: "trl[vllm]"."""
        extras = self.extras.get(package)
        return f"{package}[{','.join(extras)}]" if extras else package

    def has(self, package: str) -> bool:
        return package in self.ranges or self.pins.get(package, ABSENT) != ABSENT

    def lacks(self, package: str) -> bool:
        """Say whether the package is known to be absent. No listing has to show python, cuda, nccl or installers."""
        if self.complete and package not in ("python", "cuda", "nccl", *INSTALLERS):
            return not self.has(package)
        return self.pins.get(package) == ABSENT

    def runs_on(self, row: Row | Evidence | Incompatibility) -> bool:
        if self.on in (None, row["device"]):
            return True
        is_gpu = row["device"] == "cuda" and self.on != "cpu"
        return is_gpu and _names_gpu(self.on or "", row.get("gpu") or "")


def ask(
    specs: Sequence[str], listing: Listing | None = None, on: str | None = None, driver: str | None = None
) -> Question:
    """Make a question of specs and a listing. Specs replace what the listing says of the same packages."""
    given, absent = _parse(specs)
    listing = listing or Listing({})
    explicit = frozenset({*given.versions, *given.ranges, *absent})
    replaced = set(explicit)
    same_torch = "torch" not in explicit or given.versions.get("torch", "") == listing.versions.get("torch")
    keeps_build = same_torch and not given.build and "cuda" not in explicit
    if not keeps_build:  # these come with torch
        replaced |= {"cuda", "nccl", "triton", *(n for n in listing.versions if n.startswith("nvidia-"))}
    gpu = given_gpu(on, driver)
    on = on.strip().lower() if on else "cuda" if driver else None
    if on != "cpu":
        gpu |= Gpu(listing.gpu, capability_of(listing.gpu or ""), listing.driver)

    def kept(listed: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in listed.items() if name not in replaced}

    return Question(
        pins={**kept(listing.versions), **given.versions, **absent},
        ranges={**kept(listing.ranges), **given.ranges},
        explicit=explicit,
        complete=listing.complete,
        build=listing.build if keeps_build else given.build,
        on="cuda" if on == "gpu" else on,
        gpu=gpu,
        labels={**kept(listing.labels), **given.labels},
        unreleased={**kept(listing.unreleased), **given.unreleased},
        extras={**listing.extras, **given.extras},
        overridden=listing.overridden,
        unread=listing.unread,
    )


@cache
def _names_gpu(asked: str, model: str) -> bool:
    """Say whether a card's name has all the asked words. They must be whole, since an A10 is not an A100."""
    words = set(re.findall(r"[a-z0-9]+", asked))
    return bool(words) and words <= set(re.findall(r"[a-z0-9]+", model.lower()))


def _parse(specs: Sequence[str]) -> tuple[Listing, dict[str, str]]:
    refuse_endless_numbers(" ".join(specs))
    claims, absent = Claims(Trust.WANTED), {}
    for spec in (spec for argument in specs for spec in _NEXT_SPEC.split(argument.strip().lower())):
        word = _WORD.fullmatch(spec)
        if word and word[2] == ABSENT:
            absent[normalise(word[1])] = ABSENT
        elif word and word[1] == "cuda":
            claims.build = word[2]
            if cuda := cuda_of_build(word[2]):
                claims.pin("cuda", cuda)
        else:
            requirement = _requirement(spec)
            claims.require(_ALIASES.get(normalise(requirement.name), requirement.name), requirement.specifier)
            claims.extras |= {normalise(requirement.name): requirement.extras} if requirement.extras else {}
    for name, versions in claims.pins.items():
        wanted = claims.ranges.get(name)
        clash = name in absent or (wanted and not all(admits(wanted, version) for version in versions))
        if clash or len({version_key(version.partition("+")[0]) for version in versions}) > 1:
            raise InputError(f"The specs for {name} contradict each other. Give one.")
    return combine([claims]), absent


def _requirement(spec: str) -> Requirement:
    if re.search(r"[/\\]|\.(txt|toml|lock|ya?ml|json|md)$", spec):
        raise InputError("A path or URL is not a spec. Give a file with --from, or a spec: torch==2.6.0.")
    try:
        requirement = Requirement(spec)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.marker or re.fullmatch(r"[\d.]+", requirement.name):
        raise InputError(f'{spec!r} is not a spec. Write it as torch==2.6.0 or "transformers>=5".')
    return requirement

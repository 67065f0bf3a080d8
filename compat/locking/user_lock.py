"""A user's own lock and project, as far as locking needs to know them. `envfiles/` reads them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from packaging.requirements import Requirement

from compat.planning.addresses import is_git, shareable

# "requirements" is written by hand or by pip freeze. A "listing" is any other file that `compat check` reads.
Tool = Literal[
    "uv", "poetry", "pdm", "pylock", "pip-compile", "uv pip compile", "uv export", "requirements", "listing"
]


@dataclass(frozen=True)
class Package:
    """One line of a requirements file, or one entry of a lock."""

    name: str  # normalised; empty for an address or a folder that does not give it
    specifier: str = ""
    extras: tuple[str, ...] = ()
    place: str = ""  # a git address, a URL or a path, as written, if it comes from no index
    index: str = ""  # where the file ties it to one
    hashes: tuple[str, ...] = ()
    where: str = ""  # for messages: "requirements.txt, line 3"

    @property
    def version(self) -> str | None:
        exact = (clause for clause in self.specifier.split(",") if clause.startswith("=="))
        return next((clause.lstrip("=").lower() for clause in exact if "*" not in clause), None)


class Rewrite(NamedTuple):
    """A setting of uv that changes what packages require: an exclusion, an override, or stated metadata."""

    package: str  # whose requirements change; empty for every package
    version: str  # empty for every release
    name: str  # the requirement that is replaced; empty for all of them
    requirements: tuple[str, ...] = ()  # in its place


@dataclass(frozen=True)
class Origin:
    """Where a package comes from, if not from an index."""

    source: str  # a git address, a URL, or a path from the project's folder: "./libs/a". It holds no login
    name: str | None = None  # if the user's file says
    hashes: tuple[str, ...] = ()
    read_from: str | None = field(default=None, repr=False)  # in place of `source`: a signed URL, or a copy

    @classmethod
    def at(cls, url: str, name: str | None, hashes: tuple[str, ...] = ()) -> "Origin":
        """Describe an address as pip takes it, which may hold a login, a signature and a hash."""
        if is_git(url):
            return cls(url, name)
        hashes = hashes or tuple(re.findall(r"[#&]sha256=(\w+)", url))
        return cls(shareable(url).partition("#")[0], name, hashes, url if "://" in url else None)


@dataclass
class Contents:
    """What a lock or a requirements file says for one Python on Linux. Names are normalised."""

    tool: Tool
    packages: list[Package] = field(default_factory=list, repr=False)
    elsewhere: list[Package] = field(default_factory=list, repr=False)  # for other platforms or extras
    asked: set[str] = field(default_factory=set)  # the packages that the user chose, where the file tells
    choices: tuple[str, ...] = ()  # the extras and groups that were taken
    constraints: list[str] = field(default_factory=list)  # with the overrides
    overridden: set[str] = field(default_factory=set)
    rewrites: list[Rewrite] = field(default_factory=list)  # the first that applies counts
    members: dict[str, Path] = field(default_factory=dict)  # the other folders of a uv workspace
    indexes: list[str] = field(default_factory=list, repr=False)  # that any package may come from
    find_links: list[str] = field(default_factory=list, repr=False)
    index_options: list[str] = field(default_factory=list, repr=False)  # those two, in the file's own words
    logins: list[str] = field(default_factory=list, repr=False)
    stray: list[str] = field(default_factory=list, repr=False)  # lines that are no requirement
    unread: list[str] = field(default_factory=list)  # a sentence for each included file that was not read
    notes: list[str] = field(default_factory=list)

    @property
    def is_solved(self) -> bool:
        """Whether a tool made it whole, from the project's requirements and with the user's overrides."""
        return self.tool in ("uv", "poetry", "pdm", "pylock")


@dataclass
class UserLock(Contents):
    """A file's contents, sorted into what a resolver takes, with its paths found on this machine."""

    pins: dict[str, str] = field(default_factory=dict)  # releases from an index, with their local parts
    hashes: dict[str, set[str]] = field(default_factory=dict)
    origins: list[tuple[Origin, tuple[str, ...]]] = field(default_factory=list)  # each with its extras
    requirements: list[str] = field(default_factory=list)  # what is asked for, with no pin or address
    # Versions that go together whatever they declare of each other. By default, its own pins.
    accepted: dict[str, str] | None = None
    index_of: dict[str, str] = field(default_factory=dict, repr=False)  # by package, where the file says
    may_move: bool = False  # it is read for another Python than its own, on which some pins may not install
    has_system_packages: bool = False  # or conda's, which no index need have
    build: str | None = None  # of torch: "cu126", "cpu"
    own_extras: tuple[str, ...] | None = None  # not None if the file lists the project itself
    unselected: dict[str, str] = field(default_factory=dict)  # pins that only other extras and groups need
    # Further releases of packages that it pins, for other platforms or for extras that exclude the chosen ones.
    alternatives: dict[str, set[str]] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        listed = {Requirement(text).name for text in self.requirements}
        return {*self.pins, *listed, *(origin.name for origin, _ in self.origins if origin.name)}


@dataclass(frozen=True)
class OwnProject:
    name: str | None = None
    requirements: tuple[Requirement, ...] = ()  # as pyproject.toml has them, with a marker for each extra
    all_extras: tuple[str, ...] = ()
    groups: dict[str, tuple[Requirement, ...]] = field(default_factory=dict)
    default_groups: tuple[str, ...] = ()
    sources: dict[str, Package] = field(default_factory=dict, repr=False)  # of uv and Poetry, by package
    document: dict[str, Any] = field(default_factory=dict, repr=False)  # all of pyproject.toml
    # The rest depends on its folder, and on what the user asks for.
    folder: Path = Path()
    is_package: bool = False  # or else a folder of scripts, of which only the requirements are installed
    is_wanted: bool = False  # in every stack, and not only with a lock that lists it
    extras: tuple[str, ...] | None = None  # and groups. None: the user chose none, so a lock's are all taken
    origins: tuple[Origin, ...] = ()  # the sources that are no index
    logins: tuple[str, ...] = field(default=(), repr=False)

    def settings(self, tool: str) -> dict[str, Any]:
        """Return a table such as [tool.uv]."""
        return dict(self.document.get("tool", {}).get(tool, {}))

    def goes_with(self, lock: UserLock | None) -> bool:
        return self.is_wanted or bool(lock and lock.own_extras is not None)

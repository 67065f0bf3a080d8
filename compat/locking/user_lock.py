"""A user's own lock and project, as far as locking needs to know them. `running/user_locks/` reads them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from compat.locking.wheelhouse import Origin

# "requirements" is written by hand or by pip freeze. A "listing" is any other file that `compat check` reads.
Tool = Literal["uv", "poetry", "pdm", "pylock", "pip-compile", "uv pip compile", "requirements", "listing"]


@dataclass
class UserLock:
    """What one file says for one Python on this platform. Names are normalised."""

    tool: Tool
    pins: dict[str, str] = field(default_factory=dict)  # releases from an index, with their local parts
    hashes: dict[str, set[str]] = field(default_factory=dict)
    origins: list[tuple[Origin, tuple[str, ...]]] = field(default_factory=list)  # each with its extras
    requirements: list[str] = field(default_factory=list)  # what is asked for, with no pin or address
    constraints: list[str] = field(default_factory=list)
    asked: set[str] = field(default_factory=set)  # the packages that the user chose, where the file tells
    # Versions that go together whatever they declare of each other. By default, its own pins.
    accepted: dict[str, str] | None = None
    overridden: set[str] = field(default_factory=set)
    members: dict[str, Path] = field(default_factory=dict)  # the other folders of a uv workspace
    index_of: dict[str, str] = field(default_factory=dict, repr=False)  # by package, where the file says
    indexes: list[str] = field(default_factory=list, repr=False)  # that any package may come from
    find_links: list[str] = field(default_factory=list, repr=False)
    logins: list[str] = field(default_factory=list, repr=False)
    may_move: bool = False  # it is read for another Python than its own, on which some pins may not install
    has_system_packages: bool = False  # or conda's, which no index need have
    build: str | None = None  # of torch: "cu126", "cpu"
    own_extras: tuple[str, ...] | None = None  # not None if the file lists the project itself
    choices: tuple[str, ...] = ()  # the extras and groups that were taken
    unselected: dict[str, str] = field(default_factory=dict)  # pins that only other extras and groups need
    # Further releases of packages that it pins, for other platforms or for extras that exclude the chosen ones.
    alternatives: dict[str, set[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def is_solved(self) -> bool:
        """Whether a tool made it whole, from the project's requirements and with the user's overrides."""
        return self.tool in ("uv", "poetry", "pdm", "pylock")

    @property
    def names(self) -> set[str]:
        listed = {Requirement(text).name for text in self.requirements}
        return {*self.pins, *listed, *(origin.name for origin, _ in self.origins if origin.name)}


@dataclass(frozen=True)
class OwnProject:
    folder: Path
    name: str | None
    is_package: bool  # or else a folder of scripts, of which only the requirements are installed
    is_wanted: bool  # in every stack, and not only with a lock that lists it
    all_extras: tuple[str, ...]
    extras: tuple[str, ...] | None  # and groups. None: the user chose none, so a lock's are all taken
    requirements: tuple[Requirement, ...]  # as pyproject.toml declares them, with a marker for each extra
    groups: dict[str, tuple[Requirement, ...]]
    default_groups: tuple[str, ...]
    origins: tuple[Origin, ...]  # uv's sources
    logins: tuple[str, ...] = field(repr=False)

    def goes_with(self, lock: UserLock | None) -> bool:
        return self.is_wanted or bool(lock and lock.own_extras is not None)

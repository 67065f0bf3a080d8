"""What a resolver is asked."""

from dataclasses import dataclass, field

from compat.locking.listing import File
from compat.locking.lockfile import Pin
from compat.locking.target import Target
from compat.locking.user_lock import Rewrite


@dataclass(frozen=True)
class Given:
    """What a user's own lock or project brings to a request."""

    direct: tuple[Pin, ...] = ()  # packages from git, a path or a URL. No index is asked for them
    wheels: tuple[File, ...] = field(default=(), repr=False)  # one for each of those
    # Sets of names and versions that the user installs together, whatever those releases declare of each other.
    accepted: tuple[tuple[tuple[str, str], ...], ...] = ()
    overridden: tuple[str, ...] = ()  # packages whose versions no other package may limit
    members: tuple[str, ...] = ()  # of the user's workspace: their limits give way like the project's
    rewrites: tuple[Rewrite, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.direct or self.accepted or self.overridden or self.rewrites)


@dataclass(frozen=True)
class ResolveRequest:
    """Its repr names the cached lock."""

    requirements: tuple[str, ...]
    target: Target
    until: str | None = None  # files uploaded later are not seen
    constraints: tuple[str, ...] = ()
    build: str | None = None  # its folder on the torch index: "cu126", "nightly/cu126"
    build_files: tuple[File, ...] = ()  # from there. They stand in for other files of the same version
    build_only: tuple[str, ...] = ()  # packages that must come from there
    hidden: tuple[File, ...] = ()  # files of find-links that must not be chosen
    optional: tuple[str, ...] = ()  # those of the requirements that are there only for compat's checks
    given: Given = field(default=Given(), repr=False)

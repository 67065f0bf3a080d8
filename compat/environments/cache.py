"""The layout of the cache folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from compat.files import cache_root

# Only these are ever removed: COMPAT_CACHE may name a folder that holds other things too.
AREAS = (
    "envs",  # a venv for each lock
    "uv",  # unpacked wheels, which the venvs link to
    "pip",
    "bytecode",  # for each wheel, shared by the venvs that hold it
    "manifests",  # for each wheel, the names that it provides
    "digests",  # left by earlier releases
    "wheels",  # downloaded files, for images and for runs with no network
    "index",  # package listings
    "resolved",  # locks, by what was asked
    "locks",  # those of the table that ships, once an answer has pointed to them
    "plans",  # the versions last chosen for a matrix
    "programs",  # the checks and the harness, as environments see them
    "models",
    "datasets",  # for tasks whose data comes from the hub
    "bases",  # what bases left for `usage` and `handoff`
    "work",  # a scratch folder for each running check
    "slurm",
    "tries",  # the results of `compat try`, and files of earlier commits
)


@dataclass(frozen=True)
class Cache:
    root: Path = field(default_factory=cache_root)

    def path(self, name: str) -> Path:
        assert name in AREAS, name
        return self.root / f"compat-{name}"

    def area(self, name: str) -> Path:
        path = self.path(name)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def existing(self) -> dict[str, Path]:
        return {name: path for name in AREAS if (path := self.path(name)).is_dir()}

    @property
    def uv(self) -> Path:
        """Return uv's cache. One that the user chose is never trimmed or cleaned; only damaged entries are removed."""
        chosen = os.environ.get("UV_CACHE_DIR")
        return Path(chosen).resolve() if chosen else self.area("uv")

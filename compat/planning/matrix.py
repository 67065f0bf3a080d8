"""A matrix, as frozen values. `reader` makes one from a file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

Axes = Mapping[str, tuple[str, ...]]  # values in the spelling of `forms.normalise`
# Variables that a user's check can neither set nor inherit.
SET_BY_COMPAT = re.compile(
    r"COMPAT_\w+|CUDA_VISIBLE_DEVICES|VIRTUAL_ENV|TORCHELASTIC_\w+|(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
)
STRATEGIES = ("full", "pairwise", "frontier")


@dataclass(frozen=True)
class Include:
    axes: Axes
    as_of: str | None = None
    extra: tuple[str, ...] = ()
    required: bool = False
    axis_extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class OwnCheck:
    name: str
    command: tuple[str, ...]
    timeout: float = 600
    no_progress: float | None = None  # a user's program may be quiet, so this is off unless asked for
    distributed: bool = False
    needs: tuple[str, ...] = ()
    inputs: tuple[str, ...] | None = None
    env: tuple[tuple[str, str], ...] = ()
    pass_env: tuple[str, ...] = ()  # names and patterns of inherited variables that decide its result
    workload: bool = False


@dataclass(frozen=True)
class WorkloadOptions:
    model: str | None = None
    tasks: tuple[str, ...] = ()
    steps: int | None = None


@dataclass(frozen=True)
class Sources:
    index: str | None = None
    torch_index: str | None = None
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    logins: tuple[str, ...] = field(default=(), repr=False)  # addresses of the matrix that held a credential


@dataclass(frozen=True)
class Limits:
    """Seconds, for the built-in checks. The defaults depend on the check and the workload."""

    timeout: float | None = None
    no_progress: float | None = None
    collective_timeout: float | None = None


@dataclass(frozen=True)
class SlurmOptions:
    partition: str | None = None
    account: str | None = None
    constraint: str | None = None
    qos: str | None = None
    gpu_type: str | None = None  # as in --gres=gpu:TYPE:N
    minutes: int | None = None  # the time limit of a job; default: from its checks' own
    memory_gb: int | None = None  # for each node; default: the site's
    cpus_per_rank: int = 1
    max_jobs: int = 100  # queued or running at once
    max_array: int | None = None  # default: the site's MaxArraySize
    attempts: int = 3  # for a job that is cancelled, pre-empted or lost


@dataclass(frozen=True)
class Matrix:
    path: Path  # as the user gave it, for messages
    as_of: str = "release"  # or "latest", or a date in ISO form
    ranks: tuple[int, ...] = (1, 2)
    cpu_ranks: tuple[int, ...] | None = None  # in place of `ranks` where there is no GPU
    nodes: tuple[int, ...] = (1,)
    checks: tuple[str, ...] | None = None  # None: all that apply
    strategy: str = "full"
    # That a frontier maps, the most wanted first; default: every two axes.
    pairs: tuple[tuple[str, str], ...] = ()
    metadata_only: tuple[str, ...] = ()  # packages of which a frontier reads only the requirements
    extra: tuple[str, ...] = ()
    axes: Axes = field(default_factory=dict)
    exclude: tuple[Axes, ...] = ()
    include: tuple[Include, ...] = ()
    workload: WorkloadOptions = WorkloadOptions()
    check: tuple[OwnCheck, ...] = ()
    sources: Sources = Sources()
    limits: Limits = Limits()
    slurm: SlurmOptions = SlurmOptions()
    axis_extras: tuple[str, ...] = ()  # the axes that are written with extras: "lm-eval[ifeval]"
    base: str | None = None  # the user's lock, whose pins every stack keeps. Relative to the matrix's folder
    project: str | None = None  # the user's own folder, with extras or groups: ".[gpu]"
    python: str | None = None  # of stacks that name none, where the base decides it
    named: tuple[str, ...] = ()  # packages of the base and project. They count for checks as those on axes do

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent.resolve()

    @property
    def base_path(self) -> Path | None:
        return self.folder / self.base if self.base else None

    @property
    def project_folder(self) -> Path | None:
        return (self.folder / split_extras(self.project)[0]).resolve() if self.project else None

    @property
    def project_extras(self) -> tuple[str, ...] | None:
        """None without a project."""
        return split_extras(self.project)[1] if self.project else None

    @property
    def base_label(self) -> str:
        """Tells this matrix's stacks from those with the same versions on another base. It holds no pin."""
        return " ".join(filter(None, (self.base, self.project)))


def split_extras(written: str) -> tuple[str, tuple[str, ...]]:
    """`.[gpu, Dev]` is "." with ("gpu", "dev")."""
    found = re.fullmatch(r"(.*?)\s*\[([\w., -]*)\]", written)
    if not found:
        return written, ()
    return found[1], tuple(canonicalize_name(name) for name in re.findall(r"[\w.-]+", found[2]))

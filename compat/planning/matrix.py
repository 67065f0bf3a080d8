"""A matrix, as frozen values.

Each field that is annotated with its meaning is a key of the file. `reader` reads it by its type, unless it has a
reader of its own there, and `json_schema` describes it to editors.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from packaging.utils import canonicalize_name

Axes = Mapping[str, tuple[str, ...]]  # values in the spelling of `forms.normalise`
# Variables that a user's check can neither set nor inherit.
SET_BY_COMPAT = re.compile(
    r"COMPAT_\w+|CUDA_VISIBLE_DEVICES|VIRTUAL_ENV|TORCHELASTIC_\w+|(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
)
STRATEGIES = ("full", "pairwise", "frontier")
Texts = tuple[str, ...]
Counts = tuple[int, ...]


@dataclass(frozen=True)
class Include:
    axes: Axes
    as_of: Annotated[str | None, "Which uploads count for this stack"] = None
    extra: Annotated[Texts, "More requirements for this stack"] = ()
    required: Annotated[bool, "Exit 1 unless this stack is good"] = False
    axis_extras: Texts = ()


@dataclass(frozen=True)
class OwnCheck:
    name: Annotated[str, "What the table calls it"]
    command: Annotated[Texts, 'Such as ["python", "train.py"], where python is the one of the stack']
    timeout: Annotated[float, "Seconds"] = 600
    no_progress: Annotated[float | None, "Seconds of silence that count as a hang. Default: off"] = None
    distributed: Annotated[bool, "Start it with torchrun, at each count of ranks"] = False
    needs: Annotated[Texts, "Packages without which it is skipped"] = ()
    inputs: Annotated[Texts | None, "Its files, folders or globs. Without this key it always runs"] = None
    env: Annotated[tuple[tuple[str, str], ...], "Variables to set for it"] = ()
    pass_env: Annotated[Texts, "Names or patterns of inherited variables that decide its result"] = ()
    workload: Annotated[bool, "Give it the workload's model"] = False


@dataclass(frozen=True)
class WorkloadOptions:
    model: Annotated[str | None, "A hub name or a folder"] = None
    tasks: Annotated[Texts, "lm-eval's task names, or folders"] = ()
    steps: Annotated[int | None, "Training steps"] = None


@dataclass(frozen=True)
class Sources:
    index: Annotated[str | None, "An address or a folder"] = None
    torch_index: Annotated[str | None, "Where the CUDA builds of torch are"] = None
    find_links: Annotated[Texts, "Folders or pages of wheels"] = ()
    no_index: Annotated[bool, "Use only find-links and torch-index"] = False
    logins: Texts = field(default=(), repr=False)  # addresses of the matrix that held a credential


@dataclass(frozen=True)
class Limits:
    timeout: Annotated[float | None, "Seconds. The default depends on the check and the workload"] = None
    no_progress: Annotated[float | None, "Seconds of silence that count as a hang"] = None
    collective_timeout: Annotated[float | None, "Seconds that a rank may wait for the others"] = None


@dataclass(frozen=True)
class SlurmOptions:
    partition: Annotated[str | None, "Slurm's --partition"] = None
    account: Annotated[str | None, "Slurm's --account"] = None
    constraint: Annotated[str | None, "Slurm's --constraint"] = None
    qos: Annotated[str | None, "Slurm's --qos"] = None
    gpu_type: Annotated[str | None, 'The type in --gres=gpu:TYPE:N, such as "a100"'] = None
    minutes: Annotated[int | None, "The time limit of a job. Default: from those of its checks"] = None
    memory_gb: Annotated[int | None, "Memory for each node. Default: the site's"] = None
    cpus_per_rank: Annotated[int, "Cores for each process"] = 1
    max_jobs: Annotated[int, "Jobs queued or running at once"] = 100
    max_array: Annotated[int | None, "Jobs in one array. Default: the site's MaxArraySize"] = None
    attempts: Annotated[int, "Tries for a job that is cancelled, pre-empted or lost"] = 3


@dataclass(frozen=True)
class Matrix:
    path: Path  # as the user gave it, for messages
    as_of: Annotated[str, 'Which uploads count: up to a date, "latest" or "release"'] = "release"
    ranks: Annotated[Counts, "Processes on each node. Counts above the GPUs present are skipped"] = (1, 2)
    cpu_ranks: Annotated[Counts | None, "In place of ranks where there is no GPU"] = None
    nodes: Annotated[Counts, "Node counts, for --executor slurm"] = (1,)
    checks: Annotated[Texts | None, "Built-in checks and their parts. Default: all that apply"] = None
    strategy: Annotated[str, "Run every combination, cover every pair, or map where pairs break"] = "full"
    pairs: Annotated[tuple[tuple[str, str], ...], "The pairs that a frontier maps, most wanted first"] = ()
    metadata_only: Annotated[Texts, "Packages of which a frontier reads only the requirements"] = ()
    extra: Annotated[Texts, "Requirements added to every stack. They make no further stacks"] = ()
    axes: Annotated[Axes, 'Versions by package: "2.6.0", "2.6", ">=2.4"'] = field(default_factory=dict)
    exclude: Annotated[tuple[Axes, ...], "Combinations to leave out"] = ()
    include: Annotated[tuple[Include, ...], "Stacks to add"] = ()
    workload: Annotated[WorkloadOptions, "A real model in place of the tiny one"] = WorkloadOptions()
    check: Annotated[tuple[OwnCheck, ...], "Checks of your own"] = ()
    sources: Annotated[Sources, "Where packages come from. Default: as set for uv or pip"] = Sources()
    limits: Annotated[Limits, "Time limits of the built-in checks"] = Limits()
    slurm: Annotated[SlurmOptions, "For --executor slurm"] = SlurmOptions()
    axis_extras: Texts = ()  # the axes that are written with extras: "lm-eval[ifeval]"
    base: Annotated[str | None, "Your lock. Every stack keeps its pins, but for what the axes name"] = None
    project: Annotated[str | None, 'Your own package, installed into every stack: "." or ".[gpu]"'] = None
    python: str | None = None  # of stacks that name none, where the base decides it
    named: Texts = ()  # packages of the base and project. They count for checks as those on axes do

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
        return split_extras(self.project)[1] if self.project else None

    @property
    def base_label(self) -> str:
        """A text that tells these stacks from those with the same versions on another base. It holds no pin."""
        return " ".join(filter(None, (self.base, self.project)))


class Key(NamedTuple):
    type: Any  # without "| None"
    meaning: str
    default: object


@cache
def keys_of(table: type) -> dict[str, Key]:
    """Return the keys that a table of the file takes, by their spelling there."""
    keys = {}
    for each in fields(table):
        if get_origin(each.type) is Annotated:
            kind, meaning = get_args(each.type)
            kind = get_args(kind)[0] if get_origin(kind) is UnionType else kind
            keys[each.name.replace("_", "-")] = Key(kind, meaning, each.default)
    return keys


def split_extras(written: str) -> tuple[str, tuple[str, ...]]:
    """Split ".[gpu, Dev]" into "." and ("gpu", "dev")."""
    found = re.fullmatch(r"(.*?)\s*\[([\w., -]*)\]", written)
    if not found:
        return written, ()
    return found[1], tuple(canonicalize_name(name) for name in re.findall(r"[\w.-]+", found[2]))

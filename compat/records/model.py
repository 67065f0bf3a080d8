"""The record types. Their field names are the stored format: give a new field a default, and never rename one."""

from dataclasses import dataclass, field
from typing import Literal

from compat.checks.usage.finding import Finding as Finding
from compat.cuda_facts import Build
from compat.planning.stack import Stack

FORMAT = 2

Device = Literal["cpu", "cuda"]
Outcome = Literal["pass", "fail", "error", "skipped"]


@dataclass(frozen=True)
class Hardware:
    """A kind of hardware. Rows never mix two kinds."""

    device: Device = "cpu"
    gpu: str | None = None  # "NVIDIA H100 80GB HBM3"
    capability: str | None = None  # "9.0"
    driver: str | None = None  # "580.65.06"
    arch: str = "x86_64"


@dataclass(frozen=True)
class Suite:
    """What a matrix asked for. The checks that applied to a stack are those of its slots."""

    checks: tuple[str, ...]
    workload: str  # readable: "tiny-llama"
    workload_digest: str  # of the model, the tasks and the steps


@dataclass(frozen=True)
class Setting:
    """How checks were started. Variables are kept as digests, since their values hold paths and hosts."""

    runner: str = "venv"  # any name opens, since a later release may have more runners and executors
    base: str | None = None  # the base image's digest
    executor: str = "local"
    variables: tuple[tuple[str, str], ...] = ()  # NCCL_*, TORCH_* and LD_*


@dataclass(frozen=True)
class Slot:
    """One cell of a row: a check, or one part of it, at one size."""

    check: str
    code: str  # the check's version: a digest of the code that it uses; for a user's check, of its command
    ranks: int = 1  # on each node
    nodes: int = 1
    part: str | None = None
    uses_workload: bool = False
    is_own: bool = False  # a [[check]] of the user's matrix
    is_rehearsal: bool = False  # code for GPUs, run on CPU ranks. It can give a warning, and never a verdict
    against: str = ""  # for a check that compares: a digest of the base's lock and of what the project uses


@dataclass(frozen=True)
class Key:
    """A check or part on one lock, under fixed conditions. Records with one key are repeats of each other."""

    lock: str
    slot: Slot
    workload: str  # its digest; empty for a check that does not use it
    hardware: Hardware
    setting: Setting

    @property
    def is_on_several_cards(self) -> bool:
        return self.hardware.device == "cuda" and self.slot.ranks * self.slot.nodes > 1


@dataclass(frozen=True)
class Rate:
    """Throughput over steps, without the warm-up, the highest and the lowest."""

    mean: float
    sem_percent: float
    std_percent: float
    samples: int
    unit: str
    seconds: float | None = None  # that the timed steps took together


@dataclass(frozen=True)
class Measurements:
    throughput: Rate | None = None
    peak_memory: int | None = None  # bytes of host memory, all processes together
    peak_gpu_memory: int | None = None  # bytes, on the fullest card
    losses: dict[str, tuple[float, ...]] = field(default_factory=dict)  # a curve for each phase
    scores: dict[str, float] = field(default_factory=dict)  # eval scores
    bus_bandwidth: dict[str, float] = field(default_factory=dict)  # GB/s for each collective
    processor: str | None = None  # speeds compare only on the same one
    cpu_wait: float | None = None  # the share of its time that the check stood waiting for a core


@dataclass(frozen=True)
class ProjectState:
    """Digests of what a user's check depended on outside its stack. Its result holds while they stay the same."""

    inputs: str  # the files that it depends on
    variables: str  # those that its `pass-env` matches
    is_complete: bool = False  # False if one of the files was touched during the run


@dataclass(frozen=True)
class Tests:
    """The tests of a user's check, from its JUnit XML."""

    passed: tuple[str, ...]
    failed: dict[str, str]  # each with its message
    skipped: tuple[str, ...]
    is_whole: bool  # False if the runner stopped early, or ran tests of which no report is left


@dataclass(frozen=True)
class FurtherFailure:
    """A failure after the first, of a part that goes on to its other comparisons."""

    cause: str | None
    reason: str | None
    packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckRecord:
    """What one check did, on one lock, on one kind of hardware."""

    id: str
    time: str  # UTC, ISO 8601
    key: Key
    outcome: Outcome
    cause: str | None = None
    reason: str | None = None  # one line: why it failed, erred or was skipped
    packages: tuple[str, ...] = ()  # of a version fault: who asked, then who lacked it
    further: tuple[FurtherFailure, ...] = ()
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    log: str | None = None  # relative to the output folder
    loaded: dict[str, str] = field(default_factory=dict)  # the versions that libraries reported
    measurements: Measurements = field(default_factory=Measurements)
    signalled_by: str | None = None  # "compat: time limit", "the kernel: out of memory", ...
    image: str | None = None  # the image id
    transport: str | None = None  # what NCCL chose between nodes
    reused_from: str | None = None  # the id of the record of the run behind this one
    trace: str | None = None  # names the list of what the check touched; None if that is incomplete
    answers: str | None = None  # a digest of what the environment held at those places
    used: tuple[str, ...] | None = None  # the names of the lock's packages in its trace; None without one
    contradicts: tuple[str, ...] = ()  # runs on other locks that met the same things, and ended otherwise
    supersedes: tuple[str, ...] = ()  # earlier records that no longer count, now that this one exists
    limits: tuple[float, ...] = ()  # that it ran under: time, no progress and collective timeout, in seconds
    project: ProjectState | None = None  # for a user's check
    tests: Tests | None = None  # for a user's check under `compat try`
    seen: tuple[str, ...] = ()  # likewise: as `used`, but given even if its trace is not whole
    is_warning: bool = False  # a failure that must change no status, so its outcome is "skipped"
    build: Build | None = None  # what the torch wheel says of itself, if the check loaded torch first
    findings: tuple[Finding, ...] = ()  # all that `usage` found in the project, whatever its outcome


@dataclass(frozen=True)
class Skip:
    check: str
    ranks: int
    nodes: int
    reason: str
    part: str | None = None


@dataclass(frozen=True)
class Superseded:
    """What a row said before `--retest` ran it again."""

    date: str
    status: str
    reason: str | None


@dataclass(frozen=True)
class StackRecord:
    """What planning and resolving made of a stack, and which checks a verdict on it needs."""

    id: str
    time: str
    stack: str  # the stack id
    axes: dict[str, str]  # as chosen, with "none" and "default"
    extra: tuple[str, ...]
    as_of: str  # as written: a date, "latest" or "release"
    suite: Suite
    hardware: Hardware
    setting: Setting
    versions: dict[str, str]  # python, cuda, nccl, the named packages and their companions
    state: Literal["planned", "locked", "unresolvable", "error"] = "planned"
    reason: str | None = None  # the resolver's, or the machine's
    lock: str | None = None  # the lock's name
    install: str | None = None  # the command that installs the lock, from the output folder
    slots: tuple[Slot, ...] = ()
    skips: tuple[Skip, ...] = ()
    required: bool = False
    repairs: str | None = None  # the id of the broken stack that this one mends
    repair_pins: tuple[str, ...] = ()  # ("torchao==0.15.0",)
    pushed: str | None = None  # a pullable image: repository@sha256:...
    matrix: str | None = None  # the name of the matrix file, whose later versions can drop or change a check
    retest_of: Superseded | None = None  # if set, the row's earlier records on this lock no longer count
    base: str = ""  # the matrix's `base` and `project`, as written

    @property
    def conditions(self) -> tuple[str, Hardware]:
        """Return the workload and the kind of hardware. A stack has one row for each such pair."""
        return self.suite.workload_digest, self.hardware

    def as_stack(self) -> Stack:
        return Stack.of(self.axes, self.extra, self.as_of, base=self.base)

    def key(self, slot: Slot) -> Key:
        assert self.lock
        workload = self.suite.workload_digest if slot.uses_workload else ""
        return Key(self.lock, slot, workload, self.hardware, self.setting)

"""The shape of table.json. Readers rely only on the required keys; the rest may be absent.

Paths are relative to the table's folder. A number that is not finite is null.
"""

from typing import Literal, NotRequired, TypedDict

FORMAT = 1

Status = Literal["good", "broken", "flaky", "unresolvable", "untested"]
ResultOutcome = Literal["pass", "fail", "flaky", "error", "skipped"]
Declared = dict[str, dict[str, dict[str, str]]]  # {"vllm": {"0.10.0": {"torch": "==2.7.1"}}}


class Throughput(TypedDict):
    mean: float
    sem_percent: float
    std_percent: float
    samples: int
    unit: str
    seconds: NotRequired[float | None]


class Measured(TypedDict, total=False):
    throughput: Throughput
    peak_memory: int  # bytes
    peak_gpu_memory: int
    losses: dict[str, list[float | None]]  # a curve for each phase
    scores: dict[str, float | None]
    bus_bandwidth: dict[str, float | None]  # GB/s
    processor: str
    cpu_wait: float


class Failure(TypedDict):
    part: str | None
    cause: str | None
    reason: str | None
    packages: list[str]  # of a version fault: who asked, then who lacked it
    log: str | None


class Unloaded(TypedDict):
    """A package that `imports` had to skip, as for want of a GPU."""

    part: str
    reason: str


class Rehearsal(TypedDict):
    """How code for GPUs fared on CPU ranks. It is no verdict: the result that holds it is `skipped`."""

    outcome: ResultOutcome | None  # None if it has not run
    cause: str | None
    reason: str | None


class Result(TypedDict):
    check: str
    part: NotRequired[str | None]  # None for a check without parts, and for `imports`
    ranks: int  # on each node
    outcome: ResultOutcome
    evidence: Literal["ran", "reused"]
    cause: str | None
    log: str | None
    nodes: NotRequired[int]
    reason: NotRequired[str | None]  # one line: why it failed, erred or was skipped
    failures: NotRequired[list[Failure]]  # one for each part that failed
    unloaded: NotRequired[list[Unloaded]]
    rehearsal: NotRequired[Rehearsal]
    warning: NotRequired[bool]  # it failed in a way that changes no status, so its outcome is `skipped`
    version: NotRequired[str]  # of a built-in check; for `imports`, `versions` has one for each package
    versions: NotRequired[dict[str, str]]
    earlier_version: NotRequired[bool]  # an earlier version of the check gave this result
    notes: NotRequired[list[str]]
    date: NotRequired[str]
    seconds: NotRequired[float]
    runs: NotRequired[int]
    passes: NotRequired[int]
    reused_from: NotRequired[str]  # the record of the run behind it: records/....json
    loaded: NotRequired[dict[str, str]]
    used: NotRequired[list[str]]  # those of the row's `versions` that the check loaded, if it was traced
    measurements: NotRequired[Measured]
    signalled_by: NotRequired[str]
    transport: NotRequired[str]


class Note(TypedDict):
    """A difference from the nearest good neighbour. It never changes a status."""

    kind: Literal["slower", "drift"]
    check: str
    part: NotRequired[str | None]
    ranks: int
    against: str  # the neighbour's stack id
    text: str


class SuiteInfo(TypedDict):
    checks: list[str]  # those that applied to the stack
    workload: str
    workload_digest: NotRequired[str]
    on_workload: NotRequired[list[str]]  # those of them that use the workload
    asked: NotRequired[list[str]]  # what the runs asked for, whether or not it applied


class Past(TypedDict):
    """What a row said before: of an older lock, before a retest, or before a check was added, changed or dropped."""

    date: str
    status: Status
    lock: str | None
    reason: str | None
    retested: NotRequired[bool]
    omitted: NotRequired[int]  # how many entries with this status are left out between this one and the next
    stands: NotRequired[bool]  # it still answers, since no newer lock has failed or been tested as far
    # The rest is kept while it holds the last verdict on some check.
    results: NotRequired[list[Result]]
    versions: NotRequired[dict[str, str]]
    suite: NotRequired[SuiteInfo]
    install: NotRequired[str | None]
    image: NotRequired[str | None]


class Repair(TypedDict):
    of: str  # the broken stack's id
    pins: list[str]  # ["torchao==0.15.0"]


class TorchBuild(TypedDict):
    """What a torch wheel says of itself."""

    torch: str  # with its label, unless it is the one on PyPI
    cuda: str
    gpu_code: list[str]  # compute capabilities: ["8.0", "9.0+PTX"]
    nccl: str | None  # the release that it pins


class Row(TypedDict):
    id: str
    versions: dict[str, str]  # python, cuda, nccl, the named packages and their companions, if installed
    status: Status
    device: Literal["cpu", "cuda"]
    lock: str | None  # locks/....txt, relative to the table
    results: list[Result]
    axes: NotRequired[dict[str, str]]  # as the matrix chose them, with "none" and "default"
    extra: NotRequired[list[str]]
    as_of: NotRequired[str]
    gpu: NotRequired[str | None]
    capability: NotRequired[str | None]
    driver: NotRequired[str | None]
    arch: NotRequired[str]
    suite: NotRequired[SuiteInfo]
    runner: NotRequired[str]
    executor: NotRequired[str]
    date: NotRequired[str]  # of the newest evidence: 2026-12-25
    reason: NotRequired[str | None]  # the one line that explains a status other than good
    install: NotRequired[str | None]  # run from the table's folder; it holds `lock` verbatim
    image: NotRequired[str | None]  # pullable: repository@sha256:...
    required: NotRequired[bool]
    notes: NotRequired[list[Note]]
    history: NotRequired[list[Past]]  # newest first
    repair: NotRequired[Repair]
    build: NotRequired[TorchBuild]
    linked_cuda: NotRequired[dict[str, str]]  # the CUDA that compiled packages link to: {"vllm": "13"}
    recommended: NotRequired[bool]  # the newest full stack of its torch series that passed every check
    used: NotRequired[list[str] | None]  # the lock's packages that the checks loaded; None if not traced
    warnings: NotRequired[list[str]]  # rehearsals that failed, and the reasons of results with `warning`
    is_earlier_lock: NotRequired[bool]  # never stored: `facts.earlier_locks` made this row from `history`


class WorksWith(TypedDict):
    """A release that is predicted to work in place of those in a range."""

    package: str
    version: str
    only_with: dict[str, list[str]]  # the partner's releases, unless it holds for all of those in the range


class Range(TypedDict):
    """Releases with which some parts fail, or are skipped. No run inside it has passed one of them."""

    when: dict[str, list[str]]  # for each package, the lowest and highest version; ["none", "none"] if absent
    checks: list[str]  # ["finetune/resume"]; empty if the releases do not resolve
    reason: str  # the error
    failed: str  # the stacks that gave it, as a set like those of `Evidence`
    example: str  # the id of a row that shows it
    ranks: int  # how many that took
    reproduce: NotRequired[str]  # the `compat run` that shows it
    works_with: NotRequired[list[WorksWith]]


class Incompatibility(Range):
    """A known break: one error. Its own `when` and `checks` are those of the range with the most failures."""

    id: str  # stays the same while the error and its packages do
    text: str  # "lm-eval 0.4.9.2 with transformers 5.0.0 to 5.27.1: ..."
    also: list[Range]  # its other ranges
    cause: str | None
    device: Literal["cpu", "cuda"]
    gpu: str | None
    stacks: list[str]  # the ids of the rows that it rests on
    is_guess: bool  # it rests on one failure that names no packages, so it predicts nothing
    comes_along: list[str]  # absent packages that other stacks of these releases got unasked
    fix: NotRequired[str | None]  # `works_with` in words: "transformers 4.52.1 or peft 0.17.1"


class Evidence(TypedDict):
    """The passes on one kind of hardware and workload. A set of stacks is a hexadecimal number with a bit for each."""

    device: Literal["cpu", "cuda"]
    gpu: str | None
    stacks: int  # how many were run
    size: int  # the number of bits, which counts refused stacks too
    chosen: list[str]  # the packages that the stacks name. The others only came along in their locks
    used: list[str]  # every package that some check loaded
    releases: dict[str, dict[str, str]]  # for each package and version, the stacks that have it
    passed: dict[str, str]  # for each part, the stacks that passed it
    loads: dict[str, list[str]]  # for each part, the packages that it loads
    ignores: dict[str, list[str]]  # for each part, the packages that it has had at hand and never loaded
    needs: dict[str, list[str]]  # for each check of the user's, the packages without which it does not apply
    pairs: dict[str, list[str]]  # "peft transformers": the checks that a survey ran for this pair
    skips: list[Range]


class Layer(TypedDict):
    """A line for each release of a pair's first package, with a letter for each release of the second.

    G passed in a run, and g is expected to. B failed, and b is expected to. "-" lacks the feature. "." is unknown.
    """

    checks: list[str]  # the checks and parts that it holds for
    grid: list[str]


class MappedPair(TypedDict):
    packages: list[str]  # two, by name
    layers: list[Layer]


class Map(TypedDict):
    """Where pairs of releases work together, on one Python, kind of hardware and workload."""

    python: str
    device: Literal["cpu", "cuda"]
    gpu: str | None
    surveyed: bool  # a frontier run chose its pairs; otherwise it has every two packages that met in a stack
    stacks: int  # how many it rests on
    date: str
    releases: dict[str, list[str]]  # oldest first
    passed: dict[str, list[str]]  # those of them that passed more than `imports`
    needs: dict[str, list[str]]  # for each check, the packages without which it does not apply
    used: list[str]  # the packages that its checks loaded
    pairs: list[MappedPair]


class Table(TypedDict):
    format: int
    checks_digest: NotRequired[str]  # of the built-in checks' files, in the compat that wrote the table
    rows: list[Row]
    incompatibilities: NotRequired[list[Incompatibility]]
    evidence: NotRequired[list[Evidence]]
    maps: NotRequired[list[Map]]
    declared: NotRequired[Declared]

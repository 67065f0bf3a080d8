"""Reads the work folder of a finished job: what the supervisors saw, the log, the stacks and the trace."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compat.errors import MachineError
from compat.harness import STOP_MARK, probes
from compat.running.job import node_folder, trace_folder
from compat.running.report import Report, read_report

_LONGEST_STACK = 20_000
_RAISED = re.compile(r"(?m)^\[default(\d+)\]:.{0,40}Traceback \(most recent call last\)")
_INNERMOST_FRAME = re.compile(r'most recent call first\):\n\s+File "([^"]*)", line \d+ in (\S+)')
# How Python, a shell and pytest say that the command names something that is not there.
_NO_SUCH_PROGRAM = re.compile(
    r"(?m)^(?:\[default\d+\]:)?(?:\S*python[\d.]*: (can't open file .*|No module named \w+$)"
    r"|\S*sh: (?:\d+: )?(cannot open .*: No such file|\S+\.sh: No such file or directory)"
    r"|ERROR: (file or directory not found: .*))"
)
_COLLECTIVE = re.compile(r"torch/(distributed|nn/parallel|autograd)/|torch/cuda/(__init__|streams)\.py")


@dataclass(frozen=True)
class JobOutput:
    exit_code: int
    seconds: float
    peak_memory: int
    stopped_for: str | None  # time-limit, no-progress, exit, or outside
    signalled_by: str | None  # of a signal to the supervisor itself
    not_started: str | None
    disk_full: bool
    shm_full: bool
    oom_kills: int
    hosts: tuple[str, ...]
    log: str
    stacks: str
    stuck_ranks: tuple[int, ...]
    report: Report
    trace: tuple[str, ...] | None  # None if the job was stopped, or some process was not followed to its end
    cpu_wait: float | None = None
    silent_seconds: float = 0  # from the last output or event to the end
    own_log: str = ""  # without what followed compat's signals
    opened: tuple[str, ...] = ()  # probes for the code that a user's check loaded, even without a whole trace
    started: float = 0  # as time.time() gives it
    suspended_seconds: float = 0


def read_job_output(
    work: Path, nodes: int, ranks: int, parts: Collection[str] = (), *, is_own: bool = False
) -> JobOutput:
    seen: list[dict[str, Any]] = []
    logs = []
    for node in range(nodes):
        folder = node_folder(work, node)
        try:
            seen.append(json.loads((folder / "observation.json").read_bytes()))
            log = (folder / "log").read_text("utf-8", errors="replace")
        except (OSError, ValueError):
            raise MachineError(f"the check's supervisor on node {node} left no result.") from None
        logs.append(_with_global_ranks(log, node * ranks))

    def first(name: str) -> Any:
        return next((each[name] for each in seen if each.get(name)), None)

    stacks = _stacks(work / "stacks")
    ranks_first = sorted(stacks.items(), key=lambda item: (not item[0].startswith("rank"), item[0]))
    own_log = "\n".join(
        log.rsplit(STOP_MARK, 1)[0] if each.get("stopped_for") else log
        for log, each in zip(logs, seen, strict=True)
    )
    trace, is_whole = _read_traces(trace_folder(work))
    return JobOutput(
        exit_code=first("exit_code") or 0,
        seconds=max(each["seconds"] for each in seen),
        peak_memory=max(each["peak_memory"] for each in seen),
        stopped_for=first("stopped_for"),
        signalled_by=first("signalled_by"),
        not_started=first("not_started")
        or (_missing_program(own_log, first("exit_code")) if is_own else None),
        disk_full=bool(first("disk_full")),
        shm_full=bool(first("shm_full")),
        oom_kills=first("oom_kills") or 0,
        hosts=tuple(each["host"] for each in seen),
        log="\n".join(logs),
        stacks="".join(f"\n[compat] the stack of {name}:\n{stack}" for name, stack in ranks_first),
        stuck_ranks=_stuck(stacks, nodes * ranks, own_log),
        report=read_report(work / "events", parts),
        trace=tuple(trace) if trace and is_whole and not first("stopped_for") else None,
        cpu_wait=max((each["cpu_wait"] for each in seen if each.get("cpu_wait") is not None), default=None),
        silent_seconds=min(each.get("silent_seconds", 0) for each in seen),
        own_log=own_log,
        opened=tuple(probe for probe in trace if probe.startswith("top:")),
        started=min((node_folder(work, node) / "order.json").stat().st_mtime for node in range(nodes)),
        suspended_seconds=max(each.get("suspended_seconds", 0) for each in seen),
    )


def _read_traces(folder: Path) -> tuple[list[str], bool]:
    """Join the trace files of a job's processes, and tell whether each process was followed to its end."""
    found, is_whole = set[str](), True
    for path in folder.glob("*"):
        lines = path.read_text("utf-8", errors="replace").splitlines() if path.is_file() else []
        is_whole &= probes.ENDED in lines and not any(line.startswith(probes.BLIND) for line in lines)
        found.update(line for line in lines if not line.startswith("!"))
    return sorted(found), is_whole


def _missing_program(log: str, exit_code: int | None) -> str | None:
    """Find a mistake in the check's command, which says nothing of the stack."""
    found = _NO_SUCH_PROGRAM.search(log) if exit_code else None
    # Further down, it may come from a process that one of the user's tests started.
    is_at_start = found and not log[: found.start()].strip().count("\n")
    return next(filter(None, found.groups())) if found and is_at_start else None


def _with_global_ranks(log: str, first_rank: int) -> str:
    """Renumber torchrun's prefixes, which start from 0 on every node."""
    return re.sub(r"(?m)^\[default(\d+)\]:", lambda found: f"[default{first_rank + int(found[1])}]:", log)


def _stacks(folder: Path) -> dict[str, str]:
    """Read the Python stack of each rank's first process, or of each process if the check has no ranks."""
    found: dict[str, str] = {}
    for path in sorted(folder.glob("*.*"), key=lambda path: (len(path.name), path.name)):
        pid, _, rank = path.name.partition(".")
        asked, _, later = path.read_text("utf-8", errors="replace").partition(STOP_MARK)
        if text := (asked or later)[-_LONGEST_STACK:]:  # the main thread comes last
            found.setdefault(f"rank {rank}" if rank.isdigit() else f"process {pid}", text)
    return found


def _stuck(stacks: dict[str, str], world: int, log: str) -> tuple[int, ...]:
    """Find the ranks that were outside any collective, where others waited in one or had given up waiting."""
    outside = []
    for name, text in stacks.items():
        frames = _INNERMOST_FRAME.findall(text)  # one for each thread, and the main one is last
        if name.startswith("rank") and frames and not _COLLECTIVE.search(frames[-1][0]):
            outside.append(int(name.split()[1]))
    # Those whose collective timed out are outside it too, on their way to the exit.
    raised = set(map(int, _RAISED.findall(log)))
    outside = [rank for rank in outside if rank not in raised] or outside
    return tuple(sorted(outside)) if len(outside) < world else ()

"""What a check said about itself, in its files of JSON lines. Users' own checks may write them too."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compat.cuda_facts import Build
from compat.records.model import Finding, Measurements
from compat.records.statistics import rate

_LONGEST_LINE = 300_000
_MOST_STEPS = 100_000  # that are kept for each phase; all are counted
_CURVE_POINTS = 200
_MOST_NAMES = 1000  # of phases, of scores and of collectives
_LARGEST = 1e100  # so that sums stay finite
# These belong to the process, even while a part is running.
_OF_THE_PROCESS = ("loaded", "build", "imported", "transport", "gpu_memory", "done")


@dataclass
class Report:
    loaded: dict[str, str] = field(default_factory=dict)
    build: Build | None = None
    imported: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skip: str | None = None
    failure: tuple[str, str] | None = None  # cause and reason
    transport: str | None = None
    done: set[int] = field(default_factory=set)
    expected: dict[tuple[int, str], int] = field(default_factory=dict)  # by rank and phase
    observed: Counter[tuple[int, str]] = field(default_factory=Counter)
    steps: dict[str, list[tuple[float, float, float | None]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    units: dict[str, str] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    bandwidth: dict[str, float] = field(default_factory=dict)
    gpu_memory: int = 0
    parts: dict[str, "Report"] = field(default_factory=dict)  # those that began, in order
    traceback: str | None = None  # of a part that a library's error ended, while the process went on
    # Of a part that goes on after a failure: what it was trying, and a report with that failure or traceback.
    faults: list[tuple[str, "Report"]] = field(default_factory=list)
    seconds: float = 0  # that a part took

    def take(self, rank: int, event: dict[str, Any]) -> None:
        phase = str(event.get("phase", "main"))
        match event["event"]:
            case "loaded":
                self.loaded |= {str(name): str(version) for name, version in event["versions"].items()}
            case "build":
                self.build = Build.of_wheel(event["torch"], event["cuda"], event["flags"], event["nccl"])
            case "imported":
                self.imported.add(event["part"])
            case "note" if len(self.notes) < 20 and event["text"] not in self.notes:
                self.notes.append(str(event["text"]))
            case "finding":
                self.findings.append(Finding(**event["fields"]))
            case "skip":
                self.skip = str(event["reason"])
            case "failed":
                self.failure = self.failure or (str(event["cause"]), str(event["reason"]))
            case "fault" if len(self.faults) < _MOST_NAMES:
                fault = Report()
                fault.take(rank, {**event, "event": "raised" if "traceback" in event else "failed"})
                self.faults.append((str(event["activity"]), fault))
            case "transport":
                self.transport = str(event["name"])
            case "done":
                self.done.add(rank)
            case "part_end":
                self.done.add(rank)
                self.seconds = max(self.seconds, _number(event["seconds"]))
            case "raised":
                self.traceback = str(event["traceback"])
            case "expect":
                self.expected[rank, phase] = int(event["steps"])
            case "step":
                self.observed[rank, phase] += 1
                if isinstance(event.get("loss"), float) and not math.isfinite(event["loss"]):
                    self.take(rank, {"event": "note", "text": f"{phase}: a loss was not finite"})
                elif rank == 0 and len(self.steps[phase]) < _MOST_STEPS:
                    loss = None if event.get("loss") is None else _number(event["loss"])
                    self.steps[phase].append(
                        (_number(event.get("seconds", 0)), _number(event.get("items", 1)), loss)
                    )
                    self.units[phase] = str(event.get("unit", "steps"))
            case "score" if len(self.scores) < _MOST_NAMES:
                self.scores[str(event["name"])] = _number(event["value"])
            case "bandwidth" if len(self.bandwidth) < _MOST_NAMES:
                self.bandwidth[str(event["name"])] = _number(event["value"])
            case "gpu_memory":
                self.gpu_memory = max(self.gpu_memory, int(_number(event["bytes"])))

    def shortfall(self, world: int, must_finish: bool) -> str | None:
        """Say what is missing from the work that the check announced."""
        for (rank, phase), expected in self.expected.items():
            if (observed := self.observed[rank, phase]) < expected:
                return f"rank {rank} reported {observed} of {expected} steps of {phase}"
        unfinished = sorted(set(range(world)) - self.done) if must_finish else []
        return f"rank {unfinished[0]} ended without reporting that it was done" if unfinished else None

    def measurements(self, named: Callable[[str], str]) -> Measurements:
        """Summarise the steps and scores. `named` makes a name that the check chose fit to publish."""
        rates = (
            rate([step[:2] for step in steps], named(self.units[phase]))
            for phase, steps in self.steps.items()
            if steps
        )
        curves = {
            phase: tuple(
                round(loss, 5) for _, _, loss in steps[:: len(steps) // _CURVE_POINTS + 1] if loss is not None
            )
            for phase, steps in list(self.steps.items())[:_MOST_NAMES]
        }
        return Measurements(
            throughput=next(filter(None, rates), None),
            losses={named(phase): curve for phase, curve in curves.items() if curve},
            scores={named(name): value for name, value in self.scores.items()},
            bus_bandwidth={named(name): value for name, value in self.bandwidth.items()},
        )


def _number(value: Any) -> float:
    if not abs(number := float(value)) < _LARGEST:
        raise ValueError(value)
    return number


def read_report(folder: Path, parts: Collection[str] = ()) -> Report:
    """Read a job's events. Each of `parts` that began gets a report with those from its beginning to its end."""
    whole = Report()
    for path in sorted(folder.glob("rank-*.jsonl")):
        if not (found := re.fullmatch(r"rank-(\d+)", path.stem)):
            continue
        rank, current = int(found[1]), whole
        for line in _lines(path):
            try:
                event = json.loads(line)
                if event["event"] == "part" and event["name"] in parts:
                    current = whole.parts.setdefault(event["name"], Report())
                (whole if event["event"] in _OF_THE_PROCESS else current).take(rank, event)
                if event["event"] == "part_end":
                    current = whole
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                continue  # a process that is killed leaves half a line
    return whole


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.readline(_LONGEST_LINE), b"")

"""What all parts of a run's engine work with."""

from dataclasses import dataclass
from pathlib import Path

from compat.planning.matrix import Matrix
from compat.records.store import Store
from compat.running.checklist import Checklist
from compat.running.comparison import Comparison
from compat.running.environments import Environments
from compat.running.executor import Executor
from compat.running.progress import Progress
from compat.running.project import Project
from compat.running.recorder import Recorder
from compat.running.workload import Workload


@dataclass(frozen=True)
class Context:
    matrix: Matrix
    checklist: Checklist
    comparison: Comparison
    workload: Workload
    project: Project
    programs: Path  # the checks and the harness, as environments see them
    environments: Environments
    executor: Executor
    recorder: Recorder
    store: Store
    progress: Progress

"""What all parts of a run's engine work with, and how a run describes a stack in a record."""

from collections import Counter
from dataclasses import dataclass, replace

from compat import clock
from compat.digest import digest
from compat.environments.cache import Cache
from compat.environments.programs import install_programs
from compat.locking.companions import companion_names
from compat.locking.lockfile import Lock, install_command
from compat.planning.stack import MAIN_PACKAGES, Stack, in_order
from compat.records.model import Setting, StackRecord
from compat.records.store import Store
from compat.running.backends import Options
from compat.running.check import Task
from compat.running.checklist import Checklist, check_requirements
from compat.running.comparison import Comparison
from compat.running.environments import Environments, LockedStack
from compat.running.executor import Executor
from compat.running.job import passed_settings
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.project import Project
from compat.running.recorder import Recorder
from compat.versions import derived


@dataclass
class Context:
    packages: Packages
    options: Options
    store: Store
    progress: Progress
    comparison: Comparison
    executor: Executor
    environments: Environments

    def __post_init__(self) -> None:
        cache, matrix, executor = Cache(), self.packages.matrix, self.executor
        self.matrix = matrix
        self.hardware = executor.machine.hardware
        self.workload = self.packages.workload()
        self.checklist = Checklist(
            matrix, self.workload, self.hardware.device, executor.cannot_run, self.comparison
        )
        self.project = Project(matrix.folder / matrix.path.name, self.store.folder, cache.root)
        # The checks and the harness, as environments see them.
        self.programs = install_programs(cache.area("programs"))
        places = {"cache": cache.root, "out": self.store.folder.resolve(), "matrix": matrix.folder}
        indexes = self.packages.index.settings.addresses
        self.recorder = Recorder(self.store, places, indexes, executor.machine.processor)
        # How this run starts its checks. The base image depends on a stack's Python, and so is added to each record.
        variables = tuple((name, digest(value, 8)) for name, value in passed_settings().items())
        self.setting = Setting(self.environments.runner.name, None, executor.name, variables)
        # The jobs that this run has run, the results that it has reused, and the controls that it has needed.
        self.counts = Counter(ran=0, reused=0, controls=0)

    def planned(self, stack: Stack) -> StackRecord:
        """Draft the record of a stack that has no lock yet."""
        return StackRecord(
            id="",
            time=clock.now(),
            stack=stack.id,
            axes=stack.axes,
            extra=stack.extra,
            as_of=stack.as_of,
            suite=self.checklist.suite,
            hardware=self.hardware,
            setting=self.setting,
            versions=stack.versions,
            required=stack.required,
            matrix=self.matrix.path.name,
            base=stack.base,
        )

    def locked(self, stack: Stack, lock: Lock) -> LockedStack:
        """Give a stack its tasks and its record. This may block, to pull a base image."""
        tasks, skips = self.checklist.of(stack, lock.pins)
        shown = {*stack.named, *companion_names(stack, check_requirements(self.matrix, stack))}
        shown |= set(self.matrix.named).intersection(MAIN_PACKAGES)
        versions = stack.versions | {name: lock.release(name) for name in shown if name in lock.pins}
        versions |= derived({name: pin.version for name, pin in lock.pins.items()})
        record = replace(
            self.planned(stack),
            setting=replace(self.setting, base=self.environments.runner.base(stack.python)),
            versions={name: versions[name] for name in in_order(versions)},
            state="locked",
            lock=lock.name,
            install=install_command(lock.path, lock.build_folder, lock.direct.values()),
            slots=tuple(slot for task in tasks for slot in task.slots),
            skips=tuple(skips),
        )
        return LockedStack(stack, lock, record, tuple(tasks))

    def label(self, locked: LockedStack, task: Task) -> str:
        return locked.label(task, self.progress.name(locked.stack, locked.lock.name))

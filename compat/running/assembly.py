"""Puts the parts of a run together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from compat.environments.base import Runner
from compat.environments.cache import Cache
from compat.environments.eviction import in_use
from compat.environments.manifests import Manifests
from compat.environments.programs import install_programs
from compat.environments.venv import VenvRunner
from compat.locking.index import Index
from compat.locking.locker import Locker
from compat.locking.resolvers import PipToolsResolver, Resolver, UvResolver
from compat.locking.settings import index_settings
from compat.locking.uv import Uv
from compat.locking.wheelhouse import Wheelhouse, WheelSource
from compat.planning.matrix import Matrix
from compat.planning.stack import Stack
from compat.records.store import Store
from compat.running import preflight
from compat.running.checker import Checker, Materials, Policy
from compat.running.engine import Engine, LockSource
from compat.running.executor import Executor, LocalExecutor
from compat.running.hardware import DeviceChoice, discover
from compat.running.offline.bundle import MATRIX_FOLDER, MODELS, Bundle
from compat.running.progress import Progress
from compat.running.recorder import Recorder
from compat.running.starters import Starters
from compat.running.subjects import Environments
from compat.running.tasks import Checklist
from compat.running.warm_starts import WarmStarts
from compat.running.workload import Workload, prepare

_UNPACKED_TO_DOWNLOADED = 2  # 3.1 GB of wheels install as 6.1 GB


@dataclass(frozen=True)
class Options:
    out: Path = Path("compat-out")
    device: DeviceChoice = "auto"
    jobs: int | None = None
    resolver: str = "uv"
    runner: str = "venv"
    base_image: str | None = None
    executor: str = "local"
    policy: Policy = Policy()  # noqa: RUF009 (frozen)


class Workshop:
    """Each part is made when first asked for, so a command pays only for those it uses."""

    def __init__(self, matrix: Matrix, options: Options, bundle: Bundle | None = None) -> None:
        """With a `bundle`, locks, wheels and models come from that fetched folder alone."""
        self.matrix = matrix
        self.bundle = bundle
        self.options = options
        self.cache = Cache()
        self.progress = Progress()
        self.frozen_at: str | None = None  # of a frozen plan

    @cached_property
    def store(self) -> Store:
        return Store(self.options.out)

    @cached_property
    def index(self) -> Index:
        return Index(index_settings(self.matrix.sources), self.cache.area("index"))

    @cached_property
    def uv(self) -> Uv:
        return Uv(self.index.settings, self.cache.uv)

    @cached_property
    def locker(self) -> Locker:
        resolver: Resolver = UvResolver(self.uv, self.index)
        if self.options.resolver == "pip-tools":
            resolver = PipToolsResolver(self.uv, self.index, self.cache.area("pip"))
        return Locker(self.index, resolver, self.cache.area("resolved"), self.frozen_at)

    @cached_property
    def manifests(self) -> Manifests:
        return Manifests(self.cache.area("manifests"))

    @cached_property
    def programs(self) -> Path:
        return install_programs(self.cache.area("programs"))

    @cached_property
    def workload(self) -> Workload:
        asked = self.matrix.workload
        store = self.bundle.folder / MODELS if self.bundle else self.cache.area("models")
        base = self.bundle.folder / MATRIX_FOLDER if self.bundle else self.matrix.folder
        return prepare(
            asked.model, asked.tasks, asked.steps, base=base, store=store, offline=bool(self.bundle)
        )

    @cached_property
    def wheels(self) -> WheelSource:
        return self.bundle or Wheelhouse(self.index, self.uv, self.cache.area("wheels"))

    @cached_property
    def runner(self) -> Runner:
        if self.options.runner == "docker":
            from compat.environments.containers.runner import ContainerRunner

            parts = (self.cache, self.wheels, self.manifests, self.programs)
            return ContainerRunner(*parts, self.options.base_image, self.before_download, self.progress.say)
        return VenvRunner(self.cache, self.uv, self.index, self.manifests, self.before_download, self.bundle)

    @cached_property
    def executor(self) -> Executor:
        if self.options.executor == "slurm":
            from compat.running.slurm.executor import SlurmExecutor

            return SlurmExecutor(
                self.matrix, self.cache, self.options.device, self.options.jobs, self.progress
            )
        machine = discover(self.options.device)
        if machine.note:
            self.progress.say(machine.note)
        return LocalExecutor(machine, self.cache.area("work"), self.options.jobs, self.progress)

    def before_download(self, stack: Stack, files: int, size: int) -> None:
        preflight.room_for(self.cache.root, _UNPACKED_TO_DOWNLOADED * size, "this environment")
        if size:
            self.progress.say(f"downloading {files} packages, {preflight.size(size)}, for {stack.id}")

    @asynccontextmanager
    async def engine(self, lock_source: LockSource | None = None) -> AsyncIterator[Engine]:
        with in_use(self.cache), self.progress.shown():
            executor, store, progress = self.executor, self.store, self.progress
            try:
                places = {
                    "cache": self.cache.root,
                    "out": store.folder.resolve(),
                    "matrix": self.matrix.folder,
                }
                recorder = Recorder(store, places, self.index.settings.addresses, executor.machine.processor)
                hub_cache = self.cache.area("datasets")
                materials = Materials(self.programs, self.workload, self.cache.area("work"), hub_cache)
                environments = Environments(self.runner, self.manifests, progress)
                # A Slurm job runs on another machine.
                starters = Starters(executor.machine.memory if executor.name == "local" else 0)
                checker = Checker(
                    store,
                    recorder,
                    environments,
                    executor,
                    WarmStarts(starters),
                    materials,
                    self.options.policy,
                    progress,
                )
                checklist = Checklist(
                    self.matrix, self.workload, executor.machine.hardware.device, executor.cannot_run
                )
                locks = lock_source or (self.bundle or self.locker).lock
                try:
                    yield Engine(
                        self.matrix,
                        store,
                        locks,
                        self.runner,
                        executor,
                        checklist,
                        checker,
                        recorder,
                        progress,
                    )
                finally:
                    starters.close()
                    self.runner.close()
            finally:
                await executor.close()

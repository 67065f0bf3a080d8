"""Opens a run: makes its parts, and ends them afterwards.

Each of these calls the next:

MatrixRun   a strategy chooses the stacks; then come repairs, follow-ups and publishing
Engine      locks a stack, and orders its checks
Checker     gets one check a result: from the records, from another lock, or by running it, with a control if need be
Exchange    for `usage` and `handoff`, passes files between a stack's job and the base's
Attempts    runs one job in a verified environment
Executor    gives the job its cores or cards, here or on Slurm
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from compat.environments.base import Runner
from compat.environments.cache import Cache
from compat.environments.eviction import in_use
from compat.environments.manifests import Manifests
from compat.environments.programs import install_programs
from compat.records.model import Hardware
from compat.records.store import Store
from compat.report.folder import publish_folder
from compat.rows.facts import identity
from compat.rows.schema import Row
from compat.running.backends import EXECUTORS, RUNNERS, Options
from compat.running.checklist import Checklist
from compat.running.comparison import NO_COMPARISON, Comparison
from compat.running.context import Context
from compat.running.engine import Engine, Tested
from compat.running.environments import Environments
from compat.running.offline.bundle import MATRIX_FOLDER, MODELS
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.running.project import Project
from compat.running.recorder import Recorder
from compat.running.workload import Workload, prepare, with_tiny_model

_JOBS_OF_A_STACK = 8  # about


@dataclass(frozen=True)
class Run:
    """The parts of an open run that commands use."""

    engine: Engine
    runner: Runner
    manifests: Manifests
    checklist: Checklist
    hardware: Hardware
    width: int  # how many stacks keep the executor busy


@asynccontextmanager
async def open_run(
    packages: Packages,
    options: Options,
    store: Store,
    progress: Progress,
    runner: Runner | None = None,
    *,
    comparison: Comparison | None = None,
) -> AsyncIterator[Run]:
    """Open a run. `runner` stands for an environment that exists, in place of the one that `options` name.

    Stacks are compared with the matrix's base and project, unless `comparison` says otherwise.
    """
    cache, matrix = Cache(), packages.matrix
    comparison = comparison or (NO_COMPARISON if runner else await asyncio.to_thread(packages.comparison))
    if comparison.base:  # its records name it, even if no stack of the run has that lock
        store.add_file(comparison.base.lock.path, comparison.base.lock.text)
    async with AsyncExitStack() as ending:
        ending.enter_context(in_use(cache))
        ending.enter_context(progress.shown())
        executor = EXECUTORS[options.executor](matrix, options, progress)
        ending.push_async_callback(executor.close)
        await executor.start()
        manifests = Manifests(cache.area("manifests"))
        runner = runner or RUNNERS[options.runner](packages, options, manifests, progress)
        ending.callback(runner.close)
        hardware, workload = executor.machine.hardware, workload_of(packages)
        places = {"cache": cache.root, "out": store.folder.resolve(), "matrix": matrix.folder}
        context = Context(
            matrix=matrix,
            checklist=Checklist(matrix, workload, hardware.device, executor.cannot_run, comparison),
            comparison=comparison,
            workload=workload,
            project=Project(matrix.folder / matrix.path.name, store.folder, cache.root),
            programs=install_programs(cache.area("programs")),
            environments=Environments(runner, manifests, progress),
            executor=executor,
            recorder=Recorder(store, places, packages.index.settings.addresses, executor.machine.processor),
            store=store,
            progress=progress,
        )
        engine = Engine(context, options.policy, packages.lock)
        width = max(1, executor.width // _JOBS_OF_A_STACK)
        yield Run(engine, runner, manifests, context.checklist, hardware, width)


@contextmanager
def published_if_interrupted(store: Store) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        publish_folder(store)
        raise


def publish_rows(store: Store, tested: Sequence[Tested]) -> list[Row]:
    """Publish the whole folder, and return the rows of these stacks."""
    wanted = {identity(each.row) for each in tested}
    return [row for row in publish_folder(store)["rows"] if identity(row) in wanted]


def workload_of(packages: Packages) -> Workload:
    matrix, fetched = packages.matrix, packages.fetched
    models = fetched.folder / MODELS if fetched else Cache().area("models")
    base = fetched.folder / MATRIX_FOLDER if fetched else matrix.folder
    asked = matrix.workload
    workload = prepare(asked.model, asked.tasks, asked.steps, base=base, store=models, offline=bool(fetched))
    is_wanted = any(check.workload for check in matrix.check)
    return with_tiny_model(workload, Cache().area("models")) if is_wanted else workload

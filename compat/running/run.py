"""Opens a run: makes its parts, and ends them afterwards.

Each of these calls the next:

cli/run.py  has a strategy choose the stacks; then come repairs, follow-ups and publishing
Engine      locks a stack, and orders its checks
Checker     gets one check a result: from the records, from another lock, or by running it, with a control if need be
Exchange    for `usage` and `handoff`, passes files between a stack's job and the base's
Attempts    runs one job in a verified environment
Executor    gives the job its cores or cards, here or on Slurm
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from compat.environments.base import Runner
from compat.environments.cache import Cache
from compat.environments.eviction import in_use
from compat.environments.manifests import Manifests
from compat.records.store import Store
from compat.report.folder import publish_folder
from compat.rows.facts import identity
from compat.rows.schema import Row
from compat.running.backends import EXECUTORS, RUNNERS, Options
from compat.running.comparison import NO_COMPARISON, Comparison
from compat.running.context import Context
from compat.running.engine import Engine, Tested
from compat.running.environments import Environments
from compat.running.packages import Packages
from compat.running.progress import Progress

_JOBS_OF_A_STACK = 8  # about


class Run(Context):
    """An open run, as commands and searches see it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.engine = Engine(self)
        self.width = max(1, self.executor.width // _JOBS_OF_A_STACK)  # how many stacks keep the executor busy


@dataclass
class Result:
    """The stacks that a run has tested."""

    tested: list[Tested]
    summary: dict[str, object] = field(default_factory=dict)  # further keys for `--json`
    remark: str | None = None  # to print below the table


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
        environments = Environments(runner, manifests, progress)
        yield Run(packages, options, store, progress, comparison, executor, environments)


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

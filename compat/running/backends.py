"""The runners and executors, by the names that options and records give them.

Each is imported only when it is chosen, so that a plain run needs neither Docker's client nor submitit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compat.environments.base import Runner
from compat.environments.cache import Cache
from compat.environments.manifests import Manifests
from compat.environments.programs import install_programs
from compat.environments.venv import VenvRunner
from compat.machine import preflight
from compat.machine.doctor import find_compiler
from compat.machine.hardware import DeviceChoice, discover
from compat.planning.matrix import Matrix
from compat.planning.stack import Stack
from compat.rows.wording import count
from compat.running.executor import Executor, LocalExecutor
from compat.running.packages import Packages
from compat.running.progress import Progress
from compat.sizes import in_words

_UNPACKED_TO_DOWNLOADED = 2  # 3.1 GB of wheels install as 6.1 GB


@dataclass(frozen=True)
class Options:
    """How and where a run works. The matrix says on what."""

    out: Path = Path("compat-out")
    device: DeviceChoice = "auto"
    jobs: int | None = None
    runner: str = "venv"
    base_image: str | None = None
    executor: str = "local"
    repeat: int = 1  # how many real runs each key should have
    no_reuse: bool = False  # run everything, whatever is recorded
    retest: bool = False  # the same, and the new results supersede the earlier ones

    @property
    def reuses(self) -> bool:
        return self.repeat == 1 and not self.no_reuse and not self.retest


def before_download(progress: Progress, stack: Stack, files: int, size: int) -> None:
    """Refuse a download that the disk cannot take, and announce any other."""
    preflight.room_for(Cache().root, _UNPACKED_TO_DOWNLOADED * size, "this environment")
    if size:
        progress.say(f"downloading {count(files, 'package')}, {in_words(size)}, for {progress.name(stack)}")


def _venv(packages: Packages, options: Options, manifests: Manifests, progress: Progress) -> Runner:
    announce = partial(before_download, progress)
    return VenvRunner(
        Cache(), packages.uv, packages.index, manifests, announce, packages.wheels, bool(packages.fetched)
    )


def _docker(packages: Packages, options: Options, manifests: Manifests, progress: Progress) -> Runner:
    from compat.environments.containers.runner import ContainerRunner

    cache, announce = Cache(), partial(before_download, progress)
    programs = install_programs(cache.area("programs"))
    return ContainerRunner(
        cache, packages.wheels, manifests, programs, options.base_image, announce, progress.say
    )


def _local(matrix: Matrix, options: Options, progress: Progress) -> Executor:
    machine = discover(options.device)
    if machine.note:
        progress.say(machine.note)
    if machine.gpus and options.runner == "venv" and not (compiler := find_compiler())["found"]:
        progress.say(f"checks that use Triton will be untested. The C compiler: {compiler['detail']}")
    return LocalExecutor(machine, Cache().area("work"), options.jobs, progress)


def _slurm(matrix: Matrix, options: Options, progress: Progress) -> Executor:
    from compat.running.slurm.executor import SlurmExecutor

    return SlurmExecutor(matrix, Cache(), options.device, options.jobs, progress)


RUNNERS: dict[str, Callable[[Packages, Options, Manifests, Progress], Runner]] = {
    "venv": _venv,
    "docker": _docker,
}
EXECUTORS: dict[str, Callable[[Matrix, Options, Progress], Executor]] = {"local": _local, "slurm": _slurm}

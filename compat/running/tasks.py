"""The checks that a stack must pass, at each size."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from compat.checks.catalog import specs
from compat.checks.spec import Spec
from compat.digest import digest, tree_digest
from compat.environments.programs import checks_digest
from compat.planning.matrix import Matrix, OwnCheck
from compat.planning.stack import Stack
from compat.records.model import Device, Skip, Slot, Suite
from compat.running.workload import Workload

IMPORTS = "imports"
_REAL_WORKLOAD_PATIENCE = 6  # times the limits that suit the tiny one


@dataclass(frozen=True)
class Task:
    slot: Slot
    command: tuple[str, ...]  # "python" is the stack's
    torchrun: bool
    timeout: float
    no_progress: float | None
    collective_timeout: float
    memory_per_rank: int = 0
    folder: Path | None = None  # where a user's own check runs; None for a built-in one
    imports_part: str | None = None  # the part of `imports` that it runs first, and so answers for

    @property
    def is_built_in(self) -> bool:
        return self.folder is None


class Checklist:
    """A matrix's checks. `cannot_run(ranks, nodes)` gives the reason why a size is skipped here."""

    def __init__(
        self, matrix: Matrix, workload: Workload, device: Device, cannot_run: Callable[[int, int], str | None]
    ) -> None:
        self._matrix = matrix
        self._device = device
        self._cannot_run = cannot_run
        self._patience = _REAL_WORKLOAD_PATIENCE if workload.is_real else 1
        self._specs = asked_specs(matrix)
        self._codes = {check.name: _own_code(check, matrix.folder) for check in matrix.check}
        self._code = digest([checks_digest(), astuple(matrix.limits)])
        ranks = matrix.cpu_ranks if device == "cpu" and matrix.cpu_ranks else matrix.ranks
        self._sizes = [(count, nodes) for nodes in matrix.nodes for count in ranks]
        names = (*(spec.name for spec in self._specs), *sorted(self._codes))
        self.suite = Suite(names, workload.name, workload.digest)

    def of(self, stack: Stack, installed: Collection[str]) -> tuple[list[Task], list[Skip]]:
        """`installed` are the packages of the stack's lock."""
        tasks, skips = [], []
        for found in self._all(stack, installed):
            if isinstance(found, Skip):
                skips.append(found)
            elif reason := self._cannot_run(found.slot.ranks, found.slot.nodes):
                skips.append(Skip(found.slot.check, found.slot.ranks, found.slot.nodes, reason))
            else:
                tasks.append(found)
        return tasks, skips

    def _all(self, stack: Stack, installed: Collection[str]) -> Iterator[Task | Skip]:
        named = _named(stack, installed)
        for spec in self._specs:
            if spec.name == IMPORTS:
                yield from (self._built_in(spec, 1, 1, part) for part in named)
            elif missing := set(spec.needs) - set(named):
                if self._matrix.checks:  # asked for by name, so its absence is worth a word
                    yield Skip(spec.name, 1, 1, _needs(missing))
            elif missing := {name for name in spec.companions if stack.axes.get(name) == "none"}:
                yield Skip(spec.name, 1, 1, _needs(missing))
            else:
                yield from self._at_each_size(spec)
        for check in self._matrix.check:
            if missing := set(check.needs) - set(installed):
                yield Skip(check.name, 1, 1, _needs(missing))
            elif check.distributed and "torch" not in installed:
                yield Skip(check.name, 1, 1, "needs torch, for torchrun")
            else:
                yield from (
                    self._own(check, *size) for size in (self._sizes if check.distributed else [(1, 1)])
                )

    def _at_each_size(self, spec: Spec) -> Iterator[Task | Skip]:
        sizes = self._sizes if spec.multi_rank else [(1, 1)]
        if spec.multi_rank_needs_gpu and self._device == "cpu":
            reason = "on more than one rank the stock code needs GPUs"
            yield from (Skip(spec.name, *size, reason) for size in sizes if size != (1, 1))
            sizes = [(1, 1)]
        yield from (self._built_in(spec, *size) for size in sizes)

    def _built_in(self, spec: Spec, ranks: int, nodes: int, part: str | None = None) -> Task:
        limits = self._matrix.limits
        patience = self._patience if spec.uses_workload else 1
        return Task(
            slot=Slot(spec.name, self._code, ranks, nodes, part, spec.uses_workload),
            command=("python", "-m", f"compat_checks.{spec.name}", *filter(None, [part])),
            torchrun=spec.torchrun_always or ranks * nodes > 1,
            timeout=limits.timeout or spec.timeout * patience,
            no_progress=limits.no_progress,
            collective_timeout=limits.collective_timeout,
            memory_per_rank=spec.memory_per_rank,
            imports_part=spec.imports_part,
        )

    def _own(self, check: OwnCheck, ranks: int, nodes: int) -> Task:
        slot = Slot(check.name, self._codes[check.name], ranks, nodes)
        limits = (check.timeout, check.no_progress, self._matrix.limits.collective_timeout)
        return Task(slot, check.command, check.distributed, *limits, folder=self._matrix.folder)


def asked_specs(matrix: Matrix) -> list[Spec]:
    return [spec for spec in specs().values() if matrix.checks is None or spec.name in matrix.checks]


def check_requirements(matrix: Matrix, stack: Stack) -> list[str]:
    """What the checks that apply to a stack add to its lock."""
    applying = [spec for spec in asked_specs(matrix) if set(spec.needs) <= set(stack.named)]
    return sorted({companion for spec in applying for companion in spec.companions})


def _named(stack: Stack, installed: Collection[str]) -> list[str]:
    # Choosing a CUDA build or an NCCL names torch as surely as a version does.
    implied = ["torch"] if stack.axes.keys() & {"cuda", "nccl"} else []
    return [name for name in dict.fromkeys([*stack.named, *implied]) if name in installed]


def _needs(missing: Collection[str]) -> str:
    return f"needs {', '.join(sorted(missing))}"


def _own_code(check: OwnCheck, folder: Path) -> str:
    """Without declared inputs nothing shows that the check is unchanged, so each run has its own."""
    if check.inputs is None:
        return os.urandom(8).hex()
    paths = {
        path
        for name in check.inputs
        for path in ([folder / name] if (folder / name).exists() else folder.glob(name))
    }
    # A script that the command names is an input, listed or not.
    scripts = (folder / word for word in check.command if word.endswith((".py", ".sh")))
    paths |= {path for path in scripts if os.path.isfile(path)}
    contents = {os.path.relpath(path, folder): tree_digest(path) for path in paths}
    return digest([astuple(replace(check, inputs=None, needs=())), contents])

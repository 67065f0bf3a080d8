"""Which checks and parts a stack must pass, and at which sizes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from compat.checks.catalog import specs
from compat.checks.spec import Part, Spec
from compat.planning.matrix import Matrix
from compat.planning.stack import Stack
from compat.records.model import Device, Skip, Slot, Suite
from compat.rows.facts import IMPORTS
from compat.running.check import Check, Task
from compat.running.comparison import NO_COMPARISON, Comparison
from compat.running.copies import working_tree
from compat.running.workload import Workload


class Checklist:
    """A matrix's checks. `cannot_run(ranks, nodes)` gives the reason why a size is skipped here."""

    def __init__(
        self,
        matrix: Matrix,
        workload: Workload,
        device: Device,
        cannot_run: Callable[[int, int], str | None],
        comparison: Comparison = NO_COMPARISON,
    ) -> None:
        self._comparison = comparison
        self._listed = matrix.checks or ()
        self.also_named = matrix.named  # by the base
        self._device = device
        self._cannot_run = cannot_run
        ranks = matrix.cpu_ranks if device == "cpu" and matrix.cpu_ranks else matrix.ranks
        self._sizes = [(count, nodes) for nodes in matrix.nodes for count in ranks]
        built_in = [
            Check.built_in(spec, parts, matrix.limits, workload, comparison.against(spec))
            for spec, parts in _asked(matrix, comparison.model.checks if comparison.model else ())
            if matrix.checks or comparison.enables(spec)
        ]
        code = working_tree(matrix.folder) if comparison.is_trial else None
        own = [Check.own(check, matrix.limits, matrix.folder, code) for check in matrix.check]
        self.checks = {check.name: check for check in (*built_in, *own)}
        names = (*(check.name for check in built_in), *sorted(check.name for check in own))
        self.suite = Suite(names, workload.name, workload.digest)

    def of(self, stack: Stack, installed: Collection[str]) -> tuple[list[Task], list[Skip]]:
        """List the tasks and skips of a stack whose lock has `installed`. A check's smallest size comes first."""
        tasks, skips = [], []
        for check in self.checks.values():
            for found in self._of_check(check, _named(stack, self.also_named, installed), installed):
                if isinstance(found, Skip):
                    skips.append(found)
                elif reason := self._cannot_run(found.ranks, found.nodes):
                    skips.append(Skip(check.name, found.ranks, found.nodes, reason))
                else:
                    tasks.append(found)
        return tasks, skips

    def _of_check(self, check: Check, named: list[str], installed: Collection[str]) -> Iterator[Task | Skip]:
        if check.name == IMPORTS:
            yield from (Task(check, (check.slot(package),)) for package in named)
        elif check.compares and not check.against:
            yield Skip(check.name, 1, 1, f"needs a {check.compares}")
        elif missing := set(check.needs).difference(self._counted(check, named, installed)):
            is_listed = any(name.partition("/")[0] == check.name for name in self._listed)
            if check.is_own or is_listed:  # asked for by name, so its absence is worth a word
                yield Skip(check.name, 1, 1, _needs(missing))
        elif missing := set(check.companions).difference(installed, check.optional):
            yield Skip(check.name, 1, 1, _needs(missing))
        elif check.torchrun_always and "torch" not in installed:
            yield Skip(check.name, 1, 1, "needs torch, for torchrun")
        else:
            yield from self._at_each_size(check, installed)

    def _counted(self, check: Check, named: list[str], installed: Collection[str]) -> Collection[str]:
        """Return the packages that may meet a check's `needs`."""
        if check.compares and (base := self._comparison.base):
            return base.lock.pins.keys() & installed
        return installed if check.is_own or check.compares else named

    def _at_each_size(self, check: Check, installed: Collection[str]) -> Iterator[Task | Skip]:
        together: dict[tuple[int, int, bool], list[Slot]] = defaultdict(list)
        too_small = []
        for part in check.parts:
            if missing := set(part.needs).difference(installed):
                yield Skip(check.name, 1, 1, _needs(missing), part.name)
                continue
            slots = self._slots(check, part)
            if not slots:
                too_small.append(part)
            for slot in slots:
                together[slot.nodes, slot.ranks, slot.is_rehearsal].append(slot)
        yield from (Task(check, tuple(together[size])) for size in sorted(together))
        for part in too_small:
            if self._comparison.is_trial:  # it adds ranks, but not for a part that needs GPUs too
                yield Skip(check.name, 1, 1, "needs GPUs", part.name)
            elif not together or f"{check.name}/{part.name}" in self._listed:
                yield Skip(check.name, 1, 1, f"needs {part.fewest_ranks} or more ranks", part.name)

    def _slots(self, check: Check, part: Part) -> list[Slot]:
        is_rehearsed = part.rehearsed_on_cpu and self._device == "cpu"
        slots = [
            check.slot(part.name, ranks, nodes, is_rehearsal=is_rehearsed and ranks * nodes > 1)
            for ranks, nodes in self._sizes
            if part.fewest_ranks <= ranks * nodes <= (part.most_ranks or ranks * nodes)
        ]
        may_add_size = part.fewest_ranks == 1 or (self._comparison.is_trial and not is_rehearsed)
        if may_add_size and all(slot.is_rehearsal for slot in slots):
            # None of the matrix's sizes gives a verdict.
            slots.append(check.slot(part.name, part.fewest_ranks))
        return slots


def check_requirements(matrix: Matrix, stack: Stack) -> list[str]:
    """Return what the checks that apply to a stack add to its lock."""
    applying = [spec for spec, _ in _asked(matrix) if set(spec.needs) <= set(stack.named)]
    return sorted({companion for spec in applying for companion in spec.companions})


def _asked(matrix: Matrix, also: Collection[str] = ()) -> Iterator[tuple[Spec, tuple[Part, ...]]]:
    """Yield the built-in checks, with the parts that the matrix selects. A user's check replaces one of its name."""
    own = {check.name for check in matrix.check}
    listed = matrix.checks
    if listed is None:
        listed = tuple(name for name, spec in specs().items() if not spec.only_when_listed)
    listed = (*listed, *also)
    for name, spec in specs().items():
        parts = tuple(part for part in spec.parts if name in listed or f"{name}/{part.name}" in listed)
        if parts and name not in own:
            yield spec, parts


def _named(stack: Stack, of_base: Collection[str], installed: Collection[str]) -> list[str]:
    # Choosing a CUDA build or an NCCL names torch as surely as a version does.
    implied = ["torch"] if stack.axes.keys() & {"cuda", "nccl"} else []
    return [name for name in dict.fromkeys([*stack.named, *implied, *of_base]) if name in installed]


def _needs(missing: Collection[str]) -> str:
    return f"needs {', '.join(sorted(missing))}"

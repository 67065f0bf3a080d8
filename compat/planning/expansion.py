"""From a matrix to its stacks. Pure: the releases that a value stands for come from a `Chooser`."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from compat.errors import InputError
from compat.planning import forms
from compat.planning.matrix import Axes, Include, Matrix, split_extras
from compat.planning.pairwise import cover
from compat.planning.selection import Selection
from compat.planning.space import Rule, Space
from compat.planning.stack import Stack

STACK_LIMIT = 10_000
_STEP_LIMIT = 300_000  # of the search through excludes, which a matrix can make exponential

# (axis, value, python, as-of) to versions; asked only about values that are not exact.
Chooser = Callable[[str, str, str, str], Sequence[str]]


def as_written(axis: str, value: str, python: str, as_of: str) -> Sequence[str]:
    """The chooser that needs no index."""
    return [value]


@dataclass(frozen=True)
class Grid:
    """Chosen versions for one Python, with the combinations that must be left out."""

    axes: Axes
    rules: tuple[Rule, ...]
    extra: tuple[str, ...]
    as_of: str
    required: bool = False
    axis_extras: tuple[str, ...] = ()
    base: str = ""

    def stack(self, choice: Mapping[str, str]) -> Stack:
        extras = [
            each for each in self.axis_extras if choice.get(split_extras(each)[0], forms.NONE) != forms.NONE
        ]
        return Stack.of(choice, (*self.extra, *extras), self.as_of, self.required, self.base)


def expand(matrix: Matrix, choose: Chooser, only: Selection) -> list[Stack]:
    """The stacks of the grid, all in the order of the file or enough to cover its pairs; then the includes.

    A frontier chooses its stacks as it runs. Here it has one for each Python, with the last value of each axis.
    """
    if matrix.strategy == "frontier":
        last = [replace(g, axes={a: v[-1:] for a, v in g.axes.items()}) for g in grids(matrix, choose, only)]
        return merge([*_stacks(matrix, last), *included(matrix, choose, only)], matrix, only)
    if matrix.strategy == "pairwise" and (found := grids(matrix, choose, only)):
        covering = map(found[0].stack, cover(space_of(matrix, found)))
        return merge([*covering, *included(matrix, choose, only)], matrix, only)
    # Counted first with ranges as one version each, so that a huge matrix never reaches the index.
    if not any(forms.exact(a, value) is None for a, value in only.conditions):
        _choices(matrix, grids(matrix, as_written, only))
    return merge(
        [*_stacks(matrix, grids(matrix, choose, only)), *included(matrix, choose, only)], matrix, only
    )


def space_of(matrix: Matrix, found: Sequence[Grid]) -> Space:
    """The grids as one, with Python as an axis like any other."""
    names = dict.fromkeys(axis for grid in found for axis in grid.axes)
    axes = {a: tuple(dict.fromkeys(v for grid in found for v in grid.axes.get(a, ()))) for a in names}
    if math.prod(sorted(map(len, axes.values()))[-2:]) > STACK_LIMIT:
        raise InputError(
            f"{matrix.path}: the two longest axes alone make more pairs than the limit of {STACK_LIMIT:,} "
            "stacks. List fewer versions, or narrow it with --only."
        )
    rules: list[Rule] = []
    for grid in found:
        python = frozenset(grid.axes["python"])
        absent = [{axis: frozenset(axes[axis]).difference(grid.axes.get(axis, ()))} for axis in axes]
        rules += [{**rule, "python": python & rule.get("python", python)} for rule in (*grid.rules, *absent)]
    return Space(axes, rules)


def included(matrix: Matrix, choose: Chooser, only: Selection) -> list[Stack]:
    """With a base, that is one of them."""
    includes = (*([base_include(matrix)] if matrix.base else []), *matrix.include)
    found = [grid for include in includes for grid in _grids(matrix, include, (), choose, only)]
    return _stacks(matrix, found)


def base_include(matrix: Matrix) -> Include:
    """The base itself, on each Python of the matrix."""
    return Include({axis: values for axis, values in matrix.axes.items() if axis == "python"})


def merge(stacks: Sequence[Stack], matrix: Matrix, only: Selection) -> list[Stack]:
    """Without repeats; a stack is required if any of its mentions is."""
    unique: dict[str, Stack] = {}
    for stack in filter(only.has_id, stacks):
        known = unique.setdefault(stack.id, stack)
        if stack.required:
            unique[stack.id] = replace(known, required=True)
    if len(unique) > STACK_LIMIT:
        raise _too_many(matrix)
    return list(unique.values())


def grids(matrix: Matrix, choose: Chooser, only: Selection) -> list[Grid]:
    """The grids of [axes]: one for each Python, since the newest release depends on it."""
    if not matrix.axes and (matrix.include or not (matrix.extra or matrix.project)):
        return []
    return list(
        _grids(matrix, Include(matrix.axes, axis_extras=matrix.axis_extras), matrix.exclude, choose, only)
    )


def _grids(
    matrix: Matrix, part: Include, excludes: Sequence[Axes], choose: Chooser, only: Selection
) -> Iterator[Grid]:
    as_of = part.as_of or matrix.as_of
    for python in part.axes.get("python", (matrix.python or forms.RUNNING_PYTHON,)):

        def chosen(axis: str, value: str, python: str = python) -> Sequence[str]:
            version = forms.exact(axis, value)
            return [version] if version else choose(axis, value, python, as_of)

        def meeting(axis: str, value: str, choices: Sequence[str]) -> frozenset[str]:
            if value in (forms.LATEST, forms.PRE) and set(choices) - {forms.NONE, forms.DEFAULT}:
                return frozenset(chosen(axis, value)).intersection(choices)
            return frozenset(choice for choice in choices if forms.matches(value, choice))

        axes = {"python": (python,)} | {
            axis: tuple(dict.fromkeys(version for value in values for version in chosen(axis, value)))
            for axis, values in part.axes.items()
            if axis != "python"
        }
        for axis, value in only.conditions:
            choices = axes.get(axis, (forms.DEFAULT if axis in ("cuda", "nccl") else forms.NONE,))
            kept = meeting(axis, value, choices)
            if axis in axes or not kept:
                axes[axis] = tuple(choice for choice in choices if choice in kept)
        rules = tuple(
            {a: frozenset().union(*(meeting(a, v, axes[a]) for v in values)) for a, values in exclude.items()}
            for exclude in excludes
        )
        extra = (*matrix.extra, *part.extra)
        yield Grid(axes, rules, extra, as_of, part.required, part.axis_extras, matrix.base_label)


def _stacks(matrix: Matrix, found: Sequence[Grid]) -> list[Stack]:
    return [grid.stack(choice) for grid, choice in _choices(matrix, found)]


def _choices(matrix: Matrix, found: Sequence[Grid]) -> list[tuple[Grid, dict[str, str]]]:
    choices: list[tuple[Grid, dict[str, str]]] = []
    for grid in found:
        free = {axis: v for axis, v in grid.axes.items() if not any(axis in rule for rule in grid.rules)}
        size = math.prod(map(len, free.values()))
        mine: list[dict[str, str]] = []
        for head in _allowed(matrix, grid, [axis for axis in grid.axes if axis not in free]):
            if len(choices) + len(mine) + size > STACK_LIMIT:
                raise _too_many(matrix)
            mine += [head | dict(zip(free, tail, strict=True)) for tail in itertools.product(*free.values())]
        places = {axis: {v: n for n, v in enumerate(values)} for axis, values in grid.axes.items()}
        mine.sort(key=lambda choice: [place[choice[axis]] for axis, place in places.items()])
        choices += [(grid, choice) for choice in mine]
    return choices


def _allowed(matrix: Matrix, grid: Grid, axes: Sequence[str]) -> Iterator[dict[str, str]]:
    """The choices on `axes` that no rule excludes. A branch ends as soon as a rule covers it."""
    pending: list[tuple[tuple[str, ...], Sequence[Rule]]] = [((), grid.rules)]
    for _ in range(_STEP_LIMIT):
        if not pending:
            return
        head, rules = pending.pop()
        if len(head) == len(axes):
            yield dict(zip(axes, head, strict=True))
            continue
        axis, decided = axes[len(head)], set(axes[: len(head) + 1])
        for value in grid.axes[axis]:
            alive = [rule for rule in rules if axis not in rule or value in rule[axis]]
            if not any(rule.keys() <= decided for rule in alive):
                pending.append(((*head, value), alive))
    raise _too_many(matrix)


def _too_many(matrix: Matrix) -> InputError:
    return InputError(
        f"{matrix.path}: [axes] makes more stacks than the limit of {STACK_LIMIT:,}. "
        'List fewer versions, narrow it with --only, or set strategy = "pairwise".'
    )

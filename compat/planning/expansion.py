"""From a matrix to its stacks. Pure: the releases that a value stands for come from a `Chooser`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from compat.errors import InputError
from compat.planning import forms
from compat.planning.matrix import Axes, Include, Matrix, split_extras
from compat.planning.pairwise import cover
from compat.planning.selection import Selection
from compat.planning.space import Rule, Space
from compat.planning.stack import Stack

STACK_LIMIT = 10_000

# (axis, value, python, as-of) to versions; asked only about values that are not exact.
Chooser = Callable[[str, str, str, str], Sequence[str]]


def as_written(axis: str, value: str, python: str, as_of: str) -> Sequence[str]:
    """Choose nothing, so that no index is needed."""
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
        present = {axis for axis, value in choice.items() if value != forms.NONE}
        extras = [each for each in self.axis_extras if split_extras(each)[0] in present]
        return Stack.of(choice, (*self.extra, *extras), self.as_of, self.required, self.base)


def expand(matrix: Matrix, choose: Chooser, only: Selection) -> list[Stack]:
    """Return the stacks of the grid, all in the order of the file or enough to cover its pairs; then the includes.

    A frontier chooses its stacks as it runs. Here it has one for each Python, with the last value of each axis.
    """
    if matrix.strategy == "full" and all(forms.exact(*condition) for condition in only.conditions):
        # Count with each range as one version first, so that a huge matrix never reaches the index.
        _stacks(matrix, grids(matrix, as_written, only))
    found = grids(matrix, choose, only)
    if matrix.strategy == "frontier":
        found = [replace(grid, axes={axis: each[-1:] for axis, each in grid.axes.items()}) for grid in found]
    if matrix.strategy == "pairwise" and found:
        stacks = list(map(found[0].stack, cover(space_of(matrix, found))))
    else:
        stacks = _stacks(matrix, found)
    return merge([*stacks, *included(matrix, choose, only)], matrix, only)


def space_of(matrix: Matrix, found: Sequence[Grid]) -> Space:
    """Join the grids, with Python as an axis like any other."""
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
    """Return the stacks of the includes. A base counts as one, on each Python of the matrix."""
    includes = list(matrix.include)
    if matrix.base:
        pythons = {axis: values for axis, values in matrix.axes.items() if axis == "python"}
        includes.insert(0, Include(pythons))
    return _stacks(matrix, [grid for each in includes for grid in _grids(matrix, each, (), choose, only)])


def merge(stacks: Sequence[Stack], matrix: Matrix, only: Selection) -> list[Stack]:
    """Drop repeats. A stack is required if any of its mentions is."""
    unique: dict[str, Stack] = {}
    for stack in filter(only.has_id, stacks):
        known = unique.setdefault(stack.id, stack)
        if stack.required:
            unique[stack.id] = replace(known, required=True)
    if len(unique) > STACK_LIMIT:
        raise _too_many(matrix)
    return list(unique.values())


def grids(matrix: Matrix, choose: Chooser, only: Selection) -> list[Grid]:
    """Return the grids of [axes]: one for each Python, since the newest release depends on it."""
    if not matrix.axes and (matrix.include or not (matrix.extra or matrix.project)):
        return []
    whole = Include(matrix.axes, axis_extras=matrix.axis_extras)
    return list(_grids(matrix, whole, matrix.exclude, choose, only))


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
    """List every allowed combination, unless there are more than the limit."""
    stacks: list[Stack] = []
    for grid in found:
        choices = list(islice(Space(grid.axes, grid.rules).choices(), STACK_LIMIT + 1))
        if len(stacks) + len(choices) > STACK_LIMIT:
            raise _too_many(matrix)
        choices.sort(key=lambda choice: [values.index(choice[axis]) for axis, values in grid.axes.items()])
        stacks += map(grid.stack, choices)
    return stacks


def _too_many(matrix: Matrix) -> InputError:
    return InputError(
        f"{matrix.path}: [axes] makes more stacks than the limit of {STACK_LIMIT:,}. "
        'List fewer versions, narrow it with --only, or set strategy = "pairwise".'
    )

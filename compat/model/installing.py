"""The stack that an installer would make of some pins and ranges."""

from collections.abc import Collection, Mapping

from compat.model.fixes import FixSearch
from compat.model.predict import Model, Stack
from compat.ordering import ABSENT, admits
from compat.rows import facts
from compat.versions import PSEUDO


def as_installed(
    model: Model, pins: Stack, ranges: Mapping[str, str], without: Collection[str] = ()
) -> dict[str, str]:
    """Return the pins, the newest releases in the ranges that fit them, and the packages that all of these require.

    A range with no known release is left out, and so is a package in `without` that only another requires.
    """
    stack = dict(pins)
    for name, wanted in ranges.items():
        if version := next((each for each in reversed(model.releases(name)) if admits(wanted, each)), None):
            stack[name] = version
    stack = _resolved(model, stack, pins, ranges)

    relevant = (model.chosen | model.deciding) - {*PSEUDO, *without}
    waiting = [name for name, version in stack.items() if version != ABSENT]
    for asker in waiting:
        required = [*model.requirements(asker, stack[asker])]
        required += sorted(name for each, name in facts.undeclared_needs() if each == asker)
        for name in required:
            if name in relevant and name not in stack and (releases := model.releases(name)):
                fitting = model.line(name, model.point(stack), ()).good
                stack[name] = releases[fitting.bit_length() - 2] if fitting else releases[-1]
                waiting.append(name)
    return _resolved(model, stack, pins, ranges)


def _resolved(model: Model, stack: dict[str, str], pins: Stack, ranges: Mapping[str, str]) -> dict[str, str]:
    """Move what is not pinned until nothing conflicts with it. If that cannot be done, the conflicts stay."""
    free = stack.keys() - pins.keys()
    fixes = FixSearch(model, stack, (), ranges, fixed=pins, free=free, only_about=free).best() if free else []
    return stack | fixes[0].moves if fixes else stack

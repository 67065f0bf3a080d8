"""Finds the versions of an unresolvable stack that the resolver will not have together."""

from collections.abc import Callable

from compat.errors import MachineError
from compat.locking.resolvers import Unresolvable
from compat.planning.space import Rule, rule_against
from compat.planning.stack import Stack

_NEED_TORCH = ("cuda", "nccl")


def refused_part(stack: Stack, lock: Callable[[Stack], object]) -> Rule | None:
    """Leaves out one axis after another, for as long as the rest is refused. None if that shows nothing."""
    # With "release", fewer versions have an earlier date, which could be a reason of its own to refuse them.
    as_of = "latest" if stack.as_of == "release" else stack.as_of

    def is_refused(axes: dict[str, str]) -> bool:
        try:
            lock(Stack.of(axes, stack.extra, as_of, base=stack.base))
        except Unresolvable:
            return True
        return False

    kept = stack.axes
    try:
        if not is_refused(kept):
            return None
        for axis in sorted(kept.keys() - {"python"}, key=lambda axis: (axis not in _NEED_TORCH, axis)):
            rest = {other: version for other, version in kept.items() if other != axis}
            if not (axis == "torch" and kept.keys() & _NEED_TORCH) and is_refused(rest):
                kept = rest
    except MachineError:
        return None
    return rule_against(kept.items())

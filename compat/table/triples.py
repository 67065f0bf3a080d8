"""Errors that two packages have only with some releases of a third, so that no map of two can hold them. Pure.

DeepSpeed 0.16 refuses accelerate's `no_sync`, but only an old transformers calls that.
"""

from collections.abc import Mapping, Sequence

from compat.planning.stack import in_order
from compat.table.boxes import Box, Stacks, holds_any


def triple(blamed: Sequence[str], failed: Stacks, passed: Stacks, sizes: Mapping[str, int]) -> Box | None:
    """The releases of the two blamed packages, and of the third, that have one error.

    It takes two of the failed pairs that passed elsewhere, always with a third release unlike those that failed.
    Packages move together over time, so several may fit. The main packages come first.
    """
    shared = set.intersection(*map(set, failed))
    if len(blamed) != 2 or not shared.issuperset(blamed):
        return None
    pairs = {tuple(map(stack.get, blamed)) for stack in failed}
    again = [stack for stack in passed if tuple(map(stack.get, blamed)) in pairs]
    if len({tuple(map(stack.get, blamed)) for stack in again}) < 2:
        return None
    for third in in_order(shared.difference(blamed)):
        box = {n: (min(s[n] for s in failed), max(s[n] for s in failed)) for n in (*blamed, third)}
        if all(third in stack for stack in again) and not holds_any(box, passed):
            box = _widened(box, passed, sizes)
            # If every release of one will do, the error is the other two's, and their map holds it.
            return box if all(box[name] != (0, sizes[name] - 1) for name in box) else None
    return None


def _widened(box: Box, passed: Stacks, sizes: Mapping[str, int]) -> Box:
    """Each range goes on to the package's first or last release, if no run passed that way."""
    for name in box:
        for end in (0, sizes[name] - 1):
            wider = box | {name: (min(box[name][0], end), max(box[name][1], end))}
            box = box if holds_any(wider, passed) else wider
    return box

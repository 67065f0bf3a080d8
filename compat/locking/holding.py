"""Moves some packages of an environment, and holds every other pin unless the resolver shows that it must move."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from packaging.version import Version

from compat.locking.lockfile import Lock
from compat.locking.resolvers import Unresolvable

T = TypeVar("T")
# Given a package and two versions, it lists the releases strictly between them, starting from the first.
Between = Callable[[str, str, str], Sequence[str]]
_EXACT, _UPWARDS, _FREE = range(3)  # how tightly a pin is held


def span(one: str, other: str) -> str:
    low, high = sorted((one, other), key=Version)
    return f">={low},<={high}"


def named_in(refusal: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", refusal.lower().replace("_", "-")))


def nearest_to_pins(
    found: T,
    pins: Mapping[str, str],
    names: Iterable[str],
    resolve: Callable[[Mapping[str, str]], T],
    versions: Callable[[T], Mapping[str, str]],
    between: Between,
) -> T:
    """Bring each of `names` as near to its pin as resolves, by bisection. A resolver takes the newest."""
    limits: dict[str, str] = {}
    for name in names:
        if (now := versions(found).get(name, pins[name])) != pins[name]:
            releases = [pins[name], *between(name, pins[name], now), now]
            low, high, place = -1, len(releases) - 1, len(releases) - 2  # the first try is one step back
            while high - low > 1:
                try:
                    found, high = resolve(limits | {name: span(releases[0], releases[place])}), place
                except Unresolvable:
                    low = place
                place = (low + high) // 2
            limits[name] = span(releases[0], releases[high])
    return found


def hold(
    pins: Mapping[str, str],
    raised: Collection[str],
    resolve: Callable[[Mapping[str, str]], Lock],
    between: Between,
) -> Lock:
    """Loosen the pins that refusals name until the stack resolves, and then take back what need not have moved.

    `resolve` takes a specifier for each pin. `raised` are the packages that the user moves to a later release.
    """
    holds = dict.fromkeys(sorted(pins), _EXACT)

    def within(limits: Mapping[str, str]) -> Lock:
        operators = {name: ("==", ">=", "")[tightness] for name, tightness in holds.items()}
        return resolve({name: sign + pins[name] for name, sign in operators.items() if sign} | dict(limits))

    def versions(lock: Lock) -> dict[str, str]:
        return {
            name: pin.version if "+" in pins.get(name, "") else pin.public for name, pin in lock.pins.items()
        }

    while True:
        try:
            lock = within({})
            break
        except Unresolvable as refusal:
            reason = str(refusal)
            named = [name for name in named_in(reason) if holds.get(name, _FREE) < _FREE]
            # Going back to a release from before a package forbade the upgrade would be no answer.
            named = [name for name in named if holds[name] == _EXACT or not _forbids(name, raised, reason)]
            if not named:
                raise
            tightest = min(holds[name] for name in named)
            holds |= {name: tightest + 1 for name in named if holds[name] == tightest}

    for name in [name for name in holds if holds[name] != _EXACT]:  # a refusal also names bystanders
        with suppress(Unresolvable):
            if versions(lock).get(name, pins[name]) != pins[name]:
                lock = within({name: f"=={pins[name]}"})
            holds[name] = _EXACT
    moved = [name for name in holds if holds[name] != _EXACT and "+" not in pins[name]]
    return nearest_to_pins(lock, pins, moved, within, versions, between)


def _forbids(name: str, raised: Collection[str], refusal: str) -> bool:
    """Tell whether the refusal says that `name` depends on one of the `raised` packages."""
    depends = rf"(?<![\w-]){re.escape(name)}(?![\w-])\S* (?:(?:and )?\S*\d\S* )*depends? on ([\w-]+)"
    return any(other in raised for other in re.findall(depends, refusal))

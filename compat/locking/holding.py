"""Moves some packages of an environment, and holds every other pin unless the resolver shows that it must move."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from packaging.version import Version

from compat.locking.lockfile import Lock
from compat.locking.resolvers import Unresolvable

T = TypeVar("T")
Between = Callable[
    [str, str, str], Sequence[str]
]  # a package's releases strictly between two, from the first
_EXACT, _UPWARDS, _FREE = range(3)  # how tightly a pin is held


def span(one: str, other: str) -> str:
    low, high = sorted((one, other), key=Version)
    return f">={low},<={high}"


def named_in(refusal: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", refusal.lower().replace("_", "-")))


def drawn_back(
    found: T,
    pins: Mapping[str, str],
    names: Iterable[str],
    resolve: Callable[[Mapping[str, str]], T],
    versions: Callable[[T], Mapping[str, str]],
    between: Between,
) -> T:
    """The resolver takes the newest that it may. This brings each of `names` as near to its pin as resolves."""
    limits: dict[str, str] = {}
    for name in names:
        if (now := versions(found).get(name, pins[name])) != pins[name]:
            line = [pins[name], *between(name, pins[name], now), now]
            low, high, place = -1, len(line) - 1, len(line) - 2
            while high - low > 1:
                try:
                    found, high = resolve(limits | {name: span(line[0], line[place])}), place
                except Unresolvable:
                    low = place
                place = (low + high) // 2
            limits[name] = span(line[0], line[high])
    return found


def hold(
    pins: Mapping[str, str],
    raised: Collection[str],
    resolve: Callable[[Mapping[str, str]], Lock],
    between: Between,
) -> Lock:
    """`resolve` takes a specifier for each pin. `raised` are the packages that the user moves to a later release."""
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
            named = [name for name in holds if name in named_in(str(refusal)) and holds[name] < _FREE]
            named = [
                name for name in named if holds[name] == _EXACT or not _limits(name, raised, str(refusal))
            ]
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
    return drawn_back(lock, pins, moved, within, versions, between)


def _limits(name: str, raised: Collection[str], refusal: str) -> bool:
    """Whether it forbids the upgrade. Going back to a release from before it said so would be no answer."""
    said = re.findall(
        rf"(?<![\w-]){re.escape(name)}(?![\w-])\S* (?:(?:and )?\S*\d\S* )*depends? on ([\w-]+)", refusal
    )
    return any(other in raised for other in said)

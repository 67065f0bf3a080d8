"""The two searches that bisect, repair and `compat try` share: along releases, and among packages."""

from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from typing import TypeVar

T = TypeVar("T")
_MOST_REFUSALS = 48  # in one search; each costs a lock


class Seen(Enum):
    PASS = auto()
    SAME = auto()  # the failure that is being followed
    OTHER = auto()  # it ran, and told nothing about that failure
    REFUSED = auto()  # it does not resolve, so nothing ran


async def boundary(good: int, bad: int, probe: Callable[[int], Awaitable[Seen]]) -> tuple[int, int]:
    """Narrow a passing and a failing position to neighbours, or to the edges of a stretch that cannot be judged."""
    seen: dict[int, Seen] = {}
    while True:
        between = range(good + 1, bad)
        # Releases between two that fail in another way are not tried. After many refusals, the same goes for those.
        is_patient = sum(each is Seen.REFUSED for each in seen.values()) < _MOST_REFUSALS
        unclear = [n for n in between if n in seen and (seen[n] is Seen.OTHER or not is_patient)]
        gaps = [range(unclear[-1] + 1, bad), range(good + 1, unclear[0])] if unclear else [between]
        untried = next(filter(None, ([n for n in gap if n not in seen] for gap in gaps)), None)
        if not untried:
            return good, bad
        place = untried[len(untried) // 2]
        seen[place] = await probe(place)
        if seen[place] is Seen.PASS:
            good = place
        elif seen[place] is Seen.SAME:
            bad = place


async def fewest(tiers: Sequence[Sequence[T]], suffices: Callable[[list[T]], Awaitable[bool]]) -> list[T]:
    """Return items that suffice, of which none can be dropped. All items must suffice, and no items must not.

    Earlier tiers are likelier, and within a tier earlier items are preferred.
    """
    items: list[T] = []
    too_few = 0
    tiers = [tier for tier in tiers if tier]
    for tier in tiers:
        too_few = len(items)
        items += tier
        if tier is tiers[-1] or await suffices(items):
            break
    needed: list[T] = []
    while items:
        enough = len(items)
        while enough - too_few > 1:
            middle = (enough + too_few) // 2
            if await suffices([*needed, *items[:middle]]):
                enough = middle
            else:
                too_few = middle
        needed.insert(0, items[enough - 1])
        items, too_few = items[: enough - 1], 0
        if items and await suffices(needed):
            break
    for item in needed[1:]:  # the one found last is needed by construction
        if await suffices(rest := [other for other in needed if other != item]):
            needed = rest
    return needed

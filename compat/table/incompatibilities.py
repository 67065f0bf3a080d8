"""The smallest statements that explain a table's failures, each with runs for it and none against it.

Like failures are grouped. The rows that got through the place where a group failed count against it; a row
that failed there for another reason counts neither way. A statement is a range of versions for each of a
few packages that holds failures only, and it reaches no further than the failures that were seen.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from compat.ordering import ABSENT, between
from compat.planning.stack import in_order
from compat.rows.facts import IMPORTS, Cell, PinReader
from compat.rows.schema import Incompatibility, Row
from compat.rows.wording import releases_text, size_text
from compat.table.faults import HARDWARE_CAUSES, MISSING, RESOLVING, Fault, faults, mentioned
from compat.table.row_index import RowIndex, members, union

_MOST_RANGES = 12  # failures that need more statements than this are not explained by these packages
_MOST_SEEDS = 200
_MOST_PARTS = 4  # that a statement's text names
_MOST_CANDIDATES = 10  # named packages that are tried in twos and threes
_MOST_FRUITLESS = 3  # large groups searched in vain, after which only diagnosed packages are tried
_UNEXPLAINED = 4  # what a failure left out costs, counted in packages named by statements


@dataclass
class _Group:
    first: Fault
    reasons: dict[int, str] = field(default_factory=dict)  # by row
    sites: dict[int, list[Cell]] = field(default_factory=dict)  # everywhere that it showed, by row


@dataclass(frozen=True)
class _Box:
    when: dict[str, list[str]]
    rows: int  # the failures in it


def derive(rows: Sequence[Row], pins: PinReader) -> list[Incompatibility]:
    """Best supported first. `pins` gives a row's whole lock, and is called only where that matters."""
    statements: list[Incompatibility] = []
    for device in ("cpu", "cuda"):
        judged = [row for row in rows if row["device"] == device and row["status"] != "untested"]
        if any(row["status"] in ("broken", "unresolvable") for row in judged):
            statements += _derive(RowIndex(sorted(judged, key=lambda row: row["id"]), pins))
    return sorted(statements, key=lambda statement: (-len(statement["stacks"]), statement["text"]))


def holds(statement: Incompatibility, versions: Mapping[str, str]) -> bool:
    """`versions` must give each package of the statement, if only as `ABSENT`."""
    return all(
        name in versions and between(versions[name], *span) for name, span in statement["when"].items()
    )


def _derive(grid: RowIndex) -> Iterator[Incompatibility]:
    found: list[tuple[_Group, _Box]] = []
    fruitless = 0
    for group in sorted(_groups(grid), key=lambda group: -len(group.reasons)):
        boxes = _explain(grid, group, search=fruitless < _MOST_FRUITLESS)
        if 2 * _covered(boxes).bit_count() < len(group.reasons):
            # Versions do not explain this failure, so a statement that fits a run or two fits by chance.
            fruitless += len(group.reasons) > _MOST_RANGES
            boxes = [box for box in boxes if box.rows.bit_count() > 2]
        found += [(group, box) for box in boxes]
    # One fault can show in several checks, in other words. The widest statement speaks for the rest.
    found.sort(key=lambda pair: (not pair[0].first.blamed, -pair[1].rows.bit_count()))
    kept: list[tuple[_Group, _Box]] = []
    for group, box in found:
        for place, (wider_group, wider) in enumerate(kept):
            alike = not group.first.blamed or wider.when.keys() == box.when.keys()
            if alike and not box.rows & ~_inside(grid, wider.when):
                kept[place] = wider_group, _Box(wider.when, wider.rows | box.rows)
                break
        else:
            kept.append((group, box))
    for group, box in kept:
        indexes = list(members(box.rows))
        reason = Counter(group.reasons[i] for i in indexes if i in group.reasons).most_common(1)[0][0]
        sites = [site for index in indexes for site in group.sites.get(index, ()) if site.check != RESOLVING]
        yield Incompatibility(
            text=statement_text(box.when, group.first, sites, reason),
            checks=list(dict.fromkeys(site.name for site in sites)),
            reason=reason,
            when=box.when,
            cause=group.first.cause,
            device=grid.rows[0]["device"],
            stacks=list(dict.fromkeys(grid.rows[index]["id"] for index in indexes)),
        )


def _groups(grid: RowIndex) -> list[_Group]:
    groups: dict[object, _Group] = {}
    for index, row in enumerate(grid.rows):
        seen: dict[object, _Group] = {}
        for fault in faults(row) if row["status"] != "good" else ():
            if fault.cause in HARDWARE_CAUSES:
                continue
            kind = fault.cause, fault.blamed or re.sub(r"[\d.]+", "", fault.reason)
            if kind not in seen:
                seen[kind] = groups.setdefault((kind, fault.site), _Group(fault))
                seen[kind].reasons[index] = fault.reason
            seen[kind].sites.setdefault(index, []).append(fault.site)
    return list(groups.values())


def _explain(grid: RowIndex, group: _Group, *, search: bool) -> list[_Box]:
    fault = group.first
    failed = union(1 << index for index in group.reasons)
    exempt = union(grid.lacking(name) for name in grid.needs(fault.site.name)) & grid.locked
    against = (grid.cleared(fault.site) | exempt) & ~failed
    blamed = tuple(
        name
        for name in fault.blamed
        if failed & union(grid.releases(name).values())
        or (fault.cause == MISSING and not failed & ~grid.lacking(name))
    )
    best = _cover(grid, blamed, failed, against) if blamed else []
    if not search or _covered(best) == failed:
        return best

    named = _candidates(grid, fault, blamed)
    sizes = (1, 2) if blamed else (1, 2, 3)
    rounds = [list(combinations(named[: _MOST_CANDIDATES if n > 1 else None], n)) for n in sizes]
    for additions in rounds:
        if _covered(best) != failed or _cost(best, failed) > len(blamed) + len(additions and additions[0]):
            best = _cheapest(grid, blamed, additions, failed, against, best)
    if _covered(best) != failed or _cost(best, failed) > 2 * len(blamed) + 3:
        # A package that nobody named may tell the failures apart more simply.
        hidden = sorted(set(grid.pins(grid.rows[min(group.reasons)])).difference(named, blamed, grid.named))
        hinted = mentioned(fault.reason, hidden)
        rounds = [
            [(name,) for name in hinted],
            [(other, name) for name in hinted for other in named],
            [(name,) for name in hidden if len(grid.column(name)) > 1],
        ]
        for additions in rounds:
            best = _cheapest(grid, blamed, additions, failed, against, best)
    return best


def _candidates(grid: RowIndex, fault: Fault, blamed: Sequence[str]) -> list[str]:
    """The named packages that might matter, likeliest first."""
    names = [name for name in in_order(grid.named | grid.chosen) if name not in blamed]
    names = [name for name in names if name not in ("cuda", "nccl") or not grid.follows(name, "torch")]
    varying = [name for name in names if len(grid.column(name)) > 1]
    hinted = mentioned(f"{fault.reason} {fault.site.check} {fault.site.part}", names)
    return sorted(varying or names, key=lambda name: (name not in hinted, name not in grid.chosen))


def _cheapest(
    grid: RowIndex,
    blamed: tuple[str, ...],
    additions: Sequence[tuple[str, ...]],
    failed: int,
    against: int,
    best: list[_Box],
) -> list[_Box]:
    """Where the runs cannot tell which of several chosen packages it is, the statement names them all."""
    lowest = _cost(best, failed)
    tied: list[str] = []
    for addition in additions:
        boxes = _cover(grid, (*blamed, *addition), failed, against, budget=lowest)
        if not boxes:  # saying nothing can cost less than a long statement, and explains nothing
            continue
        cost = _cost(boxes, failed)
        if cost < lowest:
            best, lowest, tied = boxes, cost, list(addition)
        elif cost == lowest and tied and grid.chosen.issuperset(addition):
            tied += (name for name in addition if failed & ~grid.lacking(name))
    packages = tuple(dict.fromkeys([*blamed, *tied]))
    if tied and len(packages) > len(best[0].when):
        return _cover(grid, packages, _covered(best), against) or best
    return best


def _covered(boxes: Sequence[_Box]) -> int:
    return union(box.rows for box in boxes)


def _cost(boxes: Sequence[_Box], failed: int) -> int:
    return sum(len(box.when) for box in boxes) + _UNEXPLAINED * (failed & ~_covered(boxes)).bit_count()


def _cover(
    grid: RowIndex, packages: Sequence[str], failed: int, against: int, budget: int = 10**9
) -> list[_Box]:
    """Gives up once it would cost more than `budget`."""
    boxes: list[_Box] = []
    waiting = failed
    for _ in range(_MOST_SEEDS):
        if not waiting or len(boxes) == _MOST_RANGES or budget < 0:
            break
        seed = waiting & -waiting
        point = {name: v for name in packages if (v := grid.value(seed.bit_length() - 1, name))}
        alike = _inside(grid, {name: [version, version] for name, version in point.items()})
        if len(point) < len(packages) or alike & against:
            lost = waiting & (alike if len(point) == len(packages) else seed)
            waiting &= ~lost
            budget -= _UNEXPLAINED * lost.bit_count()
            continue
        grown = (_grow(grid, point, [*packages[i:], *packages[:i]], against) for i in range(len(packages)))
        rows = max(grown, key=lambda rows: (rows & waiting).bit_count()) & failed
        boxes.append(_Box({name: _span(grid, name, rows) for name in packages}, rows))
        waiting &= ~rows
        budget -= len(packages)
    for box in reversed(boxes[:-1]):
        if not box.rows & ~_covered([other for other in boxes if other is not box]):
            boxes.remove(box)
    return boxes


def _grow(grid: RowIndex, point: Mapping[str, str], order: Sequence[str], against: int) -> int:
    """Widens one package after the other, each way, up to the first row that speaks against it."""
    sides = {name: grid.within(name, version, version) for name, version in point.items()}
    for name in order:
        if point[name] == ABSENT:
            continue
        forbidden = _intersection(grid, [against, *(rows for other, rows in sides.items() if other != name)])
        column = list(grid.releases(name).values())
        place = column.index(sides[name])
        for direction in (column[place + 1 :], column[:place][::-1]):
            for rows in direction:
                if rows & forbidden:
                    break
                sides[name] |= rows
    return _intersection(grid, list(sides.values()))


def _span(grid: RowIndex, package: str, rows: int) -> list[str]:
    seen = [version for version, holders in grid.column(package).items() if holders & rows]
    return [seen[0], seen[-1]]


def _inside(grid: RowIndex, when: Mapping[str, Sequence[str]]) -> int:
    return _intersection(grid, [grid.within(name, *span) for name, span in when.items()])


def _intersection(grid: RowIndex, sets: Sequence[int]) -> int:
    common = grid.everything
    for rows in sets:
        common &= rows
    return common


def statement_text(
    when: Mapping[str, Sequence[str]], fault: Fault, sites: Sequence[Cell], reason: str
) -> str:
    ranks, nodes = fault.site.ranks, fault.site.nodes
    size = f", on {size_text(ranks, nodes)}" if ranks * nodes > 1 else ""
    checks = list(dict.fromkeys(site.name for site in sites))
    # Where only some parts fail, the rest of the stack is of use, so the text names them.
    is_narrow = 0 < len(checks) <= _MOST_PARTS and all(s.part and s.check != IMPORTS for s in sites)
    where = f", in {', '.join(checks)}" if is_narrow else ""
    return f"{releases_text(when)}{size}{where}: {reason}"

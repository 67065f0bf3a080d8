"""The least that a user's own packages must move to meet a requirement, or what stands in its way."""

import datetime
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from compat.advice import evidence
from compat.advice.evidence import listed
from compat.advice.knowledge import Knowledge
from compat.advice.matching import distances, has_build, satisfied, tested
from compat.advice.moves import MoveSearch, Pins
from compat.advice.prediction import Prediction, as_installed, predict
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.gpu_fit import raised_needs
from compat.ordering import ABSENT, same, version_key
from compat.planning.stack import in_order
from compat.rows import facts, layout, wording
from compat.rows.schema import Declared, Row
from compat.rows.wording import count
from compat.table.incompatibilities import holds
from compat.versions import PSEUDO


@dataclass(frozen=True)
class PinChange:
    package: str
    before: str | None  # a version, or the range that the target leaves
    after: str | None
    why: str


@dataclass(frozen=True)
class Upgrade:
    knowledge: Knowledge  # about the stack after the move
    changes: Sequence[PinChange]
    prediction: Prediction
    row: (
        Row | None
    )  # a good row with all of the user's named packages as they will be; otherwise it is predicted
    warnings: Sequence[str]

    @property
    def moves(self) -> Pins:
        return {change.package: change.after for change in self.changes if change.after}


def plan(
    wanted: Question, now: Question, tables: Tables, today: datetime.date, declared: Declared | None = None
) -> Upgrade | None:
    """The maps find the least movement. Where they cannot, the user's packages move to those of a good row."""
    pins = {**now.pins, **as_installed(Knowledge(now, tables, declared))}
    specs = {name: f"=={version}" for name, version in wanted.versions.items()} | dict(wanted.ranges)
    asked = replace(now, pins=pins | dict(wanted.pins), ranges={**now.ranges, **wanted.ranges}, on=wanted.on)
    knowledge = Knowledge(asked, tables, declared)
    rows = [
        r for r in tables.rows if tables.is_offered(r) and wanted.runs_on(r) and _meets(r, wanted, tables)
    ]

    ways = []
    if all(map(knowledge.releases, specs)) and specs.keys() == wanted.explicit and not wanted.build:
        ways = MoveSearch(knowledge, pins, specs).best()[:1]
    found = [_upgrade(moves, pins, wanted, knowledge, rows, today) for moves in ways]
    found = [each for each in found if each.row or _is_vouched_for(each)]
    for row in _by_closeness(rows, wanted, now, pins, tables) if not found else ():
        moves = _with_requirements(_moves_to(row, wanted, pins, tables), row, pins, knowledge)
        if moves is not None:
            found = [_upgrade(moves, pins, wanted, knowledge, [row], today, is_fallback=True)]
            break
    return next((replace(each, changes=_as_written(each.changes, now)) for each in found), None)


def _is_vouched_for(upgrade: Upgrade) -> bool:
    """What was wrong or unknown before the move may stay so."""
    knowledge, prediction = upgrade.knowledge, upgrade.prediction
    is_here = any(map(knowledge.question.runs_on, knowledge.maps.all))
    met = [
        name for name in prediction.pins if name in knowledge.maps.packages and knowledge.question.has(name)
    ]
    is_known = upgrade.moves.keys().isdisjoint(
        name for name in prediction.untested if (name,) in prediction.gaps
    )
    return is_here and is_known and bool(met) and bool(upgrade.changes or prediction.outcome == "good")


def _upgrade(
    moves: Pins,
    before: Mapping[str, str],
    wanted: Question,
    knowledge: Knowledge,
    rows: Sequence[Row],
    today: datetime.date,
    *,
    is_fallback: bool = False,
) -> Upgrade:
    tables, pins = knowledge.tables, {**before, **moves}
    if "torch" in moves:  # these come with it
        pins = {
            name: version for name, version in pins.items() if name not in ("cuda", "nccl") or name in moves
        }
    ranges = {name: each for name, each in knowledge.question.ranges.items() if name not in pins}
    after = Knowledge(
        replace(knowledge.question, pins=pins, ranges=ranges, explicit=frozenset()),
        tables,
        knowledge.declared,
    )
    mine = {
        name: v for name, v in pins.items() if name in tables.named and name not in PSEUDO and v != ABSENT
    }
    alike = [row for row in rows if all(same(row["versions"].get(n, ABSENT), v) for n, v in mine.items())]
    row = rows[0] if is_fallback else next(iter(sorted(layout.newest_first(alike), key=_narrowness)), None)
    changes = [
        PinChange(name, before.get(name), moves[name], _why(name, before, wanted, row, after))
        for name in sorted(in_order(moves), key=lambda name: name not in wanted.explicit)
    ]
    prediction = predict(after)
    return Upgrade(after, changes, prediction, row, list(_warnings(before, prediction, row, after, today)))


def _as_written(changes: Sequence[PinChange], now: Question) -> list[PinChange]:
    """A package that the user gave as a range moves from that, and an absent one from nothing."""
    given = {**now.ranges, **now.versions}
    return [
        replace(
            each, before=given.get(each.package) or None, after=None if each.after == ABSENT else each.after
        )
        for each in changes
    ]


def obstacles(wanted: Question, tables: Tables) -> list[str]:
    """Why no known-good stack meets the requirement."""
    if not tables.rows:
        return ["There is no table to ask. Give --table, or make one with `compat run`."]
    meeting = [row for row in tables.rows if _meets(row, wanted, tables)]
    here = [row for row in meeting if wanted.runs_on(row) and row["status"] != "good"]
    for row in meeting:  # a good row is in the way only by another's failure on its lock
        if row["status"] == "good" and wanted.runs_on(row):
            here += [other for other in tables.failing.against(row) if other not in here]
    reasons = Counter((evidence.standing(row), p.reason) for row in here for p in wording.problems(row))
    found = [f"{count(n, 'stack')} {standing}: {why}" for (standing, why), n in reasons.most_common(5)]
    if here and not found:
        found.append(f"The stacks that meet it: {wording.tally(here)}")
    elsewhere = {wording.hardware(r) for r in meeting if r["status"] == "good" and not wanted.runs_on(r)}
    if elsewhere:
        found.append(f"It is good only on other hardware: {listed(sorted(elsewhere))}")
    for statement in Knowledge(wanted, tables).statements if not meeting else ():
        if holds(statement, wanted.pins):
            found.append(f"Known incompatibility: {evidence.cite(statement)}")
    if not meeting:
        found.append("No tested stack meets it.")
    for name in in_order(wanted.explicit):
        good = {tested(row, name, tables) for row in tables.rows if row["status"] == "good"} - {ABSENT}
        versions = listed(sorted(good, key=version_key, reverse=True))
        found.append(f"Good stacks have {name} {versions}" if good else f"No good stack has {name}.")
    return found


def _meets(row: Row, wanted: Question, tables: Tables) -> bool:
    by_name_first = sorted(wanted.explicit, key=lambda name: name not in row["versions"])  # spares locks
    met = all(satisfied(wanted, name, tested(row, name, tables)) for name in by_name_first)
    return met and has_build(row, wanted.build, tables)


def _narrowness(row: Row) -> tuple[bool, bool, bool]:
    return facts.imports_only(row), facts.lacks_parts(row), row["device"] == "cpu"


def _by_closeness(
    rows: Sequence[Row], wanted: Question, now: Question, pins: Mapping[str, str], tables: Tables
) -> list[Row]:
    """A row that says nothing of one of the user's packages is the last resort, however few changes it takes."""
    mine = [name for name in tables.chosen.difference(PSEUDO, wanted.explicit) if now.has(name)]

    distance = distances(now, tables)

    def cost(row: Row) -> tuple[object, ...]:
        theirs = row["versions"]
        moved = [name for name in theirs if now.has(name) and not satisfied(now, name, theirs[name])]
        older = [name for name in moved if version_key(theirs[name]) < version_key(pins.get(name, ABSENT))]
        unknown = sum(name not in theirs for name in mine)
        narrowness = _narrowness(row)
        return (
            narrowness[0],
            unknown,
            narrowness[1],
            len(moved),
            len(older),
            distance(row)[1],
            sum(map(now.lacks, theirs)),
            narrowness[2],
        )

    return sorted(layout.newest_first(rows), key=cost)


def _moves_to(row: Row, wanted: Question, pins: Mapping[str, str], tables: Tables) -> Pins:
    """Only of what the user has or asks for."""
    mine = (name for name in row["versions"] if pins.get(name, ABSENT) != ABSENT and name not in PSEUDO)
    theirs = {name: tested(row, name, tables) for name in (*mine, *wanted.explicit)}
    return {name: version for name, version in theirs.items() if not same(version, pins.get(name, ABSENT))}


def _with_requirements(moves: Pins, row: Row, pins: Pins, knowledge: Knowledge) -> Pins | None:
    """Pins that the moves conflict with go to the row's versions too. None if its lock lacks one of them."""
    while clashing := {
        name
        for conflict in knowledge.conflicts(pins | moves)
        if not moves.keys().isdisjoint(conflict["when"])
        for name in conflict["when"]
    }:
        theirs = {name: tested(row, name, knowledge.tables) for name in sorted(clashing - moves.keys())}
        more = {name: v for name, v in theirs.items() if v != ABSENT and not same(v, pins[name])}
        if not more:
            return None
        moves = moves | more
    return moves


def _why(name: str, before: Mapping[str, str], wanted: Question, row: Row | None, after: Knowledge) -> str:
    """Evidence that the target would fail if this one package stayed."""
    if name in wanted.explicit:
        return "you asked for it"
    stayed = {**after.question.pins, name: before[name]}
    for statement in sorted(after.breaks(stayed), key=lambda each: wanted.explicit.isdisjoint(each["when"])):
        if name in statement["when"]:
            reason = f": {wording.reason_of(statement)}" if statement["stacks"] else ""
            return evidence.failure(statement, stayed) + reason
    if row and "repair" in row and any(pin.partition("==")[0] == name for pin in row["repair"]["pins"]):
        return "this pin mends a stack that was broken"
    return f"{before[name]} may work too, but no run shows that it does with the others"


def _warnings(
    before: Mapping[str, str], prediction: Prediction, row: Row | None, after: Knowledge, today: datetime.date
) -> Iterator[str]:
    tables, pins = after.tables, prediction.pins
    for statement in prediction.breaks[:2]:
        yield f"Even after the move, {evidence.failure(statement, pins)}."
    if not same(before.get("torch", ABSENT), pins.get("torch", ABSENT)) or "cuda" in pins:
        yield from raised_needs(
            _with_cuda(before, tables), {**_with_cuda(pins, tables), **(row["versions"] if row else {})}
        )
    if not row:
        return
    if (python := row["versions"].get("python")) and before.get("python", python) != python:
        yield f"It was tested on Python {python}, and yours is {before['python']}."
    for other in tables.rows:
        if (
            other["lock"] == row["lock"]
            and other["status"] in ("broken", "flaky")
            and wording.problems(other)
        ):
            yield f"The same lock is {evidence.standing(other)}: {wording.problems(other)[0].reason}"
    if facts.imports_only(row):
        yield "Only its imports were checked; nothing was trained or evaluated."
    elif facts.lacks_parts(row):
        yield f"Only some parts were checked: it passed {wording.passed(row)}."
    if row["device"] == "cpu":
        yield "It passed on CPU, which says nothing of a GPU."
    yield from dict.fromkeys([*evidence.gpu_warnings(row, tables), *tables.caveats(row)])
    if old := evidence.age(row, today):
        yield old


def _with_cuda(pins: Mapping[str, str], tables: Tables) -> dict[str, str]:
    """Where no CUDA is given, that of this torch's default build."""
    usual = (r["versions"] for r in tables.rows if r.get("axes", {}).get("cuda", "default") == "default")
    built = next(
        (v for v in usual if "cuda" in v and same(v.get("torch", ""), pins.get("torch", ABSENT))), {}
    )
    return {name: built[name] for name in ("cuda",) if built} | dict(pins)

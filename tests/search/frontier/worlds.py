"""Simulated packages, whose rows come from a rule in place of a run."""

import itertools
import json
import random
from dataclasses import dataclass

from compat.advice.answer import answer
from compat.advice.question import Question
from compat.advice.tables import Tables
from compat.model.predict import Model
from compat.model.publishing import add_model
from compat.records.scopes import Scope
from compat.search.frontier.planner import Planner
from compat.search.frontier.survey import PairSetup, Survey, months_of

SIZE = 40
SHAPES = {  # half the band's width, its distance from the diagonal, the length of its steps, and dead releases
    "plain": ((4, 9), (0, 0), (2, 8), 0),
    "narrow": ((1, 3), (0, 0), (1, 4), 0),
    "wide": ((12, 22), (0, 0), (2, 8), 0),
    "fine steps": ((4, 9), (0, 0), (1, 1), 0),
    "off the diagonal": ((3, 6), (7, 12), (2, 6), 0),
    "dead releases": ((4, 9), (0, 0), (2, 8), 3),
}


def versions(count=SIZE, patches=1):
    return [f"1.{n // patches}.{n % patches}" for n in range(count)]


def band(shape, seed):
    """Whether release x of one package works with release y of another."""
    rng = random.Random(f"{shape}{seed}")
    widths, offsets, steps, dead = SHAPES[shape]
    offset = rng.randint(*offsets) * rng.choice([1, -1])

    def edge(side):
        found, width = [], rng.randint(*widths)
        while len(found) < SIZE:
            step = rng.randint(*steps)
            found += [len(found) + step // 2 + offset + side * width] * step
        return found

    low, high = edge(-1), edge(1)
    gone = {(rng.randrange(2), rng.randrange(SIZE)) for _ in range(dead)}
    return lambda x, y: low[x] <= y <= high[x] and not gone & {(0, x), (1, y)}


def row(pins, outcomes, blamed=()):
    """`outcomes` is one outcome, one for each part, or "unresolvable"."""
    parts = outcomes if isinstance(outcomes, dict) else {} if outcomes == "unresolvable" else {None: outcomes}
    failures = [{"packages": list(blamed), "part": None, "cause": None, "reason": "it failed", "log": None}]
    results = [
        {
            "check": "use",
            "part": part,
            "ranks": 1,
            "outcome": outcome,
            "cause": None,
            "log": "logs/use.log",
            "failures": failures * (outcome == "fail"),
        }
        for part, outcome in parts.items()
    ]
    worst = "broken" if "fail" in parts.values() else "good" if "pass" in parts.values() else "untested"
    status = worst if parts else "unresolvable"
    return {
        "id": str(sorted(pins.items())),
        "versions": {"python": "3.12", **pins},
        "axes": pins,
        "status": status,
        "device": "cpu",
        "lock": f"unreadable: {pins}" if parts else None,
        "results": results,
    }


@dataclass
class World:
    releases: dict
    judge: object  # takes each package's release by number; gives `row`'s outcomes, or those and the blamed
    rules: tuple = ()

    def survey(self):
        months = months_of({name: dict.fromkeys(each) for name, each in self.releases.items()})
        pairs = itertools.combinations(self.releases, 2)
        setups = [PairSetup(pair, tuple(self.releases), ("use",)) for pair in pairs]
        return Survey(months, setups, self.rules)

    def run(self, pins):
        said = self.judge(*(each.index(pins[name]) for name, each in self.releases.items()))
        return row(pins, *said) if isinstance(said, tuple) else row(pins, said)

    def explore(self, rows=(), most=2000):
        rows = list(rows)
        while len(rows) < most and (stacks := Planner(self.survey(), rows).next_stacks()):
            rows += map(self.run, stacks)
        return rows[:most]

    def score(self, rows, works, names=("aa", "bb"), parts=None):
        """Of the pairs that were not run: the share that is answered, and the share of those that is right."""
        model, (first, second) = Model(*self.tables(rows).fitted), names

        def outcome(stack):
            found = set(model.predict(stack, parts or model.parts).values())
            return next((each for each in ("broken", "unknown", "good") if each in found), "unknown")

        ran = {(each["versions"][first], each["versions"][second]) for each in rows}
        answers = [
            (outcome({first: one, second: other}), works(x, y))
            for (x, one), (y, other) in itertools.product(*(enumerate(self.releases[name]) for name in names))
            if (one, other) not in ran
        ]
        given = [(place == "good") == truth for place, truth in answers if place != "unknown"]
        return len(given) / len(answers), sum(given) / max(1, len(given))

    def tables(self, rows, declared=None):
        """As a frontier run would publish them."""
        pairs = {" ".join(pair): ["use"] for pair in itertools.combinations(sorted(self.releases), 2)}
        table = {"format": 1, "rows": rows}
        add_model(table, lambda row: {}, [Scope("3.12", pairs, self.releases, declared or {})])
        return Tables([(None, json.loads(json.dumps(table)))])

    def score_of_check(self, rows, works, every=1):
        """Like `score`, by the answers of `compat check`."""
        tables, ran = self.tables(rows), {tuple(each["axes"].values()) for each in rows}
        answers = [
            (answer(Question({"aa": one, "bb": other}), tables).predicted, works(x, y))
            for (x, one), (y, other) in itertools.product(*map(enumerate, self.releases.values()))
            if (one, other) not in ran and (x * SIZE + y) % every == 0
        ]
        given = [(predicted == "good") == truth for predicted, truth in answers if predicted]
        return len(given) / len(answers), sum(given) / max(1, len(given))


def two(works, patches=1, count=SIZE):
    releases = versions(count, patches)
    return World({"aa": releases, "bb": releases}, lambda x, y: "pass" if works(x, y) else "fail")

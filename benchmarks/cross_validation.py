"""Five-fold cross-validation of the model on the runs of a survey. A change to the model is judged by this.

python -m benchmarks.cross_validation [FOLDER]

Each fifth of the stacks is predicted from the rest, part by part. Stacks that do not resolve are never predicted.
"""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from tabulate import tabulate

from compat.digest import digest
from compat.model.fit import fit
from compat.model.predict import Model
from compat.records.scopes import Scope, read_scopes
from compat.records.store import Store
from compat.rows import facts
from compat.rows.compiling import compile_rows, pins_in
from compat.rows.facts import Cell, PinReader
from compat.rows.schema import Row

FOLDS = 5
HEADERS = ["Part results", "Answered", "Right", "False good", "False broken"]
# Stacks with the same key are held out together.
SPLITS: dict[str, Callable[[Row], object]] = {
    "Random stacks": lambda row: row["lock"],
    "Whole releases of transformers": lambda row: row["versions"].get("transformers", row["lock"]),
}


def truth_of(row: Row) -> dict[str, str]:
    passed = {Cell.of(result).name: "good" for result in facts.with_outcome(row, "pass")}
    return passed | {Cell.of(result).name: "broken" for result in facts.with_outcome(row, "fail")}


def cross_validate(
    rows: Sequence[Row], pins: PinReader, scopes: Sequence[Scope], key: Callable[[Row], object]
) -> Counter[tuple[str, str]]:
    """Return how often each pair of a prediction and the truth came up."""
    counts: Counter[tuple[str, str]] = Counter()
    folds = [int(digest(key(row)), 16) % FOLDS if row["lock"] else None for row in rows]
    for fold in range(FOLDS):
        breaks, evidence = fit([row for row, n in zip(rows, folds, strict=True) if n != fold], pins, scopes)
        held_out = [row for row, n in zip(rows, folds, strict=True) if n == fold]
        stacks = [facts.versions_of(row, evidence[0]["releases"], pins) for row in held_out]
        model = Model(breaks, evidence, asked=stacks)
        for row, stack in zip(held_out, stacks, strict=True):
            predicted = model.predict(stack, truth := truth_of(row))
            counts.update((predicted.get(part, "unknown"), outcome) for part, outcome in truth.items())
    return counts


def figures(counts: Counter[tuple[str, str]]) -> list[object]:
    right = counts["good", "good"] + counts["broken", "broken"]
    false_good, false_broken = counts["good", "broken"], counts["broken", "good"]
    answered = right + false_good + false_broken
    shares = [f"{answered / counts.total():.1%}", f"{right / answered:.2%}"]
    return [f"{counts.total():,}", *shares, false_good, false_broken]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "matrix" / "known-good"
    store = Store(folder)
    every = compile_rows(store, history=False).rows
    read = pins_in(store)
    locks = {row["lock"]: row for row in every}
    pins_of = cache(lambda lock: read(locks[lock]))
    surveyed = list(read_scopes(folder).values())
    lines = [
        [name, *figures(cross_validate(every, lambda row: pins_of(row["lock"]), surveyed, key))]
        for name, key in SPLITS.items()
    ]
    print(tabulate(lines, ["Held out", *HEADERS], "github"))

"""Tests the survey that ships against new runs.

python -m benchmarks.predictions predict OUT [--seed 0]   predicts 40 stacks that resolve, and only then runs them
python -m benchmarks.predictions rerun OUT [--seed 0]     runs 30 of its own stacks again, with no reuse
python -m benchmarks.predictions cover OUT [--seed 0]     counts how many of 200 made-up environments get an answer
"""

import argparse
import json
import math
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

from benchmarks.cross_validation import HEADERS, figures, truth_of
from compat.advice.answer import Answer, answer
from compat.advice.question import ask
from compat.advice.tables import Tables
from compat.locking.resolvers import Unresolvable
from compat.ordering import version_key
from compat.planning.matrix import Matrix
from compat.planning.reader import read_matrix
from compat.planning.stack import Stack
from compat.records.scopes import read_scopes
from compat.rows.facts import Cell
from compat.running.packages import Packages
from compat.search.frontier.survey import months_of

ROOT = Path(__file__).parent.parent
SHIPPED = ROOT / "matrix" / "known-good"
STACKS = 40
PACKAGES = ("torch", "transformers", "peft", "accelerate", "datasets", "trl")
# How many of 29 public environments of 2025 and 2026 named each package. Nearly all have torch and transformers.
NAMED = {
    "torch": 29,
    "transformers": 29,
    "accelerate": 23,
    "datasets": 23,
    "peft": 21,
    "trl": 15,
    "deepspeed": 13,
    "bitsandbytes": 13,
    "lm-eval": 2,
    "torchtune": 1,
}

Months = dict[str, dict[str, float]]  # for each package, the month of each release


def compat(*arguments: object) -> dict:
    command = [sys.executable, "-m", "compat", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


def run(
    out: Path, name: str, stacks: list[dict], checks: list[str], ranks: list[int], *options: str
) -> list[dict]:
    """The row of each stack. Those of one torch stand together, so that it is downloaded once."""
    lines = [f"checks = {json.dumps(checks)}", f"ranks = {ranks}"]
    for axes in sorted(stacks, key=lambda axes: axes.get("torch", "")):
        lines += [
            "[[include]]",
            *(f'{axis} = "{"==" * (v.count(".") == 1 and axis != "python")}{v}"' for axis, v in axes.items()),
        ]
    (matrix := out / f"{name}.toml").write_text("\n".join(lines))
    rows = compat("run", matrix, "--out", out, *options)["rows"]
    return [next(row for row in rows if row["axes"] == axes) for axes in stacks]


def surveyed() -> Months:
    index = Packages(read_matrix(ROOT / "matrix/frontier.toml")).index
    listed = read_scopes(SHIPPED)["3.12"].releases
    releases = {name: sorted(listed[name], key=version_key) for name in NAMED}
    return months_of({name: {v: index.released(name, v) for v in releases[name]} for name in NAMED})


def asked(stack: dict[str, str], tables: Tables) -> Answer:
    return answer(ask([f"{name}=={version}" for name, version in stack.items()]), tables)


def drawn(
    rng: random.Random, months: Months, packages: Sequence[str], moved: int, within: float = math.inf
) -> dict[str, str]:
    """The releases of one of the last `within` months, with some moved by up to a year, to any patch release."""
    first, last = max(min(months[name].values()) for name in packages), max(months["transformers"].values())
    month = rng.uniform(max(first, last - within), last)
    stack = {name: [v for v, when in months[name].items() if when <= month][-1] for name in packages}
    for name in rng.sample(packages, moved):
        others = [v for v, when in months[name].items() if abs(when - month) <= 12 and v != stack[name]]
        stack[name] = rng.choice(others or [stack[name]])
    return {"python": "3.12", **stack}


def predict(args: argparse.Namespace) -> None:
    rng, months, tables = random.Random(args.seed), surveyed(), Tables.load([str(args.table)])
    packages, stacks = Packages(Matrix(Path("predicted"))), []
    while len(stacks) < STACKS:
        stack = drawn(rng, months, PACKAGES, moved=2)
        if args.torch:
            month = months["torch"][stack["torch"]]
            stack["torch"] = min(args.torch, key=lambda version: abs(months["torch"][version] - month))
        is_fresh = all(row["axes"] != stack for row in tables.published)
        with suppress(Unresolvable):
            if is_fresh and packages.lock(Stack.of(stack)):
                stacks.append(stack)
    said = [asked(stack, tables).parts for stack in stacks]
    (args.out / "predicted.json").write_text(json.dumps(list(zip(stacks, said, strict=True)), indent=1))
    counts: Counter[tuple[str, str]] = Counter()
    for row, parts in zip(run(args.out, "predicted", stacks, ["finetune", "trl"], [1]), said, strict=True):
        for part, truth in truth_of(row).items():
            counts[predicted := parts.get(part, "unknown"), truth] += 1
            if predicted not in ("unknown", truth):
                print(f"{row['axes']}: {part} was predicted {predicted}, and is {truth}")
    print(tabulate([figures(counts)], HEADERS, "github"))


def cover(args: argparse.Namespace) -> None:
    rng, months, tables = random.Random(args.seed), surveyed(), Tables.load([str(args.table)])
    whole, parts = Counter[str | None](), Counter[str]()
    for _ in range(200):
        packages = [name for name, count in NAMED.items() if rng.random() < count / 29]
        found = asked(drawn(rng, months, packages, moved=rng.choice((1, 2)), within=24), tables)
        whole[found.verdict.answer if found.row else found.predicted or "unknown"] += 1
        parts.update(found.parts.values())
    print(f"Stacks: {dict(whole)}. Parts: {dict(parts)}.")


def rerun(args: argparse.Namespace) -> None:
    rows = [
        row for row in Tables.load([str(args.table)]).published if row["lock"] and row["as_of"] == "release"
    ]
    groups: dict[str, list[dict]] = {}
    for row in random.Random(args.seed).sample(rows, 30):
        ranks = sorted({result["ranks"] for result in row["results"]})
        groups.setdefault(json.dumps([row["suite"]["checks"], ranks]), []).append(row)

    def outcomes(row: dict) -> tuple:
        return row["lock"], {
            Cell.of(result): (result["outcome"], result["cause"]) for result in row["results"]
        }

    same = 0
    for number, (suite, before) in enumerate(groups.items()):
        after = run(
            args.out, f"rerun-{number}", [row["axes"] for row in before], *json.loads(suite), "--no-reuse"
        )
        for old, new in zip(before, after, strict=True):
            same += outcomes(old) == outcomes(new)
            if outcomes(old) != outcomes(new):
                print(f"  {old['id']}: was {outcomes(old)}, is {outcomes(new)}")
    print(f"{same} of 30 stacks got the same lock, outcomes and causes.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("predict", "rerun", "cover"))
    parser.add_argument("out", type=Path)
    parser.add_argument("--table", type=Path, default=SHIPPED)
    parser.add_argument("--torch", nargs="+", help="take the nearest of these builds, to spare the disk")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    {"predict": predict, "rerun": rerun, "cover": cover}[arguments.what](arguments)

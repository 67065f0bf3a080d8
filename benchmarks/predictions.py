"""Tests the survey that ships against new runs.

python benchmarks/predictions.py predict OUT [--seed 0]   predicts 60 stacks, and only then runs them
python benchmarks/predictions.py rerun OUT [--seed 0]     runs 30 of its own stacks again, with no reuse
python benchmarks/predictions.py cover OUT [--seed 0]     counts how many of 200 made-up environments get an answer
"""

import argparse
import json
import math
import random
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from compat.advice.tables import Tables
from compat.planning.reader import read_matrix
from compat.planning.selection import Selection
from compat.rows.facts import Cell
from compat.running.packages import Packages
from compat.search.frontier.frontier import frontier_of
from compat.search.frontier.survey import months_of

ROOT = Path(__file__).parent.parent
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
    months: Months = {}
    for name in ("frontier", "frontier-more"):
        (area,) = frontier_of(Packages(read_matrix(ROOT / f"matrix/{name}.toml")), Selection()).maps
        months |= months_of(area.uploads)
    return months


def answer(stack: dict[str, str], table: Path) -> str | None:
    said = compat("check", *(f"{name}=={version}" for name, version in stack.items()), "--table", table)
    return said["predicted"] or (said["verdict"] if said["verdict"] != "unknown" else None)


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
    rng, months = random.Random(args.seed), surveyed()
    stacks = [drawn(rng, months, PACKAGES, moved=2) for _ in range(60)]
    said = [answer(stack, args.table) for stack in stacks]
    (args.out / "predicted.json").write_text(json.dumps(list(zip(stacks, said, strict=True)), indent=1))
    rows = run(args.out, "predicted", stacks, ["finetune", "trl"], [1])
    truth = ["broken" if row["status"] == "unresolvable" else row["status"] for row in rows]
    made = [(row, ours, real) for row, ours, real in zip(rows, said, truth, strict=True) if ours]
    wrong = [each for each in made if each[1] != each[2]]
    statuses = [row["status"] for row in rows]
    print("Of 60 stacks:", ", ".join(f"{statuses.count(each)} {each}" for each in sorted(set(statuses))))
    false_good = sum(ours == "good" for _, ours, _ in wrong)
    print(f"{len(made)} predicted, {len(made) - len(wrong)} rightly; {false_good} false good.")
    for row, ours, real in wrong:
        print(f"  {row['axes']}: predicted {ours}, was {real}: {row['reason']}")


def cover(args: argparse.Namespace) -> None:
    rng, months, stacks = random.Random(args.seed), surveyed(), []
    for _ in range(200):
        packages = [name for name, count in NAMED.items() if rng.random() < count / 29]
        stacks.append(drawn(rng, months, packages, moved=rng.choice((1, 2)), within=24))
    said = [answer(stack, args.table) for stack in stacks]
    (args.out / "covered.json").write_text(json.dumps(list(zip(stacks, said, strict=True)), indent=1))
    print(f"Of 200: {said.count('good')} good, {said.count('broken')} broken, {said.count(None)} unknown.")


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
    parser.add_argument("--table", type=Path, default=ROOT / "matrix" / "known-good")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    {"predict": predict, "rerun": rerun, "cover": cover}[arguments.what](arguments)

"""How many runs the frontier takes on 40 x 40 simulated releases, and what `check` answers from the first 200.

python -m benchmarks.frontier [SEEDS]
"""

import statistics
import sys

from tabulate import tabulate

from tests.search.frontier.worlds import SHAPES, band, two

RUNS, ANSWERED, RIGHT = 200, 0.95, 0.98


def measure(shape: str, patches: int, seeds: int) -> list[object]:
    runs, scores = [], []
    for seed in range(seeds):
        world = two(works := band(shape, seed), patches)
        rows = world.explore()
        runs.append(len(rows))
        scores.append(world.score_of_check(rows[:RUNS], works))
    spreads = [f"{statistics.median(each):.1%}, {min(each):.1%}" for each in zip(*scores, strict=True)]
    met = sum(answered >= ANSWERED and right >= RIGHT for answered, right in scores)
    return [shape, patches, f"{statistics.median(runs):.0f}, {max(runs)}", *spreads, f"{met} of {seeds}"]


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    headers = [
        "Band",
        "Releases in a series",
        "Runs: median, most",
        "Answered: median, least",
        "Right",
        "Met",
    ]
    print(tabulate([measure(shape, patches, count) for shape in SHAPES for patches in (1, 4)], headers))

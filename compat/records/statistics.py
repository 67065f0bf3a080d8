"""Turns the timings of a check's steps into a throughput."""

import math
import statistics
from collections.abc import Sequence

from compat.records.model import Rate

_FASTEST = 1e100  # so that sums stay finite


def rate(steps: Sequence[tuple[float, float]], unit: str) -> Rate | None:
    """Return the rate of (seconds, items) steps, or None for fewer than five, which leave no spread to measure.

    The first tenth (one step at least) is warm-up. Of the rest, the fastest and the slowest are dropped.
    """
    warm = steps[max(1, len(steps) // 10) :]
    rates = (items / seconds for seconds, items in warm if seconds > 0)
    kept = sorted(value for value in rates if 0 < value < _FASTEST)[1:-1]
    if len(kept) < 2:
        return None
    mean = statistics.fmean(kept)
    std_percent = 100 * statistics.stdev(kept) / mean
    return Rate(
        mean=float(f"{mean:.6g}"),
        sem_percent=round(std_percent / math.sqrt(len(kept)), 2),
        std_percent=round(std_percent, 2),
        samples=len(kept),
        unit=unit,
        seconds=round(sum(seconds for seconds, _ in warm), 4),
    )

"""Tells whether the runs of one check on two stacks differ by more than their noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from compat.records.model import Device, Measurements, Rate

# How many times slower. A rerun costs as much as a check, so it takes more to ask for one than to confirm.
_SUSPECT_RATIO = 1.3
_SLOWER_RATIO = 1.25
_STANDARD_ERRORS = 3
# On an idle virtual machine, reruns of one stack differed by 1.65 times when their steps took 0.1 s in all, though
# the steps of each run agreed to 2%. So a short measurement shows only a gross slowdown.
_SHORT_SECONDS = 0.5
_SHORT_RATIO = 2.0
_AGREEMENT = 1.5  # between the gaps of the first runs and of the reruns, as logarithms

# The change that rounding may make, as a share of the value. GPUs compute in bf16, with 8 bits of precision.
_DRIFT_SHARE: dict[Device, float] = {"cpu": 0.02, "cuda": 0.03}
_DRIFT_FLOOR = 0.01  # for values near zero, of which any change is a large share
_SPREADS = 3


@dataclass(frozen=True)
class MeasuredDifference:
    text: str
    rerun_ours: bool
    rerun_theirs: bool

    @property
    def confirmed(self) -> bool:
        return not (self.rerun_ours or self.rerun_theirs)


def slower(ours: Sequence[Rate], theirs: Sequence[Rate]) -> MeasuredDifference | None:
    """Compare the best speed of each side, since other jobs only ever slow a run down. Runs come oldest first."""
    our_best, their_best = (max(rates, key=lambda rate: rate.mean) for rates in (ours, theirs))
    ratio = their_best.mean / our_best.mean
    step_noise = math.hypot(our_best.sem_percent, their_best.sem_percent) / 100
    is_short = (our_best.seconds or math.inf) < _SHORT_SECONDS
    least = _SHORT_RATIO if is_short else _SLOWER_RATIO
    if ratio < least or math.log(ratio) < _STANDARD_ERRORS * step_noise:
        return None
    if not _repeats([rate.mean for rate in ours], [rate.mean for rate in theirs]):
        return None
    unit = our_best.unit.removesuffix("/s")
    text = f"{ratio:.2f}× slower: {_figure(our_best.mean)} {unit}/s, not {_figure(their_best.mean)}"
    # Both sides are run again, or a run that had the machine alone would be held against one that had not.
    wanted = 3 if _rerun_disagrees(ours, theirs) else 2
    return MeasuredDifference(text, rerun_ours=len(ours) < wanted, rerun_theirs=len(theirs) < wanted)


def _rerun_disagrees(ours: Sequence[Rate], theirs: Sequence[Rate]) -> bool:
    """Say whether the gap changed size on the rerun, as one made by other programs' load mostly does."""
    if min(len(ours), len(theirs)) < 2:
        return False
    smaller, larger = sorted(math.log(theirs[run].mean / ours[run].mean) for run in (0, -1))
    return larger > _AGREEMENT * smaller


def _repeats(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Say whether the gap between the best runs also shows between runs made in like conditions."""
    runs = min(len(ours), len(theirs))
    if runs == 1:
        # First runs only. Else each rerun, faster for being alone, would make the next stack look slow.
        return theirs[0] / ours[0] >= _SUSPECT_RATIO
    if runs == 2 and theirs[-1] / ours[-1] < _SLOWER_RATIO:
        return False
    our_logs, their_logs = list(map(math.log, ours)), list(map(math.log, theirs))
    noise = math.hypot(_error_of_median(our_logs), _error_of_median(their_logs))
    return median(their_logs) - median(our_logs) >= max(math.log(_SLOWER_RATIO), _STANDARD_ERRORS * noise)


def drift(
    ours: Sequence[Measurements], theirs: Sequence[Measurements], device: Device
) -> MeasuredDifference | None:
    """Find the first loss or score that moved. Seeded runs repeat, so a rerun of one side shows the noise."""
    our_series, their_series = _series(ours), _series(theirs)
    for name, a in our_series.items():
        if b := their_series.get(name):
            here, there = median(a), median(b)
            gap, scale = abs(here - there), max(abs(here), abs(there))
            noise = _SPREADS * max(max(a) - min(a), max(b) - min(b))
            if gap > max(_DRIFT_FLOOR, _DRIFT_SHARE[device] * scale, noise):
                text = f"{name} is {here:.5g}, not {there:.5g}"
                return MeasuredDifference(text, rerun_ours=len(ours) < 2, rerun_theirs=False)
    return None


def _series(runs: Sequence[Measurements]) -> dict[str, list[float]]:
    series: dict[str, list[float]] = {}
    for run in runs:
        values = {name: score for name, score in run.scores.items() if "stderr" not in name}
        # Single later steps are left out: training magnifies rounding, and a mean evens that out.
        for phase, curve in run.losses.items():
            if curve:
                values |= {f"first {phase} loss": curve[0], f"mean {phase} loss": fmean(curve)}
        for name, value in values.items():
            if math.isfinite(value):
                series.setdefault(name, []).append(value)
    return series


def _error_of_median(values: Sequence[float]) -> float:
    """Estimate it from three runs or more. Of two, one is the rerun, which had the machine alone."""
    if len(values) < 3:
        return 0.0
    middle = median(values)
    deviation = 1.4826 * median(abs(value - middle) for value in values)  # as a normal curve's
    return deviation / math.sqrt(len(values))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

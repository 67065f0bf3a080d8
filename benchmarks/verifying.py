"""Runs a compat command, and says how much of its CPU time went into verifying environments.

    python benchmarks/verifying.py run MATRIX --out DIR

Timing a run with and without verifying would not show it: two equal runs differ by as much.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

from compat.cli.main import main
from compat.environments import integrity, wheel_checks

VERIFYING = (
    (wheel_checks.WheelChecks, "inspect"),
    (integrity, "write_snapshot"),
    (integrity, "changes_since_snapshot"),
)
spent: list[float] = []


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        started = time.thread_time()
        try:
            return function(*args)
        finally:
            spent.append(time.thread_time() - started)

    return call


if __name__ == "__main__":
    for owner, name in VERIFYING:
        setattr(owner, name, timed(getattr(owner, name)))
    started = time.monotonic()
    code = main()
    seconds, cores = time.monotonic() - started, len(os.sched_getaffinity(0))
    print(
        f"Verifying took {sum(spent):.1f} s of CPU time: "
        f"{sum(spent) / (seconds * cores):.1%} of the run's {seconds:.0f} s on {cores} cores.",
        file=sys.stderr,
    )
    sys.exit(code)

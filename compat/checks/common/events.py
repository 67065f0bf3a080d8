"""How a check reports: one JSON object a line, in a file per rank that the host follows."""

from __future__ import annotations

import gc
import json
import math
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from . import failed_imports, missing_gpu

PART_MARK = "[compat] part "  # in the log, before the name of each part that begins
_LONGEST_TRACEBACK = 40_000


class CheckFailed(Exception):
    """A verdict of the check's own. Errors of the libraries are never wrapped in one."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


class CheckSkipped(Exception):
    """The part that raises it, or else the whole check, does not apply here."""


def emit(event: str, **fields: object) -> None:
    path = Path(os.environ["COMPAT_EVENTS"], f"rank-{os.environ.get('RANK', '0')}.jsonl")
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps({"event": event, **fields}) + "\n")


def phase(name: str) -> None:
    emit("phase", name=name)


def note(text: str) -> None:
    emit("note", text=text)


def expect(phase: str, steps: int) -> None:
    emit("expect", phase=phase, steps=steps)


def step(
    phase: str, number: int, *, seconds: float, items: int, unit: str, loss: float | None = None
) -> None:
    """Steps count from 1. A loss that is not finite ends the check."""
    if loss is not None:
        require(math.isfinite(loss), f"{phase}: the loss is {loss} at step {number}")
    emit("step", phase=phase, step=number, loss=loss, seconds=seconds, items=items, unit=unit)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise CheckFailed("wrong-result", reason)


@contextmanager
def skipped_without_gpu() -> Iterator[None]:
    """Turn an error that a CPU run meets only for want of a GPU into a skip."""
    try:
        yield
    except (CheckSkipped, CheckFailed):
        raise
    except Exception as error:
        failed_imports.remember(error)
        reason = missing_gpu.reason_to_skip(error)
        if reason:
            raise CheckSkipped(reason) from None
        raise


def run(check: Callable[[], None]) -> None:
    """Run a check as the program, and report how it ended."""
    # A check may change folder.
    os.environ["COMPAT_EVENTS"] = os.path.abspath(os.environ.get("COMPAT_EVENTS", "events"))
    os.makedirs(os.environ["COMPAT_EVENTS"], exist_ok=True)
    try:
        with skipped_without_gpu():
            check()
    except CheckSkipped as skip:
        emit("skip", reason=str(skip))
    except CheckFailed as failure:
        _report(failure)
        sys.exit(1)
    emit("done")
    gc.freeze()  # the collections at exit would walk everything that was imported


def run_parts(parts: Mapping[str, Callable[[], None]]) -> None:
    """Run the parts that the host named on the command line, each to a result of its own.

    What fails before the first part fails them all. On several ranks a failure ends the process, since the
    other ranks may be waiting in a collective; the host then starts the remaining parts again.
    """
    for name in sys.argv[1:] or list(parts):
        print(f"{PART_MARK}{name}", file=sys.stderr, flush=True)
        emit("part", name=name)
        started = time.monotonic()
        try:
            with skipped_without_gpu():
                parts[name]()
        except CheckSkipped as skip:
            emit("skip", reason=str(skip))
        except Exception as error:
            if not isinstance(error, CheckFailed):
                emit("raised", traceback=traceback.format_exc()[-_LONGEST_TRACEBACK:])
            if os.environ.get("WORLD_SIZE", "1") != "1":
                raise
            if isinstance(error, CheckFailed):
                _report(error)
            else:
                traceback.print_exc()
        emit("part_end", seconds=time.monotonic() - started)


def try_each(comparisons: Iterable[tuple[str, Callable[[], None]]]) -> None:
    """Run each comparison of a part, so that one failure hides no other. Each comes with what it tries, in words.

    A comparison that fails just as an earlier one did has met the same fault, and is not reported.
    """
    seen = set()
    for activity, compare in comparisons:
        phase(activity)
        try:
            compare()
        except CheckSkipped:
            raise
        except Exception as error:
            if repr(error) in seen:
                continue
            seen.add(repr(error))
            print(f"{activity}:", file=sys.stderr, flush=True)
            if isinstance(error, CheckFailed):
                _report(error, "fault", activity=activity)
            else:
                traceback.print_exc()
                emit("fault", activity=activity, traceback=traceback.format_exc()[-_LONGEST_TRACEBACK:])


def _report(failure: CheckFailed, event: str = "failed", **fields: object) -> None:
    reason = " ".join(str(failure).split())
    print(f"compat check failed ({failure.cause}): {reason}", file=sys.stderr, flush=True)
    emit(event, cause=failure.cause, reason=reason, **fields)

"""Everything known about one row, in words, for the page to show when the row is opened."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeGuard

from compat.planning.stack import in_order
from compat.rows import facts, wording
from compat.rows.facts import Cell
from compat.rows.schema import Past, Result, Row


def detail(row: Row) -> dict[str, object]:
    platform = f"Linux {row.get('arch', 'x86_64').replace('_', '-')}"
    python = f"Python {row['versions']['python']} on " if "python" in row["versions"] else ""
    loaded = {name: version for each in row["results"] for name, version in each.get("loaded", {}).items()}
    capability = f", capability {row['capability']}" if row.get("capability") else ""
    as_of = "two weeks after its newest release" if row.get("as_of") == "release" else row.get("as_of")
    about = {
        "Hardware": wording.hardware(row) + capability,
        "Platform": platform,
        "Checks": wording.suite(row),
        "Run": ", ".join(filter(None, [row.get("date"), row.get("runner"), row.get("executor")])),
        "Resolved as of": as_of,
        "Extra": ", ".join(row.get("extra", ())),
        "Required": row.get("required") and "yes",
        "Loaded": ", ".join(map(" ".join, loaded.items())),
    }
    own = {"cuda"} if facts.forces_nccl(row) else {"cuda", "nccl"}  # these come with torch
    pins = [f"{name}=={version}" for name, version in row["versions"].items() if name not in own]
    names = in_order({*row["versions"], *row.get("axes", ())})
    return {
        "versions": {name: version for name in names if (version := wording.version(row, name))},
        "specs": " ".join(pins),
        "lock": row["lock"],
        "install": row.get("install"),
        "is_recommended": row.get("recommended") and not row.get("is_earlier_lock"),
        "lock_is_for": python + platform,
        "image": row.get("image"),
        "facts": [pair for pair in about.items() if pair[1]],
        "results": list(map(_result, row["results"])),
        "measured": list(_measured(row)),
        "history": [{"text": _past(row, past), "lock": past["lock"]} for past in row.get("history", ())],
    }


def _place(result: Result) -> str:
    return f"{Cell.of(result).name}, {wording.size_text(result['ranks'], result.get('nodes', 1))}"


def _result(result: Result) -> dict[str, object]:
    is_reused = result["evidence"] == "reused"
    brief = [
        result["cause"],
        result.get("runs", 1) > 1 and wording.flakiness(result),
        not is_reused and result.get("seconds") and f"{result['seconds']:.1f} s",
        result.get("earlier_version") and "earlier version of the check",
    ]
    remarks = [
        result["outcome"] == "skipped" and result.get("reason"),
        "rehearsal" in result and result["rehearsal"]["reason"],
        *(f"{each['part']} was skipped: {each['reason']}" for each in result.get("unloaded", ())),
        "signalled_by" in result and f"stopped by {result['signalled_by']}",
        "transport" in result and f"over {result['transport']}",
        *result.get("notes", ()),
    ]
    return {
        "place": _place(result),
        "outcome": result["outcome"],
        "is_rehearsal": "rehearsal" in result,
        "is_reused": is_reused,
        "log": result["log"],
        "brief": list(filter(None, brief)),
        "remarks": list(filter(None, remarks)),
    }


def _past(row: Row, past: Past) -> str:
    words = [
        past.get("date"),
        f"good on {wording.device(row)}" if past["status"] == "good" else past["status"],
        past.get("retested") and "retested since",
        past.get("stands") and "tested further than the newest lock",
        past.get("reason"),
        past.get("omitted") and f"(and {past['omitted']} more before it with this status)",
    ]
    return " · ".join(str(each) for each in words if each)


def _is_finite(number: float | None) -> TypeGuard[float]:
    return number is not None and math.isfinite(number)


def _figure(number: float | None) -> str:
    return f"{float(f'{number:.4g}'):,.10g}" if _is_finite(number) else "not finite"


def _memory(size: int | None) -> str | None:
    return None if not size else f"{_figure(size / 1e9)} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _measured(row: Row) -> Iterator[dict[str, object]]:
    for result in row["results"]:
        found = result.get("measurements", {})
        if not found or (result.get("part") and found.keys() <= {"peak_memory", "processor", "cpu_wait"}):
            continue
        rate = found.get("throughput")
        figures = {
            "Throughput": rate
            and f"{_figure(rate['mean'])} {rate['unit']}/s ± {_figure(rate['sem_percent'])}%",
            "Processor": rate and found.get("processor"),
            "Peak memory": _memory(found.get("peak_memory")),
            "Peak GPU memory": _memory(found.get("peak_gpu_memory")),
            **{name: _figure(score) for name, score in found.get("scores", {}).items()},
            **{name: f"{_figure(speed)} GB/s" for name, speed in found.get("bus_bandwidth", {}).items()},
        }
        yield {
            "title": _place(result) + (" (reused)" if result["evidence"] == "reused" else ""),
            "facts": [pair for pair in figures.items() if pair[1]],
            "curves": list(_curves(row, result, found.get("losses", {}))),
        }


def _curves(
    row: Row, result: Result, losses: Mapping[str, list[float | None]]
) -> Iterator[dict[str, object]]:
    """Return the loss curves as SVG paths, 300 by 100.

    "lora-resumed" goes on from a checkpoint of "lora", so it lies over the end of that.
    """
    siblings = (each for each in row["results"] if Cell.of(each).whole == Cell.of(result).whole)
    every: dict[str, list[float | None]] = {}
    for each in siblings:
        every |= each.get("measurements", {}).get("losses", {})
    unbroken = {name: "train" if name == "resumed" else name.removesuffix("-resumed") for name in losses}
    every |= losses
    shown = {name: every[name] for name in (*unbroken.values(), *losses) if every.get(name)}
    finite = [loss for curve in shown.values() for loss in curve if _is_finite(loss)] or [0.0]
    high, height, steps = max(finite), max(finite) - min(finite) or 1, max([2, *map(len, shown.values())])
    for name, curve in shown.items():
        first, path, pen = max(0, len(every.get(unbroken.get(name, name), ())) - len(curve)), "", "M"
        for step, loss in enumerate(curve, first):
            if _is_finite(loss):  # any other leaves a gap. "h0" draws a point that has no neighbour
                path += f"{pen}{300 * step / (steps - 1):.0f} {100 * (high - loss) / height:.0f}h0"
            pen = "L" if _is_finite(loss) else "M"
        start = f" (from step {first + 1})" if first else ""
        yield {"caption": f"{name}{start}: {_figure(curve[0])} → {_figure(curve[-1])}", "path": path}

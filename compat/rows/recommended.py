"""Chooses the stacks that a table recommends. Runs alone decide: no matrix can declare one."""

import re
from collections.abc import Iterable, Sequence

from compat.cuda_facts import numbers
from compat.rows import facts, layout, wording
from compat.rows.schema import Result, Row

# A recommended stack has each of these, and has passed the check that exercises it, unless that needs a GPU.
FULL_STACK = {
    "torch": "distributed",
    "transformers": "finetune",
    "peft": "finetune",
    "accelerate": "finetune",
    "datasets": "finetune",
    "trl": "trl",
    "deepspeed": "deepspeed",
    "bitsandbytes": "qlora",
    "lm-eval": "eval",
}
# These hold other packages back, so a stack with one of them stands beside the plain stack of its series.
ADDITIONS = ("vllm", "torchtune")
_RELEASE = re.compile(r"[\d.]+(post\d+)?(\+cu\d+)?")  # no nightly, release candidate or commit


def name_of(row: Row) -> str:
    """Name a recommended stack by torch's series and what sets it apart: "2.16", "2.14-vllm", "2.14-cu126"."""
    versions = row["versions"]
    series = ".".join(map(str, numbers(versions["torch"])[:2]))
    label = row["build"]["torch"].partition("+")[2] if "build" in row else ""
    return "-".join(filter(None, [series, label, *(name for name in ADDITIONS if name in versions)]))


def mark_recommended(rows: Sequence[Row]) -> None:
    """Mark the newest full stack of each name, on each kind of hardware. One that skipped less comes first."""
    candidates = layout.newest_first(list(filter(_is_full, facts.offered(rows))))
    newest: dict[tuple[str, str], Row] = {}
    for row in sorted(candidates, key=lambda row: len(left_for_a_gpu(row))):
        newest.setdefault((wording.hardware(row), name_of(row)), row)["recommended"] = True


def recommended(rows: Iterable[Row]) -> list[Row]:
    """List the marked rows: GPUs before CPUs, the newest series first, and its plain stack before the others."""
    marked = sorted((row for row in rows if row.get("recommended")), key=name_of)
    marked.sort(
        key=lambda row: (row["device"] == "cuda", numbers(row["versions"]["torch"])[:2]), reverse=True
    )
    return marked


def left_for_a_gpu(row: Row) -> list[Result]:
    """List the checks and parts that were skipped because these releases cannot run them on a CPU."""
    skips = (skip for skip in facts.with_outcome(row, "skipped") if "rehearsal" not in skip)
    return [skip for skip in skips if (skip.get("reason") or "").startswith("needs a GPU")]


def _is_full(row: Row) -> bool:
    versions, passes = row["versions"], facts.with_outcome(row, "pass")
    if not FULL_STACK.keys() <= versions.keys() or "build" not in row:
        return False
    checks = {*FULL_STACK.values(), *(name for name in ADDITIONS if name in versions)}
    return (
        checks <= {result["check"] for result in (*passes, *left_for_a_gpu(row))}
        and {result["ranks"] > 1 for result in passes if result["check"] == "finetune"} == {False, True}
        and not facts.lacks_parts(row)
        and not row.get("warnings")  # such as FSDP failing in its rehearsal on CPU ranks
        and versions.get("nccl") == row["build"]["nccl"]
        and all(_RELEASE.fullmatch(versions[name]) for name in FULL_STACK)
    )

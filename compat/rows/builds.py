"""Sums up what the rows of a table say of torch's builds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from compat.cuda_facts import Build, known_builds, numbers
from compat.rows.schema import Row


def recorded_builds(rows: Iterable[Row]) -> list[Build]:
    """List the published x86-64 wheels that these rows ran, oldest first.

    A wheel that pins no NCCL was built by conda, by a vendor or from source, and says nothing of PyTorch's own.
    """
    builds = {Build.from_json(row["build"]) for row in rows if "build" in row and row.get("arch") == "x86_64"}
    return sorted((b for b in builds if b.nccl), key=lambda b: (numbers(b.torch), b.torch, b.gpu_code))


def builds_of(rows: Iterable[Row]) -> tuple[Build, ...]:
    """List every build that is known, with those that these rows ran."""
    return known_builds(*recorded_builds(rows))


@dataclass(frozen=True)
class NcclRange:
    """Which releases of NCCL a torch build has loaded. A later release only adds to NCCL's symbols."""

    oldest: str
    newest: str
    refused: str | None  # the newest release below `oldest` that it could not load
    error: str | None  # of that one: "undefined symbol: ncclCommResume"


def nccl_range(build: Build, rows: Iterable[Row]) -> NcclRange | None:
    """Sum up the runs on this build's series. None if there are none."""
    loaded, errors = [], {}
    for row in rows:
        versions = row["versions"]
        if "nccl" not in versions or versions.get("cuda") != build.cuda:
            continue
        if numbers(versions.get("torch", ""))[:2] != numbers(build.release)[:2]:
            continue
        if "build" in row or row["status"] == "good":
            loaded.append(versions["nccl"])
        elif error := re.search(r"undefined symbol: nccl\w+", row.get("reason") or ""):
            errors[versions["nccl"]] = error[0]
    if not loaded:
        return None
    oldest, newest = min(loaded, key=numbers), max(loaded, key=numbers)
    refused = max((nccl for nccl in errors if numbers(nccl) < numbers(oldest)), key=numbers, default=None)
    return NcclRange(oldest, newest, refused, errors.get(refused or ""))


def extension_cuda(package: str, version: str, rows: Iterable[Row]) -> str | None:
    """Return the major version of CUDA that a release's wheel on PyPI links to, if a run has shown it."""
    seen = {
        row["versions"][package]: row["linked_cuda"][package]
        for row in rows
        if package in row.get("linked_cuda", ()) and package in row["versions"]
        if "+" not in row.get("build", {"torch": ""})["torch"]  # or it may be from PyTorch's own index
    }
    in_series = {cuda for release, cuda in seen.items() if numbers(release)[:2] == numbers(version)[:2]}
    return seen.get(version) or (in_series.pop() if len(in_series) == 1 else None)

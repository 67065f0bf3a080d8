"""What is installed, and which questions of a trace each distribution answers. As a program, prints that as JSON."""

from __future__ import annotations

import json
import os
import platform
from importlib.metadata import Distribution, distributions
from typing import Any

from . import probes


def describe(distribution: Distribution) -> dict[str, Any]:
    answers = {probes.dist(distribution.metadata["Name"])}
    answers |= {probes.of_entry(name) for name in (distribution.read_text("top_level.txt") or "").split()}
    groups = {f"group:{point.group}" for point in distribution.entry_points}
    folders, size = set(), 0
    for line in (distribution.read_text("RECORD") or "").splitlines():
        path, _, length = ["", "", *line.rsplit(",", 2)][-3:]
        path = path.strip('"')
        size += int(length) if length.isdigit() else 0
        if path.startswith("../"):
            answers.add(probes.of_outside(path.rpartition("../")[2]))
            answers.add(probes.of_outside(path.rpartition("../")[2].partition("/")[0]))
        elif path and not path.startswith("__pycache__"):
            answers.add(probes.of_entry(path.partition("/")[0]))
            if path.endswith(".py") and "/" in path:
                folders.add(os.path.dirname(path))
    answers.discard("top:bin")  # every environment has the folder
    return {
        "version": distribution.version,
        "answers": sorted(answers | groups | ({probes.ALL_GROUPS} if groups else set())),
        "source_folders": sorted(folders),
        "size": size,
    }


def installed() -> dict[str, Any]:
    """Describe the running interpreter's packages. The first of a name on the path is the one that imports."""
    packages: dict[str, Any] = {}
    for distribution in distributions():
        name = distribution.metadata.get("Name")  # type: ignore[attr-defined, unused-ignore]
        if name and distribution.version:
            packages.setdefault(probes.dist(name).partition(":")[2], describe(distribution))
    return {"python": platform.python_version(), "arch": platform.machine(), "packages": packages}


if __name__ == "__main__":
    print(json.dumps(installed()))

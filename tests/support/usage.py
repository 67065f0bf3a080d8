"""Runs the `usage` check on a project, against two folders of toy libraries."""

import sys
import textwrap

from compat.checks.common.sides import Side
from compat.checks.usage.finding import Finding
from compat.running.usage.sources import read_project
from tests.checks.launch import launch


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return folder


def compare(folder, files, stacks):
    """Run the base's side and then the candidate's. Return the candidate's ending and its findings."""
    (folder / "uses.json").write_text(read_project(write(folder / "project", files)).to_json())
    left = folder / "old-run" / "scratch" / "left"
    for name, side in {"old": Side("base"), "new": Side("candidate", left)}.items():
        library = write(folder / name, stacks[name])
        before = f"import shutil, sys; sys.path.append({str(library)!r}); shutil.copy('../../uses.json', '.')"
        variables = {"COMPAT_SIDE": side.to_json()}
        ending = launch(sys.executable, folder / f"{name}-run", "usage", before=before, env=variables)
        assert ending.of("done") or (name == "new" and ending.of("failed")), ending.log
    return ending, [Finding(**event["fields"]) for event in ending.of("finding")]


def said(findings):
    return [f"{each.kind}: {each}" for each in findings]

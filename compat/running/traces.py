"""Joins the trace files of a job's processes."""

from dataclasses import dataclass
from pathlib import Path

from compat.harness import probes


@dataclass(frozen=True)
class Trace:
    probes: tuple[str, ...]
    borrowed: tuple[str, ...]  # those that a starter's venv answered, in place of the job's
    modules: tuple[str, ...]  # of the process that imported most, in order


def read_trace(folder: Path) -> Trace | None:
    """None unless every process was followed to its end."""
    found: set[str] = set()
    for path in folder.glob("*"):
        lines = set(path.read_text("utf-8", errors="replace").splitlines() if path.is_file() else ())
        if probes.ENDED not in lines or any(line.startswith(probes.BLIND) for line in lines):
            return None
        found |= lines

    def marked(mark: str) -> list[str]:
        return sorted(line.removeprefix(mark) for line in found if line.startswith(mark))

    asked = tuple(sorted(line for line in found if not line.startswith("!")))
    modules = max(marked(probes.IMPORTED), key=len, default="").split()
    return Trace(asked, tuple(marked(probes.BORROWED)), tuple(modules)) if asked else None


def read_marked(folder: Path, *marks: str) -> tuple[str, ...]:
    """Give the lines that start with one of these marks, even if the trace is not whole."""
    texts = (path.read_text("utf-8", errors="replace") for path in folder.glob("*") if path.is_file())
    return tuple({line for text in texts for line in text.splitlines() if line.startswith(marks)})


def write_trace(file: Path, asked: tuple[str, ...]) -> None:
    file.write_text("\n".join([*asked, probes.ENDED]), "utf-8")

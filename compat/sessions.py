"""nox sessions for a matrix. In a noxfile:

    from compat.sessions import register
    register("compat.toml")

This module and those it imports need only what nox itself installs, so a fresh clone can list its sessions.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

from compat.digest import digest
from compat.environments.cache import Cache
from compat.errors import CompatError
from compat.planning.expansion import expand
from compat.planning.reader import read_matrix
from compat.planning.remembered import last_planned, question
from compat.planning.selection import Selection
from compat.planning.stack import Stack

__all__ = ["register"]


def register(matrix: str | os.PathLike[str] = "compat.toml", *, install: str | None = None) -> None:
    """Add the sessions `matrix` and `images`, and one for each stack. Each passes its arguments on.

    `matrix` is relative to the noxfile. compat runs in nox's own interpreter; or, if `install` names a
    checkout of compat, in a venv under nox's folder that the sessions share.
    """

    def add(
        name: str, summary: str, command: str, selection: Sequence[str] = (), tag: str | None = None
    ) -> None:
        def run(session: nox.Session) -> None:
            python = _installed(session, Path(install)) if install else sys.executable
            # `nox -s matrix -- other.toml` runs another matrix.
            has_own = any(word.endswith(".toml") for word in session.posargs)
            arguments = [*([] if has_own else [os.fspath(matrix)]), *session.posargs, *selection]
            session.run(python, "-m", "compat", command, *arguments, external=True)

        run.__doc__ = summary
        nox.session(name=name, python=False, default=name == "matrix", tags=[tag] if tag else None)(run)

    add("matrix", "Lock, build and check every stack, and publish the table.", "run")
    add("images", "Build an image for each stack, without checking.", "images")
    # Until a checkout is installed, the library that detects encodings may be absent. TOML is UTF-8.
    for stack, is_chosen in _stacks(Path(matrix), "utf-8" if install else None):
        versions = " ".join(f"{axis}{'=' * value[0].isalnum()}{value}" for axis, value in stack.choices)
        add(
            stack.id,
            f"{versions}, as of {stack.as_of}",
            "run",
            ["--only", stack.id if is_chosen else versions],
            "stack",
        )


def _stacks(path: Path, encoding: str | None) -> list[tuple[Stack, bool]]:
    """List the stacks, each with whether all its versions are chosen. A wrong matrix hides no other session."""
    try:
        matrix = read_matrix(path, encoding)
        planned = last_planned(Cache().path("plans"), matrix)
        as_written = set()

        def choose(axis: str, value: str, python: str, as_of: str) -> Sequence[str]:
            if chosen := planned.get(question(axis, value, python, as_of)):
                return chosen
            as_written.add((axis, value))
            return [value]

        stacks = expand(matrix, choose, Selection())
    except CompatError as error:
        print(f"compat: {error}", file=sys.stderr)
        return []
    return [(stack, as_written.isdisjoint(stack.choices)) for stack in stacks]


def _installed(session: nox.Session, checkout: Path) -> str:
    """Return the Python of a venv that has the checkout installed, made again when its dependencies change."""
    checkout = checkout.resolve()
    venv = session.cache_dir.resolve() / "compat"
    python = str(venv / "bin" / "python")
    stamp = venv / digest([checkout, sys.version, (checkout / "pyproject.toml").read_text()])
    if not stamp.exists():
        session.run(sys.executable, "-m", "venv", "--clear", venv, external=True)
        # Compiling every file would take as long as installing, and most are never imported.
        options = ("--quiet", "--no-compile", "--editable", f"{checkout}[slurm]")
        session.run(python, "-m", "pip", "install", *options, external=True)
        stamp.touch()
    return python

"""compat init"""

import argparse
import os
import shlex
from contextlib import suppress
from pathlib import Path

from compat.cli.consulting import add_source, read_listing
from compat.cli.output import emit_json
from compat.envfiles.reader import read_environment
from compat.errors import Exit, InputError
from compat.planning.base_python import python_of
from compat.planning.matrix import Matrix
from compat.report.text import plain
from compat.running.packages import Packages
from compat.running.user_locks.reading import find_lock
from compat.scaffold.on_lock import matrix_on_lock, notes_on_lock
from compat.scaffold.starter import current_stack, matrix_text
from compat.scaffold.workflow import installed_from, pull_request_workflow, workflow

_MATRIX, _NOXFILE, _WORKFLOW = "compat.toml", "noxfile.py", ".github/workflows/compat.yml"
_ON_PULL_REQUESTS = ".github/workflows/compat-try.yml"
_IMPORT, _REGISTER = "from compat.sessions import register", f'register("{_MATRIX}")'


def configure(parser: argparse.ArgumentParser) -> None:
    add_source(parser)


def execute(args: argparse.Namespace) -> Exit:
    source, python = installed_from(), None
    if path := _lock(args):
        python = python_of(Path(path))
        lock = Packages(Matrix(Path(_MATRIX))).read_lock(Path(path), python)
        matrix, notes = matrix_on_lock(path, lock), notes_on_lock(path, lock)
    else:
        current = current_stack(read_listing(args))
        matrix, notes = matrix_text(current), current.notes
    contents = {
        _MATRIX: matrix,
        _NOXFILE: f"{_IMPORT}\n\n{_REGISTER}\n",
        _WORKFLOW: workflow(_MATRIX, source, shards=2, python=python),
    }
    if path:
        contents[_ON_PULL_REQUESTS] = pull_request_workflow(path, source, python)
    written = [name for name, text in contents.items() if _create(Path(name), text)]
    kept = [name for name in contents if name not in written]
    notes = notes if _MATRIX in written else []
    if not path:
        notes.append("No lock was found in this folder, so there is no workflow for pull requests.")
    if _NOXFILE in kept:
        notes.append(f"For the sessions, {_NOXFILE} needs these two lines: {_IMPORT}; {_REGISTER}")
    if {_WORKFLOW, _ON_PULL_REQUESTS}.intersection(written):
        notes.append(
            f"The workflows install compat from {source}, as this copy was."
            if source
            else "This copy of compat was not installed from an address that a runner can reach. "
            "Set COMPAT_SOURCE to one, such as git+https://example.org/compat.git@main: in the workflows, or as a "
            "repository variable if no pull request comes from a fork."
        )
        top = next(
            (folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / ".git").exists()), None
        )
        if top and top != Path.cwd():
            notes.append(
                "GitHub runs only the workflows at the top of a repository, so these will not run. For ones that do, "
                f"run this in {os.path.relpath(top)}: compat init"
                + (f" --from {shlex.quote(os.path.relpath(path, top))}" if path else "")
            )
    if _WORKFLOW in written:
        notes.append(
            "The nightly keeps the results on the branch compat-results. To publish the table on GitHub Pages too, "
            "set the repository variable COMPAT_PAGES to true."
        )
    if args.json:
        emit_json({"written": written, "kept": kept, "notes": notes})
        return Exit.YES
    for name in contents:
        print(f"Wrote {name}" if name in written else f"Kept {name}, which exists")
    for note in notes:
        print(plain(note))
    first = "`compat try PACKAGE` tests one upgrade, " if path else ""
    print(f"Next: {first}`compat plan` lists the stacks, and `nox -s matrix` tests them.")
    return Exit.YES


def _lock(args: argparse.Namespace) -> str | None:
    """Find the lock's path from this folder. A file outside it would not be there for the workflows."""
    file = args.file or (None if args.python else find_lock(Path()) or _project_file())
    path = os.path.relpath(file) if file and file.is_file() else ".."
    return None if path.partition("/")[0] == ".." else path


def _project_file() -> Path | None:
    """Find the file in which a project without a lock lists its requirements."""
    for file in map(Path, ("setup.py", "setup.cfg", "pyproject.toml")):
        with suppress(InputError):
            listing = read_environment(file)
            if {*listing.versions, *listing.ranges} - {"python"}:
                return file
    return None


def _create(path: Path, text: str) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True

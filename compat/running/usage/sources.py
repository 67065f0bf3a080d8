"""Finds and parses a project's own scripts, modules and notebooks."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from compat import processes
from compat.environments.cache import Cache
from compat.errors import InputError, MachineError
from compat.files import read_text

_OTHERS_CODE = re.compile(
    r"\..*|__pycache__|node_modules|(site|dist)-packages|_?vendor(ed)?|(third|3rd)[-_]?party", re.IGNORECASE
)
_BUILD_OUTPUT = ("build", "dist")
# In a venv, a conda environment, another repository, and a cache.
_MARKS = ("pyvenv.cfg", "conda-meta", ".git", "CACHEDIR.TAG")
_LARGEST = {".py": 2_000_000, ".ipynb": 100_000_000}  # a notebook holds its outputs
_MAGIC = re.compile(r"^([ \t]*)(?:[\w, ]+=\s*)?[%!](?![=\s]*=)(?:.*\\\n)*.*", re.MULTILINE)
_MAGICS_AROUND_PYTHON = ("%%time", "%%capture")
_UNREADABLE = (InputError, SyntaxError, ValueError, RecursionError, MemoryError)


@dataclass(eq=False)
class Source:
    path: PurePath  # from the project's folder
    tree: ast.Module
    cells: dict[ast.AST, int] = field(default_factory=dict)  # of a notebook: for each statement, its cell


class Sources:
    def __init__(self, folder: Path) -> None:
        self.parsed: list[Source] = []
        self.unread: list[str] = []
        self.paths = [PurePath(path.relative_to(folder)) for path in _files(folder)]
        for path in self.paths:
            try:
                text = read_text(folder / path, limit=_LARGEST[path.suffix])
                self.parsed.append(
                    Source(path, _parse(text)) if path.suffix == ".py" else self._notebook(path, text)
                )
            except (*_UNREADABLE, LookupError, TypeError):
                self.unread.append(str(path))

    def _notebook(self, path: PurePath, text: str) -> Source:
        """Its cells share their names, like one module. They are counted from the top, with those of text."""
        source = Source(path, ast.Module([], []))
        for number, cell in enumerate(json.loads(text)["cells"], 1):
            code = "".join(cell["source"]) if cell["cell_type"] == "code" else ""
            if code.lstrip().startswith("%%") and not code.lstrip().startswith(_MAGICS_AROUND_PYTHON):
                continue
            try:
                statements = _parse_cell(code).body
            except _UNREADABLE:
                self.unread.append(f"{path} (cell {number})")
            else:
                source.tree.body += statements
                source.cells |= dict.fromkeys(statements, number)
        return source


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # about the user's escape sequences
        return ast.parse(text)


def _parse_cell(code: str) -> ast.Module:
    with suppress(SyntaxError):
        return _parse(code)
    return _parse(_MAGIC.sub(lambda magic: f"{magic[1]}pass" + "\n" * magic[0].count("\n"), code))


def _files(folder: Path) -> Iterator[Path]:
    left_out = {*_ignored_by_git(folder), Cache().root}
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _is_own(Path(root, name), left_out))
        for path in (Path(root, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix in _LARGEST and path not in left_out and os.path.isfile(path):
                yield path


def _is_own(folder: Path, left_out: set[Path]) -> bool:
    if folder in left_out or _OTHERS_CODE.fullmatch(folder.name):
        return False
    if folder.name in _BUILD_OUTPUT and not os.path.exists(folder / "__init__.py"):
        return False
    return not any(os.path.exists(folder / mark) for mark in _MARKS)


def _ignored_by_git(folder: Path) -> list[Path]:
    """Runs and checkpoints hold old copies of scripts. Outside a repository, or without git, nothing is ignored."""
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    with suppress(MachineError):
        return [folder / name for name in processes.run(command, cwd=folder).stdout.split("\0") if name]
    return []

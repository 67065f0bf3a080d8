"""Lists the imports, attributes and keyword arguments by which a project's code reaches into a stack."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from compat.checks.usage.uses import INSTANCE, ProjectUses, Use
from compat.errors import InputError
from compat.running.usage.arguments import Arguments
from compat.running.usage.guards import Guards
from compat.running.usage.program import Program
from compat.running.usage.sources import Sources
from compat.running.usage.values import Foreign, Value, Values

_NOT_INSTALLED = {*sys.stdlib_module_names, "__main__"}
# Where it is written, what is used, and the keyword that is passed to it.
_Found = tuple[ast.AST, Value, str | None]


def collect_uses(folder: Path) -> ProjectUses:
    """In the order of files and lines."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the project's code.")
    sources = Sources(folder.resolve())
    return ProjectUses(_Collector(Program(sources)).uses(), tuple(sources.unread))


class _Collector:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._values = Values(program)
        self._guards = Guards(program, self._values)
        self._arguments = Arguments(program, self._values, self._guards)

    def uses(self) -> tuple[Use, ...]:
        program, found = self._program, {}
        for site in chain(program.aliases, program.calls, *program.mentions.values()):
            with suppress(RecursionError):  # a generated expression of a thousand terms
                for node, value, keyword in self._at(site):
                    if not isinstance(value, Foreign) or not _is_of_a_stack(value):
                        continue
                    if not self._guards.never_runs(site):
                        file, cell, line = place = program.place(node)
                        where = f"{file} (cell {cell}, line {line})" if cell else f"{file}:{line}"
                        is_guarded = self._guards.cover(site) or self._guards.cover(node)
                        use = Use(where, value.path, keyword, isinstance(site, ast.alias), is_guarded)
                        found[use] = (place, value.path, keyword or "")
        return tuple(sorted(found, key=found.__getitem__))

    def _at(self, site: ast.AST) -> Iterator[_Found]:
        values, parent = self._values, self._program.parent[site]
        if isinstance(site, ast.Call):
            yield from ((key.node, receiver, key.name) for key, receiver in self._arguments.passed(site))
        elif isinstance(site, ast.alias) and isinstance(parent, ast.Import):
            yield site, values.module(parent, site.name), None
        elif isinstance(parent, ast.ImportFrom):
            if isinstance(values.module(parent), Foreign) and isinstance(values.of(site), Foreign | None):
                yield parent, values.module(parent), None
                if values.of(site) != values.module(parent):  # as for a star
                    yield site, values.of(site), None
        elif (value := values.of(site)) and not values.bindings(site):  # or the binding has the use
            yield site, value, None


def _is_of_a_stack(value: Foreign) -> bool:
    """What a method returns is never known, so a path ends with the first call of one."""
    return value.path[0].partition(".")[0] not in _NOT_INSTALLED and value.path.count(INSTANCE) <= 1

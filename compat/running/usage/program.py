"""An index of a project's code: where each node stands, where each name is bound, and which modules are its own."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath

from compat.running.usage.sources import Source, Sources

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_OPEN_A_SCOPE = (*FUNCTIONS, ast.Lambda, ast.ClassDef)


@dataclass(eq=False)
class Scope:
    node: ast.AST
    outer: "Scope | None"
    source: Source
    # The nodes that bind each name: an alias, a definition, an argument, a target. Star imports are under "*".
    bindings: dict[str, list[ast.AST]] = field(default_factory=dict)

    def bind(self, name: str, node: ast.AST) -> None:
        self.bindings.setdefault(name, []).append(node)

    def outwards(self) -> Iterator["Scope"]:
        """The scopes in which a name is looked for. A method does not see its class's."""
        scope: Scope | None = self
        while scope:
            if scope is self or not isinstance(scope.node, ast.ClassDef):
                yield scope
            scope = scope.outer


class Program:
    def __init__(self, sources: Sources) -> None:
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, Scope] = {}  # in which a node is evaluated
        self.inside: dict[ast.AST, Scope] = {}  # of a module, class or function
        self.mentions: dict[str, list[ast.Name | ast.Attribute]] = defaultdict(list)  # but for assignments
        self.assigned: list[ast.Attribute] = []
        self.calls: list[ast.Call] = []
        self.aliases: list[ast.alias] = []
        self._modules = {_module_of(source.path): source.tree for source in sources.parsed}
        files = [path for path in sources.paths if path.suffix == ".py"]
        self._own = set(map(_module_of, files))
        self._packages = {path.parent for path in files if path.stem == "__init__"}
        self._folders = {folder for path in files for folder in path.parents}
        holding = {package.parent for package in self._packages} - self._packages
        self._roots = [PurePath("src"), *sorted(holding)]
        self._find = cache(self._search)
        for source in sources.parsed:
            self._index(source)

    def place(self, node: ast.AST) -> tuple[PurePath, int, int]:
        """The file, the notebook's cell or 0, and the line."""
        source = self.scope[node].source
        cell = next((source.cells[each] for each in self.upwards(node) if each in source.cells), 0)
        line = getattr(node, "end_lineno" if isinstance(node, ast.Attribute) else "lineno")
        return source.path, cell, line

    def upwards(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node, and all that hold it."""
        yield node
        while node in self.parent:
            node = self.parent[node]
            yield node

    def home(self, name: ast.Name) -> Scope | None:
        """The scope that binds it."""
        return next((scope for scope in self.scope[name].outwards() if name.id in scope.bindings), None)

    def own_module(self, importer: ast.AST, name: str, level: int = 0) -> PurePath | None:
        """Where the module lies, without a suffix. None if it is not the project's."""
        return self._find(self.scope[importer].source.path.parent, name, level)

    def _search(self, folder: PurePath, name: str, level: int) -> PurePath | None:
        parts = name.split(".")
        if level:
            return PurePath(*folder.parts[: max(0, len(folder.parts) - level + 1)], *parts)
        roots = [root for root in (folder, *folder.parents) if root not in self._packages or not root.parts]
        for root in (*roots, *self._roots):
            # A folder without __init__.py, such as datasets/ or wandb/, gives way to an installed package.
            if root / parts[0] in self._own or root.joinpath(*parts) in self._own:
                return root.joinpath(*parts)
        return None

    def has_module(self, path: PurePath) -> bool:
        return path in self._own or path in self._folders

    def module_scope(self, path: PurePath) -> Scope | None:
        return self.inside[self._modules[path]] if path in self._modules else None

    def _index(self, source: Source) -> None:
        top = self.inside[source.tree] = self.scope[source.tree] = Scope(source.tree, None, source)
        waiting: list[ast.AST] = [source.tree]
        while waiting:
            node = waiting.pop()
            scope = self.scope[node]
            self._note(node, scope, top)
            body: list[ast.AST] = []
            if isinstance(node, _OPEN_A_SCOPE):
                self.inside[node] = Scope(node, scope, source)
                body = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr_context):
                    self.parent[child], self.scope[child] = node, scope
                    waiting.append(child)
            for child in body:
                self.scope[child] = self.inside[node]

    def _note(self, node: ast.AST, scope: Scope, top: Scope) -> None:
        match node:
            case ast.Name(ctx=ast.Load()):
                self.mentions[node.id].append(node)
            case ast.Name():
                scope.bind(node.id, node)
            case ast.Attribute(ctx=ast.Load()):
                self.mentions[node.attr].append(node)
            case ast.Attribute():
                self.assigned.append(node)
            case ast.Call():
                self.calls.append(node)
            case ast.arg():
                self.inside[self.parent[self.parent[node]]].bind(node.arg, node)
            case ast.alias():
                self.aliases.append(node)
                scope.bind(node.asname or node.name.partition(".")[0], node)
            case ast.Global() | ast.Nonlocal():
                for name in node.names:
                    for each in [scope, top] if isinstance(node, ast.Global) else scope.outwards():
                        each.bind(name, node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                scope.bind(node.name, node)
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
            ):
                scope.bind(name, node)


def _module_of(file: PurePath) -> PurePath:
    if file.suffix != ".py":
        return file
    return file.parent if file.stem == "__init__" else file.with_suffix("")

"""The project's parsed code, and what its plainest names stand for. The type checker infers the rest."""
# mypy: disable-error-code="attr-defined, union-attr"

from __future__ import annotations

import ast
import gc
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from os.path import commonpath
from typing import Any, NamedTuple

from .questions import INSTANCE, Path

# A syntax node with its `parent`, `scope` and `root`, and its `meaning` once that was asked for.
# A root has its `file`, `nodes`, `bindings` and `calls`.
Node = Any
# The path to something outside the project, a module, class or function of its own, an `Instance`, or None.
Value = Any
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_BINDERS = {*_DEFINITIONS, ast.Name, ast.alias, ast.arg}
_SCOPES = {*_DEFINITIONS, ast.Module, ast.Lambda}
_ENDINGS = (".py", "/__init__.py")
_MOST_EXPANDED = 1000


class Instance(NamedTuple):
    kind: Node
    is_super: bool = False


class Project:
    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources = sources
        self.module = cache(lambda file: parsed(file, sources[file]))
        self.files_with = cache(lambda word: [file for file, text in sources.items() if _has(text, word)])
        self._by_name: dict[str, list[str]] = {}  # by each ending of a module's dotted name
        for file in sources:
            parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
            for start in range(len(parts)):
                self._by_name.setdefault(".".join(parts[start:]), []).append(file)
        self.own_names = {part for file in sources for part in file.removesuffix(".py").split("/")}

    def visit(self, file: str) -> Node:
        """Return a file's module, and first drop the other trees if they are many."""
        if self.module.cache_info().currsize > 100:
            self.module.cache_clear()
            gc.collect(0)
        return self.module(file)

    def module_named(self, name: str, importer: str, *, is_own: bool = False) -> Value:
        """Prefer an installed package to the project's namesake, unless that lies where Python looks first."""
        top = name.partition(".")[0]
        is_first = any(f"{root}{top}{end}" in self.sources for root in ("", "src/") for end in _ENDINGS)
        if not (is_own or is_first) and (is_installed(top) or top not in self.own_names):
            return (name,)
        files = self._by_name.get(name)
        return self.module(max(files, key=lambda f: len(commonpath([f, importer])))) if files else None

    def imported(self, alias: Node) -> Value:
        """Return the module that an import statement names."""
        statement, file = alias.parent, alias.root.file
        if isinstance(statement, ast.Import):
            return self.module_named(alias.name, file)
        above = file.split("/")[: -statement.level] if statement.level else []
        return self.module_named(".".join(filter(None, [*above, statement.module])), file, is_own=bool(above))

    def value(self, node: Node) -> Value:
        """Return what an expression, or the node that binds a name, surely stands for."""
        if not hasattr(node, "meaning"):
            node.meaning = None  # which is the answer if it depends on itself
            with suppress(RecursionError):
                node.meaning = self._value(node)
        return node.meaning

    def _value(self, node: Node) -> Value:
        kind = type(node)
        if kind is ast.Name and type(node.ctx) is ast.Load:
            return self._agreed(found) if (found := bindings(node)) else ("builtins", node.id)
        if kind is ast.Attribute:
            return self.member(self.value(node.value), node.attr)
        if kind is ast.Call:
            return self._result(node)
        if kind is ast.alias and type(node.parent) is ast.Import:
            return self.module_named(node.name if node.asname else _bound_name(node), node.root.file)
        if kind is ast.alias:
            return self.member(self.imported(node), node.name)
        if kind is ast.arg and (node.annotation or node.arg == "self"):
            return _instance(self.value(node.annotation) if node.annotation else node.scope.scope)
        return node if kind in _DEFINITIONS else (source := assigned(node)) and self.value(source)

    def _result(self, call: Node) -> Value:
        callee, text = self.value(call.func), text_of(call.args[-1]) if call.args else ""
        if callee == ("builtins", "getattr") and len(call.args) == 2:
            return self.member(self.value(call.args[0]), text) if text else None
        if callee == ("importlib", "import_module"):
            return self.module_named(text, call.root.file) if text and len(call.args) == 1 else None
        if callee == ("builtins", "super") and isinstance(call.scope.scope, ast.ClassDef):
            return Instance(call.scope.scope, is_super=True)
        return _instance(callee)

    def member(self, holder: Value, name: str) -> Value:
        if holder is None or type(holder) is tuple:
            return holder and (*holder, name)
        if isinstance(holder, ast.Module):
            inner = [holder.file.replace("__init__.py", name + end) for end in _ENDINGS]
            submodules = (self.module(file) for file in inner if file in self.sources and file != holder.file)
            return self._agreed(members(holder, name)) or next(submodules, None)
        if isinstance(holder, FUNCTIONS):
            return None
        own, outside = self.lineage(getattr(holder, "kind", holder))
        for kind in own[getattr(holder, "is_super", 0) :]:
            if found := members(kind, name):
                return self._agreed(found)
        steps = (INSTANCE, name) if isinstance(holder, Instance) else (name,)
        return (*outside[0], *steps) if len(outside) == 1 and outside[0] else None

    def lineage(self, kind: Node, heirs: tuple[Node, ...] = ()) -> tuple[list[Node], list[Path]]:
        """Return the class with its ancestors in the project, and the paths of the others; () if unknown."""
        own, outside = [kind], list[Path]()
        for base in map(self.value, kind.bases):
            if isinstance(base, ast.ClassDef) and base not in heirs:
                more, others = self.lineage(base, (*heirs, kind))
                own, outside = own + more, outside + others
            elif base not in (("builtins", "object"), ("abc", "ABC")):
                outside.append(base if type(base) is tuple else ())
        return own, list(dict.fromkeys(outside))

    def _agreed(self, found: list[Node]) -> Value:
        """Return the value on which the bindings agree. An import counts for more than its fallback."""
        found = [each for each in found if type(statement_of(each).parent) is not ast.ExceptHandler]
        values = [self.value(each) for each in found[:3]]
        return values[0] if values and values.count(values[0]) == len(found) else None

    def definitions(self, node: Node) -> list[Node]:
        """Return the bindings of a name or an attribute, from the file that defines it."""
        found = bindings(node) if isinstance(node, ast.Name) else []
        holder, name = self.value(node.value) if isinstance(node, ast.Attribute) else None, last_name(node)
        if len(found) == 1 and isinstance(found[0].parent, ast.ImportFrom):
            holder, name = self.imported(found[0]), found[0].name
        return (members(holder, name) if isinstance(holder, (ast.Module, ast.ClassDef)) else []) or found

    def expanded(self, expression: Node) -> list[Node]:
        """Return the nodes of an expression, and of all the project's code that its value comes from."""
        nodes, seen = list(ast.walk(expression)), set[Node]()
        for node in nodes:  # it grows
            for binding in set(self.definitions(node)) - seen:
                seen.add(binding)
                nodes += [each for source in filter(None, _deciding(binding)) for each in ast.walk(source)]
            if len(nodes) > _MOST_EXPANDED:
                break
        return nodes


def _deciding(binding: Node) -> list[Node]:
    """Return the code that gives a binding its value, and the test or the `try` that decides whether it runs."""
    statement = statement_of(binding)
    around = next(each for each in upwards(statement.parent) if type(each) is not ast.ExceptHandler)
    own = {ast.arg: assigned(binding), ast.alias: binding}.get(type(binding), statement)
    return [own, *(around.body if isinstance(around, ast.Try) else [getattr(around, "test", None)])]


def parsed(file: str, text: str) -> Node:
    """Return a file's module. One that does not parse is empty, and has the `error`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the user's escape sequences
            root, error = ast.parse(text), None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as refusal:
        root, error = ast.parse(""), refusal
    root.parent = root.scope = None
    vars(root).update(file=file, error=error, nodes=[root], bindings={}, calls={}, root=root)
    for node in root.nodes:  # this loop is most of the time that a large project takes
        kind: Any = type(node)
        if kind is ast.Call:
            root.calls.setdefault(last_name(node.func), []).append(node)
        elif kind in _BINDERS and (name := _bound_name(node)):
            root.bindings.setdefault((node.scope, name), []).append(node)
        for field in _fields_with_nodes(kind):
            value = getattr(node, field)
            scope = node if kind in _SCOPES and field in ("args", "body") else node.scope
            for child in value if type(value) is list else (value,):
                if isinstance(child, ast.AST):
                    child.parent, child.scope, child.root = node, scope, root
                    root.nodes.append(child)
    return root


@cache
def _fields_with_nodes(kind: Any) -> list[str]:
    """Leave out operators and contexts, which all trees share, and the commonest fields that hold text."""
    skipped = ("ctx", "op", "ops", "id", "attr", "arg", "type_comment")
    return [field for field in kind._fields if field not in skipped and kind is not ast.Constant]


def _bound_name(node: Node) -> str:
    if (kind := type(node)) is ast.Name:
        return node.id if type(node.ctx) is ast.Store else ""
    if kind is ast.alias:
        return str(node.asname or node.name.partition(".")[0])
    return str(node.arg if kind is ast.arg else node.name)


def _has(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<!def )\b{re.escape(word)}\b", text))


def _instance(kind: Value) -> Value:
    if type(kind) is tuple and INSTANCE not in kind:
        return (*kind, INSTANCE)
    return Instance(kind) if isinstance(kind, ast.ClassDef) else None


@cache
def is_installed(package: str) -> bool:
    return package in sys.modules or (package.isidentifier() and find_spec(package) is not None)


def bindings(name: Node) -> list[Node]:
    """Return the nodes that may have given a name its value."""
    found, scope = members(name.scope, name.id, before=name), name.scope
    while not found and (scope := scope.scope):
        found = [] if type(scope) is ast.ClassDef else members(scope, name.id)
    return found


def members(scope: Node, name: str, before: Node = None) -> list[Node]:
    """Return the bindings of a name in one scope, from the last one that always runs."""
    found: list[Node] = scope.root.bindings.get((scope, name), [])
    if not 2 <= len(found) <= 50:
        return found
    found = sorted(found, key=lambda each: statement_of(each).lineno)
    if before:
        own = statement_of(before)
        found = [b for b in found if statement_of(b) is not own and statement_of(b).lineno <= own.lineno]
    sure = [n for n, each in enumerate(found) if statement_of(each).parent is scope]
    return found[max(sure, default=0) :]


def assigned(binding: Node) -> Node:
    """Return the expression that a name is bound to, or that a function's only call gives a parameter."""
    if isinstance(binding, ast.arg):
        calls = binding.root.calls.get(getattr(binding.scope, "name", None), [])
        if len(calls) != 1 or isinstance(binding.scope.scope, ast.ClassDef):
            return None
        given = dict(zip((each.arg for each in binding.parent.args), calls[0].args))
        return (given | {each.arg: each.value for each in calls[0].keywords}).get(binding.arg)
    is_target = isinstance(binding, ast.Name) and isinstance(binding.ctx, ast.Store)
    return binding.parent.value if is_target and type(binding.parent) in (ast.Assign, ast.AnnAssign) else None


def upwards(node: Node) -> Iterator[Node]:
    while node is not None:
        yield node
        node = node.parent


def statement_of(node: Node) -> Node:
    return node if isinstance(node, ast.stmt) else statement_of(node.parent)


def last_name(node: Node) -> str:
    """Return "c" for `c` and for `a.b.c`, and "" for any other node."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def text_of(node: Node) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

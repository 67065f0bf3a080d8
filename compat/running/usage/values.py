"""What an expression stands for, where the code alone shows that. A name with two meanings has none."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from compat.checks.usage.uses import INSTANCE
from compat.running.usage.program import FUNCTIONS, FunctionNode, Program, Scope


@dataclass(frozen=True)
class Foreign:
    """Something from outside the project, by its path as in a `Use`."""

    path: tuple[str, ...]

    def then(self, *steps: str) -> "Foreign":
        return Foreign((*self.path, *steps))

    @property
    def name(self) -> str:
        return ".".join(self.path)


@dataclass(frozen=True)
class Instance:
    """Of one of the project's classes."""

    kind: ast.ClassDef
    is_super: bool = False


# A path is one of the project's modules. None: it is not known.
Value = Foreign | Instance | PurePath | ast.ClassDef | FunctionNode | None
_ADD_NOTHING = ("builtins.object", "abc.ABC", "typing.Generic")


class Lineage(NamedTuple):
    own: list[ast.ClassDef]  # the class itself comes first
    foreign: Foreign | None  # None unless all other ancestors come through this one class


class Values:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[ast.AST, Value] = {}
        self._lineages: dict[ast.ClassDef, Lineage] = {}
        self._patched: dict[str, list[ast.AST]] = defaultdict(list)  # attributes, and what they are set on
        self._set_on_self: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._heirs: dict[ast.ClassDef, list[ast.ClassDef]] = defaultdict(list)
        for target in program.assigned:
            if kind := self._class_of_self(target.value):
                self._set_on_self[kind, target.attr].append(target)
            else:
                self._patched[target.attr].append(target.value)
        for call in program.calls:
            match call:
                case ast.Call(ast.Name("setattr"), [holder, ast.Constant(str(name)), _]):
                    self._patched[name].append(holder)
        for kind in (node for node in program.inside if isinstance(node, ast.ClassDef)):
            for ancestor in self.lineage(kind).own[1:]:
                self._heirs[ancestor].append(kind)

    def of(self, node: ast.AST) -> Value:
        """Of an expression, or of a node that binds a name."""
        if node not in self._known:
            self._known[node] = None  # for one that is defined by itself
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def is_an_option(self, node: ast.AST) -> bool:
        """Whether it is what argparse gave, or part of that."""
        value = self.of(node)
        return isinstance(value, Foreign) and value.path[0] == "argparse"

    def bindings(self, node: ast.AST) -> list[ast.AST]:
        """The nodes of the project that bind a name, an attribute, or what an alias imports."""
        match node:
            case ast.Name(ctx=ast.Load()):
                home = self._program.home(node)
                return home.bindings[node.id] if home else []
            case ast.Attribute(ctx=ast.Load()):
                return self._members(self.of(node.value), node.attr)
            case ast.alias() if isinstance(statement := self._program.parent[node], ast.ImportFrom):
                return self._members(self.module(statement), node.name)
        return []

    def assigned_to(self, target: ast.AST) -> ast.expr | None:
        match self._program.parent[target]:
            case ast.Assign(value=value) | ast.NamedExpr(value=value):
                return value
            case ast.AnnAssign(value=declared):
                return declared
        return None

    def module(self, statement: ast.Import | ast.ImportFrom, name: str | None = None) -> Foreign | PurePath:
        """That it imports from, or else the one called `name`."""
        level = 0
        if isinstance(statement, ast.ImportFrom):
            name, level = statement.module, statement.level
        own = self._program.own_module(statement, name or "", level)
        return Foreign((name or "",)) if own is None else own

    def lineage(self, kind: ast.ClassDef) -> Lineage:
        if kind not in self._lineages:
            self._lineages[kind] = Lineage([kind], None)
            own, others = [kind], []
            waiting = list(kind.bases)
            while waiting:
                base = waiting.pop(0)
                value = self.of(base.value if isinstance(base, ast.Subscript) else base)
                if isinstance(value, ast.ClassDef):
                    waiting[:0] = [] if value in own else value.bases
                    own.append(value)
                elif not (isinstance(value, Foreign) and value.name in _ADD_NOTHING):
                    others.append(value)
            foreign = _agreed(others)
            self._lineages[kind] = Lineage(own, foreign if isinstance(foreign, Foreign) else None)
        return self._lineages[kind]

    def attribute(self, holder: Value, name: str) -> Value:
        if members := self._members(holder, name):
            return self._of_bindings(members)
        if isinstance(holder, PurePath):
            if self._program.has_module(holder / name):
                return holder / name
            return self._from_star(self._program.module_scope(holder), name)
        if not all(map(self.is_an_option, self._patched.get(name, ()))):
            return None
        if isinstance(holder, Foreign):
            return holder.then(name)
        kind = holder.kind if isinstance(holder, Instance) else holder
        if not isinstance(kind, ast.ClassDef) or not (foreign := self.lineage(kind).foreign):
            return None
        if not (isinstance(holder, Instance) and holder.is_super):
            may_have_it = (self._members(each, name) for each in self._heirs[kind])
            if any(may_have_it) or self._members(kind, "__getattr__"):
                return None
        return foreign.then(INSTANCE, name) if isinstance(holder, Instance) else foreign.then(name)

    def _evaluate(self, node: ast.AST) -> Value:
        match node:
            case ast.Name(ctx=ast.Load()):
                if bindings := self.bindings(node):
                    return self._of_bindings(bindings)
                if hasattr(builtins, node.id):
                    return Foreign(("builtins", node.id))
                return self._from_star(list(self._program.scope[node].outwards())[-1], node.id)
            case ast.Attribute(ctx=ast.Load()):
                return self.attribute(self.of(node.value), node.attr)
            case ast.Name() | ast.Attribute():
                value = self.assigned_to(node)
                return self.of(value) if value else None
            case ast.Call():
                return self._result(node)
            case ast.alias():
                return self._imported(node)
            case ast.arg():
                return self._first_argument(node)
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
                return node
        return None

    def _of_bindings(self, bindings: Iterable[ast.AST]) -> Value:
        """`x = None` only holds the place."""
        values = ((node, self.assigned_to(node)) for node in bindings)
        real = (
            node for node, value in values if not (isinstance(value, ast.Constant) and value.value is None)
        )
        return _agreed(map(self.of, real))

    def _members(self, holder: Value, name: str) -> list[ast.AST]:
        if isinstance(holder, PurePath):
            scope = self._program.module_scope(holder)
            is_submodule = self._program.has_module(holder / name)
            return scope.bindings.get(name, []) if scope and not is_submodule else []
        kind, is_super = (holder.kind, holder.is_super) if isinstance(holder, Instance) else (holder, False)
        if not isinstance(kind, ast.ClassDef):
            return []
        own = self.lineage(kind).own[is_super:]
        defined = next(filter(None, (self._program.inside[each].bindings.get(name) for each in own)), [])
        return [*defined, *(node for each in own for node in self._set_on_self.get((each, name), ()))]

    def _from_star(self, module: Scope | None, name: str) -> Value:
        stars = module.bindings.get("*", []) if module else []
        if len(stars) != 1 or not isinstance(origin := self.of(stars[0]), Foreign | PurePath):
            return None
        if isinstance(origin, Foreign):
            return self.attribute(origin, name)
        return self._of_bindings(self._members(origin, name))

    def _imported(self, alias: ast.alias) -> Value:
        statement = self._program.parent[alias]
        assert isinstance(statement, ast.Import | ast.ImportFrom)
        if isinstance(statement, ast.ImportFrom):
            module = self.module(statement)
            if alias.name == "*":
                return module
            within = self._program.own_module(statement, f"{statement.module}.{alias.name}")
            return within if within and isinstance(module, Foreign) else self.attribute(module, alias.name)
        module = self.module(statement, alias.name)
        if alias.asname or "." not in alias.name:
            return module
        top, *rest = alias.name.split(".")
        return Foreign((top,)) if isinstance(module, Foreign) else module.parents[len(rest) - 1]

    def _result(self, call: ast.Call) -> Value:
        callee = self.of(call.func)
        if isinstance(callee, ast.ClassDef):
            return Instance(callee)
        if not isinstance(callee, Foreign):
            return None
        if callee.name != "builtins.super":
            return callee.then(INSTANCE)
        around = self._program.scope[call].outer
        kind = self.of(call.args[0]) if call.args else around and around.node
        return Instance(kind, is_super=True) if isinstance(kind, ast.ClassDef) else None

    def _first_argument(self, argument: ast.arg) -> Value:
        kind = self._class_around(argument)
        if not kind or argument.arg not in ("self", "cls"):
            return None
        return Instance(kind) if argument.arg == "self" else kind

    def _class_of_self(self, node: ast.AST) -> ast.ClassDef | None:
        bindings = self.bindings(node) if isinstance(node, ast.Name) and node.id == "self" else []
        return self._class_around(bindings[0]) if bindings and isinstance(bindings[0], ast.arg) else None

    def _class_around(self, argument: ast.arg) -> ast.ClassDef | None:
        parent = self._program.parent
        around = self._program.scope[argument].node
        is_method = isinstance(parent[parent[argument]], FUNCTIONS)
        return around if is_method and isinstance(around, ast.ClassDef) else None


def _agreed(values: Iterable[Value]) -> Value:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None

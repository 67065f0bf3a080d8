"""Follows keyword arguments: out of the dicts that a call unpacks, and through the project's functions and classes."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from compat.running.usage.guards import Guards
from compat.running.usage.program import FUNCTIONS, FunctionNode, Program
from compat.running.usage.values import Foreign, Value, Values

_KEEP_EVERY_KEY = ("get", "items", "keys", "values", "setdefault", "update", "copy")
_ONLY_READ = ("print", "pprint", "len", "str", "dump", "dumps", "debug", "info", "warning", "log")
_TRANSPARENT = ("builtins.classmethod", "builtins.staticmethod", "dataclasses.dataclass")  # decorators
_DEEPEST = 10


class Keyword(NamedTuple):
    name: str
    node: ast.AST  # where it is written


class _Handling(NamedTuple):
    """All that the code does with a dict."""

    unpacked_by: list[ast.Call]
    added: list[Keyword]
    removed: set[str]


class Arguments:
    def __init__(self, program: Program, values: Values, guards: Guards) -> None:
        self._program, self._values, self._guards = program, values, guards
        self._handlings: dict[ast.AST, _Handling | None] = {}

    def passed(self, call: ast.Call) -> Iterator[tuple[Keyword, Foreign]]:
        """Each keyword of the call that surely ends outside the project, and what gets it there."""
        if callee := self._callee(call):
            for keyword in self._keywords(call, 0):
                yield from ((keyword, receiver) for receiver in self._receivers(callee, keyword.name, 0))

    def _callee(self, call: ast.Call) -> Value:
        callee = self._values.of(call.func)
        is_partial = isinstance(callee, Foreign) and callee.name == "functools.partial"
        return self._values.of(call.args[0]) if is_partial and call.args else callee

    def _keywords(self, call: ast.Call, depth: int) -> Iterator[Keyword]:
        for keyword in call.keywords:
            yield from (
                [Keyword(keyword.arg, keyword)] if keyword.arg else self._keys(keyword.value, depth + 1)
            )

    def _keys(self, node: ast.AST | None, depth: int) -> Iterator[Keyword]:
        if depth > _DEEPEST:
            return
        match node:
            case ast.Dict():
                for key, value in zip(node.keys, node.values, strict=True):
                    yield from _constant(key) if key else self._keys(value, depth + 1)
            case ast.Call() if self._values.of(node.func) == Foreign(("builtins", "dict")):
                yield from self._keywords(node, depth)
            case ast.Name() if len(bindings := self._values.bindings(node)) == 1:
                if handling := self._handling(bindings[0], node.id):
                    keys = list(self._keys(self._values.assigned_to(bindings[0]), depth + 1))
                    if len(handling.unpacked_by) <= 1:  # or a key may be added for only one of the calls
                        place = self._program.place
                        keys += [key for key in handling.added if place(key.node) < place(node)]
                    yield from (key for key in keys if key.name not in handling.removed)

    def _handling(self, binding: ast.AST, name: str) -> _Handling | None:
        """None if the dict may lose keys that the code does not name, as when it is handed to a function."""
        if binding not in self._handlings:
            handling = _Handling([], [], set())
            self._handlings[binding] = None
            around = self._program.scope[binding].node
            if isinstance(binding, ast.arg):
                around = self._program.parent[self._program.parent[binding]]
            names = (node for node in ast.walk(around) if isinstance(node, ast.Name) and node.id == name)
            if all(self._note(node, handling) for node in names if binding in self._values.bindings(node)):
                self._handlings[binding] = handling
        return self._handlings[binding]

    def _note(self, mention: ast.Name, handling: _Handling) -> bool:
        parent = self._program.parent[mention]
        match parent, self._program.parent[parent]:
            case ast.keyword(arg=None), ast.Call() as call:
                handling.unpacked_by.append(call)
            case ast.Subscript(slice=key, ctx=ast.Store()), _:
                handling.added.extend(_constant(key))
            case (ast.Subscript(slice=key, ctx=ast.Del()), _) | (
                ast.Attribute(attr="pop"),
                ast.Call(args=[key, *_]),
            ):
                handling.removed.update(each.name for each in _constant(key))
                return isinstance(key, ast.Constant)
            case ast.Attribute(attr="setdefault"), ast.Call(args=[key, *_]):
                handling.added.extend(_constant(key))
            case ast.Attribute(attr="update"), ast.Call() as call:
                handling.added.extend(self._keywords(call, 1))
                handling.added.extend(key for each in call.args for key in self._keys(each, 1))
            case ast.Attribute(attr=method), _:
                return method in _KEEP_EVERY_KEY
            case ast.Dict(keys=keys, values=values), _:
                return keys[values.index(mention)] is None
            case ast.Call(func=ast.Name(id=reader) | ast.Attribute(attr=reader)), _ if reader in _ONLY_READ:
                pass
            case _:
                return isinstance(parent, ast.Subscript | ast.Compare | ast.FormattedValue | ast.If)
        return True

    def _receivers(self, callee: Value, keyword: str, depth: int) -> Iterator[Foreign]:
        if isinstance(callee, Foreign):
            yield callee
        elif isinstance(callee, FUNCTIONS) and depth < _DEEPEST:
            for call in self._passing_on(callee, keyword):
                yield from self._receivers(self._callee(call), keyword, depth + 1)
        elif isinstance(callee, ast.ClassDef):
            yield from self._receivers(self._constructor(callee, keyword), keyword, depth + 1)

    def _passing_on(self, function: FunctionNode, keyword: str) -> list[ast.Call]:
        arguments = function.args
        is_its_own = any(each.arg == keyword for each in (*arguments.args, *arguments.kwonlyargs))
        if is_its_own or not arguments.kwarg or not self._is_as_written(function):
            return []
        name = arguments.kwarg.arg
        is_rebound = len(self._program.inside[function].bindings[name]) > 1
        handling = self._handling(arguments.kwarg, name)
        # Which of several calls gets a keyword depends on the other arguments.
        if is_rebound or not handling or keyword in handling.removed or len(handling.unpacked_by) != 1:
            return []
        return [call for call in handling.unpacked_by if not self._guards.cover(call)]

    def _constructor(self, kind: ast.ClassDef, keyword: str) -> Value:
        """None if the keyword is a field of one of the project's dataclasses."""
        own, foreign = self._values.lineage(kind)
        for each in own:
            members = self._program.inside[each].bindings
            if not self._is_as_written(each) or "__new__" in members:
                return None
            if "__init__" in members:
                return self._values.attribute(each, "__init__")
            if keyword in members:
                return None
        return foreign

    def _is_as_written(self, definition: FunctionNode | ast.ClassDef) -> bool:
        """Another decorator may do anything with the arguments."""
        called = (each.func if isinstance(each, ast.Call) else each for each in definition.decorator_list)
        return all(isinstance(v, Foreign) and v.name in _TRANSPARENT for v in map(self._values.of, called))


def _constant(key: ast.AST) -> list[Keyword]:
    return [Keyword(key.value, key)] if isinstance(key, ast.Constant) and isinstance(key.value, str) else []

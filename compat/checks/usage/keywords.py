"""Whether something callable takes a keyword argument. `**kwargs` are followed to wherever its source passes them."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

_DEEPEST = 20
_KEEP_EVERY_KEY = ("get", "items", "keys", "values", "setdefault", "update", "copy")


def takes(target: Any, keyword: str, owner: type | None = None, depth: int = 0) -> bool | None:
    """None if it cannot be told. `owner` is the class of `self`, which decides what `super()` means."""
    if depth > _DEEPEST:
        return None
    if target is object.__init__:
        return False
    if isinstance(target, type):
        kind: Any = target
        return takes(kind.__init__, keyword, kind, depth + 1) if is_plain_class(kind) else None
    if isinstance(target, MethodType):
        bound = target.__self__
        return takes(target.__func__, keyword, bound if isinstance(bound, type) else type(bound), depth + 1)
    if isinstance(target, partial):
        return takes(target.func, keyword, owner, depth + 1)
    if not isinstance(target, FunctionType):
        return None
    # Not inspect.signature, which speaks for the wrapped function. Its wrapper may still take an old name.
    code = target.__code__
    if keyword in code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]:
        return True
    return (
        _takes_in_kwargs(target, keyword, owner, depth) if code.co_flags & inspect.CO_VARKEYWORDS else False
    )


def is_plain_class(target: Any) -> bool:
    """Whether calling it surely makes an instance of it, through its `__init__`."""
    if not isinstance(target, type) or isinstance(type(target).__call__, FunctionType):
        return False
    kind: Any = target
    return not isinstance(kind.__new__, FunctionType) and (
        kind.__new__ is object.__new__ or isinstance(kind.__init__, FunctionType)
    )


def closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # it is empty
            found[name] = cell.cell_contents
    return found


def _takes_in_kwargs(function: FunctionType, keyword: str, owner: type | None, depth: int) -> bool | None:
    definition, closure = definition_of(function.__code__), closure_of(function)
    if not definition or not definition.args.kwarg:
        return None
    constants = (node.value for node in ast.walk(definition) if isinstance(node, ast.Constant))
    if keyword in _texts([*constants, *closure.values()]):
        return True
    parents = {child: node for node in ast.walk(definition) for child in ast.iter_child_nodes(node)}
    answers, may_lose_it = [], False
    for node in ast.walk(definition):
        if not (isinstance(node, ast.Name) and node.id == definition.args.kwarg.arg):
            continue
        parent = parents[node]
        if isinstance(parent, ast.keyword) and parent.arg is None:
            call: Any = parents[parent]
            answer = takes(_callee(call.func, function, owner), keyword, owner, depth + 1)
            answers.append(answer if answer or _is_always_reached(call, parents) else None)
        elif not _keeps_other_keys(node, parents, closure):
            may_lose_it = True
    if not answers or any(answers):
        return True
    return None if may_lose_it or None in answers else False


@cache
def definition_of(code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    try:
        source = inspect.getsource(code)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):
        return None
    found = (node for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)))
    return next((node for node in found if node.name == code.co_name), None)


def _texts(values: list[Any]) -> Iterator[str]:
    for value in values:
        inside = value if type(value) in (list, tuple, set, frozenset, dict) else [value]
        yield from (each for each in inside if type(each) is str)


def _is_always_reached(call: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    """And its TypeError is not caught."""
    node = parents[call]
    while node in parents:
        is_plain = isinstance(node, (ast.Return, ast.Expr, ast.Assign, ast.AnnAssign, ast.Await, ast.With))
        if not (is_plain or (isinstance(node, ast.Try) and not node.handlers)):
            return False
        node = parents[node]
    return True


def _keeps_other_keys(kwargs: ast.Name, parents: dict[ast.AST, ast.AST], closure: dict[str, Any]) -> bool:
    """Whether this mention of `kwargs` removes no key but one that the function names."""

    def is_named(key: ast.AST) -> bool:
        return isinstance(key, ast.Constant) or (isinstance(key, ast.Name) and key.id in closure)

    parent = parents[kwargs]
    if isinstance(parent, ast.Subscript):
        return not isinstance(parent.ctx, ast.Del) or is_named(parent.slice)
    if isinstance(parent, ast.Attribute):
        call = parents[parent]
        pops_by_name = (
            parent.attr == "pop" and isinstance(call, ast.Call) and any(map(is_named, call.args[:1]))
        )
        return pops_by_name or parent.attr in _KEEP_EVERY_KEY
    return isinstance(parent, (ast.Compare, ast.If, ast.UnaryOp))


def _callee(node: ast.AST, function: FunctionType, owner: type | None) -> Any:
    """What an expression in the function stands for. None if only running it would tell."""
    code, closure = function.__code__, closure_of(function)
    if isinstance(node, ast.Name):
        if node.id in (*code.co_varnames, *code.co_cellvars):
            return owner if node.id == "cls" == code.co_varnames[0] else None
        return closure.get(node.id, function.__globals__.get(node.id))
    if not isinstance(node, ast.Attribute):
        return None
    holder = node.value
    if isinstance(holder, ast.Call) and isinstance(holder.func, ast.Name) and holder.func.id == "super":
        after = _callee(holder.args[0], function, owner) if holder.args else closure.get("__class__")
        classes = owner.__mro__ if owner else ()
        later = classes[classes.index(after) + 1 :] if after in classes else ()
        member = next((vars(each)[node.attr] for each in later if node.attr in vars(each)), None)
        return member.__func__ if isinstance(member, (classmethod, staticmethod)) else member
    is_self = isinstance(holder, ast.Name) and holder.id == "self" == code.co_varnames[0]
    found = owner if is_self else _callee(holder, function, owner)
    with suppress(Exception):  # a lazy module may fail to import it
        return None if found is None else getattr(found, node.attr)
    return None

"""Tells whether something callable takes a keyword. `**kwargs` are followed to wherever its source passes them."""
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import ast
import inspect
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from types import CodeType, FunctionType, MethodType
from typing import Any

from .project import FUNCTIONS, Node, last_name, parsed, upwards

_DEEPEST = 20
_STRAIGHT = (ast.Return, ast.Expr, ast.Assign, ast.AnnAssign, ast.Await, ast.With, ast.Try)
KEEP_EVERY_KEY = ("get", "items", "keys", "values", "setdefault", "update", "copy")


def takes(target: Any, keyword: str, owner: type | None = None, depth: int = 0) -> bool | None:
    """Return None if it cannot be told. `owner` is the class of `self`, which decides what `super()` means."""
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
    return bool(code.co_flags & inspect.CO_VARKEYWORDS) and _takes_in_kwargs(target, keyword, owner, depth)


def is_plain_class(target: Any) -> bool:
    """Tell whether calling it surely makes an instance of it, through its `__init__`."""
    if not isinstance(target, type) or isinstance(type(target).__call__, FunctionType):
        return False
    kind: Any = target
    return not isinstance(kind.__new__, FunctionType) and (
        kind.__new__ is object.__new__ or isinstance(kind.__init__, FunctionType)
    )


def _closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # it is empty
            found[name] = cell.cell_contents
    return found


def _takes_in_kwargs(function: FunctionType, keyword: str, owner: type | None, depth: int) -> bool | None:
    definition, closure = definition_of(function.__code__), _closure_of(function)
    if not definition or not definition.args.kwarg:
        return None
    nodes: list[Node] = list(ast.walk(definition))
    values: list[Any] = [*(node.value for node in nodes if isinstance(node, ast.Constant)), *closure.values()]
    groups = (each if type(each) in (list, tuple, set, frozenset, dict) else [each] for each in values)
    if any(type(each) is str and each == keyword for group in groups for each in group):
        return True  # it names the keyword, and so deals with it
    answers, may_lose_it = [], False
    for node in (each for each in nodes if getattr(each, "id", None) == definition.args.kwarg.arg):
        if isinstance(node.parent, ast.keyword) and node.parent.arg is None:
            call = node.parent.parent
            answer = takes(_callee(call.func, function, owner), keyword, owner, depth + 1)
            answers.append(answer if answer or _is_always_reached(call, definition) else None)
        elif not _keeps_other_keys(node, closure):
            may_lose_it = True
    if not answers or any(answers):
        return True
    return None if may_lose_it or None in answers else False


@cache
def definition_of(code: CodeType) -> Node:
    """Return a function's syntax tree, or None if its source is not at hand."""
    with suppress(OSError):
        source = inspect.getsource(code)
        nodes = parsed("", f"if 1:\n{source}" if source[0].isspace() else source).nodes
        functions = (node for node in nodes if isinstance(node, FUNCTIONS))
        return next((each for each in functions if each.name == code.co_name), None)
    return None


def _is_always_reached(call: Node, definition: Node) -> bool:
    """Tell whether the function makes the call under no condition, and does not catch its TypeError."""
    around = takewhile(lambda node: node is not definition, upwards(call.parent))
    return all(isinstance(node, _STRAIGHT) and not getattr(node, "handlers", None) for node in around)


def _keeps_other_keys(kwargs: Node, closure: dict[str, Any]) -> bool:
    """Tell whether this mention of `kwargs` removes no key but one that the function names."""
    parent = kwargs.parent
    if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Del):
        removed = [parent.slice]
    elif last_name(parent) == "pop":
        removed = getattr(parent.parent, "args", [])[:1]
    else:
        is_only_read = isinstance(parent, (ast.Subscript, ast.Compare, ast.If, ast.UnaryOp))
        return is_only_read or last_name(parent) in KEEP_EVERY_KEY
    return any(isinstance(key, ast.Constant) or getattr(key, "id", None) in closure for key in removed)


def _callee(node: ast.AST, function: FunctionType, owner: type | None) -> Any:
    """Return what an expression in the function stands for, or None if only running it would tell."""
    code, closure = function.__code__, _closure_of(function)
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

"""Looks uses up in this stack. It imports modules and reads attributes, and calls nothing."""

from __future__ import annotations

import dataclasses
import dis
import errno
import inspect
import re
import traceback
from collections.abc import Iterator
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..common import events, failed_imports, missing_gpu
from .keywords import closure_of, is_plain_class, takes
from .uses import INSTANCE, Use

_LONGEST_ERROR = 120
_SETTERS = {"setattr", "__setattr__", "__dict__", "vars"}
_SETS_ON_SELF = r"setattr\(\s*self\s*,|__setattr__\(|self\.__dict__|vars\(self\)"
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.EIO)


class Answer(NamedTuple):
    resolves: bool | None  # None: it cannot be told
    error: str | None = None  # of an import that failed, though the module is there
    value: Any = None
    owner: type | None = None  # the class on whose instance a method was found


class _Instance(NamedTuple):
    kind: type


_UNTOLD = Answer(None)
_UNSEEN = object()  # the value of an attribute that exists only once there is an instance


class Resolver:
    def __init__(self) -> None:
        self.need_a_gpu: set[str] = set()
        self.absent: set[str] = set()  # packages that are not installed
        self._found: dict[tuple[str, ...], Answer] = {}

    def answer(self, use: Use) -> Answer:
        found = self._find(use.path)
        if found.resolves is False and not found.error and self._find((use.package,)).resolves is False:
            self.absent.add(use.package)
        if not use.keyword:
            return found
        if not found.resolves or found.value is _UNSEEN or type(found.value) is _Instance:
            return _UNTOLD
        return Answer(takes(found.value, use.keyword, found.owner))

    def _find(self, path: tuple[str, ...]) -> Answer:
        if path not in self._found:
            try:
                self._found[path] = self._last_step(path)
            except (Exception, SystemExit) as error:
                self._found[path] = self._failure(path, error)
        return self._found[path]

    def _last_step(self, path: tuple[str, ...]) -> Answer:
        if len(path) == 1:
            events.phase(f"importing {path[0]}")
            return _imported(path[0])
        before, name = self._find(path[:-1]), path[-1]
        holder = before.value
        if not before.resolves or holder is _UNSEEN:
            return _UNTOLD
        if name == INSTANCE:
            return Answer(True, value=_Instance(holder)) if is_plain_class(holder) else _UNTOLD
        if type(holder) is _Instance:
            return _of_instance(holder.kind, name)
        try:
            return Answer(True, value=getattr(holder, name))
        except AttributeError as error:
            if _was_importing(error):
                raise
            is_package = isinstance(holder, ModuleType) and hasattr(holder, "__path__")
            return _imported(f"{holder.__name__}.{name}") if is_package else Answer(False)

    def _failure(self, path: tuple[str, ...], error: BaseException) -> Answer:
        chain = list(_chain(error))
        for link in chain:
            if isinstance(link, MemoryError) or (isinstance(link, OSError) and link.errno in _SHORTAGES):
                raise link
        failed_imports.remember(error)
        if missing_gpu.reason_to_skip(error):
            self.need_a_gpu.add(path[0].partition(".")[0])
            return _UNTOLD
        if len(path) > 1 and not isinstance(self._found[path[:-1]].value, ModuleType):
            return _UNTOLD  # a property, which may well work in the user's own program
        said = " ".join(f"{type(chain[-1]).__name__}: {chain[-1]}".split())
        return Answer(False, said[:_LONGEST_ERROR] + "..." * (len(said) > _LONGEST_ERROR))


def _imported(name: str) -> Answer:
    try:
        return Answer(True, value=import_module(name))
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return Answer(False)


def _was_importing(error: BaseException) -> bool:
    """A lazy module imports while one of its attributes is read."""
    return any(frame.f_code.co_name == "<module>" for frame, _ in traceback.walk_tb(error.__traceback__))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Lazy modules wrap the error of an import, so the last says most."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _of_instance(kind: type, name: str) -> Answer:
    """No instance is made, so its attributes are those of the class and those that the class's code sets."""
    classes = kind.__mro__[:-1]
    for each in kind.__mro__:
        if name in vars(each):
            member = vars(each)[name]
            is_method = isinstance(member, (FunctionType, classmethod, staticmethod))
            return Answer(True, value=getattr(kind, name) if is_method else _UNSEEN, owner=kind)
    if name in getattr(kind, "__dataclass_fields__", ()):
        return Answer(True, value=_UNSEEN)
    codes = [code for each in classes for member in vars(each).values() for code in _codes(member)]
    steps = (step for code in codes if name in code.co_names for step in dis.get_instructions(code))
    if any(step.opname == "STORE_ATTR" and step.argval == name for step in steps):
        return Answer(True, value=_UNSEEN)
    has_hook = any(hook in vars(each) for each in classes for hook in ("__getattr__", "__getattribute__"))
    is_declared = any(name in vars(each).get("__annotations__", ()) for each in classes)
    # Other code may set what the class only reads. A dataclass sets its own fields by name, and nothing else.
    is_read = _says(codes, {name}, rf"self\.{name}\b")
    sets_any = not dataclasses.is_dataclass(kind) and _says(codes, _SETTERS, _SETS_ON_SELF)
    return _UNTOLD if has_hook or is_declared or is_read or sets_any else Answer(False)


def _says(codes: list[CodeType], names: set[str], pattern: str) -> bool:
    """Whether a function that uses one of the names has this in its source, or has no source."""
    try:
        return any(
            re.search(pattern, inspect.getsource(code)) for code in codes if names & set(code.co_names)
        )
    except OSError:
        return True


def _codes(member: object) -> Iterator[CodeType]:
    """Of a method or property, of what its decorators wrap, and of the functions inside."""
    if isinstance(member, CodeType):
        yield member
        inner: Any = member.co_consts
    elif isinstance(member, FunctionType):
        cells = closure_of(member).values()
        inner = [member.__code__, *(each.__code__ for each in cells if isinstance(each, FunctionType))]
        inner.append(vars(member).get("__wrapped__"))
    elif isinstance(member, property):
        inner = (member.fget, member.fset)
    else:
        inner = [member.__func__] if isinstance(member, (classmethod, staticmethod)) else ()
    for each in inner:
        yield from _codes(each)

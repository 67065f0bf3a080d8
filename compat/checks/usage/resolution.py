"""Answers questions about this stack. It imports modules and reads attributes, and calls nothing."""

from __future__ import annotations

import errno
import inspect
import re
import traceback
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from importlib import import_module
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..common import events, failed_imports, missing_gpu
from .keywords import is_plain_class
from .questions import INSTANCE, Path
from .replacements import new_home

_SETS_BY_NAME = r"setattr\(\s*self\s*,|__setattr__\(|self\.__dict__|vars\(self\)"
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.EIO)
UNSEEN = object()  # the value of what is missing, or exists only once there is an instance


class Found(NamedTuple):
    exists: bool | None  # None: it cannot be told
    value: Any = UNSEEN  # of a name that has moved, its value in the new place
    error: str | None = None  # of an import that failed, though the module is there
    moved_to: str | None = None


class _Instance(NamedTuple):
    kind: type


_UNTOLD = Found(None)


class Resolver:
    def __init__(self) -> None:
        self.need_a_gpu: set[str] = set()
        self._found: dict[Path, Found] = {}

    def get(self, path: Path) -> Any:
        if not (found := self.find(path)).exists or found.value is UNSEEN:
            raise LookupError(path)
        return found.value

    def holder(self, path: Path) -> Any:
        """Return the module, class or function that has the path's last step."""
        value = self.find(path[:-1]).value if path[1:] else UNSEEN
        return value.kind if type(value) is _Instance else value

    def find(self, path: Path) -> Found:
        if path not in self._found:
            try:
                found = self._last_step(path)
            except (Exception, SystemExit) as error:
                found = self._failure(path, error)
            self._found[path] = found
            is_in_a_module = isinstance(self.holder(path), ModuleType) if path[1:] else "." in path[0]
            if found.exists is False and not found.error and is_in_a_module:
                homes = (home for home in new_home(path) if self.find(home).exists)
                if home := next(homes, None):
                    self._found[path] = Found(False, self.find(home).value, moved_to=".".join(home))
        return self._found[path]

    def _last_step(self, path: Path) -> Found:
        if len(path) == 1:
            events.phase(f"importing {path[0]}")
            return _imported(path[0])
        holder, name = self.find(path[:-1]).value, path[-1]
        if holder is UNSEEN:
            return _UNTOLD
        if name == INSTANCE:
            return Found(True, _Instance(holder)) if is_plain_class(holder) else _UNTOLD
        if type(holder) is _Instance:
            return _of_instance(holder.kind, name)
        try:
            return Found(True, getattr(holder, name))
        except AttributeError as error:
            if _was_importing(error):
                raise
            is_package = isinstance(holder, ModuleType) and hasattr(holder, "__path__")
            return _imported(f"{holder.__name__}.{name}") if is_package else Found(False)

    def _failure(self, path: Path, error: BaseException) -> Found:
        chain = _chain(error)
        for link in chain:
            if isinstance(link, MemoryError) or (isinstance(link, OSError) and link.errno in _SHORTAGES):
                raise link
        failed_imports.remember(error)
        if missing_gpu.reason_to_skip(error):
            self.need_a_gpu.add(path[0].partition(".")[0])
            return _UNTOLD
        if len(path) > 1 and not isinstance(self.holder(path), ModuleType):
            return _UNTOLD  # a property, which may well work in the user's own program
        said = re.sub(r" \(/[^)]*\)", "", f"{type(chain[-1]).__name__}: {chain[-1]}")  # without our paths
        return Found(False, error=" ".join(said.split()))


def _imported(name: str) -> Found:
    try:
        return Found(True, import_module(name))
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return Found(False)


def _was_importing(error: BaseException) -> bool:
    """Tell whether the error came from an import, which a lazy module makes when an attribute is read."""
    return any(frame.f_code.co_name == "<module>" for frame, _ in traceback.walk_tb(error.__traceback__))


def _chain(error: BaseException) -> list[BaseException]:
    """List an error and its causes. Lazy modules wrap the error of an import, so the last says most."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _of_instance(kind: type, name: str) -> Found:
    """Look for an instance's attribute on the class, and then in its source, since no instance is made."""
    if isinstance(member := inspect.getattr_static(kind, name, UNSEEN), FunctionType):
        return Found(True, MethodType(member, kind))  # the class stands in for `self`
    if isinstance(member, (classmethod, staticmethod)):
        return Found(True, getattr(kind, name))
    # An annotation often names a base class of what the code really gets.
    relatives: tuple[type, ...] = (*kind.__mro__[:-1], *type.__subclasses__(kind))
    if member is not UNSEEN or any({name, "__getattr__"} & vars(each).keys() for each in relatives):
        return Found(True)
    source = "".join(map(_source, kind.__mro__[:-1]))
    is_set_by_name = re.search(_SETS_BY_NAME, source) and re.search(rf"['\"]{name}['\"]", source)
    if is_set_by_name or re.search(rf"self\.{name}\b|^    {name}:", source, re.MULTILINE):
        return Found(True)
    return _UNTOLD if re.search(_SETS_BY_NAME, source) and not is_dataclass(kind) else Found(False)


@cache
def _source(kind: type) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(kind)
    return ""

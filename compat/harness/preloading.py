"""Imports modules ahead of a check, and keeps each out of sight until the check would have imported it.

Code that uses `torch.distributed.tensor` without importing it fails in a fresh process, so it must fail here.
"""

from __future__ import annotations

import builtins
import sys
from importlib import _bootstrap, import_module
from itertools import takewhile
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_machinery: Any = _bootstrap


class Preloader:
    """Its `_find_and_load` replaces importlib's, which every import of a module that is not loaded goes through."""

    def __init__(self) -> None:
        self._fresh = set(sys.modules)  # what any process starts with
        self._known = set(sys.modules)
        self._needs: dict[str, set[str]] = {}  # what each module imported, or made, while it was loading
        self._loading: list[set[str]] = [set()]
        self._hidden: dict[str, ModuleType] = {}
        self._holders: dict[str, dict[str, Any]] = {}  # the namespace of the package that has a module's name
        self._stock_find, self._stock_import = _machinery._find_and_load, builtins.__import__

    def load(self, names: Iterable[str]) -> None:
        _machinery._find_and_load, builtins.__import__ = self._load_and_record, self._import_and_record
        for name in names:
            import_module(name)
        if (_machinery._find_and_load, builtins.__import__) != (
            self._load_and_record,
            self._import_and_record,
        ):
            raise RuntimeError("a library replaced the import machinery")
        _machinery._find_and_load, builtins.__import__ = self._stock_find, self._stock_import
        for name in sys.modules.keys() - self._fresh:
            package, _, last = name.rpartition(".")
            if issubclass(type(parent := sys.modules.get(package)), ModuleType):
                namespace = object.__getattribute__(parent, "__dict__")  # getattr would wake a lazy module
                if last in namespace and namespace[last] is sys.modules[name]:
                    self._holders[name] = namespace

    def hide(self) -> None:
        self._hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name not in self._fresh}
        for name, namespace in self._holders.items():
            namespace.pop(name.rpartition(".")[2], None)
        _machinery._find_and_load = self._find_and_load

    def _import_and_record(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Only here is an import of a module that is loaded already to be seen."""
        package = globals.get("__package__") if level > 0 and globals else None
        whole = ".".join(filter(None, [package.rsplit(".", level - 1)[0], name])) if package else name
        self._loading[-1].update([whole, *(f"{whole}.{member}" for member in fromlist or ())])
        return self._stock_import(name, globals, locals, fromlist, level)

    def _load_and_record(self, name: str, *rest: Any) -> Any:
        self._loading[-1].add(name)
        self._adopt_strays()
        self._loading.append(self._needs.setdefault(name, set()))
        try:
            return self._stock_find(name, *rest)
        finally:
            self._adopt_strays()
            self._loading.pop()

    def _adopt_strays(self) -> None:
        """Native modules and aliases enter `sys.modules` without being imported."""
        newest = reversed(sys.modules)
        # A module that has finished loading moves to the end, behind those that it made.
        strays = [next(newest), *takewhile(lambda name: name not in self._known, newest)]
        self._loading[-1].update(name for name in strays if name not in self._known)
        self._known.update(strays)

    def _find_and_load(self, name: str, *rest: Any) -> Any:
        pending = [name] if name in self._hidden else []
        while pending:
            shown = pending.pop()
            pending += self._needs.pop(shown, ())
            package, _, last = shown.rpartition(".")
            if package in self._hidden:
                pending.append(package)
            if shown in self._hidden:
                module = sys.modules.setdefault(shown, self._hidden.pop(shown))
                self._holders.get(shown, {})[last] = module
        return self._stock_find(name, *rest)

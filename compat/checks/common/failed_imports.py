"""Makes a module that failed to import fail in the same way when it is imported again.

Parts share a process. A failed import leaves submodules behind, so a second attempt often ends in another error,
such as a circular import, that the user would never see.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _Repeater(Loader):
    def __init__(self) -> None:
        self.errors: dict[str, BaseException] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self.errors else None
        if spec:
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        raise self.errors[module.__name__]


_REPEATER = _Repeater()


def remember(error: BaseException) -> None:
    """Note each module whose import this error ended."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        name = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "<module>" and name not in sys.modules:
            _REPEATER.errors.setdefault(name, error)
    if error.__cause__:  # lazy modules wrap the error of the import
        remember(error.__cause__)
    if _REPEATER.errors and _REPEATER not in sys.meta_path:
        sys.meta_path.insert(0, _REPEATER)

"""Loads one package, as `imports` does and as most other checks do first."""

import gc
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from . import events, extensions, failed_imports, loaded, modules


def load(package: str, *, whole: bool = False) -> None:
    """Other checks call this before they import anything else, and so answer for `imports` on the package.

    A loader's `load()` is what every use of the package needs, and its `load_features()` what only some do.
    If a feature fails, only `imports` (`whole`) fails here. Another check goes on without answering for
    `imports`, and fails in the parts that use the feature.
    """
    events.phase(f"importing {package}")
    name = f"{__package__}.loaders.{package.replace('-', '_')}"
    loader = import_module(name) if find_spec(name) else None
    with importing():
        # First, since loading an extension that was built for another torch may crash the process.
        extensions.require_built_for_torch(package)
        if loader:
            loader.load()
        else:
            for module in modules.public_modules(package):
                import_module(module)
        try:
            if loader and hasattr(loader, "load_features"):
                loader.load_features()
        except Exception as error:
            if whole:
                raise
            failed_imports.remember(error)
            traceback.print_exc()
            return
    loaded.report(package)
    events.emit("imported", part=package)


@contextmanager
def importing() -> Iterator[None]:
    """Importing makes millions of objects that live to the end; walking them again and again is wasted."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()


def load_each(load_one: Callable[[str], object], names: Iterable[str]) -> None:
    """Load each name. One that needs a GPU does not hide a fault in the next."""
    skips = []
    for name in names:
        try:
            with events.skipped_without_gpu():
                load_one(name)
        except events.CheckSkipped as skip:
            skips.append(f"{name} {skip}")
    if skips:
        raise events.CheckSkipped(skips[0])


def touch(module: str, *paths: str) -> None:
    """Lazy modules hand out placeholders, which raise only when a public attribute is read."""
    for path in paths:
        found: Any = import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
        events.require(callable(found), f"{module}.{path} is a placeholder, not the real thing")


def require_layer(layer: Any) -> None:
    import torch

    real = isinstance(layer, type) and issubclass(layer, torch.nn.Module)
    events.require(real, f"{getattr(layer, '__name__', layer)} is a placeholder, not a torch module")

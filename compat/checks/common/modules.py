"""The modules of an installed distribution, as its `RECORD` lists them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

# Shipped by mistake in many wheels; importing them runs demos or needs undeclared packages.
_JUNK = re.compile(
    r"_.*|test_.*|.*_tests?|tests?|testing|docs?|examples?|samples?|demos?|benchmarks?|scripts?|tools"
    r"|setup|conftest|noxfile|build|bin|ci|third_party|sitecustomize",
    re.IGNORECASE,
)


def public_modules(name: str) -> list[str]:
    """List the modules that stand for a distribution without a loader. One of data or native libraries has none."""
    distribution = metadata.distribution(name)
    paths = _paths(distribution)
    if not paths or any(path.endswith(".pth") for path in paths):
        # System packages have no RECORD, and that of an editable install lists none of the code.
        listed = (distribution.read_text("top_level.txt") or "").split() or [name.replace("-", "_")]
        return choose(name, paths) or choose(
            name, [f"{module}.py" for module in listed if module.isidentifier() and find_spec(module)]
        )
    return choose(name, paths)


def shared_libraries(name: str) -> list[Path]:
    """List its compiled files, without those that were built for another Python."""
    distribution = next(iter(metadata.distributions(name=name)), None)
    if distribution is None:  # a source tree on the path
        return []
    paths = (path for path in _paths(distribution) if path.endswith(".so"))
    usable = (path for path in paths if ".cpython-" not in path or path.endswith(EXTENSION_SUFFIXES[0]))
    return sorted(filter(Path.is_file, (Path(str(distribution.locate_file(path))) for path in usable)))


def compiled_modules(name: str) -> list[str]:
    files = (path for path in _paths(metadata.distribution(name)) if path.endswith(".so"))
    return sorted(path.partition(".")[0].replace("/", ".") for path in files)


def _paths(distribution: metadata.Distribution) -> list[str]:
    return [row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row]


def choose(name: str, paths: Iterable[str]) -> list[str]:
    files = set(paths)
    found = {module for module in (_outermost(path, files) for path in files) if module}
    named = {module for module in found if re.sub(r"[_.]+", "-", module).lower() == name}
    return sorted(named or (module for module in found if not any(map(_JUNK.fullmatch, module.split(".")))))


def _outermost(path: str, files: set[str]) -> str | None:
    """Find the first real package above a file. A namespace such as `google` imports even when empty."""
    *folders, file = path.split("/")
    stem, _, suffix = file.partition(".")
    is_extension = f".{suffix}" in EXTENSION_SUFFIXES and not (suffix == "so" and stem.startswith("lib"))
    if not (suffix == "py" or is_extension) or not all(part.isidentifier() for part in (*folders, stem)):
        return None
    for depth in range(1, len(folders) + 1):
        if "/".join([*folders[:depth], "__init__.py"]) in files:
            return ".".join(folders[:depth])
    return folders[0] if folders else stem

"""Whose code is this? Maps paths, modules, classes and symbols to distributions."""

import re
import sys
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from compat.diagnosis.rules import read_data


class Party(Enum):
    """Owners that are not distributions."""

    USER = auto()
    PYTHON = auto()
    COMPAT = auto()
    MODEL = auto()  # code that came with a model from a hub


_INSTALLED = re.compile(r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?(\w+(?:/\w+)?)")
_CYTHON = re.compile(r"(?:(\w+)/)?.*\.p(?:yx|xi|xd)")
_PYTHON = re.compile(r"^<(?!ipython|stdin)[^/]*>$|/lib(?:64)?/python\d[.\d]*t?/|/Lib/|/bin/[\w-]+$")


@dataclass(frozen=True)
class _Names:
    known: frozenset[str]
    local: frozenset[str]
    words: frozenset[str]
    distributions: dict[str, str]
    classes: dict[str, str]
    symbols: dict[str, str]


@cache
def _names() -> _Names:
    data = read_data("names.toml")
    known = frozenset([*data["known"], *data["distributions"]])
    return _Names(
        known,
        frozenset(data["local"]),
        frozenset(data["words"]),
        data["distributions"],
        data["classes"],
        data["symbols"],
    )


def distribution(module: str) -> str:
    """The normalised name of the distribution that provides a module."""
    parts = module.split(".")
    renamed = _names().distributions
    name = renamed.get(".".join(parts[:2])) or renamed.get(parts[0]) or parts[0]
    return re.sub(r"[-_]+", "-", name).strip("-").lower()


def is_known(module: str) -> bool:
    return module.partition(".")[0] in _names().known


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def looks_local(module: str) -> bool:
    """Named as people name the folders of their own projects."""
    return module.partition(".")[0] in _names().local


def is_plain_word(name: str) -> bool:
    """Stands in a message where a package's name could, as in "requires the following packages"."""
    return name.lower() in _names().words


def is_whole_distribution(module: str) -> bool:
    """True of `numpy` and `google.protobuf`, not of `numpy.core`."""
    return "." not in module or module in _names().distributions


def owner_of_path(path: str) -> str | Party:
    path = path.replace("\\", "/")
    if "compat_checks/" in path or path.startswith("<compat>") or "/compat/harness/" in path:
        return Party.COMPAT
    if installed := _INSTALLED.match(path):
        return distribution(installed[1].replace("/", "."))
    if cython := _CYTHON.fullmatch(path):
        return distribution(cython[1]) if cython[1] else Party.PYTHON
    if "transformers_modules/" in path:
        return Party.MODEL
    if _PYTHON.search(path):
        return Party.PYTHON
    # A checkout or an editable install. People also keep their own work in folders called `datasets`.
    folders = path.split("/")[:-1]
    for index in reversed(range(len(folders))):
        if is_known(folders[index]) and not looks_local(folders[index]):
            inside = folders[index + 1 :]
            nested = index > 0 and folders[index - 1] in ("src", folders[index])
            if (inside or nested) and not {"examples", "scripts", "recipes", "tests"} & set(inside):
                return distribution(folders[index])
    return Party.USER


def owner_of_class(name: str) -> str | None:
    """The distribution that defines a well-known class or function."""
    return next((owner for owner, names in _names().classes.items() if re.fullmatch(names, name)), None)


def owner_of_symbol(text: str) -> str | None:
    """The distribution that should have provided the native symbol or library that `text` misses."""
    return next((owner for owner, symbols in _names().symbols.items() if re.search(symbols, text)), None)

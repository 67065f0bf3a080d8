"""Says whose code something is: maps paths, modules, classes and symbols to distributions."""

import re
import sys
from enum import Enum, auto
from functools import lru_cache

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
_NAMES = read_data("names.toml")
_RENAMED: dict[str, str] = _NAMES["distributions"]
# Words that stand in a message where a package's name could, as in "requires the following packages".
PLAIN_WORDS = frozenset(_NAMES["words"])


def distribution(module: str) -> str:
    """Return the normalised name of the distribution that provides a module."""
    parts = module.split(".")
    name = _RENAMED.get(".".join(parts[:2])) or _RENAMED.get(parts[0]) or parts[0]
    return re.sub(r"[-_]+", "-", name).strip("-").lower()


def owner_of_module(module: str) -> str:
    return "python" if module.partition(".")[0] in sys.stdlib_module_names else distribution(module)


def is_known(module: str) -> bool:
    return module.partition(".")[0] in (*_NAMES["known"], *_RENAMED)


def looks_local(module: str) -> bool:
    """Tell whether it is named as people name the folders of their own projects."""
    return module.partition(".")[0] in _NAMES["local"]


def is_whole_distribution(module: str) -> bool:
    """Return True for `numpy` and `google.protobuf`, and False for `numpy.core`."""
    return "." not in module or module in _RENAMED


@lru_cache(maxsize=4096)
def owner_of_path(path: str) -> str | Party:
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
    """Return the distribution that defines a well-known class or function."""
    return next((owner for owner, names in _NAMES["classes"].items() if re.fullmatch(names, name)), None)


def owner_of_symbol(text: str) -> str | None:
    """Return the distribution that should have provided the native symbol or library that `text` misses."""
    return next((owner for owner, symbols in _NAMES["symbols"].items() if re.search(symbols, text)), None)

"""Finds what takes the place of a name that is gone: its new home, or what the base said when it deprecated it."""
# mypy: disable-error-code="attr-defined, union-attr"

from __future__ import annotations

import ast
import difflib
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path

from .project import Node, last_name, parsed, text_of, upwards

_WARNING = re.compile(r"deprecat|renamed|will be removed|no longer", re.IGNORECASE)
_SUCCESSOR = re.compile(r"\b(?:use|using|favou?r of|renamed to|replaced (?:by|with)) [`'\"]*([\w.]*\w)", re.I)
_parsed = cache(parsed)
_DEFINITION = re.compile(r"^(?:class|def) (\w+)|^(\w+) *[:=]", re.MULTILINE)


def new_home(path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the places in the same package where a missing name may be now, the most public first."""
    package, *steps = ".".join(path).split(".")
    homes = _definitions(package).get(steps[-1], [])
    if len(homes) == 1:  # a name that many modules define is no proof of a move
        modules = accumulate(homes[0], "{}.{}".format)
        yield from (home for module in modules if (home := (module, steps[-1])) != path)


@cache
def _definitions(package: str) -> dict[str, list[tuple[str, ...]]]:
    """Return the modules that define each name or hold each submodule, without importing them."""
    found: dict[str, list[tuple[str, ...]]] = {}
    for root in getattr(sys.modules.get(package), "__path__", ()):
        for file in sorted(Path(root).rglob("*.py")):
            module = (package, *file.relative_to(root).with_suffix("").parts)
            module = module[:-1] if file.stem == "__init__" else module
            found.setdefault(module[-1], []).append(module[:-1])
            for name in {a or b for a, b in _DEFINITION.findall(file.read_text("utf-8", "replace"))}:
                if "dummy" not in file.stem:  # placeholders for what needs another package
                    found.setdefault(name, []).append(module)
    return found


def sources_with_warnings(packages: Collection[str]) -> list[str]:
    """Return the loaded source files of these packages that deprecate something."""
    found = []
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages:
            with suppress(OSError, KeyError, TypeError, ValueError):
                found.append(Path(vars(module)["__file__"]).with_suffix(".py").read_text("utf-8"))
    return [text for text in found if "eprecat" in text or "renamed" in text]


def advice(name: str, owners: Collection[str], sources: Sequence[str]) -> str | None:
    """Return the successor that the base named, or else its whole warning.

    `owners` are the classes or the function that had the name. There are none if a module had it.
    """
    scopes, said = owners or [name], list[str]()
    heads = re.compile(rf"(class|def) ({'|'.join(map(re.escape, scopes))})\b")
    for source in (source for source in sources if name in source and heads.search(source)):
        for node in _parsed("", source).nodes:
            message, around = _message(node), []
            if isinstance(node, ast.Call) or _WARNING.search(message):
                around = [getattr(n, "name", "") or last_name(getattr(n, "target", 0)) for n in upwards(node)]
            if not set(scopes) & set(around):
                continue
            if isinstance(node, ast.Call) and re.search("deprecat|renam", last_name(node.func)):
                old, new, *_ = *map(text_of, [*node.args, *(each.value for each in node.keywords)]), "", ""
                new = next((text_of(each.value) for each in node.keywords if each.arg == "new_name"), new)
                if old == name and new.isidentifier():
                    return new
            elif message and re.search(rf"\b{re.escape(name)}\b", message):
                said.insert(0, message)
            elif message and name == next(filter(None, around)):
                said.append(message)
    successor = _SUCCESSOR.search(said[0]) if said else None
    if successor and (re.search(r"[`'\"]|[_.]\w", successor[0]) or f"{successor[0]} instead" in said[0]):
        return successor[1]
    return said[0] if said else None


def renamed(name: str, before: Sequence[str], after: Sequence[str]) -> str | None:
    """Guess at a new parameter of much the same name."""
    new = [each for each in after if each not in before]
    longer_or_shorter = [each for each in new if name in each or name.endswith(f"_{each}")]
    close = difflib.get_close_matches(name, new, 1, 0.8) or longer_or_shorter
    return f"probably {close[0]}" if before and len(close) == 1 else None


def _message(node: Node) -> str:
    """Return a text of the code on one line, unless it is a docstring or a part of an f-string."""
    if type(node) not in (ast.Constant, ast.JoinedStr) or type(node.parent) in (ast.Expr, ast.JoinedStr):
        return ""
    return " ".join("".join(text_of(each) or "…" for each in getattr(node, "values", [node])).split())

"""The version of a built-in check: a digest of the code that it really uses.

That is its `__main__.py`, the loader of the package that it loads first, and all that those import. Comments,
docstrings, layout and the `SPEC` do not count. The code is only parsed, since it imports the stack under test.
"""

from __future__ import annotations

import ast
import hashlib
import json
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .catalog import specs

_ROOT = Path(__file__).parent
_READING = threading.Lock()  # or threads that ask at once would each parse the same files


@cache
def version_of(check: str, part: str | None = None) -> str:
    """Digest the code. `part` matters to `imports`, whose parts are packages, and to a part that has a data file."""
    package = part if check == "imports" else specs()[check].imports_part
    waiting = [
        _ROOT / check / "__main__.py",
        _ROOT / "common" / "loaders" / f"{package}.py".replace("-", "_"),
    ]
    code = {}
    data = _ROOT / check / specs()[check].part_data / f"{part}.json"
    if specs()[check].part_data and data.is_file():
        code["data"] = repr(json.loads(data.read_bytes()))
    while waiting:
        file = waiting.pop()
        name = file.relative_to(_ROOT).as_posix()
        if name not in code and file.is_file():
            with _READING:
                code[name], imported = _read(file)
            waiting += imported
    return hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()[:16]


@cache
def _read(file: Path) -> tuple[str, list[Path]]:
    tree = ast.parse(file.read_bytes())
    return _outline(tree), list(_imported(tree, file))


def _imported(tree: ast.AST, file: Path) -> Iterator[Path]:
    """Yield the files that its relative imports may mean. An `__init__.py` holds no code but a `SPEC`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            yield module.with_suffix(".py")
            yield from (module / f"{alias.name}.py" for alias in node.names)


def _outline(node: object) -> str:
    """Dump a tree alike in every Python. Newer ones add unset fields to `ast.dump`, and empty texts to f-strings."""
    if isinstance(node, list):
        return ",".join(filter(None, map(_outline, node)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if isinstance(node, ast.JoinedStr):
        return f"JoinedStr({_outline([part for part in node.values if getattr(part, 'value', 1) != ''])})"
    if isinstance(node, ast.AST):
        fields = (
            (name, _outline(value)) for name, value in ast.iter_fields(node) if value or name != "is_lazy"
        )
        shown = (f"{name}={text}" for name, text in fields if text not in ("", "None"))
        return f"{type(node).__name__}({','.join(shown)})"
    return ascii(node)

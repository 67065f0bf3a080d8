"""Keeps a check's edits of installed files in its own venv.

A venv's files are hard links into uv's cache, and its `__pycache__` folders are links to bytecode that other venvs
use too. Permissions would not stop root, so the link is replaced by a copy just before Python writes through it.
"""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CHANGES = {
    "open",
    "os.truncate",
    "os.chmod",
    "os.chown",
    "os.utime",
    "os.link",
    "os.rename",
    "sqlite3.connect",
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_COMPILERS = ("importlib._bootstrap_external", "_frozen_importlib_external", "_pytest.assertion.rewrite")


def install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _CHANGES or (event == "open" and not arguments[2] & _WRITING):
        return
    try:
        caller = sys._getframe().f_back
        if caller and caller.f_globals.get("__name__") in (*_COMPILERS, __name__):
            return
        path = arguments[1 if event == "os.rename" else 0]
        if not isinstance(path, int):
            _guard(os.fsdecode(path), is_replaced=event == "os.rename")
    except (OSError, TypeError, ValueError):  # the check's own call will fail, or compat will find the damage
        return


def _guard(path: str, *, is_replaced: bool) -> None:
    venv = os.path.realpath(sys.prefix) + "/"
    folder, name = os.path.split(path)
    is_bytecode = name.endswith(".pyc") and os.path.basename(folder) == "__pycache__"
    if is_bytecode and f"{os.path.realpath(os.path.dirname(folder))}/".startswith(venv):
        _unshare_bytecode(folder)
    if (path := os.path.realpath(path)).startswith(venv):
        if not is_replaced and os.path.isfile(path):
            unshare(path)
        if path.endswith(".py"):  # an edit that keeps the size and the time would pass for the original
            _unshare_bytecode(os.path.join(os.path.dirname(path), "__pycache__"))


def unshare(path: str) -> None:
    """Replace a hard link by a copy."""
    if os.stat(path).st_nlink > 1:
        draft = f"{path}.{os.urandom(4).hex()}.copy"
        _copy(path, draft)
        os.replace(draft, path)


def _unshare_bytecode(link: str) -> None:
    if not os.path.islink(link):
        return
    shared = os.readlink(link)
    os.unlink(link)
    os.mkdir(link)
    for name in os.listdir(shared):
        _copy(os.path.join(shared, name), os.path.join(link, name))


def _copy(source: str, target: str) -> None:
    status = os.stat(source)
    with open(source, "rb") as reading, open(target, "wb") as writing:
        while data := reading.read(1 << 20):
            writing.write(data)
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))

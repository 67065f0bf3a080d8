"""Where the dynamic loader looks for what a shared library needs.

The memory map shows only what was loaded and stayed. A library that is missing, or that lacks a symbol,
decides a result and leaves no sign there.
"""

from __future__ import annotations

import os

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29


def search(library: str) -> tuple[list[str], list[str]]:
    """Return the folders that a library names for the loader, and the libraries that it needs."""
    try:
        file = os.open(library, os.O_RDONLY)
    except OSError:
        return [], []
    try:
        entries = _named_entries(file)
    except (OSError, ValueError, KeyError, TypeError, OverflowError, StopIteration):
        entries = []  # the loader can make nothing of it either
    finally:
        os.close(file)
    origin = os.path.dirname(library)
    folders = ":".join(text for tag, text in entries if tag != _DT_NEEDED)
    folders = folders.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
    needed = [text for tag, text in entries if tag == _DT_NEEDED]
    return [os.path.normpath(folder) for folder in folders.split(":") if folder], needed


def _words(file: int, offset: int, size: int) -> list[int]:
    return memoryview(os.pread(file, min(size, 1 << 16), offset)).cast("Q").tolist()


def _named_entries(file: int) -> list[tuple[int, str]]:
    if os.pread(file, len(_MAGIC), 0) != _MAGIC:
        return []
    *_, table, _, _, counts = _words(file, 0, 64)
    words = _words(file, table, 56 * (counts & 0xFFFF))
    segments = [
        (kind & 0xFFFFFFFF, offset, address, size)
        for kind, offset, address, _, size in (words[at : at + 5] for at in range(0, len(words), 7))
    ]
    words = next(_words(file, offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC)
    dynamic = list(zip(words[::2], words[1::2]))
    wanted = dict(dynamic)[_DT_STRTAB]
    strings = next(
        offset + wanted - address
        for kind, offset, address, size in segments
        if kind == _PT_LOAD and address <= wanted < address + size
    )
    return [
        (tag, os.fsdecode(os.pread(file, 8192, strings + value).partition(b"\0")[0]))
        for tag, value in dynamic
        if tag in (_DT_NEEDED, _DT_RPATH, _DT_RUNPATH)
    ]

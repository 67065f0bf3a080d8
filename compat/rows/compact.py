"""Writes and reads the two files of a compact folder that answer questions: its table, and all of its locks.

Thousands of locks are made of the same few thousand pins, so each pin is stored once and a lock is a list of them.
Rows repeat one another too, so the table's `shared` lists their results, suites and used packages, and a row has their
numbers. `check` then has less than half as much to parse.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compat.errors import InputError
from compat.files import write_atomic

TABLE, LOCKS = "table.json.gz", "locks.json.gz"
_SHARED = ("suite", "used")


def _write(path: Path, document: object) -> None:
    write_atomic(path, gzip.compress(json.dumps(document, separators=(",", ":")).encode(), mtime=0))


def unzipped(data: bytes, name: str, size: int) -> bytes:
    """Return at most this much of what a gzip file holds."""
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: cannot be read ({error}). Restore it, or install compat again.") from None


def write_table(folder: Path, table: Mapping[str, Any]) -> None:
    numbers: dict[str, int] = {}

    def number(value: object) -> int:
        return numbers.setdefault(json.dumps(value), len(numbers))

    rows = [
        row
        | {key: number(row[key]) for key in _SHARED if key in row}
        | {"results": [*map(number, row["results"])]}
        for row in table["rows"]
    ]
    _write(folder / TABLE, {**table, "rows": rows, "shared": [*map(json.loads, numbers)]})


def fill_in(table: dict[str, Any]) -> None:
    """Put the shared values in place of their numbers, if the table is a compact one."""
    if shared := table.pop("shared", None):
        for row in table["rows"]:
            row |= {key: shared[row[key]] for key in _SHARED if key in row}
            row["results"] = [shared[number] for number in row["results"]]


def write_locks(folder: Path, texts: Mapping[str, str]) -> None:
    """Write the locks, which are given by path."""
    pieces = {path: re.split(r"(?<=\n)(?=\w)", text) for path, text in sorted(texts.items())}
    numbers = {
        piece: n for n, piece in enumerate(sorted({piece for each in pieces.values() for piece in each}))
    }
    locks = {path: " ".join(str(numbers[piece]) for piece in each) for path, each in pieces.items()}
    _write(folder / LOCKS, {"pieces": list(numbers), "locks": locks})


class Locks:
    def __init__(self, text: str) -> None:
        document = json.loads(text)
        self._pieces, self._locks = document["pieces"], document["locks"]

    def text(self, path: str) -> str:
        if path not in self._locks:
            raise InputError(f"{LOCKS} holds no {path}.")
        return "".join(self._pieces[int(number)] for number in self._locks[path].split())

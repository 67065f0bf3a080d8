"""Writes and reads the two files of a compact folder that answer questions: its table, and all of its locks.

Thousands of locks are made of the same few thousand pins, so each pin is stored once and a lock is a list of them.
Rows repeat one another too, so the table's `shared` lists their results, suites and used packages, and a row has their
numbers. `check` then has less than half as much to parse.
"""

import gzip
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compat.errors import InputError
from compat.files import write_atomic

TABLE, LOCKS = "table.json.gz", "locks.json.gz"
_SHARED = ("suite", "used")


def _write(path: Path, document: object) -> None:
    write_atomic(path, gzip.compress(json.dumps(document, separators=(",", ":")).encode(), mtime=0))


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
    distinct = sorted({piece for each in pieces.values() for piece in each})
    numbers = {piece: number for number, piece in enumerate(distinct)}
    locks = {path: " ".join(str(numbers[piece]) for piece in each) for path, each in pieces.items()}
    _write(folder / LOCKS, {"pieces": distinct, "locks": locks})


def lock_in(document: Mapping[str, Any], path: str) -> str:
    """Return one lock from what `write_locks` wrote."""
    if path not in document["locks"]:
        raise InputError(f"{LOCKS} holds no {path}.")
    return "".join(document["pieces"][int(number)] for number in document["locks"][path].split())

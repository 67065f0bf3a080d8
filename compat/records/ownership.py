"""Keeps a table from being published over files that compat did not write."""

import os
from pathlib import Path

from compat.errors import InputError

_TITLE = b"Compatibility table"
_TITLED = ("index.html", "table.md")
_PUBLISHED = (*_TITLED, "table.json", "table.csv", "junit.xml", "badge.svg")


def refuse_if_foreign(folder: Path, option: str = "--out") -> None:
    """Raise InputError if publishing there would overwrite the user's own files."""
    has_results = (
        any(folder.glob("records/stack-*.json"))
        or (folder / "records/packed.json").is_file()
        or _start(folder / "table.json").startswith(b'{"format":')
    )
    foreign = [
        name
        for name in _PUBLISHED
        if (start := _start(folder / name)) and (not has_results or (name in _TITLED and _TITLE not in start))
    ]
    if foreign:
        raise InputError(
            f"{option} {folder}: compat did not write the {' and '.join(foreign)} there, and will not overwrite "
            f"your files. Give a folder of its own, such as {folder / 'compat'}, or move them away."
        )


def is_output(folder: Path) -> bool:
    """Tell an output folder from a user's package that has its own `records` and `locks`."""
    names = ("stack-*.json", "check-*.json", "packed.json")
    has_both = all(os.path.isdir(folder / name) for name in ("records", "locks"))
    return has_both and any(any((folder / "records").glob(name)) for name in names)


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(2000)

"""Names made from content."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path


def digest(value: object, length: int = 16) -> str:
    """Return a stable name for any value that JSON can hold."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_digest(path: Path) -> str:
    """Name the content of a file or folder, wherever it lies. Bytecode and git's data are left out."""
    if not path.is_dir():
        return file_sha256(path)[:16]
    return digest(dict(_contents(path, Path(), {})))


def _contents(root: Path, name: Path, seen: dict[Path, Path]) -> Iterator[tuple[str, str]]:
    """Yield each file with its digest, following links. A folder that is reached again is only named, to end loops."""
    path = root / name
    if path.is_file():
        yield str(name), file_sha256(path)
    elif path.is_dir():
        if (first := seen.setdefault(path.resolve(), name)) != name:
            yield str(name), f"the folder {first}"
            return
        for child in sorted(path.glob("*")):
            if child.name not in ("__pycache__", ".git"):
                yield from _contents(root, name / child.name, seen)

"""The cache's own notes, each with a digest, so that a damaged one reads as missing and is made again."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compat.digest import digest
from compat.files import write_atomic


def write_sealed(path: Path, content: Mapping[str, Any]) -> None:
    write_atomic(path, json.dumps({**content, "seal": digest(content)}))


def read_sealed(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) and content.pop("seal", None) == digest(content) else None

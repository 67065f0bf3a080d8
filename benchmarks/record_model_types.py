"""Reads the model types from each wheel of transformers that compat/model_types.json lacks, and adds them.

`nox -s survey` runs it, as `python -m benchmarks.record_model_types`.
"""

import ast
import json
import re
import zipfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from packaging.version import Version

from compat.errors import MachineError
from compat.files import cache_root, write_atomic
from compat.locking.index import Index
from compat.locking.listing import File
from compat.locking.settings import index_settings
from compat.model_types import SHIPPED, ModelTypes
from compat.planning.matrix import Sources

_FIRST = Version("2.4.0")  # earlier releases chose a model's class by its name
_SOURCES = re.compile(r"transformers/(models/auto/)?(configuration_auto|auto_mappings)\.py")
_MAPPING = re.compile(r"CONFIG_MAPPING(_NAMES)?\b")


def refresh(index: Index, file: Path) -> None:
    known = ModelTypes.read(file) if file.exists() else ModelTypes([], {})
    types = {
        release: {name for name in known.spans if known.has(name, release)} for release in known.releases
    }
    wheels = {
        str(version): wheel
        for version, files in index.releases("transformers").items()
        for wheel in files
        if wheel.is_wheel and version >= _FIRST and not version.is_prerelease
        if str(version) not in types
    }
    with ThreadPoolExecutor(8) as pool:
        types |= zip(wheels, pool.map(lambda wheel: _types_in(index, wheel), wheels.values()), strict=True)
    write_atomic(file, _as_json(types))


def _types_in(index: Index, wheel: File) -> set[str]:
    """Parse the statements that build the mapping. Its entries are pairs, or items of a dict."""
    names = set()
    with index.archives.local_copy(wheel) as path, zipfile.ZipFile(path) as archive:
        sources = [archive.read(name) for name in archive.namelist() if _SOURCES.fullmatch(name)]
    for source in sources:
        for statement in ast.parse(source).body:
            if not isinstance(statement, ast.Assign | ast.Expr) or not _MAPPING.match(ast.unparse(statement)):
                continue
            for node in ast.walk(statement):
                keys = node.elts[:1] if isinstance(node, ast.Tuple) else getattr(node, "keys", [])
                names |= {str(key.value) for key in keys if isinstance(key, ast.Constant)}
    if "bert" not in names:
        raise MachineError(f"{wheel.filename} lists its model types in a way that compat cannot read.")
    return names


def _as_json(types: dict[str, set[str]]) -> str:
    """Write one line for all the types that came and went with the same releases."""
    releases = sorted(types, key=Version)
    by_span = defaultdict(list)
    for name in sorted(set().union(*types.values())):
        for is_present, run in groupby(range(len(releases)), lambda at: name in types[releases[at]]):  # noqa: B023
            if is_present:
                places = list(run)
                by_span[places[0], places[-1]].append(name)
    lines = (
        json.dumps([releases[first], releases[last] if releases[last + 1 :] else None, " ".join(names)])
        for (first, last), names in sorted(by_span.items())
    )
    return f'{{"releases": "{" ".join(releases)}",\n"spans": [\n' + ",\n".join(lines) + "\n]}\n"


if __name__ == "__main__":
    refresh(Index(index_settings(Sources()), cache_root() / "compat-index"), SHIPPED)

"""Reads and writes one pack: about a night's records, with the locks, traces and logs that they name.

A pack is written once and named by what it holds, so a copy of one folder into another never conflicts. It is a zip
file of xz-compressed members. `NAME.zip` has:

    records.jsonl   each record as it was stored, with those of one lock together
    ids.txt         a line for each lock: its name and the ids of its records, in the order of records.jsonl
    locks.json      path -> text, as has traces.json
    logs.txt        the paths of the logs. Their text is in `NAME.logs.zip`, which can be dropped
    index.json      all that opening a folder reads: stack records, contradictions, and the names of locks and traces
"""

import io
import json
import lzma
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from compat.digest import digest
from compat.errors import InputError
from compat.files import write_atomic
from compat.records import migrate
from compat.records.encoding import AnyRecord, encode, lock_of, parse
from compat.records.model import CheckRecord, StackRecord

FORMAT = 2
LOGS_SUFFIX = ".logs.zip"
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, zipfile.error, lzma.LZMAError)


class Pack:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs_path = path.with_name(path.stem + LOGS_SUFFIX)
        with _reading(path):
            index = json.loads(_member(path, "index.json"))
            if index["format"] > FORMAT:
                raise InputError(f"{path}: this pack is from a newer compat. Upgrade compat to read it.")
            migrate.pack_index(index)
            self.locks: list[str] = index["locks"]  # that it has records on
            self.files: list[str] = index["files"]  # the paths of its locks and traces
            self.contradictions: list[tuple[str, str]] = index["contradictions"]  # pairs of record ids
            self.stacks = list(_stacks_in(index))

    @cached_property
    def logs(self) -> set[str]:
        return set(_member(self.path, "logs.txt").decode().splitlines())

    @cached_property
    def _ids(self) -> str:
        """Return ids.txt, which is searched as text: a year's ids would take six times the memory in a dict."""
        return "\n" + _member(self.path, "ids.txt").decode()

    def lock_of(self, record_id: str) -> str | None:
        """Return the lock of a record, or None if this pack lacks that record."""
        position = self._ids.find(f"\t{record_id}\t")
        if position < 0:
            return None
        start = self._ids.rindex("\n", 0, position) + 1
        return self._ids[start : self._ids.index("\t", start)]

    def checks(self, lock: str) -> list[CheckRecord]:
        lines = [line for name, line in _lines(self.path)[lock].items() if not name.startswith("stack-")]
        return [record for line in lines if isinstance(record := parse(line, self.path), CheckRecord)]

    def file_with(self, path: str) -> Path:
        """Return the one of the pack's two zip files that has the text of this path."""
        return self.logs_path if path.startswith("logs/") else self.path

    def read(self, path: str) -> bytes:
        """Return a record, lock, trace or log, by the path that it had in the output folder."""
        folder, file = path.partition("/")[0], self.file_with(path)
        with _reading(file):
            if folder == "records":
                name = Path(path).stem
                return _lines(file)[self.lock_of(name) or ""][name] + b"\n"
            return _texts(file, folder)[path].encode(errors="surrogateescape")


def verify(path: Path) -> None:
    """Raise InputError if the pack is damaged."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(
            f"{path}: this pack cannot be read ({error}). Merge in a sound copy of the folder with "
            "`compat table COPY --out FOLDER`, or remove it and lose the history that it holds."
        ) from None


def _member(path: Path, name: str) -> bytes:
    with _reading(path), zipfile.ZipFile(path) as archive:
        return lzma.decompress(archive.read(f"{name}.xz"))


@lru_cache(maxsize=16)
def _texts(path: Path, folder: str) -> dict[str, str]:
    return dict(json.loads(_member(path, f"{folder}.json")))


@lru_cache(maxsize=16)
def _lines(path: Path) -> dict[str, dict[str, bytes]]:
    """Return the JSON of each record, by lock and id."""
    lines = iter(_member(path, "records.jsonl").splitlines())
    groups = (line.split("\t")[:-1] for line in _member(path, "ids.txt").decode().splitlines())
    return {lock: dict(zip(ids, lines, strict=False)) for lock, *ids in groups}


# Night after night, a stack's records differ only in id, time and lock. So the index stores the rest once, and it is
# parsed once: what the stack is about (its id, axes and versions), and its shape (all else, such as the slots).


def _stack_index(records: Sequence[StackRecord]) -> dict[str, object]:
    shapes: dict[str, int] = {}
    abouts: dict[str, int] = {}
    stacks = []
    for each in records:
        shape = encode(replace(each, id="", time="", lock=None, install=None, stack="", axes={}, versions={}))
        about = json.dumps([each.stack, each.axes, each.versions])
        numbers = shapes.setdefault(shape, len(shapes)), abouts.setdefault(about, len(abouts))
        stacks.append([each.id, each.time, each.lock, each.install, *numbers])
    return {"shapes": list(shapes), "abouts": list(abouts), "stacks": stacks}


def _stacks_in(index: Mapping[str, Any]) -> Iterator[StackRecord]:
    for name, time, lock, install, shape, about in index["stacks"]:
        shared = _shared_fields(index["shapes"][shape], index["abouts"][about])
        yield StackRecord(**shared | {"id": name, "time": time, "lock": lock, "install": install})


@lru_cache(maxsize=4096)
def _shared_fields(shape: str, about: str) -> dict[str, Any]:
    stack, axes, versions = json.loads(about)
    fields = vars(_parse_shape(shape, "a pack")) | {"stack": stack, "axes": axes, "versions": versions}
    migrate.stack_ids(fields)
    return fields


_parse_shape = lru_cache(maxsize=4096)(parse)


def write_pack(folder: Path, records: Sequence[tuple[AnyRecord, bytes]], files: Mapping[str, bytes]) -> None:
    """Write a pack of these records, each with its JSON on one line, and of these locks, traces and logs."""
    by_lock: dict[str, dict[str, bytes]] = defaultdict(dict)
    for record, line in records:
        by_lock[lock_of(record)][record.id] = line
    texts: dict[str, dict[str, str]] = {"locks": {}, "traces": {}, "logs": {}}
    for path, content in sorted(files.items()):
        texts[path.partition("/")[0]][path] = content.decode(errors="surrogateescape")
    checks = [record for record, _ in records if isinstance(record, CheckRecord)]
    index = {
        "format": FORMAT,
        "locks": list(by_lock),
        "files": [*texts["locks"], *texts["traces"]],
        "contradictions": [(check.id, other) for check in checks for other in check.contradicts],
        **_stack_index([record for record, _ in records if isinstance(record, StackRecord)]),
    }
    members = {
        "index.json": index,
        "records.jsonl": b"".join(line + b"\n" for lines in by_lock.values() for line in lines.values()),
        "ids.txt": "".join("\t".join([lock, *ids, "\n"]) for lock, ids in by_lock.items()).encode(),
        "locks.json": texts["locks"],
        "traces.json": texts["traces"],
        "logs.txt": "\n".join(texts["logs"]).encode(),
    }
    day = max(record.time for record, _ in records)[:10]
    name = f"{day}-{digest([sorted(record.id for record, _ in records), sorted(files)])}"
    if texts["logs"]:
        _write(folder / f"{name}{LOGS_SUFFIX}", {"logs.json": texts["logs"]})
    _write(folder / f"{name}.zip", members)


def _write(path: Path, members: Mapping[str, object]) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            archive.writestr(zipfile.ZipInfo(f"{name}.xz"), lzma.compress(data, preset=2))
    write_atomic(path, buffer.getvalue())
    with path.open("rb") as file:  # the loose files are removed next, so this must outlast a power cut
        os.fsync(file.fileno())

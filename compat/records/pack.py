"""One pack: about a night's records, with the locks, traces and logs that they name.

A pack is written once and named by what it holds, so a copy of one folder into another never conflicts. It is a zip
file of xz-compressed members. `NAME.zip` has:

    records.jsonl   each record as it was stored, those of one lock together
    locks.json      path -> text, as has traces.json
    index.json      all that opening a folder reads: the stack records, and what the other members hold
    ids.txt         a line for each lock: its name, and the ids of its records
    referred.json   for each lock, the locks of the records that its records name
    runs.json       for each experiment, the locks that it really ran on, by trace and answers
    logs.txt        the paths of the logs, whose text is in `NAME.logs.zip` so that it can be dropped
"""

import io
import json
import lzma
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from compat.digest import digest
from compat.errors import InputError
from compat.files import write_atomic
from compat.records.encoding import AnyRecord, encode, lock_of, parse
from compat.records.model import CheckRecord, Key, StackRecord

FORMAT = 1
LOGS_SUFFIX = ".logs.zip"
Runs = dict[str, str]  # trace -> "answers:lock answers:lock". Runs that left no trace are under ""


class Tie(NamedTuple):
    """A record's word on another, which must be known without opening the lock of the first."""

    kind: str  # "contradicts", "supersedes", or "withdraws" where it is an error that supersedes
    source: str
    source_lock: str
    target: str
    target_lock: str | None  # None if the folder lacked that record


class PackIndex(NamedTuple):
    locks: list[str]
    files: list[str]  # the paths of locks and traces
    stacks: list[StackRecord]
    ties: list[Tie]


def experiment_name(key: Key) -> str:
    return _experiment_name(Key("", key.slot, key.workload, key.hardware, key.setting))


@cache
def _experiment_name(key: Key) -> str:
    # Fields that say nothing are left out, so that adding one to the record types renames no experiment.
    parts = (key.slot, key.hardware, key.setting)
    return digest([key.workload, *({name: v for name, v in vars(part).items() if v} for part in parts)])


class Pack:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        self.logs_path = path.with_name(self.name + LOGS_SUFFIX)

    @property
    def day(self) -> str:
        """Of its newest record."""
        return self.name[:10]

    def index(self) -> PackIndex:
        with _reading(self.path):
            index = json.loads(_member(self.path, "index.json"))
            if index["format"] > FORMAT:
                raise InputError(f"{self.path}: this pack is from a newer compat. Upgrade compat to read it.")
            shapes, abouts = list(map(_shape, index["shapes"])), list(map(_about, index["abouts"]))
            stacks = [
                StackRecord(id=name, time=time, lock=lock, install=install, **shapes[shape], **abouts[about])
                for name, time, lock, install, shape, about in index["stacks"]
            ]
            return PackIndex(index["locks"], index["files"], stacks, [Tie(*tie) for tie in index["ties"]])

    @cached_property
    def _ids(self) -> str:
        return "\n" + _member(self.path, "ids.txt").decode()

    def ids(self, lock: str) -> list[str]:
        start = self._ids.index(f"\n{lock}\t") + 1
        return self._ids[start : self._ids.index("\n", start)].split("\t")[1:-1]

    def lock_of(self, record_id: str) -> str | None:
        if (found := self._ids.find(f"\t{record_id}\t")) < 0:
            return None
        start = self._ids.rindex("\n", 0, found) + 1
        return self._ids[start : self._ids.index("\t", start)]

    def lines(self, lock: str) -> dict[str, bytes]:
        """The records on a lock, by id."""
        return _records(self)[lock]

    def referred(self, lock: str) -> dict[str, str]:
        found: dict[str, str] = _document(self.path, "referred.json").get(lock, {})
        return found

    @cached_property
    def runs(self) -> dict[str, Runs]:
        """By `experiment_name`."""
        stored = json.loads(_member(self.path, "runs.json"))
        return {name: stored["runs"][number] for name, number in stored["experiments"].items()}

    def log_paths(self) -> list[str]:
        return _member(self.path, "logs.txt").decode().splitlines()

    @cached_property
    def _traces(self) -> dict[str, str]:
        """Kept, since a run that looks for a result to reuse reads the traces of every pack."""
        return dict(_document(self.path, "traces.json"))

    def file(self, path: str) -> bytes:
        folder = path.partition("/")[0]
        holder = self.logs_path if folder == "logs" else self.path
        texts = self._traces if folder == "traces" else _document(holder, f"{folder}.json")
        with _reading(holder):
            return texts[path].encode(errors="surrogateescape")


def verify(path: Path) -> None:
    with _reading(path), zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise _damaged(path, error) from None
    except (zipfile.BadZipFile, lzma.LZMAError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path}: this pack cannot be read ({error}). Merge in a sound copy of the folder with "
        "`compat table COPY --out FOLDER`, or remove it and lose the history that it holds."
    )


def _member(path: Path, name: str) -> bytes:
    with _reading(path), zipfile.ZipFile(path) as archive:
        return lzma.decompress(archive.read(f"{name}.xz"))


@lru_cache(maxsize=8)
def _document(path: Path, name: str) -> dict[str, Any]:
    with _reading(path):
        return dict(json.loads(_member(path, name)))


@lru_cache(maxsize=16)
def _records(pack: Pack) -> dict[str, dict[str, bytes]]:
    lines = iter(_member(pack.path, "records.jsonl").splitlines())
    groups = (line.split("\t")[:-1] for line in _member(pack.path, "ids.txt").decode().splitlines())
    return {lock: dict(zip(ids, lines, strict=False)) for lock, *ids in groups}


# Night after night, a stack's records differ only in id, time and lock. The rest is parsed once and shared: what the
# stack is about (its id, axes and versions), and its shape (all else, such as the slots).
_OWN = ("id", "time", "lock", "install")
_ABOUT = ("stack", "axes", "versions")


@lru_cache(maxsize=4096)
def _shape(text: str) -> dict[str, Any]:
    fields = vars(parse(text, "a pack's index"))
    return {name: value for name, value in fields.items() if name not in _OWN + _ABOUT}


@lru_cache(maxsize=4096)
def _about(text: str) -> dict[str, Any]:
    return dict(zip(_ABOUT, json.loads(text), strict=True))


def write_pack(
    folder: Path,
    records: Sequence[tuple[AnyRecord, bytes]],
    files: Mapping[str, bytes],
    find_lock: Callable[[str], str | None],
) -> None:
    """Each record comes with its JSON, on one line. `find_lock` gives the lock of any record, by id."""
    by_lock: dict[str, dict[str, bytes]] = defaultdict(dict)
    for record, line in records:
        by_lock[lock_of(record)][record.id] = line
    checks = [record for record, _ in records if isinstance(record, CheckRecord)]
    referred: dict[str, dict[str, str]] = defaultdict(dict)
    for check in checks:
        if check.reused_from and (lock := find_lock(check.reused_from)):
            referred[check.key.lock][check.reused_from] = lock
    texts: dict[str, dict[str, str]] = {"locks": {}, "traces": {}, "logs": {}}
    for path, content in sorted(files.items()):
        texts[path.partition("/")[0]][path] = content.decode(errors="surrogateescape")
    index = {
        "format": FORMAT,
        "locks": list(by_lock),
        "files": [*texts["locks"], *texts["traces"]],
        "ties": [tie for check in checks for tie in _ties(check, find_lock)],
        **_stack_index([record for record, _ in records if isinstance(record, StackRecord)]),
    }
    members = {
        "index.json": index,
        "records.jsonl": b"".join(line + b"\n" for lines in by_lock.values() for line in lines.values()),
        "ids.txt": "".join("\t".join([lock, *ids, "\n"]) for lock, ids in by_lock.items()).encode(),
        "referred.json": referred,
        "runs.json": _run_index(checks),
        "locks.json": texts["locks"],
        "traces.json": texts["traces"],
        "logs.txt": "\n".join(texts["logs"]).encode(),
    }
    held = [sorted(record.id for record, _ in records), sorted(files)]
    pack = Pack(folder / f"{max(record.time for record, _ in records)[:10]}-{digest(held)}.zip")
    if texts["logs"]:
        _write(pack.logs_path, {"logs.json": texts["logs"]})
    _write(pack.path, members)


def _ties(check: CheckRecord, find_lock: Callable[[str], str | None]) -> list[Tie]:
    """Opening a lock shows what its records supersede on it, so that is left out."""
    ties = [tie._replace(target_lock=find_lock(tie.target)) for tie in ties_of(check)]
    return [tie for tie in ties if tie.kind == "contradicts" or tie.target_lock != tie.source_lock]


def ties_of(check: CheckRecord) -> Iterator[Tie]:
    superseding = "withdraws" if check.outcome == "error" else "supersedes"
    for kind, targets in (("contradicts", check.contradicts), (superseding, check.supersedes)):
        yield from (Tie(kind, check.id, check.key.lock, target, None) for target in targets)


def _stack_index(records: Sequence[StackRecord]) -> dict[str, object]:
    shapes: dict[str, int] = {}
    abouts: dict[str, int] = {}
    stacks = []
    for record in records:
        shape = encode(
            replace(record, id="", time="", lock=None, install=None, stack="", axes={}, versions={})
        )
        about = json.dumps([getattr(record, name) for name in _ABOUT])
        numbers = shapes.setdefault(shape, len(shapes)), abouts.setdefault(about, len(abouts))
        stacks.append([*(getattr(record, name) for name in _OWN), *numbers])
    return {"shapes": list(shapes), "abouts": list(abouts), "stacks": stacks}


def _run_index(checks: Sequence[CheckRecord]) -> dict[str, object]:
    """The parts of a check run together, so their experiments mostly share one entry of `runs`."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for check in checks:
        if not check.reused_from and check.outcome != "error":
            found[experiment_name(check.key)][check.trace or ""].append(f"{check.answers}:{check.key.lock}")
    distinct: dict[tuple[tuple[str, str], ...], int] = {}
    experiments = {
        name: distinct.setdefault(
            tuple((trace, " ".join(each)) for trace, each in runs.items()), len(distinct)
        )
        for name, runs in found.items()
    }
    return {"experiments": experiments, "runs": list(map(dict, distinct))}


def _write(path: Path, members: Mapping[str, object]) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            archive.writestr(zipfile.ZipInfo(f"{name}.xz"), lzma.compress(data, preset=2))
    write_atomic(path, buffer.getvalue())
    with path.open("rb") as file:  # the loose files are removed next, so this must outlast a power cut
        os.fsync(file.fileno())

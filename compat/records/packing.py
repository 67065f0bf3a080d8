"""Moves old records into packs, and keeps as files of their own only what is recent or linked from the table."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from compat.files import write_atomic
from compat.records.archive import pack_files
from compat.records.encoding import AnyRecord, lock_of
from compat.records.model import CheckRecord
from compat.records.pack import LOGS_SUFFIX, Pack, verify, write_pack
from compat.records.store import Store

FEWEST_RECORDS = 1000  # that are worth a pack
_FULL_RECORDS = 2000  # reading one record decompresses its whole pack
_FULL_BYTES = 16_000_000
_LARGE = 4  # times as much, where fewer files matter more
_PACKABLE = re.compile(r"(locks|logs|traces)/\w[\w.-]*")  # a record could name any path
_ONE_LINE = re.compile(rb'\{"[ -~]*\n?')


def pack_old_records(store: Store) -> None:
    """Those from before the day of the newest. So shards that start from one folder all write the same pack."""
    newest = max((record.time[:10] for record in store.loose.values()), default="")
    old = {name: record for name, record in store.unpacked.items() if record.time[:10] < newest}
    if len(old) < FEWEST_RECORDS:
        return
    store.mark_as_packed()
    _pack(store, old, store.folder, store.archive.by_file)
    store.mark_as_packed()
    store.refresh()


def copy_as_packs(store: Store, target: Store) -> None:
    """Gives `target` all records of `store` in a few large packs. Those that it has are left as they are."""
    target.mark_as_packed()
    for path in pack_files(store.folder):
        if not (copy := target.folder / "packs" / path.name).exists():
            write_atomic(copy, path.read_bytes())
    target.refresh()
    new = {name: record for name, record in store.unpacked.items() if not target.archive.holder(record)}
    _pack(store, new, target.folder, target.archive.by_file, _LARGE)
    target.mark_as_packed()


def _pack(
    store: Store, loose: Mapping[str, AnyRecord], folder: Path, packed: Iterable[str], scale: int = 1
) -> None:
    by_lock = defaultdict(list)
    for name, record in sorted(loose.items(), key=lambda each: (each[1].time, each[1].id)):
        by_lock[lock_of(record)].append((name, record))
    records: list[tuple[AnyRecord, bytes]] = []
    files: dict[str, bytes] = {}
    taken, size = set(packed), 0
    for number, group in enumerate(by_lock.values(), 1):
        for name, record in group:
            if content := _content(store, f"records/{name}"):
                records.append((record, _on_one_line(content)))
            for path in _files_of(record, own_only=True):
                if path not in taken and path not in files and (found := _content(store, path)) is not None:
                    files[path], size = found, size + len(found)
        is_full = len(records) >= scale * _FULL_RECORDS or size >= scale * _FULL_BYTES
        if records and (number == len(by_lock) or is_full):
            write_pack(folder / "packs", records, files, store.evidence.lock_of)
            # A log goes with each pack that names it, since it is dropped with the pack's other logs.
            taken.update(path for path in files if not path.startswith("logs/"))
            records, files, size = [], {}, 0


def _on_one_line(content: bytes) -> bytes:
    return content.strip() if _ONE_LINE.fullmatch(content) else json.dumps(json.loads(content)).encode()


def _content(store: Store, path: str) -> bytes | None:
    """None for a link too: it could bring any file of this machine into a folder that is to be published."""
    file = os.path.join(store.folder, path)
    with suppress(FileNotFoundError, IsADirectoryError):
        if not os.path.islink(file):
            with open(file, "rb") as opened:
                return opened.read()
    return None


def _files_of(record: AnyRecord, *, own_only: bool = False) -> Iterator[str]:
    """With `own_only`, a reused result's log is left to the run that wrote it."""
    paths = [f"locks/{lock_of(record)}.txt"]
    if isinstance(record, CheckRecord):
        traces = record.trace, record.project and record.project.trace
        paths += [f"traces/{name}.txt" for name in traces if name]
        if record.log and not (own_only and record.reused_from):
            paths.append(record.log)
    return filter(_PACKABLE.fullmatch, paths)


def unpack(store: Store, paths: Iterable[str]) -> set[str]:
    """Gives each of these locks, logs and records a file of its own. Returns those that the folder lacks."""
    missing = {path for path in paths if not os.path.exists(os.path.join(store.folder, path))}
    logs = [path for path in missing if path.startswith("logs/")]
    holders = {path: store.archive.by_file[path] for path in missing if path in store.archive.by_file}
    holders |= store.archive.logs(logs, _has_logs)
    for path in sorted(holders, key=lambda path: (holders[path].name, path)):
        if _PACKABLE.fullmatch(path):
            write_atomic(store.folder / path, holders[path].file(path))
            missing.remove(path)
    wanted = (found[1] for path in missing if (found := re.fullmatch(r"records/([\w-]+)\.json", path)))
    for lock, name in sorted((store.evidence.lock_of(name) or "", name) for name in wanted):
        if line := store.archive.line(name, lock):
            write_atomic(store.folder / "records" / f"{name}.json", line + b"\n")
            missing.remove(f"records/{name}.json")
    return missing


def _has_logs(pack: Pack) -> bool:
    return pack.logs_path.exists()


def remove_packed(store: Store, linked: Collection[str]) -> None:
    """Removes the loose files that a sound pack holds, but for those that the table or an unpacked record needs."""
    if not store.archive.packs:
        return
    store.mark_as_packed()
    needed = {*linked, *(path for record in store.unpacked.values() for path in _files_of(record))}
    copies: dict[Path, list[str]] = defaultdict(list)
    for path in (_loose(store, "locks") | _loose(store, "traces")) - needed:
        if pack := store.archive.by_file.get(path):
            copies[pack.path].append(path)
    for path, pack in store.archive.logs(_loose(store, "logs") - needed, _has_logs).items():
        copies[pack.logs_path].append(path)
    for name in store.loose.keys() - store.unpacked.keys():
        if f"records/{name}" not in needed and (pack := store.archive.holder(store.loose[name])):
            copies[pack.path].append(f"records/{name}")
    for holder, paths in copies.items():
        verify(holder)
        _remove(store, paths)


def drop_logs(store: Store, before: str, linked: Collection[str]) -> None:
    """Removes the logs that only records from before that moment name, unless the table links to them.

    A pack's logs go together, once its newest record is that old.
    """
    checks = [record for record in store.unpacked.values() if isinstance(record, CheckRecord)]
    spare = _loose(store, "logs").difference(linked, (each.log for each in checks if each.time > before))
    spare -= store.archive.logs(spare, lambda pack: pack.day > before[:10]).keys()
    # A log that no record names may be of a run that is about to store its record.
    old = spare.intersection(each.log or "" for each in checks)
    _remove(store, old | store.archive.logs(spare - old, lambda pack: True).keys())
    for path in pack_files(store.folder):
        if path.name.endswith(LOGS_SUFFIX) and Pack(path).day <= before[:10]:
            path.unlink(missing_ok=True)


def _loose(store: Store, folder: str) -> set[str]:
    place = store.folder / folder
    return {f"{folder}/{name}" for name in os.listdir(place)} if place.is_dir() else set()


def _remove(store: Store, paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(store.folder, path))

"""An output folder: records, locks, logs and traces, loose or in packs. Merging two is copying one into the other."""

import json
import os
import shutil
from bisect import insort
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from compat.digest import digest
from compat.errors import InputError
from compat.files import write_atomic
from compat.records.archive import PACKED_MARK, Archive, listed_packs, pack_files, require_packs
from compat.records.encoding import AnyRecord, encode, kind_of, lock_of, not_a_record, parse
from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, StackRecord
from compat.records.pack import Pack, verify

Record = TypeVar("Record", CheckRecord, StackRecord)
# Records come after the files that they name. Packs come twice, since the source may be packed meanwhile.
_FOLDERS = ("packs", "index", "scopes", "locks", "logs", "traces", "records", "packs")


class Store:
    def __init__(self, folder: Path, besides: "Store | None" = None) -> None:
        """For a folder that is only to be merged into `besides`, what that has already is not read again."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a folder for the results.")
        self.folder = folder
        self.archive = Archive()
        self.evidence = Evidence(self.archive)
        self.stacks: dict[str, list[StackRecord]] = defaultdict(list)  # by stack id, oldest first
        self.loose: dict[str, AnyRecord] = {}  # by file name
        self.unpacked: dict[str, AnyRecord] = {}  # those of them that no pack holds
        # The newest time and code of each user's check, by matrix and check.
        self._commands: dict[tuple[str | None, str], tuple[str, str]] = {}
        self._stack_ids: set[str] = set()
        self._unread = {path.name for path in pack_files(besides.folder)} if besides else set()
        require_packs(folder, self._unread)
        self.refresh()
        for path in self._pack_files() if besides else ():
            verify(path)

    @property
    def is_empty(self) -> bool:
        return not any(self.stacks.values()) and not pack_files(self.folder)

    def _pack_files(self) -> list[Path]:
        return [path for path in pack_files(self.folder) if path.name not in self._unread]

    def refresh(self) -> None:
        """Takes in what other runs have stored or packed meanwhile."""
        folder = str(self.folder / "records")
        names = os.listdir(folder) if os.path.isdir(folder) else []
        for name in sorted(set(names) - self.loose.keys() - {PACKED_MARK}):
            if name[0] != "." and name.endswith(".json") and (record := _read(os.path.join(folder, name))):
                self._take(name, record)
        # Listed last: a record is removed only once its pack exists.
        for index in self.archive.open_new(self._pack_files()):
            self.evidence.add_pack(index.locks, index.ties)
            for stack in index.stacks:
                self._take_stack(stack)
        self.unpacked = {name: each for name, each in self.unpacked.items() if not self.archive.holder(each)}

    def _take(self, name: str, record: AnyRecord) -> None:
        self.loose[name] = self.unpacked[name] = record
        if isinstance(record, CheckRecord):
            self.evidence.add(record)
        else:
            self._take_stack(record)

    def _take_stack(self, record: StackRecord) -> None:
        if record.id in self._stack_ids:
            return
        self._stack_ids.add(record.id)
        insort(self.stacks[record.stack], record, key=lambda record: (record.time, record.id))
        for slot in record.slots:
            if slot.is_own:
                name, seen = (record.matrix, slot.check), (record.time, slot.code)
                self._commands[name] = max(seen, self._commands.get(name, seen))

    def seals(self) -> dict[str, str]:
        """For each lock whose records are all packed, text that changes whenever what is known of it does."""
        unsealed = {"", *map(lock_of, self.unpacked.values())}
        ties = self.evidence.ties_by_lock()
        return {
            lock: " ".join(sorted([*(pack.name for pack in packs), *ties.get(lock, ())]))
            for lock, packs in self.archive.by_lock.items()
            if lock not in unsealed
        }

    def add(self, draft: Record) -> Record:
        """Gives the record its id, and stores it."""
        record = replace(draft, id=f"{kind_of(draft)}-{digest(asdict(draft))}")
        write_atomic(self.folder / "records" / f"{record.id}.json", encode(record) + "\n")
        self._take(f"{record.id}.json", record)
        return record

    def add_if_new(self, draft: StackRecord) -> StackRecord:
        """An unchanged rerun leaves the folder as it was."""
        same_row = [r for r in self.stacks[draft.stack] if r.conditions == draft.conditions]
        if same_row and replace(same_row[-1], id=draft.id, time=draft.time, retest_of=None) == draft:
            # The newest record says which command of a user's check is current, so going back to one is news.
            own = (slot for slot in draft.slots if slot.is_own)
            if all(self._commands[draft.matrix, slot.check][1] == slot.code for slot in own):
                return same_row[-1]
        return self.add(draft)

    def add_file(self, path: str, text: str) -> str:
        """For files named by their content. One that was damaged since is restored."""
        file, content = self.folder / path, text.encode(errors="replace")
        if not file.is_file() or file.read_bytes() != content:
            write_atomic(file, content)
        return path

    def mark_as_packed(self) -> None:
        """List the packs of records. A compat from before packs stops at this file's format, and says to upgrade."""
        names = {*(listed_packs(self.folder) or ()), *(p.name for p in pack_files(self.folder, logs=False))}
        mark = {"format": 2, "kind": "packed", "packs": sorted(names)}
        self.add_file(f"records/{PACKED_MARK}", json.dumps(mark, indent=0) + "\n")

    def add_trace(self, probes: tuple[str, ...]) -> str:
        name = digest(probes)
        self.add_file(f"traces/{name}.txt", "\n".join(probes))
        return name

    def trace(self, name: str) -> tuple[str, ...] | None:
        probes = tuple((self.text(f"traces/{name}.txt") or "").splitlines())
        return probes if digest(probes) == name else None

    def text(self, path: str) -> str | None:
        """Of a lock or a trace, loose or packed. None if the folder lacks it."""
        with suppress(OSError, ValueError):
            return (self.folder / path).read_text()
        pack = self.archive.by_file.get(path)
        if not pack:  # another run may have packed it since this one last looked
            packs = (Pack(each) for each in pack_files(self.folder, logs=False))
            pack = next(
                (p for p in packs if p.name not in self.archive.packs and path in p.index().files), None
            )
        if pack:
            return pack.file(path).decode(errors="replace").replace("\r\n", "\n")
        return None

    def merge(self, other: "Store") -> None:
        if pack_files(other.folder):
            self.mark_as_packed()
        packed = {name for name, record in other.loose.items() if self.archive.holder(record)}
        for name in _FOLDERS:
            for source in (other.folder / name).glob("[!.]*"):
                target = self.folder / name / source.name
                # A link could bring any file of this machine into a folder that is to be published.
                if source.name in packed or target.exists() or source.is_symlink() or not source.is_file():
                    continue
                target.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # it has just been packed
                    Path(shutil.copy(source, target.with_name(f".{os.urandom(8).hex()}.tmp"))).replace(target)
        if pack_files(self.folder):
            self.mark_as_packed()
        self.refresh()


def _read(path: str) -> AnyRecord | None:
    """None if another run has just packed it."""
    try:
        with open(path, "rb") as file:
            return parse(file.read(), path)
    except FileNotFoundError:
        return None
    except IsADirectoryError as error:
        raise not_a_record(path, error.strerror) from None

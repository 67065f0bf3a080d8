"""An output folder: records, locks, logs and traces, loose or in packs. Merging two is copying one into the other."""

import os
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from compat.digest import digest
from compat.errors import InputError
from compat.files import write_atomic
from compat.records.archive import PACK_LIST, Archive, pack_files, require_packs
from compat.records.encoding import AnyRecord, encode, kind_of, lock_of, parse
from compat.records.evidence import Evidence
from compat.records.model import CheckRecord, Key, StackRecord
from compat.records.pack import LOGS_SUFFIX, Pack, verify

Record = TypeVar("Record", CheckRecord, StackRecord)
# Records come after the files that they name. Packs come twice, since the source may be packed meanwhile.
_MERGED = ("packs", "index", "scopes", "locks", "logs", "traces", "records", "packs")
_RECENT_LOCKS = 5  # of each stack


class Store:
    def __init__(self, folder: Path, merging_into: "Store | None" = None) -> None:
        """Open a folder. If it is only to be merged into another, the packs that both have are not read again."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a folder for the results.")
        self.folder = folder
        self.archive = Archive()
        self.evidence = Evidence(self.archive)
        self.stacks: dict[str, list[StackRecord]] = defaultdict(list)  # by stack id, oldest first
        self.loose: dict[str, AnyRecord] = {}  # the records in files of their own, by path
        self.unpacked: dict[str, AnyRecord] = {}  # those of them that no pack holds
        # When each of the user's checks was last asked for, and its `Slot.code` then, by matrix and check.
        self.own_commands: dict[tuple[str | None, str], tuple[str, str]] = {}
        self._stack_ids: set[str] = set()
        self._unread = {path.name for path in pack_files(merging_into.folder)} if merging_into else set()
        require_packs(folder, self._unread)
        if merging_into:
            for path in self._new_packs():
                verify(path)
        self.refresh()

    @property
    def is_empty(self) -> bool:
        return not any(self.stacks.values()) and not pack_files(self.folder)

    def _new_packs(self) -> list[Path]:
        known = self._unread.union(self.archive.packs)
        return [path for path in pack_files(self.folder) if path.name not in known]

    def files(self, subfolder: str) -> set[str]:
        """List the loose files in "records", "logs" or another subfolder, by their paths in the output folder."""
        place = self.folder / subfolder
        names = os.listdir(place) if place.is_dir() else []
        return {f"{subfolder}/{name}" for name in names if not name.startswith(".")}

    def refresh(self) -> None:
        """Take in what other runs have stored or packed meanwhile."""
        for path in sorted(self.files("records") - self.loose.keys() - {PACK_LIST}):
            with suppress(FileNotFoundError, IsADirectoryError):  # another run may have just packed it
                if path.endswith(".json"):
                    self._take(path, parse((self.folder / path).read_bytes(), self.folder / path))
        # Packs are listed last, since a record's file is removed only once its pack exists.
        for pack in (Pack(file) for file in self._new_packs() if not file.name.endswith(LOGS_SUFFIX)):
            self.evidence.add_pack(pack)
            for stack in pack.stacks:
                self._take_stack(stack)
        self.unpacked = {path: each for path, each in self.unpacked.items() if not self.archive.holder(each)}

    def _take(self, path: str, record: AnyRecord) -> None:
        self.loose[path] = self.unpacked[path] = record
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
                self.own_commands[name] = max(seen, self.own_commands.get(name, seen))

    def recent_checks(self) -> list[CheckRecord]:
        """Return the real runs that are loose, or behind the results on a stack's latest locks, oldest first.

        A run looks among these for results to reuse, so that it need not read a whole history. Some may be superseded.
        """
        locks = set(map(lock_of, self.loose.values()))
        for records in self.stacks.values():
            newest_first = dict.fromkeys(record.lock for record in reversed(records) if record.lock)
            locks.update(list(newest_first)[:_RECENT_LOCKS])
        in_packs_order = [lock for lock in dict.fromkeys([*self.archive.by_lock, *locks]) if lock in locks]
        origins = (
            self.evidence.origin(each) for lock in in_packs_order for each in self.evidence.on_lock(lock)
        )
        return sorted({run.id: run for run in origins if run}.values(), key=lambda run: (run.time, run.id))

    def keys_like(self, key: Key) -> Iterator[Key]:
        """Yield the key as it is on each lock for which a run asked for it, the latest first."""
        asking = [each for records in self.stacks.values() for each in records if key.slot in each.slots]
        for record in sorted(asking, key=lambda record: record.time, reverse=True):
            if record.lock and record.key(key.slot) == replace(key, lock=record.lock):
                yield record.key(key.slot)

    def add(self, draft: Record) -> Record:
        """Give the record its id, and store it."""
        record = replace(draft, id=f"{kind_of(draft)}-{digest(asdict(draft))}")
        write_atomic(self.folder / "records" / f"{record.id}.json", encode(record) + "\n")
        self._take(f"records/{record.id}.json", record)
        return record

    def add_if_new(self, draft: StackRecord) -> StackRecord:
        """Store the record unless its row's last one says the same, so that an unchanged rerun writes nothing."""
        same_row = [r for r in self.stacks[draft.stack] if r.conditions == draft.conditions]
        if same_row and replace(same_row[-1], id=draft.id, time=draft.time, retest_of=None) == draft:
            # The newest record says which command of a user's check is current, so going back to one is news.
            own = (slot for slot in draft.slots if slot.is_own)
            if all(self.own_commands[draft.matrix, slot.check][1] == slot.code for slot in own):
                return same_row[-1]
        return self.add(draft)

    def add_file(self, path: str, text: str) -> str:
        """Store a file that is named by its content, or restore it if it was damaged. Return its path."""
        file, content = self.folder / path, text.encode(errors="replace")
        if not file.is_file() or file.read_bytes() != content:
            write_atomic(file, content)
        return path

    def add_trace(self, probes: tuple[str, ...]) -> str:
        name = digest(probes)
        self.add_file(f"traces/{name}.txt", "\n".join(probes))
        return name

    def trace(self, name: str) -> tuple[str, ...] | None:
        probes = tuple((self.text(f"traces/{name}.txt") or "").splitlines())
        return probes if digest(probes) == name else None

    def text(self, path: str) -> str | None:
        """Return a lock, trace or log, loose or packed, or None if the folder lacks it."""
        with suppress(OSError, ValueError):
            return (self.folder / path).read_text()
        pack = self.archive.find(path)
        if not pack:  # another run may have packed it since this one last looked
            packs = (Pack(file) for file in self._new_packs() if not file.name.endswith(LOGS_SUFFIX))
            pack = next((each for each in packs if path in each.files), None)
        return pack.read(path).decode(errors="replace").replace("\r\n", "\n") if pack else None

    def own_file(self, path: str) -> bytes | None:
        """Return a loose file, unless it is a link, which could bring any file of this machine into a public folder."""
        file = self.folder / path
        with suppress(FileNotFoundError):  # it may have just been packed
            if file.is_file() and not file.is_symlink():
                return file.read_bytes()
        return None

    def merge(self, other: "Store") -> None:
        packed = {path for path, record in other.loose.items() if self.archive.holder(record)}
        for subfolder in _MERGED:
            for path in other.files(subfolder) - self.files(subfolder) - packed:
                if (content := other.own_file(path)) is not None:
                    write_atomic(self.folder / path, content)
        self.refresh()

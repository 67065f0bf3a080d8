"""Finds things among the packs of a folder, and notices a pack that is lost or damaged."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from compat.errors import InputError
from compat.files import write_atomic
from compat.records.encoding import AnyRecord, lock_of
from compat.records.pack import LOGS_SUFFIX, Pack, verify

# Lists every pack of records that the folder has held, so that a lost one is noticed.
PACK_LIST = "records/packed.json"


class Archive:
    """The open packs of a folder. They may overlap."""

    def __init__(self) -> None:
        self.packs: dict[str, Pack] = {}  # by file name, in the order in which they were opened
        self.by_lock: dict[str, list[Pack]] = {}  # the packs with records on each lock
        self.by_file: dict[str, Pack] = {}  # a pack for the path of each lock and trace

    def add(self, pack: Pack) -> None:
        self.packs = self.packs | {pack.path.name: pack}  # a new dict, as another thread may be searching
        for lock in pack.locks:
            self.by_lock.setdefault(lock, []).append(pack)
        self.by_file |= dict.fromkeys(pack.files, pack)

    def holder(self, record: AnyRecord) -> Pack | None:
        """Return a pack that holds the record. Unlike `find`, this is quick when there is none."""
        packs = self.by_lock.get(lock_of(record), ())
        return next((pack for pack in packs if pack.lock_of(record.id) is not None), None)

    def find(self, path: str) -> Pack | None:
        """Return a pack from which the record, lock, trace or log at this path can be read."""
        newest_first = reversed(self.packs.values())
        if path.startswith("logs/"):
            return next(
                (pack for pack in newest_first if path in pack.logs and pack.logs_path.exists()), None
            )
        if path.startswith("records/"):
            record_id = Path(path).stem
            return next((pack for pack in newest_first if pack.lock_of(record_id) is not None), None)
        return self.by_file.get(path)


def pack_files(folder: Path, *, logs: bool = True) -> list[Path]:
    """List the folder's packs, oldest first."""
    paths = sorted((folder / "packs").glob("[!.]*.zip"), key=lambda path: path.name)
    return [path for path in paths if logs or not path.name.endswith(LOGS_SUFFIX)]


def _listed(folder: Path) -> set[str] | None:
    """Read the folder's list of packs. Return None if the file is there and has no list, as after a conflict in git."""
    try:
        return {Path(name).name for name in json.loads((folder / PACK_LIST).read_bytes())["packs"]}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except (ValueError, KeyError, TypeError):
        return None


def list_packs(folder: Path) -> None:
    """Add the folder's packs to its list."""
    listed = _listed(folder) or set()
    if new := {path.name for path in pack_files(folder, logs=False)} - listed:
        document = {"format": 2, "packs": sorted(listed | new)}
        write_atomic(folder / PACK_LIST, json.dumps(document, indent=0) + "\n")


def require_packs(folder: Path, elsewhere: Collection[str]) -> None:
    """Raise InputError if a pack is missing, unless it is among those that the caller has `elsewhere`."""
    listed = _listed(folder)
    present = {*elsewhere, *(path.name for path in pack_files(folder, logs=False))}
    if listed is None:
        listed = present or {"*.zip"}
    if missing := sorted(listed - present):
        more = f" and {len(missing) - 1} more packs are" if missing[1:] else " is"
        raise InputError(
            f"{folder / 'packs' / missing[0]}{more} missing, as when .gitignore has *.zip. Merge in a whole copy "
            f"of the folder with `compat table COPY --out {folder}`. To go on without that history, remove "
            f"{folder / PACK_LIST}."
        )


def mend_packs(folder: Path, sources: Sequence[Path]) -> None:
    """Replace the folder's damaged and missing packs by sound copies. Raise InputError for damage that stays."""
    offered = {path.name for source in sources for path in pack_files(source)}
    listed = _listed(folder)
    lost = offered if listed is None else offered & listed
    for name in sorted(lost.union(path.name for path in pack_files(folder))):
        own, *copies = (place / "packs" / name for place in (folder, *sources))
        if not _is_sound(own):
            if sound := next((copy for copy in copies if not copy.is_symlink() and _is_sound(copy)), None):
                write_atomic(own, sound.read_bytes())
            verify(own)


def _is_sound(path: Path) -> bool:
    try:
        verify(path)
    except InputError:
        return False
    return True

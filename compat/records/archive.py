"""The packs of a folder, taken together. They may overlap, and each is opened only as far as a question needs."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from compat.errors import InputError
from compat.files import write_atomic
from compat.records.encoding import AnyRecord, lock_of
from compat.records.model import Key
from compat.records.pack import LOGS_SUFFIX, Pack, PackIndex, Runs, experiment_name, verify

# In records/ wherever there is a pack. It lists them, so that a lost one is noticed.
PACKED_MARK = "packed.json"


def pack_files(folder: Path, *, logs: bool = True) -> list[Path]:
    paths = sorted((folder / "packs").glob("[!.]*.zip"), key=lambda path: path.name)
    return [path for path in paths if logs or not path.name.endswith(LOGS_SUFFIX)]


def listed_packs(folder: Path) -> set[str] | None:
    """Name the packs of records that the folder has ever held. None if it was packed before they were listed."""
    mark = folder / "records" / PACKED_MARK
    try:
        names = json.loads(mark.read_bytes()).get("packs")
        return None if names is None else {Path(name).name for name in names}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except (ValueError, AttributeError, TypeError):  # as after a conflict in git
        return None


def require_packs(folder: Path, elsewhere: Collection[str] = ()) -> None:
    """Raise InputError if a pack is missing, unless it is among those that the caller has `elsewhere`."""
    listed = listed_packs(folder)
    present = {*elsewhere, *(path.name for path in pack_files(folder, logs=False))}
    missing = sorted(listed - present) if listed is not None else [] if present else ["*.zip"]
    if missing:
        more = f" and {len(missing) - 1} more packs are" if missing[1:] else " is"
        raise InputError(
            f"{folder / 'packs' / missing[0]}{more} missing, as when .gitignore has *.zip. Merge in a whole copy "
            f"of the folder with `compat table COPY --out {folder}`. To go on without that history, remove "
            f"{folder / 'records' / PACKED_MARK}."
        )


def mend_packs(folder: Path, sources: Sequence[Path]) -> None:
    """Replace the folder's damaged and missing packs by sound copies. Raise InputError for damage that stays."""
    copies = defaultdict(list)
    for path in (path for source in sources for path in pack_files(source) if not path.is_symlink()):
        copies[path.name].append(path)
    listed = listed_packs(folder)
    lost = copies.keys() if listed is None else listed & copies.keys()
    for name in sorted({*lost, *(path.name for path in pack_files(folder))}):
        own = folder / "packs" / name
        sound = next(filter(_is_sound, (own, *copies[name])), None)
        if sound is None:
            verify(own if own.exists() else copies[name][0])
        elif sound != own:
            write_atomic(own, sound.read_bytes())


def _is_sound(path: Path) -> bool:
    try:
        verify(path)
    except InputError:
        return False
    return True


class Archive:
    def __init__(self) -> None:
        self.packs: dict[str, Pack] = {}  # by name, oldest first
        self.by_lock: dict[str, list[Pack]] = {}
        self.by_file: dict[str, Pack] = {}  # locks and traces
        self._runs: dict[str, dict[str, list[str]]] = {}

    def open_new(self, paths: Iterable[Path]) -> Iterator[PackIndex]:
        for path in paths:
            if path.stem in self.packs or path.name.endswith(LOGS_SUFFIX):
                continue
            pack = Pack(path)
            index = pack.index()
            self.packs[pack.name] = pack
            for lock in index.locks:
                self.by_lock.setdefault(lock, []).append(pack)
            self.by_file |= dict.fromkeys(index.files, pack)
            self._runs = {}
            yield index

    def holder(self, record: AnyRecord) -> Pack | None:
        lock = lock_of(record)
        return next((pack for pack in self.by_lock.get(lock, ()) if record.id in pack.ids(lock)), None)

    def lock_of(self, record_id: str) -> str | None:
        return next(filter(None, (pack.lock_of(record_id) for pack in self._newest_first())), None)

    def line(self, record_id: str, lock: str) -> bytes | None:
        return next(filter(None, (p.lines(lock).get(record_id) for p in self.by_lock.get(lock, ()))), None)

    def logs(self, paths: Collection[str], among: Callable[[Pack], bool]) -> dict[str, Pack]:
        """For each of these logs, the newest pack that lists it."""
        found: dict[str, Pack] = {}
        wanted = set(paths)
        for pack in filter(among, self._newest_first()):
            if not wanted:
                break
            here = wanted.intersection(pack.log_paths())
            found |= dict.fromkeys(here, pack)
            wanted -= here
        return found

    def traces(self, key: Key) -> list[str]:
        """Those that the experiment of `key` has left, on any lock."""
        return list(filter(None, self._by_trace(key)))

    def locks_that_met(self, key: Key, trace: str, answers: str) -> list[str]:
        """On which the experiment left this trace, and met these answers."""
        runs = " ".join(self._by_trace(key).get(trace, ()))
        return re.findall(rf"{answers}:(\S+)", runs) if answers in runs else []

    def locks_that_ran(self, key: Key) -> Iterator[str]:
        """The experiment, with the latest packs first."""
        for runs in self._runs_of(experiment_name(key)):
            yield from (run.partition(":")[2] for each in runs.values() for run in reversed(each.split()))

    def _by_trace(self, key: Key) -> dict[str, list[str]]:
        name = experiment_name(key)
        if name not in self._runs:
            merged = defaultdict(list)
            for runs in self._runs_of(name):
                for trace, each in runs.items():
                    merged[trace].append(each)
            self._runs[name] = merged
        return self._runs[name]

    def _runs_of(self, experiment: str) -> Iterator[Runs]:
        return (pack.runs.get(experiment, {}) for pack in self._newest_first())

    def _newest_first(self) -> list[Pack]:
        return [self.packs[name] for name in sorted(self.packs, reverse=True)]

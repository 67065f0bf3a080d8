"""What each wheel provides. With that, a trace can be answered for a lock whose environment was never built."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from compat.digest import digest
from compat.environments.sealed import read_sealed, write_sealed
from compat.harness import probes
from compat.locking.lockfile import Lock, Pin


def wheel_id(pin: Pin, lock: Lock) -> str:
    origin = [pin.source, pin.content] if pin.source else []
    return f"{pin.name}-{digest([pin.version, pin.hashes, lock.python, *origin], 12)}"


@dataclass(frozen=True)
class Manifest:
    answers: tuple[str, ...]  # the probes that it has a part in
    source_folders: tuple[str, ...]
    size: int


@dataclass(frozen=True)
class Contents:
    """A lock's environment, as far as a trace can ask about it."""

    interpreter: str
    holders: Mapping[str, list[str]]  # for each probe, the wheels behind its answer
    # Every part of every check asks about each trace on record, several times.
    _answered: dict[tuple[str, ...], str] = field(default_factory=dict, compare=False, repr=False)

    def answers(self, trace: Iterable[str]) -> str:
        """Digest the wheels that each probe of the trace meets, so that environments can be compared."""
        if (asked := tuple(trace)) not in self._answered:
            met = [(probe, self.holders[probe]) for probe in asked if probe in self.holders]
            self._answered[asked] = digest([self.interpreter, met])
        return self._answered[asked]

    def packages(self, trace: Iterable[str]) -> tuple[str, ...]:
        """Name the packages whose files or metadata were read. Merely listing what is installed uses none."""
        wheels = (wheel for probe in trace if probe != probes.ALL for wheel in self.holders.get(probe, ()))
        return tuple(sorted({wheel.rpartition("-")[0] for wheel in wheels if wheel}))


class Manifests:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, Manifest] = {}
        self._in_use = WeakValueDictionary[tuple[str, str], Contents]()  # the checks of a stack share one

    def get(self, wheel: str) -> Manifest | None:
        if wheel not in self._known:
            if (described := read_sealed(self._folder / f"{wheel}.json")) is None:
                return None
            self._known[wheel] = _manifest(described)
        return self._known[wheel]

    def add(self, wheel: str, described: Mapping[str, Any]) -> Manifest:
        """Store what `harness.inventory.describe` says of a wheel."""
        write_sealed(self._folder / f"{wheel}.json", described)
        return self._known.setdefault(wheel, _manifest(described))

    def contents(self, lock: Lock, interpreter: str) -> Contents | None:
        """Describe a lock's environment, or return None while some wheel of the lock has never been installed here."""
        if found := self._in_use.get((lock.name, interpreter)):
            return found
        wheels = [wheel_id(pin, lock) for pin in lock.pins.values()]
        if not all(map(self.get, wheels)):
            return None
        holders = defaultdict(list)
        for wheel in wheels:
            for probe in (*self._known[wheel].answers, probes.ALL):
                holders[probe].append("" if probe.startswith(probes.PRESENT) else wheel)
        return self._in_use.setdefault((lock.name, interpreter), Contents(interpreter, dict(holders)))


def _manifest(described: Mapping[str, Any]) -> Manifest:
    folders = tuple(described["source_folders"])
    packages = (probes.PRESENT + folder for folder in folders if "/" not in folder)
    return Manifest((*described["answers"], *packages), folders, described["size"])

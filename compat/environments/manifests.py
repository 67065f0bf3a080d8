"""What each wheel provides. With that, a trace can be answered for a lock whose environment was never built."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compat.digest import digest
from compat.files import write_atomic
from compat.harness import probes
from compat.locking.lockfile import Lock, Pin


def wheel_id(pin: Pin, lock: Lock) -> str:
    return f"{pin.name}-{digest([pin.version, pin.hashes, lock.python], 12)}"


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

    def answers(self, trace: Iterable[str]) -> str:
        """Equal for two environments only if each probe of the trace meets the same wheels in both."""
        return digest(
            [self.interpreter, [(probe, self.holders[probe]) for probe in trace if probe in self.holders]]
        )

    def agrees(self, other: "Contents", trace: Collection[str]) -> bool:
        return self.answers(trace) == other.answers(trace)


class Manifests:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, Manifest] = {}

    def get(self, wheel: str) -> Manifest | None:
        if wheel not in self._known:
            try:
                self._known[wheel] = _manifest(json.loads((self._folder / f"{wheel}.json").read_bytes()))
            except (OSError, ValueError, KeyError):
                return None
        return self._known[wheel]

    def add(self, wheel: str, described: Mapping[str, Any]) -> Manifest:
        """`described` is from `harness.inventory.describe`."""
        write_atomic(self._folder / f"{wheel}.json", json.dumps(described))
        return self._known.setdefault(wheel, _manifest(described))

    def contents(self, lock: Lock, interpreter: str) -> Contents | None:
        """None while some wheel of the lock has never been installed here."""
        holders = defaultdict(list)
        for pin in lock.pins.values():
            manifest = self.get(wheel := wheel_id(pin, lock))
            if manifest is None:
                return None
            for probe in (*manifest.answers, probes.ALL):
                holders[probe].append("" if probe.startswith(probes.PRESENT) else wheel)
        return Contents(interpreter, dict(holders))


def _manifest(described: Mapping[str, Any]) -> Manifest:
    folders = tuple(described["source_folders"])
    packages = (probes.PRESENT + folder for folder in folders if "/" not in folder)
    return Manifest((*described["answers"], *packages), folders, described["size"])

"""What one run knows about the soundness of its venvs."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compat.environments import integrity
from compat.environments.eviction import READY
from compat.environments.sealed import read_sealed
from compat.harness.write_guard import unshare
from compat.locking.lockfile import Lock

_CONDEMNED = "compat-damaged"  # says what was wrong, to the jobs of any run that still hold the venv


class Health:
    """Safe to call from several threads."""

    def __init__(self, on_damage: Callable[[], None]) -> None:
        self._on_damage = on_damage
        self._guard = threading.Lock()
        self._open: list[tuple[str, Path]] = []  # each with its lock's name
        self._sound: set[Path] = set()  # venvs and folders of bytecode, since the last damage anywhere
        self._suspects: set[str] = set()  # locks whose venv was found damaged after a job
        self._changed: set[str] = set()  # the files that were changed there

    @contextmanager
    def watching(self, venv: Path, lock: Lock) -> Iterator[None]:
        with self._guard:
            self._open.append((lock.name, venv))
        try:
            yield
        finally:
            with self._guard:
                self._open.remove((lock.name, venv))

    def built(self, venv: Path) -> None:
        self._sound.add(venv)

    def is_sound(self, venv: Path) -> bool:
        """Looks once in a run, and again after any damage, since venvs share their files."""
        if (venv in self._sound and not (venv / _CONDEMNED).exists()) or not self._inspect(venv):
            self._sound.add(venv)
            return True
        return False

    def verify(self, lock: Lock, venv: Path | None) -> str | None:
        """Without `venv`, of all that are open for this lock."""
        with self._guard:
            venvs = [venv] if venv else [path for name, path in self._open if name == lock.name]
        damage = next(filter(None, map(self._inspect, dict.fromkeys(venvs))), None)
        if damage:
            self._suspects.add(lock.name)
        return damage

    def is_suspect(self, lock: Lock) -> bool:
        return lock.name in self._suspects

    def isolate(self, venv: Path) -> None:
        """Gives it copies of the files that were changed, in case a check changes them again without Python."""
        with self._guard:
            paths = list(self._changed)
        for path in paths:
            with suppress(FileNotFoundError):
                unshare(str(venv / path))

    def clean_bytecode(self, shared: Path, folders: Iterable[str]) -> None:
        """Removes edited files from one wheel's bytecode, before a new venv links to it."""
        if shared not in self._sound:
            for folder in folders:
                for name in integrity.edited_bytecode(f"{shared}/{folder}"):
                    (shared / folder / name).unlink(missing_ok=True)
            self._sound.add(shared)

    def _inspect(self, venv: Path) -> str | None:
        damage = self._describe_damage(venv)
        if damage:
            self._sound.clear()
            self._on_damage()
        return damage

    def _describe_damage(self, venv: Path) -> str | None:
        with suppress(OSError):
            return (venv / _CONDEMNED).read_text(errors="replace") or "its files were damaged"
        marker = read_sealed(venv / READY)
        if marker is None:
            return "the venv's marker is missing or damaged"
        damage = integrity.damage_since_snapshot(venv, marker["snapshot"])
        if not damage:
            return None
        others = len([each for each in damage[1:] if "__pycache__" not in each.path])
        said = str(damage[0]) + (f", and {others} more damaged" if others else "")
        with suppress(OSError):
            (venv / _CONDEMNED).write_text(said, errors="replace")
        with self._guard:
            self._changed |= {d.path for d in damage if d.how == "changed" and "__pycache__" not in d.path}
        for each in damage:
            _remove_bytecode(venv / each.path)
        return said


def _remove_bytecode(path: Path) -> None:
    """Of a damaged file, or the file itself if it is bytecode. Other venvs share it."""
    beside = path.parent if path.parent.name == "__pycache__" else path.parent / "__pycache__"
    with suppress(OSError):
        for name in os.listdir(beside):
            if name.partition(".")[0] == path.name.partition(".")[0]:
                os.unlink(beside / name)

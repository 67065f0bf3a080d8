"""A fetched folder: its list of contents, and the locks and wheels that a run takes from it."""

import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from compat.digest import file_sha256
from compat.environments.manifests import wheel_id
from compat.errors import InputError, MachineError
from compat.files import write_atomic
from compat.locking.lockfile import Lock, Pin
from compat.locking.resolvers import Unresolvable
from compat.locking.wheelhouse import Wheel
from compat.planning.matrix import Matrix
from compat.planning.stack import Stack
from compat.records import migrate

FORMAT = 1
CONTENTS = "contents.json"
PLAN = "plan.json"
MATRIX_FOLDER = "matrix"  # stands for the matrix file's folder
MODELS = "models"
_MOST_NAMED = 20


@dataclass(frozen=True)
class BundleIndex:
    """Paths are relative to the folder."""

    matrix: Matrix  # without its sources, which may hold credentials
    origin: str  # where the matrix file was
    locks: dict[str, str]  # by stack id
    refusals: dict[str, str]  # the resolver's reason, by stack id
    wheels: dict[str, str]  # by wheel id; by LOCK/NAME too if it was built, perhaps for that lock's torch
    files: dict[str, str]  # the sha256 of each

    def write(self, folder: Path) -> None:
        fields = msgspec.to_builtins(self, enc_hook=str)
        write_atomic(folder / CONTENTS, json.dumps({"format": FORMAT, **fields}, indent=1))


class Bundle:
    """Opening one checks every file in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._fix = f"Copy it again, or run: compat fetch MATRIX --to {folder}"
        try:
            fields = json.loads((folder / CONTENTS).read_bytes())
            if fields["format"] > FORMAT:
                raise InputError(
                    f"{folder / CONTENTS}: format {fields['format']} is from a newer compat. Upgrade compat."
                )
            migrate.fetched_folder(fields, folder / PLAN)
            self._contents = msgspec.convert(
                fields, BundleIndex, strict=False, dec_hook=lambda _, path: Path(path)
            )
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder / CONTENTS} is missing or altered. {self._fix}") from None
        with ThreadPoolExecutor(4) as threads:
            faults = list(filter(None, threads.map(self._fault, self._contents.files)))
        if faults:
            if len(faults) > _MOST_NAMED:
                faults[_MOST_NAMED:] = [f"and {len(faults) - _MOST_NAMED} more"]
            listed = "".join(f"\n  {line}" for line in faults)
            raise InputError(f"{folder} is not as it was fetched:{listed}\n{self._fix}")

    def _fault(self, name: str) -> str | None:
        try:
            is_whole = file_sha256(self.folder / name) == self._contents.files[name]
        except OSError:
            return f"{name} is missing"
        return None if is_whole else f"{name} is altered"

    def matrix(self, given: Matrix | None) -> Matrix:
        """Return the matrix to run. One that the user gives decides how the stacks are checked, and not which."""
        fetched = self._contents.matrix
        if given is None:
            origin = self.folder / self._contents.origin
            # Beside the matrix file, users' own checks find the files that they did not declare too.
            is_needed = any(check.inputs is None for check in fetched.check) and origin.is_file()
            return replace(fetched, path=origin if is_needed else self.folder / MATRIX_FOLDER / origin.name)
        for name in ("axes", "exclude", "include", "extra", "as_of", "checks", "strategy", "base", "project"):
            if getattr(given, name) != getattr(fetched, name):
                key = name.replace("_", "-")
                raise InputError(
                    f"{given.path}: {key} has changed since {self.folder.name} was fetched. Fetch it again."
                )
        return replace(given, sources=fetched.sources, workload=fetched.workload, named=fetched.named)

    def lock(self, stack: Stack, for_checks: Iterable[str] = (), constraints: Iterable[str] = ()) -> Lock:
        name = stack.id
        if name in self._contents.refusals:
            raise Unresolvable(self._contents.refusals[name])
        if name not in self._contents.locks or tuple(constraints):
            raise MachineError("this stack was not fetched, and locking it needs the network.")
        return Lock((self.folder / self._contents.locks[name]).read_text())

    def wheels(
        self, lock: Lock, announce: Callable[[int, int], None], pins: Iterable[Pin] | None = None
    ) -> list[Wheel]:
        pins, known = list(lock.pins.values() if pins is None else pins), self._contents.wheels
        try:
            names = [known.get(f"{lock.name}/{pin.name}") or known[wheel_id(pin, lock)] for pin in pins]
        except KeyError:
            raise MachineError("this lock's wheels were not fetched.") from None
        files = self._contents.files
        return [Wheel(pin, self.folder / name, files[name]) for pin, name in zip(pins, names, strict=True)]

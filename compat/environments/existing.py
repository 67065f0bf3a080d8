"""An environment that compat did not build. Its installed versions stand as its lock."""

import json
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from compat import processes
from compat.environments.base import Environment, Interpreter, inherited_variables
from compat.errors import InputError
from compat.locking.lockfile import Lock, Pin
from compat.planning.stack import Stack


@dataclass(frozen=True)
class ExistingRunner:
    found: Environment
    lock: Lock
    name: Literal["existing"] = "existing"

    @classmethod
    def of(cls, environment: Environment, inventory: Mapping[str, Any]) -> "ExistingRunner":
        """Make the lock from what `compat_harness.inventory` printed in the environment."""
        pins = [Pin(name, package["version"]) for name, package in inventory["packages"].items()]
        label = next((pin.version.partition("+")[2] for pin in pins if pin.name == "torch"), "")
        build = label if label == "cpu" or label.removeprefix("cu").isdigit() else None
        python = inventory["python"].rpartition(".")[0]
        return cls(
            environment, Lock.of(pins, python=python, platform=f"Linux {inventory['arch']}", build=build)
        )

    def base(self, python: str) -> str | None:
        return self.found.image

    def interpreter(self, python: str) -> None:
        """Allow no reuse: without hashes, equal versions need not be equal files."""

    def environment(self, lock: Lock, stack: Stack) -> AbstractContextManager[Environment]:
        return nullcontext(self.found)

    def verify(self, lock: Lock, stack: Stack, environment: Environment) -> None:
        """Find no damage, since no wheels say what the files should be."""

    def close(self) -> None:
        pass


def inspect_interpreter(given: str, programs: Path) -> ExistingRunner:
    """List the packages of an interpreter, a command name, or the folder of an environment."""
    path = Path(given).expanduser()
    python = shutil.which(path / "bin" / "python" if path.is_dir() else path if "/" in given else given)
    if python is None:
        raise InputError(f"--python {given}: no such interpreter. Give a path such as .venv/bin/python.")
    python = str(Path(python).absolute())  # not resolved: a venv's interpreter is a link out of it
    result = processes.run(
        [python, "-m", "compat_harness.inventory"], env=inherited_variables(), cwd=programs
    )
    try:
        inventory = json.loads(result.stdout.strip().rpartition("\n")[2])
    except ValueError:
        said = result.stderr.strip().rpartition("\n")[2]
        raise InputError(f"--python {given}: not a working Python 3.9 or later. {said}") from None
    return ExistingRunner.of(Interpreter(python), inventory)

"""What the stacks of a run are compared with: a base, a project's code, or both."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from compat.checks.spec import Spec
from compat.digest import digest
from compat.locking.lockfile import Lock
from compat.planning.stack import Stack
from compat.running.own_model import OwnModel
from compat.running.usage.sources import ProjectFiles, read_project


class Base(NamedTuple):
    stack: Stack
    lock: Lock


@dataclass(frozen=True)
class Comparison:
    """With a `project`, every stack of the run gets `usage`. With a `base` it gets `handoff`."""

    base: Base | None = None
    project: Path | None = None
    # For `compat try`. Each part then gets the ranks that it needs, a user's check runs in a copy of the project,
    # and earlier failures are run again.
    is_trial: bool = False
    model: OwnModel | None = None  # adds its checks, whatever the matrix lists

    @cached_property
    def uses(self) -> ProjectFiles:
        """The project's code. It is read once, so that all stacks answer for the same code."""
        return read_project(self.project) if self.project else ProjectFiles()

    def enables(self, spec: Spec) -> bool:
        given = {None: True, "base": self.base, "project": self.project, "model": self.base and self.model}
        return bool(given[spec.compares])

    def against(self, spec: Spec) -> str:
        """Digest what the check compares a stack with. The result is empty if there is nothing."""
        if not (spec.compares and self.enables(spec)):
            return ""
        base = self.base and self.base.lock.name
        if self.model and spec.compares == "model":
            return digest([base, self.model.folder.name])
        return digest([base, spec.compares == "project" and self.uses.digest])


NO_COMPARISON = Comparison()

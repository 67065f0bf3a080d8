"""A check, built in or the user's own, and one start of it."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from compat.checks.spec import Part, Spec
from compat.checks.versions import version_of
from compat.digest import digest
from compat.planning.matrix import Limits, OwnCheck
from compat.records.model import Slot
from compat.rows.facts import IMPORTS
from compat.running.copies import ProjectCode
from compat.running.workload import Workload

_NO_PROGRESS, _COLLECTIVE_TIMEOUT = 300, 120  # seconds, for the tiny workload
_REAL_WORKLOAD_PATIENCE = 6  # times the limits that suit the tiny one
# Under FSDP, rank 0 alone writes a checkpoint of 20 bytes a parameter, in silence, while the others wait.
_SECONDS_TO_SAVE_A_PARAMETER = 20 / 100e6  # on a network disk that takes 100 MB/s
_SAVES_AND_LOADS = 6


class TimeLimits(NamedTuple):
    """The limits of one job, in seconds."""

    timeout: float
    no_progress: float  # 0: none
    collective_timeout: float


@dataclass(frozen=True, kw_only=True)
class Check(Spec):
    """A check as one run has it: with the parts that were asked for, its command and its limits."""

    command: tuple[str, ...]  # "python" is the stack's
    limits: TimeLimits
    folder: Path | None = None  # where a user's own check runs; None for a built-in one
    code: ProjectCode | None = None  # if set, each job runs in a copy of this, and not in `folder` itself
    inputs: tuple[str, ...] | None = ()  # None: not declared, so its results hold for one run only
    env: tuple[tuple[str, str], ...] = ()
    pass_env: tuple[str, ...] = ()
    against: str = ""  # as in its slots; empty too if the run lacks what it compares

    @classmethod
    def built_in(
        cls, spec: Spec, parts: tuple[Part, ...], limits: Limits, workload: Workload, against: str = ""
    ) -> "Check":
        usual = TimeLimits(spec.timeout, _NO_PROGRESS, _COLLECTIVE_TIMEOUT)
        if spec.uses_workload and workload.is_real:
            saving = (workload.parameters or 0) * _SECONDS_TO_SAVE_A_PARAMETER
            timeout = limits.timeout or spec.timeout * _REAL_WORKLOAD_PATIENCE + _SAVES_AND_LOADS * saving
            # In an eval, a rank with short questions may wait for the others for most of the run.
            usual = TimeLimits(timeout, _NO_PROGRESS * _REAL_WORKLOAD_PATIENCE + saving, timeout)
        chosen = (limits.timeout, limits.no_progress, limits.collective_timeout)
        ours = TimeLimits(*(given or default for given, default in zip(chosen, usual, strict=True)))
        command = ("python", "-m", f"compat_checks.{spec.name}")
        return cls(**vars(replace(spec, parts=parts)), command=command, limits=ours, against=against)

    @classmethod
    def own(cls, own: OwnCheck, limits: Limits, folder: Path, code: ProjectCode | None = None) -> "Check":
        collective_timeout = limits.collective_timeout or _COLLECTIVE_TIMEOUT
        return cls(
            name=own.name,
            command=own.command,
            parts=(Part(most_ranks=None if own.distributed else 1),),
            limits=TimeLimits(own.timeout, own.no_progress or 0, collective_timeout),
            needs=own.needs,
            torchrun_always=own.distributed,
            uses_workload=own.workload,
            memory_per_rank=0,  # not known
            folder=folder,
            code=code,
            inputs=own.inputs,
            env=own.env,
            pass_env=own.pass_env,
        )

    @property
    def is_own(self) -> bool:
        return self.folder is not None

    @property
    def passed_variables(self) -> dict[str, str]:
        """The caller's variables that its `pass-env` matches."""
        names = (name for name in os.environ if any(fnmatchcase(name, each) for each in self.pass_env))
        return {name: os.environ[name] for name in sorted(names)}

    def slot(self, part: str | None, ranks: int = 1, nodes: int = 1, *, is_rehearsal: bool = False) -> Slot:
        """Name one part at one size. No limit enters its version, so a longer one voids no pass."""
        command = [self.command, self.env, self.torchrun_always]
        version = digest(command) if self.is_own else version_of(self.name, part)
        kind = self.uses_workload, self.is_own, is_rehearsal
        return Slot(self.name, version, ranks, nodes, part, *kind, self.against)

    def ends_in_base(self, slot: Slot) -> bool:
        return any(part.ends_in_base for part in self.parts if part.name == slot.part)


@dataclass(frozen=True)
class Task:
    """Parts of one check at one size, which share a process."""

    check: Check
    slots: tuple[Slot, ...]

    @property
    def ranks(self) -> int:
        """The number of ranks on each node."""
        return self.slots[0].ranks

    @property
    def nodes(self) -> int:
        return self.slots[0].nodes

    @property
    def world(self) -> int:
        return self.ranks * self.nodes

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(slot.part for slot in self.slots if slot.part)

    @property
    def reported_parts(self) -> tuple[str, ...]:
        """The parts whose beginning and end the program reports. Each package of `imports` has a process to itself."""
        return () if self.check.name == IMPORTS else self.parts

    @property
    def command(self) -> tuple[str, ...]:
        return (*self.check.command, *self.parts)

    @property
    def torchrun(self) -> bool:
        return self.check.torchrun_always or self.world > 1

    def only(self, slots: Collection[Slot]) -> "Task":
        return replace(self, slots=tuple(slot for slot in self.slots if slot in slots))

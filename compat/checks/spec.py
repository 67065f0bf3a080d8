"""What the host must know about a built-in check before it starts it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

MIB = 2**20


@dataclass(frozen=True)
class Part:
    """One thing that a user may or may not do, such as resuming. It gets a result of its own."""

    name: str | None = None  # None for a check that is all one part
    fewest_ranks: int = 1  # of all nodes together
    most_ranks: int | None = None
    # On several ranks it needs GPUs; CPU ranks run it with shims, for warnings.
    rehearsed_on_cpu: bool = False
    activity: str = ""  # what a user would call it: "resuming a checkpoint"
    needs: tuple[str, ...] = ()  # those of the check's optional companions without which it is skipped
    ends_in_base: bool = False  # the base then runs it on what the stack left. A failure there is a warning


@dataclass(frozen=True)
class Spec:
    name: str  # of its folder, which the host runs as `python -m compat_checks.NAME PART...`
    parts: tuple[Part, ...] = (Part(),)  # they share a process, and run in this order
    needs: tuple[str, ...] = ()  # the check applies only to a stack that names all of these
    companions: tuple[str, ...] = ()  # requirements added to the lock when the check is to run
    optional: tuple[str, ...] = ()  # companions that a user's lock may lack, unless a part `needs` them
    only_when_listed: bool = False  # in a matrix's `checks`
    torchrun_always: bool = False  # even on one rank
    # The package that this check loads first, and so answers for in `imports`.
    imports_part: str | None = None
    may_need_gpu: bool = False  # some releases cannot run it on CPU, and it is then skipped
    activity: str = ""  # what a user would call all of it: "Trainer"
    timeout: int = 600  # seconds, for the tiny workload
    memory_per_rank: int = 1024 * MIB  # bytes of host memory, for the tiny workload
    uses_workload: bool = False
    part_data: str = ""  # a folder with PART.json for each part, which counts in that part's version alone
    # What a run must be given for the check to apply. It then applies to any lock that holds its `needs`.
    compares: Literal["project", "base", "model"] | None = None

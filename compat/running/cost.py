"""What running some stacks would cost, as far as can be told before they are locked."""

from collections.abc import Sequence
from dataclasses import dataclass

from compat.planning.forms import NONE
from compat.planning.stack import Stack
from compat.rows.wording import count
from compat.running.checklist import Checklist

# Of the torch 2.6.0 stack. Other CUDA builds are close to it.
_DOWNLOAD_GB, _DISK_GB = 3, 6


@dataclass(frozen=True)
class Cost:
    stacks: int
    checks: int  # at most: reuse and earlier records make it fewer
    torch_builds: list[str]
    download_gb: int  # with an empty cache
    disk_gb: int

    def __str__(self) -> str:
        text = f"{count(self.stacks, 'stack')}, at most {self.checks} checks to run."
        if self.download_gb:
            text += (
                f" torch {', '.join(self.torch_builds)}: with an empty cache, about {self.download_gb} GB"
                f" to download and {self.disk_gb} GB of disk."
            )
        return text


def cost(stacks: Sequence[Stack], checklist: Checklist) -> Cost:
    builds = {(s.packages["torch"], s.axes.get("cuda"), s.python) for s in stacks if "torch" in s.packages}
    names = sorted(
        {f"{torch} (CUDA {cuda})".replace("CUDA cpu", "CPU") if cuda else torch for torch, cuda, _ in builds}
    )
    large = sum(cuda != "cpu" for _, cuda, _ in builds)
    companions = {name for check in checklist.checks.values() for name in check.companions}
    likely = (
        {*stack.named, *checklist.also_named, *(name for name in companions if stack.axes.get(name) != NONE)}
        for stack in stacks
    )
    checks = sum(
        len(checklist.of(stack, installed)[0]) for stack, installed in zip(stacks, likely, strict=True)
    )
    return Cost(len(stacks), checks, names, large * _DOWNLOAD_GB, large * _DISK_GB)

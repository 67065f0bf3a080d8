"""Loads the real classes of torch, and reports what its wheel was built for."""

from importlib import metadata

from .. import events
from ..loading import touch


def load() -> None:
    import torch

    touch("torch", "nn.Linear.forward", "optim.AdamW.step", "utils.data.DataLoader")
    matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    events.require((matrix @ matrix).tolist() == [[7, 10], [15, 22]], "torch multiplied two matrices wrongly")

    # The public torch.cuda.get_arch_list() answers only where there is a GPU.
    arch_flags = getattr(torch._C, "_cuda_getArchFlags", None)
    if not torch.version.cuda or not arch_flags:
        return
    try:
        wheel = metadata.distribution("torch")
    except metadata.PackageNotFoundError:  # a source tree on the path is no published build
        return
    nccl = [line for line in wheel.requires or () if line.startswith("nvidia-nccl-")]
    events.emit("build", torch=wheel.version, cuda=torch.version.cuda, flags=arch_flags() or "", nccl=nccl)

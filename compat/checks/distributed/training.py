"""DDP and FSDP give the losses of one plain process, and a sharded checkpoint continues them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import device_mesh, fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from ..common import events, ranks
from . import collectives

STEPS, BATCH, WIDTH = 12, 16, 64
Wrap = Callable[[Any], Any]


def check(rank: ranks.Rank) -> None:
    alone = Training(rank, lambda model: model)
    expected = [alone.step(slice(None)) for _ in range(STEPS + 2)]
    for name, wrap in _wrappers(rank).items():
        training = Training(rank, wrap)
        events.expect(name, STEPS)
        for number in range(1, STEPS + 1):
            start = rank.clock()
            loss = training.step_together()
            seconds = rank.clock() - start
            events.step(name, number, loss=loss, seconds=seconds, items=BATCH * rank.count, unit="samples")
            _require_same(f"{name}, step {number}", loss, expected[number - 1])
    events.require(expected[-1] < expected[0], "the loss did not fall in a single process")

    # The last wrapper is the most sharded. The second step after loading shows the optimizer's state.
    restored = Training(rank, wrap)
    _save_and_load(rank, training, restored, rank.shared / "checkpoint")
    for loss in expected[STEPS:]:
        _require_same(f"{name}, after loading its checkpoint", restored.step_together(), loss)


class Training:
    """A small network on fixed data, the same on every rank."""

    def __init__(self, rank: ranks.Rank, wrap: Wrap) -> None:
        generator = torch.Generator().manual_seed(0)

        def draw(*shape: int) -> Any:
            return 2 * torch.rand(shape, generator=generator) - 1

        model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(2)))
        with torch.no_grad():
            for weight in model.parameters():
                weight.copy_(draw(*weight.shape) * WIDTH**-0.5)
        self.rank = rank
        self.inputs = draw(BATCH * rank.count, WIDTH).to(rank.device)
        self.targets = self.inputs.flip(1)
        self.model = wrap(model.to(rank.device))
        # Adam would hide gradients that are summed where they should be averaged.
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1.0, momentum=0.9)

    def step(self, rows: slice) -> float:
        loss = (self.model(self.inputs[rows]) - self.targets[rows]).square().mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(loss.detach())

    def step_together(self) -> float:
        """Each rank takes its own rows. Return the loss over all of them."""
        own = self.step(slice(self.rank.number, None, self.rank.count))
        total = torch.tensor([own], device=self.rank.device)
        torch.distributed.all_reduce(total)
        return float(total) / self.rank.count


def _wrappers(rank: ranks.Rank) -> dict[str, Wrap]:
    def ddp(model: Any) -> Any:
        return nn.parallel.DistributedDataParallel(model, device_ids=[rank.device] if rank.on_gpu else None)

    def fsdp1(model: Any) -> Any:
        for index, block in enumerate(model):
            model[index] = fsdp.FullyShardedDataParallel(block, device_id=rank.device, use_orig_params=True)
        return fsdp.FullyShardedDataParallel(model, device_id=rank.device, use_orig_params=True)

    def fsdp2(model: Any) -> Any:
        mesh = device_mesh.init_device_mesh(rank.device.type, (rank.count,))
        for module in (*model, model):
            fsdp.fully_shard(module, mesh=mesh)
        return model

    wrappers: dict[str, Wrap] = {"ddp": ddp}
    if hasattr(fsdp, "FullyShardedDataParallel"):
        wrappers["fsdp1"] = fsdp1
    if hasattr(fsdp, "fully_shard"):
        if rank.on_gpu or _cpu_can_run_fsdp2(rank):
            wrappers["fsdp2"] = fsdp2
        else:
            rank.note("this torch's FSDP2 needs GPUs, so only FSDP1 ran")
    return wrappers


def _cpu_can_run_fsdp2(rank: ranks.Rank) -> bool:
    """It needs stream events and an averaging reduction, which the CPU gained in different releases."""
    if not hasattr(torch.cpu.Stream, "record_event"):
        return False
    try:
        torch.distributed.all_reduce(torch.ones(1), torch.distributed.ReduceOp.AVG)
    except (RuntimeError, ValueError) as error:
        if "AVG" not in str(error):
            raise
        return False
    # In torch 2.8 gloo accepts AVG here, and sums. That says nothing of NCCL, which FSDP2 uses on GPUs.
    average = torch.zeros(1)
    collectives.reduce_scatter()(average, torch.ones(rank.count), torch.distributed.ReduceOp.AVG)
    return float(average) != rank.count or rank.count == 1


def _require_same(what: str, loss: float, expected: float) -> None:
    events.require(
        abs(loss - expected) <= 1e-4 * expected,
        f"{what}: the loss is {loss:.6f}, and {expected:.6f} in a single process",
    )


def _save_and_load(rank: ranks.Rank, source: Training, target: Training, folder: Path) -> None:
    own_key = f"rank-{rank.number}"

    def state(training: Training, mark: int) -> dict[str, Any]:
        model, optimizer = get_state_dict(training.model, training.optimizer)
        return {"model": model, "optimizer": optimizer, own_key: torch.full((8,), mark)}

    events.phase("saving checkpoint")
    dcp.save(state(source, rank.number), storage_writer=dcp.FileSystemWriter(str(folder)))
    rank.wait_for_all()
    _require_complete(rank, folder, dcp.FileSystemReader(str(folder)).read_metadata())

    events.phase("loading checkpoint")
    read = state(target, -1)
    dcp.load(read, storage_reader=dcp.FileSystemReader(str(folder)))
    events.require((read[own_key] == rank.number).all(), f"rank {rank.number} did not get its own shard back")
    set_state_dict(
        target.model, target.optimizer, model_state_dict=read["model"], optim_state_dict=read["optimizer"]
    )


def _require_complete(rank: ranks.Rank, folder: Path, metadata: Any) -> None:
    """Every rank looks at every shard: a folder that the nodes do not share fails here."""
    ends: dict[str, int] = {}
    for piece in metadata.storage_data.values():
        ends[piece.relative_path] = max(ends.get(piece.relative_path, 0), piece.offset + piece.length)
    events.require(len(ends) >= rank.count, f"the checkpoint has {len(ends)} shards for {rank.count} ranks")
    for name, end in sorted(ends.items()):
        size = (folder / name).stat().st_size if (folder / name).exists() else 0
        events.require(
            size >= end, f"checkpoint shard {name} has {size} of {end} bytes on rank {rank.number}"
        )

"""Each collective gives the value that arithmetic says it must; on GPUs, how fast."""

from typing import Any

import torch
import torch.distributed as dist

from ..common import events
from ..common.ranks import Rank

_WIDTH = 1024  # elements for each rank
_BANDWIDTH_ELEMENTS = 2**24
_BANDWIDTH_ROUNDS = 10


def check(rank: Rank) -> None:
    events.phase("collectives")
    count, own = rank.count, rank.number
    # Row r is rank r's input. Whole numbers, so that sums are exact in any order.
    inputs = (torch.arange(count * count * _WIDTH).reshape(count, -1) * 7 % 1009).float().to(rank.device)
    mine = slice(own * _WIDTH, (own + 1) * _WIDTH)

    def require(name: str, got: Any, expected: Any) -> None:
        events.require(torch.equal(got, expected), f"{name} gave wrong values on rank {own} of {count}")

    for name, expected in (("SUM", inputs.sum(0)), ("MAX", inputs.amax(0))):
        values = inputs[own].clone()
        dist.all_reduce(values, getattr(dist.ReduceOp, name))
        require(f"all_reduce ({name})", values, expected)
    if rank.bf16:
        values = (inputs[own] % 2).bfloat16()
        dist.all_reduce(values)
        require("all_reduce (bf16)", values.float(), (inputs % 2).sum(0))

    values = inputs[own].clone()
    dist.broadcast(values, count - 1)
    require("broadcast", values, inputs[-1])

    gathered = [torch.zeros_like(row) for row in inputs]
    dist.all_gather(gathered, inputs[own].clone())
    require("all_gather", torch.stack(gathered), inputs)

    values = torch.zeros(_WIDTH, device=rank.device)
    reduce_scatter()(values, inputs[own].clone())
    require("reduce_scatter", values, inputs.sum(0)[mine])

    values = torch.zeros_like(inputs[own])
    dist.all_to_all_single(values, inputs[own].clone())
    require("all_to_all", values, inputs[:, mine].flatten())

    if count > 1:
        values = torch.zeros_like(inputs[own])
        ring = [
            dist.P2POp(dist.isend, inputs[own].clone(), (own + 1) % count),
            dist.P2POp(dist.irecv, values, (own - 1) % count),
        ]
        for request in dist.batch_isend_irecv(ring):
            request.wait()
        require("send and receive", values, inputs[own - 1])


def measure_bandwidth(rank: Rank) -> None:
    """Report bus bandwidth as nccl-tests defines it, so that rank counts can be compared."""
    events.phase("measuring bandwidth")
    part = torch.zeros(_BANDWIDTH_ELEMENTS // rank.count, device=rank.device)
    whole = part.repeat(rank.count)
    all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    share = (rank.count - 1) / rank.count
    for name, collective, arguments, factor in (
        ("all_reduce", dist.all_reduce, (whole,), 2 * share),
        ("all_gather", all_gather, (whole, part), share),
        ("reduce_scatter", reduce_scatter(), (part, whole), share),
    ):
        collective(*arguments)  # the first call sets up connections
        rank.wait_for_all()
        start = rank.clock()
        for _ in range(_BANDWIDTH_ROUNDS):
            collective(*arguments)
        seconds = (rank.clock() - start) / _BANDWIDTH_ROUNDS
        if rank.number == 0:
            size = whole.numel() * whole.element_size()
            events.emit("bandwidth", name=name, value=size / seconds * factor / 1e9)


def reduce_scatter() -> Any:
    return getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

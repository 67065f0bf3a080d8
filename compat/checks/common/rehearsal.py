"""Runs code that is meant for several GPUs on CPU ranks, to find the faults that do not depend on the device.

Every shim is in this file. Each stands in for something that only a GPU has, and leaves the libraries' sharding,
saving and loading as they are. On GPUs nothing here is applied.
"""

import contextlib
import functools
import os
import re
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist

from . import events
from .ranks import Rank

_ABOUT_THE_DEVICE = re.compile(r"cuda|nccl|gloo|nvidia|\b(gpus?|cpu|xpu)\b|non-cpu|accelerator device", re.I)


@contextlib.contextmanager
def staged(rank: Rank, shim_library: Callable[[], None]) -> Iterator[None]:
    """Apply the shims. An error that may come from the lack of a GPU says nothing of the stack, and is a skip."""
    if rank.on_gpu or rank.count == 1:
        yield
        return
    shimmed = False
    try:
        for shim in (_shim_collectives, _shim_streams, _shim_fsdp1, _shim_fsdp2, shim_library):
            shim()
        shimmed = True
        yield
    except (events.CheckFailed, events.CheckSkipped):
        raise
    except Exception as error:
        if shimmed and not _wants_gpu(error):
            raise
        traceback.print_exc()
        rank.leave(together=False)  # a rank that waits in a collective gets an error from gloo, and skips too
        said = str(error).strip().partition("\n")[0][:200]
        raise events.CheckSkipped(
            f"it needs GPUs, and cannot be rehearsed on CPU with these releases ({type(error).__name__}: {said})"
        ) from error


def _wants_gpu(error: Exception) -> bool:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = frame.filename
    # torch has code of its own for each device, so an error inside it need not happen on a GPU. Reading a
    # checkpoint is the same on all.
    is_loading = frame.name == "load_state_dict" or os.path.basename(place) == "serialization.py"
    in_torch = place.startswith(torch.__path__[0] + os.sep) and not is_loading
    return bool(in_torch or place == __file__ or _ABOUT_THE_DEVICE.search(str(error)))


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function by the decorated one, which gets the original as its first argument."""

    def replace(shim: Callable[..., Any]) -> None:
        stock = getattr(owner, name)
        setattr(owner, name, functools.wraps(stock)(lambda *args, **options: shim(stock, *args, **options)))

    return replace


def _nothing(*_: object, **__: object) -> None:
    return None


def _shim_collectives() -> None:
    """Use gloo for NCCL. Older releases of it cannot average."""

    @_wrap(dist, "init_process_group")
    def _(stock: Any, backend: object = None, **options: Any) -> Any:
        return stock("gloo", **options)

    @_wrap(dist, "barrier")
    def _(stock: Any, *args: Any, device_ids: object = None, **options: Any) -> Any:
        return stock(*args, **options)

    @_wrap(dist, "reduce_scatter_tensor")
    def _(
        stock: Any, output: Any, input: Any, op: Any = dist.ReduceOp.SUM, group: Any = None, **options: Any
    ) -> Any:
        if op == dist.ReduceOp.AVG:
            input, op = input / dist.get_world_size(group), dist.ReduceOp.SUM
        return stock(output, input, op, group, **options)


def _shim_streams() -> None:
    """The CPU does everything in order, so there is nothing to wait for."""
    for owner, name, stand_in in (
        (torch.cpu.Stream, "record_event", lambda *_: torch.cpu.Event()),
        (torch.cpu.Stream, "wait_event", _nothing),
        (torch.cpu, "empty_cache", _nothing),
        (torch.cpu, "reset_peak_memory_stats", _nothing),
    ):
        if not hasattr(owner, name):
            setattr(owner, name, stand_in)


def _shim_fsdp1() -> None:
    from torch.distributed import fsdp

    if not hasattr(fsdp, "FullyShardedDataParallel"):
        return

    @_wrap(fsdp.FullyShardedDataParallel, "__init__")
    def _(stock: Any, self: Any, module: Any, *args: Any, **options: Any) -> None:
        if options.get("sync_module_states"):  # FSDP does this only on a GPU
            _broadcast_from_first_rank(module)
        options.update(sync_module_states=False, param_init_fn=None, device_id=torch.device("cpu"))
        stock(self, module, *args, **options)

    # The weights are on the CPU already. FSDP frees them after `.cpu()`, and so relies on getting a copy.
    import_module("torch.distributed.fsdp._flat_param").FlatParamHandle.to_cpu = contextlib.nullcontext

    @_wrap(torch.Tensor, "cpu")
    def _(stock: Any, *args: Any, **options: Any) -> Any:
        return stock(*args, **options).clone()


def _broadcast_from_first_rank(model: Any) -> None:
    if any(weight.is_meta for weight in model.parameters()):
        model.to_empty(device="cpu")
    for tensor in (*model.parameters(), *model.buffers()):
        torch.distributed.broadcast(tensor.detach(), 0)


def _shim_fsdp2() -> None:
    """Given no mesh, it makes one for the kind of GPU that torch was built for."""
    if hasattr(torch._C, "_get_accelerator"):
        torch._C._get_accelerator = lambda *_: torch.device("cpu")

    # Gathering weights again for the backward pass. Only the GPU's kernel hides that from autograd.
    @_wrap(torch, "split_with_sizes_copy")
    def _(stock: Any, *args: Any, out: Any = None, **options: Any) -> Any:
        return stock(*args, out=out and [tensor.data for tensor in out], **options)


def shim_accelerate() -> None:
    """accelerate uses FSDP only where it believes that it has several GPUs."""
    from accelerate import state, utils

    for shared in (state.PartialState, state.AcceleratorState):
        shared._shared_state.clear()
    state.PartialState._prepare_backend = lambda *_, **__: ("gloo", utils.DistributedType.MULTI_GPU)

    @_wrap(state.PartialState, "set_device")
    def _(stock: Any, self: Any) -> None:
        self.device = torch.device("cpu")

    @_wrap(utils.FullyShardedDataParallelPlugin, "__post_init__")
    def _(stock: Any, self: Any) -> None:
        # Syncing needs a card, and every rank has loaded the same weights. Some releases read only the variable.
        self.sync_module_states, os.environ["FSDP_SYNC_MODULE_STATES"] = False, "false"
        stock(self)


def shim_torchtune() -> None:
    """Its recipes log the card's memory."""
    torch.cuda.reset_peak_memory_stats = _nothing
    for name in ("torchtune.utils", "torchtune.training"):
        with contextlib.suppress(ModuleNotFoundError):
            module: Any = import_module(name)
            if hasattr(module, "get_memory_stats"):
                module.get_memory_stats = module.log_memory_stats = _nothing

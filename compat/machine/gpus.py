"""The GPUs that CUDA would show this process, found through NVML so that the host never loads CUDA."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Gpu:
    """A card, or one MIG slice of a card."""

    uuid: str
    name: str
    capability: str  # "9.0"
    memory: int  # bytes
    number: int | None = None  # as CUDA counts in PCI order; None where MIG or a lost card makes that unsure

    @property
    def is_slice(self) -> bool:
        return self.uuid.startswith("MIG-")


@dataclass(frozen=True)
class Found:
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    newest_cuda: str | None = None  # by libcuda's own word, so a forward-compatibility package counts
    why_none: str | None = None


@dataclass(frozen=True)
class _Card:
    uuid: str
    usable: tuple[Gpu, ...]  # itself; in MIG mode, its slices
    legacy_names: tuple[str, ...] = ()  # of the slices: MIG-<card>/<GPU instance>/<compute instance>


def find(visible: str | None) -> Found:
    """Find the usable GPUs. `visible` is the value of CUDA_VISIBLE_DEVICES."""
    import pynvml  # here, since a run on CPU need not load it

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return Found(why_none=f"no working NVIDIA driver ({error})")
    try:
        driver = pynvml.nvmlSystemGetDriverVersion()
        newest_cuda = _newest_cuda(pynvml)
        cards, faults = _cards(pynvml)
    except pynvml.NVMLError as error:
        return Found(why_none=f"the NVIDIA driver does not answer ({error})")
    finally:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
    present = tuple(gpu for card in cards for gpu in card.usable)
    if not present:
        reason = "the cards are in MIG mode and have no slices" if cards else "the driver reports no card"
        return Found(why_none=f"no card answers ({faults[0]})" if faults and not cards else reason)
    gpus = present if visible is None else _select(cards, visible)
    if not gpus:
        return Found(why_none=f"CUDA_VISIBLE_DEVICES={visible!r} selects none of the {len(present)} present")
    return Found(gpus, driver, newest_cuda)


def _newest_cuda(nvml: Any) -> str | None:
    try:
        number = nvml.nvmlSystemGetCudaDriverVersion_v2()
    except nvml.NVMLError:
        return None
    return f"{number // 1000}.{number % 1000 // 10}"


def _cards(nvml: Any) -> tuple[list[_Card], list[str]]:
    cards, faults, is_certain = [], [], True
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            cards.append(_card(nvml, nvml.nvmlDeviceGetHandleByIndex(index)))
        except nvml.NVMLError as error:  # lost, or denied by a cgroup
            faults.append(str(error))
            is_certain &= isinstance(error, nvml.NVMLError_NoPermission)
    # A card that is denied is not numbered by CUDA, but nothing says the same of one that is lost.
    if is_certain and all(card.usable and not card.usable[0].is_slice for card in cards):
        cards = [replace(card, usable=(replace(card.usable[0], number=n),)) for n, card in enumerate(cards)]
    return cards, faults


def _card(nvml: Any, handle: Any) -> _Card:
    capability = "{}.{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(handle))

    def describe(device: Any) -> Gpu:
        try:
            memory = int(nvml.nvmlDeviceGetMemoryInfo(device).total)
        except nvml.NVMLError:  # cards that share the host's memory report none
            memory = 0
        return Gpu(nvml.nvmlDeviceGetUUID(device), nvml.nvmlDeviceGetName(device), capability, memory)

    whole = describe(handle)
    try:
        sliced = nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    except nvml.NVMLError:  # most cards have no MIG
        sliced = False
    if not sliced:
        return _Card(whole.uuid, (whole,))
    slices, names = [], []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        try:
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
        except nvml.NVMLError:  # an empty place
            continue
        slices.append(describe(device))
        instance = nvml.nvmlDeviceGetGpuInstanceId(device)
        names.append(f"MIG-{whole.uuid}/{instance}/{nvml.nvmlDeviceGetComputeInstanceId(device)}")
    return _Card(whole.uuid, tuple(slices), tuple(names))


def _select(cards: Sequence[_Card], visible: str) -> tuple[Gpu, ...]:
    chosen: list[Gpu] = []
    for entry in visible.split(","):
        named = _named(cards, entry.strip())
        if not named:
            break
        if any(gpu in chosen for gpu in named):  # CUDA rejects the whole list for a repeat
            return ()
        chosen += named
    return tuple(chosen)


def _named(cards: Sequence[_Card], entry: str) -> tuple[Gpu, ...]:
    if index := re.match(r"\+?([0-9]{1,9})", entry):
        return cards[int(index[1])].usable if int(index[1]) < len(cards) else ()
    if entry.startswith("GPU-"):
        matches = [card.usable for card in cards if card.uuid.lower().startswith(entry.lower())]
    elif entry.startswith("MIG-"):
        matches = [
            (gpu,)
            for card in cards
            for gpu, legacy in zip(card.usable, card.legacy_names, strict=False)
            if entry == legacy or gpu.uuid.lower().startswith(entry.lower())
        ]
    else:
        return ()
    return matches[0] if len(matches) == 1 else ()

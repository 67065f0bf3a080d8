"""A stand-in for the `pynvml` module, which answers from a description in the environment.

In this process: `nvml.install(monkeypatch, nvml.cards(8))`.
In a subprocess: `env = os.environ | nvml.environment(tmp_path, nvml.cards(8))`.
"""

import json
import os
import shutil
import sys
from types import SimpleNamespace

NVML_DEVICE_MIG_ENABLE = 1

H100 = {"name": "NVIDIA H100 80GB HBM3", "capability": [9, 0], "memory": 81559 * 2**20}
V100 = {"name": "Tesla V100-SXM2-16GB", "capability": [7, 0], "memory": 16384 * 2**20}
L40S = {"name": "NVIDIA L40S", "capability": [8, 9], "memory": 46068 * 2**20}


def uuid(number, kind="GPU"):
    return f"{kind}-{number:02x}c0ffee-0000-4000-8000-000000000000"


def cards(count, model=H100, first=0):
    """A card may also have `fault` (its handle raises this) or `slices` (MIG; None for an empty place)."""
    return [{**model, "uuid": uuid(first + number)} for number in range(count)]


def install(monkeypatch, cards, **machine):
    monkeypatch.setitem(sys.modules, "pynvml", sys.modules[__name__])
    monkeypatch.setenv("FAKE_NVML", _description(cards, **machine))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def environment(folder, cards, **machine):
    """Variables for a subprocess. Runs that are given the same folder compete for the same cards."""
    modules = folder / "fake-nvml"
    modules.mkdir(parents=True, exist_ok=True)
    shutil.copy(__file__, modules / "pynvml.py")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(modules), os.environ.get("PYTHONPATH")])),
        "FAKE_NVML": _description(cards, **machine),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(cards)))),
        "COMPAT_CLAIMS": str(folder / "claims"),
    }


def _description(cards, driver="580.65.06", cuda=None, fault=None):
    """`cuda` is what libcuda reports, such as 13000; without it, libcuda is missing."""
    return json.dumps({"cards": cards, "driver": driver, "cuda": cuda, "fault": fault})


def _machine():
    return json.loads(os.environ["FAKE_NVML"])


class NVMLError(Exception):
    pass


class NVMLError_NoPermission(NVMLError):
    pass


def _answer(value, otherwise):
    if value is None:
        raise NVMLError(otherwise)
    return value


def nvmlInit():
    if fault := _machine()["fault"]:
        raise NVMLError(fault)


def nvmlShutdown():
    pass


def nvmlSystemGetDriverVersion():
    return _machine()["driver"]


def nvmlSystemGetCudaDriverVersion_v2():
    return _answer(_machine()["cuda"], "NVML Shared Library Not Found")


def nvmlDeviceGetCount():
    return len(_machine()["cards"])


def nvmlDeviceGetHandleByIndex(index):
    card = _machine()["cards"][index]
    if "fault" in card:
        raise (NVMLError_NoPermission if "Permissions" in card["fault"] else NVMLError)(card["fault"])
    return card


def nvmlDeviceGetUUID(handle):
    return handle["uuid"]


def nvmlDeviceGetName(handle):
    return handle["name"]


def nvmlDeviceGetCudaComputeCapability(handle):
    return tuple(_answer(handle.get("capability"), "Invalid Argument"))


def nvmlDeviceGetMemoryInfo(handle):
    return SimpleNamespace(total=_answer(handle["memory"], "Not Supported"))


def nvmlDeviceGetMigMode(handle):
    _answer(handle.get("slices"), "Not Supported")
    return [NVML_DEVICE_MIG_ENABLE, NVML_DEVICE_MIG_ENABLE]


def nvmlDeviceGetMaxMigDeviceCount(handle):
    return len(handle["slices"])


def nvmlDeviceGetMigDeviceHandleByIndex(handle, index):
    name = _answer(handle["slices"][index], "Not Found")
    return {"uuid": name, "name": f"{handle['name']} MIG 1g.10gb", "memory": 10 * 2**30, "instance": index}


def nvmlDeviceGetGpuInstanceId(handle):
    return handle["instance"]


def nvmlDeviceGetComputeInstanceId(handle):
    return 0

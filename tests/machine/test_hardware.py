import importlib
import inspect
import pickle

import pytest

from compat.errors import MachineError
from compat.machine import resources
from compat.machine.hardware import discover
from tests.support import nvml


def uuids(machine):
    return [gpu.uuid for gpu in machine.gpus]


def test_the_stand_in_offers_only_what_the_real_module_has():
    real = importlib.import_module("pynvml")
    for name, function in vars(nvml).items():
        if name.startswith("nvml"):
            inspect.signature(getattr(real, name)).bind(*inspect.signature(function).parameters)
    assert nvml.NVML_DEVICE_MIG_ENABLE == real.NVML_DEVICE_MIG_ENABLE


def test_cards_are_described_and_counts_above_them_are_skipped(monkeypatch):
    nvml.install(monkeypatch, nvml.cards(4), driver="570.26", cuda=12080)
    machine = discover()
    hardware = machine.hardware
    assert (hardware.device, hardware.gpu) == ("cuda", nvml.H100["name"])
    assert (hardware.capability, hardware.driver, machine.newest_cuda) == ("9.0", "570.26", "12.8")
    assert machine.cannot_run(4) is None
    assert machine.cannot_run(8) == "needs 8 GPUs; this machine has 4"
    assert pickle.loads(pickle.dumps(machine)) == machine


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("2,0", [2, 0]),
        (" 1 , 3 ", [1, 3]),
        ("0,2,-1,1", [0, 2]),
        ("1,9,2", [1]),
        ("1,,2", [1]),
        (f"{nvml.uuid(3)},GPU-01", [3, 1]),
        ("GPU-02C0,GPU-0,1", [2]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("1,1", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(monkeypatch, visible, expected):
    nvml.install(monkeypatch, nvml.cards(4))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    machine = discover()
    assert uuids(machine) == [nvml.uuid(number) for number in expected]
    assert ("CUDA_VISIBLE_DEVICES" in (machine.why_no_gpus or "")) == (not expected)


def test_mig_slices_stand_for_their_card_and_take_one_rank_each(monkeypatch):
    first, second = nvml.uuid(1, "MIG"), nvml.uuid(2, "MIG")
    nvml.install(monkeypatch, [{**nvml.cards(1)[0], "slices": [first, None, second]}])
    machine = discover()
    assert uuids(machine) == [first, second]
    assert machine.cannot_run(1) is None
    assert "MIG" in machine.cannot_run(2)
    for name in (second, second[:8], f"MIG-{nvml.uuid(0)}/2/0"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", name)
        assert uuids(discover()) == [second]


def test_cards_that_a_cgroup_denies_are_not_numbered(monkeypatch):
    denied, ours = nvml.cards(2)
    nvml.install(monkeypatch, [{**denied, "fault": "Insufficient Permissions"}, ours])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [(gpu.uuid, gpu.number) for gpu in discover().gpus] == [(ours["uuid"], 0)]


def test_beside_a_lost_card_no_number_is_trusted(monkeypatch):
    lost, ours = nvml.cards(2)
    nvml.install(monkeypatch, [{**lost, "fault": "GPU is lost"}, ours])
    assert [gpu.number for gpu in discover().gpus] == [None]


def test_a_card_without_memory_of_its_own_is_still_used(monkeypatch):
    nvml.install(monkeypatch, nvml.cards(1, {**nvml.H100, "memory": None}))
    assert [gpu.memory for gpu in discover().gpus] == [0]


def test_of_mixed_models_the_largest_group_is_used_and_the_rest_named(monkeypatch):
    nvml.install(monkeypatch, nvml.cards(1) + nvml.cards(2, nvml.V100, first=1))
    machine = discover()
    assert (machine.hardware.capability, uuids(machine)) == ("7.0", [nvml.uuid(1), nvml.uuid(2)])
    assert f"leaving out 1 × {nvml.H100['name']}" in machine.note


def test_a_broken_driver_is_an_error_for_cuda_and_a_stated_reason_for_auto(monkeypatch):
    nvml.install(monkeypatch, nvml.cards(1), fault="Driver/library version mismatch")
    with pytest.raises(MachineError, match="version mismatch"):
        discover("cuda")
    machine = discover("auto")
    assert machine.hardware.device == "cpu"
    assert "version mismatch" in machine.why_no_gpus


def test_cpu_ignores_the_cards_and_skips_no_count(monkeypatch):
    nvml.install(monkeypatch, nvml.cards(1))
    machine = discover("cpu")
    assert (machine.gpus, machine.hardware.driver, machine.cannot_run(8)) == ((), None, None)


def fake_proc(folder, cgroup, mount, files):
    files = {"proc/self/cgroup": cgroup, "proc/self/mountinfo": mount.format(folder / "fs"), **files}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return folder / "proc"


def test_a_cgroup_2_limit_on_an_ancestor_counts_and_page_cache_is_free(tmp_path):
    files = {
        "fs/job/memory.max": 1000,
        "fs/job/memory.current": 700,
        "fs/job/memory.stat": "anon 400\ninactive_file 200\nactive_file 100",
        "fs/job/cpu.max": "50000 100000",
        "fs/job/step/memory.max": "max",
        "fs/job/step/memory.current": 5,
        "fs/job/step/cpu.max": "max 100000",
    }
    proc = fake_proc(tmp_path, "0::/job/step", "30 25 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw", files)
    assert (resources.memory(proc), resources.cores(proc)) == (600, 1)


def test_cgroup_1_limits_are_found_at_the_root_of_a_containers_mount(tmp_path):
    files = {
        "fs/memory.limit_in_bytes": 1000,
        "fs/memory.usage_in_bytes": 700,
        "fs/memory.stat": "total_inactive_file 50",
        "fs/cpu.cfs_quota_us": 100000,
        "fs/cpu.cfs_period_us": 100000,
    }
    mount = "30 25 0:26 /docker/abc {} ro - cgroup cgroup rw,cpu,memory"
    proc = fake_proc(tmp_path, "5:cpuset:/\n4:cpu,memory:/docker/abc", mount, files)
    assert (resources.memory(proc), resources.cores(proc)) == (350, 1)

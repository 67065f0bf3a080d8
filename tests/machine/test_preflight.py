from dataclasses import replace

import pytest

from compat.errors import MachineError
from compat.machine.hardware import discover
from compat.machine.preflight import Need, estimate, obstacle, room_for
from tests.support import nvml

GB = 10**9
NOTHING = Need(0, 0, 0)


def test_a_real_model_needs_room_for_fp32_weights_and_optimizer_state():
    need = estimate(8 * GB, 8, GB, device="cuda")
    assert need.disk // GB == 8 * 20  # bytes a parameter, under FSDP
    assert estimate(8 * GB, 1, GB, device="cuda").disk // GB == 8 * 16
    assert need.memory == (256 + 8 + 64) * GB  # rank 0 gathers the optimizer's state
    assert estimate(8 * GB, 8, GB, device="cpu").memory == (256 + 8 + 96) * GB
    assert estimate(8 * GB, 8, GB, trains=False).disk == estimate(None, 8, GB).disk


def test_dockers_default_shm_is_enough_for_cpu_ranks_and_not_for_nccl():
    assert estimate(None, 8, GB, device="cpu").shm < 64 * 2**20 < estimate(None, 2, GB, device="cuda").shm


def test_a_users_own_check_is_not_held_to_the_workloads_needs():
    need = estimate(8 * GB, 8, 0, device="cuda")
    assert need.memory + need.disk + need.shm <= 10**6


@pytest.mark.parametrize(
    ("short", "cause"), [("disk", "disk-full"), ("memory", "host-oom"), ("shm", "shm-too-small")]
)
def test_a_shortage_is_the_machines_error(tmp_path, short, cause):
    need = replace(NOTHING, **{short: 2**70})
    found = obstacle(discover("cpu"), need, versions={"torch": "2.6.0"}, scratch=tmp_path / "not" / "made")
    assert (found.outcome, found.cause) == ("error", cause)
    assert str(tmp_path) not in found.reason


@pytest.mark.parametrize(
    ("model", "machine", "versions", "expected"),
    [
        (nvml.H100, {"driver": "570.26"}, {"torch": "2.14.1", "cuda": "13.0"}, ("fail", "driver-too-old")),
        (nvml.H100, {"driver": "570.26", "cuda": 13000}, {"torch": "2.14.1", "cuda": "13.0"}, None),
        (nvml.H100, {"driver": "525.60.13"}, {"torch": "2.8.0", "cuda": "12.9"}, None),
        (nvml.H100, {"driver": "525.105.17"}, {"torch": "2.8.0", "cuda": "12.9"}, None),
        (nvml.V100, {}, {"torch": "2.14.1", "cuda": "13.0"}, ("fail", "gpu-arch-unsupported")),
        (nvml.V100, {}, {"torch": "2.14.1", "cuda": "12.6"}, None),
        (nvml.L40S, {}, {"torch": "2.14.1", "cuda": "13.0"}, None),
        (nvml.V100, {}, {"torch": "3.0.0", "cuda": "14.0"}, None),
        (nvml.H100, {}, {"torch": "2.6.0"}, ("error", None)),
        (nvml.H100, {}, {"numpy": "2.0.0"}, None),
    ],
)
def test_a_build_is_held_against_driver_and_card(monkeypatch, tmp_path, model, machine, versions, expected):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    nvml.install(monkeypatch, nvml.cards(1, model), **machine)
    found = obstacle(discover("cuda"), NOTHING, versions=versions, scratch=tmp_path)
    assert (found and (found.outcome, found.cause)) == expected
    assert obstacle(discover("cpu"), NOTHING, versions=versions, scratch=tmp_path) is None


def test_what_x86_wheels_hold_says_nothing_of_arm_wheels(monkeypatch, tmp_path):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    nvml.install(monkeypatch, nvml.cards(1, nvml.V100))
    versions = {"torch": "2.11.0", "cuda": "12.8"}
    assert obstacle(discover("cuda"), NOTHING, versions=versions, scratch=tmp_path) is None


def test_in_a_container_the_hosts_driver_rules_nothing_out(monkeypatch, tmp_path):
    nvml.install(monkeypatch, nvml.cards(1), driver="535.104.05")
    versions, machine = {"torch": "2.16.0", "cuda": "13.2"}, discover("cuda")
    assert obstacle(machine, NOTHING, versions=versions, scratch=tmp_path).cause == "driver-too-old"
    assert obstacle(machine, NOTHING, versions=versions, scratch=tmp_path, is_contained=True) is None


def test_no_room_for_an_environment_is_a_full_disk(tmp_path):
    room_for(tmp_path, 1, "the environment")
    with pytest.raises(MachineError, match="the environment needs") as raised:
        room_for(tmp_path, 2**70, "the environment")
    assert raised.value.cause == "disk-full"

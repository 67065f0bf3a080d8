import gc
import os
import socket
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compat.environments.containers import registry
from compat.environments.containers.building import layers
from compat.environments.containers.container import ContainerLimits, unseen_settings
from compat.environments.containers.daemon import engine, failure_in, refusal
from compat.environments.containers.ownership import image_bytes
from compat.errors import InputError, MachineError
from compat.locking.lockfile import Lock, Pin


@pytest.fixture
def alone(project):
    project.variables["DOCKER_HOST"] = "unix://absent.sock"
    project.wheel("lib", "1.0")
    project.matrix('checks = []\n[axes]\nlib = ["1.0"]\n[[check]]\nname = "own"\ncommand = ["true"]\n')
    return project


def test_a_missing_engine_leaves_stacks_untested(alone):
    (row,) = alone.json("run", "--runner", "docker", expect=3)["rows"]
    assert row["status"] == "untested"
    assert "Start Docker or set DOCKER_HOST" in row["reason"]


def test_images_and_verify_cannot_tell_and_clean_does_its_part(alone):
    assert alone.json("images", expect=3)["images"][0]["status"] == "error"
    assert "no container engine" in alone.json("verify", "--image", "theirs", expect=3)["error"]
    assert alone.json("clean")["images"] == 0
    assert not list(alone.cache.glob("compat-*"))


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # the SDK leaves a refused socket open
def test_a_socket_that_is_closed_to_this_user_names_the_group(monkeypatch):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/engine.sock")
        os.chmod(f"{folder}/engine.sock", 0)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine.sock")
        user = os.geteuid()
        os.seteuid(user or 65534)  # root is refused nothing
        try:
            with pytest.raises(MachineError, match="group `docker`"), engine("ask"):
                pass
        finally:
            os.seteuid(user)
            gc.collect()


def test_answers_of_old_and_new_engines_read_alike():
    assert image_bytes({"LayersSize": 7}) == image_bytes({"ImageUsage": {"TotalSize": 7}}) == 7
    assert image_bytes({"ImageUsage": {}}) == 0
    assert failure_in({"error": "denied"}) == failure_in({"errorDetail": {"message": "denied"}}) == "denied"
    assert failure_in({"stream": "Step 1/9"}) is None


def test_a_full_image_store_is_a_full_disk():
    error = refusal("build the image", "write /opt/stack/lib/x.so: no space left on device", "Another fix.")
    assert error.cause == "disk-full"
    assert "compat clean" in str(error)


@pytest.mark.parametrize("name", ["", "Upper", "a b", "a\nRUN id", "me:hunter2@example.org/a", "a" * 600])
def test_a_bad_name_is_refused_and_not_repeated(name):
    with pytest.raises(InputError) as refused:
        registry.check_name("--image", name)
    assert "hunter2" not in str(refused.value)


def test_names_may_have_a_port_a_tag_and_a_digest_and_repositories_only_a_port():
    for name in ("base", "example.org:5000/a/b_c:1.2-x", f"example.org/a@sha256:{'0' * 64}"):
        registry.check_name("--image", name)
    registry.check_repository("example.org:5000/a/b")
    with pytest.raises(InputError):
        registry.check_repository("example.org:5000/a/b:tag")


@pytest.mark.parametrize("written", ["512m", "512MB", " 512 MiB ", "0.5g", str(512 << 20)])
def test_sizes_are_read_as_people_write_them(monkeypatch, written):
    monkeypatch.setenv("COMPAT_CONTAINER_MEMORY", written)
    assert ContainerLimits.from_variables().memory == 512 << 20


@pytest.mark.parametrize("written", ["much", "-1g", "0", "16", "infg", "nang", "b"])
def test_other_sizes_are_bad_input(monkeypatch, written):
    monkeypatch.setenv("COMPAT_CONTAINER_SHM", written)
    with pytest.raises(InputError, match="COMPAT_CONTAINER_SHM"):
        ContainerLimits.from_variables()


def test_only_settings_that_point_outside_the_container_are_left_out():
    given = {
        "LD_LIBRARY_PATH": "/repo/lib:/usr/local/cuda/lib64",
        "LD_PRELOAD": "/repo/lib/libnccl.so",
        "TORCH_HOME": "/repo/../models",
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_FILE": "/dev/stderr",
        "PYTHONPATH": "/elsewhere",
    }
    assert unseen_settings(given, [Path("/repo")]) == ["LD_LIBRARY_PATH", "TORCH_HOME"]


def lock_of(names):
    return Lock.of([Pin(name, "1") for name in names], python="3.11", platform="Linux")


def test_an_nccl_override_leaves_the_torch_layer_alone():
    names = ["torch", "triton", "nvidia-cublas-cu12", "nvidia-nccl-cu12", "nvidia-ml-py", "torchao"]
    assert {layer: [pin.name for pin in pins] for layer, pins in layers(lock_of(names)).items()} == {
        "torch": ["nvidia-cublas-cu12", "torch", "triton"],
        "support": ["nvidia-nccl-cu12"],
        "stack": ["nvidia-ml-py", "torchao"],
    }


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sets(st.from_regex(r"(torch|numpy|nvidia-(cu|nccl|nv)|x)[a-z]{0,2}", fullmatch=True)))
def test_each_package_is_in_one_layer_and_the_last_is_the_stacks(names):
    found = layers(lock_of(names))
    assert sorted(pin.name for pins in found.values() for pin in pins) == sorted(names)
    assert list(found)[-1] == "stack"

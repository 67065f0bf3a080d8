"""Checks, and drills of faults, in real containers of one image."""

import json
import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from compat.environments.base import Launch
from compat.environments.containers.container import Container, ContainerLimits
from compat.environments.programs import install_programs
from compat.errors import MachineError
from tests.support import nvml
from tests.support.docker import DockerProject, Relay, docker_project
from tests.support.project import wait_until

pytestmark = pytest.mark.docker

WAITS = "import time; open('started', 'w'); time.sleep(600)"
FILLS = "with open('{}/big', 'wb') as file: file.write(bytes(64 << 20))"


@pytest.fixture(scope="module")
def built(client, tmp_path_factory):
    with docker_project(tmp_path_factory.mktemp("containers") / "project") as project:
        project.wheel("lib", "1.0")
        project.check("")
        project.image = project.in_docker("images")["images"][0]["image"]
        yield project


@pytest.fixture
def project(built, client):
    shutil.rmtree(built.out, ignore_errors=True)
    (built.folder / "started").unlink(missing_ok=True)
    yield built
    assert built.containers(client) == []


def result_of(project, *arguments, **options):
    (row,) = project.in_docker("run", *arguments, **options)["rows"]
    return {"status": row["status"], **row["results"][0]}


def started(project, **options):
    project.check(WAITS)
    process = project.start(*project.arguments("run"), "--json", **options)
    wait_until((project.folder / "started").exists)
    return process


def test_a_check_sees_its_folder_and_little_else_of_the_machine(project, tmp_path):
    (tmp_path / "data").write_text("mounted")
    project.check("""
        import json, os, shutil, socket, sys, lib
        json.dump({
            "interfaces": [name for _, name in socket.if_nameindex()],
            "shm": shutil.disk_usage("/dev/shm").total,
            "init": open("/proc/1/comm").read().strip(),
            "data": open(os.environ["DATA"]).read(),
            "prefix": sys.prefix,
            "compiled": os.path.getmtime(lib.__cached__) < os.path.getmtime("check.py"),
            "variables": dict(os.environ),
        }, open("seen.json", "w"))
    """)
    env = {"NCCL_DEBUG": "INFO", "MINE": "kept", "LD_LIBRARY_PATH": "/usr/lib/mine", "TMPDIR": "/var/tmp"}
    data = {"COMPAT_CONTAINER_MOUNTS": str(tmp_path), "DATA": str(tmp_path / "data")}

    assert result_of(project, env=env | data)["status"] == "good"

    seen = json.loads((project.folder / "seen.json").read_text())
    assert (seen["interfaces"], seen["init"], seen["prefix"]) == (["lo"], "docker-init", "/opt/stack")
    assert seen["shm"] >= 1 << 30
    assert seen["compiled"]
    assert seen["data"] == "mounted"
    assert [seen["variables"].get(name) for name in env] == ["INFO", "kept", None, None]
    assert seen["variables"]["NVIDIA_VISIBLE_DEVICES"] == "void"


def test_a_result_is_reused_for_a_stack_that_differs_only_in_what_was_not_touched(project):
    project.wheel("unused", "1.0")
    project.check("import lib", axes='lib = ["1.0"]\nunused = ["1.0", "none"]')
    rows = project.in_docker("run")["rows"]
    assert sorted((row["status"], row["results"][0]["evidence"]) for row in rows) == [
        ("good", "ran"),
        ("good", "reused"),
    ]


def test_a_user_whom_the_image_does_not_know_has_a_name_a_home_and_their_own_files(project, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    program = "import getpass, os; getpass.getuser(); assert os.access(os.path.expanduser('~'), os.W_OK)"
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        programs = install_programs(work)
        for folder in (work, work / "events", work / "home"):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
        order = {"command": ["python", "-c", program], "cwd": scratch, "path": [], "timeout": 60, "world": 1}
        order |= {"variables": {"COMPAT_EVENTS": f"{work}/events"}, "no_progress": None, "lifeline": None}
        (work / "order.json").write_text(json.dumps(order))

        container = Container("/opt/stack/bin/python", project.image, {}, ContainerLimits.from_variables())
        container.supervise(Launch(programs, work, (work,), (programs,), (), network=False))

        assert json.loads((work / "observation.json").read_text())["exit_code"] == 0
        assert (work / "log").stat().st_uid == 54321


def test_an_engine_that_cannot_see_our_folders_is_told_from_a_broken_stack(project, tmp_path):
    container = Container("python", project.image, {}, ContainerLimits.from_variables())
    with pytest.raises(MachineError, match="run compat where the engine runs"):
        container.inventory(tmp_path / "only-on-the-client")


@pytest.mark.parametrize(
    ("program", "limit", "size", "cause"),
    [
        ("held = b'x' * (1 << 30)", "MEMORY", "128MB", "host-oom"),
        (FILLS.format("/dev/shm"), "SHM", "8MB", "shm-too-small"),
        (FILLS.format("/tmp"), "TMP", "8MB", "disk-full"),
    ],
    ids=["memory", "shm", "tmpfs"],
)
def test_a_limit_is_the_machines_fault(project, program, limit, size, cause):
    project.check(program)
    result = result_of(project, env={f"COMPAT_CONTAINER_{limit}": size}, expect=3)
    assert (result["status"], result["outcome"], result["cause"]) == ("untested", "error", cause)


def test_a_supervisor_that_is_killed_for_memory_still_gives_the_cause(project):
    project.check("""
        import os
        with open(f"/proc/{os.getppid()}/oom_score_adj", "w") as file: file.write("1000")
        held = b'x' * (1 << 30)
    """)
    result = result_of(project, env={"COMPAT_CONTAINER_MEMORY": "128MB"}, expect=3)
    assert result["cause"] == "host-oom"
    assert "COMPAT_CONTAINER_MEMORY" in result["reason"]


def test_a_time_limit_is_a_failure_with_a_stack_in_the_log(project):
    project.check(WAITS, timeout=1)
    result = result_of(project)
    assert (result["status"], result["cause"]) == ("broken", "killed-by-timeout")
    assert 'check.py", line 1' in (project.out / result["log"]).read_text()


def test_a_gpu_that_the_engine_cannot_give_is_an_error(project, tmp_path):
    project.check("")
    result = result_of(project, "--device", "cuda", env=nvml.environment(tmp_path, nvml.cards(1)), expect=3)
    assert (result["status"], result["outcome"]) == ("untested", "error")
    assert "NVIDIA Container Toolkit" in result["reason"]


def test_an_engine_that_stops_mid_run_is_an_error_and_the_next_run_tidies_up(project, client):
    relay = Relay()
    try:
        process = started(project, env={"DOCKER_HOST": relay.host})
    finally:
        relay.stop()
    with process:
        (row,) = json.loads(process.communicate(timeout=60)[0])["rows"]
    assert (process.returncode, row["status"], row["results"][0]["cause"]) == (3, "untested", "terminated")
    assert "engine stopped answering" in row["reason"]
    assert len(project.containers(client)) == 1
    project.check("")
    assert result_of(project)["status"] == "good"


def test_an_interrupt_removes_the_container(project):
    with started(project) as process:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130


def test_a_live_runs_container_is_spared_and_a_killed_runs_ends_and_is_removed(project, client, tmp_path):
    def states():
        return [container["State"] for container in project.containers(client)]

    with started(project) as process:
        try:
            project.in_docker("images")
            DockerProject(tmp_path / "other").compat("clean")
            assert states() == ["running"]
        finally:
            process.kill()
    wait_until(lambda: states() == ["exited"])
    assert "removed 1 container" in project.compat(*project.arguments("images")).stderr


def test_a_push_that_fails_keeps_the_verdict_and_cannot_tell(project):
    project.check("")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (row,) = project.in_docker("run", "--push", f"127.0.0.1:{closed.getsockname()[1]}/a", expect=3)[
            "rows"
        ]
    assert (row["status"], row["image"]) == ("good", None)

"""Programs in containers: the supervisor of a check, and the small ones that compat needs itself."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import DockerException
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from compat.environments.base import Launch
from compat.environments.containers import variables
from compat.environments.containers.daemon import engine, refusal
from compat.environments.containers.limits import ContainerLimits
from compat.errors import MachineError

_PULSE_SECONDS = 20
_KILLED = 137
_INVENTORY = (
    "import json, sys; from compat_harness.inventory import installed; "
    "print(json.dumps(dict(installed(), executable=sys.executable)))"
)


@dataclass(frozen=True)
class ContainerExit:
    status: int
    output: str
    out_of_memory: bool

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2]


@dataclass(frozen=True)
class Container:
    """An image as an environment."""

    python: str
    image: str
    labels: Mapping[str, str]
    limits: ContainerLimits
    python_path: str = ""  # the image's own

    def supervise(self, launch: Launch) -> None:
        order_file, home = launch.folder / "order.json", launch.folder / "home"
        order = json.loads(order_file.read_bytes())
        readable = [*launch.readable, *self.limits.mounts, *variables.setting_files(order["variables"])]
        mounted = [*launch.writable, *readable]
        for name in variables.unseen_settings(order["variables"], mounted):
            del order["variables"][name]
        if self.python_path:
            order["variables"]["PYTHONPATH"] += os.pathsep + self.python_path
        order_file.write_text(json.dumps(order))
        home.mkdir(exist_ok=True)
        with (
            engine("run the check's container") as api,
            self.started(
                api,
                ["-S", "-m", "compat_harness.supervisor", str(launch.folder)],
                launch.programs,
                mounts=bind(launch.writable, readable),
                environment=variables.for_container(mounted, home),
                gpus=launch.gpus,
                network_mode="host" if launch.network else "none",
                shm_size=self.limits.shm,
                mem_limit=self.limits.memory,
                memswap_limit=self.limits.memory,
                tmpfs={"/tmp": f"exec,mode=1777,size={self.limits.tmp}"} if self.limits.tmp else None,
            ) as container,
        ):
            ending = wait(api, container)
        if ending.status:
            raise self._lost_supervisor(ending)

    def _lost_supervisor(self, ending: ContainerExit) -> MachineError:
        # The engine misses an OOM kill now and then.
        if ending.out_of_memory or (ending.status == _KILLED and self.limits.memory):
            fix = "Raise COMPAT_CONTAINER_MEMORY." if self.limits.memory else "Use fewer ranks or jobs."
            return MachineError(f"the check's container ran out of memory. {fix}", "host-oom")
        if ending.status > 128:
            message = f"the check's container was ended from outside, by signal {ending.status - 128}."
            return MachineError(message, "terminated")
        cause = "disk-full" if "No space left" in ending.output else None
        return MachineError(
            f"the check's supervisor ended with status {ending.status}. {ending.last_line}", cause
        )

    def inventory(self, programs: Path) -> dict[str, Any] | str:
        """What `compat_harness.inventory` finds, and the interpreter's path; or else why it found nothing."""
        with (
            engine("list the image's packages") as api,
            self.started(api, ["-c", _INVENTORY], programs) as container,
        ):
            ending = wait(api, container)
        try:
            return dict(json.loads(ending.last_line))
        except (ValueError, TypeError):
            return ending.last_line

    @contextmanager
    def started(
        self,
        api: docker.APIClient,
        arguments: Sequence[str],
        folder: Path,
        *,
        mounts: Sequence[Mount] = (),
        environment: Mapping[str, str] | None = None,
        gpus: Sequence[str] = (),
        network_mode: str = "none",
        **resources: Any,
    ) -> Iterator[str]:
        """The image's Python, as the calling user, in `folder`. The container is removed whatever happens."""
        # A rootless engine's root is the calling user.
        is_rootless = "name=rootless" in (api.info().get("SecurityOptions") or ())
        if gpus:
            resources["device_requests"] = [DeviceRequest(device_ids=list(gpus), capabilities=[["gpu"]])]
            resources["ulimits"] = [] if is_rootless else [Ulimit(name="memlock", soft=-1, hard=-1)]
            # Without it Docker refuses the NUMA calls that NCCL 2.24 to 2.26.2 needs for shared memory.
            resources["cap_add"] = ["SYS_NICE"]
        host = api.create_host_config(
            mounts=list(mounts) or bind((), [folder]),
            network_mode=network_mode,
            init=True,
            group_add=[] if is_rootless else [str(group) for group in os.getgroups()],
            userns_mode="host",
            security_opt=["label=disable"],  # or SELinux hides the mounted folders
            log_config=LogConfig(type="json-file"),
            **resources,
        )
        # CUDA base images ask for all cards.
        fixed = {"NVIDIA_VISIBLE_DEVICES": ",".join(gpus) or "void", "PYTHONSAFEPATH": ""}
        container = api.create_container(
            self.image,
            list(arguments),
            entrypoint=[self.python],
            name=f"compat-{os.urandom(6).hex()}",
            # torchrun looks its host's name up, and stalls where nothing answers.
            hostname="localhost" if network_mode == "none" else None,
            user="0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
            working_dir=str(folder),
            environment={**(environment or {}), **fixed},
            labels=dict(self.labels),
            healthcheck={"test": ["NONE"]},
            host_config=host,
            use_config_proxy=False,
        )["Id"]
        try:
            if gpus and not api.inspect_container(container)["HostConfig"].get("DeviceRequests"):
                raise refusal("get GPUs", "the engine dropped the request, as Podman does", "Use Docker.")
            api.start(container)
            yield container
        finally:
            with suppress(DockerException, OSError):  # the engine is gone; the next run removes it
                api.remove_container(container, v=True, force=True)


def wait(api: docker.APIClient, container: str) -> ContainerExit:
    """Asks again now and then, since an engine that hangs would never end a single wait."""
    while (state := api.inspect_container(container)["State"])["Running"]:
        try:
            api.wait(container, timeout=_PULSE_SECONDS)
        except requests.RequestException:
            time.sleep(0.2)
    output = api.logs(container, stderr=bool(state["ExitCode"]))
    return ContainerExit(state["ExitCode"], output.decode(errors="replace"), state["OOMKilled"])


def bind(writable: Iterable[Path], readable: Iterable[Path]) -> list[Mount]:
    """Unlike a volume, a mount fails where the engine lacks the folder, and does not make an empty one."""
    places = dict.fromkeys(readable, True) | dict.fromkeys(writable, False)
    return [Mount(str(path), str(path), "bind", read_only=read_only) for path, read_only in places.items()]

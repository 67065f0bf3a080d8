"""Programs in containers: the supervisor of a check, and the small ones that compat needs itself."""

import getpass
import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import DockerException
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from compat.environments.base import Launch, inherited_variables, supervisor_error
from compat.environments.containers.daemon import engine, refusal
from compat.errors import InputError, MachineError
from compat.sizes import size_variable

_PULSE_SECONDS = 20
_KILLED = 137
_INVENTORY = (
    "import json, sys; from compat_harness.inventory import installed; "
    "print(json.dumps(dict(installed(), executable=sys.executable)))"
)
_SIZES = range(1 << 20, 1 << 50)
_NCCL_ADVICE = 1 << 30  # for /dev/shm
# These variables describe this machine, and the image has its own.
_THE_MACHINES = re.compile(
    r"PATH|HOME|HOSTNAME|(OLD)?PWD|LANG(UAGE)?|CC|CXX|CUDA_VERSION|(LC|LD|XDG|SSH|DOCKER|NVIDIA|CONDA)_\w+"
)
_SETTING = re.compile(r"(NCCL|TORCH|LD)_\w+")


@dataclass(frozen=True)
class ContainerLimits:
    """How much of this machine a check's container gets, as the user has set it."""

    shm: int  # bytes, like the next two
    memory: int | None = None
    tmp: int | None = None
    mounts: tuple[Path, ...] = ()  # to read, besides what the check is known to need

    @classmethod
    def from_variables(cls) -> "ContainerLimits":
        # As large as the one that a check in a venv would get.
        shm = max(_NCCL_ADVICE, shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0)
        return cls(_size("SHM") or shm, _size("MEMORY"), _size("TMP"), _mounts())


def _mounts() -> tuple[Path, ...]:
    written = filter(None, os.environ.get("COMPAT_CONTAINER_MOUNTS", "").split(os.pathsep))
    paths = tuple(Path(os.path.abspath(os.path.expanduser(path))) for path in written)
    for path in paths:
        if not os.path.exists(path):
            raise InputError(
                f"COMPAT_CONTAINER_MOUNTS: {path} does not exist. List folders as /data:/models."
            )
    return paths


def _size(what: str) -> int | None:
    name = f"COMPAT_CONTAINER_{what}"
    size = size_variable(name, kilo=1024)  # as Docker counts
    if size is not None and size not in _SIZES:
        raise InputError(f"{name} is not a size of 1MB or more. Write one such as 512MB or 16GB.")
    return size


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
        order = launch.order()
        readable = [*launch.readable, *self.limits.mounts, *setting_files(order["variables"])]
        mounted = [*launch.writable, *readable]
        for name in unseen_settings(order["variables"], mounted):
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
                environment=_variables(mounted, home),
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
        return supervisor_error(ending.status, ending.output)

    def inventory(self, programs: Path) -> dict[str, Any] | str:
        """Return what `compat_harness.inventory` finds and the interpreter's path, or else why it found nothing."""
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
        """Start the image's Python as the calling user, in `folder`. Remove the container whatever happens."""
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
    """Wait for a container's end, and ask again now and then in case the engine hangs."""
    while (state := api.inspect_container(container)["State"])["Running"]:
        try:
            api.wait(container, timeout=_PULSE_SECONDS)
        except requests.RequestException:
            time.sleep(0.2)
    output = api.logs(container, stderr=bool(state["ExitCode"]))
    return ContainerExit(state["ExitCode"], output.decode(errors="replace"), state["OOMKilled"])


def bind(writable: Iterable[Path], readable: Iterable[Path]) -> list[Mount]:
    """Mount folders at their own paths. Unlike a volume, a mount fails where the engine lacks the folder."""
    places = dict.fromkeys(readable, True) | dict.fromkeys(writable, False)
    return [Mount(str(path), str(path), "bind", read_only=read_only) for path, read_only in places.items()]


def _is_visible(value: str, mounted: Collection[Path]) -> bool:
    """Say whether each path in a value names the same thing inside as outside."""
    paths = [part for part in re.split(r"[: ]", value) if re.match("/[^/]", part)]
    folders = [*mounted, Path("/dev")]
    return all(any(Path(os.path.normpath(path)).is_relative_to(f) for f in folders) for path in paths)


def _variables(mounted: Collection[Path], home: Path) -> dict[str, str]:
    """Choose the caller's variables that make sense inside. The image has no passwd entry for the caller."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"user{os.getuid()}"
    kept = {
        name: value
        for name, value in inherited_variables().items()
        if not _THE_MACHINES.fullmatch(name) and _is_visible(value, mounted)
    }
    return kept | {"HOME": str(home), "USER": user, "LOGNAME": user}


def setting_files(variables: Mapping[str, str]) -> list[Path]:
    """List files such as NCCL's topology, but no libraries: this machine's were not built for the image."""
    named = [Path(value) for name, value in variables.items() if name.startswith(("NCCL_", "TORCH_"))]
    return [path for path in named if path.is_absolute() and os.path.isfile(path)]


def unseen_settings(variables: Mapping[str, str], mounted: Collection[Path]) -> list[str]:
    """Name the settings that point outside the container. They would hide the image's own libraries."""
    return [n for n, value in variables.items() if _SETTING.fullmatch(n) and not _is_visible(value, mounted)]

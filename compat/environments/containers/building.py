"""Builds an image's layers, each by one application of the Dockerfile.

The wheels never enter the build's context or a layer, and the build never sees an index. It shares the
network of a container that has only loopback, and that serves the wheels there.
"""

import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
from docker.errors import DockerException

from compat.environments.containers.container import Container, bind, wait
from compat.environments.containers.daemon import Streams, engine, refusal, stopped
from compat.environments.containers.ownership import ContainerOwner
from compat.locking.lockfile import Lock, Pin
from compat.locking.wheelhouse import Wheel

PYTHON = "/opt/stack/bin/python"
_PACKAGE = Path(__file__).parents[2]
_PORT = 8000
_SERVER = f"""
import fcntl, http.server as http, socketserver, sys, threading
http.SimpleHTTPRequestHandler.log_message = lambda *_: None
server = socketserver.ThreadingTCPServer(("127.0.0.1", {_PORT}), http.SimpleHTTPRequestHandler)
server.daemon_threads = True
threading.Thread(target=server.serve_forever, daemon=True).start()
with open(sys.argv[1]) as lifeline:
    print("ready", flush=True)
    fcntl.flock(lifeline, fcntl.LOCK_SH)
"""
_COMPLAINT = re.compile(r"^(ERROR|E): |No space left|not found")
# A package goes in the first layer that names it. One that is misplaced costs disk, never a wrong result.
_LAYERS = {
    # What every torch build pins exactly.
    "torch": r"torch|(pytorch-)?triton|nvidia-(?!nvjitlink|cudnn-frontend|cutlass)(cu|nv)[\w-]+",
    # What seldom moves while torch stays: NCCL can be overridden, and some builds leave the rest open.
    "support": r"nvidia-(nccl|nvjitlink)[\w-]*|sympy|mpmath",
    "numerics": r"numpy|scipy|pandas|pyarrow|scikit-learn|networkx",
}


def dockerfile() -> bytes:
    in_a_wheel = _PACKAGE / "Dockerfile"
    return (in_a_wheel if in_a_wheel.is_file() else _PACKAGE.parent / "images" / "Dockerfile").read_bytes()


def layers(lock: Lock) -> dict[str, list[Pin]]:
    """Split a lock into layers, those that the most stacks share first. The last is the stack's own."""
    left, found = dict(lock.pins), {}
    for layer, pattern in _LAYERS.items():
        if pins := [left.pop(name) for name in list(left) if re.fullmatch(pattern, name)]:
            found[layer] = pins
    return found | {"stack": list(left.values())}


@dataclass(frozen=True)
class Step:
    parent: Container  # its `python` is the base's
    python: str  # major.minor
    tag: str
    labels: Mapping[str, str]
    requirements: str = ""  # all that the image holds afterwards
    # None adds the compiler. Only that build has the network, for apt.
    wheels: Sequence[Wheel] | None = None


def build(step: Step, run: ContainerOwner, streams: Streams, say: Callable[[str], None]) -> None:
    with engine("build the image") as api:
        if step.wheels is None:
            _build(api, step, {}, None, streams, say)
            return
        arguments = {"COMPILER": "", "PIP_OPTIONS": f"--no-index --find-links http://127.0.0.1:{_PORT}/"}
        with _serving(api, step, run) as server:
            _build(api, step, arguments, f"container:{server}", streams, say)


@contextmanager
def _serving(api: docker.APIClient, step: Step, run: ContainerOwner) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=run.folder, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        for wheel in step.wheels or ():
            try:
                os.link(wheel.path.resolve(), folder / wheel.path.name)
            except OSError:
                shutil.copyfile(wheel.path, folder / wheel.path.name)
        arguments, mounts = ["-I", "-S", "-c", _SERVER, str(run.lifeline)], bind((), [folder, run.lifeline])
        with step.parent.started(api, arguments, folder, mounts=mounts) as server:
            output = api.logs(server, stream=True, follow=True, stderr=False)
            if not next(output, b"").startswith(b"ready"):
                fix = f"Give --base-image an image with python{step.python} on its PATH."
                raise refusal(f"start Python {step.python}", wait(api, server).last_line, fix)
            output.close()
            yield server


def _build(
    api: docker.APIClient,
    step: Step,
    arguments: Mapping[str, str],
    network: str | None,
    streams: Streams,
    say: Callable[[str], None],
) -> None:
    def ask() -> object:
        # The base is local, so no login is needed. The SDK would run every credential helper, and fail with any.
        vars(api)["_set_auth_headers"] = lambda headers: None
        return api.build(
            fileobj=_context({"Dockerfile": dockerfile(), "lock.txt": step.requirements.encode()}),
            custom_context=True,
            tag=step.tag,
            labels=dict(step.labels),
            buildargs={"BASE": step.parent.image, "PYTHON": step.python, **arguments},
            network_mode=network,
            use_config_proxy=network is None,
            nocache=True,  # the tag is the cache; and so no two builds share a half-made image
            rm=True,
            forcerm=True,
            decode=True,
        )

    made, is_done = None, False
    complaints: list[str] = []
    try:
        for event in streams.follow(api, ask):
            for line in re.sub(r"\x1b\[\d*m", "", event.get("stream", "")).splitlines():
                if found := re.fullmatch(r" ---> ([0-9a-f]{12})", line):
                    made = found[1]
                elif line.startswith("Successfully installed"):
                    say("installed; compiling and storing it")
                elif line.startswith("Successfully tagged"):
                    is_done = True
                elif _COMPLAINT.search(line):
                    complaints.append(line)
        if not is_done:
            raise stopped("build the image")
    except BaseException as error:
        if made and made not in step.parent.image:
            with suppress(DockerException, OSError):
                api.remove_image(made)
        # A failed RUN is reported with its whole command, which says less than its output.
        if complaints and "non-zero code" in str(error):
            raise refusal("build the image", " ".join(complaints[-3:])) from None
        raise


def _context(files: Mapping[str, bytes]) -> io.BytesIO:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    context.seek(0)
    return context

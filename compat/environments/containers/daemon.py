"""Talking to the container engine. Whatever goes wrong there is the machine's fault, and the fix is named."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import docker
import requests
import urllib3
from docker.credentials import StoreError
from docker.errors import APIError, DockerException
from docker.types import CancellableStream

from compat.errors import MachineError
from compat.redact import without_addresses

_ANSWER_SECONDS = 300  # a busy engine takes more than the usual minute to remove a large image
_SILENCE_SECONDS = 1800  # committing or compressing torch's layer says nothing for minutes
_BROKEN_CONNECTION = (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError)

# What the engine said, the cause, and the fix.
_FIXES = (
    (
        "docker-credential-|credentials store",
        None,
        "The credential helper that Docker's config.json names has failed: run `docker login`, or mend the file.",
    ),
    (
        "no space left|quota exceeded",
        "disk-full",
        "The engine's image store is full: run `compat clean`, or give the engine a larger data-root.",
    ),
    (
        "could not select device driver|nvidia-container|CDI device",
        None,
        "The engine cannot hand out GPUs: set up the NVIDIA Container Toolkit, or use --device cpu.",
    ),
    (
        "bind source path does not exist|mounts denied",
        None,
        "The engine must see this machine's folders at the same paths: run compat where the engine runs.",
    ),
)


class NoEngine(MachineError):
    pass


def refusal(doing: str, said: str, fix: str = "") -> MachineError:
    """Word the engine's complaint. `fix` is the advice if it names none of the known troubles."""
    known = ((cause, advice) for pattern, cause, advice in _FIXES if re.search(pattern, said, re.IGNORECASE))
    cause, fix = next(known, (None, fix))
    said = " ".join(without_addresses(said).split())[:250].rstrip(".")
    return MachineError(f"could not {doing}: {said}. {fix}".strip(), cause)


@contextmanager
def engine(doing: str, fix: str = "") -> Iterator[docker.APIClient]:
    """Connect for one piece of work. `doing` completes "could not ..."."""
    with closing(_connect()) as api:
        try:
            yield api
        except APIError as error:
            raise refusal(doing, str(error.explanation or error), fix) from None
        except _BROKEN_CONNECTION:
            raise stopped(doing) from None
        except (DockerException, StoreError) as error:
            raise refusal(doing, str(error), fix) from None


def failure_in(event: dict[str, Any]) -> str | None:
    """Return what a build, pull or push says went wrong. The plain `error` field is deprecated."""
    detail = event.get("errorDetail")
    return (detail.get("message") or str(detail)) if detail else event.get("error")


def stopped(doing: str) -> MachineError:
    message = f"could not {doing}: the container engine stopped answering. Start it, and run again."
    return MachineError(message, "terminated")


def _connect() -> docker.APIClient:
    try:
        return docker.from_env(timeout=_ANSWER_SECONDS).api
    except (DockerException, ImportError, ValueError, OSError) as error:
        if "PermissionError" in str(error):
            raise NoEngine(
                "this user may not use the container engine. Join the group `docker`, or set DOCKER_HOST "
                "to a rootless engine."
            ) from None
        raise NoEngine(
            "no container engine answers. Start Docker or set DOCKER_HOST; venvs need no engine."
        ) from None


class Streams:
    """The engine's long answers, to a build, a pull or a push. Hanging up makes it drop the work."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._open: set[CancellableStream[Any]] = set()
        self._is_closed = False

    def follow(self, api: docker.APIClient, ask: Callable[[], Any]) -> Iterator[dict[str, Any]]:
        """Yield the events that `ask` returns. Raise DockerException for one that reports a failure."""
        responses: list[requests.Response] = []
        api.hooks["response"] = [lambda response, **_: responses.append(response)]
        api.timeout = _SILENCE_SECONDS
        events = ask()
        stream: CancellableStream[Any] = CancellableStream(events, responses[-1])
        with self._guard:
            if self._is_closed:
                _hang_up(stream)
            self._open.add(stream)
        try:
            for event in events:
                if failure := failure_in(event):
                    raise DockerException(failure)
                yield event
        finally:
            with self._guard:
                self._open.discard(stream)

    def close(self) -> None:
        with self._guard:
            self._is_closed = True
            for stream in self._open:
                _hang_up(stream)


def _hang_up(stream: "CancellableStream[Any]") -> None:
    with suppress(OSError, AttributeError, DockerException):  # it has just ended by itself
        stream.close()

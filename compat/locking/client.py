"""Reads an index, over HTTP or from disk. Not reaching one is the machine's fault, and never a verdict."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote, urlsplit

from compat.errors import MachineError
from compat.locking.listing import Page, folder_page, parse_page
from compat.locking.settings import IndexSettings
from compat.redact import without_credentials, without_logins

if TYPE_CHECKING:
    from requests import Response

    from compat.locking.session import Session

T = TypeVar("T")
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_CONNECT_SECONDS = 10
_LONGEST_PAUSE = 60
ADVICE = "Check the network and the index that is set under [sources], or for uv or pip."


class BadAnswer(MachineError):
    """The server did not send what was asked for. It is worth asking again."""

    def __init__(self, message: str, status: int = 200, retry_after: str = "") -> None:
        super().__init__(f"{message} {'Check its credentials.' if status in (401, 403, 407) else ADVICE}")
        self.status = status  # 0 if the host could not be reached
        self.pause = int(retry_after) if retry_after.isdecimal() else 0


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def pause(attempt: int, at_least: float = 0) -> None:
    time.sleep(min(max(0.1 * 2.0**attempt, at_least), _LONGEST_PAUSE))


class Client:
    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._failing: dict[str, tuple[float, BadAnswer]] = {}  # by host or address, with when to ask again

    @cached_property
    def _session(self) -> "Session":
        from compat.locking.session import Session  # a run that the cache serves never imports requests

        return Session(self._settings)

    def page(
        self, url: str, project: str | None = None, missing: tuple[int, ...] = (404,), times: int = 3
    ) -> Page | None:
        """Return None if the page does not exist."""
        if path := local_path(url):
            if (file := path / "index.html" if path.is_dir() else path).is_file():
                return _parsed(file.read_bytes(), path.as_uri() + ("/" if path.is_dir() else ""), project)
            return folder_page(path) if path.is_dir() else None

        def read(response: "Response") -> Page:
            return _parsed(response.content, without_logins(response.url), project)

        return self.fetch(url, read, {"Accept": _ACCEPT}, missing, times)

    def fetch(
        self,
        url: str,
        read: Callable[["Response"], T],
        headers: Mapping[str, str],
        missing: tuple[int, ...] = (),
        times: int = 3,
        method: str = "GET",
    ) -> T | None:
        """Ask until `read` takes the answer without raising BadAnswer.

        Return None after a `missing` status has come `times` times: a mirror also sends one when its upstream blinks.
        After a host or address has used up its retries, each request is tried once until it recovers, and not at
        all just after a timeout. Otherwise each of a thousand stacks would wait for it in turn.
        """
        from compat.locking.session import NETWORK_ERRORS

        shown, attempt, retries = without_credentials(url), 0, self._settings.retries
        host = "{}://{}".format(*urlsplit(shown))
        if known := self._failing.get(host) or self._failing.get(url):
            if time.monotonic() < known[0]:
                raise MachineError(str(known[1]))
            retries = 0
        while True:
            # A mirror may be silent until it has the whole file from its upstream, so later attempts wait longer.
            timeout = (_CONNECT_SECONDS, self._settings.timeout * 2 ** min(attempt, 2))
            started, response = time.monotonic(), None
            try:
                with self._session.ask(method, url, headers, timeout) as response:
                    status, retry_after = response.status_code, response.headers.get("Retry-After", "")
                    if not response.ok and status not in missing:
                        raise BadAnswer(f"the index answered {status} for {shown} .", status, retry_after)
                    found = read(response) if response.ok else None
            except BadAnswer as error:
                failure = error
            except (*NETWORK_ERRORS, OSError, ValueError) as error:
                if response is not None and not isinstance(error, NETWORK_ERRORS):
                    raise  # `read` failed by itself, as on a full disk
                why = "its certificate is not trusted" if "SSL" in type(error).__name__ else "no answer"
                failure = BadAnswer(f"cannot reach the index at {host} ({why}).", status=0)
                if response is not None or "ReadTimeout" in type(error).__name__:
                    failure = BadAnswer(f"the answer from {shown} did not arrive whole.")
            else:
                self._failing.pop(host, None)
                self._failing.pop(url, None)
                if response.ok or not (times := times - 1):
                    return found
                continue
            if attempt >= retries:
                waited = time.monotonic() - started
                again = time.monotonic() + (min(4 * waited, 120) if waited > 1 else 0)
                self._failing[url if failure.status else host] = (again, failure)
                raise failure
            pause(attempt, failure.pause)
            attempt += 1


def _parsed(content: bytes, url: str, project: str | None) -> Page:
    try:
        return parse_page(content.decode("utf-8-sig", errors="replace"), url, project)
    except ValueError:
        raise BadAnswer(
            f"{without_credentials(url)} is not a package index: it may be a proxy's login page, or cut short."
        ) from None

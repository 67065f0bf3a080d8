"""Reads addresses of indexes, over HTTP or from disk. Not reaching one is the machine's fault, never a verdict."""

import itertools
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote, urlsplit

from compat.errors import MachineError
from compat.locking.listing import Page, folder_page, parse_page
from compat.locking.settings import IndexSettings
from compat.once import Once
from compat.redact import without_credentials, without_logins

if TYPE_CHECKING:
    from requests import Response

    from compat.locking.session import Session

T = TypeVar("T")
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_CONNECT_SECONDS = 10
_LONGEST_PAUSE = 60
_TIMES_MISSING = 3  # a mirror also answers "not found" when its upstream blinks
ADVICE = "Check the network and the index that is set under [sources], or for uv or pip."


class BadAnswer(MachineError):
    """Not what was asked for. It is worth asking again."""

    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause  # seconds that the server asked for


class DeadLink(BadAnswer):
    """403 or 404, which is also what an expired link gets."""


class _NoAnswer(BadAnswer):
    pass


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def pause(attempt: int, at_least: float = 0) -> None:
    time.sleep(min(max(0.1 * 2.0**attempt, at_least), _LONGEST_PAUSE))


class Client:
    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._sessions: Once[Session] = Once()
        self._failing: dict[str, tuple[float, BadAnswer]] = {}  # by host or address, with when to ask again

    def with_login(self, url: str) -> str:
        """The address with the credentials that the user gave for its host. Never store or show it."""
        parts = urlsplit(url)
        logins = [
            address
            for address in map(urlsplit, self._settings.addresses)
            if (address.scheme, address.hostname, address.port) == (parts.scheme, parts.hostname, parts.port)
            if address.username is not None
        ]
        above = [address for address in logins if parts.path.startswith(address.path)]
        return parts._replace(netloc=(above or logins)[0].netloc).geturl() if logins else url

    def page(
        self,
        url: str,
        project: str | None = None,
        *,
        missing: tuple[int, ...] = (404,),
        times: int = _TIMES_MISSING,
    ) -> Page | None:
        """None if it does not exist."""
        if path := local_path(url):
            return _local_page(path, project)

        def read(response: "Response") -> Page:
            return _parsed(response.content.decode(errors="replace"), without_logins(response.url), project)

        return self.fetch(url, read, missing=missing, times=times, headers={"Accept": _ACCEPT})

    def fetch(
        self,
        url: str,
        read: Callable[["Response"], T],
        *,
        missing: tuple[int, ...] = (),
        times: int = _TIMES_MISSING,
        headers: Mapping[str, str] | None = None,
        method: str = "GET",
    ) -> T | None:
        """Asks until `read` takes the answer without raising BadAnswer. None for a `missing` status, `times` times.

        What has used up its retries is asked only once a time until it answers, and not at all just after a
        timeout. Otherwise each of a thousand stacks would wait for it in turn.
        """
        host, retries = urlsplit(without_credentials(url)).netloc, self._settings.retries
        if known := self._failing.get(host) or self._failing.get(url):
            if time.monotonic() < known[0]:
                raise MachineError(str(known[1]))
            retries = 0
        failures, absences = 0, itertools.count(1)
        while True:
            started = time.monotonic()
            try:
                found = self._ask(method, url, headers or {}, missing, read, failures)
            except BadAnswer as failure:
                if failures >= retries:
                    waited = time.monotonic() - started
                    again = time.monotonic() + (min(4 * waited, 120) if waited > 1 else 0)
                    self._failing[host if isinstance(failure, _NoAnswer) else url] = (again, failure)
                    raise
                pause(failures, failure.pause)
                failures += 1
                continue
            self._failing.pop(host, None)
            self._failing.pop(url, None)
            if found or next(absences) == times:
                return found[0] if found else None

    def _ask(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        missing: tuple[int, ...],
        read: Callable[["Response"], T],
        failures: int,
    ) -> tuple[T] | None:
        from compat.locking.session import BROKEN, Session  # a run that the cache serves never needs requests

        parts = urlsplit(without_credentials(url))
        is_insecure = bool({parts.hostname, parts.netloc, "*"} & set(self._settings.insecure_hosts))
        session = self._sessions(is_insecure, lambda: Session(self._settings, self.with_login, is_insecure))
        # A mirror may be silent until it has the whole file from its upstream, so later attempts wait longer.
        timeout = (_CONNECT_SECONDS, self._settings.timeout * 2 ** min(failures, 2))
        try:
            response = session.ask(method, url, headers, timeout)
        except (*BROKEN, OSError, ValueError) as error:
            why = "its certificate is not trusted" if "SSL" in type(error).__name__ else "no answer"
            message = f"cannot reach the index at {parts.scheme}://{parts.netloc} ({why}). {ADVICE}"
            raise (BadAnswer if "ReadTimeout" in type(error).__name__ else _NoAnswer)(message) from None
        with response:
            if response.status_code in missing:
                return None
            if not response.ok:
                fix = "Check its credentials." if response.status_code in (401, 403, 407) else ADVICE
                wanted = response.headers.get("Retry-After", "")
                raise (DeadLink if response.status_code in (403, 404) else BadAnswer)(
                    f"the index answered {response.status_code} for {parts.geturl()} . {fix}",
                    int(wanted) if wanted.isdecimal() else 0,
                )
            try:
                return (read(response),)
            except BROKEN:
                raise BadAnswer(f"the answer from {parts.geturl()} broke off. {ADVICE}") from None


def _parsed(text: str, url: str, project: str | None) -> Page:
    try:
        return parse_page(text.removeprefix("\ufeff"), url, project)
    except ValueError:
        raise BadAnswer(
            f"{without_credentials(url)} is not a package index: it may be a proxy's login page, or cut short. "
            f"{ADVICE}"
        ) from None


def _local_page(path: Path, project: str | None) -> Page | None:
    page = path / "index.html" if path.is_dir() else path
    if page.is_file():
        return _parsed(page.read_text(errors="replace"), path.as_uri() + "/" * path.is_dir(), project)
    return folder_page(path) if path.is_dir() else None

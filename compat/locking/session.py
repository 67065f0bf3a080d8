"""An HTTP session that reaches what pip and uv reach, with their certificates, proxies and logins."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import requests
import truststore
import urllib3
from requests.adapters import HTTPAdapter

from compat import processes
from compat.locking.settings import IndexSettings
from compat.once import Once
from compat.redact import without_credentials

NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)


class _SystemTrust(HTTPAdapter):
    """Trusts the system's certificates. requests adds certifi's, or the bundle that the user set."""

    @cached_property
    def _context(self) -> ssl.SSLContext:
        # truststore and urllib3 would each parse their certificates for every connection, which takes longer than
        # the request. So keep the plain context that truststore has set up, and let it load each bundle once.
        system = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context = system.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").context
        context.load_verify_locations = cache(context.load_verify_locations)  # type: ignore[assignment]
        return context

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": self._context} if verify else pool


class Session:
    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._passwords: Once[str] = Once()
        self._session = requests.Session()
        self._session.mount("http://", HTTPAdapter(pool_maxsize=32))
        self._session.mount("https://", _SystemTrust(pool_maxsize=32))

    @contextmanager
    def ask(
        self, method: str, url: str, headers: Mapping[str, str], timeout: tuple[float, float]
    ) -> Iterator[requests.Response]:
        """Send a request and follow its redirects. Each host on the way gets its own login and proxy."""
        settings = self._settings
        for _ in range(self._session.max_redirects):
            parts = urlsplit(without_credentials(url))
            is_insecure = {parts.hostname, parts.netloc, "*"}.intersection(settings.insecure_hosts)
            is_direct = any(_covers(pattern, parts.hostname or "") for pattern in settings.no_proxy)
            with self._session.request(
                method,
                url,
                headers=dict(headers),
                auth=self._login(url),
                proxies={parts.scheme: settings.proxy} if settings.proxy and not is_direct else None,
                verify=False if is_insecure else settings.certificates or True,
                cert=settings.client_certificate,
                timeout=timeout,
                stream=True,
                allow_redirects=False,
            ) as response:
                if not response.next:
                    yield response
                    return
                url = str(response.next.url)
        raise requests.TooManyRedirects

    def _login(self, url: str) -> Any:
        """Return the user and password for an address. With None, requests looks in .netrc."""
        parts = urlsplit(self._settings.with_login(url))
        if (user := parts.username) is None:
            return None
        if parts.password is None and self._settings.uses_keyring:
            password = self._passwords(parts.netloc, lambda: self._from_keyring(user, parts.hostname or ""))
            return unquote_to_bytes(user), password.encode()
        return unquote_to_bytes(user), unquote_to_bytes(parts.password or "")

    def _from_keyring(self, user: str, host: str) -> str:
        """Look under each index's address and then under the host, as pip and uv do."""
        indexes = [without_credentials(a) for a in self._settings.addresses if urlsplit(a).hostname == host]
        for service in (*indexes, host):
            found = processes.run(["keyring", "get", service, unquote(user)])
            if found.returncode == 0 and found.stdout.strip():
                return found.stdout.rstrip("\r\n")
        return ""


def _covers(pattern: str, host: str) -> bool:
    """Match an entry of no-proxy as uv does: "*", an address, a network, or a domain with all below it."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(pattern.strip(), strict=False)
    return pattern == "*" or f".{host}".endswith("." + pattern.strip().lstrip(".").lower())

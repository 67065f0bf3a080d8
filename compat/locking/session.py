"""An HTTP session that reaches what pip and uv reach: their certificates, proxies and logins."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
import truststore
import urllib3
from requests.adapters import HTTPAdapter

from compat import processes
from compat.locking.settings import IndexSettings
from compat.once import Once
from compat.redact import without_credentials

BROKEN = (requests.RequestException, urllib3.exceptions.HTTPError)


def _covers(pattern: str, host: str) -> bool:
    """As uv reads an entry of no-proxy: "*", an address, a network, or a domain with all below it."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(pattern.strip(), strict=False)
    return pattern == "*" or f".{host}".endswith("." + pattern.strip().lstrip(".").lower())


class _SystemTrust(HTTPAdapter):
    """Trusts the system's certificates. requests adds certifi's, or the bundle that the user set."""

    def __init__(self) -> None:
        self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().__init__(pool_maxsize=32)

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self._context}


class Session(requests.Session):
    def __init__(self, settings: IndexSettings, with_login: Callable[[str], str], is_insecure: bool) -> None:
        super().__init__()
        self._settings = settings
        self._with_login = with_login
        self._verify = False if is_insecure else settings.certificates or True
        self._passwords: Once[str] = Once()
        self.cert = settings.client_certificate
        self.mount("http://", HTTPAdapter(pool_maxsize=32))
        self.mount("https://", HTTPAdapter(pool_maxsize=32) if is_insecure else _SystemTrust())

    def ask(
        self, method: str, url: str, headers: Mapping[str, str], timeout: tuple[float, float]
    ) -> requests.Response:
        return self.request(
            method,
            url,
            headers=dict(headers),
            auth=self._login(url),
            proxies=self._proxies(url),
            timeout=timeout,
            verify=self._verify,
            stream=True,
        )

    def rebuild_proxies(self, prepared_request: Any, proxies: Any) -> Any:
        """A redirect may lead to a host on the other side of the proxy."""
        chosen = self._proxies(prepared_request.url) if self._settings.proxy else proxies
        return super().rebuild_proxies(prepared_request, chosen)  # type: ignore[no-untyped-call, unused-ignore]

    def _proxies(self, url: str) -> dict[str, str]:
        proxy, host = self._settings.proxy, urlsplit(url).hostname or ""
        if not proxy or any(_covers(pattern, host) for pattern in self._settings.no_proxy):
            return {}
        return {"http": proxy, "https": proxy}

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """After a redirect too, a login in the index's address wins over .netrc."""
        super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call, unused-ignore]
        if login := self._login(prepared_request.url):
            prepared_request.prepare_auth(login)

    def _login(self, url: str) -> Any:
        parts = urlsplit(self._with_login(url))
        if (user := parts.username) is None:
            return None
        if parts.password is None and self._settings.uses_keyring:
            password = self._passwords(parts.netloc, lambda: self._from_keyring(user, parts.hostname or ""))
            return unquote_to_bytes(user), password.encode()
        return unquote_to_bytes(user), unquote_to_bytes(parts.password or "")

    def _from_keyring(self, user: str, host: str) -> str:
        """Stored under an index's address or under its host, where pip and uv look."""
        indexes = [without_credentials(a) for a in self._settings.addresses if urlsplit(a).hostname == host]
        for service in (*indexes, host):
            found = processes.run(["keyring", "get", service, unquote_to_bytes(user).decode()])
            if found.returncode == 0 and found.stdout.strip():
                return found.stdout.rstrip("\r\n")
        return ""

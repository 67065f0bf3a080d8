"""Where packages come from: the matrix's [sources], or else what the user has set for uv or pip."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

from compat.cuda_facts import PYTORCH_INDEX
from compat.errors import InputError
from compat.files import parse_toml, read_text
from compat.planning.matrix import Sources
from compat.redact import is_address

_CONFIG_LIMIT = 10_000_000
_USUAL_PORTS = {"http": 80, "https": 443}
# The settings of uv and pip that say how to reach an index. Any other could change a lock unseen.
_HARMLESS = re.compile(
    r"UV_(NATIVE_TLS|SYSTEM_CERTS|HTTP_\w+|CONCURRENT_\w+|KEYRING_PROVIDER|LINK_MODE|PYTHON_INSTALL_DIR)"
    r"|PIP_((DEFAULT_)?TIMEOUT|RETRIES)"
)
_FOREIGN = re.compile(r"(UV_|PIP_|PYTHON|VIRTUAL_ENV|CONDA_PREFIX|RUST_LOG|FORCE_COLOR|CLICOLOR_FORCE)\w*")


@dataclass(frozen=True, repr=False)  # any address may hold a credential
class IndexSettings:
    index: str | None  # None with no-index
    torch_index: str | None = PYTORCH_INDEX  # no-index drops the default one
    find_links: tuple[str, ...] = ()
    certificates: str | None = None
    client_certificate: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    proxy: str | None = None  # in place of the environment's
    no_proxy: tuple[str, ...] = ()  # hosts, domains and networks that are reached without `proxy`
    uses_keyring: bool = False
    retries: int = 5
    timeout: float = 30  # seconds of silence
    logins: tuple[str, ...] = ()  # further addresses, kept for their credentials
    # The rest comes from a user's lock. A package that it ties to indexes is looked for nowhere else.
    indexes_of: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    extra_indexes: tuple[str, ...] = ()  # asked for any package, before the main one

    @property
    def other_indexes(self) -> list[str]:
        return sorted({*self.extra_indexes, *(url for urls in self.indexes_of.values() for url in urls)})

    @property
    def addresses(self) -> list[str]:
        """List the addresses that must not reach an output folder."""
        given = (self.index, self.torch_index, *self.find_links, *self.other_indexes, *self.logins)
        return [url for url in given if url and url != PYTORCH_INDEX and not url.startswith("file:")]

    def with_login(self, url: str) -> str:
        """Add the credentials that the user gave for the address's host. Never store or show the result."""
        parts = urlsplit(url)
        logins = [given for given in map(urlsplit, self.addresses) if _has_login_for(given, parts)]
        if not logins:
            return url
        above = [given for given in logins if parts.path.startswith(given.path)]
        login = (above or logins)[0].netloc.rpartition("@")[0]
        return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()

    def environment(self) -> dict[str, str]:
        """Return the variables for uv and pip. Addresses travel here, since every user can see arguments."""
        variables = {
            k: v for k, v in os.environ.items() if _HARMLESS.fullmatch(k) or not _FOREIGN.fullmatch(k)
        }
        variables |= dict.fromkeys(("UV_NO_CONFIG", "UV_NO_WRAP", "NO_COLOR", "PIP_NO_INPUT"), "1")
        settings = {
            "UV_PYTHON_DOWNLOADS": "never",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_DEFAULT_INDEX": self.index,
            "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in self.find_links),
            "UV_KEYRING_PROVIDER": "subprocess" if self.uses_keyring else None,
            **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), self.certificates),
            **dict.fromkeys(("SSL_CLIENT_CERT", "PIP_CLIENT_CERT"), self.client_certificate),
            **dict.fromkeys(("UV_INSECURE_HOST", "PIP_TRUSTED_HOST"), " ".join(self.insecure_hosts)),
        }
        if self.proxy:
            variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), self.proxy)
            variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(self.no_proxy))
        return variables | {name: value for name, value in settings.items() if value}


def _has_login_for(given: SplitResult, wanted: SplitResult) -> bool:
    """Allow the same host and port, and the usual redirect from http to https, as pip does."""
    start, end = ((url.scheme, url.port or _USUAL_PORTS.get(url.scheme)) for url in (given, wanted))
    is_same_server = start == end or (start, end) == (("http", 80), ("https", 443))
    return given.username is not None and given.hostname == wanted.hostname and is_same_server


def index_settings(sources: Sources) -> IndexSettings:
    """Read the settings of uv and pip. Neither tool prints its own in a form that stays the same."""
    variable, pip = os.environ.get, _pip_settings()
    uv: dict[str, Any] = {}
    for file in reversed(_uv_files()):
        with suppress(InputError):  # a file that cannot be read is refused only if it might name the index
            uv |= _uv_settings(file)[0]
    hosts = f"{variable('UV_INSECURE_HOST', '')} {pip.get('trusted-host', '')}".split()
    hosts += map(str, uv.get("allow-insecure-host", ()))
    proxy, no_proxy = variable("PIP_PROXY"), None
    if not (proxy or any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ)):
        proxy = pip.get("proxy") or uv.get("https-proxy") or uv.get("http-proxy")
        no_proxy = None if pip.get("proxy") else uv.get("no-proxy")
    bundle = variable("REQUESTS_CA_BUNDLE") or variable("CURL_CA_BUNDLE")
    keyrings = (variable("UV_KEYRING_PROVIDER"), uv.get("keyring-provider"), pip.get("keyring-provider"))
    return IndexSettings(
        index=None if sources.no_index else sources.index or _address(*next(_main_indexes(pip))),
        torch_index=sources.torch_index or (None if sources.no_index else PYTORCH_INDEX),
        find_links=sources.find_links,
        certificates=variable("SSL_CERT_FILE") or pip.get("cert") or bundle,
        client_certificate=variable("SSL_CLIENT_CERT") or pip.get("client-cert"),
        insecure_hosts=tuple(host.rpartition("://")[2].rstrip("/") for host in hosts),
        proxy=(proxy if "://" in proxy else f"http://{proxy}") if isinstance(proxy, str) and proxy else None,
        no_proxy=tuple(map(str, no_proxy)) if isinstance(no_proxy, list) else (),
        uses_keyring="subprocess" in keyrings,
        retries=_first_number(variable("UV_HTTP_RETRIES"), pip.get("retries"), "5"),
        timeout=_first_number(variable("UV_HTTP_TIMEOUT"), pip.get("timeout"), "30") or 30,
        logins=sources.logins,
    )


def _first_number(*given: str | None) -> int:
    return next(int(text) for text in given if text and text.isdecimal())


def _main_indexes(pip: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each place that sets the main index, with its address. The first one counts."""
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if value := os.environ.get(name, "").strip():
            yield name, value
    for file in _uv_files():
        yield from ((str(file), url) for url in _uv_settings(file)[1])
    yield "index-url in pip.conf", pip.get("index-url") or public_index()


def _address(place: str, written: str) -> str:
    """Check an index's address. The complaint leaves it out, since a password in it could not be found."""
    if is_address(written := without_name(written)):
        return written
    if "://" not in written and (path := Path(written).expanduser()).is_dir():
        return path.resolve().as_uri()
    raise InputError(
        f"{place}: the index is neither a folder nor an address that can be read. "
        "Start it with https://, and escape any password."
    )


def public_index() -> str:
    """Return pip's default index, from the one module of pip that costs nothing to import."""
    from pip._internal.models.index import PyPI

    return PyPI.simple_url


def with_named_login(name: str, url: str, prefix: str = "UV_INDEX_") -> str:
    """Add the credentials of a named index, which uv and Poetry take from variables."""
    prefix += re.sub(r"\W", "_", name).upper()
    user, password = (quote(os.getenv(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return url.replace("://", f"://{user}:{password}@", 1) if (user or password) and "@" not in url else url


def without_name(written: str) -> str:
    """Turn NAME=URL, which uv's variables take, into the address with that index's credentials."""
    named = re.fullmatch(r"([\w.-]+)=(\w+://.*)", written)
    return with_named_login(named[1], named[2]) if named else written


def _config_folders() -> list[Path]:
    """Return the user's folder of settings, and then the system's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"), *map(Path, system)]


def _uv_files() -> list[Path]:
    """Return uv's files of settings, the nearest first."""
    folders = (Path.cwd(), *Path.cwd().parents)
    files = [folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")]
    files += [folder / "uv/uv.toml" for folder in (*_config_folders(), Path("/etc"))]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        files = []
    return list(filter(os.path.isfile, files))


def _uv_settings(file: Path) -> tuple[dict[str, Any], list[str]]:
    """Return a file's settings for uv, and the main indexes that they name."""
    try:
        config = parse_toml(read_text(file, limit=_CONFIG_LIMIT))
        config = config.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else config
        defaults = [index for index in config.get("index", []) if index.get("default")]
        urls = [with_named_login(index.get("name", ""), index["url"]) for index in defaults]
        urls += [config.get("pip", {}).get("index-url"), config.get("index-url", "")]
        return config, [url if "://" in url else str(file.parent / url) for url in urls if url]
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{file}: uv's settings cannot be read ({error}). Mend the file.") from None


def _pip_settings() -> dict[str, str]:
    """Return pip's settings by their names in pip.conf. A variable wins over a file, as it does for pip."""
    user, *system = (folder / "pip/pip.conf" for folder in _config_folders())
    legacy, of_venv = Path.home() / ".pip/pip.conf", Path(sys.prefix, "pip.conf")
    files = [*system, Path("/etc/pip.conf"), legacy, user, of_venv]
    if chosen := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if chosen == os.devnull else [*files, Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    for file in filter(os.path.isfile, files):
        try:
            parser.read_string(read_text(file, limit=_CONFIG_LIMIT))
        except configparser.Error:
            raise InputError(f"{file}: pip's settings cannot be read. Mend the file.") from None
    items = [item for name in ("global", "install") if name in parser for item in parser.items(name)]
    items += [
        (name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value.strip()
    ]
    return {key.lower().replace("_", "-").removeprefix("default-"): value for key, value in items}

"""Where packages come from: the matrix's [sources], or else what the user has set for uv or pip."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from compat.cuda_facts import PYTORCH_INDEX
from compat.errors import InputError
from compat.files import parse_toml, read_text
from compat.planning.matrix import Sources
from compat.redact import is_address

_CONFIG_LIMIT = 10_000_000
_UNREADABLE = "(unreadable)"
# The settings of uv and pip that say how to reach an index. Any other could change a lock unseen.
_HARMLESS = re.compile(
    r"UV_(NATIVE_TLS|SYSTEM_CERTS|HTTP_\w+|CONCURRENT_\w+|KEYRING_PROVIDER|LINK_MODE|PYTHON_INSTALL_DIR)"
    r"|PIP_((DEFAULT_)?TIMEOUT|RETRIES)"
)
_FOREIGN = re.compile(r"(UV_|PIP_|PYTHON|VIRTUAL_ENV|CONDA_PREFIX|RUST_LOG|FORCE_COLOR|CLICOLOR_FORCE)\w*")


@dataclass(frozen=True)
class IndexSettings:
    index: str | None = field(repr=False)  # None with no-index. Addresses may hold credentials
    torch_index: str | None = field(default=PYTORCH_INDEX, repr=False)  # no-index drops the default one
    find_links: tuple[str, ...] = field(default=(), repr=False)
    certificates: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    client_certificate: str | None = None
    proxy: str | None = field(default=None, repr=False)  # in place of the environment's
    uses_keyring: bool = False
    retries: int = 5
    timeout: float = 30  # seconds of silence
    no_proxy: tuple[str, ...] = ()  # hosts, domains and networks that are reached without `proxy`
    # What a user's lock names. A package that it ties to indexes is looked for nowhere else.
    indexes_of: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    extra_indexes: tuple[str, ...] = field(
        default=(), repr=False
    )  # asked for any package, before the main one
    logins: tuple[str, ...] = field(default=(), repr=False)  # further addresses, kept for their credentials

    @property
    def other_indexes(self) -> list[str]:
        return sorted({*self.extra_indexes, *(url for urls in self.indexes_of.values() for url in urls)})

    @property
    def has_index(self) -> bool:
        return bool(self.index or self.other_indexes)

    @property
    def addresses(self) -> list[str]:
        """Those that must not reach an output folder."""
        given = (self.index, self.torch_index, *self.find_links, *self.other_indexes, *self.logins)
        private = [url for url in given if url and url != PYTORCH_INDEX]
        return [url for url in private if not url.startswith("file:")]

    def environment(self) -> dict[str, str]:
        """For uv and pip. Addresses travel here, not in arguments, which every user of a machine can see."""
        variables = {
            k: v for k, v in os.environ.items() if _HARMLESS.fullmatch(k) or not _FOREIGN.fullmatch(k)
        }
        variables |= {"UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
        variables |= {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
        }
        if self.index:
            variables["UV_DEFAULT_INDEX"] = self.index
        if self.find_links:
            variables["UV_FIND_LINKS"] = ",".join(link.replace(",", "%2C") for link in self.find_links)
        if self.certificates:
            variables["SSL_CERT_FILE"] = variables["PIP_CERT"] = self.certificates
        if self.client_certificate:
            variables["SSL_CLIENT_CERT"] = variables["PIP_CLIENT_CERT"] = self.client_certificate
        if self.insecure_hosts:
            variables["UV_INSECURE_HOST"] = variables["PIP_TRUSTED_HOST"] = " ".join(self.insecure_hosts)
        if self.proxy:
            variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), self.proxy)
            variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(self.no_proxy))
        if self.uses_keyring:
            variables["UV_KEYRING_PROVIDER"] = "subprocess"
        return variables


def index_settings(sources: Sources) -> IndexSettings:
    pip, uv = _pip_settings(), list(_uv_settings())
    variable = os.environ.get

    def of_uv(key: str) -> Any:
        return next((config[key] for _, config in uv if config.get(key)), None)

    certificates = variable("SSL_CERT_FILE") or variable("PIP_CERT") or pip.get("cert")
    insecure = [variable("UV_INSECURE_HOST"), variable("PIP_TRUSTED_HOST"), pip.get("trusted-host")]
    hosts = [host for given in insecure for host in (given or "").split()]
    hosts += map(str, of_uv("allow-insecure-host") or ())
    proxy, no_proxy = variable("PIP_PROXY"), None
    if not (proxy or any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ)):
        proxy = pip.get("proxy") or of_uv("https-proxy") or of_uv("http-proxy")
        no_proxy = None if pip.get("proxy") else of_uv("no-proxy")
    keyrings = [variable("UV_KEYRING_PROVIDER"), variable("PIP_KEYRING_PROVIDER")]
    timeouts = (variable(name) for name in ("UV_HTTP_TIMEOUT", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"))
    return IndexSettings(
        None if sources.no_index else sources.index or _address(*next(_user_indexes(pip, uv))),
        sources.torch_index or (None if sources.no_index else PYTORCH_INDEX),
        sources.find_links,
        certificates or variable("REQUESTS_CA_BUNDLE") or variable("CURL_CA_BUNDLE"),
        tuple(host.rpartition("://")[2].rstrip("/") for host in hosts),
        variable("SSL_CLIENT_CERT") or variable("PIP_CLIENT_CERT") or pip.get("client-cert"),
        (proxy if "://" in proxy else f"http://{proxy}") if isinstance(proxy, str) and proxy else None,
        "subprocess" in (*keyrings, of_uv("keyring-provider"), pip.get("keyring-provider")),
        _count(variable("UV_HTTP_RETRIES"), variable("PIP_RETRIES"), pip.get("retries"), default=5),
        _count(*timeouts, pip.get("timeout"), default=30) or 30,
        tuple(map(str, no_proxy)) if isinstance(no_proxy, list) else (),
        logins=sources.logins,
    )


def _count(*given: str | None, default: int) -> int:
    return next((int(text) for text in given if text and text.isdecimal()), default)


def _user_indexes(pip: dict[str, str], uv: list[tuple[Path, dict[str, Any]]]) -> Iterator[tuple[str, str]]:
    """Each main index that is set, after where it is set. The first one counts."""
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if value := os.environ.get(name, "").strip():
            yield name, value
    for file, config in uv:
        yield from ((str(file), url) for url in _uv_indexes(file, config))
    yield "index-url in pip.conf", pip.get("index-url") or public_index()


def _address(place: str, written: str) -> str:
    """The complaint leaves the value out: where it cannot be parsed, its password cannot be found either."""
    if named := re.fullmatch(r"([\w.-]+)=(\w+://.*)", written):  # uv takes NAME=URL
        written = with_named_login(named[1], named[2])
    if is_address(written):
        return written
    if "://" not in written and (path := Path(written).expanduser()).is_dir():
        return path.resolve().as_uri()
    raise InputError(
        f"{place}: the index is neither a folder nor an address that can be read. "
        "Start it with https://, and escape any password."
    )


def public_index() -> str:
    """Asked of pip, in the one module that costs nothing to import."""
    from pip._internal.models.index import PyPI

    return PyPI.simple_url


def _config_folders() -> tuple[list[Path], Path]:
    system = [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    return system, Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _uv_settings() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each of uv's files, the nearest first. One that cannot be read is refused only if it would name the index."""
    system, user = _config_folders()
    files = [
        folder / name
        for folder in (Path.cwd(), *Path.cwd().parents)
        for name in ("uv.toml", "pyproject.toml")
    ]
    files += [folder / "uv" / "uv.toml" for folder in (user, *system, Path("/etc"))]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        files = []
    for file in filter(os.path.isfile, files):
        try:
            config = parse_toml(read_text(file, limit=_CONFIG_LIMIT))
            yield (
                file,
                dict(config.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else config),
            )
        except (ValueError, AttributeError, TypeError, InputError) as error:
            yield file, {_UNREADABLE: error}


def _uv_indexes(file: Path, config: dict[str, Any]) -> list[str]:
    try:
        if _UNREADABLE in config:
            raise config[_UNREADABLE]
        defaults = [index for index in config.get("index", []) if index.get("default")]
        urls = [with_named_login(index.get("name", ""), index["url"]) for index in defaults]
        urls += [config.get("pip", {}).get("index-url"), config.get("index-url", "")]
        return [url if "://" in url else str(file.parent / url) for url in urls if url]
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{file}: uv's settings cannot be read ({error}). Mend the file.") from None


def with_named_login(name: str, url: str, prefix: str = "UV_INDEX_") -> str:
    """uv and Poetry take the credentials of a named index from variables."""
    prefix += re.sub(r"\W", "_", name).upper()
    user, password = (
        quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")
    )
    return url.replace("://", f"://{user}:{password}@", 1) if (user or password) and "@" not in url else url


def _pip_settings() -> dict[str, str]:
    system, user = _config_folders()
    files = [*(folder / "pip" / "pip.conf" for folder in system), Path("/etc/pip.conf")]
    files += [Path.home() / ".pip" / "pip.conf", user / "pip" / "pip.conf", Path(sys.prefix, "pip.conf")]
    if chosen := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if chosen == os.devnull else [*files, Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    for file in filter(os.path.isfile, files):
        try:
            parser.read_string(read_text(file, limit=_CONFIG_LIMIT))
        except configparser.Error:
            raise InputError(f"{file}: pip's settings cannot be read. Mend the file.") from None
    sections = [section for section in ("global", "install") if parser.has_section(section)]
    return {key.replace("_", "-"): value for section in sections for key, value in parser.items(section)}

"""Wherever pip or uv can reach an index, compat can."""

import os
import socket
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from compat.errors import MachineError
from compat.locking.listing import parse_page
from compat.locking.settings import IndexSettings, index_settings
from compat.planning.matrix import Sources
from tests.locking.bench import Mirror, running, served, stack
from tests.support.wheels import make_wheel

APP = {"app": "1.0.0"}


def installs(bench, **sources):
    lock, uv = bench.locker(**sources).lock(stack("app=1.0.0")), bench.uv(**sources)
    uv("venv", "--no-project", "--python", uv.python(lock.python), "venv")
    return uv("pip", "sync", "-", "--require-hashes", "--python", "venv", text=lock.text).returncode == 0


def test_a_company_ca_in_the_systems_trust_store(bench, index, monkeypatch):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    script = f"""mkdir certs
        openssl req -x509 {key} -keyout ca.key -out certs/ca.pem -subj /CN=toy -addext keyUsage=keyCertSign
        openssl req {key} -keyout server.key -out server.csr -subj /CN=index -addext subjectAltName=IP:127.0.0.1
        openssl x509 -req -in server.csr -CA certs/ca.pem -CAkey ca.key -copy_extensions copy -out server.pem
        openssl rehash certs"""
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    accept = index._server.get_request

    def accept_securely():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    index._server.get_request = accept_securely
    index.add("app", "1.0.0")
    address = index.url.replace("http", "https") + "/simple"
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(MachineError, match="certificate is not trusted"):
        bench.pins("app=1.0.0", index=address)
    monkeypatch.setenv("SSL_CERT_DIR", str(bench.folder / "certs"))  # stands in for the system's
    assert installs(bench, index=address)


@pytest.mark.parametrize("place", ["PIP_PROXY", "home/pip/pip.conf", "uv.toml"])
def test_a_proxy_that_is_set_for_pip_or_uv_alone(bench, monkeypatch, place):
    class Proxy(Mirror):
        def _answer(self, path):
            return super()._answer(path.split("/", 3)[3])

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    proxy = Proxy(bench.folder / "proxy")
    proxy.add("app", "1.0.0")
    if place.isupper():
        monkeypatch.setenv(place, proxy.url)
    else:
        (bench.folder / place).parent.mkdir(parents=True, exist_ok=True)
        setting = f'http-proxy = "{proxy.url}"' if place == "uv.toml" else f"[global]\nproxy = {proxy.url}"
        (bench.folder / place).write_text(setting)
    try:
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            assert installs(bench, index=f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
    finally:
        proxy.stop()


def test_a_login_in_the_address_wins_over_a_default_in_netrc(bench, index, monkeypatch):
    index.login = "me:right"
    index.add("app", "1.0.0")
    (bench.folder / "netrc").write_text("default login anonymous password guest\n")
    monkeypatch.setenv("NETRC", str(bench.folder / "netrc"))
    assert installs(bench)


def test_a_password_from_the_keyring(bench, index, monkeypatch):
    index.login = "me:right"
    index.add("app", "1.0.0")
    (keyring := bench.folder / "keyring").write_text('#!/bin/sh\n[ "$3" = me ] && echo right\n')
    keyring.chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
    assert installs(bench, index=f"{index.url.replace(':right', '')}/simple")


def test_links_are_relative_to_the_pages_base(bench):
    wheel = make_wheel(bench.folder / "site/files", "app", "1.0.0")
    (page := bench.folder / "site/simple/app/index.html").parent.mkdir(parents=True)
    page.write_text(f'<html><head><base href="/files/"></head><a href="{wheel.name}">{wheel.name}</a></html>')
    with served(bench.folder / "site") as url:
        assert bench.pins("app=1.0.0", index=f"{url}/simple") == APP


def test_a_file_with_no_stated_hash_is_downloaded_once_unless_it_is_replaced(bench, index):
    index.is_html = True
    index.add("app", "1.0.0")
    first = {bench.locker().lock(stack("app=1.0.0")).text for _ in range(3)}
    assert len(first) == index.requests.count(("GET", "files/app-1.0.0-py3-none-any.whl")) == 1
    make_wheel(index.folder, "app", "1.0.0", files={"app.py": "rebuilt = True"})
    assert bench.locker().lock(stack("app=1.0.0")).text not in first


@pytest.mark.parametrize(
    "text",
    [
        "<html><head><title>Links for app</title></head><body></body></html>",
        '<html><head><meta name="pypi:repository-version" content="1.0"></head></html>',
        '<a href="app-1.0-py3-none-win_amd64.whl">app</a>',
        '<a href="cu126/">cu126</a>',
        '{"meta": {"api-version": "1.1"}, "files": []}',
    ],
)
def test_a_page_may_list_no_file(text):
    assert parse_page(text, "https://example.org/simple/app/").files == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Access denied",
        "<html>blocked by policy</html>",
        '<form action="/login"><a href="/help/">help</a></form>',
        '<h1>Links for app</h1><a href="app-1.0-py3-none-any.whl">app</a><a href="app-2',
        '{"error": "log in"}',
    ],
)
def test_what_no_index_would_send_is_refused(text):
    with pytest.raises(ValueError):
        parse_page(text, "https://example.org/simple/app/")


def test_a_redirect_carries_the_login_to_its_own_host_and_to_no_other(bench, index):
    index.add("app", "1.0.0")
    logins = {}

    class Redirecting(BaseHTTPRequestHandler):
        def do_GET(self):
            step = self.path.split("/")[1]
            logins[step] = self.headers.get("Authorization")
            port = other.server_port
            onward = {"a": "/b", "b": f"http://127.0.0.1:{port}/c", "c": index.url}[step]
            self.send_response(302)
            self.send_header("Location", onward + self.path[2:])
            self.end_headers()

        def log_message(self, *_):
            pass

    with running(Redirecting) as first, running(Redirecting) as other:
        assert bench.pins("app=1.0.0", index=f"http://me:pw@127.0.0.1:{first.server_port}/a/simple") == APP
    assert logins == {"a": "Basic bWU6cHc=", "b": "Basic bWU6cHc=", "c": None}


@pytest.mark.parametrize(
    ("index", "target", "gets_login"),
    [
        ("http://me:pw@mirror.test", "https://mirror.test", True),
        ("http://me:pw@mirror.test:80", "https://mirror.test", True),
        ("https://me:pw@mirror.test", "https://mirror.test:443", True),
        ("https://me:pw@mirror.test", "http://mirror.test", False),
        ("https://me:pw@mirror.test", "https://mirror.test:8443", False),
        ("http://me:pw@mirror.test:8080", "https://mirror.test", False),
        ("http://me:pw@mirror.test", "https://other.test", False),
    ],
)
def test_a_login_follows_a_redirect_to_https_and_never_back(index, target, gets_login):
    url = f"{target}/simple/app/"
    expected = url.replace("://", "://me:pw@") if gets_login else url
    assert IndexSettings(f"{index}/simple").with_login(url) == expected


def test_settings_are_read_in_the_toml_that_uv_reads(bench):
    """uv reads TOML 1.1, in which an inline table may have several lines."""
    (bench.folder / "uv.toml").write_text('pip = {\n  index-url = "https://mirror.test/simple",\n}')
    assert index_settings(Sources()).index == "https://mirror.test/simple"

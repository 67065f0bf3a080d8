"""The sources as a resolver sees them: one index, served on loopback, with only the files a request may see.

Left to itself a resolver takes a login page for "no releases", or a blocked wheel for a reason to try an older
one, and caches that. Here everything that it reads has been fetched, retried and checked by compat's own client.
"""

import base64
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import IO
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from compat.digest import digest
from compat.errors import MachineError
from compat.locking.archives import stamp
from compat.locking.client import local_path
from compat.locking.index import Index, uploaded_by
from compat.locking.listing import File
from compat.locking.metadata import adjusted
from compat.locking.request import ResolveRequest
from compat.locking.target import Target

# uv and pip file what they build and download under the index's address, so that must not hold a port that
# changes. The view is therefore the resolver's HTTP proxy, and the index has a name that no DNS answers for.
HOST = "sources.compat.invalid"
INDEX_URL = f"http://{HOST}/simple"


class View:
    def __init__(self, index: Index, request: ResolveRequest, unbuilt: Collection[str] = ()) -> None:
        """The source archives of `unbuilt` packages pass for wheels, so that the resolver does not run them."""
        self._unbuilt = unbuilt
        self._direct = {file.name: file for file in request.given.wheels}
        # A user's lock has a hundred pins, and the resolver need not read every release of each.
        exact = (re.fullmatch(r"([\w-]+)==([\w.!]+)", text) for text in request.constraints if request.given)
        self._held = {found[1]: Version(found[2]) for found in exact if found}
        self._index = index
        self._request = request
        self._offered: dict[str, File] = {}  # by path
        self.login = f"compat:{os.urandom(16).hex()}"  # loopback is open to every user
        self.errors: list[Exception] = []
        self.missing: set[str] = set()  # packages that were asked for, and that no source has

    def page(self, name: str) -> bytes:
        request = self._request
        of_build = [file for file in request.build_files if file.name == name]
        of_build = [self._direct[name]] if name in self._direct else of_build
        replaced = {Version(file.version) for file in of_build}
        is_apart = name in request.build_only or name in self._direct
        releases = {} if is_apart else self._index.releases(name, request.until)
        if (held := self._held.get(name)) in releases:
            releases = {
                version: found for version, found in releases.items() if Version(version.public) == held
            }
        files = list(of_build)
        for version, listed in releases.items():
            if version not in replaced:
                found = [file for file in uploaded_by(listed, request.until) if file not in request.hidden]
                files += _shown(tuple(found), request.target)
        if not (releases or of_build):
            self.missing.add(name)
        lines = ["<!DOCTYPE html>\n<html><body>\n"]
        for file in files:
            shown = file
            if name in self._unbuilt and not file.is_wheel:
                shown = file._replace(filename=f"{name.replace('-', '_')}-{file.version}-py3-none-any.whl")
            path, line = _link(shown, stamp(file))
            self._offered[path] = file
            lines.append(line)
        return "".join([*lines, "</body></html>\n"]).encode()

    def metadata(self, path: str) -> bytes:
        file, archives = self._offered[path], self._index.archives
        found = archives.metadata(file) if file.is_wheel else archives.stated_metadata(file)
        return adjusted(found, file, self._request.given) if self._request.given else found

    def download(self, path: str, target: IO[bytes]) -> bool:
        """Returns whether that path will always have this content."""
        file = self._offered[path]
        self._index.archives.download(file, target)
        return bool(file.sha256 or local_path(file.url))

    def offers(self, path: str) -> bool:
        return path in self._offered


@cache
def _shown(release: tuple[File, ...], target: Target) -> Sequence[File]:
    """Where none of its files fits, all are shown, so that the resolver can say why it cannot be used."""
    return target.usable(release) or release


@cache
def _link(file: File, identity: str) -> tuple[str, str]:
    path = f"/files/{digest(identity)}/{file.filename}"
    address = quote(path) + (f"#sha256={file.sha256}" if file.sha256 else "")
    python = f' data-requires-python="{escape(file.requires_python)}"' if file.requires_python else ""
    marks = ' data-yanked=""' * file.yanked + ' data-core-metadata="true"' * file.is_wheel
    return path, f'<a href="{escape(address)}"{python}{marks}>{escape(file.filename)}</a>\n'


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    view: View

    def handle_error(self, *_: object, **__: object) -> None:
        """A resolver hangs up on what it no longer needs."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        view, address = self.server.view, urlsplit(self.path)
        path = unquote(address.path)
        expected = f"Basic {base64.b64encode(view.login.encode()).decode()}"
        if self.headers.get("Proxy-Authorization") != expected or address.hostname != HOST:
            self.send_error(403)
            return
        try:
            if path.startswith("/simple/"):
                self._send(
                    view.page(canonicalize_name(path.removeprefix("/simple/").strip("/"))), "text/html"
                )
            elif view.offers(path):
                self._send_file(path)
            elif view.offers(wheel := path.removesuffix(".metadata")):
                self._send(view.metadata(wheel), "text/plain")
            else:
                self.send_error(404)
        except ConnectionError:
            raise
        except Exception as error:
            view.errors.append(MachineError.of(error) if isinstance(error, OSError) else error)
            self.send_error(400)  # which neither resolver asks about again

    def _send(self, body: bytes, kind: str) -> None:
        self._begin(kind, len(body), is_lasting=False)
        self.wfile.write(body)

    def _send_file(self, path: str) -> None:
        with tempfile.TemporaryFile() as copy:
            is_lasting = self.server.view.download(path, copy)
            self._begin("application/octet-stream", copy.seek(0, os.SEEK_END), is_lasting)
            copy.seek(0)
            shutil.copyfileobj(copy, self.wfile)

    def _begin(self, kind: str, size: int, is_lasting: bool) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        self.send_header("Cache-Control", "max-age=31536000, immutable" if is_lasting else "no-store")
        self.end_headers()

    def log_message(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def serve(view: View, variables: dict[str, str]) -> Iterator[dict[str, str]]:
    """Yields `variables`, changed so that uv or pip reads the view and no other source.

    Raises what kept the view from answering, whatever the resolver made of that.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.view = view
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        proxy = f"http://{view.login}@127.0.0.1:{server.server_port}"
        kept = {
            name: value
            for name, value in variables.items()
            if name != "UV_FIND_LINKS" and (name.lower() != "no_proxy" or "*" not in value.split(","))
        }
        try:
            yield kept | {
                **dict.fromkeys(("HTTP_PROXY", "http_proxy"), proxy),
                **dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), INDEX_URL),
                **dict.fromkeys(("UV_HTTP_TIMEOUT", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"), "86400"),
                "PIP_TRUSTED_HOST": HOST,
                "UV_CONCURRENT_DOWNLOADS": variables.get("UV_CONCURRENT_DOWNLOADS", "16"),
            }
        finally:
            server.shutdown()
    if view.errors:
        raise view.errors[0]

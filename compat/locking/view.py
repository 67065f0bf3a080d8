"""The sources as a resolver sees them: one index, served on loopback, with only the files that a request may see.

Left to itself, a resolver takes a login page for "no releases", or a blocked wheel for a reason to try an older
one, and caches that. pip-tools also has no way to waive a limit that a user's lock oversteps. Here compat's own
client has fetched and checked all that a resolver reads, and both resolvers see the same files.
"""

import base64
import os
import re
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from html import escape
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from socketserver import ThreadingTCPServer
from typing import IO, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from compat.digest import digest
from compat.errors import MachineError
from compat.locking.archives import identity
from compat.locking.client import local_path
from compat.locking.index import Index, uploaded_by
from compat.locking.listing import File
from compat.locking.metadata import adjusted
from compat.locking.request import ResolveRequest
from compat.locking.target import Target

# uv and pip file what they build and download under the index's address, so that must not hold a port that
# changes. The view is therefore the resolver's HTTP proxy, and the index has a name that no DNS answers for.
HOST = "sources.compat.invalid"


class _PageKey(NamedTuple):
    """All that decides a package's page. Most stacks of a run ask for the same pages."""

    name: str
    target: Target
    until: str | None
    own_files: tuple[File, ...]  # of a torch build or of the user. They replace other files of their versions
    has_others: bool  # whether the sources' releases are listed too
    held: Version | None  # then the other releases are left out, so that the resolver need not read them
    hidden: tuple[File, ...]
    is_adjusted: bool  # whether the metadata of its wheels is changed to suit the user's lock
    is_unbuilt: bool  # whether source archives pass for wheels, so that the resolver does not run them


class View(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, index: Index, request: ResolveRequest, unbuilt: Collection[str] = ()) -> None:
        """`unbuilt` are the source packages that cannot be built here to ask what they need."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.index = index
        self.request = request
        self._unbuilt = unbuilt
        exact = (re.fullmatch(r"([\w-]+)==([\w.!]+)", text) for text in request.constraints)
        self._held = {found[1]: Version(found[2]) for found in exact if found and request.given}
        self.login = f"compat:{os.urandom(16).hex()}"  # loopback is open to every user
        self.errors: list[Exception] = []
        self.missing: set[str] = set()  # packages that were asked for, and that no source has

    def page(self, name: str) -> tuple[bytes, dict[str, File]]:
        """Return a package's page, and the files that it links, by their paths."""
        request, given = self.request, self.request.given
        direct = tuple(file for file in given.wheels if file.name == name)[-1:]
        own_files = direct or tuple(file for file in request.build_files if file.name == name)
        has_others = not direct and name not in request.build_only
        if not (own_files or (has_others and self.index.releases(name, request.until))):
            self.missing.add(name)
        limits = (own_files, has_others, self._held.get(name), request.hidden)
        key = _PageKey(name, request.target, request.until, *limits, bool(given), name in self._unbuilt)
        return _page(self.index, key)

    @contextmanager
    def serving(self, variables: dict[str, str]) -> Iterator[dict[str, str]]:
        """Yield `variables`, changed so that uv or pip reads the view and no other source.

        Afterwards, raise what kept the view from answering, whatever the resolver made of that.
        """
        kept = {
            name: value
            for name, value in variables.items()
            if name != "UV_FIND_LINKS" and (name.lower() != "no_proxy" or "*" not in value.split(","))
        }
        proxy = f"http://{self.login}@127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield {
                "UV_CONCURRENT_DOWNLOADS": "16",
                **kept,
                **dict.fromkeys(("HTTP_PROXY", "http_proxy"), proxy),
                **dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), f"http://{HOST}/simple"),
                **dict.fromkeys(("UV_HTTP_TIMEOUT", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"), "86400"),
                "PIP_TRUSTED_HOST": HOST,
            }
        finally:
            self.shutdown()
            self.server_close()
        if self.errors:
            raise self.errors[0]

    def handle_error(self, *_: object, **__: object) -> None:
        """Print nothing: a resolver hangs up on what it no longer needs."""


@lru_cache(maxsize=1024)
def _page(index: Index, key: _PageKey) -> tuple[bytes, dict[str, File]]:
    releases = index.releases(key.name, key.until) if key.has_others else {}
    replaced = {Version(file.version) for file in key.own_files}
    files, is_held = list(key.own_files), key.held in releases
    for version, listed in releases.items():
        if version not in replaced and (not is_held or Version(version.public) == key.held):
            found = [file for file in uploaded_by(listed, key.until) if file not in key.hidden]
            # Where none of a release's files fits, all are shown, so that the resolver can say why.
            files += key.target.usable(found) or found
    links = {file: _link(file, identity(file), key.is_adjusted, key.is_unbuilt) for file in files}
    body = "".join(line for _, line in links.values())
    page = f"<!DOCTYPE html>\n<html><body>\n{body}</body></html>\n"
    return page.encode(), {path: file for file, (path, _) in links.items()}


@cache
def _link(file: File, file_identity: str, is_adjusted: bool, is_unbuilt: bool) -> tuple[str, str]:
    """Return a file's path and its line of the page. A resolver caches by path, so adjusted metadata has its own."""
    if is_unbuilt and not file.is_wheel:
        file = file._replace(filename=f"{file.name.replace('-', '_')}-{file.version}-py3-none-any.whl")
    path = f"/files/{file.name}/{digest([file_identity, is_adjusted and file.is_wheel])}/{file.filename}"
    address = quote(path) + (f"#sha256={file.sha256}" if file.sha256 else "")
    marks = f' data-requires-python="{escape(file.requires_python)}"' if file.requires_python else ""
    marks += ' data-yanked=""' if file.yanked else ""
    marks += ' data-core-metadata="true"' if file.is_wheel else ""
    return path, f'<a href="{escape(address)}"{marks}>{escape(file.filename)}</a>\n'


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: View

    def do_GET(self) -> None:
        view, address = self.server, urlsplit(self.path)
        expected = f"Basic {base64.b64encode(view.login.encode()).decode()}"
        if self.headers.get("Proxy-Authorization") != expected or address.hostname != HOST:
            self.send_error(403)
            return
        try:
            self._answer(unquote(address.path))
        except ConnectionError:
            raise
        except Exception as error:
            view.errors.append(MachineError.of(error) if isinstance(error, OSError) else error)
            self.send_error(400)  # which neither resolver asks about again

    def _answer(self, path: str) -> None:
        """Serve /simple/NAME/, /files/NAME/DIGEST/FILENAME, or the latter with .metadata."""
        archives, given = self.server.index.archives, self.server.request.given
        found = re.match(r"/(simple|files)/([^/]+)", path)
        page, files = self.server.page(canonicalize_name(found[2])) if found else (b"", {})
        file = files.get(path.removesuffix(".metadata"))
        is_lasting = bool(file and (file.sha256 or local_path(file.url)))
        if found and found[1] == "simple":
            self._send(BytesIO(page), "text/html", is_lasting=False)
        elif not file:
            self.send_error(404)
        elif path.endswith(".metadata"):
            metadata = adjusted(archives.metadata(file), file, given) if given else archives.metadata(file)
            self._send(BytesIO(metadata), "text/plain", is_lasting and not given)
        else:
            with archives.local_copy(file) as copy, copy.open("rb") as content:
                self._send(content, "application/octet-stream", is_lasting)

    def _send(self, content: IO[bytes], kind: str, is_lasting: bool) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(content.seek(0, os.SEEK_END)))
        self.send_header("Cache-Control", "max-age=31536000, immutable" if is_lasting else "no-store")
        self.end_headers()
        content.seek(0)
        shutil.copyfileobj(content, self.wfile)

    def log_message(self, *_: object, **__: object) -> None:
        pass

"""The real locker and resolvers, called in this process: each `Bench.locker` is one run of compat."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from compat.planning.matrix import Matrix, Sources
from compat.planning.stack import Stack
from compat.running.assembly import Options, Workshop
from tests.support.index import Index


class Mirror(Index):
    """Lets clients keep its pages for ten minutes, as PyPI does."""

    lifetime = 600
    is_html = False  # then it gives no upload times
    broken = ()  # paths that answer 500

    def add_archive(self, name, path, date="2025-01-01"):
        self._projects.setdefault(f"simple/{name}", []).append((path, date, False))

    def _answer(self, path):
        if path == "":
            return "text/html", b'<h1>Welcome</h1><a href="/simple/">index</a> <a href="/help/">help</a>'
        answer = super()._answer(path)
        if answer and self.is_html and "json" in answer[0]:
            files = json.loads(answer[1])["files"]
            return "text/html", "".join(f'<a href="{f["url"]}">{f["filename"]}</a>' for f in files).encode()
        return answer

    def _handler(index):
        class Handler(super()._handler()):
            def do_GET(self):
                return self.send_error(500) if self.path.strip("/") in index.broken else super().do_GET()

            def end_headers(self):
                self.send_header("Cache-Control", f"max-age={index.lifetime}, public")
                super().end_headers()

        return Handler


class Bench:
    def __init__(self, folder, monkeypatch, index):
        self.folder = folder
        self._monkeypatch = monkeypatch
        self._index = index

    def workshop(self, resolver="uv", cache="cache", frozen_at=None, **sources):
        self._monkeypatch.setenv("COMPAT_CACHE", str(self.folder / cache))
        self._monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        self._monkeypatch.setenv("PIP_RETRIES", "0")
        usual = {"index": f"{self._index.url}/simple", "torch_index": f"{self._index.url}/whl"}
        matrix = Matrix(Path("compat.toml"), sources=Sources(**usual | sources))
        workshop = Workshop(matrix, Options(resolver=resolver))
        workshop.frozen_at = frozen_at
        return workshop

    def locker(self, *arguments, **options):
        return self.workshop(*arguments, **options).locker

    def pins(self, text, as_of="latest", extra=(), **options):
        return versions(self.locker(**options).lock(stack(text, as_of, extra)))


def stack(text, as_of="latest", extra=()):
    return Stack.of(dict(term.split("=") for term in text.split()), extra, as_of)


def versions(lock):
    return {name: pin.version for name, pin in lock.pins.items()}


@contextmanager
def served(folder):
    """As `python -m http.server` serves it."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

"""The real locker and resolvers, called in this process: each `Bench.locker` is one run of compat."""

import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from compat.environments.cache import Cache
from compat.locking.index import Index
from compat.locking.locker import Locker
from compat.locking.resolvers import PipToolsResolver, UvResolver
from compat.locking.settings import index_settings
from compat.locking.uv import Uv
from compat.planning.matrix import Sources
from compat.planning.stack import Stack
from tests.support.index import Index as ToyIndex


class Mirror(ToyIndex):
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

            do_HEAD = do_GET

            def end_headers(self):
                self.send_header("Cache-Control", f"max-age={index.lifetime}, public")
                super().end_headers()

        return Handler


class Bench:
    def __init__(self, folder, monkeypatch, index, first_uv_cache):
        self._first_uv_cache = first_uv_cache
        self.folder = folder
        self._monkeypatch = monkeypatch
        self._index = index

    def _parts(self, cache="cache", retries=0, **sources):
        self._monkeypatch.setenv("COMPAT_CACHE", str(self.folder / cache))
        self._monkeypatch.setenv("UV_HTTP_RETRIES", str(retries))
        usual = {"index": f"{self._index.url}/simple", "torch_index": f"{self._index.url}/whl"}
        settings, cache = index_settings(Sources(**usual | sources)), Cache()
        shutil.copytree(self._first_uv_cache, cache.uv, dirs_exist_ok=True)
        return cache, Index(settings, cache.area("index")), Uv(settings, cache.uv)

    def uv(self, **options):
        return self._parts(**options)[2]

    def locker(self, resolver="uv", frozen_at=None, **options):
        cache, index, uv = self._parts(**options)
        chosen = UvResolver(uv, index) if resolver == "uv" else PipToolsResolver(uv, index, cache.area("pip"))
        return Locker(index, chosen, cache.area("resolved"), frozen_at)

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

    with running(partial(Quiet, directory=folder)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@contextmanager
def running(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""A package index on loopback: /simple in JSON with upload times, and /whl laid out like PyTorch's."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from tests.support.wheels import make_wheel


class Index:
    def __init__(self, folder):
        self.folder = folder
        self.login = None  # "user:password"
        self.status = None  # to answer everything with
        self.requests = []
        self._projects = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def url(self):
        return f"http://{self.login + '@' if self.login else ''}127.0.0.1:{self._server.server_port}"

    def add(self, name, version, *, date="2025-01-01", build=None, yanked=False, **wheel):
        """With `build`, the wheel goes to that folder of the torch index."""
        path = make_wheel(self.folder, name, version, **wheel)
        self._projects.setdefault(f"whl/{build}/{name}" if build else f"simple/{name}", []).append(
            (path, date, yanked)
        )
        return path

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path):
        if path.startswith("files/") and (self.folder / path[6:]).is_file():
            return "application/octet-stream", (self.folder / path[6:]).read_bytes()
        if path in ("simple", "whl", "whl/nightly", "whl/test"):
            names = {p[len(path) :].split("/")[1] for p in self._projects if p.startswith(f"{path}/")}
            if not names:
                return "text/html", b"<title>Simple index</title>"
            return "text/html", "".join(f'<a href="{name}/">{name}</a>' for name in sorted(names)).encode()
        if path not in self._projects:
            return None
        files = [
            {
                "filename": wheel.name,
                "url": f"/files/{quote(wheel.name)}",
                "hashes": {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()},
                "size": wheel.stat().st_size,
                "yanked": yanked,
                **({"upload-time": date if "T" in date else f"{date}T12:00:00Z"} if date else {}),
            }
            for wheel, date, yanked in self._projects[path]
        ]
        if path.startswith("whl"):
            links = (
                f'<a href="{f["url"]}#sha256={f["hashes"]["sha256"]}">{f["filename"]}</a>' for f in files
            )
            return "text/html", "".join(links).encode()
        page = {"meta": {"api-version": "1.1"}, "name": path.split("/")[1], "files": files}
        return "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()

    def _handler(index):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path = unquote(self.path).strip("/")
                index.requests.append((self.command, path))
                expected = index.login and "Basic " + base64.b64encode(index.login.encode()).decode()
                if index.status or (expected and self.headers.get("Authorization") != expected):
                    return self.send_error(index.status or 401)
                answer = index._answer(path)
                if answer is None:
                    return self.send_error(403 if path.startswith("whl") else 404)
                self.send_response(200)
                self.send_header("Content-Type", answer[0])
                self.send_header("Content-Length", str(len(answer[1])))
                self.end_headers()
                return self.command == "GET" and self.wfile.write(answer[1])

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        return Handler

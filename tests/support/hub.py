"""A stand-in for the Hugging Face hub, on this machine."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_COMMIT = "a" * 40


@contextmanager
def serving_hub(models, gated=()):
    """`models` has the files of each repository. A gated one is listed, and gives no file. `asked` has the paths."""
    pages = {}
    for repo, files in models.items():
        listing = {"id": repo, "sha": _COMMIT, "siblings": [{"rfilename": name} for name in files]}
        listing["config"] = {"model_type": json.loads(files["config.json"])["model_type"]}
        pages[f"/api/models/{repo}"] = json.dumps(listing).encode()
        for name, data in files.items():
            for revision in (_COMMIT, "main"):
                pages[f"/{repo}/resolve/{revision}/{name}"] = None if repo in gated else data

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            body = pages.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 401 if body is None else 404)
            if not body:
                self.send_header("X-Error-Code", "GatedRepo" if body is None else "RepoNotFound")
            self.send_header("Content-Length", str(len(body or b"")))
            self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
            self.send_header("X-Repo-Commit", _COMMIT)
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()

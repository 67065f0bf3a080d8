"""An index behind a bad network: each request may be answered in one of the ways that proxies and mirrors fail."""

import hashlib
import random
import re
import threading
import zipfile
from urllib.parse import unquote

from tests.locking.bench import Mirror

LOGIN_PAGE = b"<html><body>Please <a href='/login'>log in</a></body></html>"
FAULTS = (401, 403, 404, 429, 500, 502, 503, "login", "cut", "short", "hang-up")


class Unsteady(Mirror):
    """`fault(path)` names what goes wrong with a request, or is None."""

    has_ranges = False
    serves_metadata = False  # PEP 658

    def __init__(self, folder):
        super().__init__(folder)
        self.fault = lambda path: None
        self.faults = []
        self.sent = 0  # bytes

    def fail(self, prefix, fault, times=10**6):
        left = iter(range(times))
        self.fault = lambda path: fault if path.startswith(prefix) and next(left, None) is not None else None

    def fail_one_in_ten(self, seed):
        """By path and visit, so that the order of concurrent requests does not matter."""
        visits, guard = {}, threading.Lock()

        def fault(path):
            with guard:
                visits[path] = visits.get(path, 0) + 1
                dice = random.Random(f"{seed} {path} {visits[path]}")
            return dice.choice(FAULTS) if dice.random() < 0.1 else None

        self.fault = fault

    def _metadata(self, name):
        with zipfile.ZipFile(self.folder / name) as wheel:
            return wheel.read(next(path for path in wheel.namelist() if path.endswith("/METADATA")))

    def _answer(self, path):
        if path.endswith(".metadata"):
            return "text/plain", self._metadata(path[6:-9])
        answer = super()._answer(path)
        if answer and self.serves_metadata and "json" in answer[0]:

            def marked(found):
                sha256 = hashlib.sha256(self._metadata(found[1].decode())).hexdigest()
                return found[0] + b', "core-metadata": {"sha256": "%s"}' % sha256.encode()

            return answer[0], re.sub(rb'"filename": "([^"]+)"', marked, answer[1])
        return answer

    def _handler(index):
        class Handler(super()._handler()):
            def do_GET(self):
                path = unquote(self.path).strip("/")
                fault, answer = index.fault(path), index._answer(path)
                index.faults += [fault] if fault else []
                if answer is None and not fault:
                    return super().do_GET()
                index.requests.append((self.command, path))
                if isinstance(fault, int) or fault == "hang-up":
                    return fault == "hang-up" or self.send_error(fault)
                kind, body = ("text/html", LOGIN_PAGE) if fault == "login" or not answer else answer
                part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
                is_part = part and index.has_ranges and fault != "login"
                self.send_response(206 if is_part else 200)
                if is_part:
                    self.send_header("Content-Range", f"bytes {part[1]}-{part[2]}/{len(body)}")
                    body = body[int(part[1]) : int(part[2]) + 1]
                sent = body[: len(body) // 2] if fault in ("cut", "short") else body
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body if fault == "cut" else sent)))
                self.send_header("Accept-Ranges", "bytes" if index.has_ranges else "none")
                self.end_headers()
                if self.command == "GET":
                    index.sent += len(sent)
                    self.wfile.write(sent)
                return None

            do_HEAD = do_GET

        return Handler

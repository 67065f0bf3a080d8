"""A user's folder, with a cache of its own, in which the real `compat` command is run."""

import atexit
import base64
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from functools import cache
from pathlib import Path

import psutil
from uv import find_uv_bin

from tests.support import forking
from tests.support.wheels import make_wheel

LOCAL_WHEELS = '\n[sources]\nfind-links = ["wheels"]\nno-index = true\n'


def text_of(path):
    """With the table that a page holds unpacked."""
    packed = r'(?<=type="application/gzip">)[^<]+'
    return re.sub(
        packed, lambda found: gzip.decompress(base64.b64decode(found[0])).decode(), path.read_text()
    )


@cache
def _uv_cache_that_knows_python():
    """In an empty cache, uv spends a fifth of a toy run on asking the interpreter about itself."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    command = [find_uv_bin(), "python", "find", "--no-config", "--cache-dir", folder]
    subprocess.run([*command, Path(sys.executable).resolve()], check=True, capture_output=True)
    return folder


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "compat-out"
        self.cache = folder.parent / f"{folder.name}-cache"
        self.variables = {name: v for name, v in os.environ.items() if not name.startswith(("UV_", "PIP_"))}
        self.variables |= {
            "COMPAT_CACHE": str(self.cache),
            "CUDA_VISIBLE_DEVICES": "",
            "COMPAT_TEST": str(folder),
        }
        (folder / "wheels").mkdir(parents=True)

    def wheel(self, name, version, **options):
        return make_wheel(self.folder / "wheels", name, version, **options)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def matrix(self, text, sources=LOCAL_WHEELS):
        return self.write("compat.toml", textwrap.dedent(text) + sources)

    def start(self, *arguments, env=(), **options):
        command = [sys.executable, "-m", "compat", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.variables | dict(env), **pipes | options)

    def compat(self, *arguments, expect=0, env=(), timeout=300):
        variables = self.variables | dict(env)
        if arguments[:1] in [("run",), ("lock",), ("try",)] and not self.cache.exists():
            shutil.copytree(_uv_cache_that_knows_python(), self.cache / "compat-uv")
        if forking.can_fork(variables):
            code, stdout, stderr = forking.run(list(map(str, arguments)), self.folder, variables, timeout)
        else:
            with self.start(*arguments, env=env) as process:
                try:
                    stdout, stderr = process.communicate(timeout=timeout)
                finally:
                    process.kill()
            code = process.returncode
        assert "Traceback (most recent call last)" not in stderr, stderr
        assert expect in (None, code), f"exit {code}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.compat(*arguments, "--json", **options).stdout)

    def rows(self, out=None):
        return json.loads(((out or self.out) / "table.json").read_text())["rows"]

    def statuses(self, *axes, out=None):
        """By the versions on these axes."""
        names = [tuple(row["versions"].get(axis, "none") for axis in axes) for row in self.rows(out)]
        return {
            n if len(axes) > 1 else n[0]: row["status"] for n, row in zip(names, self.rows(out), strict=True)
        }

    def published_text(self):
        return "".join(text_of(path) for path in self.out.rglob("*") if path.is_file())

    def processes(self):
        """Those alive that were started from this project."""
        found = []
        for process in psutil.process_iter():
            try:
                if process.environ().get("COMPAT_TEST") == str(self.folder) and process.status() != "zombie":
                    found.append(process)
            except psutil.Error:
                continue
        return found


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)

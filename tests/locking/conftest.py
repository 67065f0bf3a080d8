import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.locking.bench import Bench, Mirror


@pytest.fixture
def index(tmp_path):
    index = Mirror(tmp_path / "index")
    yield index
    index.stop()


@pytest.fixture(scope="session")
def first_uv_cache(tmp_path_factory):
    """A cache in which uv has inspected the interpreter, which takes longer than a toy lock."""
    folder = tmp_path_factory.mktemp("uv")
    find = ["python", "find", "--no-project", os.path.realpath(sys.executable), f"--cache-dir={folder}"]
    subprocess.run([find_uv_bin(), *find], check=True, capture_output=True)
    return folder


@pytest.fixture
def bench(tmp_path, monkeypatch, index, first_uv_cache):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return Bench(tmp_path, monkeypatch, index, first_uv_cache)


@pytest.fixture(params=["uv", "pip-tools"])
def resolver(request):
    return request.param

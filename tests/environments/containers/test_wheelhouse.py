import pytest

from compat.digest import file_sha256
from compat.errors import MachineError
from compat.locking.lockfile import Lock, Pin
from compat.planning.reader import read_matrix
from compat.running.packages import Packages


@pytest.fixture
def served(project, index, monkeypatch):
    """A wheelhouse, a lock of one wheel, and that wheel as the index has it."""
    monkeypatch.setenv("COMPAT_CACHE", str(project.cache))
    wheel = index.add("lib", "1.0")
    matrix = project.matrix('[axes]\nlib = ["1.0"]', f'\n[sources]\nindex = "{index.url}/simple"\n')
    lock = Lock.of([Pin("lib", "1.0", (file_sha256(wheel),))], python="3.11", platform="Linux")
    return Packages(read_matrix(matrix)).wheels, lock, wheel


def test_a_wheel_is_announced_and_downloaded_once(served, index):
    wheelhouse, lock, wheel = served
    announced = []
    for _ in range(2):
        (found,) = wheelhouse.wheels(lock, lambda *what: announced.append(what))
    assert found.path.read_bytes() == wheel.read_bytes()
    assert announced == [(1, wheel.stat().st_size)]
    assert index.requests.count(("GET", f"files/{wheel.name}")) == 1


def test_a_download_with_another_hash_is_not_kept(served, project):
    wheelhouse, lock, wheel = served
    with pytest.raises(MachineError, match="hash"):
        wheelhouse.wheels(lock, lambda *_: wheel.write_bytes(b"changed since it was listed"))
    assert not list(project.cache.glob("compat-wheels/*/*"))


def test_a_stopped_download_is_not_kept(served, project):
    wheelhouse, lock, _ = served
    with pytest.raises(MachineError, match="interrupted"):
        wheelhouse.wheels(lock, lambda *_: wheelhouse.stop())
    assert not list(project.cache.glob("compat-wheels/*/*"))

"""Nothing that a network did is a verdict, or is remembered as one."""

import random

import pytest

from compat.errors import MachineError
from compat.locking import client, uv
from compat.locking.resolvers import Unresolvable
from tests.locking.bench import stack, versions
from tests.locking.faults import FAULTS, Unsteady
from tests.support.project import Project

RIGHT = {"app": "2.0.0", "lib": "2.0"}


@pytest.fixture
def index(tmp_path):
    index = Unsteady(tmp_path / "index")
    index.add("app", "1.0.0")  # what a resolver would fall back to
    index.add("app", "2.0.0", requires=["lib"])
    index.add("lib", "1.0")
    index.add("lib", "2.0")
    yield index
    index.stop()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    for module in (client, uv):
        monkeypatch.setattr(module, "pause", lambda *_: None)


def newest_app(locker):
    return versions(locker.lock(stack("", "2025-06-01", ["app"])))


@pytest.mark.parametrize("place", ["simple/lib", "files/lib-2"])
@pytest.mark.parametrize("fault", FAULTS)
def test_one_bad_answer_is_asked_for_again(bench, index, place, fault):
    index.fail(place, fault, times=1)
    assert newest_app(bench.locker(retries=2)) == RIGHT
    assert index.faults == [fault]


@pytest.mark.parametrize(
    ("place", "fault", "resolver"),
    [
        *(("simple/lib", fault, "uv") for fault in ("login", "short", "hang-up", 403)),
        *(("files/lib-2", fault, "uv") for fault in ("login", "short", 403, 404)),
        ("simple/lib", "login", "pip-tools"),
        ("files/lib-2", "login", "pip-tools"),
    ],
)
def test_a_lasting_fault_is_an_error_that_ends_with_the_fault(bench, index, place, fault, resolver):
    index.fail(place, fault)
    locker = bench.locker(resolver, retries=1)
    with pytest.raises(MachineError):
        newest_app(locker)
    index.fault = lambda path: None
    assert newest_app(locker) == RIGHT


def test_a_page_that_the_index_had_and_has_lost_is_an_outage(bench, index):
    assert bench.pins("app=2.0.0") == RIGHT
    index.fail("simple/lib", 404)
    with pytest.raises(MachineError, match="upstream is down"):
        bench.pins("app=2.0.0")


def test_what_follows_from_a_package_that_the_index_lacks_is_not_cached(bench, index):
    index.fail("simple/lib", 404)
    assert newest_app(bench.locker()) == {"app": "1.0.0"}
    with pytest.raises(Unresolvable, match="lib"):
        bench.pins("app=2.0.0", "2025-06-01")
    index.fault = lambda path: None
    assert newest_app(bench.locker()) == bench.pins("app=2.0.0", "2025-06-01") == RIGHT


@pytest.mark.parametrize("fault", ["login", "short"])
def test_the_hash_of_a_bad_download_never_enters_a_lock(bench, index, fault):
    right = bench.locker(cache="healthy").lock(stack("app=2.0.0")).text
    index.is_html = True  # with no hashes
    index.fail("files/lib-2", fault, times=2)
    assert bench.locker(retries=3).lock(stack("app=2.0.0")).text == right


@pytest.mark.parametrize("fault", ["login", "short"])
def test_metadata_that_is_served_apart_is_checked(bench, index, fault):
    index.serves_metadata = True
    index.fail("files/app-2.0.0-py3-none-any.whl.metadata", fault, times=1)
    assert newest_app(bench.locker(retries=1)) == RIGHT
    assert index.faults and not any(path.endswith(".whl") for _, path in index.requests)


@pytest.mark.parametrize("fault", [None, "login", "short"])
def test_a_large_wheel_is_read_in_ranges(bench, index, fault):
    index.has_ranges = True
    index.add("big", "1.0.0", files={"big.bin": random.Random(0).randbytes(3_000_000)}, requires=["lib"])
    answers = iter([fault])  # to the first range
    index.fault = lambda path: next(answers, None) if path.startswith("files/big") else None
    assert bench.pins("big=1.0.0", retries=1) == {"big": "1.0.0", "lib": "2.0"}
    assert index.sent < 500_000


@pytest.mark.parametrize("place", ["simple/lib", "files/lib-2"])
def test_a_login_page_that_uv_cached_while_installing_is_fetched_again(bench, index, place):
    lock, installer = bench.locker().lock(stack("app=2.0.0")), bench.uv(retries=1)
    installer("venv", "--no-project", "--python", installer.python(lock.python), "venv")
    command = ("pip", "sync", "-", "--require-hashes", "--python", "venv")
    index.fail(place, "login")
    assert installer(*command, text=lock.text).returncode
    index.fault = lambda path: None
    assert installer(*command, text=lock.text).returncode == 0


def test_a_matrix_behind_an_index_that_fails_one_request_in_ten_gets_the_same_locks_and_verdicts(
    index, tmp_path
):
    for number in range(1, 7):
        parts = [f"part{number}{letter}" for letter in "abcdefghijkl"]
        for part in parts:
            index.add(part, "1.0")
            index.add(part, "2.0")
        code = {"tool.py": "import lib" if number % 3 else "from lib import gone"}
        index.add("tool", f"{number}.0.0", files=code, requires=["lib<2" if number == 5 else "app", *parts])
    matrix = f"""
        as-of = 2025-06-01
        checks = []
        extra = ["lib>=2"]
        [axes]
        tool = {[f"{number}.0.0" for number in range(1, 7)]}
        [[check]]
        name = "use"
        command = ["python", "-c", "import tool"]
    """

    def run(name):
        project = Project(tmp_path / name)
        project.matrix(matrix, f'[sources]\nindex = "{index.url}/simple"')
        project.compat("run")
        return project.statuses("tool"), {path.name: path.read_text() for path in project.out.glob("locks/*")}

    healthy = run("healthy")
    assert set(healthy[0].values()) == {"good", "broken", "unresolvable"}
    index.fail_one_in_ten(seed=1)
    assert run("unsteady") == healthy
    assert set(index.faults) == set(FAULTS)

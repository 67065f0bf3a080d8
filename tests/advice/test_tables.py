import base64
import functools
import http.server
import shlex
import threading

import pytest

from compat.advice.tables import Tables
from compat.locking.lockfile import Lock
from tests.advice.world import World

BASE = "torch==2.6.0 transformers==4.51.3"


def test_the_default_is_the_local_table_with_the_shipped_one(world, compat, tmp_path):
    world.add(BASE)
    shipped = World()
    shipped.add("torch==2.4.1")
    shipped.write(tmp_path / "shipped")
    assert [compat("check", spec)["exit"] for spec in ("torch==2.6.0", "torch==2.4.1")] == [0, 0]
    assert compat("check", "torch==2.4.1", "--table", "compat-out/table.json")["exit"] == 3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"format": 2, "rows": []}', "Upgrade compat"),
        ('{"format": 1, "rows": [', "line 1"),
        ('{"format": 1, "rows": [{"id": "a"}]}', "'versions' is missing"),
        ('{"format": 1, "rows": [3]}', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(compat, tmp_path, text, complaint):
    (tmp_path / "other.json").write_text(text)
    answer = compat("check", BASE, "--table", "other.json")
    assert answer["exit"] == 2
    assert "other.json" in answer["error"]
    assert complaint in answer["error"]


def test_the_required_keys_are_enough(world, compat):
    row = world.add(BASE)
    for key in ("axes", "suite", "install"):
        del row[key]
    assert compat("check", BASE)["verdict"] == "good"
    assert compat("upgrade", BASE, have=BASE)["install"].endswith(row["lock"])


def test_a_missing_lock_is_said_and_vouches_for_no_spec(world, compat):
    world.add(BASE, locked="numpy==2.2.4")
    world.locks.clear()
    assert "not compared: numpy" in compat("check", have=f"{BASE} numpy==2.2.4")["text"]
    assert compat("check", BASE, "numpy==2.2.4")["verdict"] == "unknown"


def test_pins_are_the_locks_and_install_commands_are_quoted(world, tmp_path):
    world.add(BASE, locked="triton==3.2.0+git1 typing-extensions==4.13.2")
    tables = Tables.load([str(world.write(tmp_path / "my table; x"))])
    (row,) = tables.rows
    lock = tmp_path / "my table; x" / row["lock"]
    expected = {name: pin.public for name, pin in Lock(lock.read_text()).pins.items()}
    assert tables.pins(row) == expected | {"python": "3.11"}
    assert shlex.split(tables.install(row))[-1] == str(lock)


def test_a_lock_outside_the_table_is_not_read(world, tmp_path):
    world.add(BASE, lock="../outside.txt")
    (tmp_path / "outside.txt").write_text("numpy==1.0\n")
    tables = Tables.load([str(world.write(tmp_path / "table"))])
    assert (tables.pins(tables.rows[0]), tables.install(tables.rows[0])) == ({}, None)


def test_a_url_is_read_lazily_and_its_credentials_are_not_shown(world, compat, tmp_path):
    row = world.add(BASE, locked="numpy==2.2.4")
    world.add("torch==2.4.1")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append((self.path, self.headers["Authorization"]))

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://me:s3cret@127.0.0.1:{server.server_port}"
        try:
            answer = compat("check", "--table", f"{url}/compat-out?key=t0ken", have=f"{BASE} numpy==2.2.4")
            fetched = list(requests)
            missing = compat("check", BASE, "--table", f"{url}/nowhere")
        finally:
            server.shutdown()
    login = "Basic " + base64.b64encode(b"me:s3cret").decode()
    assert fetched == [(f"/compat-out/{path}?key=t0ken", login) for path in ("table.json", row["lock"])]
    assert (answer["exit"], missing["exit"]) == (0, 2)
    assert not any(secret in f"{answer}{missing}" for secret in ("s3cret", "t0ken"))

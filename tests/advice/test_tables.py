import base64
import functools
import http.server
import json
import shlex
import shutil
import threading
from pathlib import Path

import pytest

from compat.advice.tables import Tables
from compat.locking.lockfile import Lock
from compat.model.publishing import add_model
from tests.advice.world import World, fault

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
        ('{"format": 1, "rows": [{"id": "a"}]}', "missing required field `versions` - at `$.rows[0]`"),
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


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda table: table["rows"][0]["results"][0].update(outcome=None), "$.rows[0].results[0].outcome"),
        (lambda table: table["rows"][0].update(status="fine"), "$.rows[0].status"),
        (lambda table: table["evidence"][0]["passed"].update(imports="many"), "'many'"),
        (lambda table: table["evidence"][0]["loads"].clear(), "under 'evidence'"),
        (lambda table: table["incompatibilities"][0]["when"].update(torch=["2.4.1"]), "under 'when'"),
        (lambda table: table.pop("incompatibilities"), "'incompatibilities' is missing"),
    ],
)
def test_a_wrong_value_is_refused_with_its_place(compat, tmp_path, damage, complaint):
    world = World()
    world.add(BASE)
    world.add("torch==2.4.1 transformers==4.51.3", fault("finetune", "transformers", "torch"))
    table = {"format": 1, "rows": world.rows}
    add_model(table, world.pins, [])
    table = json.loads(json.dumps(table))
    damage(table)
    (tmp_path / "other.json").write_text(json.dumps(table))
    answer = compat("check", BASE, "--table", "other.json")
    assert (answer["exit"], complaint in answer["error"]) == (2, True), answer


def test_a_loss_that_was_not_finite_is_no_damage(world, compat):
    world.add(BASE)["results"][1]["measurements"] = {"losses": {"lora": [6.0, None]}, "scores": {"acc": None}}
    assert compat("check", BASE)["verdict"] == "good"


def test_another_program_may_write_null_for_an_optional_key_and_leave_out_cause_and_log(world, compat):
    row = world.add(BASE)
    row |= dict.fromkeys(("axes", "extra", "date", "notes", "repair", "arch", "warnings"))
    row["suite"] = {"checks": ["finetune"], "workload": "tiny-llama"}
    row["history"] = [{"status": "broken", "lock": None}]
    row["results"] = [
        {"check": each["check"], "part": each.get("part"), "ranks": 1, "outcome": "pass", "seconds": None}
        for each in row["results"]
    ]
    assert compat("check", BASE)["verdict"] == "good"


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
    shutil.copytree(Path(__file__).parent.parent / "released/38ce216/compact", tmp_path / "compact")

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
            compact = compat("check", "lib==1.0.0", "idle==1.0.0", "--table", f"{url}/compact")
            served = Tables.load([f"{url}/compact"])
            lock = served.lock_text(served.rows[0])
            missing = compat("check", BASE, "--table", f"{url}/nowhere")
        finally:
            server.shutdown()
    login = "Basic " + base64.b64encode(b"me:s3cret").decode()
    assert fetched == [(f"/compat-out/{path}?key=t0ken", login) for path in ("table.json", row["lock"])]
    assert (answer["exit"], missing["exit"]) == (0, 2)
    assert (compact["verdict"], "nowhere/table.json: HTTP 404" in missing["error"]) == ("good", True)
    assert Lock(lock).path == served.rows[0]["lock"]
    assert not any(secret in f"{answer}{missing}{compact}" for secret in ("s3cret", "t0ken"))

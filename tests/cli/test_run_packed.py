"""Runs over a folder whose earlier records are all in packs."""

import shutil
from dataclasses import replace

import pytest

from compat.records import packing
from compat.records.store import Store
from tests.support import toys
from tests.support.records import check, stack


@pytest.fixture
def pack_all(project, monkeypatch):
    monkeypatch.setattr(packing, "FEWEST_RECORDS", 1)

    def pack():
        store = Store(project.out)
        store.add(replace(check(stack(), "pass"), time="2999-01-01T00:00:00Z"))
        packing.pack_old_records(store)
        for name in ("records", "locks", "logs", "traces"):
            shutil.rmtree(project.out / name)

    return pack


def test_a_packed_run_is_reused_and_its_record_and_log_are_linked(project, pack_all):
    trains = toys.check(project, "trains", "import toy")
    toys.matrix(project, trains, toy=["1.0.0"], bystander=["1.0.0"])
    project.compat("run")
    pack_all()
    toys.matrix(project, trains, toy=["1.0.0"], bystander=["1.0.0", "2.0.0"])
    summary = project.json("run")
    assert (summary["ran"], summary["reused"]) == (0, 1)
    reused = toys.result_by(project, "bystander")["2.0.0"]
    assert (project.out / reused["log"]).exists() and (project.out / reused["reused_from"]).exists()


def test_a_packed_pass_serves_as_a_control(project, pack_all):
    crashes = toys.check(project, "crashes", "import toy; toy.__version__ == '2.0.0' and os.abort()")
    toys.matrix(project, crashes, toy=["1.0.0"])
    project.compat("run")
    pack_all()
    toys.matrix(project, crashes, toy=["2.0.0"])
    assert project.json("run", expect=None)["controls"] == 1
    assert project.statuses("toy") == {"1.0.0": "good", "2.0.0": "broken"}

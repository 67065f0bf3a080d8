import csv
import json
import math
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from compat.records.store import Store
from compat.report.compacting import _texts
from compat.report.folder import publish
from compat.report.terminal import as_text
from tests.report.tables import H100, MARKUP, failed, result, row, survey, table

FILES = {"table.json", "table.md", "index.html", "table.csv", "junit.xml", "badge.svg"}
BARE = {"id": "a", "versions": {}, "status": "untested", "device": "cuda", "lock": None, "results": []}


@pytest.fixture
def published(tmp_path):
    def read(name, *rows):
        publish(table(*rows), tmp_path)
        return (tmp_path / name).read_text(encoding="utf-8")

    return read


def test_the_same_table_gives_the_same_bytes_in_any_process(tmp_path):
    script = (
        "import sys, pathlib; from compat.report.folder import publish;"
        "from tests.report.tables import survey; publish(survey(40), pathlib.Path(sys.argv[1]))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "there"], env=environment, check=True)
    publish(survey(40), tmp_path / "here")
    here, there = (
        {p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in ("here", "there")
    )
    assert set(here) == FILES
    assert here == there


@pytest.mark.parametrize("rows", [[], [BARE], [BARE | {"status": "good", "results": [result()]}]])
def test_only_the_required_keys_are_needed(tmp_path, rows):
    publish(table(*rows), tmp_path)
    assert json.loads((tmp_path / "table.json").read_text()) == table(*rows)
    assert as_text(rows)


def test_json_has_one_row_on_each_line(tmp_path):
    whole = survey(20)
    publish(whole, tmp_path)
    text = (tmp_path / "table.json").read_text()
    assert json.loads(text) == whole
    assert [json.loads(line.rstrip(",")) for line in text.splitlines()[1:21]] == whole["rows"]


def test_a_loss_that_diverged_is_null(published):
    diverged = row("a", results=[result(measurements={"losses": {"train": [1.0, math.nan, math.inf]}})])
    assert '"train":[1.0,null,null]' in published("table.json", diverged)


def test_csv_says_the_device_and_holds_no_formula(published):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"]
    rows = [row(f"s{n}", "untested", reason=text) for n, text in enumerate(formulas)]
    text = published("table.csv", row("a", versions={"torch": "2.10", "status": "1.0"}), *rows)
    first, *rest = csv.DictReader(text.splitlines())
    assert (first["status"], first["verdict"], first["torch"]) == ("good", "good on CPU", "2.10")
    assert first["status version"] == "1.0"
    assert [line["reason"][0] for line in rest] == ["'"] * len(formulas)


def test_junit_tells_the_stack_from_the_machine(published):
    results = [
        result("imports"),
        failed(f"{MARKUP}\x00\x1b[31m\ufffe\ud800", "eval"),
        result("finetune", 2, "error", reason="No space left", cause="disk-full"),
        result("torchtune", 2, "skipped", reason="needs a GPU"),
    ]
    rows = (
        row("a", "broken", results=results),
        row("b", "unresolvable", reason="conflict"),
        row("c", "untested"),
    )
    root = ElementTree.fromstring(published("junit.xml", *rows))
    assert root.attrib == {"name": "compat", "tests": "6", "failures": "2", "errors": "1", "skipped": "2"}
    assert [failure.get("message") for failure in root.iter("failure")] == [MARKUP, "conflict"]
    assert root.find(".//error").get("type") == "disk-full"
    assert all(case.get("name").endswith("on CPU") for case in root.iter("testcase"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no stacks"),
        ([row("a"), row("b", "broken")], "1 of 2 on CPU"),
        ([row("a"), row("a", "broken", **H100)], "0 of 1 on GPU, 1 of 1 on CPU"),
        ([row("a", checks=["imports"])], "1 of 1 on CPU (imports only)"),
        ([row("a"), row("b", checks=["imports"])], "1 of 2 on CPU"),
    ],
)
def test_the_badge_claims_only_what_ran(published, rows, message):
    assert ElementTree.fromstring(published("badge.svg", *rows))[0].text == f"known-good: {message}"


def test_a_compact_page_holds_no_file_from_outside_the_folder(tmp_path):
    (tmp_path / "out/logs").mkdir(parents=True)
    (tmp_path / "secret").write_text("a token")
    (tmp_path / "out/logs/own.log").write_text("an error")
    (tmp_path / "out/logs/link.log").symlink_to(tmp_path / "secret")
    named = ["logs/own.log", "logs/link.log", "logs/../../secret", str(tmp_path / "secret")]
    assert _texts(Store(tmp_path / "out"), named) == {"logs/own.log": "an error"}

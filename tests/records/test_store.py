import json

import pytest

from compat.errors import InputError
from compat.records.model import Measurements, Rate
from compat.records.store import Store
from tests.support.records import check, stack


def test_a_record_reads_back_as_it_was_written(tmp_path):
    measured = Measurements(Rate(1.5, 2, 3, 9, "tokens"), 10, losses={"lora": (6.0, 5.5)}, cpu_wait=0.0)
    store = Store(tmp_path)
    planned = store.add(stack())
    ran = store.add(check(planned, "pass", measurements=measured, notes=("é",), contradicts=("check-0",)))
    again = Store(tmp_path)
    assert (again.stacks["toy1"], list(again.evidence)) == ([planned], [ran])


def test_an_unchanged_stack_is_stored_once_and_a_lock_that_comes_back_is_stored_again(tmp_path):
    store = Store(tmp_path)
    for lock in ("a", "a", "b", "a"):
        store.add_if_new(stack(lock=lock))
    assert [record.lock for record in Store(tmp_path).stacks["toy1"]] == ["a", "b", "a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_that_was_saved_again_with_fields_of_a_later_release_still_reads(tmp_path, encoding):
    record = Store(tmp_path).add(stack())
    (path,) = tmp_path.glob("records/*")
    text = json.dumps(json.loads(path.read_text()) | {"added_later": 1}, indent=2)
    path.write_text(text, encoding, newline="\r\n")
    (tmp_path / "records/.half.tmp").write_text("{")
    assert Store(tmp_path).stacks["toy1"] == [record]


@pytest.mark.parametrize(
    "text", ["", "[]", "[" * 100_000, '{"format": "1"}', '{"format": 1, "kind": "check", "id": 3}'], ids=len
)
def test_a_damaged_record_is_named(tmp_path, text):
    (tmp_path / "records").mkdir()
    (tmp_path / "records/check-0.json").write_text(text)
    with pytest.raises(InputError, match=r"check-0\.json: not a record"):
        Store(tmp_path)


def test_a_trace_that_was_altered_counts_as_missing(tmp_path):
    store = Store(tmp_path)
    name = store.add_trace(("top:a", "top:b"))
    assert store.trace(name) == ("top:a", "top:b")
    (tmp_path / f"traces/{name}.txt").write_text("top:a")
    assert store.trace(name) is None


def test_merging_takes_records_and_their_files_and_follows_no_link(tmp_path):
    ours, theirs = Store(tmp_path / "ours"), Store(tmp_path / "theirs")
    record = theirs.add(check(stack(), "pass", log=theirs.add_file("logs/a.log", "text")))
    (tmp_path / "private").write_text("private")
    (tmp_path / "theirs/logs/b.log").symlink_to(tmp_path / "private")
    ours.merge(theirs)
    ours.merge(theirs)
    assert list(ours.evidence) == [record]
    assert [path.name for path in tmp_path.glob("ours/logs/*")] == ["a.log"]

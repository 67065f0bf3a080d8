"""From records to every place where a row is summed up, `check` and `upgrade` included."""

import json

import pytest

from compat.cli.main import main
from compat.records.model import Hardware, Setting
from compat.records.store import Store
from compat.report.folder import publish_folder
from tests.rows.runs import WHOLE, imports, own, part, rehearsal, run, tune
from tests.support.project import text_of

FILES = ("table.md", "index.html", "table.csv", "junit.xml")


@pytest.fixture
def compat(store, capsys):
    def command(*arguments, expect=0):
        if arguments[0] == "table":
            options = ["--out", store.folder]
        else:
            (store.folder / "mine.txt").write_text("toy==1")
            options = ["--table", store.folder] + ["--from", store.folder / "mine.txt"] * (
                arguments[0] == "upgrade"
            )
        code = main([*map(str, (*arguments, *options))])
        said = capsys.readouterr()
        assert code == expect, said
        return said.out + said.err

    return command


def summaries(store, compat, expect):
    ci = store.folder / "ci.md"
    (store.folder / "table.json").write_text('{"format": 1, "rows": []}')
    found = {"terminal": compat("table", "--verbose", "--summary", ci), "ci": ci.read_text()}
    found["check"] = compat("check", "toy==1", "--verbose", expect=expect)
    found |= {"upgrade": compat("upgrade", "toy>=1")} if expect == 0 else {}
    return found | {name: text_of(store.folder / name) for name in FILES}


def lacking(found, text):
    return [name for name, summary in found.items() if text not in summary]


def test_each_says_which_parts_fail_and_which_work(store, compat):
    run(store, tune(resume="fail"))
    found = summaries(store, compat, 1)
    assert lacking(found, "tune/resume") == []
    assert lacking(found, "tune/{lora,full}") == ["junit.xml"]
    assert '"tune/lora on CPU"' in found["junit.xml"]


def test_each_gives_notes_warnings_skipped_packages_and_earlier_versions(store, compat):
    noted = tune(lora={"outcome": "pass", "notes": ("halve the learning rate",)})
    del noted[part("full")]
    run(
        store,
        noted | {part("full", code="earlier"): "pass", imports("kernels"): "skipped", rehearsal(): "fail"},
    )
    found = summaries(store, compat, 0)
    assert lacking(found, "tune/lora: halve the learning rate") == []
    assert lacking(found, "may fail on GPUs, as it did in a rehearsal on CPU ranks: fsdp went wrong") == []
    assert lacking(found, "kernels was not imported") == []
    assert lacking(found, "tune/full: from an earlier version of the check") == []
    assert "Warning: tune/fsdp ×2 may fail" in compat("check", "toy==1", "--on", "cuda", expect=3)


@pytest.mark.parametrize(("on_gpus", "warns"), [(None, True), ("pass", False)])
def test_a_failed_rehearsal_warns_of_a_gpu_row_until_gpus_pass_that_part(store, compat, on_gpus, warns):
    run(store, tune() | {rehearsal(): "fail"})
    run(
        store,
        tune() | ({part("fsdp", ranks=2): on_gpus} if on_gpus else {}),
        hardware=Hardware("cuda", "H100"),
    )
    publish_folder(store)
    for command in ("check", "upgrade"):
        assert ("may fail on GPUs" in compat(command, "toy==1", "--on", "cuda")) == warns


@pytest.mark.parametrize("other", [{"stack": "twin"}, {"workload": "other"}])
def test_nothing_offers_a_lock_that_fails_in_another_row(store, compat, other):
    run(store, tune())
    run(store, {own("ours"): "fail"}, **other)
    assert "Newest good" not in compat("table")
    assert "No stack is known to be good." in (store.folder / "table.md").read_text()
    assert "#cf222e" in (store.folder / "badge.svg").read_text()
    assert "ours went wrong" in compat("upgrade", "toy>=1", expect=3)


def test_training_is_claimed_only_for_the_lock_that_trained(store, compat):
    old = run(store, tune())
    new = run(store, {imports(): "pass"}, dep="2")
    assert old.path in compat("table")
    assert "good: imports only" in compat("check", "toy==1", "dep==2")
    for said in (compat("check", "toy==1", "--verbose"), compat("upgrade", "toy>=1", "--verbose")):
        assert (old.path in said, new.path in said, "an earlier lock" in said) == (True, False, True)


@pytest.mark.parametrize(("earlier", "today", "code"), [("fail", "pass", 0), ("pass", "fail", 1)])
def test_todays_check_overrules_another_tables_earlier_one(store, compat, tmp_path, earlier, today, code):
    older = Store(tmp_path / "older")
    run(older, {WHOLE: earlier})
    run(store, tune(resume=today))
    for each in (older, store):
        publish_folder(each)
    compat("check", "toy==1", "--table", older.folder, expect=code)
    compat("upgrade", "toy>=1", "--table", older.folder, expect=3 * code)


def test_a_table_from_another_release_is_told_which_checks_have_changed_since(store, compat):
    run(store, tune())
    table = publish_folder(store) | {"checks_digest": "other"}
    table["rows"][0]["results"][1]["version"] = "of that release"
    (store.folder / "table.json").write_text(json.dumps(table))
    assert "tune/lora: from an earlier version of the check" in compat("check", "toy==1")


def test_an_incompatibility_names_the_part_and_an_older_whole_pass_is_not_against_it(store):
    for version in "13":
        run(store, tune(resume="fail"), toy=version)
    run(store, {WHOLE: "pass"}, toy="2")
    run(store, tune(), toy="4")
    (known,) = publish_folder(store)["incompatibilities"]
    assert (known["text"], known["checks"]) == ("toy 1 to 3: resume went wrong", ["tune/resume"])


def test_a_damaged_lock_is_refused(store, compat):
    lock = run(store, tune())
    publish_folder(store)
    (store.folder / lock.path).write_text(lock.text.partition("toy==")[0])
    for command in (("check", "dep==1"), ("check", "--verbose"), ("upgrade",)):  # all that read or offer it
        assert f"{lock.path}: this lock has changed" in compat(*command, "toy==1", expect=2)


def test_names_from_a_later_release_open_everywhere(store, compat):
    failure = {"outcome": "fail", "cause": "future-cause"}
    later = part("lora", check="future-check")
    run(store, {later: failure}, setting=Setting("future-runner", executor="future-executor"))
    assert lacking(summaries(store, compat, 1), "future-check/lora") == []

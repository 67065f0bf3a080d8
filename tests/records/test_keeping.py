"""Nothing of the user's is overwritten, and no history is lost without a word."""

import shutil
from dataclasses import replace

import pytest

from compat.records import packing
from compat.records.store import Store
from tests.support.records import check, stack
from tests.support.toys import files_of


@pytest.fixture
def packed(project, tmp_path, monkeypatch):
    """An output folder with two packs, each with a log."""
    monkeypatch.setattr(packing, "FEWEST_RECORDS", 1)
    store = Store(tmp_path / "sound")
    for day in ("2025-01-01", "2025-01-02", "2025-01-03"):
        record = store.add(replace(stack(), time=f"{day}T00:00:00Z"))
        log = store.add_file(f"logs/{day}.log", day)
        store.add(replace(check(record, "pass", log=log), time=f"{day}T00:00:00Z"))
        packing.pack_old_records(store)
    project.compat("table", "--out", store.folder)
    return store.folder


@pytest.mark.parametrize("name", ["index.html", "table.md", "junit.xml"])
def test_a_folder_with_the_users_own_files_is_refused_before_anything_is_written(project, packed, name):
    site = project.write(f"site/{name}", "mine").parent
    project.matrix('[axes]\ntoy = ["1.0.0"]')
    for arguments in (("table", packed, "--out"), ("table", "--out", packed, "--compact"), ("run", "--out")):
        assert f"did not write the {name}" in project.compat(*arguments, site, expect=2).stderr
    assert files_of(site) == {name: b"mine"}


def test_other_files_may_lie_beside_the_table_but_a_page_that_was_replaced_stays(project, packed):
    site = project.write("site/CNAME", "example.org").parent
    for _ in range(2):
        project.compat("table", packed, "--out", site)
    project.write("site/index.html", "<title>Our team</title>")
    project.compat("table", packed, "--out", site, expect=2)
    assert (site / "index.html").read_text() == "<title>Our team</title>"


@pytest.mark.parametrize("pattern", ["*.logs.zip", "*[0-9a-f].zip"])
def test_a_cut_pack_is_named_and_mended_from_a_copy_that_is_merged_in(project, packed, tmp_path, pattern):
    cut = shutil.copytree(packed, tmp_path / "cut")
    pack = min(cut.glob(f"packs/{pattern}"))
    pack.write_bytes(pack.read_bytes()[:50])
    assert pack.name in project.compat("table", "--out", cut, expect=2).stderr
    project.compat("table", packed, "--out", cut)
    assert files_of(cut / "packs") == files_of(packed / "packs")


def test_a_missing_pack_is_named_and_restored_or_given_up_on_purpose(project, packed, tmp_path):
    lacking = shutil.copytree(packed, tmp_path / "lacking")
    pack = min(lacking.glob("packs/*[0-9a-f].zip"))
    pack.unlink()
    for arguments in (("--out", lacking), (lacking, "--out", tmp_path / "new")):
        assert f"{pack.name} is missing" in project.compat("table", *arguments, expect=2).stderr
    project.compat("table", packed, "--out", lacking)
    assert files_of(lacking / "packs") == files_of(packed / "packs")
    pack.unlink()
    (lacking / "records/packed.json").unlink()
    project.compat("table", "--out", lacking)


def test_a_folder_of_an_earlier_release_that_lost_all_its_packs_is_noticed(project, packed):
    (packed / "records/packed.json").write_text('{"format":2,"kind":"packed"}\n')
    assert not Store(packed).is_empty
    shutil.rmtree(packed / "packs")
    assert "*.zip is missing" in project.compat("table", "--out", packed, expect=2).stderr

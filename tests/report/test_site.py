"""matrix/known-good as it is committed, behind a plain static server."""

import os
import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from benchmarks.screenshot import resize
from compat.advice.tables import Tables
from compat.locking.lockfile import Lock
from compat.rows.recommended import recommended

pytestmark = pytest.mark.browser

SHIPPED = Path(__file__).parents[2] / "matrix" / "known-good"
# Every shipped lock has torch, and takes gigabytes. pip really fetches these, checks their hashes and installs them.
# It is told that the lock's other packages are there already.
SMALL_PACKAGES = {"filelock", "jinja2", "typing-extensions"}


@pytest.fixture(scope="module")
def tables():
    return Tables.load([str(SHIPPED)])


@pytest.fixture
def address(page):
    page.folder = SHIPPED
    with page.served() as served:
        yield served


@pytest.mark.parametrize("is_recommended", [True, False])
def test_the_copied_command_installs_a_lock_without_compat(page, address, tables, tmp_path, is_recommended):
    if is_recommended:
        row, command = recommended(tables.published)[0], page.copied("#recommendations")
    else:
        row = next(each for each in tables.published if each["status"] == "broken")
        page.visit(f"{address}#stack={row['id']}")
        command = page.copied("#stack")
    versions = Lock(tables.lock_text(row)).versions
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", tmp_path / "venv", "pip"], check=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    for name in versions.keys() - SMALL_PACKAGES:
        (info := site / f"{name.replace('-', '_')}-{versions[name]}.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {versions[name]}\n")
    (tmp_path / "empty").mkdir()
    variables = os.environ | {"PATH": f"{tmp_path}/venv/bin:{os.defpath}"}
    said = subprocess.check_output(command, shell=True, cwd=tmp_path / "empty", env=variables, text=True)
    installed = re.search("Successfully installed (.*)", said)[1].lower().replace("_", "-").split()
    assert set(installed) == {f"{name}-{versions[name]}" for name in SMALL_PACKAGES}
    subprocess.run([tmp_path / "venv/bin/python", "-c", "import filelock"], check=True)


def test_the_image_command_gets_its_lock_from_the_served_folder(page, address, tables, project):
    command = page.each("#recommendations details code")[0].partition(" && ")[0]
    assert address in command
    project.compat(*shlex.split(command)[1:])
    assert (project.folder / "stack/lock.txt").read_text() == tables.lock_text(
        recommended(tables.published)[0]
    )


def test_every_rows_lock_is_in_the_archive_and_opens_in_the_page(page, address, tables, tmp_path):
    with tarfile.open(SHIPPED / "locks.tar.xz") as archive:
        sound = {
            each.name for each in archive if Lock(archive.extractfile(each).read().decode()).path == each.name
        }
    assert sound >= {row["lock"] for row in tables.rows if row["lock"]}
    row = next(each for each in reversed(tables.published) if each["lock"])
    page.visit(f"{address}#stack={row['id']}")
    page.one("#stack a[href^='#file=locks']").click()
    page.until(lambda: page.each("#file pre") == [tables.lock_text(row)])
    page.browser.execute_cdp_cmd(
        "Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    page.one("#file a[download]").click()
    saved = tmp_path / Path(row["lock"]).name
    page.until(lambda: saved.exists() and saved.read_text() == tables.lock_text(row))


def test_each_known_break_has_a_command_and_a_log_that_opens(page, address, tables):
    breaks = tables.fitted[0]
    listed = "#incompatibilities li"
    logged = page.each(f"{listed}:has(.range a)", "e.dataset.break")
    assert set(logged) == {known["id"] for known in breaks if known["checks"]}  # a refused stack ran nothing
    commands = page.each(listed, "e.querySelector('.command code').textContent")
    assert sorted(commands) == sorted(known["reproduce"] for known in breaks)
    assert "pip install ." in page.each(f"{listed} details")[0]

    known = max(breaks, key=lambda each: len(each["stacks"]))
    page.visit(f"{address}#known={known['id']}")
    assert page.each(listed, "e.dataset.break") == [known["id"]]
    assert page.each("#known", "Math.round(e.getBoundingClientRect().top) < 100") == [True]
    assert page.one("#matches").text.startswith(f"{len(known['stacks'])} of {len(tables.published):,} stacks")
    page.one(f"{listed} .range a").click()
    page.until(lambda: known["reason"] in page.each("#file pre")[0])
    page.press(Keys.ESCAPE)
    page.until(lambda: "file" not in page.fragment())

    page.choose("package", page.each("#package [value=trl]")[0])
    of_trl = {each["id"] for each in breaks if any("trl" in r["when"] for r in (each, *each["also"]))}
    assert set(page.each(listed, "e.dataset.break")) == of_trl
    assert page.fragment() == {"package": ["trl"]}


def test_the_first_screen_has_the_box_and_the_recommended_stacks_and_the_counts_agree(page, address, tables):
    for width, height in ((360, 640), (820, 700), (1280, 720)):
        resize(page.browser, width, height)
        first = "#meaning, #search, #recommendations tr:nth-child(-n + 5)"
        assert max(page.each(first, "e.getBoundingClientRect().bottom")) < height
        assert page.each("html, #recommendations .scroll", "e.scrollWidth - e.clientWidth") == [0, 0]
    assert "with tiny models, on CPU (none on a GPU)" in page.one("#meaning").text

    ran, others, every = (
        int(n.replace(",", "")) for n in re.findall(r"(?:^|With |makes )([\d,]+)", page.one("#scope").text)
    )
    assert ran + others == every == len(tables.published)
    assert sum(int(text.replace(",", "")) for text in page.each("#kinds .quiet")) == every
    page.choose("pair", "torch and transformers")
    page.ask("transformers 4.51.3 peft>=0.18")
    assert f"from {ran:,} other stacks" in page.one(".answer").text
    assert page.one("#pair").get_property("value") == "torch transformers"

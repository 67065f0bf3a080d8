import math
import os
import subprocess
import sys

import pytest
from selenium.webdriver import Keys

from benchmarks.screenshot import resize
from tests.report.tables import H100, MARKUP, failed, result, row, survey, table

pytestmark = pytest.mark.browser

SMALL = table(
    row("old", versions={"torch": "2.1.0"}),
    row("new", versions={"torch": "2.10.0"}),
    row("new", versions={"torch": "2.10.0"}, **H100),
    row("bad", "broken", versions={"torch": "2.1.0", "transformers": "5.0.0"}),
    incompatibilities=[
        {"text": "x with y", "when": {"x": ["1", "1"]}, "cause": None, "device": "cpu", "stacks": ["bad"]}
    ],
)


def test_the_newest_good_stack_of_each_hardware_heads_the_page(page):
    page.open(SMALL)
    assert page.each(".headline h3") == ["NVIDIA H100 80GB HBM3, driver 580.65.06", "CPU"]
    assert page.each(".headline code") == [f"pip install --no-deps -r {page.folder}/locks/new.txt"] * 2
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_a_cpu_pass_is_never_shown_as_more(page):
    page.open(table(row("a"), row("b", checks=["imports"])))
    assert "Nothing here was tested on GPU" in page.one(".headline.absent").text
    assert sorted(page.each("#stacks .verdict")) == ["good on CPU", "good on CPU (imports only)"]


def test_filters_are_kept_in_the_url_and_the_history(page):
    page.open(SMALL)
    page.one("#by-version summary").click()
    page.choose("v.torch", "2.1.0")
    assert page.listed() == ["bad", "old"]
    page.one('[data-focus="status broken"]').click()
    assert page.fragment() == {"v.torch": ["2.1.0"], "status": ["broken"]}
    page.browser.refresh()
    page.until(lambda: page.listed() == ["bad"])
    page.browser.back()
    page.until(lambda: page.listed() == ["bad", "old"])
    page.one("#clear").click()
    assert len(page.listed()) == 4


@pytest.mark.parametrize(
    ("query", "found"),
    [("torch==2.1", ["bad", "old"]), ("torch>2.1", ["new", "new"]), ("SUCH name", ["bad"]), ("zzz", [])],
)
def test_search_takes_versions_and_error_text(page, query, found):
    page.open(SMALL)
    page.press("/", query)
    page.until(lambda: page.fragment().get("q") == [query])
    assert page.listed() == found


def test_an_incompatibility_lists_its_stacks(page):
    page.open(SMALL, "v.torch=2.10.0")
    page.one("#incompatibilities button").click()
    assert page.listed() == ["bad"]


def test_the_grid_takes_any_two_axes_and_a_cell_filters(page):
    page.open(SMALL, "y=v.torch")
    page.choose("x", "hardware")
    assert page.each("#grid button", "e.ariaLabel") == [
        "torch 2.10.0, hardware CPU: 1 good on CPU",
        "torch 2.10.0, hardware NVIDIA H100 80GB HBM3, driver 580.65.06: 1 good on GPU",
        "torch 2.1.0, hardware CPU: 1 good on CPU, 1 broken",
    ]
    page.one("#grid button.mixed").click()
    assert page.listed() == ["bad", "old"]
    assert page.each("#grid button", "e.ariaPressed") == ["false", "false", "true"]
    page.one('[data-focus="status broken"]').click()
    assert page.each("#grid button") == ["1 broken"]


def test_the_keyboard_walks_the_grid_and_opens_rows(page):
    page.open(SMALL, "y=v.torch")
    page.one("#grid button").send_keys(Keys.ARROW_DOWN)
    page.press(Keys.ARROW_LEFT, Keys.ENTER)
    assert page.listed() == ["bad"]
    page.one("#stacks .summary button").send_keys(Keys.ENTER)
    assert page.one(".problem code").text == "no such name"
    page.one(".detail a").send_keys(Keys.ESCAPE)
    assert page.each(".detail") == []
    assert page.focused().get_attribute("title") == "bad"


def test_a_column_sorts_by_version(page):
    page.open(table(*(row(v, versions={"torch": v}) for v in ("2.9", "2.10", "2.1"))))
    page.one('[data-focus="sort v.torch"]').click()
    page.one('[data-focus="sort v.torch"]').click()
    assert page.listed() == ["2.1", "2.9", "2.10"]


def test_copy_puts_the_install_command_on_the_clipboard(page):
    page.open(SMALL)
    assert page.copied() == f"pip install --no-deps -r {page.folder}/locks/new.txt"


def test_a_lock_installs_in_an_empty_folder_with_the_command_from_a_served_page(
    page, project, index, tmp_path
):
    index.add("toy", "1.0.0")
    project.matrix('[axes]\ntoy = ["1.0.0"]\n', sources=f'[sources]\nindex = "{index.url}/simple"')
    project.compat("run")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    (tmp_path / "empty").mkdir()
    variables = {
        "PATH": f"{tmp_path}/venv/bin",
        "PIP_INDEX_URL": f"{index.url}/simple",
        "PIP_CONFIG_FILE": os.devnull,
    }
    page.folder = project.out
    with page.served():
        subprocess.run(page.copied(), shell=True, cwd=tmp_path / "empty", env=variables, check=True)
    subprocess.run([tmp_path / "venv/bin/python", "-c", "import toy"], check=True)


def test_a_log_opens_in_the_page_from_disk_and_from_a_server(page):
    (page.folder / "logs").mkdir()
    (page.folder / "logs/imports-1.log").write_text("<b>Traceback</b>")
    page.open(SMALL, "stack=bad")
    page.one(".problem a").click()

    def embedded():
        frames = page.browser.execute_cdp_cmd("Page.getFrameTree", {})["frameTree"].get("childFrames", ())
        return [each["frame"]["url"] for each in frames]

    page.until(lambda: embedded() == [(page.folder / "logs/imports-1.log").as_uri()])
    with page.served() as address:
        page.visit(f"{address}#stack=bad")
        page.one(".problem a").click()
        page.until(lambda: page.one("#log pre").text == "<b>Traceback</b>")
    page.press(Keys.ESCAPE)
    assert page.each("#log", "e.open") == [False]
    assert page.focused().text == "log"


def test_the_page_says_what_was_tested_on_which_platform_and_cuda(page):
    page.open(survey(300))
    assert "H100 80GB HBM3, CPU, under Linux x86-64" in page.one("#scope").text
    assert "A stack is good if" in page.one("#scope").text
    assert "Linux x86-64" in page.one(".headline").text
    assert "cuda" in page.each(".headline dt") and "cuda" in page.each("#stacks thead th")
    page.one("#by-version summary").click()
    page.until(lambda: page.each("#grid th[scope=row] small")[:1] == ["torch"])
    page.choose("v.cuda", "13.0")
    assert set(page.each('#stacks [data-name="torch"]')) == {"2.16.0"}


def test_the_pages_own_words_are_explained_and_a_reused_result_links_to_a_log(page):
    shown = survey(300)
    good = next(r for r in shown["rows"] if r["status"] == "good" and r["axes"]["torchtune"] == "none")
    page.open(shown, f"stack={good['id']}")
    assert "was not run again" in page.one(".checks abbr").get_attribute("title")
    assert not any("records/" in href for href in page.each(".detail a", "e.href"))
    assert "log of that run" in page.each(".checks a")
    assert "left out" in page.each(".detail .versions dd")
    assert {"reused", "notes", "left out, not chosen"} <= set(page.each("#terms dt"))


def test_details_works_every_time_and_keeps_the_theme_and_the_filters(page):
    page.open(SMALL, "theme=dark&status=broken")
    for _ in range(2):
        page.one(".headline .evidence a:last-of-type").click()
        assert page.one("#stacks .open button").get_attribute("title") == "new"
        assert {"theme": ["dark"], "status": ["broken"]}.items() <= page.fragment().items()
        page.browser.execute_script("scrollTo(0, 0)")
    assert "status=broken" in page.one(".headline .evidence a:last-of-type").get_attribute("href")
    page.browser.back()
    page.browser.back()
    page.until(lambda: page.listed() == ["bad"])
    assert page.each("html", "e.dataset.theme") == ["dark"]


def test_a_broken_row_names_its_repair_whatever_the_filters(page):
    repair = row("mended", versions={"torchao": "0.15.0"}, repair={"of": "bad", "pins": ["torchao==0.15.0"]})
    page.open(table(row("bad", "broken", versions={"torchao": "0.18.0"}), repair), "status=broken")
    assert "Fix: torchao==0.15.0, which passed on CPU" in page.one("#stacks .remarks").text
    page.one("#stacks .remarks a").click()
    assert page.one("#stacks .open button").get_attribute("title") == "mended"


def test_the_first_row_is_two_keys_away_and_the_grid_is_one_stop(page):
    page.open(survey(300), "y=v.torch")
    page.press(Keys.TAB, Keys.ENTER)
    assert page.focused().get_attribute("title") == page.listed()[0]
    assert page.each("#grid button", "e.tabIndex").count(0) == 1


def test_an_exact_resume_lies_on_the_unbroken_curve_and_no_label_is_clipped(page):
    curve = [1234.5, 3.0, 2.0, 1.0, 0.5, 0.05845]
    results = [
        result(part="lora", measurements={"losses": {"lora": curve}}),
        result(part="resume", measurements={"losses": {"lora-resumed": curve[3:]}}),
    ]
    page.open(table(row("a", results=results)), "stack=a")
    whole, resumed = page.each(".measured:last-child .chart .curve", "e.getAttribute('d')")
    assert whole.endswith(resumed.replace("M", "L"))
    assert "0.05845" in page.each(".chart text")
    assert min(page.each(".chart text", "e.getBBox().x")) >= 0


def test_a_deep_link_opens_a_row_on_a_later_page_with_all_its_evidence(page):
    page.open(survey(300), "status=cpu")
    page.one("#pager button:last-child").click()
    assert len(page.listed()) == 50
    stack = page.listed()[7]
    page.one("#stacks tbody:nth-of-type(8) .summary td:nth-child(3)").click()
    page.visit(page.one(".detail .facts a").get_property("href"))
    assert page.one("#stacks .open button").get_attribute("title") == stack
    assert 0 <= page.each("#stacks .open", "e.getBoundingClientRect().top")[0] < 1400
    assert page.each(".checks th[scope=col]") == ["1 rank", "2 ranks"]
    assert len(page.each(".chart .curve")) == 6
    text = page.one(".detail").text
    assert all(fact in text for fact in ("5,121 tokens/s", "912 MB", "needs a GPU", "2026-12-01", "ON CPU"))
    links = set(page.each(".detail a", "e.getAttribute('href')"))
    assert {f"locks/{stack}.txt", "locks/older.txt", "logs/finetune-2.log"} <= links


def test_markup_in_a_log_line_stays_text(page):
    results = [failed(MARKUP, log="javascript:alert(1)"), result(MARKUP, log="//example.org", notes=[MARKUP])]
    hostile = row("a", "broken", versions={MARKUP: MARKUP}, results=results, lock=" javascript:alert(1)")
    page.open(table(hostile, row(MARKUP + "$script", lock="../x", image=MARKUP)), "stack=a")
    assert page.each(".problem code") == [MARKUP]
    page.ask(f"torch==2.6.0 {MARKUP}")
    assert page.each("img, main script") == []
    assert page.browser.title == "Compatibility table"
    assert all(href.startswith("#") for href in page.each("main a", "e.getAttribute('href')"))


def test_a_loss_that_diverged_leaves_a_gap(page):
    losses = {"train": [3.0, 2.0, math.nan, 1.0, math.inf]}
    page.open(table(row("a", "broken", results=[failed("nan", measurements={"losses": losses})])), "stack=a")
    assert page.one(".chart .curve").get_attribute("d").count("M") == 2
    assert "train: 3 → not finite" in page.one("figcaption").text


def test_each_kind_of_result_has_its_own_shape_and_words(page):
    page.open(survey(40))
    shapes = page.each("#kinds use", "document.querySelector(e.getAttribute('href')).innerHTML")
    assert len(set(shapes)) == len(set(page.each("#kinds .mark"))) == 6


def test_the_theme_can_be_switched(page):
    page.open(SMALL, "theme=light")
    light = page.one("body").value_of_css_property("background-color")
    page.one("#theme").click()
    assert page.one("body").value_of_css_property("background-color") != light


@pytest.mark.parametrize("width", [360, 820, 1280])
def test_an_open_row_fits_the_window(page, width):
    resize(page.browser, width, 700)
    shown = survey(300)
    page.open(shown, f"stack={shown['rows'][1]['id']}")
    assert page.each("html", "e.scrollWidth") == [width]
    assert max(page.each(".detail, .detail section", "e.getBoundingClientRect().right")) <= width


@pytest.mark.parametrize("shown", [SMALL, table()])
def test_a_stale_link_still_gives_a_page(page, shown):
    page.open(shown, "stack=gone&x=nothing&y=nothing&page=99&sort=what&theme=pink&known=no&v.torch=0.1")
    assert "The stack gone is not in this table" in page.one("#matches").text

import math
import os
import subprocess
import sys

import pytest
from selenium.webdriver import Keys

from benchmarks.screenshot import resize
from compat.records.store import Store
from compat.rows.compiling import compile_rows
from tests.report.tables import H100, MARKUP, failed, result, row, survey, table
from tests.rows.test_recommended import run

pytestmark = pytest.mark.browser

SMALL = table(
    row("old", versions={"torch": "2.1.0"}),
    row("new", versions={"torch": "2.10.0"}),
    row("new", versions={"torch": "2.10.0"}, **H100),
    row("bad", "broken", versions={"torch": "2.1.0", "transformers": "5.0.0"}),
)


def test_the_newest_good_stack_of_each_hardware_heads_the_page(page):
    page.open(SMALL)
    assert page.each("#recommendations td button") == ["NVIDIA H100 80GB HBM3, driver 580.65.06", "CPU"]
    assert page.each("#recommendations code") == [f"pip install --no-deps -r {page.folder}/locks/new.txt"]
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_recommended_stacks_follow_the_card_in_the_box(page):
    store = Store(page.folder / "out")
    older = run(store, "2.8.0", "12.8")
    run(store, "2.16.0")
    page.open({"format": 1, "rows": compile_rows(store).rows})
    assert page.each("#recommendations td button") == ["2.16", "2.8"]
    assert page.each("#recommendations code")[1].startswith("compat recommended 2.16 ")
    assert page.ask("A100 driver 550") == ["your GPU"]
    assert page.each("#recommendations .unfit button") == ["2.16"]
    assert page.each("#recommendations code")[0].endswith(older.path)
    assert page.each("#recommendations code")[1].startswith("compat recommended 2.8 ")


def test_a_cpu_pass_is_never_shown_as_more(page):
    page.open(table(row("a"), row("b", checks=["imports"])))
    assert "None has passed on a GPU" in page.one("#recommendations").text
    assert sorted(page.each("#stacks .verdict")) == ["good on CPU", "good on CPU (imports only)"]


def test_filters_are_kept_in_the_url_and_the_history(page):
    page.open(SMALL)
    page.ask("torch==2.1.0")
    assert page.listed() == ["bad", "old"]
    page.one('[data-focus="status broken"]').click()
    assert page.fragment() == {"q": ["torch==2.1.0"], "status": ["broken"]}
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


def test_a_known_break_lists_its_stacks(page):
    page.open(SMALL, "q=torch==2.10.0")
    page.one("#incompatibilities .small a").click()
    page.until(lambda: page.listed() == ["bad"])


def test_enter_starts_a_new_line_and_each_line_is_read_as_typed(page):
    page.open(SMALL)
    page.press("/", "torch 2.10", Keys.ENTER, "on H100", Keys.ENTER, "transformers 4.51")
    page.until(lambda: page.fragment().get("q") == ["torch 2.10\non H100\ntransformers 4.51"])
    assert page.each(".unread") == []
    assert page.one(".outcome").text.startswith("Good") and "H100" in page.one(".outcome").text


def test_back_returns_to_the_earlier_question_and_not_to_each_letter(page):
    page.open(SMALL)
    page.ask("torch==2.1.0")
    page.one("#search").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE)
    page.until(lambda: "q" not in page.fragment())
    for letters, asked in (("torch>", "torch>"), ("2.1", "torch>2.1")):
        page.press(letters)
        page.until(lambda asked=asked: page.fragment().get("q") == [asked])
    page.browser.back()
    page.until(lambda: page.one("#search").get_property("value") == "torch==2.1.0")
    assert page.listed() == ["bad", "old"]
    page.browser.forward()
    page.until(lambda: page.listed() == ["new", "new"])


def test_the_keyboard_opens_and_closes_a_row(page):
    page.open(SMALL, "status=broken")
    page.one("#stacks .summary button").send_keys(Keys.ENTER)
    assert page.one(".problem code").text == "no such name"
    page.one(".detail a").send_keys(Keys.ESCAPE)
    page.until(lambda: "stack" not in page.fragment())
    assert page.opened() == []
    assert page.focused().get_attribute("title") == "bad"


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
        page.until(lambda: page.one("#file pre").text == "<b>Traceback</b>")
    page.press(Keys.ESCAPE)
    assert page.each("#file", "e.open") == [False]
    assert page.focused().text == "log"


def test_the_page_says_what_was_tested_on_which_platform_and_cuda(page):
    page.open(survey(300))
    assert "H100 80GB HBM3, CPU, under Linux x86-64" in page.one("#scope").text
    assert "with tiny models" in page.one("#meaning").text
    assert "A stack is good if" in page.one("#scope").text
    assert "Linux x86-64" in page.one("#recommendations").text
    assert "cuda" in page.each("#recommendations th") and "cuda" in page.each("#stacks thead th")
    page.ask("cuda==13.0")
    assert set(page.each('#stacks [data-name="torch"]')) == {"2.16.0"}


def test_the_pages_own_words_are_explained_and_a_reused_result_links_to_a_log(page):
    shown = survey(300)
    good = next(r for r in shown["rows"] if r["status"] == "good" and r["axes"]["torchtune"] == "none")
    page.open(shown, f"stack={good['id']}")
    assert "was not run again" in page.one(".checks abbr").get_attribute("title")
    assert not any("records/" in href for href in page.each(".detail a", "e.href"))
    assert "log of that run" in page.each(".checks a")
    assert "left out" in page.each(".detail dd")
    assert {"reused", "notes", "left out"} <= set(page.each("#terms dt"))


def test_details_works_every_time_and_keeps_the_filters(page):
    page.open(SMALL, "status=broken")
    for _ in range(2):
        page.one("#recommendations a").click()
        assert page.opened() == ["new"]
        assert page.fragment()["status"] == ["broken"]
        page.browser.back()
        page.until(lambda: page.opened() == [])
    assert page.listed() == ["bad"]


def test_a_broken_row_names_its_repair_whatever_the_filters(page):
    repair = row("mended", versions={"torchao": "0.15.0"}, repair={"of": "bad", "pins": ["torchao==0.15.0"]})
    page.open(table(row("bad", "broken", versions={"torchao": "0.18.0"}), repair), "status=broken")
    assert "Fix: torchao==0.15.0, which passed on CPU" in page.one("#stacks .remarks").text
    page.one("#stacks .remarks a").click()
    assert page.opened() == ["mended"]


def test_the_first_row_is_two_keys_away(page):
    page.open(survey(300))
    page.press(Keys.TAB, Keys.ENTER)
    assert page.focused().get_attribute("title") == page.listed()[0]


def test_an_exact_resume_lies_on_the_unbroken_curve(page):
    curve = [1234.5, 3.0, 2.0, 1.0, 0.5, 0.05845]
    results = [
        result(part="lora", measurements={"losses": {"lora": curve}}),
        result(part="resume", measurements={"losses": {"lora-resumed": curve[3:]}}),
    ]
    page.open(table(row("a", results=results)), "stack=a")
    whole, resumed = page.each(".measured:last-child .chart .curve", "e.getAttribute('d')")
    assert whole.endswith(resumed.replace("M", "L"))
    assert "lora-resumed (from step 4): 1 → 0.05845" in page.each("figcaption div")


def test_a_deep_link_opens_a_row_from_far_down_with_all_its_evidence(page):
    page.open(survey(300), "status=cpu")
    page.one("#more").click()
    assert len(page.listed()) == 100
    stack = page.listed()[57]
    page.one("#stacks tbody:nth-of-type(58) .summary td:nth-child(3)").click()
    assert page.listed()[57] == stack
    page.visit(page.one(".detail .facts a").get_property("href"))
    assert page.opened() == [stack]
    assert {"finetune, 1 rank", "finetune, 2 ranks"} <= set(page.each(".checks th"))
    assert len(page.each(".chart .curve")) == 6
    text = page.one(".detail").text
    assert all(fact in text for fact in ("5,120 tokens/s", "912 MB", "needs a GPU", "2026-12-01", "ON CPU"))
    links = set(page.each(".detail a", "e.getAttribute('href')"))
    assert {f"locks/{stack}.txt", "locks/older.txt", "logs/finetune-2.log"} <= links


def test_markup_in_a_log_line_stays_text(page):
    results = [failed(MARKUP, log="javascript:alert(1)"), result(MARKUP, log="//example.org", notes=[MARKUP])]
    hostile = row("a", "broken", versions={MARKUP: MARKUP}, results=results, lock=" javascript:alert(1)")
    page.open(table(hostile, row(MARKUP + "$script", lock="../x", image=MARKUP)), "stack=a")
    assert page.each(".problem code") == [MARKUP]
    page.press(Keys.ESCAPE)
    page.ask(f"torch==2.6.0 {MARKUP}")
    assert page.each("img, main script, dialog script") == []
    assert page.browser.title == "Compatibility table"
    assert all(href.startswith("#") for href in page.each("main a, dialog a", "e.getAttribute('href')"))


def test_a_loss_that_diverged_leaves_a_gap(page):
    losses = {"train": [3.0, 2.0, math.nan, 1.0, math.inf]}
    page.open(table(row("a", "broken", results=[failed("nan", measurements={"losses": losses})])), "stack=a")
    assert page.one(".chart .curve").get_attribute("d").count("M") == 2
    assert "train: 3 → not finite" in page.one("figcaption").text


def test_each_kind_of_result_has_its_own_shape_and_words(page):
    page.open(survey(40))
    shapes = page.each("#kinds use", "document.querySelector(e.getAttribute('href')).innerHTML")
    assert len(set(shapes)) == len(set(page.each("#kinds .mark"))) == 6


def test_another_nccl_only_loads_on_a_cpu(page):
    page.open(table(row("a", versions={"nccl": "2.27.3"}), row("b", versions={"nccl": "2.27.3"}, **H100)))
    assert sorted(page.each("#stacks .verdict")) == ["good on GPU", "loads on CPU"]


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
    assert "The stack gone is not in this table" in page.one("#stack").text

"""The box and the chart, on the survey that ships and on invented tables, against `compat check`."""

import datetime
import os
import random
import shlex
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from benchmarks.screenshot import resize
from compat.advice.answer import answer
from compat.advice.evidence import specs_of
from compat.advice.question import ask
from compat.advice.tables import Tables
from compat.cuda_facts import SHIPPED
from compat.envfiles.reader import read_environment
from compat.model.publishing import add_model
from compat.report.publish import publish
from tests.advice import world as worlds

pytestmark = pytest.mark.browser

SURVEY = Path(os.environ.get("SURVEY", SHIPPED[1]))
QUESTIONS = int(os.environ.get("QUESTIONS", 60))
# Through the address, as a link would ask. The chart is held still, since drawing it takes longest.
ANSWERS = """
const pair = [...document.querySelectorAll("#chart-choices select")].map((e) => e.value).sort().join(" ");
const isOwn = (e) => /Holds for|own metadata/.test(e.textContent);
const each = (selector, read) => [...document.querySelectorAll(`#answer ${selector}`)].map(read);
return arguments[0].map((q) => {
  history.replaceState(null, "", `#${new URLSearchParams({ q, pair, status: "flaky" })}`);
  dispatchEvent(new Event("hashchange"));
  return {
    command: each("#as-command", (e) => e.textContent)[0],
    outcome: each(".answer", (e) => e.dataset.outcome)[0],
    breaks: each("[data-break]", (e) => isOwn(e) && e.dataset.break).filter(Boolean).sort(),
    fixes: each(".fix", (e) => e.textContent),
    untested: each("[data-untested]", (e) => e.dataset.untested.split(" ")).flat().sort(),
    works: each("[data-works]", (e) => e.textContent.match(/\\d[\\w.]*\\w/g) ?? []),
  };
});
"""


@pytest.fixture
def survey(page):
    page.visit((SURVEY / "index.html").as_uri())
    return Tables.load([str(SURVEY)])


def checked(question, tables):
    found = answer(question, tables, datetime.date.today())
    outcome = f"likely {found.predicted}" if found.predicted else found.verdict.answer
    ways = [] if found.repairs or "broken" not in outcome else found.fixes[:2]
    shown = (
        spans
        for name, spans in found.works.items()
        if spans or all(name in each["when"] for each in found.prediction.breaks)
    )
    works = [[v for span in spans for v in dict.fromkeys(span)] for spans in shown]
    return {
        "outcome": outcome,
        "breaks": sorted(each["text"] for each in found.prediction.breaks),
        "fixes": [" ".join(specs_of(way)) for way in ways],
        "untested": sorted(found.prediction.untested),
        "works": works if any(works) else [],
    }


def some_questions(tables, seed):
    """Stacks that were run, whole or in part, with packages moved, left as ranges or added."""
    rng, releases = (
        random.Random(seed),
        {n: v for each in reversed(tables.maps) for n, v in each["releases"].items()},
    )
    rows = [row for row in tables.rows if row["lock"]]
    for _ in range(QUESTIONS):
        versions = rng.choice(rows)["versions"]
        keep = rng.choice((0.4, 0.8, 1))
        specs = {n: f"=={v}" for n, v in versions.items() if rng.random() < keep * (n in releases or 0.3)}
        for name in rng.sample(sorted(releases), rng.choice((0, 0, 1, 1, 2))) or ([] if specs else ["torch"]):
            specs[name] = rng.choice(("==", "==", "==", "==", ">=", "<")) + rng.choice(releases[name])
        if tables.declared and rng.random() < 0.1:
            name = rng.choice(sorted(tables.declared))
            specs[name] = f"=={rng.choice(sorted(tables.declared[name]))}"
        yield [name + specifier for name, specifier in specs.items()]


def compare(page, tables, folder):
    questions = list(some_questions(tables, 1))
    page.browser.set_script_timeout(600)
    differing, outcomes = [], set()
    for specs, shown in zip(
        questions, page.browser.execute_script(ANSWERS, list(map(" ".join, questions))), strict=True
    ):
        assert set(shlex.split(shown.pop("command"))[2:]) == set(specs)
        outcomes.add(shown["outcome"])
        if shown != (expected := checked(ask(specs), tables)):
            differing.append(
                (specs, {key: (shown[key], expected[key]) for key in shown if shown[key] != expected[key]})
            )
    files = ["\n".join(["# ours", *specs]) for specs in questions[::3]]
    for text, shown in zip(files, page.browser.execute_script(ANSWERS, files), strict=True):
        (folder / "requirements.txt").write_text(text)
        del shown["command"]
        expected = checked(ask([], read_environment(folder / "requirements.txt")), tables)
        if shown["outcome"] == f"likely {expected['outcome']}":  # the page does not hold the locks
            expected["outcome"] = shown["outcome"]
        if shown != expected:
            differing.append(
                (text, {key: (shown[key], expected[key]) for key in shown if shown[key] != expected[key]})
            )
    assert not differing, "\n".join(map(str, [len(differing), *differing[:12]]))
    assert outcomes >= {"good", "broken", "likely broken", "unknown"}


def test_the_page_and_check_give_the_same_answers_from_the_survey(page, survey):
    compare(page, survey, page.folder)


def test_the_page_and_check_give_the_same_answers_from_a_plain_matrix(page):
    world, _ = worlds.survey(3)
    table = {"format": 1, "rows": world.rows}
    add_model(table, world.pins)
    publish(table, world.write(page.folder), world.pins)
    page.visit((page.folder / "index.html").as_uri())
    compare(page, Tables.load([str(page.folder)]), page.folder)


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ("torch 2.6.0 transformers 5", 'torch==2.6.0 "transformers==5.*"'),
        ("PyTorch 2.6, Transformers>=5", 'torch==2.6.0 "transformers>=5"'),
        ("torch2.8 with peft=0.18.0 and lm_eval[hf] 0.4.8", "torch==2.8.0 lm-eval==0.4.8 peft==0.18.0"),
        (
            'pip install "transformers >= 4.50, <4.52" torch==2.6.0+cu126',
            'torch==2.6.0 cuda==12.6 "transformers>=4.50,<4.52"',
        ),
        ("python 3.11.4 torchtune==0.6.1 torchao==none", "python==3.11 torchtune==0.6.1 torchao==none"),
    ],
)
def test_versions_are_read_as_people_type_them(page, survey, typed, command):
    page.ask(typed)
    assert page.each("#as-command") == [f"compat check {command}"]
    assert page.each(".unread") == []


def test_a_range_lists_the_stacks_that_lie_in_it(page, survey):
    page.ask("torch 2.8 transformers 4.57")
    rows = [r for r in survey.published if r["versions"].get("torch") == "2.8.0"]
    good = [
        r for r in rows if r["status"] == "good" and r["versions"].get("transformers", "").startswith("4.57.")
    ]
    assert sum(int(text) for text in page.each('#kinds [data-focus^="status cpu"] .quiet')) == len(good) > 0
    assert "transformers 4.57" in page.one("[data-works]").text


def test_a_pasted_file_gets_its_break_and_a_fix_that_can_be_asked_about(page, survey):
    text = (
        "# ours\n--index-url https://example.org/simple\ntorch==2.6.0 \\\n  --hash=sha256:00\n"
        "transformers==4.51.3  # why\n"
        "peft==0.18.0 ; python_version >= '3.9'\npeft==0.1.0 ; sys_platform == 'win32'\n"
        "flash_attn==2.7.4.post1\n-r more.txt\n"
    )
    assert page.ask(text) in (["broken"], ["likely broken"])
    assert "Not tested: flash-attn" in page.one(".answer").text
    assert "-r more.txt" in page.one(".unread").text
    assert page.each("#chart-choices select", "e.value") == ["transformers", "peft"]
    assert len(page.each(".nearest li")) == 3
    assert page.each(".answer .fix")[0] in ("peft==0.17.1", "peft==0.18.1")
    page.one(".fix").click()
    assert page.each(".answer", "e.dataset.outcome") in (["good"], ["likely good"])


def test_a_pasted_traceback_names_the_releases_that_give_its_error(page, survey):
    text = (
        'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n    import torchtune\n'
        "[rank0]: ModuleNotFoundError: No module named 'torchao.dtypes.nf4tensor'"
    )
    for asked in (text, text.splitlines()[-1]):
        assert page.ask(asked) == ["known error"]
        assert "torchtune" in page.one(".answer li").text and "torchao 0.18.0" in page.one(".answer li").text
        assert set(page.each("#stacks .verdict")) == {"broken"}


@pytest.mark.parametrize(
    ("typed", "outcome", "said"),
    [
        ("what should I install?", ["not understood"], "no package with a version"),
        ("torch^2.6", ["not understood"], "Write versions as"),
        ("transformers^4", ["not understood"], "Write versions as"),
        ("KeyError: 'my_column'", ["not seen"], "compat diagnose"),
        ("tranformers==4.51.3", ["unknown"], "Not tested: tranformers"),
        ("constructor==1 __proto__", ["unknown"], "Not understood, and left out: “__proto__”"),
        ("torch==2.6.0 torch==2.8.0", [], "contradict each other"),
        (
            '[[package]]\nname = "torch"\nversion = "2.6.0"\nsource = { registry = "x" }',
            [],
            "compat check --from FILE",
        ),
    ],
)
def test_what_is_not_understood_is_said(page, survey, typed, outcome, said):
    assert page.ask(typed) == outcome
    assert said in page.one("#answer").text


def test_the_chart_tells_runs_from_predictions_and_gives_each_break_its_reason(page, survey):
    page.visit(f"{(SURVEY / 'index.html').as_uri()}#pair=peft+transformers")
    assert (
        page.each("#chart circle.ran") and page.each("#chart path.ran") and page.each("#chart .ground.works")
    )
    assert page.each("#chart .reason text") == page.each("#chart-reasons .number") != []
    assert all(page.each("#chart-reasons li code"))
    page.one("#chart svg").send_keys(*[Keys.ARROW_LEFT] * 200)
    said = page.one("#chart-cell").text
    page.press(Keys.ENTER)
    specs = shlex.split(page.one("#as-command").text)[2:]
    assert all(spec.replace("==", " ") in said for spec in specs) and "fail" in said
    assert checked(ask(specs), survey)["outcome"] in ("broken", "likely broken")
    page.choose("second", "torch")
    assert page.each(".axis-name") == ["↑ torch", "transformers →"]


def test_the_survey_fits_3_mb_and_a_phone(page, survey):
    assert (SURVEY / "index.html").stat().st_size < 3_000_000
    resize(page.browser, 360, 700)
    page.ask("torch 2.6 transformers 4.51.3 peft 0.18.0")
    assert page.each("html", "e.scrollWidth") == [360]

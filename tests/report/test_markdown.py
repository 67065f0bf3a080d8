import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from compat.report.markdown import as_markdown
from compat.report.text import escaped, fenced, plain
from tests.report.tables import H100, MARKUP, failed, result, row, survey, table

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def markdown(*rows, **more):
    return as_markdown(table(*rows, **more))


def line_of(text, stack):
    (line,) = [line for line in text.splitlines() if f"<sub>{stack}<" in line]
    return line


def headline(text):
    return text.split("## Newest known-good")[1].split("\n## ")[0]


def test_2_10_stays_2_10_and_is_newer_than_2_9():
    text = markdown(row("old", versions={"torch": "2.9"}), row("new", versions={"torch": "2.10"}))
    assert "| 2.10 " in line_of(text, "new")
    assert "pip install --no-deps -r locks/new.txt" in headline(text)
    assert "old.txt" not in headline(text)


def test_each_kind_of_hardware_has_a_headline_and_gpus_come_first():
    top = headline(markdown(row("a"), row("b", **H100), row("c", **H100 | {"gpu": "NVIDIA A10"})))
    assert re.findall(r"locks/(\w)\.txt", top) == ["c", "b", "a"]


def test_a_table_of_cpu_passes_claims_nothing_of_gpus():
    text = markdown(row("a"))
    assert "No stack here is known to be good on a GPU" in text
    assert "| CPU " in line_of(text, "a")


def test_a_smaller_suite_is_not_headlined_over_a_fuller_one():
    text = markdown(
        row("full"),
        row("some", versions={"torch": "2.8.0"}, checks=["imports", "eval"]),
        row("shallow", versions={"torch": "2.9.0"}, checks=["imports"]),
    )
    assert re.findall(r"locks/(\w+)\.txt", headline(text)) == ["full"]
    assert "good (imports only)" in line_of(text, "shallow")


def test_a_full_suite_that_could_only_import_says_so():
    skipped = result("finetune", outcome="skipped", reason="no transformers")
    assert "good (imports only)" in headline(markdown(row("a", results=[result("imports"), skipped])))


def test_the_headline_claims_each_check_only_at_its_own_ranks():
    results = [result("eval"), result("finetune"), result("finetune", 8), result("finetune", 8, nodes=2)]
    text = markdown(row("a", results=results))
    assert "eval at 1 rank; finetune at 1, 8, 2×8 ranks" in headline(text)
    assert "| 1, 8, 2×8 " in line_of(text, "a")


def test_independent_failures_are_all_shown_and_a_repeated_one_once():
    results = [failed("first"), failed("first", "finetune", 2), failed("second", "eval")]
    line = line_of(markdown(row("a", "broken", results=results, reason="imports: first")), "a")
    assert "**imports, finetune ×2**: first ([log](logs/imports-1.log))" in line
    assert "**eval**: second" in line
    assert line.count("first") == 1


def test_what_qualifies_a_row_stands_on_its_line():
    results = [
        result("eval", evidence="reused", reused_from="records/7.json"),
        failed("hang", "distributed", 2, outcome="flaky", runs=3, passes=2),
        result("torchtune", 2, "skipped", reason="needs a GPU"),
    ]
    note = {"kind": "drift", "check": "finetune", "ranks": 2, "against": "b", "text": "loss 5.7, not 6.2"}
    image = "example.org/stacks@sha256:1"
    text = markdown(row("a", "flaky", results=results, notes=[note], image=image))
    line = line_of(text, "a")
    assert ".log) ↺" in line
    assert "passed 2 of 3 runs" in line
    assert "finetune ×2: drift: loss 5.7, not 6.2 (against b)" in line
    assert image in line
    assert "torchtune ×2 (skip 1)" in line
    assert "- Skip 1: needs a GPU" in text


def test_an_nccl_override_on_cpu_shows_only_that_it_loads():
    text = markdown(row("cpu", axes={"nccl": "2.27.3"}), row("gpu", axes={"nccl": "2.27.3"}, **H100))
    assert "only that the library loads" in line_of(text, "cpu")
    assert "library loads" not in line_of(text, "gpu")
    assert "library loads" not in markdown(row("a", axes={"nccl": "default"}))


def test_a_repair_stands_under_the_stack_it_mends_and_incompatibilities_above_both():
    mended = row("mended", versions={"torchao": "0.15.0"}, repair={"of": "bad", "pins": ["torchao==0.15.0"]})
    known = {
        "text": "a with b: no",
        "when": {"a": ["1", "2"]},
        "cause": None,
        "device": "cpu",
        "stacks": ["bad"],
    }
    known |= {"id": "a-1", "reason": "no", "checks": ["use"], "also": [], "is_guess": False}
    text = markdown(mended, row("other", "broken"), row("bad", "broken"), incompatibilities=[known])
    lines = text.splitlines()
    assert "good with torchao==0.15.0" in lines[lines.index(line_of(text, "bad")) + 1]
    assert text.index("**no** (a-1; 1 stack on CPU)") < text.index("## Broken") < text.index("<sub>other")


def test_any_package_is_an_axis_and_too_many_spill_into_the_details():
    rows = [row(f"s{n}", versions={f"package-{n}": f"{n}.0"}) for n in range(30)]
    text = markdown(*rows)
    assert all(f"{n}.0" in line_of(text, f"s{n}") for n in range(30))
    assert line_of(text, "s0").count("|") <= 16


def test_a_companion_that_a_failure_blames_gets_a_column():
    results = [failed("no", packages=["torchtune", "torchao"])]
    versions = {"torchao": "0.18.0", "peft": "0.18.1"}
    line = line_of(
        markdown(row("a", "broken", versions=versions, axes={"torch": "2.6.0"}, results=results)), "a"
    )
    assert "0.18.0" in line
    assert "0.18.1" not in line


def test_every_one_of_200_rows_renders_as_a_table_row():
    assert len(re.findall(r"<tr>\n<td>", RENDERER.render(as_markdown(survey(200))))) == 200


def test_markup_stays_text_and_links_stay_in_the_folder():
    results = [failed(MARKUP + "\nnext", log="javascript:alert(1)"), result(log="//example.org/x")]
    hostile = row(MARKUP, "broken", versions={MARKUP: MARKUP}, results=results, lock="../../secret")
    html = RENDERER.render(markdown(hostile))
    assert re.findall(r'href="(.*?)"', html) == ["index.html"]
    assert not re.search("<img|<code|</script|<strong>b", html)
    assert html.count("<td") == len(re.findall("<th[ >]", html))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("ab1 _*`\\|<>[]()&#~!:/\n\x1b;"))
def test_escaped_text_renders_as_itself_in_a_cell(text):
    tokens = RENDERER.parse(f"| h |\n|---|\n| x{escaped(text)}x |")
    children = [token for token in tokens if token.type == "inline"][1].children
    assert {child.type for child in children} == {"text"}
    assert "".join(child.content for child in children) == f"x{plain(text)}x"


def test_a_command_cannot_close_its_fence():
    (token,) = RENDERER.parse(fenced("```\n# title"))
    assert token.content == "``` # title\n"


def test_an_image_stays_one_word_of_its_command():
    assert "docker pull 'a; touch b'" in headline(markdown(row("one", image="a; touch b")))
    assert "docker pull r/a@sha256:0f\n" in headline(markdown(row("one", image="r/a@sha256:0f")))

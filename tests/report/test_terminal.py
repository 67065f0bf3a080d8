from pathlib import Path

from compat.report.terminal import WIDTH, as_text
from tests.report.tables import failed, row, survey


def test_a_failure_is_explained_once_for_all_the_stacks_that_share_it():
    text = as_text([row("a", "broken"), row("b", "broken"), row("c", versions={"torch": "2.10"})])
    assert text.count("no such name") == 1
    assert "#2 #3  imports: no such name" in text
    assert text.splitlines()[0] == "3 rows: 1 good on CPU, 2 broken."
    assert ["1", "good", "CPU", "2.10"] in [line.split()[:4] for line in text.splitlines()]


def test_the_install_command_runs_from_where_the_user_is():
    assert "pip install --no-deps -r 'my out/locks/a.txt'\n" in as_text([row("a")], Path("my out"))
    assert "pip install" not in as_text([row("a", "broken")])


def test_many_axes_fit_the_width_and_those_left_out_are_named():
    rows = [row(f"s{n}", versions={f"a-long-package-{p}": f"{n}.0" for p in range(12)}) for n in range(3)]
    text = as_text(rows)
    assert max(map(len, text.splitlines())) <= WIDTH
    assert all(f"a-long-package-{p}" in text for p in range(12))
    assert max(map(len, as_text(survey(60)["rows"]).split("\n\n")[0].splitlines())) <= WIDTH


def test_stacks_that_differ_only_in_their_date_can_be_told_apart():
    text = as_text([row("a", as_of="2025-04-15"), row("b", as_of="latest")])
    assert "2025-04-15" in text
    assert "latest" in text


def test_a_log_line_cannot_drive_the_terminal():
    reason = "\x1b[31mred\x1b[0m \x1b]0;title\x07and\r\x08\x9b\u202e more"
    text = as_text([row("a", "broken", versions={"x\x1b[2J": "1\x07"}, results=[failed(reason)])])
    assert "red and more" in text
    assert text.replace("\n", "").isprintable()

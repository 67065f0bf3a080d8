import json

import pytest

from compat.report.summary import as_document, as_markdown
from compat.rows.changes import Changes, Move, changes
from tests.report.tables import H100, MARKUP, failed, row, table

LOCKS = {
    "monday": {"torch": "2.6.0", "torchao": "0.15.0", "six": "1.0", "dropped": "1"},
    "tuesday": {"torch": "2.6.0", "torchao": "0.18.0", "six": "1.1", "added": "2"},
}
MOVED = (
    Move("added", None, "2"),
    Move("dropped", "1", None),
    Move("six", "1.0", "1.1"),
    Move("torchao", "0.15.0", "0.18.0"),
)


def compare(before, after):
    return changes(table(*before), table(*after), lambda row: LOCKS.get(row["lock"], {}))


@pytest.mark.parametrize(
    ("was", "now", "lists"),
    [
        ("good", "good", []),
        ("good", "broken", ["newly_broken", "regressions"]),
        ("good", "flaky", ["newly_broken", "regressions"]),
        ("good", "unresolvable", ["newly_broken", "regressions"]),
        ("good", "untested", ["lost"]),
        ("broken", "good", ["newly_good"]),
        ("broken", "flaky", []),
        ("broken", "untested", []),
        ("untested", "good", ["newly_good"]),
        ("untested", "broken", ["newly_broken"]),
        (None, "good", ["newly_good"]),
        (None, "broken", ["newly_broken"]),
        (None, "untested", []),
    ],
)
def test_each_change_of_status_is_listed_where_it_belongs(was, now, lists):
    document = as_document(compare([row("a", was)] if was else [], [row("a", now)]))
    assert [name for name, listed in json.loads(json.dumps(document)).items() if listed] == lists


@pytest.mark.parametrize(
    "other", [H100, {"suite": {"checks": [], "workload": "big", "workload_digest": "1"}}, {"arch": "aarch64"}]
)
def test_another_workload_or_hardware_is_another_row(other):
    found = compare([row("a")], [row("a"), row("a", "broken", **other)])
    assert found.regressions == ()
    assert [change.baseline for change in found.newly_broken] == [None]


def test_a_repair_names_the_culprit_among_the_pins_that_moved():
    repair = row("r", repair={"of": "a", "pins": ["TorchAO==0.15.0", "torch==2.6.0"]})
    found = compare([row("a", lock="monday")], [row("a", "broken", lock="tuesday"), repair])
    assert found.regressions[0].moved == MOVED
    assert found.regressions[0].culprits == (Move("torchao", "0.15.0", "0.18.0"),)
    summary = as_markdown(found)
    assert "Culprit: torchao 0.15.0 → 0.18.0" in summary
    assert "Why: imports: no such name" in summary
    assert summary.count("a: broken on CPU") == 1


@pytest.mark.parametrize("unproven", [{"status": "broken"}, H100])
def test_a_repair_that_did_not_pass_here_names_no_culprit(unproven):
    repair = row("r", repair={"of": "a", "pins": ["torchao==0.15.0"]}, **unproven)
    found = compare([row("a", lock="monday")], [row("a", "broken", lock="tuesday"), repair])
    assert found.regressions[0].culprits == ()


def test_a_new_broken_stack_is_compared_with_the_nearest_good_one():
    far = row("far", versions={"torch": "2.4.1", "transformers": "4.44.2"})
    new = row("new", "broken", lock="tuesday", versions={"transformers": "5.0.0"})
    found = compare([far, row("near", lock="monday")], [new])
    assert found.regressions == ()
    assert found.newly_broken[0].moved == MOVED
    assert "from the nearest good stack, near: " in as_markdown(found)


def test_an_untested_night_does_not_hide_a_regression():
    history = [{"date": "2026-12-23", "status": "good", "lock": "monday", "reason": None}]
    found = compare([row("a", "untested", lock=None, history=history)], [row("a", "broken", lock="tuesday")])
    assert found.regressions[0].moved == MOVED


def test_a_stack_with_no_lock_has_not_lost_every_package():
    found = compare([row("a", lock="monday")], [row("a", "unresolvable", versions={"torch": "2.6.1"})])
    assert found.regressions[0].moved == (Move("torch", "2.6.0", "2.6.1"),)


def test_the_summary_says_when_no_pin_moved_and_when_nothing_changed():
    assert "No pin moved" in as_markdown(
        compare([row("a", lock="monday")], [row("a", "flaky", lock="monday")])
    )
    assert "No verdict changed" in as_markdown(Changes((), (), (), ()))


def test_a_huge_summary_is_cut_short_and_markup_stays_text():
    results = [failed(MARKUP * 50, check) for check in ("imports", "eval")]
    summary = as_markdown(compare([], [row(f"s{n}", "broken", results=results) for n in range(2000)]))
    assert len(summary.encode()) < 500_000
    assert "Newly broken (2,000)" in summary
    assert "more: see table.md" in summary
    assert "<" not in summary.replace("\\<", "")

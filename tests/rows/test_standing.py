"""Which results a row keeps when runs differ in their checks, their checks' versions or their lock."""

import pytest

from compat.records.model import Setting, Skip, Superseded
from compat.records.store import Store
from compat.rows import layout, wording
from tests.rows.runs import WHOLE, imports, outcomes, own, part, rehearsal, row, rows, run, tune


@pytest.mark.parametrize("narrower", [lambda: {imports(): None}, lambda: {part("lora"): None}])
def test_a_narrower_run_hides_no_failure(store, narrower):
    run(store, tune(resume="fail"))
    run(store, narrower())
    assert outcomes(store) == {"imports": "pass", "lora": "pass", "full": "pass", "resume": "fail"}
    assert row(store)["reason"] == "tune/resume: resume went wrong"


def test_a_pass_of_some_parts_never_reads_as_the_whole_check(store):
    run(store, tune(resume="error"))
    run(store, {imports(): None})
    assert wording.passed_checks(row(store)) == ["imports", "tune/{lora,full}"]
    assert wording.skips(row(store)) == {"an earlier run did not finish it": "tune/resume"}
    run(store, tune())
    assert wording.passed_checks(row(store)) == ["imports", "tune"]


def test_the_suite_has_the_checks_that_applied_and_the_workload_only_where_it_is_used(store):
    run(store, tune() | {own("pytest"): "pass"}, skips=(Skip("eval", 1, 1, "needs lm-eval"),))
    assert row(store)["suite"]["checks"] == ["imports", "tune", "pytest"]
    assert wording.suite(row(store)) == "tune on tiny; imports, pytest"


def test_a_system_library_that_was_stored_as_a_failure_is_the_machines_error(store):
    run(
        store,
        {imports(): {"outcome": "fail", "reason": "libstdc++.so.6: version `GLIBCXX_3.4.32' not found"}},
    )
    (ran,) = store.evidence
    run(store, {imports(): {"outcome": "fail", "reason": ran.reason, "reused_from": ran.id}}, toy="2")
    found = [(each["status"], each["reason"]) for each in rows(Store(store.folder))]
    assert found == [("untested", f"imports: {ran.reason}")] * 2


@pytest.mark.parametrize("newer", [lambda: {imports(): "pass"}, lambda: tune(resume=None)])
def test_an_older_lock_heads_the_table_until_the_newer_has_passed_as_much(store, newer):
    old = run(store, tune())
    new = run(store, newer(), dep="2")
    assert (row(store)["lock"], outcomes(store).get("resume")) == (new.path, None)
    assert [best["lock"] for best in layout.headlines(rows(store))] == [old.path]
    run(store, tune(), dep="2")
    assert [best["lock"] for best in layout.headlines(rows(store))] == [new.path]
    assert "results" not in row(store)["history"][0]


def test_an_older_lock_does_not_soften_a_newer_ones_failure(store):
    run(store, tune())
    run(store, {imports(): "fail"}, dep="2")
    assert layout.headlines(rows(store)) == []


def test_a_newer_stack_that_ran_some_parts_displaces_none_that_ran_all(store):
    run(store, tune())
    run(store, {imports(): "pass", part("lora"): "pass"}, toy="2")
    assert [best["id"] for best in layout.headlines(rows(store))] == ["toy1"]
    run(store, tune() | {part("lora", ranks=2): "pass"}, toy="2")
    assert [best["id"] for best in layout.headlines(rows(store))] == ["toy2"]


@pytest.mark.parametrize(
    ("first", "then", "later", "status"),
    [
        ("a.toml", "a.toml", tune, "good"),
        (None, "a.toml", tune, "good"),
        ("a.toml", "b.toml", tune, "broken"),
        ("a.toml", "a.toml", lambda: {imports(): "pass"}, "broken"),
    ],
)
def test_a_users_check_counts_until_its_matrix_drops_it(store, first, then, later, status):
    run(store, {own("ours"): "fail"}, matrix=first)
    run(store, later(), matrix=then)
    assert row(store)["status"] == status
    assert [past["status"] for past in row(store).get("history", [])] == ["broken"] * (status == "good")


def test_two_matrices_checks_of_one_name_hide_nothing_of_each_other(store):
    run(store, {own("ours"): "fail"}, matrix="a.toml")
    run(store, {own("ours", "other"): "pass"}, matrix="b.toml")
    assert row(store)["status"] == "broken"


def test_a_built_in_check_does_not_keep_a_users_check_of_its_name_alive(store):
    run(store, {own("tune"): "fail"})
    run(store, tune(), matrix="a.toml")
    assert row(store)["status"] == "good"


@pytest.mark.parametrize(("matrix", "left_behind"), [("a.toml", "untested"), (None, "good")])
def test_stacks_that_were_not_rerun_stop_answering_for_a_changed_command(store, matrix, left_behind):
    run(store, {imports(): "pass", own("ours"): "pass"}, matrix=matrix)
    run(store, {imports(): "pass", own("ours", "second"): "pass"}, toy="2", matrix=matrix)
    newer, older = rows(store)
    assert (newer["status"], older["status"]) == ("good", left_behind)
    assert matrix is None or "the command of ours has changed" in older["reason"]


@pytest.mark.parametrize(
    ("now", "shown"), [(None, "fail"), ("error", "fail"), ("pass", "pass"), ("skipped",) * 2]
)
def test_an_earlier_version_is_evidence_until_todays_has_spoken(store, now, shown):
    run(store, {part("lora", code="earlier"): "fail"})
    run(store, {part("lora"): now})
    (result,) = row(store)["results"]
    assert (result["outcome"], "earlier_version" in result) == (shown, shown == "fail")


def test_a_later_run_of_an_earlier_version_does_not_replace_todays(store):
    run(store, {part("lora"): "fail"})
    run(store, {part("lora", code="earlier"): "pass"})
    assert row(store)["status"] == "broken"


def test_a_failure_from_before_there_were_parts_waits_for_every_part(store):
    run(store, {WHOLE: "fail"})
    run(store, {part("lora"): "pass"})
    assert outcomes(store) == {"tune": "fail", "lora": "pass"}
    run(store, tune())
    assert (row(store)["status"], wording.caveats(row(store))) == ("good", [])


def test_a_pass_from_before_there_were_parts_gives_way_to_the_first_verdict(store):
    run(store, {WHOLE: "pass"})
    run(store, tune(lora=None, full=None, resume="error"))
    assert row(store)["status"] == "good"
    assert wording.caveats(row(store)) == ["tune: from an earlier version of the check"]
    run(store, tune(full=None, resume=None))
    assert row(store)["status"] == "untested"


def test_a_retest_leaves_earlier_runs_only_in_the_history(store):
    said = Superseded("2026-01-01", "broken", "no space left")
    run(store, {part("lora", ranks=8): "fail"}, setting=Setting(runner="docker"))
    run(store, tune(), retest_of=said)
    assert row(store)["status"] == "broken"  # it did not run on 8 ranks
    run(store, tune() | {part("lora", ranks=8): "pass"}, retest_of=said)
    past = row(store)["history"][0]
    assert (row(store)["status"], past["status"], past["reason"]) == ("good", "broken", "no space left")


@pytest.mark.parametrize("outcome", ["pass", "fail", "error", "skipped", None])
def test_a_rehearsal_changes_no_status_and_only_its_failure_warns(store, outcome):
    run(store, tune() | {rehearsal(): outcome})
    result = row(store)["results"][-1]
    assert (row(store)["status"], result["outcome"], result["rehearsal"]["outcome"]) == (
        "good",
        "skipped",
        outcome,
    )
    assert len(row(store).get("warnings", [])) == (outcome == "fail")
    assert wording.ranks(row(store)) == "1"

from dataclasses import replace

import pytest

from compat.records.model import Hardware, Setting, Skip, Slot
from compat.rows.compiling import compile_rows
from tests.support.records import SLOT, check, stack


def ran(store, *outcomes, **fields):
    record = store.add(stack(**fields))
    return [store.add(check(record, outcome, record.slots[0])) for outcome in outcomes]


def rows(store):
    return compile_rows(store).rows


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [
        ([], "untested"),
        (["skipped"], "untested"),
        (["error"], "untested"),
        (["error", "pass"], "good"),
        (["pass", "error"], "good"),
        (["fail", "error"], "broken"),
        (["fail", "pass"], "flaky"),
        (["pass", "fail", "pass", "error"], "flaky"),
    ],
)
def test_the_status_under_one_key(store, outcomes, status):
    ran(store, *outcomes)
    assert [row["status"] for row in rows(store)] == [status]


def test_a_row_is_not_good_while_a_size_or_a_part_has_not_run(store):
    ran(store, "pass", slots=(SLOT, replace(SLOT, ranks=2)))
    ran(store, "pass", stack="toy2", lock="2", slots=(replace(SLOT, part="a"), replace(SLOT, part="b")))
    assert [row["status"] for row in rows(store)] == ["untested", "untested"]


def test_a_skipped_size_is_shown_and_leaves_the_row_good(store):
    ran(store, "pass", skips=(Skip("trains", 8, 1, "only 2 GPUs"),))
    (row,) = rows(store)
    assert (row["status"], row["results"][1]["reason"]) == ("good", "only 2 GPUs")


def test_only_hardware_and_workloads_part_rows(store):
    ran(store, "pass")
    ran(store, "fail", hardware=Hardware("cuda", "H100"))
    ran(store, "pass", suite=replace(stack().suite, workload_digest="other"))
    ran(store, suite=replace(stack().suite, checks=("trains", "evals")), slots=(SLOT, Slot("evals", "code")))
    store.add(stack(state="planned", slots=(), suite=replace(stack().suite, workload_digest="third")))
    found = sorted((row["device"], row["suite"]["workload_digest"], row["status"]) for row in rows(store))
    assert found == [("cpu", "digest", "untested"), ("cpu", "other", "good"), ("cuda", "digest", "broken")]


def test_older_locks_are_history_and_an_unreachable_index_changes_nothing(store):
    ran(store, "pass", lock="a")
    ran(store, "fail", lock="b")
    ran(store, state="error", lock=None, slots=())
    (row,) = rows(store)
    assert (row["status"], [past["status"] for past in row["history"]]) == ("broken", ["good"])


def test_a_row_does_not_name_a_runner_that_gave_no_verdict(store):
    ran(store, "pass")
    ran(store, "error", setting=Setting("docker"))
    assert [(row["status"], row["runner"]) for row in rows(store)] == [("good", "venv")]
    ran(store, "fail", setting=Setting("docker"))
    assert [(row["status"], row["runner"]) for row in rows(store)] == [("broken", "docker")]


def test_a_reused_result_stands_only_while_the_run_behind_it_does(store):
    def twin():
        return next(row["status"] for row in rows(store) if row["id"] == "twin")

    (donor,) = ran(store, "pass")
    record = store.add(stack(stack="twin", lock="other"))
    store.add(check(record, "pass", reused_from="check-that-was-removed"))
    assert twin() == "untested"
    store.add(check(record, "pass", reused_from=donor.id))
    assert twin() == "good"
    ran(store, "fail")
    assert twin() == "untested"

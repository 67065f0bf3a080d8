import random
from dataclasses import replace

import pytest

from compat.records.store import Store
from compat.rows.changes import changes, regressions
from tests.rows.runs import WHOLE, imports, own, rehearsal, rows, run, tune


def regressed(store, *arguments, **options):
    """What one more run makes worse. `compat table` must find the same."""
    before = rows(store)
    run(store, *arguments, **options)
    found = regressions(before, rows(store))
    listed = changes({"rows": before}, {"rows": rows(store)}, lambda row: {}).regressions
    assert [change.regression for change in listed] == found
    return [str(each) for each in found]


def test_an_added_check_that_fails_is_a_regression_once(store):
    run(store, {own("a"): "pass"})
    added = {own("a"): "pass", own("b"): "fail"}
    assert regressed(store, added) == ["toy1 was good and is broken now: b failed."]
    assert regressed(store, added) == []
    assert regressed(store, added | {own("c"): "fail"}) == []


def test_a_part_can_regress_in_a_row_that_was_broken(store):
    run(store, tune(resume="fail"))
    assert regressed(store, tune(resume="fail", full="fail"), dep="2") == [
        "toy1 passed tune/full before, and fails it now."
    ]


def test_another_package_that_stops_importing_is_a_regression(store):
    run(store, {imports(): "fail", imports("dep"): "pass"})
    assert regressed(store, {imports(): "fail", imports("dep"): "pass"}, dep="2") == []
    assert len(regressed(store, {imports(): "fail", imports("dep"): "fail"}, dep="3")) == 1


@pytest.mark.parametrize(("first", "count"), [("pass", 1), ("fail", 0)])
def test_a_verdict_from_before_there_were_parts_is_the_last_on_each(store, first, count):
    run(store, {WHOLE: first, own("a"): "fail"})
    assert len(regressed(store, tune(resume="fail") | {own("a"): None})) == count


def test_an_interrupted_run_of_an_added_check_hides_no_regression(store):
    run(store, {own("a"): "pass"})
    assert regressed(store, {own("a"): None, own("b"): None}) == []
    assert len(regressed(store, {own("a"): None, own("b"): "fail"})) == 1


def test_a_stack_that_stops_resolving_regresses_and_a_rehearsal_never_does(store):
    run(store, tune() | {rehearsal(): "pass"})
    assert regressed(store, tune() | {rehearsal(): "fail"}, dep="2") == []
    assert regressed(store, {}, state="unresolvable", lock=None) == ["toy1 was good and is unresolvable now."]


@pytest.mark.parametrize("seed", range(10))
def test_each_fall_from_a_pass_is_found_and_no_repeated_failure_is(store, tmp_path, seed):
    """Each night has a new lock, and runs any of the parts, or only imports, or is cut short."""
    rng, last, store = random.Random(seed), {}, Store(tmp_path / "nights")
    slots = [replace(slot, ranks=ranks) for slot in list(tune())[1:] for ranks in (1, 2)]
    for night in range(12):
        chosen = rng.sample(slots, rng.randint(0, 3))
        tonight = {slot: rng.choice(["pass", "pass", "fail", "error", None]) for slot in chosen}
        before = rows(store)
        run(store, {imports(): "pass"} | tonight, dep=str(night))
        found = {name for each in regressions(before, rows(store)) for name in each.checks}
        failing = [slot for slot, outcome in tonight.items() if outcome == "fail"]
        assert {f"tune/{slot.part}" for slot in failing if last.get(slot) == "pass"} <= found
        assert found <= {f"tune/{slot.part}" for slot in failing if last.get(slot) != "fail"}
        last |= {slot: outcome for slot, outcome in tonight.items() if outcome in ("pass", "fail")}

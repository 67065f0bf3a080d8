"""Answers from a frontier's maps, in simulated worlds whose truth is known."""

import itertools
import random
from datetime import date

import pytest

from compat.advice.answer import answer
from compat.advice.assessment import Assessment
from compat.advice.brief import brief
from compat.advice.constraints import constraints
from compat.advice.purpose import Purpose
from compat.advice.question import Question, ask
from compat.advice.tables import Tables
from compat.advice.upgrade import Planner
from compat.model.publishing import add_model
from compat.ordering import admits
from compat.records.scopes import Scope
from tests.search.frontier.worlds import World, band, row, two, versions

TODAY = date.today()


def chain():
    """aa and cc each need a bb of about their own age. Only saving fails where aa is a little too new."""

    def judge(a, b, c):
        if abs(c - b) > 2:
            return {"train": "fail", "save": "fail"}, ["cc", "bb"]
        return {
            "train": "fail" if abs(a - b) > 4 else "pass",
            "save": "fail" if not -4 <= a - b <= 2 else "pass",
        }, ["aa", "bb"]

    world = World(dict.fromkeys(("aa", "bb", "cc"), versions(10)), judge)
    return world, world.explore()


@pytest.fixture(scope="module")
def surveyed():
    world, rows = chain()
    return world.tables(rows, {"engine": {"1.0": {"cc": "==1.3.0"}, "2.0": {"cc": "==1.8.0"}}})


def pins(**minors):
    return {name: f"1.{minor}.0" for name, minor in minors.items()}


def fixes(found):
    return [fix.moves for fix in found.fixes]


def works(stack):
    a, b, c = (int(stack[name].split(".")[1]) for name in ("aa", "bb", "cc"))
    return abs(c - b) <= 2 and -4 <= a - b <= 2


@pytest.mark.parametrize(("shape", "patches"), [("plain", 1), ("dead releases", 4)])
def test_200_runs_answer_a_grid_of_1600(shape, patches):
    world = two(truth := band(shape, 0), patches)
    answered, right = world.score_of_check(world.explore(most=200), truth, every=11)
    assert answered >= 0.95
    assert right >= 0.98


def test_every_prediction_is_right_and_every_fix_works(surveyed):
    for a, b, c in random.Random(0).sample(list(itertools.product(range(10), repeat=3)), 120):
        stack = pins(aa=a, bb=b, cc=c)
        found = answer(Question(stack), surveyed)
        assert (found.predicted or found.verdict.answer) == ("good" if works(stack) else "broken"), stack
        assert works(stack) or fixes(found)
        assert all(works(stack | moves) for moves in fixes(found))


def test_a_break_names_the_parts_that_fail_and_those_that_work(surveyed):
    found = answer(Question(pins(aa=7, bb=4, cc=4) | {"python": "3.10"}), surveyed)
    assert {part for each in found.breaks for part in each.checks} == {"use/save"}
    assert found.with_outcome("good") == ["use/train"]
    assert {"aa": "1.6.0"} in fixes(found)


def test_a_patch_release_that_the_maps_lack_is_judged_by_its_series_and_a_new_series_is_not(surveyed):
    def predicted(version):
        found = answer(Question(pins(bb=4, cc=4) | {"aa": version}), surveyed)
        return found.predicted, found.assessment.untested

    assert [predicted("1.4.7"), predicted("1.8.1"), predicted("1.5.0rc1")] == [
        ("good", []),
        ("broken", []),
        ("good", []),
    ]
    assert predicted("2.0.0") == (None, ["aa"])


def test_a_range_gets_the_part_that_works(surveyed):
    found = answer(ask(["aa>=1.1", "bb==1.4.0"]), surveyed)
    assert (found.predicted, found.works) == (None, {"aa": [["1.1.0", "1.6.0"]]})
    assert answer(ask(["aa>=1.8", "bb==1.4.0"]), surveyed).predicted == "broken"


def test_a_range_in_which_every_release_works_is_likely_good(surveyed):
    assert answer(ask(["aa>=1.2,<1.6", "bb==1.4.0"]), surveyed).predicted == "good"


def test_a_range_beyond_the_table_is_said_to_be(surveyed):
    headline = brief(answer(ask(["aa>=3", "bb==1.4.0"]), surveyed), TODAY)[0]
    assert headline == "unknown: no run covers aa>=3; the table has 1.0.0 to 1.9.0"


def test_a_fix_stays_within_the_ranges_of_a_file(surveyed):
    found = answer(Question(pins(bb=6, cc=6), {"aa": ""}), surveyed)
    assert fixes(found) == [{"aa": "1.8.0"}]


def test_a_fix_is_said_to_have_passed_only_if_that_very_stack_did(surveyed):
    passed = [row["versions"].items() for row in surveyed.rows if row["status"] == "good"]
    said = set()
    for a, b in itertools.product(range(10), repeat=2):
        found = answer(Question(stack := pins(aa=a, bb=b, cc=b)), surveyed)
        for moves in fixes(found)[:1]:
            (line,) = (line for line in brief(found, TODAY) if line.startswith("Fix: "))
            has_run = any((stack | moves).items() <= versions for versions in passed)
            said.add(trust := line.split("(")[1].split(")")[0])
            assert trust == ("passed on CPU" if has_run else "predicted"), stack
    assert len(said) == 2


def test_two_ranges_are_judged_together(surveyed):
    found = answer(ask(["aa>=1.5", "bb<1.5"]), surveyed)
    assert found.works == {"aa": [["1.5.0", "1.6.0"]], "bb": [["1.3.0", "1.4.0"]]}
    assert brief(found, TODAY)[:2] == [
        "unknown: it depends on the release of aa and bb",
        "Works: aa 1.5.0 to 1.6.0; bb 1.3.0 to 1.4.0.",
    ]
    headline, why, *_ = brief(answer(ask(["aa>=1.7", "bb<1.5"]), surveyed), TODAY)
    assert headline.startswith("likely broken: no known release of aa>=1.7 and bb<1.5 works here")
    assert "aa 1.9.0" in why and "bb 1.4.0" in why


def test_a_range_in_a_file_is_taken_as_an_installer_would(surveyed):
    def predicted(wanted):
        return answer(Question(pins(bb=4), {"aa": wanted}), surveyed).predicted

    assert [predicted(""), predicted("<1.7")] == ["broken", "good"]


def test_a_declared_pin_is_a_break_and_its_package_stays_untested(surveyed):
    found = answer(Question(pins(aa=4, bb=4, cc=4) | {"engine": "1.0.0"}), surveyed)
    assert (found.verdict.answer, found.predicted, fixes(found)[0]) == ("unknown", "broken", {"cc": "1.3.0"})
    assert found.breaks[0].text == "engine 1.0.0 requires cc==1.3.0, not 1.4.0"
    assert found.assessment.uncovered == ["engine"]


@pytest.mark.parametrize("minor", range(10))
def test_constraints_rule_out_exactly_what_fails(surveyed, minor):
    found = constraints(Assessment(Question(pins(bb=minor)), surveyed))
    specifier = ",".join(each.specifier for each in found if each.package == "aa")
    allowed = [version for version in versions(10) if admits(specifier, version)]
    assert allowed == [v for v in versions(10) if works(pins(bb=minor, cc=minor) | {"aa": v})]


@pytest.mark.parametrize("seed", range(15))
def test_upgrade_moves_as_few_packages_as_any_stack_that_works(surveyed, seed):
    rng = random.Random(seed)
    every = [pins(aa=a, bb=b, cc=c) for a, b, c in itertools.product(range(10), repeat=3)]
    now, name, wanted = (
        rng.choice(list(filter(works, every))),
        rng.choice(["aa", "bb", "cc"]),
        f">=1.{rng.randint(5, 9)}",
    )
    upgrade = Planner(ask([name + wanted]), Question(now, complete=True), surveyed).plan()
    fewest = min(
        len(each.items() - now.items()) for each in every if works(each) and admits(wanted, each[name])
    )
    assert works(now | upgrade.moves)
    assert len(upgrade.changes) == fewest


def test_upgrade_adds_nothing_and_keeps_to_what_a_package_pins(surveyed):
    def moves(spec, **more):
        return Planner(ask([spec]), Question(pins(bb=3, cc=3) | more, complete=True), surveyed).plan().moves

    assert moves("bb>=1.5", engine="1.0") == {"bb": "1.5.0"}
    assert moves("bb>=1.7") == pins(bb=7, cc=5)
    assert moves("bb>=1.7", engine="1.0") == pins(bb=7, cc=8) | {"engine": "2.0"}


def test_a_misspelt_package_gets_a_hint():
    world = World(dict.fromkeys(("accelerate", "bb"), versions(3)), lambda a, b: ("pass", ()))
    found = answer(ask(["acelerate==1.1.0", "bb==1.1.0"]), world.tables(world.explore(), {}))
    assert brief(found, TODAY)[0].endswith("acelerate is not covered. Did you mean accelerate?")


def test_a_fix_that_moves_a_package_that_never_ran_claims_no_run(surveyed):
    found = answer(Question(pins(aa=8, bb=8, cc=8) | {"engine": "1.0"}), surveyed)
    assert "Fix: engine==2.0 (from the metadata of engine, not run)." in brief(found, TODAY)


def test_an_older_release_that_merely_lacks_a_cap_is_no_fix():
    world, rows = chain()
    tables = world.tables(rows, {"engine": {"1.0": {"cc": ">=1.1"}, "2.0": {"cc": ">=1.1,<1.5"}}})
    assert fixes(answer(Question(pins(bb=5, cc=5) | {"engine": "2.0"}), tables)) == [pins(cc=4)]


def _needing_a_helper(declared):
    """aa 1.3.0 imports a package that it does not require."""
    world = World(dict.fromkeys(("aa", "bb"), versions(6)), lambda a, b: ("pass", ()))
    rows = [world.run(pins(aa=a, bb=b)) for a in range(6) for b in range(6) if a != 3]
    for b in (0, 5):
        rows.append(row(pins(aa=3, bb=b), "fail", ["aa", "helper"]))
        rows[-1]["results"][0]["failures"][0] |= {
            "cause": "missing-dependency",
            "reason": "No module named 'helper'",
        }
    return world.tables(rows, declared)


@pytest.mark.parametrize(
    ("bb", "is_missing"), [("==1.1.0", False), ("==1.1.7", False), ("<1.2", False), ("==1.2.0", True)]
)
def test_a_package_that_another_requires_is_not_missing(bb, is_missing):
    tables = _needing_a_helper({"bb": {"1.1.0": {"helper": ""}}})
    question = ask(["aa==1.3.0", f"bb{bb}"])
    assert bool(Assessment(question, tables).breaks) == is_missing


def test_installing_what_is_missing_is_the_first_fix():
    lines = brief(answer(ask(["aa==1.3.0", "bb==1.2.0"]), _needing_a_helper({})), TODAY)
    assert any(line.startswith("Fix: install helper (not tested)") for line in lines)


def test_a_partner_with_a_fault_of_its_own_sets_no_upper_limit():
    def judge(a, b):
        return {"train": "fail" if a == 2 else "pass", "save": "fail" if b == 3 else "pass"}

    world = World(dict.fromkeys(("aa", "bb"), versions(6)), judge)
    rows = [world.run(pins(aa=a, bb=b)) for a in range(6) for b in range(6)]
    found = constraints(Assessment(Question(pins(bb=3)), world.tables(rows)))
    assert [each.specifier for each in found if each.package == "aa"] == ["!=1.2.0"]


def test_no_nearest_stack_lies_in_a_known_break():
    world, rows = chain()
    tables, stack = world.tables(rows), pins(aa=7, bb=4, cc=4)
    good = next(row for row in rows if row["status"] == "good")
    only_training = [result for result in good["results"] if result["part"] != "save"]
    beside = good["versions"] | stack | pins(cc=5)
    tables.rows.append(good | {"id": "narrow", "versions": beside, "results": only_training})
    nearest = [row["id"] for row in answer(Question(stack), tables).nearest]
    assert nearest and "narrow" not in nearest


def _with_reasons(rows, reason_of):
    for each in rows:
        for failure in (failure for result in each["results"] for failure in result["failures"]):
            failure["reason"] = reason_of(failure["packages"])
    return rows


def test_a_failed_run_is_not_explained_by_a_package_that_the_user_did_not_name():
    run = row(pins(aa=1, bb=1, cc=1), {"first": "fail"}, ["cc", "aa"])
    run["results"] += row(run["axes"], {"second": "fail"}, ["bb", "aa"])["results"]
    tables = two(lambda a, b: True).tables(_with_reasons([run], lambda blamed: f"{blamed[0]} lacks a name"))
    lines = brief(answer(ask(["aa==1.1.0", "bb==1.1.0"]), tables), TODAY)
    assert lines[1].endswith(": bb lacks a name")
    assert "cc lacks" not in " ".join(lines)


def test_an_error_that_takes_three_packages_is_not_held_against_two_of_them():
    def fails(a, b, c):
        return a <= 3 and b >= 2 and c <= 2

    world = World(
        dict.fromkeys(("aa", "bb", "cc"), versions(6)),
        lambda *stack: ("fail" if fails(*stack) else "pass", ["aa", "bb"]),
    )
    points = [(n, n, n) for n in range(6)] + [(1, 2, 1), (1, 3, 2), (3, 3, 2), (3, 2, 1), (2, 4, 0)]
    points += [(3, 2, 4), (4, 2, 1), (0, 5, 5), (5, 0, 0), (0, 0, 5), (5, 5, 0), (0, 5, 3), (5, 0, 5)]
    tables = world.tables([world.run(pins(aa=a, bb=b, cc=c)) for a, b, c in points])
    for a, b, c in set(itertools.product(range(6), repeat=3)).difference(points):
        predicted = answer(Question(pins(aa=a, bb=b, cc=c)), tables).predicted
        assert predicted in (None, "broken" if fails(a, b, c) else "good")
    assert [set(each["when"]) for each in tables.fitted[0]] == [{"aa", "bb", "cc"}]


@pytest.mark.parametrize(("listed", "breaks"), [({}, 0), ({"helper": "none"}, 1)])
def test_a_package_that_came_along_in_other_stacks_is_not_taken_to_be_missing(listed, breaks):
    world = World(dict.fromkeys(("aa", "bb"), versions(6)), lambda a, b: "pass")
    rows = [world.run(pins(aa=a, bb=b)) for a in range(6) for b in (0, 2, 3, 4)]
    lacking = [row(pins(aa=3, bb=5) | more, "fail", ["aa", "helper"]) for more in ({}, {"cc": "1.0.0"})]
    for result in (each["results"][0] for each in lacking):
        result["cause"] = result["failures"][0]["cause"] = "missing-dependency"
    table = {"format": 1, "rows": rows + lacking}
    add_model(table, lambda each: {**each["axes"], **({} if each in lacking else {"helper": "1.0"})})
    found = answer(Question(pins(aa=3, bb=1) | listed), Tables([(None, table)]))
    assert len(table["incompatibilities"]) == 1
    assert len(found.breaks) == breaks


def _tables_of(rows, pairs, size=6):
    releases = dict.fromkeys({name for pair in pairs for name in pair.split()}, versions(size))
    table = {"format": 1, "rows": rows}
    add_model(table, lambda each: {}, [Scope("3.12", pairs, releases)])
    return table


def test_a_range_in_a_file_backs_off_from_what_a_resolver_has_refused():
    rows = [
        row(pins(aa=a, bb=b), "pass" if b - a < 3 else "unresolvable") for a in range(6) for b in range(6)
    ]
    tables = Tables([(None, _tables_of(rows, {"aa bb": ["use"]}))])
    found = answer(Question(pins(aa=1), ranges={"bb": ""}), tables)
    assert (found.assessment.assumed, found.predicted) == (pins(bb=3), "good")


@pytest.mark.parametrize("purpose", [(), ("use",)])
def test_no_check_is_said_to_work_with_a_package_that_cannot_be_imported(purpose):
    rows = [row(pins(aa=n, cc=n), "pass") for n in range(6)]
    for a, b in itertools.product(range(6), repeat=2):
        rows.append(row(pins(aa=a, bb=b), "fail" if a - b > 2 else "pass", ["aa", "bb"]))
        rows[-1]["results"][0]["check"] = "imports"
        for failure in rows[-1]["results"][0]["failures"]:
            failure["part"] = "aa"
    tables = Tables(
        [(None, _tables_of(rows, {"aa bb": ["imports"], "aa cc": ["use"]}))], purpose=Purpose(purpose)
    )
    bad, good = (answer(Question(pins(aa=4, bb=b, cc=4)), tables) for b in (0, 3))
    assert (bad.predicted, bad.with_outcome("good")) == ("broken", [])
    assert not good.breaks and "use" in good.with_outcome("good")


def test_constraints_that_leave_no_release_are_said_and_not_written():
    rows = [row(pins(aa=a, bb=b), "pass") for a in (0, 1, 3, 4, 5) for b in range(6)]
    for b in range(6):
        rows.append(
            row(pins(aa=2, bb=b), {"old": "fail" if b < 3 else "pass", "new": "pass" if b < 3 else "fail"})
        )
    tables = Tables([(None, _tables_of(rows, {"aa bb": ["use"]}))])
    found = [each for each in constraints(Assessment(Question(pins(aa=2)), tables)) if each.package == "bb"]
    assert [each.specifier for each in found] == [None, None]


def test_a_release_that_does_not_install_on_the_users_python_is_a_break_and_no_fix():
    world = two(lambda a, b: a >= b, count=6)
    rows = [world.run(pins(aa=a, bb=b)) for a in range(6) for b in range(6)]
    tables = world.tables(rows, {"aa": {f"1.{n}.0": {"python": ">=3.10"} for n in (4, 5)}})
    found = answer(Question(pins(aa=5, bb=1) | {"python": "3.9"}), tables)
    assert brief(found, TODAY)[0] == "likely broken: aa 1.5.0 requires python>=3.10, not 3.9"
    assert fixes(found) == [pins(aa=3)]
    assert fixes(answer(Question(pins(aa=3, bb=4) | {"python": "3.9"}), tables)) == [pins(bb=3)]

"""The statements that a frontier's maps give, in simulated worlds whose truth is known."""

import itertools
import random

import pytest

from compat.records.scopes import Scope, add_scopes, read_scopes
from compat.table.boxes import holds_any, trimmed
from compat.table.findings import add_findings
from tests.search.frontier.worlds import row, versions

SIZE = 8
RELEASES = dict.fromkeys(("aa", "bb"), versions(SIZE))


def run(a, b, outcomes="pass", reason=None, blamed=("aa", "bb"), cause=None):
    made = row({"aa": f"1.{a}.0", "bb": f"1.{b}.0"}, outcomes, blamed)
    for result in made["results"]:
        result["cause"] = cause
        for failure in result["failures"]:
            failure |= {"reason": reason, "cause": cause}
    return made


def statements(rows, declared=None, pins=lambda each: {}):
    table = {"format": 1, "rows": rows}
    add_findings(table, {"3.12": Scope("3.12", {"aa bb": ["use"]}, RELEASES, declared or {})}, pins)
    return table["incompatibilities"]


def test_an_error_is_not_said_to_occur_where_runs_stop_at_an_earlier_one():
    rows = [run(n, n) for n in range(SIZE)] + [run(5, 7)]
    rows += [run(4, 7, "fail", "a late error"), run(1, 7, "fail", "an early error")]
    spans = {each["reason"]: each["when"]["aa"] for each in statements(rows)}
    assert spans == {"a late error": ["1.2.0", "1.4.0"], "an early error": ["1.0.0", "1.1.0"]}


@pytest.mark.parametrize("seed", range(50))
def test_trimming_loses_no_ground_and_no_run(seed):
    rng = random.Random(seed)
    box, *others = ({n: tuple(sorted(rng.choices(range(6), k=2))) for n in "xy"} for _ in range(6))
    seen = [{name: rng.randint(*ends) for name, ends in box.items()}]
    after = trimmed(box, seen, others)
    assert holds_any(after, seen)
    for x, y in itertools.product(range(6), repeat=2):
        covered = [
            any(holds_any(each, [{"x": x, "y": y}]) for each in (own, *others)) for own in (box, after)
        ]
        assert covered[0] == covered[1]


def test_a_part_does_not_fail_in_releases_that_lack_it():
    rows = [run(n, n, {"new": "skipped" if n in (1, 2) else "pass"}) for n in range(1, SIZE)]
    rows += [
        run(0, 0, {"new": "fail"}, "no import"),
        run(5, 7, {"new": "pass"}),
        run(4, 7, {"new": "fail"}, "gone"),
    ]
    assert [each["when"]["aa"] for each in statements(rows) if each["reason"] == "gone"] == [
        ["1.3.0", "1.4.0"]
    ]


@pytest.mark.parametrize(
    ("declared", "named"),
    [({}, ["aa", "helper"]), ({"bb": {"1.0.0": {"helper": ""}}}, ["aa", "helper", "bb"])],
)
def test_a_partner_is_named_for_a_missing_package_only_if_it_ever_brings_that_along(declared, named):
    lacking = [run(a, 7, "fail", "no helper", ["aa", "helper"], "missing-dependency") for a in (1, 2)]
    rows = [run(n, n) for n in range(SIZE)] + [run(3, 7), *lacking]
    found = statements(rows, declared, lambda each: {} if each in lacking else {"helper": "1.0"})
    assert [list(each["when"]) for each in found] == [named]


def test_a_matrix_that_maps_fewer_packages_does_not_erase_what_another_has_read(tmp_path):
    for limit in (">=2", ""):
        add_scopes(tmp_path, [Scope("3.12", declared={"aa": {"1.0": {"bb": limit}}})])
    assert read_scopes(tmp_path)["3.12"].declared == {"aa": {"1.0": {"bb": ">=2"}}}


@pytest.mark.parametrize(("release", "named"), [(1, [["aa", "bb"]]), (6, [["aa", "bb"], ["cc", "bb"]])])
def test_a_pair_that_was_not_walked_is_not_blamed_where_a_walked_one_fails_anyway(release, named):
    def with_cc(a, b, c, *outcome):
        return row({"aa": f"1.{a}.0", "bb": f"1.{b}.0", "cc": f"1.{c}.0"}, *outcome)

    rows = [run(n, n) for n in range(SIZE)] + [run(5, 7), run(4, 7, "fail", "too new")]
    rows += [with_cc(0, 0, 0, "pass"), with_cc(7, 7, 7, "pass"), with_cc(release, 7, 0, "fail", ["cc", "bb"])]
    assert sorted(list(each["when"]) for each in statements(rows)) == named

import pytest

from compat.table.ground import Ground
from tests.search.frontier.worlds import row

ASKED = {name: [f"1.{n}.0" for n in range(6)] + ["1.2.1", "2.0.0"] for name in ("aa", "bb", "cc")}
DIAGONAL = [(n, n, "pass") for n in range(6)]


def ground(*runs, blamed=()):
    """A run is the minor versions of aa, bb and perhaps cc, and then its outcome."""
    pins = [{name: f"1.{n}.0" for name, n in zip(ASKED, run[:-1], strict=False)} for run in runs]
    return Ground([row(each, run[-1], blamed) for each, run in zip(pins, runs, strict=True)], ASKED)


def place(known, **pair):
    return known.place({name: v if isinstance(v, str) else f"1.{v}.0" for name, v in pair.items()})


def test_two_distant_passes_do_not_vouch_for_what_lies_between():
    assert place(ground((0, 0, "pass"), (5, 5, "pass")), aa=3, bb=3) == "open"
    assert place(ground((0, 5, "pass"), (5, 0, "pass")), aa=3, bb=3) == "open"  # neither series has run


def test_a_pass_vouches_for_pairs_that_are_less_far_apart_and_for_patches_but_for_no_newer_release():
    known = ground(*DIAGONAL, (4, 1, "pass"))
    assert [place(known, aa=3, bb=2), place(known, bb=2, aa="1.2.1")] == ["good", "good"]
    assert [place(known, aa=5, bb=1), place(known, aa=2, bb=3), place(known, aa="2.0.0", bb=5)] == [
        "open"
    ] * 3


def test_a_failure_counts_against_pairs_that_are_further_apart():
    known = ground(*DIAGONAL, (4, 1, "fail"))
    assert [place(known, aa=5, bb=0), place(known, aa=3, bb=1), place(known, aa=4, bb=2)] == [
        "bad",
        "open",
        "open",
    ]


def test_the_failure_of_a_release_that_never_passed_says_nothing_of_its_neighbours():
    known = ground(*DIAGONAL[:4], (5, 5, "pass"), (4, 1, "fail"))
    assert [place(known, aa=4, bb=1), place(known, aa=5, bb=0)] == ["bad", "open"]


def test_a_failure_inside_the_band_puts_its_surroundings_in_doubt():
    known = ground(*DIAGONAL, (0, 5, "pass"), (5, 0, "pass"), (1, 4, "fail"))
    assert [place(known, aa=1, bb=y) for y in (0, 3, 4)] == ["good", "open", "bad"]


def test_a_patch_release_is_not_doubted_for_a_failure_that_its_neighbours_share():
    def with_failing_patch(*runs):
        rows = [row({"aa": f"1.{x}.0", "bb": f"1.{y}.0"}, outcome, ()) for x, y, outcome in runs]
        return Ground([*rows, row({"aa": "1.2.1", "bb": "1.0.0"}, "fail", ())], ASKED)

    passes = [*DIAGONAL, (3, 2, "pass")]
    assert place(with_failing_patch(*passes), aa="1.2.1", bb=2) == "open"
    assert place(with_failing_patch(*passes, (2, 0, "fail")), aa="1.2.1", bb=2) == "good"


def test_two_failures_with_one_error_inside_the_band_speak_for_the_rectangle_between_them():
    edges = [run for n in range(6) for run in ((n, 0, "pass"), (0, n, "pass"), (5, n, "pass"))]
    failures = [(2, 3, "fail"), (4, 5, "fail")]
    known = ground(*edges, *failures)
    assert [place(known, aa=3, bb=4), place(known, bb=3, aa=4), place(known, aa=2, bb=5)] == ["bad"] * 3
    assert [place(known, aa=x, bb=y) for x, y in ((1, 4), (3, 1), (1, 1))] == ["open", "open", "good"]
    assert (
        place(ground(*edges, *failures, (1, 4, "pass")), aa=1, bb=3) == "good"
    )  # one run finds a whole side
    assert place(ground(*edges, *failures, (3, 5, "pass")), aa=3, bb=4) != "bad"


def test_a_failure_that_either_of_two_pairs_may_own_counts_against_neither_until_one_is_cleared():
    runs = [*((n, n, n, "pass") for n in range(6)), (4, 1, 1, "fail")]
    assert [place(ground(*runs), aa=4, bb=1), place(ground(*runs), aa=4, cc=1)] == ["open", "open"]
    assert place(ground(*runs, (4, 4, 1, "pass")), aa=4, bb=1) == "bad"
    named = ground(*runs, blamed=["cc", "aa"])
    assert [place(named, aa=4, bb=1), place(named, aa=4, cc=1)] == ["open", "bad"]
    assert place(ground(*runs, (4, 4, 1, "pass"), blamed=["aa", "unnamed"]), aa=4, bb=1) == "open"


def test_an_error_that_also_occurs_where_its_pair_has_passed_does_not_count_against_that_pair():
    passes = [*((n, n, n, "pass") for n in range(6)), (1, 4, 1, "pass")]
    named = ground(*passes, (1, 4, 4, "fail"), blamed=["aa", "cc"])
    assert place(named, aa=1, cc=4) == "bad"
    refuted = ground(*passes, (1, 5, 1, "fail"), (1, 5, 4, "fail"), blamed=["aa", "cc"])
    assert [place(refuted, aa=1, cc=4), place(refuted, aa=1, bb=5)] == ["open", "bad"]


def test_a_flaky_run_is_not_good_even_inside_the_band():
    assert place(ground(*DIAGONAL, (5, 0, "pass"), (3, 1, "flaky")), aa=3, bb=1) == "open"


def test_a_part_that_a_series_lacks_does_not_keep_it_from_being_good():
    runs = [(n, n, {"sft": "pass", "grpo": "pass" if n > 2 else "skipped"}) for n in range(6)]
    known = ground(*runs, (5, 0, {"sft": "pass", "grpo": "error"}))
    assert [place(known, aa=2, bb=1), place(known, aa=4, bb=3)] == ["good", "open"]


def test_a_failure_inside_the_band_puts_the_other_releases_of_its_series_in_doubt():
    wide = [*DIAGONAL, (0, 5, "pass"), (5, 0, "pass")]
    assert place(ground(*wide), aa="1.2.1", bb=4) == "good"
    assert place(ground(*wide, (2, 4, "fail")), aa="1.2.1", bb=4) == "open"


def test_a_wrong_result_is_not_put_down_to_a_pair_that_another_stack_with_that_result_has_cleared():
    passes = [*((n, n, n, "pass") for n in range(6)), (0, 5, 0, "pass"), (2, 5, 5, "pass")]
    rows = [
        row(dict(zip(ASKED, (f"1.{n}.0" for n in run[:-1]), strict=True)), run[-1])
        for run in (*passes, (1, 5, 1, "fail"), (1, 5, 5, "fail"))
    ]
    for each in rows[-2:]:
        each["results"][0]["failures"][0]["cause"] = "wrong-result"
    known = Ground(rows, ASKED)
    assert [place(known, aa=1, bb=5), place(known, aa=1, cc=5)] == ["bad", "open"]


def test_one_odd_run_does_not_clear_every_pair_that_an_error_names():
    passes = [*((n, n, n, "pass") for n in range(6)), (1, 1, 2, "pass")]
    failures = [(1, 5, 2, "fail"), *((1, 5, c, "fail") for c in (3, 4, 5))]
    assert place(ground(*passes, *failures, blamed=["aa", "cc"]), aa=1, cc=4) == "bad"


def test_a_release_that_never_passed_between_two_that_did_owns_an_error_that_names_a_partner():
    others = [(n, n, n, "pass") for n in (0, 1, 3, 4, 5)] + [(1, 2, 2, "pass"), (3, 2, 2, "pass")]
    known = ground(*others, (2, 2, 2, "fail"), blamed=["aa", "cc"])
    assert [place(known, aa=2, cc=2), place(known, aa=2, bb=2)] == ["bad", "bad"]
    cleared = ground(*others, (2, 2, 2, "fail"), (2, 3, 3, "pass"), blamed=["aa", "cc"])
    assert [place(cleared, aa=2, cc=2), place(cleared, aa=2, bb=2)] == ["bad", "good"]


def test_a_failure_that_continues_a_hole_says_nothing_of_the_releases_on_its_far_side():
    passes = [*DIAGONAL, *((3, y, "pass") for y in (0, 1, 4))]
    assert place(ground(*passes, (4, 2, "fail")), aa=4, bb=0) == "bad"
    for runs, pair in (
        ([*passes, (3, 2, "fail"), (4, 2, "fail")], {"aa": 4, "bb": 0}),
        ([(y, x, said) for x, y, said in (*passes, (3, 2, "fail"), (4, 2, "fail"))], {"aa": 0, "bb": 4}),
    ):
        assert place(ground(*runs), **pair) == "open"


def test_a_package_that_could_not_be_loaded_without_a_gpu_has_not_passed():
    rows = [row(dict.fromkeys(ASKED, f"1.{n}.0"), "pass") for n in range(3)]
    rows.append(row({"aa": "1.2.0", "bb": "1.0.0", "cc": "1.0.0"}, "pass"))
    rows[-1]["results"][0]["unloaded"] = [{"part": "bb", "reason": "needs a GPU"}]
    known = Ground(rows, ASKED)
    assert [place(known, aa=2, bb=0), place(known, aa=2, cc=0)] == ["open", "good"]


@pytest.mark.parametrize(("limit", "expected"), [("==3.0", "bad"), (">=3.0", "open")])
def test_a_package_answers_for_one_that_it_pins_exactly(limit, expected):
    rows = [row(dict.fromkeys(ASKED, f"1.{n}.0"), "pass") for n in range(6)]
    rows.append(row({"aa": "1.1.0", "bb": "1.4.0", "cc": "1.4.0"}, "fail", ["aa", "kernels"]))
    known = Ground(rows, ASKED, declared={"bb": {"1.4.0": {"kernels": limit}}})
    assert place(known, aa=1, bb=4) == expected


def test_a_package_that_nobody_chose_or_blamed_does_not_keep_a_failure_from_its_owner():
    rows = [row(dict.fromkeys(ASKED, f"1.{n}.0"), "pass") for n in range(6)]
    rows.append(row({"aa": "1.1.0", "bb": "1.4.0", "cc": "1.4.0"}, "fail", ["aa"]))
    assert place(Ground(rows, ASKED), aa=1, bb=4) == "open"
    rows[-1]["axes"] = {"aa": "1.1.0", "bb": "1.4.0"}
    assert place(Ground(rows, ASKED), aa=1, bb=4) == "bad"


def test_an_installer_is_on_a_map_only_if_somebody_chose_it():
    run = row({"aa": "1.0.0", "setuptools": "80.0.0"}, "pass")
    assert "setuptools" in Ground([run], {}).releases
    assert "setuptools" not in Ground([run | {"axes": {"aa": "1.0.0"}}], {}).releases


@pytest.mark.parametrize(("tries", "expected"), [(7, "open"), (8, "bad")])
def test_a_release_that_the_search_gives_up_on_is_bad_with_everything(tries, expected):
    asked = {"aa": ["1.0.0", "1.1.0", "1.2.0"], "bb": [f"1.{n}.0" for n in range(12)]}
    runs = [(x, y, "pass") for x in (0, 2) for y in range(12)] + [(1, y + 1, "fail") for y in range(tries)]
    known = Ground([row({"aa": f"1.{x}.0", "bb": f"1.{y}.0"}, outcome) for x, y, outcome in runs], asked)
    assert place(known, aa=1, bb=11) == expected


def test_a_package_is_not_at_fault_for_an_error_that_also_occurs_without_it():
    runs = [*((n, n, n, "pass") for n in range(6)), (4, 4, 1, "fail")]
    assert place(ground(*runs, (4, 4, 4, "pass"), (5, 1, 1, "pass"), blamed=["bb"]), bb=4, cc=1) == "bad"
    runs += [(4, 4, 4, "pass"), (5, 1, 1, "pass"), (0, 4, "fail")]
    assert place(ground(*runs, blamed=["bb"]), bb=4, cc=1) == "open"

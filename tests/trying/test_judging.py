"""How the results of a user's check on the two sides compare."""

import pytest

from compat.records import model
from compat.rows.facts import Cell
from compat.running.junit import is_pytest, read_tests
from compat.trying.answer import PartFailure
from compat.trying.judging import Baseline, PartResult

CELL = Cell("tests", None, 1, 1)


def result(passed="", failed="", skipped="", message="assert 1 == 2", is_whole=True, **scores):
    """Each letter is a test."""
    tests = model.Tests(tuple(passed), dict.fromkeys(failed, message), tuple(skipped), is_whole)
    return PartResult(
        "fail" if failed else "pass", PartFailure("tests", None, None, "why"), True, tests, scores
    )


def verdict(was, now, **options):
    found = Baseline({CELL: was}, 0.01, **options).compare({CELL: now})
    return "broken" if found.regressions else "unknown" if found.doubts or not found.worked else "good"


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        (result("ab", "z"), result("ab", "z"), "good"),
        (result("ab", "z"), result("ab", "z", message="assert 1 == 3"), "good"),
        (result("ab", "z"), result("abz"), "good"),
        (result("ab", "z"), result("az", "b"), "broken"),
        (result("ab", "z"), result("ab", "nz"), "broken"),
        (result("ab", "z"), result("ab", "z", message="ImportError"), "unknown"),
        (result("ab", "z"), result("a", "z", "b"), "unknown"),
        (result("a", "z", is_whole=False), result("a", "z", is_whole=False), "unknown"),
        (result("a", "y", is_whole=False), result("ay", "z", is_whole=False), "unknown"),
        (result("a", "z", is_whole=False), result("", "a", is_whole=False), "broken"),
        (result("", "z"), result("", "z"), "unknown"),
        (result("ab"), result("a", skipped="b"), "unknown"),
        (result("ab"), result("a"), "unknown"),
        (result("ab"), result("ac"), "good"),
        (result(skipped="a"), result(skipped="a"), "unknown"),
        (result("a", acc=0.50), result("a", acc=0.51), "good"),
        (result("a", acc=0.50), result("a", acc=0.52), "broken"),
        (result("a", "z", acc=0.50), result("a", "z", acc=0.25), "broken"),
        (result("a", perplexity=300), result("a", perplexity=302), "good"),
        (result("a", acc=0.50), result("a"), "unknown"),
    ],
)
def test_tests_and_scores_are_compared_one_by_one(was, now, expected):
    assert verdict(was, now) == expected


def test_a_change_to_the_code_may_remove_tests():
    assert verdict(result("ab"), result("a"), has_other_code=True) == "good"


@pytest.mark.parametrize(
    ("log", "is_whole"),
    [
        ("== 1 failed, 1 passed in 0.1s ==", True),
        ("!!!!! stopping after 1 failures !!!!!\n1 failed in 0.1s", False),
        ("!!!!! Interrupted: 1 error during collection !!!!!", False),
        ("1 failed in 0.1s\nTraceback (most recent call last):", False),
        ("2 failed in 0.3s\n1 failed, 1 passed in 0.1s", False),
    ],
)
def test_a_report_is_read_from_any_new_xml_file_and_known_to_be_partial(tmp_path, log, is_whole):
    (tmp_path / "data.xml").write_text("<data><testcase name='x'/></data>")
    (tmp_path / "cut.xml").write_text("<testsuite><testcase")
    (tmp_path / "report.xml").write_text(
        "<testsuites><testsuite><testcase classname='t' name='a'/><testcase name='b'><skipped/></testcase>"
        "<testcase name='c'><error message='collection failure'>c.py:1\nE   ImportError: no</error></testcase>"
        "</testsuite></testsuites>"
    )
    assert read_tests([tmp_path], 0, log, str) == model.Tests(
        ("t::a",), {"c": "ImportError: no"}, ("b",), is_whole
    )
    assert read_tests([tmp_path], float("inf"), log, str) is None


def test_a_further_fault_of_a_part_that_already_fails_is_a_regression():
    def failing(*reasons):
        failure = PartFailure("models", "gemma3", "wrong-result", reasons[0])
        return {CELL: PartResult("fail", failure, False, faults={each: each for each in reasons})}

    baseline = Baseline(failing("accumulating"), 0.01)
    assert baseline.compare(failing("training", "accumulating")).regressions[CELL].reason == "training"
    assert baseline.compare(failing("accumulating")).is_clean
    assert "in another way" in baseline.compare(failing("training")).warnings[0]


def test_only_pytest_alone_answers_for_its_exit_code():
    assert all(
        map(is_pytest, (["pytest"], ["python3", "-u", "-m", "pytest", "a"], ["sh", "-c", "pytest -q"]))
    )
    assert not any(map(is_pytest, (["sh", "pytest"], ["pytest.sh"], ["sh", "-c", "pytest -q\npython a.py"])))

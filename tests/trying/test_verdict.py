"""`good` is earned: what the two sides run, and what counts as evidence."""

import json
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.search.toys import module
from tests.support.project import wait_until
from tests.support.sources import commit, make_source, shell
from tests.support.toys import TORCHRUN, check, files_of


def own_check(project, code, **keys):
    project.matrix("checks = []\n" + check(project, "use", code, **keys))


@pytest.fixture
def suite(toy, tmp_path):
    """Runs the real pytest, which the stack borrows from this environment."""
    (lent := tmp_path / "lent").mkdir()
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"):
        origin = Path(find_spec(name).origin)
        origin = origin.parent if origin.stem == "__init__" else origin
        (lent / origin.name).symlink_to(origin)
    for found in origin.parent.glob("p*.dist-info"):
        if found.name.startswith(("pluggy-", "pytest-")):
            (lent / found.name).symlink_to(found)
    command = json.dumps(["sh", "-c", "python -m pytest"])
    toy.matrix(
        f'checks = []\n[[check]]\nname = "tests"\ncommand = {command}\nenv = {{ PYTHONPATH = "{lent}" }}'
    )
    return toy


def test_a_test_that_already_fails_hides_no_other(suite):
    suite.write("test_a.py", "import lib\ndef test_old(): assert 0\ndef test_f(): assert lib.f() == 1")
    answer = suite.json("try", "lib==2.0", expect=1)
    assert answer["regressions"][0]["tests"] == {"test_a::test_f": "assert 2 == 1"}
    # The search follows that test alone, so it finds the release at which only the old failure is left.
    assert answer["repair"]["pins"] == {"lib": "1.1"}
    safe = suite.json("try", "lib==1.1")
    assert [each["check"] for each in safe["already_failing"]] == ["tests"]
    # pytest reads the metadata of every package, which exercises none.
    suite.write("test_a.py", "def test_nothing(): pass")
    assert suite.json("try", "lib==1.1", expect=3)["untested"] == ["lib"]


def test_a_package_that_only_a_failing_test_uses_is_not_exercised(suite):
    matrix = suite.folder / "compat.toml"
    matrix.write_text(matrix.read_text().replace("checks = []", 'checks = ["imports"]'))
    suite.write("test_a.py", "import lib\ndef test_ok(): pass\ndef test_train(): assert 0; lib.f()")
    assert suite.json("try", "lib==2.0", expect=3)["untested"] == ["lib"]
    suite.write("more/test_b.py", "class TestB:\n  def test_f(self):\n    from lib import f as g; g()")
    assert suite.json("try", "lib==2.0")["untested"] == []


def test_a_test_that_already_fails_hides_no_later_step_of_a_script(suite):
    matrix = suite.folder / "compat.toml"
    matrix.write_text(matrix.read_text().replace("-m pytest", "-m pytest; python gate.py && exit 1"))
    suite.write("test_a.py", "import lib\ndef test_old(): assert 0\ndef test_f(): lib.f()")
    suite.write("gate.py", "import lib; raise SystemExit(lib.f() != 1)")
    assert "more than its tests may fail" in suite.json("try", "lib==2.0", expect=3)["reasons"][0]


def test_a_test_that_fails_counts_though_a_pipe_hides_the_exit_code(suite):
    matrix = suite.folder / "compat.toml"
    matrix.write_text(matrix.read_text().replace("-m pytest", "-m pytest | tee log"))
    suite.write("test_a.py", "import lib\ndef test_ok(): pass\ndef test_f(): assert lib.f() == 1")
    commit(suite.folder)
    suite.write("requirements.txt", "lib==2.0\n")
    answer = suite.json("try", "--base", "HEAD", expect=1)
    assert answer["regressions"][0]["tests"] == {"test_a::test_f": "assert 2 == 1"}
    assert answer["repair"]["pins"] == {"lib": "1.1"}


def test_a_failure_on_both_sides_is_unknown_without_a_report_of_each_test(toy):
    own_check(toy, "import lib; assert 0")
    assert "no JUnit XML" in toy.json("try", "lib==1.1", expect=3)["reasons"][0]


def test_a_failure_of_the_base_is_run_again_and_so_is_a_pass_that_no_longer_holds(toy):
    own_check(toy, "import lib; assert os.environ.get('SERVER'); assert lib.f() == 1")
    toy.json("try", "lib==1.1", expect=3)
    assert toy.json("try", "lib==1.1", env={"SERVER": "up"})["verdict"] == "good"
    assert toy.json("try", "lib==2.0", expect=3)["regressions"] == []


def test_each_run_has_a_copy_of_its_own_with_the_ignored_files(toy):
    toy.write(".gitignore", ".env\n")
    toy.write("../data.txt", "")
    toy.write(".cache/tokens", "")
    code = """
        import lib
        os.mkdir("out"), os.mkdir(".cache/out")
        assert open(".env").read() == "A=1" and os.path.exists("../data.txt")
        open(".env", "w").write("changed")
    """
    own_check(toy, code)
    commit(toy.folder)
    toy.write(".env", "A=1")
    toy.write("requirements.txt", "lib==1.1\n")
    before = files_of(toy.folder)
    assert toy.json("try", "--base", "HEAD")["passed"] == ["use"]
    assert files_of(toy.folder) == before and not (toy.folder / "out").exists()


def test_with_a_base_the_old_lock_runs_the_old_tests_on_the_old_package(toy):
    make_source(toy.folder, "ours", "0.1", requires=["lib"], code="expected = 1")
    toy.write("ci/use.py", "import lib, ours; assert lib.f() == ours.expected")
    toy.matrix('checks = []\n[[check]]\nname = "use"\ncommand = ["python", "ci/use.py"]')
    commit(toy.folder)
    toy.write("requirements.txt", "lib==2.0\n")
    make_source(toy.folder, "ours", "0.1", requires=["lib"], code="wanted = 3")
    toy.write("ci/use.py", "import lib, ours; assert lib.f() == ours.wanted")
    answer = toy.json("try", "--base", "HEAD", expect=1)
    assert answer["culprits"] == [] and "fails with the old lock too" in answer["warnings"][0]
    make_source(toy.folder, "ours", "0.1", requires=["lib"], code="wanted = 2")
    assert toy.json("try", "--base", "HEAD")["already_failing"] == []


def test_a_lock_that_is_a_link_is_followed_as_the_commit_had_it(toy):
    own_check(toy, "import lib")
    toy.write("req/new.txt", "lib==1.1\n")
    shell(toy, "mv requirements.txt req/old.txt && ln -s req/old.txt requirements.txt")
    commit(toy.folder)
    shell(toy, "ln -sf req/new.txt requirements.txt")
    assert toy.json("try", "--base", "HEAD")["changes"] == [{"package": "lib", "from": "1.0", "to": "1.1"}]


def test_a_pin_that_moves_for_another_platform_is_unknown_even_beside_one_that_was_tested(toy):
    own_check(toy, "import lib")
    toy.write("before.txt", 'lib==1.0\nmac==1.0; sys_platform == "darwin"\n')
    toy.write("requirements.txt", 'lib==1.1\nmac==2.0; sys_platform == "darwin"\n')
    assert "mac could not be tested" in toy.json("try", "--base", "before.txt", expect=3)["reasons"][0]


@pytest.mark.parametrize("pin", ["lib==1.0", "lib==1.1"])
def test_a_change_of_python_is_not_called_good(toy, pin):
    own_check(toy, "import lib")
    toy.write(".python-version", "3.10\n")
    commit(toy.folder)
    toy.write(".python-version", "{}.{}\n".format(*sys.version_info))
    toy.write("requirements.txt", pin)
    assert "Python moves from 3.10" in toy.json("try", "--base", "HEAD", expect=3)["reasons"][0]


def test_a_pass_counts_only_for_the_packages_that_it_exercised(toy):
    own_check(toy, "pass")
    assert toy.json("try", "lib==1.1", expect=3)["untested"] == ["lib"]
    own_check(toy, "pass", needs=["lib"])
    assert toy.json("try", "lib==1.1")["untested"] == []


def test_a_main_package_that_moves_along_needs_more_than_an_import(toy):
    for version in ("1.0", "2.0"):
        toy.wheel("torchao", version)
    toy.wheel("lib", "1.2", requires=["torchao>=2"])
    toy.write("requirements.txt", "lib==1.0\ntorchao==1.0\n")
    toy.matrix("")
    said = toy.compat("try", "lib==1.2", expect=3).stdout
    assert said.splitlines()[0].endswith("nothing here exercised torchao")


def test_a_part_gets_the_ranks_that_it_needs_though_the_matrix_has_one(toy):
    toy.wheel("torch", "2.6.0", files={"torch/__init__.py": "", "torch/distributed/run.py": TORCHRUN})
    names = ("transformers", "accelerate", "setuptools", "deepspeed")
    for name in names:
        toy.wheel(name, "1.0")
    toy.write("requirements.txt", "lib==1.0\ntorch==2.6.0\n" + "".join(f"{name}==1.0\n" for name in names))
    toy.matrix('ranks = [1]\nchecks = ["deepspeed/zero2"]')
    (failure,) = toy.json("try", "lib==1.1", expect=3)["already_failing"]
    assert (failure["part"], failure["ranks"]) == ("zero2", 2)


def test_a_mistake_in_a_checks_command_is_no_failure_of_the_stack(toy):
    commands = (
        ["python", "absent.py"],
        ["python", "-m", "absent"],
        ["sh", "absent.sh"],
        ["bash", "absent.sh"],
    )
    checks = (f'[[check]]\nname = "c{n}"\ncommand = {json.dumps(each)}\n' for n, each in enumerate(commands))
    toy.matrix('checks = []\n[axes]\nlib = ["1.0"]\n' + "".join(checks))
    (row,) = toy.json("run", expect=3)["rows"]
    assert {result["outcome"] for result in row["results"]} == {"error"}


def test_a_score_that_moves_beyond_the_tolerance_is_a_break_with_a_culprit(toy):
    own_check(toy, "import lib; emit('score', name='sums/acc', value=1 / lib.f())")
    answer = toy.json("try", "lib==2.0", expect=1)
    assert answer["scores"] == [{"task": "sums", "metric": "acc", "before": 1.0, "after": 0.5}]
    assert answer["culprits"] == [{"package": "lib", "last_good": "1.1", "first_bad": "2.0"}]
    assert "sums acc: 1 → 0.5" in toy.compat("try", "lib==2.0", "--tolerance", "0.5").stdout


@pytest.fixture
def slow_search(toy):
    """The break is found at once, and the release in between hangs."""
    toy.wheel("lib", "1.1", **module("lib", "import time; time.sleep(300)"))
    own_check(toy, "import lib; assert lib.f() == 1")
    return toy


def test_the_break_is_printed_before_the_search_and_outlasts_an_interrupt(slow_search, tmp_path):
    with slow_search.start("try", "lib==2.0", "--summary", tmp_path / "summary.md") as process:
        assert process.stdout.readline() == "broken: lib 1.0 → 2.0 breaks use\n"
        process.send_signal(signal.SIGTERM)
        assert "interrupted" in process.stdout.read() and process.wait() == 1
    assert "breaks use" in (tmp_path / "summary.md").read_text()
    wait_until(lambda: not slow_search.processes())


def test_the_search_ends_at_its_time_limit(slow_search):
    answer = slow_search.json("try", "lib==2.0", "--search-time", "1s", expect=1)
    assert answer["culprits"] == [] and "--search-time" in answer["warnings"][0]
    wait_until(lambda: not slow_search.processes())


def test_a_secret_that_a_check_reads_from_a_file_reaches_no_output(toy, tmp_path):
    toy.write(".env", "AWS_SECRET_ACCESS_KEY=" + "LEAKfake" * 5)
    own_check(toy, "import lib; assert lib.f() == 1, dict([open('.env').read().split('=')])")
    summary = toy.out / "summary.md"
    said = toy.compat("try", "lib==2.0", "--out", toy.out, "--summary", summary, "--verbose", expect=1)
    assert "AWS_SECRET_ACCESS_KEY" in said.stdout
    assert "LEAK" not in said.stdout + said.stderr + toy.published_text()


def test_a_new_line_that_fits_neither_lock_is_not_excused_as_an_old_one_is(toy):
    toy.matrix("")
    toy.write("a.py", "from lib import old_typo\n")
    commit(toy.folder)
    toy.write("requirements.txt", "lib==1.1\n")
    toy.write("a.py", "from lib import new_typo\nfrom lib import old_typo\n")
    answer = toy.json("try", "--base", "HEAD", expect=3)
    assert [(each["file"], each["line"]) for each in answer["to_change"]] == [("a.py", 1)]
    assert "old_typo" in answer["warnings"][0]


def test_every_line_to_change_is_printed_whole_before_the_culprit(toy):
    names = [f"a_rather_long_name_that_the_new_release_no_longer_has_{number}" for number in range(30)]
    toy.wheel("lib", "0.9", **module("lib", " = ".join([*names, "1"])))
    toy.write("requirements.txt", "lib==0.9\n")
    toy.write("a.py", "".join(f"from lib import {name}\n" for name in names))
    toy.matrix('checks = ["usage"]')
    first, _ = toy.compat("try", "lib==1.0", expect=1).stdout.split("Culprit")
    assert first.startswith("broken: lib 0.9 → 1.0 breaks your code")
    assert all(f"a.py:{number} imports {name}, " in first for number, name in enumerate(names, 1))


@pytest.mark.parametrize("path", [".", "requirements.txt/summary.md"])
def test_a_summary_that_cannot_be_written_is_refused_at_the_start(toy, path):
    said = toy.compat("try", "lib==1.1", "--summary", path, expect=2)
    assert "Name a file" in said.stderr and not said.stdout

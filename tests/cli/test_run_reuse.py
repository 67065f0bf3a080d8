"""When a result carries over, and when it must not. What a trace sees is tested in tests/harness."""

import shutil

from tests.support import toys

EQUIVALENT = {"toy": ["1.0.0"], "bystander": ["1.0.0", "2.0.0", "3.0.0"]}


def counts(project, *arguments, **options):
    summary = project.json("run", *arguments, **options)
    return summary["ran"], summary["reused"]


def test_equivalent_stacks_wait_for_one_run_and_an_unchanged_rerun_does_nothing(project):
    toys.matrix(project, toys.check(project, "trains", "import toy; time.sleep(0.3)"), **EQUIVALENT)
    assert counts(project, "--jobs", 3) == (1, 2)
    for result in toys.result_by(project, "bystander").values():
        assert (project.out / result["log"]).exists()
        assert result["evidence"] == "ran" or (project.out / result["reused_from"]).exists()
    before = toys.files_of(project.out)
    assert counts(project) == (0, 0)
    assert toys.files_of(project.out) == before
    assert counts(project, "--no-reuse") == (3, 0)


def test_no_environment_is_built_for_a_stack_whose_results_all_carry_over(project):
    trains = toys.check(project, "trains", "import toy")
    toys.matrix(project, trains, toy=["1.0.0"], one=["1.0.0"], other=["1.0.0"])
    project.compat("run")
    toys.matrix(project, trains, toy=["1.0.0"], one=["1.0.0", "none"], other=["1.0.0", "none"])
    assert counts(project) == (0, 3)
    assert len(list(project.cache.glob("*envs/*/pyvenv.cfg"))) == 1


def test_a_users_check_carries_across_runs_only_while_its_declared_inputs_stand(project):
    project.write("data/a.txt", "a")
    declared = toys.check(project, "declared", inputs=["data"])
    toys.matrix(
        project, declared, toys.check(project, "undeclared", inputs=None), bystander=["1.0.0", "2.0.0"]
    )
    assert counts(project) == (2, 2)
    assert counts(project) == (1, 1)
    project.write("data/b.txt", "b")
    assert counts(project) == (2, 2)
    project.write("declared.py", "'the script is an input, listed or not'")
    assert counts(project) == (2, 2)


def test_failures_that_repeat_carry_over_and_crashes_do_not(project):
    codes = {"version": "from toy import absent", "twice": "assert False", "crash": "os.abort()"}
    toys.matrix(
        project,
        *(toys.check(project, *each) for each in codes.items()),
        toy=["1.0.0"],
        bystander=["1.0.0", "2.0.0"],
    )
    assert counts(project) == (1 + 2 + 4, 2)


def test_a_pass_after_a_failure_is_flaky_and_is_not_reused(project):
    toys.matrix(project, toys.check(project, "coin", "assert attempt('coin')"), **EQUIVALENT)
    assert counts(project) == (4, 0)
    assert sorted(project.statuses("bystander").values()) == ["flaky", "good", "good"]


def test_an_equivalent_crash_keeps_a_later_pass_from_being_reused(project):
    toys.matrix(project, toys.check(project, "coin", "if attempt('coin') < 2: os.abort()"), **EQUIVALENT)
    assert counts(project, "--jobs", 1) == (4, 0)


def test_a_reused_pass_lapses_when_an_equivalent_run_fails(project):
    toys.matrix(
        project, toys.check(project, "coin", "if attempt('coin') in (1, 3): os.abort()"), **EQUIVALENT
    )
    assert counts(project) == (1, 2)
    reused = [
        v for v, result in toys.result_by(project, "bystander").items() if result["evidence"] == "reused"
    ]
    project.compat("run", "--no-reuse", "--only", f"bystander=={reused[0]}", expect=1)  # the control passes
    assert project.statuses("bystander")[reused[1]] == "untested"
    project.compat("run")
    assert project.statuses("bystander")[reused[1]] == "good"


def test_a_reused_result_is_run_when_the_rerun_for_a_note_finds_its_original_flaky(project):
    drifts = """
    import toy
    emit("step", loss=int(toy.__version__[0]))
    assert attempt(toy.__version__) != 1 or toy.__version__ == "1.0.0"
    """
    toys.matrix(
        project, toys.check(project, "trains", drifts), toy=["1.0.0", "2.0.0"], bystander=["1.0.0", "2.0.0"]
    )
    project.compat("run")
    assert sorted(project.statuses("toy", "bystander").values()) == ["flaky", "good", "good", "good"]


def test_copying_one_folder_into_another_merges_them(project):
    toys.matrix(project, toys.check(project, "trains", "import toy"), toy=["1.0.0", "2.0.0"])
    project.compat("run", "--shard", "1/2")
    assert sorted(project.statuses("toy").values()) == ["good", "untested"]
    project.compat("run", "--shard", "2/2", "--out", "other")
    shutil.copytree(project.folder / "other", project.out, dirs_exist_ok=True)
    assert counts(project) == (0, 0)
    assert sorted(project.statuses("toy").values()) == ["good", "good"]


def test_finding_a_package_without_loading_it_depends_only_on_its_being_there(project):
    project.wheel("toy", "1.0.0")
    for version in ("1.0.0", "2.0.0"):
        project.wheel("optional", version)
    program = "import importlib.util; assert importlib.util.find_spec('optional')"
    project.matrix(
        'checks = []\n[axes]\noptional = [">=1", "none"]\ntoy = ["1.0.0"]\n'
        f'[[check]]\nname = "looks"\ncommand = ["python", "-c", "{program}"]\ninputs = []\n'
    )
    project.compat("run", "--only", "optional==1.0.0")
    assert project.json("run")["reused"] == 1
    assert project.statuses("optional") == {"1.0.0": "good", "2.0.0": "good", "none": "broken"}

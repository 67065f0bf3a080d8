import pytest

from compat.locking.lockfile import Lock
from tests.search.toys import module
from tests.support.sources import commit, git, make_archive, make_source, shell
from tests.support.toys import check, files_of


def changes(answer):
    return {each["package"]: (each["from"], each["to"]) for each in answer["changes"]}


def culprits(answer):
    return [(each["package"], each["last_good"], each["first_bad"]) for each in answer["culprits"]]


@pytest.fixture
def repository(project, index, tmp_path):
    """Locked by the real uv: its own package, an extra, a group, a git dependency and a private wheel."""
    for name in ("lib", "core", "other", "fast", "lint", "winonly"):
        index.add(name, "1.0", **(module("lib", "feature = 1", requires=["core"]) if name == "lib" else {}))
    commit(helper := make_source(tmp_path / "helper", "helper", "0.3", requires=["other"]))
    private = project.wheel("private", "2.0")
    make_source(
        project.folder,
        "ours",
        "0.1",
        requires=["lib==1.0", "helper", "private", "winonly; sys_platform == 'win32'"],
        code="import helper, private\nfrom lib import feature",
        more=f"""
        [project.optional-dependencies]
        gpu = ["fast"]
        [dependency-groups]
        dev = ["lint"]
        [tool.uv.sources]
        helper = {{ git = "{helper.as_uri()}", branch = "main" }}
        private = {{ path = "wheels/{private.name}" }}
        [[tool.uv.index]]
        url = "{index.url}/simple"
        default = true
        """,
    )
    shell(project, "uv lock")
    commit(project.folder)
    commit(make_source(helper, "helper", "0.4", code="raise ImportError('not the locked commit')"))
    for version in ("1.1", "1.2", "2.0"):
        index.add("core", version)
        index.add("other", version)
    index.add("lib", "1.1", **module("lib", "feature = 1", requires=["core"]))
    index.add("lib", "1.2", **module("lib", "feature = 1", requires=["core>=1.1"]))
    for version in ("2.0", "2.1"):
        index.add("lib", version, **module("lib", "", requires=["core>=1.2"]))
    return project


def test_a_move_on_a_uv_lock_holds_every_other_pin_and_its_command_makes_that_lock(repository):
    project, before = repository, files_of(repository.folder)
    answer = project.json("try", "lib==1.2", "--out", project.cache / "out")
    assert (answer["verdict"], answer["regressions"], answer["repair"]) == ("good", [], None)
    assert changes(answer) == {"core": ("1.0", "1.1"), "lib": ("1.0", "1.2")}
    assert {"imports", "usage"} <= set(answer["passed"]) and answer["overstepped"] == ["lib==1.0"]
    assert files_of(project.folder) == before
    base = Lock((project.cache / "out" / answer["locks"]["base"]).read_text())
    assert {name: pin.version for name, pin in base.pins.items()} == {
        **dict.fromkeys(("lib", "core", "other", "fast", "lint"), "1.0"),
        "helper": "0.3",
        "private": "2.0",
        "ours": "0.1",
    }
    assert base.pins["helper"].commit and base.pins["private"].hashes and str(project.folder) not in base.text

    shell(project, answer["command"])
    again = project.json("try", "--base", "main", "--out", project.cache / "out")
    assert (again["verdict"], changes(again)) == ("good", changes(answer))


def test_a_break_names_the_newest_release_that_works_and_the_culprit_that_bisect_finds(repository):
    answer = repository.json("try", "lib>=2", expect=1)
    assert changes(answer) == {"core": ("1.0", "1.2"), "lib": ("1.0", "2.1")}
    assert {(each["check"], each["part"]) for each in answer["regressions"]} == {
        ("imports", "ours"),
        ("usage", None),
    }
    assert culprits(answer) == [("lib", "1.2", "2.0")]
    assert answer["repair"] == {
        "pins": {"lib": "1.2", "core": "1.1"},
        "command": "uv add --frozen lib==1.2 && uv lock -P lib==1.2 -P core==1.1",
    }
    summary = repository.cache / "summary.md"
    said = repository.compat("try", "lib>=2", "--summary", summary, expect=1)
    lines = (said.stderr + said.stdout).splitlines()
    assert lines[0].startswith("broken: lib 1.0 → 2.1") and lines[-1].strip() == answer["repair"]["command"]
    assert len(lines) <= 12 and max(map(len, lines)) <= 100 and str(repository.cache) not in said.stdout
    assert answer["repair"]["command"] in summary.read_text()

    # bisect also takes locks with the project and its git and path dependencies.
    repository.write("old.lock", (repository.folder / "uv.lock").read_text())
    shell(repository, "uv add --frozen lib==2.1 && uv lock -P other")
    repository.write("compat.toml", 'checks = ["imports"]')
    answer = repository.json("bisect", "compat.toml", "--good", "old.lock", "--bad", "uv.lock")
    assert culprits(answer) == [("lib", "1.2", "2.0")]


def test_a_new_commit_of_a_git_dependency_is_a_culprit_like_any_release(repository):
    old = git(repository.folder.parent / "helper", "rev-parse", "--short=7", "HEAD^")
    shell(repository, "uv lock -P helper -P core")
    answer = repository.json("try", "--base", "HEAD", expect=1)
    ((name, last_good, first_bad),) = culprits(answer)
    assert (name, last_good, first_bad[:5]) == ("helper", f"0.3+g{old}", "0.4+g")
    assert "uv add --frozen 'helper @ git+file://" in answer["repair"]["command"]


def test_init_stands_on_the_lock_and_its_matrix_gives_rows_without_the_pins(repository):
    assert ".github/workflows/compat-try.yml" in repository.json("init")["written"]
    assert 'project = ".[dev,gpu]"' in (repository.folder / "compat.toml").read_text()
    repository.write("compat.toml", 'base = "uv.lock"\nproject = "."\n[axes]\nlib = ["1.1.0", "==2.0"]\n')
    rows = {row["axes"].get("lib"): row for row in repository.json("run")["rows"]}
    assert {lib: row["status"] for lib, row in rows.items()} == {
        None: "good",
        "1.1.0": "good",
        "2.0": "broken",
    }
    assert all(row["extra"] == [] and "core" not in (*row["versions"], row["id"]) for row in rows.values())
    pins = Lock((repository.out / rows["2.0"]["lock"]).read_text()).versions
    assert (pins["core"], pins["other"], "lint" in pins, "fast" in pins) == ("1.2", "1.0", True, False)
    assert "usage" in {result["check"] for result in rows["2.0"]["results"]}


@pytest.fixture
def frozen(project):
    """A requirements file, and a check of the user's own that counts its runs."""
    for version in ("1.0", "2.0", "3.0", "4.0"):
        project.wheel("lib", version, **module("lib", f"n = {version}"))
    project.wheel("app", "1.0", requires=["lib<4"])
    project.wheel("app", "0.1", requires=["lib"])
    project.write("requirements.txt", "app==1.0\nlib==1.0\n")
    return project


def test_a_pass_of_the_base_is_kept_until_a_file_that_it_read_changes(frozen):
    frozen.matrix("checks = []\n" + check(frozen, "works", "import lib, helper"))
    frozen.write("helper.py", "")
    first, second = frozen.json("try", "lib==2.0"), frozen.json("try", "lib==3.0")
    frozen.write("helper.py", "n = 1")
    assert (first["runs"], second["runs"], frozen.json("try", "lib==3.0")["runs"]) == (2, 1, 2)


def test_a_later_release_that_mends_the_fault_is_named_too(frozen):
    frozen.write("requirements.txt", "lib==1.0\n")
    frozen.matrix("checks = []\n" + check(frozen, "use", "import lib; assert lib.n not in (2, 3), 'no'"))
    answer = frozen.json("try", "lib==3.0", expect=1)
    assert (culprits(answer), answer["repair"]["command"]) == (
        [("lib", "1.0", "2.0")],
        "pip install lib==1.0",
    )
    assert answer["mended_later"]["pins"] == {"lib": "4.0"}


def test_a_move_that_cannot_resolve_is_broken_and_no_old_release_is_dug_up_for_it(frozen):
    frozen.matrix("")
    answer = frozen.json("try", "lib==4.0", expect=1)
    assert "app" in answer["reasons"][0] and answer["repair"]["pins"] == {"lib": "3.0"}
    assert changes(frozen.json("try", "lib")) == {"lib": ("1.0", "3.0")}
    assert "4.0" in frozen.json("try", "lib==9", expect=1)["reasons"][0]

    frozen.write("before.txt", "app==1.0\nlib==1.0\n")
    frozen.write("requirements.txt", "app==1.0\nlib==4.0\n")
    assert frozen.json("try", "--base", "before.txt", expect=1)["verdict"] == "broken"


def test_a_conflict_that_the_user_lives_with_moves_nothing(frozen):
    for version in ("1.0", "2.0"):
        frozen.wheel("tool", version)
    frozen.write("requirements.txt", "app==1.0\nlib==4.0\ntool==1.0\n")
    frozen.matrix("")
    assert changes(frozen.json("try", "tool")) == {"tool": ("1.0", "2.0")}


def test_a_freeze_of_ubuntus_own_python_is_tried_without_the_systems_packages(frozen):
    frozen.write("requirements.txt", "distro-info===1.1build1\nlib==1.0\napt==2.4.0+ubuntu1\nufw==0.36\n")
    frozen.matrix('checks = ["imports"]')
    answer = frozen.json("try", "lib==2.0")
    assert (changes(answer), answer["untested"]) == ({"lib": ("1.0", "2.0")}, ["ufw"])
    assert [note.split()[0] for note in answer["notes"]] == ["distro-info", "apt"]


def test_a_fault_of_the_machine_or_no_check_at_all_is_unknown(frozen):
    full = "import lib\nif lib.n > 1: raise OSError(28, 'No space left on device')"
    frozen.matrix("checks = []\n" + check(frozen, "use", full))
    assert frozen.json("try", "lib==2.0", expect=3)["regressions"] == []
    frozen.matrix("checks = []")
    assert frozen.json("try", "lib==2.0", expect=3)["verdict"] == "unknown"


def test_what_needs_a_gpu_or_a_toolchain_is_named_and_the_rest_is_judged(frozen):
    for version in ("1.0", "2.0"):
        frozen.wheel("kernels", version, **module("kernels", "raise RuntimeError('Found no NVIDIA driver')"))
    make_archive(frozen.folder / "wheels", "flash", "1.0", step="raise OSError('CUDA_HOME is not set')")
    frozen.write("requirements.txt", "lib==1.0\nkernels==1.0\nflash==1.0\n")
    frozen.matrix('checks = ["imports"]')
    answer = frozen.json("try", "lib==2.0")
    assert (answer["verdict"], answer["untested"]) == ("good", ["flash", "kernels"])
    assert "kernels could not be tested" in frozen.json("try", "kernels", expect=3)["reasons"][0]


def test_a_name_that_cannot_move_is_a_mistake_in_the_question_and_not_a_verdict(frozen):
    make_source(frozen.folder, "ours", "0.1")
    frozen.write("requirements.txt", f"app==1.0\nlib==1.0\n./wheels/{frozen.wheel('private', '1.0').name}\n")
    frozen.matrix("")
    for move, said in {
        "libb": 'Did you mean "lib"',
        "ours": "your own",
        "private": "not from an index",
    }.items():
        assert said in frozen.compat("try", move, expect=2).stderr


@pytest.fixture
def workspace(project, index):
    """A member pins lib under a marker, the root limits other, and the two extras exclude each other."""
    for name, version in (("core", "1.0"), ("other", "1.0"), ("fast", "1.0"), ("fast", "2.0")):
        index.add(name, version)
    index.add("lib", "1.0", requires=["core"])
    make_source(project.folder / "member", "member", "0.1", requires=["lib==1.0; sys_platform == 'linux'"])
    project.write("train.py", "import core, lib")
    project.write(
        "pyproject.toml",
        f"""
        [project]
        name = "root"
        version = "0"
        requires-python = ">=3.11"
        dependencies = ["member", "other"]
        optional-dependencies = {{ cpu = ["fast==1.0"], gpu = ["fast==2.0"] }}
        [tool.uv]
        conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]
        constraint-dependencies = ["other<2"]
        workspace = {{ members = ["member"] }}
        sources = {{ member = {{ workspace = true }} }}
        index = [{{ url = "{index.url}/simple", default = true }}]
        """,
    )
    shell(project, "uv lock")
    commit(project.folder)
    index.add("lib", "1.1", requires=["core"])
    index.add("lib", "2.0")
    index.add("other", "2.0")
    index.add("fast", "3.0")
    return project


def test_a_constraint_of_uv_is_named_and_a_pin_in_a_workspace_member_is_changed_there(workspace):
    assert workspace.json("try", "other")["overstepped"] == ["other<2"]
    answer = workspace.json("try", "lib==1.1")
    assert answer["overstepped"] == ["lib==1.0"]
    shell(workspace, answer["command"])
    assert changes(workspace.json("try", "--base", "HEAD")) == {"lib": ("1.0", "1.1")}
    assert "lib" not in (workspace.folder / "pyproject.toml").read_text()


def test_the_repair_asks_for_a_package_that_the_move_takes_away(workspace):
    answer = workspace.json("try", "lib==2.0", expect=1)
    assert culprits(answer) == [("core", "1.0", None)]
    shell(workspace, answer["repair"]["command"])
    assert changes(workspace.json("try", "--base", "HEAD")) == {"lib": ("1.0", "2.0")}


def test_a_change_only_in_an_extra_that_is_left_out_is_unknown(workspace):
    shell(workspace, "uv add --frozen --optional gpu fast==3.0 && uv lock")
    answer = workspace.json("try", "--base", "HEAD", expect=3)
    assert (answer["changes"], answer["untested"]) == ([], ["fast"])
    workspace.write("compat.toml", 'base = "uv.lock"\nproject = ".[gpu]"')
    assert changes(workspace.json("try", "--base", "HEAD")) == {"fast": ("2.0", "3.0")}


def test_a_lock_that_is_behind_pyproject_is_said_to_be_so(workspace):
    assert workspace.json("try", "--base", "HEAD")["warnings"] == []
    shell(workspace, "uv add --frozen --package member lib==1.1 && uv add --frozen tool")
    said = "uv.lock is out of date: pyproject.toml asks for tool"
    (reason,) = workspace.json("try", "--base", "HEAD", expect=3)["reasons"]
    assert reason.startswith(said) and "lib==1.1" in reason
    assert workspace.json("try", "lib==1.1")["warnings"] == [reason]


def test_the_newest_release_is_not_called_good_for_a_file_that_does_not_pin_it(frozen):
    frozen.write("requirements.txt", "lib>=1\n")
    frozen.matrix("")
    assert "does not pin lib" in frozen.json("try", "lib", expect=3)["reasons"][0]


def test_the_login_in_a_requirements_file_serves_the_main_index_and_is_stored_nowhere(project, index):
    for version in ("1.0", "2.0"):
        index.add("lib", version)
    project.matrix("", sources=f'[sources]\nindex = "{index.url}/simple"')
    index.login = "someone:hunter2"
    project.write("requirements.txt", f"--index-url {index.url}/simple\nlib==1.0\n")
    said = project.compat("try", "lib", "--verbose", "--summary", project.cache / "summary.md")
    assert "hunter2" not in said.stdout + said.stderr
    assert not any(b"hunter2" in data for data in files_of(project.cache).values())


def test_in_a_subfolder_try_points_to_the_lock_and_init_to_the_top_of_the_repository(frozen):
    commit(frozen.folder)
    frozen.folder = frozen.write("ml/train.py", "").parent
    assert "../requirements.txt" in frozen.compat("try", "lib", expect=2).stderr
    frozen.write("requirements.txt", "lib==1.0\n")
    assert "in ..: compat init --from ml/requirements.txt" in frozen.compat("init").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "give a move"),
        (("lib", "--base", "main"), "give a move"),
        (("lib=>2",), "is not a move"),
        (("--base", "nowhere"), "no commit"),
        (("lib", "--from", "absent.txt"), "absent.txt"),
    ],
)
def test_a_question_that_cannot_be_read_is_refused(frozen, arguments, said):
    assert said in frozen.compat("try", *arguments, expect=2).stderr


@pytest.fixture
def renaming(project):
    """lib 2.0 renames `old` to `new`."""
    for version, name in {"1.0": "old", "1.1": "old", "2.0": "new"}.items():
        project.wheel("lib", version, **module("lib", f"{name} = 1"))
    project.write("requirements.txt", "lib==1.0\n")
    project.matrix("")
    return project


def test_code_that_usage_cannot_vouch_for_is_unknown(renaming):
    renaming.write("a.py", "import lib\ntry:\n    lib.old\nexcept Exception:\n    print('failed')\n")
    renaming.write("b.py", "print 1")
    answer = renaming.json("try", "lib==2.0", expect=3)
    assert answer["reasons"][-1].startswith("b.py") and not answer["regressions"]


def test_no_older_release_is_offered_to_code_that_was_changed_for_the_newer(renaming):
    renaming.write("before.txt", "lib==1.0\n")
    renaming.write("requirements.txt", "lib==2.0\n")
    renaming.write("a.py", "from lib import old, new, neww")
    answer = renaming.json("try", "--base", "before.txt", expect=1)
    typo, no_way_back = answer["warnings"]
    assert answer["repair"] is None and "imports neww" in typo and "imports new," in no_way_back


def test_a_package_that_imports_on_neither_side_is_not_called_safe(project):
    for version in ("1.0", "2.0"):
        project.wheel("lib", version, **module("lib", "raise OSError('no libfoo')"))
    project.write("requirements.txt", "lib==1.0\n")
    project.matrix("")
    assert "nothing here exercised lib" in project.compat("try", "lib==2.0", expect=3).stdout.splitlines()[0]


def test_a_file_that_the_command_leaves_alone_is_named(renaming):
    renaming.write("a.py", "import lib")
    assert "does not change requirements.txt" in renaming.compat("try", "lib==1.1").stdout
    renaming.write("requirements.in", "lib==1.0  # held\n")
    renaming.write(
        "requirements.txt",
        "# This file was autogenerated by uv via the following command:\n"
        "#    uv pip compile requirements.in -o requirements.txt\nlib==1.0\n",
    )
    assert "requirements.in:1 forbids this move" in renaming.compat("try", "lib==1.1").stdout


def test_a_pin_without_its_operator_is_refused(renaming):
    renaming.write("requirements.txt", "six==1.0\nlib 1.0\nidna==3.6\n")
    assert "'lib 1.0' is not a requirement" in renaming.compat("try", "lib==2.0", expect=2).stderr

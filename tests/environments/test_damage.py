"""Whatever happens to the cache, a stack gets the result that its wheels deserve."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

from compat.environments import integrity, programs
from compat.environments.wheel_checks import WheelChecks
from tests.support import toys
from tests.support.wheels import make_wheel

FILES = {"alpha/__init__.py": "from . import core\n", "alpha/core.py": "VALUE = 1\n"}
USE = """
import importlib.util, alpha
assert alpha.core.VALUE == 1 and not importlib.util.find_spec("alpha.stray")
"""


def edit(path):
    path.write_bytes(path.read_bytes().replace(b"= 1", b"= 2"))


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def add_beside(path):
    path.with_name("stray.py").touch()


VENV, ARCHIVE = "compat-envs/*/lib/*/*/", "compat-uv/archive-v*/*/"
# A pattern in the cache, and what happens to each match.
IN_PLACE = [
    *((VENV + "alpha/core.py", harm) for harm in (os.unlink, halve, edit, add_beside)),
    ("compat-bytecode/*/*/core.*.pyc", halve),
    ("compat-bytecode", shutil.rmtree),
    ("compat-manifests/*", lambda path: path.write_text("[]")),
    ("compat-envs/*/compat-ready.json", lambda path: path.write_text("{}")),
    ("compat-envs/*/pyvenv.cfg", os.unlink),
    ("compat-programs/*/compat_harness/supervisor.py", halve),
    ("compat-programs/*/sitecustomize.py", lambda path: path.with_name("alpha.py").touch()),
]
BEFORE_A_BUILD = [
    *((ARCHIVE + "alpha/core.py", harm) for harm in (os.unlink, halve, edit, add_beside)),
    (ARCHIVE + "*.dist-info/RECORD", os.unlink),
    (ARCHIVE + "*.dist-info/METADATA", os.unlink),
    (ARCHIVE + "*.dist-info", shutil.rmtree),
    (ARCHIVE, shutil.rmtree),
    ("compat-uv/wheels-v*/**/*-any.[rh][et][vt]*", halve),
]


def _alpha(project, index=None):
    project.wheel("alpha", "1.0.0", files=FILES)
    toys.matrix(project, toys.check(project, "use", USE), alpha=["1.0.0"])
    if index:
        index.add("alpha", "1.0.0", files=FILES)
        text = (project.folder / "compat.toml").read_text().partition("[sources]")[0]
        project.matrix(text, f'[sources]\nindex = "{index.url}/simple"\n')


def _harm(cache, pattern, harm):
    paths = list(cache.glob(pattern))
    assert paths, pattern
    for path in paths:
        harm(path)


def test_damage_between_runs_is_mended(project):
    _alpha(project)
    project.compat("run")
    for pattern, harm in IN_PLACE:
        _harm(project.cache, pattern, harm)
        assert project.compat("run", "--no-reuse", expect=None).returncode == 0, (pattern, harm)


@pytest.mark.parametrize("source", ["find-links", "index, and the user's own uv cache"])
def test_a_damaged_wheel_in_uvs_cache_is_unpacked_again(project, index, source):
    _alpha(project, None if source == "find-links" else index)
    cache = project.cache if source == "find-links" else project.folder.parent
    if source != "find-links":
        project.variables["UV_CACHE_DIR"] = str(cache / "compat-uv")
    project.compat("run")
    for pattern, harm in BEFORE_A_BUILD:
        _harm(cache, pattern, harm)
        shutil.rmtree(project.cache / "compat-envs")
        result = project.compat("run", "--no-reuse", expect=None)
        assert result.returncode == 0, (pattern, harm, result.stdout)


def test_local_wheels_install_again_after_an_eviction(project):
    _alpha(project)
    for limit in ("1", "1", "40GB"):
        project.compat("run", "--no-reuse", env={"COMPAT_CACHE_LIMIT": limit})
    assert project.statuses("alpha") == {"1.0.0": "good"}


def test_an_eviction_frees_the_disk(project, index):
    for version in ("1.0.0", "2.0.0"):
        index.add("alpha", version, files={"alpha/__init__.py": "", "alpha/big.so": f"# {version}" * 100_000})
    for version in ("1.0.0", "2.0.0"):
        project.matrix(f'[axes]\nalpha = ["{version}"]\n', f'[sources]\nindex = "{index.url}/simple"\n')
        project.compat("run", env={"COMPAT_CACHE_LIMIT": "1"})
    large = (
        path
        for path in Path(project.variables["COMPAT_CACHE"]).rglob("*")
        if path.is_file() and path.stat().st_size == 700_000
    )
    assert "# 1.0.0" not in {path.read_text()[:7] for path in large}


@pytest.mark.parametrize(
    "patch",
    [
        "open(alpha.__file__, 'a').write('y = 1')",
        "os.system(f'echo y = 1 >> {alpha.__file__}')",
        "import marshal; file = open(alpha.__cached__, 'r+b'); file.seek(16);"
        "file.write(marshal.dumps(compile('y = 1', 'x', 'exec'))); file.close()",
    ],
    ids=["python", "shell", "bytecode"],
)
def test_a_checks_edit_of_an_installed_file_reaches_no_other_stack(project, patch):
    toys.matrix(
        project, toys.check(project, "patch", f"import alpha; {patch}"), alpha=["1.0.0"], beta=["1.0.0"]
    )
    project.compat("run", "--out", "other")
    use = toys.check(project, "use", "from alpha import y")
    toys.matrix(project, use, alpha=["1.0.0"], beta=["1.0.0", "2.0.0"])
    project.compat("run", "--no-reuse")
    assert set(project.statuses("beta").values()) == {"broken"}


def test_a_write_from_python_never_touches_the_shared_file(project):
    code = """
        import alpha, glob
        open(alpha.__file__, "a").write("y = 1")
        (shared,) = glob.glob(os.environ["COMPAT_CACHE"] + "/compat-uv/archive-v*/*/alpha/__init__.py")
        assert "y = 1" in open(alpha.__file__).read() and "y = 1" not in open(shared).read()
    """
    toys.matrix(project, toys.check(project, "patch", code), alpha=["1.0.0"])
    project.compat("run", "--no-reuse")


def test_a_file_that_is_purged_during_a_job_costs_only_a_second_attempt(project):
    purge = """
        import glob
        if not attempt("purge"):
            for path in {*map(os.path.realpath, glob.glob(f"{sys.prefix}/../../**/alpha/core.py", recursive=True))}:
                os.unlink(path)
        import alpha
    """
    project.wheel("alpha", "1.0.0", files=FILES)
    toys.matrix(project, toys.check(project, "purge", purge), alpha=["1.0.0"])
    assert "alpha/core.py is missing" in project.compat("run").stderr
    assert project.statuses("alpha") == {"1.0.0": "good"}


def test_checks_that_run_beside_an_edit_do_not_pass_by_it(project):
    patch = "import alpha; os.system(f'echo y = 1 >> {alpha.__file__}'); attempt('patched'); time.sleep(1)"
    use = """
        deadline = time.time() + 5
        while not os.path.exists("patched.count") and time.time() < deadline:
            time.sleep(0.02)
        from alpha import y
    """
    checks = toys.check(project, "patch", patch), toys.check(project, "use", use)
    toys.matrix(project, *checks, alpha=["1.0.0"], beta=["1.0.0", "2.0.0"])
    project.compat("run", "--jobs", "4", "--no-reuse")
    outcomes = {(result["check"], result["outcome"]) for row in project.rows() for result in row["results"]}
    assert outcomes == {("patch", "pass"), ("use", "fail")}


def test_a_fetched_folder_installs_again_after_an_eviction(project):
    _alpha(project)
    project.compat("fetch", "--to", "fetched")
    for _ in range(2):
        project.compat("run", "--offline", "fetched", "--no-reuse", env={"COMPAT_CACHE_LIMIT": "1"})


def test_stray_files_beside_the_checks_do_no_harm(tmp_path, monkeypatch):
    package = tmp_path / "compat"
    for name in ("checks", "harness"):
        shutil.copytree(programs._PACKAGE / name, package / name)
    clean = programs._programs()
    (package / "checks" / ".spec.py.swp").write_text("x")
    (package / "checks" / "gone.py").symlink_to("nowhere")
    os.mkfifo(package / "checks" / "pipe")
    monkeypatch.setattr(programs, "_PACKAGE", package)
    assert programs._programs.__wrapped__() == clean


def test_the_metadata_of_a_vendored_package_is_no_damage(project):
    vendored = {f"toy/_vendor/other-1.dist-info/{name}": "x" for name in ("INSTALLER", "RECORD")}
    project.wheel("toy", "1.0.0", files={"toy/__init__.py": "", **vendored})
    check = toys.check(project, "uses", "import toy, bystander")
    toys.matrix(project, check, toy=["1.0.0"], bystander=["1.0.0", "2.0.0", "3.0.0"])
    assert "again" not in project.compat("run").stderr


def test_a_wheel_that_was_published_at_odds_with_its_record_is_downloaded_again_only_once(project, index):
    wheel = index.add("alpha", "1.0.0", files=FILES)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("alpha/unlisted.py", "")
    index.add("beta", "1.0.0", files={"beta/__init__.py": "", "alpha/core.py": "VALUE = 1  # its own\n"})
    check = toys.check(project, "use", "import alpha.unlisted")
    sources = f'[sources]\nindex = "{index.url}/simple"\n'
    project.matrix(f'checks = []\n[axes]\nalpha = ["1.0.0"]\nbeta = ["1.0.0", "none"]\n{check}', sources)
    project.compat("run")
    shutil.rmtree(project.cache / "compat-envs")
    index.requests.clear()
    assert "again" not in project.compat("run", "--no-reuse").stderr
    assert set(project.statuses("beta").values()) == {"good"}
    assert not [path for _, path in index.requests if path.startswith("files/")]


@pytest.mark.parametrize("name", ["alpha/core.py", "*.dist-info/METADATA", "*.dist-info/entry_points.txt"])
def test_a_file_that_leaves_uvs_cache_between_two_builds_of_a_run_is_found(tmp_path, name):
    wheel = make_wheel(tmp_path, "alpha", "1.0.0", files=FILES, entry_points="[console_scripts]\n")
    shutil.unpack_archive(wheel, tmp_path / "unpacking", "zip")
    (tmp_path / "archive-v0").mkdir()
    archive = (tmp_path / "unpacking").rename(tmp_path / "archive-v0" / "id")
    checks = WheelChecks(tmp_path, tmp_path)

    def is_found_damaged(venv):
        site = shutil.copytree(archive, venv / "lib" / "python3" / "site-packages", copy_function=os.link)
        files, damaged = checks.inspect(venv, {"alpha": site / "alpha-1.0.0.dist-info"}, renewed=())
        return damaged or integrity.changes_since_snapshot(venv, integrity.write_snapshot(venv, files))

    assert not is_found_damaged(tmp_path / "first") and not is_found_damaged(tmp_path / "second")
    _harm(archive, name, os.unlink)
    assert is_found_damaged(tmp_path / "third")

"""Stacks with packages that no index has, and those that must be built."""

import shutil
import subprocess

from compat.locking.lockfile import Lock
from compat.locking.source_builds import SourceBuilder
from tests.locking.bench import served
from tests.support.index import Index
from tests.support.sources import commit, git, make_archive, make_source, shell
from tests.support.toys import check


def locks(project):
    return [Lock(path.read_text()) for path in project.out.glob("locks/*")]


def test_pre_compatible_and_extras_on_axes(project):
    for version in ("1.0.0", "2.0.0rc1"):
        project.wheel("core", version, requires=["plug ; extra == 'more'"], metadata="Provides-Extra: more")
    project.wheel("plug", "1.0")
    project.wheel("serve", "1.0", requires=["core==1.0.0"])
    project.wheel("serve", "2.0", requires=["core>1.0.0"])
    project.matrix('[axes]\n"core[more]" = ["latest", "pre"]\nserve = ["compatible"]\n')
    found = {(s["versions"]["core"], s["versions"]["serve"]) for s in project.json("lock")["stacks"]}
    assert found == {("1.0.0", "1.0"), ("2.0.0rc1", "2.0")}
    assert all("plug" in lock.pins for lock in locks(project))


def test_git_and_url_packages_are_locked_by_commit_and_hash_without_their_credentials(project, tmp_path):
    head = commit(source := make_source(tmp_path / "source", "lib", "1.0", requires=["core"]))
    git(tmp_path, "clone", "-q", "--bare", source, "served/lib.git")
    git(tmp_path / "served/lib.git", "update-server-info")
    project.wheel("core", "1.0")
    project.wheel("far", "1.0").rename(tmp_path / "served/far-1.0-py3-none-any.whl")
    with served(tmp_path / "served") as url:
        private = url.replace("//", "//me:hunter2secret@")
        project.matrix(
            f'extra = ["far @ {private}/far-1.0-py3-none-any.whl"]\n[axes]\nlib = ["git+{private}/lib.git@main"]\n'
        )
        project.write("plan.json", project.compat("plan", "--json").stdout)
        (row,) = project.json("run", "--plan", "plan.json")["rows"]
    assert (row["status"], row["versions"]["lib"]) == ("good", f"1.0+g{head[:7]}")
    (lock,) = locks(project)
    assert lock.pins["lib"].source == f"git+{url}/lib.git@{head}" and lock.pins["far"].hashes
    assert (
        subprocess.run(
            ["grep", "-rl", "hunter2", project.out, project.cache, project.folder / "plan.json"]
        ).returncode
        == 1
    )


def test_the_project_is_installed_from_the_working_tree_and_only_its_code_changes_the_lock(project):
    project.wheel("fast", "1.0")
    make_source(project.folder, "ours", "0.1", more='[project.optional-dependencies]\ngpu = ["fast"]')
    project.matrix('project = ".[gpu]"\nchecks = ["imports"]')
    (first,) = project.json("run")["rows"]
    project.write("notes.txt", "not installed")
    assert project.json("run")["rows"][0]["lock"] == first["lock"]
    assert (
        locks(project)[0].pins.keys() == {"ours", "fast"}
        and not (project.folder / "left-by-the-build").exists()
    )
    project.write("src/ours/__init__.py", "import absent")
    assert [row["status"] for row in project.json("run", expect=1)["rows"]] == ["broken"]
    project.matrix('project = ".[gpus]"')
    assert 'Did you mean "gpu"' in project.compat("run", expect=2).stderr


def test_a_fetched_base_and_project_run_without_their_files(project):
    project.wheel("lib", "1.0")
    project.wheel("lib", "2.0.0")
    make_source(project.folder, "ours", "0.1", requires=["lib"], code="import lib")
    project.write("requirements.txt", "-e .\nlib==1.0")
    project.matrix('base = "requirements.txt"\n[axes]\nlib = "2.0.0"')
    project.compat("fetch", "--to", "../fetched")
    for folder in (project.cache, project.folder):
        shutil.rmtree(folder)
    project.folder.mkdir()
    assert [row["status"] for row in project.json("run", "--offline", "../fetched")["rows"]] == ["good"] * 2


def test_a_source_package_that_imports_torch_is_built_once_for_each_torch(project, tmp_path):
    for name in ("torch", "other"):
        for version in ("1.0.0", "2.0.0"):
            project.wheel(name, version)
    step = (
        f"import torch\nopen({str(tmp_path / 'builds')!r}, 'a').write(torch.__version__ + ' ')\n"
        "files['flash/built.py'] = f'torch = {torch.__version__!r}'"
    )
    make_archive(project.folder / "wheels", "flash", "1.0.0", requires=["torch"], step=step)
    same = check(project, "same", "import torch, flash.built; assert flash.built.torch == torch.__version__")
    project.matrix(f'checks = []\n[axes]\nflash = "1.0.0"\ntorch = ">=1"\nother = ">=1"\n{same}')
    assert [row["status"] for row in project.json("run")["rows"]] == ["good"] * 4
    # Python would take one build's bytecode for the other's, if the two were unpacked within a second.
    built = {
        (path.read_text(), (path.parent / "__pycache__").resolve())
        for path in tmp_path.rglob("site-packages/flash/built.py")
    }
    assert len(built) == len({bytecode for _, bytecode in built}) == 2
    assert sorted((tmp_path / "builds").read_text().split()) == ["1.0.0", "2.0.0"]


def test_a_failed_build_shows_its_error_and_is_the_machines_only_for_want_of_a_toolchain(project):
    noise = "print('warning: nvcc was not found'); "
    make_archive(
        project.folder / "wheels", "ext", "1.0.0", step=noise + "raise ValueError('needs the old API')"
    )
    make_archive(
        project.folder / "wheels", "ext", "2.0.0", step="import subprocess; subprocess.run(['/no/nvcc'])"
    )
    project.matrix('[axes]\next = ["1.0.0", "2.0.0"]')
    rows = {row["versions"]["ext"]: row for row in project.json("run", expect=3)["rows"]}
    assert rows["1.0.0"]["status"] == "broken" and "ValueError: needs the old API" in rows["1.0.0"]["reason"]
    assert rows["2.0.0"]["status"] == "untested" and "nvcc" in rows["2.0.0"]["reason"]


def test_a_private_index_of_the_lock_is_asked_with_its_login_and_a_public_namesake_is_not(
    project, index, tmp_path
):
    private = Index(tmp_path / "private")
    private.add("inhouse", "1.0", requires=["lib"])
    address, private.login = private.url, "me:hunter2secret"
    index.add("inhouse", "1.0", files={"inhouse.py": "raise ImportError"})
    index.add("lib", "1.0")
    project.variables |= {"UV_INDEX_OURS_USERNAME": "me", "UV_INDEX_OURS_PASSWORD": "hunter2secret"}
    project.write(
        "pyproject.toml",
        f"""
        project = {{ name = "scripts", version = "0", requires-python = ">=3.11", dependencies = ["inhouse"] }}
        [tool.uv]
        sources.inhouse.index = "ours"
        index = [{{ name = "ours", url = "{address}/simple", explicit = true }},
                 {{ url = "{index.url}/simple", default = true }}]
        """,
    )
    try:
        shell(project, "uv lock && uv export --no-header -o requirements.txt")
        project.write("compat.toml", 'base = "uv.lock"')
        assert [row["status"] for row in project.json("run")["rows"]] == ["good"]
    finally:
        private.stop()
    assert "hunter2" not in project.published_text()
    project.write("compat.toml", 'base = "requirements.txt"')
    assert "none of the hashes" in project.compat("run", expect=2).stderr


def test_the_bases_build_of_torch_is_kept_and_what_torch_brought_goes_with_it(project, index):
    for version, cuda in (("2.6.0", "cu12"), ("2.9.0", "cu13")):
        index.add(f"nvidia-cublas-{cuda}", "1.0")
        index.add("torch", version, requires=[f"nvidia-cublas-{cuda}==1.0"])
    index.add("torch", "2.6.0+cu126", build="cu126", requires=["nvidia-cublas-cu12==1.0"])
    index.add("nvidia-ml-py", "1.0")
    project.write(
        "freeze.txt",
        "torch==2.6.0+cu126\nnvidia-cublas-cu12==1.0\nnvidia-ml-py==1.0\ncertifi==1.0\nidna==1.0\nfilelock==1.0",
    )
    for name in ("certifi", "idna", "filelock"):
        index.add(name, "1.0")
    sources = f'[sources]\nindex = "{index.url}/simple"\ntorch-index = "{index.url}/whl"'
    project.matrix('base = "freeze.txt"\n[axes]\ntorch = "2.9.0"\n', sources)
    project.compat("lock")
    found = {
        lock.versions["torch"]: {name for name in lock.pins if "nvidia" in name} for lock in locks(project)
    }
    assert found == {
        "2.6.0+cu126": {"nvidia-cublas-cu12", "nvidia-ml-py"},
        "2.9.0": {"nvidia-cublas-cu13", "nvidia-ml-py"},
    }


def test_a_wheel_that_the_cache_drops_during_a_run_is_built_again(tmp_path):
    def build(scratch):
        (scratch / "ext-1.0-py3-none-any.whl").touch()

    builder = SourceBuilder(index=None, uv=None)
    builder._kept(tmp_path / "python3.12", build).unlink()
    assert builder._kept(tmp_path / "python3.12", build).exists()

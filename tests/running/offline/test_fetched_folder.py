import io
import json
import shutil
import tarfile

import pytest

MATRIX = """
as-of = 2025-06-01
[axes]
app = ["1.0.0"]
lib = [">=1", "9.0.0"]
[[check]]
name = "ours"
command = ["python", "use.py"]
inputs = ["use.py", "data/"]
"""


@pytest.fixture
def fetched(project, index):
    index.login = "someone:planted-password"
    index.add("app", "1.0.0", files={"app/__init__.py": "from lib import old"}, requires=["lib"])
    index.add("lib", "1.0.0", files={"lib/__init__.py": "old = 1"})
    index.add("lib", "2.0.0", files={"lib/__init__.py": "new = 1"})
    project.write("use.py", "import app, helper; assert open('data/x.txt').read() == 'x'")
    project.write("helper.py", "")
    project.write("data/x.txt", "x")
    project.matrix(MATRIX, f'[sources]\nindex = "{index.url}/simple"\n')
    project.compat("fetch", "compat.toml", "--to", "fetched")
    return project.folder / "fetched"


def test_a_moved_folder_runs_with_empty_caches_and_no_index(project, index, fetched, tmp_path):
    moved = shutil.move(fetched, tmp_path / "elsewhere")
    for gone in (project.cache, project.folder / "data"):
        shutil.rmtree(gone)
    index.requests.clear()
    project.compat("run", "--offline", moved)
    assert project.statuses("lib") == {"1.0.0": "good", "2.0.0": "broken", "9.0.0": "unresolvable"}
    assert index.requests == []


def test_the_locks_are_those_of_a_run_with_the_network(project, fetched):
    project.compat("run", "compat.toml", "--offline", fetched)
    assert project.json("run")["ran"] == 0


def test_each_wheel_is_there_once_and_no_credential_is(fetched):
    assert sorted(path.name.split("-py")[0] for path in fetched.rglob("*.whl")) == [
        "app-1.0.0",
        "lib-1.0.0",
        "lib-2.0.0",
    ]
    assert not any(b"planted" in path.read_bytes() for path in fetched.rglob("*") if path.is_file())


def test_missing_and_altered_files_are_named_before_anything_runs_and_fetching_mends_them(project, fetched):
    next(fetched.glob("wheels/app-*")).unlink()
    next(fetched.glob("wheels/lib-2*")).write_bytes(b"damaged")
    said = project.compat("run", "--offline", "fetched", expect=2).stderr
    assert "app-1.0.0-py3-none-any.whl is missing" in said
    assert "lib-2.0.0-py3-none-any.whl is altered" in said
    assert not project.out.exists()
    project.compat("fetch", "--to", "fetched")
    project.compat("run", "--offline", "fetched", "--only", "lib==1.0.0")
    assert project.statuses("lib") == {"1.0.0": "good"}


def test_a_matrix_whose_stacks_have_changed_is_refused(project, fetched):
    project.matrix(MATRIX.replace('"9.0.0"', '"8.0.0"'), "")
    assert "axes has changed" in project.compat("run", "compat.toml", "--offline", fetched, expect=2).stderr


def test_a_folder_that_was_not_fetched_is_refused(project):
    assert "compat fetch" in project.compat("run", "--offline", "wheels", expect=2).stderr


def test_a_source_archive_is_built_while_there_is_a_network(project):
    wheel = project.wheel("plain", "1.0.0")
    backend = (
        "import shutil\n"
        "def build_wheel(folder, *_, **__):\n"
        f"    shutil.copy({wheel.name!r}, folder)\n"
        f"    return {wheel.name!r}\n"
    )
    files = {
        "pyproject.toml": b'[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": backend.encode(),
        wheel.name: wheel.read_bytes(),
    }
    wheel.unlink()
    with tarfile.open(wheel.with_name("plain-1.0.0.tar.gz"), "w:gz") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(f"plain-1.0.0/{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    project.matrix('[axes]\nplain = ["1.0.0"]\n')
    project.compat("fetch", "--to", "fetched")
    shutil.rmtree(project.cache)
    shutil.rmtree(project.folder / "wheels")
    project.compat("run", "--offline", "fetched")
    assert project.statuses("plain") == {"1.0.0": "good"}


def test_a_workload_folder_travels_and_keeps_its_name(project):
    project.wheel("app", "1.0.0")
    project.write("my-model/config.json", "{}")
    project.write("my-model/pytorch_model.bin", "weights")
    project.write("my-tasks/one.yaml", "task: one\ndataset_path: json\n")
    project.matrix('[axes]\napp = ["1.0.0"]\n[workload]\nmodel = "my-model"\ntasks = ["my-tasks"]\n')
    (online,) = project.json("run")["rows"]
    project.compat("fetch", "--to", "fetched")
    for gone in ("my-model", "my-tasks"):
        shutil.rmtree(project.folder / gone)
    (offline,) = project.json("run", "--offline", "fetched", "--out", "second")["rows"]
    assert offline["suite"] == online["suite"]
    assert (
        "workload/model/my-model/config.json"
        in json.loads((project.folder / "fetched/contents.json").read_text())["files"]
    )


def test_tasks_that_need_the_hub_cannot_be_fetched(project):
    project.wheel("app", "1.0.0")
    project.matrix('[axes]\napp = ["1.0.0"]\n[workload]\ntasks = ["hellaswag"]\n')
    assert "from the hub" in project.compat("fetch", "--to", "fetched", expect=2).stderr

import os
import shutil
import subprocess
import sys

import pytest

from compat.checks.common import tiny_llama, workload
from compat.errors import InputError, MachineError
from compat.running.workload import prepare
from tests.support.hub import serving_hub


def ready(base, model=None, tasks=(), steps=None, **options):
    return prepare(model, tasks, steps, base=base, store=base / "store", **options)


def write_task(folder, dataset="json"):
    folder.mkdir(parents=True)
    (folder / "mine.yaml").write_text(
        f"task: mine\ngroup: ours\ndataset_path: {dataset}\nprocess: !function a.b\n"
    )


def test_the_default_touches_no_file(tmp_path):
    default = ready(tmp_path)
    assert (default.name, default.folders, default.needs_network) == ("tiny-llama", (), False)
    assert not list(tmp_path.iterdir())


def test_the_checks_read_what_the_host_writes(tmp_path, monkeypatch):
    model = tiny_llama.write(tmp_path / "model")
    write_task(tmp_path / "tasks")
    prepared = ready(tmp_path, "model", ["tasks/", "piqa"], 5)
    monkeypatch.setenv("COMPAT_WORKLOAD", prepared.to_json())
    assert workload.read() == workload.GivenWorkload(model, ("piqa",), (tmp_path / "tasks",), 5)
    assert prepared.name == "model, tasks, piqa, 5 steps"
    assert prepared.folders == (model, tmp_path / "tasks")


def test_the_digest_follows_content_and_not_place(tmp_path):
    tiny_llama.write(tmp_path / "a" / "model")
    write_task(tmp_path / "a" / "tasks")
    shutil.copytree(tmp_path / "a", tmp_path / "b")

    def digest(place, steps=None):
        return ready(tmp_path / place, "model", ["tasks"], steps).digest

    seen = [digest("a")]
    assert digest("b") == seen[0]
    seen.append(digest("b", steps=3))
    for file in ("model/config.json", "tasks/mine.yaml"):
        with (tmp_path / "b" / file).open("a") as changed:
            changed.write("\n")
        seen.append(digest("b"))
    assert len(set(seen)) == 4


def test_a_folder_of_links_brings_their_targets(tmp_path):
    blobs = tiny_llama.write(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for file in blobs.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert ready(tmp_path, "snapshot").folders == (tmp_path / "snapshot", blobs)


@pytest.mark.parametrize(
    ("dataset", "names", "network"),
    [
        ("json", [], False),
        ("json", ["mine", "ours"], False),
        ("json", ["piqa"], True),
        ("org/data", [], True),
    ],
)
def test_only_data_on_the_hub_needs_the_network(tmp_path, dataset, names, network):
    write_task(tmp_path / "tasks", dataset)
    assert ready(tmp_path, tasks=["tasks", *names]).needs_network is network


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "./gone"}, "no folder './gone'"),
        ({"model": "empty/gone"}, "no folder 'empty/gone'"),
        ({"model": "empty"}, "lacks config.json"),
        ({"model": "cut"}, "not a readable safetensors"),
        ({"tasks": ["gone/"]}, "not a folder with task files"),
        ({"tasks": ["empty/"]}, "not a folder with task files"),
        ({"steps": 1}, "2 or more"),
    ],
)
def test_bad_input_is_named(tmp_path, options, message):
    (tmp_path / "empty").mkdir()
    os.truncate(tiny_llama.write(tmp_path / "cut") / "model.safetensors", 50)
    with pytest.raises(InputError, match=message):
        ready(tmp_path, **options)


def test_offline_never_asks_the_hub(tmp_path):
    with pytest.raises(MachineError, match="has not been downloaded"):
        ready(tmp_path, "org/model", offline=True)


@pytest.fixture
def hub(tmp_path):
    files = {file.name: file.read_bytes() for file in tiny_llama.write(tmp_path / "served").iterdir()}
    with serving_hub(
        {"org/model": files | {"pytorch_model.bin": b"twice", "onnx/model.json": b"other"}}
    ) as server:
        yield server


def test_a_hub_model_is_downloaded_once_and_only_what_is_needed(tmp_path, hub):
    def ask(name):  # the hub's client reads its address once, on import
        code = (
            "import sys, pathlib; from compat.running.workload import prepare; here = pathlib.Path();"
            "prepare(sys.argv[1], [], None, base=here, store=here / 'store')"
        )
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HOME": str(tmp_path)}
        command = [sys.executable, "-c", code, name]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert ask("org/model").returncode == 0
    assert "InputError" in ask("org/gone").stderr
    hub.shutdown()
    hub.server_close()
    assert "MachineError: Could not get" in ask("org/other").stderr
    kept = ready(tmp_path, "org/model", offline=True)
    assert kept.name == "org/model"
    assert kept.digest == ready(tmp_path, "served").digest

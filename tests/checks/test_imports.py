import subprocess
import sys
from pathlib import Path

import pytest

from compat.checks.catalog import specs
from compat.checks.common.modules import choose
from tests.checks.launch import launch

ROOT = Path(__file__).parents[2]


def install(folder, name, version, files):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {**files, f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in files)
    for path, text in files.items():
        (folder / "path" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "path" / path).write_text(text)


@pytest.mark.parametrize(
    ("name", "paths", "modules"),
    [
        ("toy-lib", ["toy_lib/__init__.py", "other/__init__.py"], ["toy_lib"]),
        ("pyyaml", ["yaml/__init__.py", "yaml/a/__init__.py", "_yaml/__init__.py"], ["yaml"]),
        ("messy", ["real.py", "tests/__init__.py", "docs/conf.py", "setup.py", "../../bin/x.py"], ["real"]),
        ("protobuf", ["google/protobuf/__init__.py", "google/protobuf/a/b.py"], ["google.protobuf"]),
        ("ruamel-yaml", ["ruamel/yaml/__init__.py", "extra.py"], ["ruamel.yaml"]),
        ("native", ["fast.abi3.so", "native.libs/libz.so"], ["fast"]),
        ("nvidia-nccl-cu12", ["nvidia/nccl/lib/libnccl.so.2", "nvidia/nccl/lib/libx.so"], []),
        ("types-toy", ["toy-stubs/__init__.pyi"], []),
    ],
)
def test_modules_are_chosen_from_the_record(name, paths, modules):
    assert choose(name, paths) == modules


@pytest.mark.parametrize(
    ("code", "loaded"),
    [
        ("__version__ = '0.9'", "0.9"),
        ("__version__ = '1.2'", "1.2.3"),
        ("__version__ = '2024.1'", "1.2.3"),
        ("__version__ = '0.0.0'", "1.2.3"),
        ("__version__ = 'unknown'", "1.2.3"),
        ("", "1.2.3"),
    ],
)
def test_the_version_is_the_one_loaded(tmp_path, code, loaded):
    install(tmp_path, "toy-lib", "1.2.3", {"toy_lib/__init__.py": code})
    ending = launch(sys.executable, tmp_path, "imports", "toy-lib")
    assert ending.events[-3:] == [
        {"event": "loaded", "versions": {"toy-lib": loaded}},
        {"event": "imported", "part": "toy-lib"},
        {"event": "done"},
    ]


def test_a_distribution_of_data_passes_on_its_metadata(tmp_path):
    install(tmp_path, "toy-data", "2.0", {"toy_data/words.txt": ""})
    assert launch(sys.executable, tmp_path, "imports", "toy-data").of("imported")


def test_a_librarys_error_is_a_traceback_and_no_verdict_of_ours(tmp_path):
    install(tmp_path, "toy", "1.0", {"toy.py": "from os import gone"})
    ending = launch(sys.executable, tmp_path, "imports", "toy")
    assert ending.code == 1
    assert "ImportError: cannot import name 'gone'" in ending.log
    assert {event["event"] for event in ending.events} == {"phase"}


def test_an_lm_eval_with_the_old_api_is_unsupported(tmp_path):
    install(tmp_path, "lm-eval", "0.3.0", {"lm_eval/__init__.py": "", "lm_eval/base.py": ""})
    ending = launch(sys.executable, tmp_path, "eval")
    assert ending.code == 1
    assert [event["cause"] for event in ending.of("failed")] == ["unsupported"]


def test_the_catalog_needs_only_the_standard_library():
    code = "from compat.checks.catalog import specs; print(*specs())"
    names = subprocess.check_output([sys.executable, "-S", "-c", code], text=True, cwd=ROOT).split()
    assert names == list(specs())
    assert set(names) == {program.parent.name for program in ROOT.glob("compat/checks/*/__main__.py")}


def test_a_rehearsal_is_its_checks_last_part_so_that_its_shims_reach_no_verdict():
    assert not [part for spec in specs().values() for part in spec.parts[:-1] if part.rehearsed_on_cpu]

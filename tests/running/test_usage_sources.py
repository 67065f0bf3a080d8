"""Which of a project's files `usage` reads, and what it says of the others."""

import subprocess

import pytest

from compat.running.usage.sources import read_project
from tests.support.usage import write


def skipped(found):
    return {each.file: each.kind for each in found.skipped}


def test_every_file_is_read_or_named(tmp_path):
    project = tmp_path / "project"
    own = ("pkg", "pkg/build", "dist", "submodule", "third_party/used", ".github/scripts", "../common")
    others = ("env", "conda", "pkg/_vendor", ".tox", "build/lib", "wandb/run")
    marks = (
        "env/pyvenv.cfg",
        "conda/conda-meta/history",
        "submodule/.git",
        "out/records/a.json",
        "out/locks/a",
    )
    files = {f"{folder}/code.py": "import lib" for folder in (*own, *others)} | dict.fromkeys(marks, "")
    write(project, files | {".gitignore": "wandb/\nlocal.py", "local.py": "", "run.py": "import third_party"})
    for name, target in {
        "linked": "../common",
        "loop": ".",
        "up": "..",
        "again": "pkg",
        "lost.py": "no",
    }.items():
        (project / name).symlink_to(target)
    subprocess.run(["git", "init", "-q", project], check=True)
    found = read_project(project)
    assert set(found.sources) == {"run.py", *(f"{folder}/code.py" for folder in (*own[:-1], "linked"))}
    left_out = ("env/", "conda/", "pkg/_vendor/", ".tox/", "build/lib/", "wandb/", "local.py", "lost.py")
    assert skipped(found) == dict.fromkeys(left_out, "left-out")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    texts = {"a.py": "# café au lait\r\nimport lib\r\n", "A.YML": "# café au lait\r\n\r\nseed: 1\r\n"}
    found = read_project(write(tmp_path, {name: text.encode(encoding) for name, text in texts.items()}))
    assert found.sources == {"a.py": "# café au lait\nimport lib\n"}
    assert [section.lines for section in found.sections] == [{"seed": 3}]


def test_yaml_that_is_no_config_does_no_harm(tmp_path):
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    files = {
        "laughs.yaml": laughs,
        "loop.yaml": "a: &a {b: *a}",
        "tags.yaml": "a: !!python/object/apply:os.abort []\n---\nb: !Ref c",
        "chart.yaml": "a: 1\n{{- if .Values.b }}",
        "deep.json": '{"a":' * 5000,
        "data.json": '{"a": "' + "x" * 300_000 + '"}',
    }
    found = read_project(write(tmp_path, files))
    assert skipped(found) == dict.fromkeys(["chart.yaml", "data.json", "deep.json"], "left-out")
    assert [section.lines for section in found.sections if section.file == "tags.yaml"] == [
        {"a": 1},
        {"b": 3},
    ]


def test_the_digest_follows_code_and_keys_but_no_values(tmp_path):
    def digest(files):
        return read_project(write(tmp_path, files)).digest

    first = digest({"a.py": "import lib", "a.yaml": "seed: 1"})
    assert digest({"a.yaml": "seed: 2", ".tox/a.py": ""}) == first
    assert len({first, digest({"a.yaml": "rate: 2"}), digest({"a.py": "import other"})}) == 3

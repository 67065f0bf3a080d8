import textwrap

import pytest

from compat.errors import InputError
from compat.planning.base_python import python_of
from compat.planning.forms import RUNNING_PYTHON
from compat.running.user_locks.places import Places
from compat.running.user_locks.project import read_project
from compat.running.user_locks.reading import read_user_lock

COMMIT = "a" * 40


@pytest.fixture
def read(tmp_path):
    def read(text, pyproject="", extras=None, encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_text(textwrap.dedent(pyproject))
        (path := tmp_path / "lock").write_text(textwrap.dedent(text), encoding, newline="\r\n")
        project = read_project(tmp_path, extras, is_wanted=False)
        return read_user_lock(path, "3.11", project, Places(tmp_path, tmp_path))

    return read


def sources(lock):
    return {origin.name: origin.source for origin, _ in lock.origins}


def test_a_requirements_file_is_read_as_pip_would_install_it(read, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    (tmp_path / "more.txt").write_text("Extra_Thing[b]==2.0 \\\n  --hash=sha256:AB12\n")
    text = """
        Our training stack
        --extra-index-url https://me:${TOKEN}@example.org/simple
        -r more.txt
        -e .[gpu]
        torch==2.6.0+cu126  # why
        numpy==1.26.4 ; python_version < "3.11"
        numpy==2.2.0 ; python_version >= "3.11"
        trl>=0.17
        -e git+https://me:${TOKEN}@example.org/Team/Lib.git@v1#egg=lib&subdirectory=py
        far @ https://example.org/far-1.0-py3-none-any.whl?sig=hunter2
    """
    lock = read(text, encoding="utf-16")
    assert lock.pins == {"extra-thing": "2.0", "torch": "2.6.0+cu126", "numpy": "2.2.0"}
    assert (lock.build, lock.own_extras, lock.hashes["extra-thing"]) == ("cu126", ("gpu",), {"ab12"})
    assert {"trl>=0.17", "extra-thing[b]"} <= set(lock.requirements) and "hunter2" not in repr(lock)
    assert sources(lock) == {
        "lib": "git+https://example.org/Team/Lib.git@v1#subdirectory=py",
        "far": "https://example.org/far-1.0-py3-none-any.whl",
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a==1\nb==1\nhg+https://example.org/c#egg=c", "line 3"),
        ("a==1 \\\n --hash=sha256:ab\na==2", "line 3: a is pinned to 1"),
        ("a==1\nb==1\nc=1", "'c=1' is not a requirement"),
        ("torch==2.4.1+rocm6.1", "rocm6.1 build"),
        ('[[package]]\nversion = "1"', "not laid out as a lock"),
    ],
)
def test_what_cannot_be_installed_is_refused_with_its_place(read, text, said):
    with pytest.raises(InputError, match=said):
        read(text)


def test_uvs_extras_that_exclude_each_other_choose_their_own_torch(read):
    cpu, cuda = (f'{{ registry = "https://example.org/whl/{build}" }}' for build in ("cpu", "cu126"))
    text = f"""
        version = 1
        requires-python = ">=3.11"
        conflicts = [[{{ package = "ours", extra = "cpu" }}, {{ package = "ours", extra = "gpu" }}]]
        [[package]]
        name = "ours"
        version = "0"
        source = {{ virtual = "." }}
        dependencies = [{{ name = "triton", marker = "extra == 'extra-4-ours-gpu'" }}]
        optional-dependencies.cpu = [{{ name = "torch", version = "2.6.0+cpu", source = {cpu} }}]
        optional-dependencies.gpu = [{{ name = "torch", version = "2.6.0+cu126", source = {cuda} }}]
        [[package]]
        name = "torch"
        version = "2.6.0+cpu"
        source = {cpu}
        [[package]]
        name = "torch"
        version = "2.6.0+cu126"
        source = {cuda}
        [[package]]
        name = "triton"
        version = "3.2.0"
        source = {cuda}
    """
    assert read(text, extras=("cpu",)).pins == {"torch": "2.6.0+cpu"}
    assert read(text).pins == {"torch": "2.6.0+cu126", "triton": "3.2.0"}
    with pytest.raises(InputError, match="cpu and gpu together"):
        read(text, extras=("cpu", "gpu"))


def test_an_older_poetry_lock_has_its_markers_on_the_edges(read):
    pyproject = """
        [tool.poetry]
        name = "ours"
        dependencies = { python = "^3.10", tqdm = "^4", lib = "*", fast = { version = "*", optional = true } }
        extras = { gpu = ["fast"] }
        group.docs = { optional = true, dependencies = { sphinx = "*" } }
    """
    text = f"""
        [[package]]
        name = "tqdm"
        version = "4.66.0"
        dependencies.colorama = {{ version = "*", markers = 'platform_system == "Windows"' }}
        [[package]]
        name = "colorama"
        version = "0.4.6"
        [[package]]
        name = "fast"
        version = "1.0"
        optional = true
        [[package]]
        name = "sphinx"
        version = "8.0"
        [[package]]
        name = "lib"
        version = "1.0"
        source = {{ type = "git", url = "git@example.org:lib.git", resolved_reference = "{COMMIT}" }}
        [metadata]
        content-hash = "0"
    """
    assert read(text, pyproject).pins.keys() == {"tqdm", "fast", "sphinx"}
    assert read(text, pyproject, ("gpu",)).pins.keys() == {"tqdm", "fast"}
    assert sources(read(text, pyproject)) == {"lib": f"git+ssh://git@example.org/lib.git@{COMMIT}"}


def test_pylock_has_extras_checkouts_and_the_project(read):
    text = f"""
        lock-version = "1.0"
        extras = ["gpu"]
        [[packages]]
        name = "ours"
        directory = {{ path = ".", editable = true }}
        [[packages]]
        name = "fast"
        version = "1.0"
        marker = "'gpu' in extras and sys_platform == 'linux'"
        [[packages]]
        name = "lib"
        vcs = {{ type = "git", url = "https://example.org/lib.git", commit-id = "{COMMIT}" }}
    """
    lock = read(text)
    assert (lock.pins, lock.own_extras, read(text, extras=()).pins) == ({"fast": "1.0"}, (), {})
    assert sources(lock) == {"lib": f"git+https://example.org/lib.git@{COMMIT}"}


@pytest.mark.parametrize(
    ("text", "chosen", "python"),
    [
        ('requires-python = ">=3.9"', "", RUNNING_PYTHON),
        ('requires-python = ">=3.9"', "3.10.4", "3.10"),
        ('requires-python = "==3.9.*"', "3.10", "3.9"),
        ('[[package]]\npython-versions = ">=3.6"\n\n[metadata]\npython-versions = "~3.10"', "", "3.10"),
        ("# This file is autogenerated by pip-compile with Python 3.10\npython-dateutil==3.12", "", "3.10"),
        ("python-dateutil==3.9", "", RUNNING_PYTHON),
    ],
)
def test_the_python_of_a_lock(tmp_path, text, chosen, python):
    (tmp_path / "lock").write_text(text)
    (tmp_path / ".python-version").write_text(chosen)
    assert python_of(tmp_path / "lock") == python

"""Packages that must be built: folders, git repositories and source archives, with a backend that needs no index."""

import inspect
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support import wheels

_BACKEND = """
import pathlib, tomllib
def build_wheel(folder, config_settings=None, metadata_directory=None):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    pathlib.Path("left-by-the-build").touch()
    files = {str(path.relative_to("src")): path.read_text() for path in pathlib.Path("src").rglob("*.py")}
    exec(pathlib.Path("step.py").read_text(), {"files": files})
    extras = project.get("optional-dependencies", {})
    requires = [*project["dependencies"], *(f"{r} ; extra == '{e}'" for e in extras for r in extras[e])]
    provides = "\\n".join(f"Provides-Extra: {extra}" for extra in extras)
    name, version = project["name"], project["version"]
    return make_wheel(pathlib.Path(folder), name, version, files=files, requires=requires, metadata=provides).name
"""


def make_source(folder, name, version, *, requires=(), code="", step="", more=""):
    """`step` runs during the build, and may change `files`. `more` ends its pyproject.toml."""
    (folder / "src" / name).mkdir(parents=True, exist_ok=True)
    (folder / "src" / name / "__init__.py").write_text(f"__version__ = {version!r}\n{code}")
    (folder / "backend.py").write_text(inspect.getsource(wheels) + _BACKEND)
    (folder / "step.py").write_text(step)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "{version}"\nrequires-python = ">=3.11"\n'
        f"dependencies = {list(requires)!r}\n{more}"
    )
    return folder


def make_archive(folder, name, version, *, requires=(), **source):
    """Its pyproject.toml does not state its requirements, so a resolver must build it to learn them."""
    top = make_source(folder / f"{name}-{version}", name, version, requires=requires, **source)
    text = (top / "pyproject.toml").read_text()
    (top / "pyproject.toml").write_text(text.replace("[project]", "[tool]"))
    (top / "backend.py").write_text((top / "backend.py").read_text().replace('["project"]\n', '["tool"]\n'))
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        *(f"Requires-Dist: {r}" for r in requires),
    ]
    (top / "PKG-INFO").write_text("\n".join(lines))
    with tarfile.open(path := folder / f"{top.name}.tar.gz", "w:gz") as archive:
        archive.add(top, top.name)
    return path


def git(folder, *arguments):
    who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD")


def shell(project, command):
    """A command of the user's own, such as `uv lock`."""
    variables = {"UV_CACHE_DIR": f"{project.cache}-uv", "UV_PYTHON": sys.executable}
    variables["PATH"] = f"{Path(sys.executable).parent}:{project.variables['PATH']}"
    done = subprocess.run(
        command,
        shell=True,
        cwd=project.folder,
        env=project.variables | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

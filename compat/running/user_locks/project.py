"""A user's project as it lies in its folder: whether it is a package, its sources, and its logins."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from compat.envfiles.pyproject import read_pyproject
from compat.errors import InputError
from compat.files import parse_toml, read_text
from compat.locking.settings import with_named_login
from compat.locking.target import Target
from compat.locking.user_lock import OwnProject
from compat.planning.addresses import logins_in
from compat.planning.base_python import LOCK_LIMIT, python_for
from compat.planning.document import suggestion
from compat.running.user_locks.places import Places

_EXTRA_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL")


def read_project(folder: Path, extras: tuple[str, ...] | None, *, is_wanted: bool) -> OwnProject:
    file = folder / "pyproject.toml"
    text = read_text(file, limit=LOCK_LIMIT) if file.is_file() else ""
    try:
        return _project(folder, text, extras, is_wanted)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        said = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{file}: cannot be read ({said}). Mend the file.") from None


def _project(folder: Path, text: str, extras: tuple[str, ...] | None, is_wanted: bool) -> OwnProject:
    project = read_pyproject(parse_toml(text), Target(python_for(text, folder)))
    table, uv, poetry = (
        project.document.get("project", {}),
        project.settings("uv"),
        project.settings("poetry"),
    )
    is_static = (
        (table or poetry)
        and "workspace" not in uv
        and "optional-dependencies" not in table.get("dynamic", ())
    )
    offered = [*project.all_extras, *project.groups]
    for name in (name for name in extras or () if is_static and name not in (*offered, "dev")):
        raise InputError(
            f'{folder / "pyproject.toml"} has no extra or group "{name}". {suggestion(name, offered)}'
        )
    has_build = "build-system" in project.document or (folder / "setup.py").is_file() or bool(poetry)
    places = Places(folder, folder)
    return replace(
        project,
        folder=folder,
        name=project.name or _name_in_setup(folder),
        is_package=bool(uv.get("package", poetry.get("package-mode", has_build))),
        is_wanted=is_wanted,
        extras=extras,
        origins=tuple(
            places.origin(each.place, name) for name, each in project.sources.items() if each.place
        ),
        logins=tuple(_logins(text, project)),
    )


def _logins(text: str, project: OwnProject) -> Iterator[str]:
    """A lock names its indexes without their credentials."""
    named = [
        with_named_login(index.get("name", ""), index["url"])
        for index in project.settings("uv").get("index", ())
    ]
    for source in project.settings("poetry").get("source", ()):
        named.append(with_named_login(source["name"], source.get("url", ""), "POETRY_HTTP_BASIC_"))
    for written in " ".join(os.environ.get(name, "") for name in _EXTRA_INDEXES).split():
        found = re.fullmatch(r"([\w.-]+)=(\w+://.*)", written)
        named.append(with_named_login(found[1], found[2]) if found else written)
    yield from logins_in(" ".join([*named, text]))


def _name_in_setup(folder: Path) -> str | None:
    for name, pattern in (
        ("setup.cfg", r"(?m)^name *= *([\w.-]+)"),
        ("setup.py", r"""\bname *= *["']([\w.-]+)["']"""),
    ):
        if (folder / name).is_file() and (
            found := re.search(pattern, read_text(folder / name, limit=LOCK_LIMIT))
        ):
            return canonicalize_name(found[1])
    return None
